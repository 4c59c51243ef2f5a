// RUN: ongrain-opt %s --split-input-file --verify-diagnostics
// Loops and reductions.

func.func @one_argument(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{has a body with the wrong arguments}}
      %1 = "tile.reduce"(%0) ({
      ^bb0(%a: f32):
        "tile.yield"(%a) : (f32) -> ()
      }) {offset = 0} : (tensor<64xf32, "a">) -> tensor<64xf32, "a">
    }) {extents = [64], tile = [64], reduced = [0],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @yields_nothing(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{must end in a tile.yield of its results}}
      %1 = "tile.reduce"(%0) ({
      ^bb0(%a: f32, %b: f32):
        "tile.yield"() : () -> ()
      }) {offset = 0} : (tensor<64xf32, "a">) -> tensor<64xf32, "a">
    }) {extents = [64], tile = [64], reduced = [0],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @no_result(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{needs a result for each accumulator}}
      "tile.reduce"(%0) ({
      ^bb0(%a: f32, %b: f32):
        "tile.yield"(%a) : (f32) -> ()
      }) {offset = 0} : (tensor<64xf32, "a">) -> ()
    }) {extents = [64], tile = [64], reduced = [0],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @nothing_to_accumulate_into(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{needs accumulators}}
      "tile.accumulate"(%0) ({
      ^bb0(%a: f32, %b: f32):
        "tile.yield"(%a) : (f32) -> ()
      }) : (tensor<64xf32, "a">) -> ()
    }) {extents = [64], tile = [64], reduced = [0],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @foreign_op_in_a_combiner(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{holds 'tensor.empty', which is not arithmetic}}
      %1 = "tile.reduce"(%0) ({
      ^bb0(%a: f32, %b: f32):
        %t = tensor.empty() : tensor<f32>
        "tile.yield"(%a) : (f32) -> ()
      }) {offset = 0} : (tensor<64xf32, "a">) -> tensor<64xf32, "a">
    }) {extents = [64], tile = [64], reduced = [0],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @rows_merged(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<8x3xf32, "a">
      // expected-error @+1 {{does not merge reduced and parallel dimensions}}
      %1 = "tile.reduce"(%0) ({
      ^bb0(%a: f32, %b: f32):
        "tile.yield"(%a) : (f32) -> ()
      }) {offset = 0} : (tensor<8x3xf32, "a">) -> tensor<8x3xf32, "a">
    }) {extents = [8, 3], tile = [8, 3], reduced = [1],
        layouts = {a = #tile.layout<[[0, 1]], [], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @no_room_for_the_warps(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{needs an offset, aligned to 16, of 8 bytes of shared memory}}
      %1 = "tile.reduce"(%0) ({
      ^bb0(%a: f32, %b: f32):
        "tile.yield"(%a) : (f32) -> ()
      }) {offset = 0} : (tensor<64xf32, "a">) -> tensor<64xf32, "a">
    }) {extents = [64], tile = [64], reduced = [0],
        layouts = {a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], [32]>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 64} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @loop_drops_a_value(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{must return what it carries}}
      "tile.loop"(%0) ({
      ^bb0(%a: tensor<64xf32, "a">):
        "tile.yield"() : () -> ()
      }) : (tensor<64xf32, "a">) -> ()
    }) {extents = [64], tile = [64], reduced = [0],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @nested_loops(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      "tile.loop"() ({
      // expected-error @+1 {{cannot be inside another}}
        "tile.loop"() ({
          "tile.yield"() : () -> ()
        }) : () -> ()
        "tile.yield"() : () -> ()
      }) : () -> ()
    }) {extents = [64], tile = [64], reduced = [0],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}
