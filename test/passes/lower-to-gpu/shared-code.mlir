// RUN: ongrain-opt %s --ongrain-import --assign-layouts --fuse=mode=off --tile --plan-memory --lower-to-gpu | FileCheck %s

// CHECK:     gpu.module @[[NAME:[a-z_0-9]+]]
// CHECK-NOT: gpu.module
// CHECK:     "tile.launch"{{.*}}kernel = @[[NAME]],
// CHECK:     "tile.launch"{{.*}}kernel = @[[NAME]],
func.func @main(%x: tensor<96x160xf32>) -> tensor<96x160xf32> {
  %0 = stablehlo.multiply %x, %x : tensor<96x160xf32>
  %1 = stablehlo.multiply %0, %0 : tensor<96x160xf32>
  return %1 : tensor<96x160xf32>
}
