// RUN: ongrain-opt %s --split-input-file --ongrain-import --assign-layouts --fuse | FileCheck %s

// A large product reads every other column of an argument, and gets it transposed.
// CHECK-LABEL: func.func
// CHECK:     "layout.fusion"(%arg1)
// CHECK:     layouts = [#layout.memory<[96, 256], [1, 96], 0{{.*}}off grain, many times over
func.func @skips(%x: tensor<2048x96xf32>, %w: tensor<96x256xf32>) -> tensor<2048x128xf32> {
  %0 = stablehlo.slice %w [0:96, 1:256:2] : (tensor<96x256xf32>) -> tensor<96x128xf32>
  %1 = stablehlo.dot_general %x, %0, contracting_dims = [1] x [0]
    : (tensor<2048x96xf32>, tensor<96x128xf32>) -> tensor<2048x128xf32>
  return %1 : tensor<2048x128xf32>
}

// -----

// Channels-last data wants the weights' channels last too.
// CHECK-LABEL: func.func
// CHECK:     "layout.fusion"(%arg1)
// CHECK:     layouts = [#layout.memory<[96, 64, 3, 3], [576, 1, 192, 64], 0
!x = tensor<8x28x20x64xf16>
!w = tensor<96x64x3x3xf16>
!y = tensor<8x26x18x96xf16>
func.func @turned(%x: !x, %w: !w) -> !y {
  %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[o, i, 0, 1]->[b, 0, 1, f], window = {}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (!x, !w) -> !y
  return %0 : !y
}

// -----

// Channels-first data takes them as they are, so the copy is dropped.
// CHECK-LABEL: func.func
// CHECK:     "layout.fusion"
// CHECK-NOT: {{layout.fusion|for_products}}
!x = tensor<8x64x28x32xf32>
!w = tensor<96x64x3x3xf32>
!y = tensor<8x96x28x32xf32>
func.func @dropped(%x: !x, %w: !w) -> !y {
  %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1],
    window = {pad = [[1, 1], [1, 1]]}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (!x, !w) -> !y
  return %0 : !y
}
