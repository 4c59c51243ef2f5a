// DEFINE: %{fuse} = ongrain-opt %s --ongrain-import --assign-layouts --fuse
// RUN: %{fuse} | FileCheck %s --check-prefix=TILED
// RUN: %{fuse}=mode=block | FileCheck %s --check-prefix=BLOCK
// RUN: %{fuse}=mode=blind | FileCheck %s --check-prefix=BLIND
// RUN: %{fuse}=mode=off | FileCheck %s --check-prefix=OFF
// RUN: not %{fuse}=mode=eager 2>&1 | FileCheck %s --check-prefix=UNKNOWN

func.func @main(%a: tensor<96x160xf32>, %b: tensor<160x96xf32>) -> tensor<96x160xf32> {
  %0 = stablehlo.transpose %b, dims = [1, 0] : (tensor<160x96xf32>) -> tensor<96x160xf32>
  %1 = stablehlo.add %a, %0 : tensor<96x160xf32>
  %2 = stablehlo.negate %1 : tensor<96x160xf32>
  return %2 : tensor<96x160xf32>
}

// TILED:     "layout.fusion"
// TILED-NOT: {{"layout.fusion"|plain}}

// BLOCK:     "layout.fusion"
// BLOCK-NOT: arith.addf
// BLOCK:     the kernel would mix directions
// BLOCK:     "layout.fusion"
// BLOCK:     arith.addf
// BLOCK-NOT: "layout.fusion"

// BLIND:     "layout.fusion"
// BLIND-NOT: "layout.fusion"
// BLIND:     plain
// BLIND-NOT: "layout.fusion"

// OFF: arith.addf
// OFF: reason = "fusion is off"
// OFF: "layout.fusion"
// OFF: arith.negf

// UNKNOWN: error: unknown fusion mode 'eager'
// UNKNOWN: use tiled, block, blind, off
