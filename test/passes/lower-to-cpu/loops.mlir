// RUN: ongrain-opt %s --target=cpu:x86-64-v3 --ongrain-pipeline | FileCheck %s
// RUN: not ongrain-opt %s --ongrain-import --assign-layouts --fuse --tile --lower-to-cpu 2>&1 | FileCheck %s --check-prefix=GPU

// A function of a range of tasks, which transposes squares of 8 by 8 in registers.
// CHECK:         func.func @[[NAME:[a-z_0-9]+]](%{{.*}}: !llvm.ptr {{.*}}: i64, %{{.*}}: i64, %{{.*}}: !llvm.ptr
// CHECK:         scf.for
// CHECK-COUNT-8: llvm.load {{.*}} -> vector<8xf32>
// CHECK:         vector.shuffle {{.*}} [0, 8, 1, 9, 4, 12, 5, 13]
// CHECK-COUNT-8: llvm.store {{.*}} : vector<8xf32>
// CHECK:         "tile.launch"{{.*}}kernel = @[[NAME]],

// GPU: error: this kernel was tiled for a GPU
func.func @main(%x: tensor<96x160xf32>) -> tensor<160x96xf32> {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<96x160xf32>) -> tensor<160x96xf32>
  return %0 : tensor<160x96xf32>
}
