// With fusion off, only the width of its pieces decides whether a concat needs a kernel.
// RUN: ongrain-opt %s --split-input-file --ongrain-import --assign-layouts --fuse=mode=off | FileCheck %s

// CHECK-LABEL: func.func
// CHECK:     tensor.concat
// CHECK-NOT: "layout.yield"
// CHECK:     return
func.func @wide(%a: tensor<96x128xf32>, %b: tensor<96x256xf32>) -> tensor<96x384xf32> {
  %0 = stablehlo.negate %a : tensor<96x128xf32>
  %1 = stablehlo.abs %b : tensor<96x256xf32>
  %2 = tensor.concat dim(1) %0, %1 : (tensor<96x128xf32>, tensor<96x256xf32>) -> tensor<96x384xf32>
  return %2 : tensor<96x384xf32>
}

// -----

// CHECK-LABEL: func.func
// CHECK:      tensor.concat
// CHECK-NEXT: "layout.yield"
func.func @thin(%a: tensor<96x1xf32>, %b: tensor<96x2xf32>) -> tensor<96x3xf32> {
  %0 = stablehlo.negate %a : tensor<96x1xf32>
  %1 = stablehlo.abs %b : tensor<96x2xf32>
  %2 = tensor.concat dim(1) %0, %1 : (tensor<96x1xf32>, tensor<96x2xf32>) -> tensor<96x3xf32>
  return %2 : tensor<96x3xf32>
}
