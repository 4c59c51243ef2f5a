// RUN: ongrain-opt %s --split-input-file --ongrain-import --relay-constants | FileCheck %s

// With a K of two dimensions, the columns become the weights' fastest.
// CHECK-LABEL: func.func
// CHECK:      %[[W:.*]] = arith.constant dense<{{.*}}1.0{{.*}}5.0{{.*}}2.0{{.*}}6.0
// CHECK:      %[[VIEW:.*]] = "layout.view"(%[[W]])
// CHECK:      linalg.generic {{.*}} ins({{.*}}%[[VIEW]]
func.func @main(%x: tensor<9x2x2xf32>) -> tensor<9x2xf32> {
  %w = stablehlo.constant dense<[[[1.0, 2.0], [3.0, 4.0]], [[5.0, 6.0], [7.0, 8.0]]]> : tensor<2x2x2xf32>
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1, 2] x [2, 1]
    : (tensor<9x2x2xf32>, tensor<2x2x2xf32>) -> tensor<9x2xf32>
  return %0 : tensor<9x2xf32>
}

// -----

// A matrix with aligned rows can be read either way round.
// CHECK-LABEL: func.func
// CHECK-NOT: layout.view
func.func @main(%x: tensor<5x4xf32>) -> tensor<5x2xf32> {
  %w = stablehlo.constant dense<[[1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, 8.0]]> : tensor<2x4xf32>
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [1]
    : (tensor<5x4xf32>, tensor<2x4xf32>) -> tensor<5x2xf32>
  return %0 : tensor<5x2xf32>
}
