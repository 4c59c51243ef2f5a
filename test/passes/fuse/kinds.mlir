// RUN: ongrain-opt %s --split-input-file --ongrain-import --assign-layouts --fuse | FileCheck %s

// CHECK-LABEL: func.func
// CHECK:     "layout.fusion"
// CHECK:     math.exp
// CHECK-NOT: "layout.fusion"
// CHECK:     arith.addf
// CHECK-NOT: "layout.fusion"
func.func @producer(%x: tensor<96x160xf32>) -> tensor<96xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.exponential %x : tensor<96x160xf32>
  %1 = stablehlo.reduce(%0 init: %zero) applies stablehlo.add across dimensions = [1]
    : (tensor<96x160xf32>, tensor<f32>) -> tensor<96xf32>
  return %1 : tensor<96xf32>
}

// -----

// CHECK-LABEL: func.func
// CHECK:     :2 = "layout.fusion"(%arg0)
// CHECK-NOT: "layout.fusion"
func.func @siblings(%x: tensor<96x160xf32>) -> (tensor<96x160xf32>, tensor<96x160xf32>) {
  %0 = stablehlo.negate %x : tensor<96x160xf32>
  %1 = stablehlo.abs %x : tensor<96x160xf32>
  return %0, %1 : tensor<96x160xf32>, tensor<96x160xf32>
}

// -----

// CHECK-LABEL: func.func
// CHECK:     "layout.fusion"
// CHECK-NOT: "layout.fusion"
func.func @horizontal(%x: tensor<96x160xf32>, %y: tensor<77xi32>)
    -> (tensor<96x160xf32>, tensor<77xi32>) {
  %0 = stablehlo.negate %x : tensor<96x160xf32>
  %1 = stablehlo.abs %y : tensor<77xi32>
  return %0, %1 : tensor<96x160xf32>, tensor<77xi32>
}
