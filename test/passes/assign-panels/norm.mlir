// RUN: ongrain-opt %s --target=cpu:x86-64-v3 --ongrain-import --assign-layouts --fuse --assign-panels | FileCheck %s

// A norm between two products reads the first one's panels, with a row in each lane.
// CHECK:      layouts = [#layout.memory<{{\[\[}}2, 16], 1024],
// CHECK:      math.rsqrt
// CHECK-NOT:  #layout.memory<[32, 1024]
// CHECK:      "layout.fusion"
// CHECK:      layouts = [#layout.memory<[32, 1024], [1024, 1], 0 : i64>]
// CHECK-NEXT: return

!x = tensor<32x1024xf32>
!w = tensor<1024x1024xf32>

func.func @main(%x: !x, %w1: !w, %w2: !w) -> !x {
  %0 = stablehlo.dot_general %x, %w1, contracting_dims = [1] x [1] : (!x, !w) -> !x
  %1 = stablehlo.multiply %0, %0 : !x
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %2 = stablehlo.reduce(%1 init: %zero) applies stablehlo.add across dimensions = [1] : (!x, tensor<f32>) -> tensor<32xf32>
  %3 = stablehlo.rsqrt %2 : tensor<32xf32>
  %4 = stablehlo.broadcast_in_dim %3, dims = [0] : (tensor<32xf32>) -> !x
  %5 = stablehlo.multiply %0, %4 : !x
  %6 = stablehlo.dot_general %5, %w2, contracting_dims = [1] x [1] : (!x, !w) -> !x
  return %6 : !x
}
