// RUN: ongrain-opt %s --split-input-file --ongrain-import --assign-layouts --fuse --tile | FileCheck %s

// A short row stays in registers from its sum to its use.
// CHECK-LABEL: func.func
// CHECK-NOT: "tile.loop"
// CHECK:     "tile.load"
// CHECK:     "tile.reduce"
// CHECK-NOT: "tile.load"
// CHECK:     arith.divf
func.func @resident(%x: tensor<4096x256xf32>) -> tensor<4096x256xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]
    : (tensor<4096x256xf32>, tensor<f32>) -> tensor<4096xf32>
  %1 = stablehlo.broadcast_in_dim %0, dims = [0] : (tensor<4096xf32>) -> tensor<4096x256xf32>
  %2 = stablehlo.divide %x, %1 : tensor<4096x256xf32>
  return %2 : tensor<4096x256xf32>
}

// -----

// A long row gets a loop, and threads meet once, at its end.
// CHECK-LABEL: func.func
// CHECK:     "tile.loop"
// CHECK:     "tile.accumulate"
// CHECK:     "tile.reduce"
// CHECK-NOT: "tile.kernel"
func.func @looped(%x: tensor<1024x100000xf32>) -> tensor<1024xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]
    : (tensor<1024x100000xf32>, tensor<f32>) -> tensor<1024xf32>
  return %0 : tensor<1024xf32>
}

// -----

// Three rows cannot fill a GPU, so a second kernel adds up partial sums.
// CHECK-LABEL: func.func
// CHECK: %[[PARTS:.*]] = "tile.kernel"(%arg0)
// CHECK: "tile.kernel"(%[[PARTS]])
func.func @split(%x: tensor<3x4000000xf32>) -> tensor<3xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]
    : (tensor<3x4000000xf32>, tensor<f32>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}
