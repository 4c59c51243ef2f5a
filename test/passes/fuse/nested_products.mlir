// RUN: ongrain-opt %s --target=cpu:x86-64-v3 --ongrain-import --assign-layouts --fuse --tile | ongrain-opt | FileCheck %s
// RUN: ongrain-opt %s --target=cpu:x86-64-v3 --ongrain-import --assign-layouts --fuse="mode=block" | FileCheck %s --check-prefix=APART

// Two products with a masked softmax between them are one kernel of three stages. The queries are
// the N of each, and the division comes after the second product.

// CHECK-COUNT-1: "tile.kernel"
// CHECK:           "panel.hand_over"
// CHECK:         extents = [1, 300, 70, 24]
// CHECK:           "panel.take"
// CHECK:           math.exp
// CHECK:           "panel.only_where"
// CHECK:         between, extents = [1, 300, 70, 1]
// CHECK:           "panel.take"
// CHECK:           "panel.take"() {{.*}}number = 1
// CHECK:           arith.divf
// CHECK:         extents = [1, 40, 70, 300]
// CHECK-NOT:     "tile.kernel"

// APART-COUNT-3: "layout.fusion"

!scores = tensor<70x300xf32>
func.func @main(%q: tensor<70x24xf32>, %k: tensor<300x24xf32>, %v: tensor<300x40xf32>, %mask: tensor<70x300xi1>) -> tensor<70x40xf32> {
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1] : (tensor<70x24xf32>, tensor<300x24xf32>) -> !scores
  %1 = stablehlo.broadcast_in_dim %least, dims = [] : (tensor<f32>) -> !scores
  %2 = stablehlo.select %mask, %0, %1 : tensor<70x300xi1>, !scores
  %3 = stablehlo.reduce(%2 init: %least) applies stablehlo.maximum across dimensions = [1] : (!scores, tensor<f32>) -> tensor<70xf32>
  %4 = stablehlo.broadcast_in_dim %3, dims = [0] : (tensor<70xf32>) -> !scores
  %5 = stablehlo.subtract %2, %4 : !scores
  %6 = stablehlo.exponential %5 : !scores
  %7 = stablehlo.reduce(%6 init: %zero) applies stablehlo.add across dimensions = [1] : (!scores, tensor<f32>) -> tensor<70xf32>
  %8 = stablehlo.broadcast_in_dim %7, dims = [0] : (tensor<70xf32>) -> !scores
  %9 = stablehlo.divide %6, %8 : !scores
  %10 = stablehlo.dot_general %9, %v, contracting_dims = [1] x [0] : (!scores, tensor<300x40xf32>) -> tensor<70x40xf32>
  return %10 : tensor<70x40xf32>
}
