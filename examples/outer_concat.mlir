// Two adds, joined along the outer dimension, and a third add. The concat needs no copy: the last
// add computes each piece where it wants it.

// RUN: ongrain-opt %s --ongrain-import --assign-layouts --fuse --lower-concat --tile \
// RUN:   --plan-memory | FileCheck %s
// RUN: %python %S/demo.py outer_concat | FileCheck %s --check-prefix=DEMO

func.func @main(
    %a: tensor<2x2xf32>, %b: tensor<2x2xf32>, %c: tensor<3x2xf32>, %d: tensor<3x2xf32>,
    %e: tensor<5x2xf32>
) -> tensor<5x2xf32> {
  %0 = stablehlo.add %a, %b : tensor<2x2xf32>
  %1 = stablehlo.add %c, %d : tensor<3x2xf32>
  %joined = stablehlo.concatenate %0, %1, dim = 0
      : (tensor<2x2xf32>, tensor<3x2xf32>) -> tensor<5x2xf32>
  %sum = stablehlo.add %e, %joined : tensor<5x2xf32>
  return %sum : tensor<5x2xf32>
}

// CHECK:         ongrain.temp_bytes = 0 :
// CHECK:         "tile.kernel"
// CHECK-COUNT-3: arith.addf
// CHECK-NOT:     "tile.kernel"
// CHECK:         return

// Even without fusion nothing is copied, for the first two adds write straight into the concat.
//      fusion, launches, temporary, copies, ..., result
// DEMO: tiled 1 0 B  0 {{.*}} right
// DEMO: off   3 40 B 0 {{.*}} right
