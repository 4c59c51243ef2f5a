// RUN: ongrain-opt %s --target=cpu --ongrain-pipeline | FileCheck %s
// RUN: not ongrain-opt %s --ongrain-import --assign-layouts --fuse --tile --lower-to-cpu 2>&1 | FileCheck %s --check-prefix=GPU

// CHECK: func.func @[[NAME:[a-z_0-9]+]](%{{.*}}: !llvm.ptr {llvm.noalias}, %{{.*}}: i64, %{{.*}}: i64,
// CHECK: scf.for
// CHECK: scf.for
// CHECK: llvm.load
// CHECK: llvm.store
// CHECK: "tile.launch"{{.*}}kernel = @[[NAME]],

// GPU: error: this kernel was tiled for a GPU
func.func @main(%x: tensor<96x160xf32>) -> tensor<160x96xf32> {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<96x160xf32>) -> tensor<160x96xf32>
  return %0 : tensor<160x96xf32>
}
