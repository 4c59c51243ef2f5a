// RUN: ongrain-opt %s --target=cpu:x86-64-v3 --ongrain-import --protect-operands --assign-layouts --fuse --tile | FileCheck %s
// RUN: ongrain-opt %s --target=cpu --ongrain-import | not ongrain-opt --target=cuda --protect-operands --assign-layouts --fuse --tile 2>&1 | FileCheck %s --check-prefix=GPU

// The rows go in order, each of them whole, and nothing is sorted.
// CHECK-NOT: layout.loop
// CHECK:     #[[ROW:.*]] = affine_map<(d0, d1) -> (d0)>
// CHECK:     "tile.store"{{.*}} combine = "addf"{{.*}} order = #[[ROW]]
// CHECK:     extents = [5000, 48]{{.*}} tile = [{{[0-9]+}}, 48]
// CHECK-NOT: layout.loop
// GPU:       only a CPU scatters in order
func.func @main(%x: tensor<900x48xf32>, %i: tensor<5000xi32>, %u: tensor<5000x48xf32>) -> tensor<900x48xf32> {
  %0 = "stablehlo.scatter"(%x, %i, %u) ({
  ^bb0(%old: tensor<f32>, %new: tensor<f32>):
    %sum = stablehlo.add %old, %new : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1],
        inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
    : (tensor<900x48xf32>, tensor<5000xi32>, tensor<5000x48xf32>) -> tensor<900x48xf32>
  return %0 : tensor<900x48xf32>
}
