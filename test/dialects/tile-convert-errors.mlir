// RUN: ongrain-opt %s --split-input-file --verify-diagnostics
// A route must bring every element to where the reader wants it.

func.func @other_element(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{cannot change the element type}}
      %1 = "tile.convert"(%0) {through = {route = "nothing"}}
        : (tensor<64xf32, "a">) -> tensor<64xi32, "a">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>, b = #tile.layout<[[0]], [1], [2, 4, 8, 16, 32], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 256, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @no_route(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{needs a route out of nothing, renaming, shuffles, swizzle, strides}}
      %1 = "tile.convert"(%0) {through = {}}
        : (tensor<64xf32, "a">) -> tensor<64xf32, "b">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>, b = #tile.layout<[[0]], [1], [2, 4, 8, 16, 32], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 256, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @missing_field(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{needs an integer as its 'to_lanes'}}
      %1 = "tile.convert"(%0) {through = {route = "shuffles"}}
        : (tensor<64xf32, "a">) -> tensor<64xf32, "b">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>, b = #tile.layout<[[0]], [1], [2, 4, 8, 16, 32], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 256, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @malformed_field(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{needs integers as its 'strides'}}
      %1 = "tile.convert"(%0) {through = {route = "strides", strides = 1}}
        : (tensor<64xf32, "a">) -> tensor<64xf32, "b">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>, b = #tile.layout<[[0]], [1], [2, 4, 8, 16, 32], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 256, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @nothing(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{does not lead from the one layout to the other}}
      %1 = "tile.convert"(%0) {through = {route = "nothing"}}
        : (tensor<64xf32, "a">) -> tensor<64xf32, "b">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>, b = #tile.layout<[[0]], [1], [2, 4, 8, 16, 32], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 256, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @renaming_across_lanes(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{does not lead from the one layout to the other}}
      %1 = "tile.convert"(%0) {through = {route = "renaming"}}
        : (tensor<64xf32, "a">) -> tensor<64xf32, "b">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>, b = #tile.layout<[[0]], [1], [2, 4, 8, 16, 32], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 256, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @wrong_swap(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{does not lead from the one layout to the other}}
      %1 = "tile.convert"(%0) {through = {route = "shuffles", to_lanes = 1, to_registers = 32}}
        : (tensor<64xf32, "a">) -> tensor<64xf32, "b">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>, b = #tile.layout<[[0]], [1], [2, 4, 8, 16, 32], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 256, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @other_axes(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<8x3xf32, "a">
      // expected-error @+1 {{needs strides between layouts with different axes}}
      %1 = "tile.convert"(%0) {through = {route = "renaming"}}
        : (tensor<8x3xf32, "a">) -> tensor<8x3xf32, "b">
    }) {extents = [8, 3], tile = [8, 3], reduced = [],
        layouts = {a = #tile.layout<[[0, 1]], [], [1, 2, 4, 8, 16], []>, b = #tile.layout<[[0], [1]], [], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 256, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @no_vector(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{needs an integer as its 'vector'}}
      %1 = "tile.convert"(%0) {through = {route = "swizzle", memory = [1, 2, 4, 8, 16, 3]}}
        : (tensor<64xf32, "a">) -> tensor<64xf32, "b">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>, b = #tile.layout<[[0]], [1], [2, 4, 8, 16, 32], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 256, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @singular_swizzle(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{needs a swizzle with one place for each element}}
      %1 = "tile.convert"(%0) {through = {route = "swizzle", memory = [1, 2, 4, 8, 33, 33], vector = 1}}
        : (tensor<64xf32, "a">) -> tensor<64xf32, "b">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>, b = #tile.layout<[[0]], [1], [2, 4, 8, 16, 32], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 256, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @vector_across_lanes(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{cannot move vectors of 2 on both sides of this swizzle}}
      %1 = "tile.convert"(%0) {through = {route = "swizzle", memory = [1, 2, 4, 8, 16, 32], vector = 2}}
        : (tensor<64xf32, "a">) -> tensor<64xf32, "b">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>, b = #tile.layout<[[0]], [1], [2, 4, 8, 16, 32], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 256, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @too_many_strides(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{needs a stride for each dimension}}
      %1 = "tile.convert"(%0) {through = {route = "strides", strides = [1, 1], rotation = 0}}
        : (tensor<64xf32, "a">) -> tensor<64xf32, "b">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>, b = #tile.layout<[[0]], [1], [2, 4, 8, 16, 32], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 256, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @overlapping_strides(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<8x3xf32, "a">
      // expected-error @+1 {{has strides by which elements overlap}}
      %1 = "tile.convert"(%0) {through = {route = "strides", strides = [2, 1], rotation = 0}}
        : (tensor<8x3xf32, "a">) -> tensor<8x3xf32, "b">
    }) {extents = [8, 3], tile = [8, 3], reduced = [],
        layouts = {a = #tile.layout<[[0, 1]], [], [1, 2, 4, 8, 16], []>, b = #tile.layout<[[0], [1]], [], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 256, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @no_offset(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{needs an offset, aligned to 16, of 256 bytes of shared memory}}
      %1 = "tile.convert"(%0) {through = {route = "strides", strides = [1], rotation = 0}}
        : (tensor<64xf32, "a">) -> tensor<64xf32, "b">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>, b = #tile.layout<[[0]], [1], [2, 4, 8, 16, 32], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 256, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @misaligned(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{needs an offset, aligned to 16, of 256 bytes of shared memory}}
      %1 = "tile.convert"(%0) {through = {route = "strides", strides = [1], rotation = 0, offset = 4}}
        : (tensor<64xf32, "a">) -> tensor<64xf32, "b">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>, b = #tile.layout<[[0]], [1], [2, 4, 8, 16, 32], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 512, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @past_the_end(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{needs an offset, aligned to 16, of 256 bytes of shared memory}}
      %1 = "tile.convert"(%0) {through = {route = "strides", strides = [1], rotation = 0, offset = 16}}
        : (tensor<64xf32, "a">) -> tensor<64xf32, "b">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>, b = #tile.layout<[[0]], [1], [2, 4, 8, 16, 32], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 256, threads = 32} : (tensor<64xf32>) -> ()
  return
}
