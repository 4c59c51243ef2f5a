// RUN: ongrain-opt %s --target=cpu:x86-64-v3 --ongrain-import --assign-layouts --fuse --assign-panels --tile | FileCheck %s

// The weights run along K, so they are broadcast where they lie, and the vectors run along
// the rows of the activations. The first product packs those, and writes panels.
// CHECK:      "tile.kernel"
// CHECK:        "panel.pack"
// CHECK-NOT:    "panel.pack"
// CHECK:        transposes = false
// CHECK-NEXT: layouts = [#layout.memory<{{\[\[}}8, 16], 1024], {{\[\[}}16384, 1], 16], 0 : i64>]

// The second reads panels and writes panels.
// CHECK-NOT:    "panel.pack"
// CHECK:        transposes = false
// CHECK-NEXT: layouts = [#layout.memory<{{\[\[}}8, 16], 1024], {{\[\[}}16384, 1], 16], 0 : i64>]

// The last reads panels, and writes the caller's layout.
// CHECK-NOT:    "panel.pack"
// CHECK:        transposes = true
// CHECK-NEXT: layouts = [#layout.memory<[128, 1024], [1024, 1], 0 : i64>]

!x = tensor<128x1024xf32>
!w = tensor<1024x1024xf32>

func.func @main(%x: !x, %w1: !w, %w2: !w, %w3: !w) -> !x {
  %0 = stablehlo.dot_general %x, %w1, contracting_dims = [1] x [1] : (!x, !w) -> !x
  %1 = stablehlo.abs %0 : !x
  %2 = stablehlo.dot_general %1, %w2, contracting_dims = [1] x [1] : (!x, !w) -> !x
  %3 = stablehlo.add %2, %1 : !x
  %4 = stablehlo.dot_general %3, %w3, contracting_dims = [1] x [1] : (!x, !w) -> !x
  return %4 : !x
}
