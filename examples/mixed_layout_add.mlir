// An add whose operands lie in memory in different orders: `a` along its last dimension, and `b`
// along its second. A plain loop can follow only one of them, and wastes most of what it fetches
// of the other.

// DEFINE: %{fuse} = ongrain-opt %s --ongrain-import --assign-layouts --fuse
// RUN: %{fuse}=mode=tiled --tile | FileCheck %s --check-prefix=TILED
// RUN: %{fuse}=mode=block --tile | FileCheck %s --check-prefix=BLOCK
// RUN: %{fuse}=mode=blind --tile | FileCheck %s --check-prefix=BLIND
// RUN: %python %S/demo.py mixed_layout_add | FileCheck %s --check-prefix=DEMO

func.func @main(
    %a: tensor<2x320x64x64xf32> {ongrain.name = "a", mhlo.layout_mode = "{3,2,1,0}"},
    %b: tensor<2x320x64x64xf32> {ongrain.name = "b", mhlo.layout_mode = "{1,0,2,3}"}
) -> tensor<2x320x64x64xf32> {
  %sum = stablehlo.add %a, %b : tensor<2x320x64x64xf32>
  return %sum : tensor<2x320x64x64xf32>
}

// One kernel reads each operand along its grain, and transposes the tile of `b` in shared memory.
// TILED:     "tile.kernel"
// TILED:     "tile.convert"
// TILED:     arith.addf
// TILED:     "tile.store"
// TILED-NOT: "tile.kernel"

// One kernel only transposes, and a second adds.
// BLOCK:     "tile.kernel"
// BLOCK:     "tile.convert"
// BLOCK-NOT: arith.addf
// BLOCK:     "tile.kernel"
// BLOCK-NOT: "tile.convert"
// BLOCK:     arith.addf
// BLOCK-NOT: "tile.kernel"

// One kernel, which reads `b` against its grain.
// BLIND:     "tile.kernel"
// BLIND-NOT: "tile.convert"
// BLIND:     arith.addf
// BLIND-NOT: "tile.kernel"

//      fusion, launches, temporary, copies, load and dram efficiency, dram bytes, on grain, result
// DEMO: tiled 1 0 B    0 1.00    1.00    30 MiB        yes right
// DEMO: block 2 10 MiB 1 1.00    1.00    50 MiB        yes right
// DEMO: blind 1 0 B    0 0.{{[0-4].}} 0.{{[0-4].}} {{[0-9]+}} MiB no right
