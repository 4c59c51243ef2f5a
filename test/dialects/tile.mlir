// RUN: ongrain-opt %s --mlir-print-local-scope | ongrain-opt --mlir-print-local-scope | FileCheck %s

!buffer = tensor<128xf32>
!a = tensor<64xf32, "a">
!b = tensor<64xf32, "b">
!c = tensor<64xf32, "c">
!indices = tensor<64xindex, "a">
#all = affine_map<(i) -> (i)>

// CHECK-LABEL: @every_op
func.func @every_op(%x: !buffer) -> !buffer {
  // CHECK: "tile.kernel"(%arg0)
  %y = "tile.kernel"(%x) ({
  ^bb0(%in: !buffer, %out: !buffer):
    // CHECK: "tile.stage"
    "tile.stage"() ({
      %zero = arith.constant dense<0.0> : !a
      // CHECK: %[[SUMS:.*]] = "tile.loop"
      %sums = "tile.loop"(%zero) ({
      ^bb0(%carried: !a):
        // CHECK: %[[INDEX:.*]] = "tile.index"() {map = affine_map<(d0) -> (d0)>}
        %i = "tile.index"() {map = #all} : () -> !indices
        // CHECK: "tile.load"(%{{.*}}, %[[INDEX]]) {address = affine_map<(d0) -> (0)>, guards = affine_map<(d0) -> (d0 - 3)>}
        %0 = "tile.load"(%in, %i) {address = affine_map<(i) -> (0)>, guards = affine_map<(i) -> (i - 3)>}
          : (!buffer, !indices) -> !a
        // CHECK: "tile.accumulate"
        %1 = "tile.accumulate"(%carried, %0) ({
        ^bb0(%sum: f32, %element: f32):
          %new = arith.addf %sum, %element : f32
          // CHECK: "tile.yield"(%{{.*}}) : (f32)
          "tile.yield"(%new) : (f32) -> ()
        }) : (!a, !a) -> !a
        "tile.yield"(%1) : (!a) -> ()
      }) : (!a) -> !a
      // CHECK: "tile.reduce"(%[[SUMS]])
      %0 = "tile.reduce"(%sums) ({
      ^bb0(%left: f32, %right: f32):
        %new = arith.addf %left, %right : f32
        "tile.yield"(%new) : (f32) -> ()
      }) {offset = 0} : (!a) -> !a
      // CHECK: {through = {route = "nothing"}}
      %1 = "tile.convert"(%0) {through = {route = "nothing"}} : (!a) -> !a
      // CHECK: {through = {route = "renaming"}}
      %2 = "tile.convert"(%1) {through = {route = "renaming"}} : (!a) -> !c
      // CHECK: {through = {route = "shuffles", to_lanes = 32 : i64, to_registers = 1 : i64}}
      %3 = "tile.convert"(%2) {through = {route = "shuffles", to_lanes = 32, to_registers = 1}}
        : (!c) -> !b
      // CHECK: {through = {memory = [1, 2, 4, 8, 16, 33], offset = 0 : i64, route = "swizzle", vector = 1 : i64}}
      %4 = "tile.convert"(%3)
        {through = {route = "swizzle", memory = [1, 2, 4, 8, 16, 33], vector = 1, offset = 0}}
        : (!b) -> !a
      // CHECK: {through = {offset = 256 : i64, rotation = 1 : i64, route = "strides", strides = [1]}}
      %5 = "tile.convert"(%4)
        {through = {route = "strides", strides = [1], rotation = 1, offset = 256}} : (!a) -> !b
      // CHECK: "tile.store"({{.*}}) {address = affine_map<(d0) -> (0)>}
      "tile.store"(%5, %out) {address = affine_map<(i) -> (0)>} : (!b, !buffer) -> ()
    // CHECK: c = #tile.layout<{{\[}}[0]], [0, 32], [1, 2, 4, 8, 16], []>}, reduced = [0], tile = [64]}
    }) {extents = [128], tile = [64], reduced = [0], layouts = {
      a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>,
      b = #tile.layout<[[0]], [1], [2, 4, 8, 16, 32], []>,
      c = #tile.layout<[[0]], [0, 32], [1, 2, 4, 8, 16], []>}} : () -> ()
  // CHECK: shared_bytes = 512 : i64, threads = 32 : i64
  }) {layouts = [#layout.memory<[128], [1], 0>], report = {}, shared_bytes = 512, threads = 32}
    : (!buffer) -> !buffer
  // CHECK: "tile.launch"({{.*}}) {blocks = 2 : i64, kernel = @k
  %z = "tile.launch"(%y) {kernel = @k, blocks = 2, threads = 32, shared_bytes = 0}
    : (!buffer) -> !buffer
  return %z : !buffer
}
