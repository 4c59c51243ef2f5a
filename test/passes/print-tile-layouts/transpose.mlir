// RUN: ongrain-opt %s --print-tile-layouts="rows=5 columns=10" 2>&1 >/dev/null | FileCheck %s
// RUN: not ongrain-opt %s --print-tile-layouts="rows=0" 2>&1 | FileCheck %s --check-prefix=EMPTY

// The lanes of a lie along a row, and those of b down a column.
!buffer = tensor<1024xf32>
!a = tensor<32x32xf32, "a">
!b = tensor<32x32xf32, "b">

func.func @main(%x: !buffer) {
  "tile.kernel"(%x) ({
  ^bb0(%in: !buffer):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : !a
      %1 = "tile.convert"(%0) {through = {route = "swizzle", vector = 1, offset = 0,
        memory = [1, 2, 4, 8, 16, 33, 66, 132, 264, 528]}} : (!a) -> !b
      %2 = "tile.convert"(%1) {through = {route = "strides", offset = 0, rotation = 0,
        strides = [33, 1]}} : (!b) -> !a
      %3 = "tile.convert"(%2) {through = {route = "nothing"}} : (!a) -> !a
    }) {extents = [32, 32], tile = [32, 32], reduced = [], layouts = {
      a = #tile.layout<[[0], [1]], [32, 64, 128, 256, 512], [1, 2, 4, 8, 16], []>,
      b = #tile.layout<[[0], [1]], [1, 2, 4, 8, 16], [32, 64, 128, 256, 512], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 8192, threads = 32} : (!buffer) -> ()
  return
}

// CHECK:      stage 0: tile [32, 32]
// CHECK:      layout a, as thread:register
// CHECK-NEXT:   register (1,0) (2,0) (4,0) (8,0) (16,0)
// CHECK-NEXT:   lane     (0,1) (0,2) (0,4) (0,8) (0,16)
// CHECK-NEXT:   warp
// CHECK-NEXT:   0:0 1:0 2:0 3:0 4:0 5:0 6:0 7:0 8:0 9:0 ...
// CHECK-NEXT:   0:1 1:1 2:1
// CHECK:      layout b
// CHECK:        0:0 0:1 0:2
// CHECK-NEXT:   1:0 1:1 1:2
// CHECK:      convert f32 from a to b by swizzle, in vectors of 1, as banks
// CHECK-NEXT:   offset (0,1) (0,2) (0,4) (0,8) (0,16) (1,1) (2,2) (4,4) (8,8) (16,16)
// CHECK-NEXT:   0 1 2 3 4 5 6 7 8 9 ...
// CHECK-NEXT:   1 0 3 2 5 4 7 6 9 8 ...
// CHECK-NEXT:   2 3 0 1 6 7 4 5 10 11 ...
// CHECK:      convert f32 from b to a by strides [33, 1], rotated by 0, as banks
// CHECK-NEXT:   0 1 2 3
// CHECK-NEXT:   1 2 3 4
// CHECK:      convert f32 from a to a by nothing

// EMPTY: error: there is nothing to draw
