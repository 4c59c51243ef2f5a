// RUN: ongrain-opt %s --split-input-file --ongrain-import --assign-layouts --fuse | FileCheck %s

// No tile holds the whole K of the first product, so these are no nest.
// CHECK-LABEL: func.func
// CHECK: "layout.fusion"
// CHECK: reason = "not fused into its consumers: it is a reduction that another one would repeat
// CHECK: "layout.fusion"
func.func @product_of_a_product(%a: tensor<96x640xf32>, %b: tensor<640x80xf32>, %c: tensor<80x48xf32>)
    -> tensor<96x48xf32> {
  %0 = stablehlo.dot %a, %b : (tensor<96x640xf32>, tensor<640x80xf32>) -> tensor<96x80xf32>
  %1 = stablehlo.dot %0, %c : (tensor<96x80xf32>, tensor<80x48xf32>) -> tensor<96x48xf32>
  return %1 : tensor<96x48xf32>
}

// -----

// CHECK-LABEL: func.func
// CHECK: math.tan
// CHECK: reason = "not fused into its consumers: the model says that would take {{.*}} times as long
// CHECK: "layout.fusion"
func.func @expensive_and_broadcast(%x: tensor<8192xf32>, %y: tensor<4096x8192xf32>)
    -> tensor<4096x8192xf32> {
  %0 = stablehlo.sine %x : tensor<8192xf32>
  %1 = stablehlo.power %0, %x : tensor<8192xf32>
  %2 = stablehlo.cosine %1 : tensor<8192xf32>
  %3 = stablehlo.tan %2 : tensor<8192xf32>
  %4 = stablehlo.broadcast_in_dim %3, dims = [1] : (tensor<8192xf32>) -> tensor<4096x8192xf32>
  %5 = stablehlo.add %4, %y : tensor<4096x8192xf32>
  return %5 : tensor<4096x8192xf32>
}
