// Three adds, joined along the inner dimension, so that their rows interleave in memory. Lowered op
// by op, this is three adds, a fill and three strided copies. Here it is one launch.

// RUN: ongrain-opt %s --ongrain-import --assign-layouts --fuse --lower-concat --tile \
// RUN:   --plan-memory | FileCheck %s
// RUN: %python %S/demo.py inner_concat | FileCheck %s --check-prefix=DEMO

func.func @main(%a: tensor<2x2xi32>, %b: tensor<2x3xi32>, %c: tensor<2x2xi32>) -> tensor<2x7xi32> {
  %0 = stablehlo.add %a, %a : tensor<2x2xi32>
  %1 = stablehlo.add %b, %b : tensor<2x3xi32>
  %2 = stablehlo.add %c, %c : tensor<2x2xi32>
  %joined = stablehlo.concatenate %0, %1, %2, dim = 1
      : (tensor<2x2xi32>, tensor<2x3xi32>, tensor<2x2xi32>) -> tensor<2x7xi32>
  return %joined : tensor<2x7xi32>
}

// CHECK:         ongrain.temp_bytes = 0 :
// CHECK:         "tile.kernel"
// CHECK-COUNT-3: arith.addi
// CHECK-NOT:     "tile.kernel"
// CHECK:         return

//      fusion, launches, temporary, copies, ..., result
// DEMO: tiled 1 0 B 0 {{.*}} right
// DEMO: off   {{[2-9]}} {{.*}} right
