// RUN: ongrain-opt %s --split-input-file --select-entry --import-stablehlo --verify-diagnostics

func.func @main(%low: tensor<f32>, %high: tensor<f32>) -> tensor<3xf32> {
  %shape = stablehlo.constant dense<3> : tensor<1xi64>
  // expected-error @below {{stablehlo.rng is not supported}}
  %0 = stablehlo.rng %low, %high, %shape, distribution = UNIFORM
    : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}

// -----

func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  // expected-error @below {{a custom call cannot take or return a !stablehlo.token}}
  %0:2 = stablehlo.custom_call @mine(%x) : (tensor<3xf32>) -> (tensor<3xf32>, !stablehlo.token)
  return %0#0 : tensor<3xf32>
}

// -----

func.func @main() {
  %false = stablehlo.constant dense<false> : tensor<i1>
  // expected-error @below {{the arguments' shapes fail this assertion}}
  stablehlo.custom_call @shape_assertion(%false) {has_side_effect = true} : (tensor<i1>) -> ()
  return
}
