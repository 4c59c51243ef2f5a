// RUN: ongrain-opt %s --split-input-file --ongrain-import --relay-constants | FileCheck %s

// A convolution's filters become its weights' fastest dimension.
// CHECK-LABEL: func.func
// CHECK:      %[[W:.*]] = arith.constant dense<{{.*}}1.0{{.*}}5.0{{.*}}3.0{{.*}}7.0
// CHECK:      %[[VIEW:.*]] = "layout.view"(%[[W]])
// CHECK:      linalg.generic {{.*}} ins({{.*}}%[[VIEW]]
func.func @main(%x: tensor<1x2x9xf32>) -> tensor<1x2x8xf32> {
  %w = stablehlo.constant dense<[[[1.0, 2.0], [3.0, 4.0]], [[5.0, 6.0], [7.0, 8.0]]]> : tensor<2x2x2xf32>
  %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
    : (tensor<1x2x9xf32>, tensor<2x2x2xf32>) -> tensor<1x2x8xf32>
  return %0 : tensor<1x2x8xf32>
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
