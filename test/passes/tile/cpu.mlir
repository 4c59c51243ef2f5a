// RUN: ongrain-opt %s --split-input-file --target=cpu:x86-64-v3 --ongrain-import --assign-layouts --fuse --tile | FileCheck %s

// A small kernel is one tile, stays on one thread, and leaves its result in the cache.
// CHECK-LABEL: tensor<24x40xf32>
// CHECK-NOT:   streams
// CHECK:       tile = [40, 24]
// CHECK-NOT:   threaded
func.func @main(%x: tensor<24x40xf32>) -> tensor<40x24xf32> {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<24x40xf32>) -> tensor<40x24xf32>
  return %0 : tensor<40x24xf32>
}

// -----

// A large transpose has long runs on both sides, and the longer ones are read.
// CHECK-LABEL: tensor<2048x4096xf32>
// CHECK:       streams, tile = [256, 128]
// CHECK:       threaded
func.func @main(%x: tensor<2048x4096xf32>) -> tensor<4096x2048xf32> {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<2048x4096xf32>) -> tensor<4096x2048xf32>
  return %0 : tensor<4096x2048xf32>
}
