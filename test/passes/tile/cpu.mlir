// RUN: ongrain-opt %s --target=cpu --ongrain-import --assign-layouts --fuse --tile | FileCheck %s

// CHECK-NOT: "tile.convert"
// CHECK:     tile = [1, 1]
// CHECK:     shared_bytes = 0 : i64, threads = 1 : i64
func.func @main(%x: tensor<96x160xf32>) -> tensor<160x96xf32> {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<96x160xf32>) -> tensor<160x96xf32>
  return %0 : tensor<160x96xf32>
}
