// RUN: ongrain-opt %s --ongrain-import --tile --verify-diagnostics

func.func @main(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  // expected-error @below {{this op is in no kernel}}
  %0 = stablehlo.negate %x : tensor<3x5xf32>
  return %0 : tensor<3x5xf32>
}
