// RUN: ongrain-opt %s --split-input-file --verify-diagnostics
// Kernels, stages and the arithmetic in them.

func.func @arguments(%x: tensor<64xf32>) {
  // expected-error @+1 {{needs an argument per buffer}}
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<8xf32>):
    "tile.stage"() ({
      ^bb0:
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @dynamic_buffer(%x: tensor<?xf32>) {
  // expected-error @+1 {{needs buffers of known shapes, with no other encoding}}
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<?xf32>):
    "tile.stage"() ({
      ^bb0:
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<?xf32>) -> ()
  return
}

// -----

func.func @no_stage(%x: tensor<64xf32>) {
  // expected-error @+1 {{must hold stages, and nothing else}}
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    %0 = arith.constant 0 : i32
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @too_many_threads(%x: tensor<64xf32>) {
  // expected-error @+1 {{needs 1 to 1024 threads}}
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      ^bb0:
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 2048} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @negative_shared_memory(%x: tensor<64xf32>) {
  // expected-error @+1 {{needs at least 0 bytes of shared memory}}
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      ^bb0:
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = -1, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @stage_alone() {
  // expected-error @+1 {{must be inside a tile.kernel}}
  "tile.stage"() ({
  ^bb0:
  }) {extents = [], tile = [], reduced = [], layouts = {}} : () -> ()
  return
}

// -----

func.func @fractional_extent(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    // expected-error @+1 {{needs integer extents and tile}}
    "tile.stage"() ({
      ^bb0:
    }) {extents = [64.0], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @many_turns(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    // expected-error @+1 {{needs no more turns than it has tiles}}
    "tile.stage"() ({
      ^bb0:
    }) {extents = [64], tile = [32], reduced = [], turns = [3],
        layouts = {a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @large_tile(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    // expected-error @+1 {{needs a tile that fits in its extents}}
    "tile.stage"() ({
      ^bb0:
    }) {extents = [63], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @unknown_dimension(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    // expected-error @+1 {{reduces an unknown dimension}}
    "tile.stage"() ({
      ^bb0:
    }) {extents = [64], tile = [64], reduced = [1],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @no_layout(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    // expected-error @+1 {{expected a #tile.layout}}
    "tile.stage"() ({
      ^bb0:
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = 3}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @malformed_layout(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    // expected-error @+1 {{has a malformed attribute or region}}
    "tile.stage"() ({
      ^bb0:
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[0], ["r"], [], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @missing_bit(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    // expected-error @+1 {{has a layout 'a' that does not cover the tile}}
    "tile.stage"() ({
      ^bb0:
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @other_threads(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    // expected-error @+1 {{has a layout 'a' that is not for 64 threads}}
    "tile.stage"() ({
      ^bb0:
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 64} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @cut_axis(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    // expected-error @+1 {{merges a dimension which the tile cuts}}
    "tile.stage"() ({
      ^bb0:
    }) {extents = [8, 5], tile = [8, 3], reduced = [],
        layouts = {a = #tile.layout<[[0, 1]], [], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @foreign_op(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    // expected-error @+1 {{holds 'tensor.empty', which is not arithmetic}}
    "tile.stage"() ({
      %0 = tensor.empty() : tensor<64xf32, "a">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @scalar(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    // expected-error @+1 {{holds 'arith.constant', which needs tensors}}
    "tile.stage"() ({
      %0 = arith.constant 0 : i32
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @varied_constant(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    // expected-error @+1 {{needs one value for all its elements}}
    "tile.stage"() ({
      %0 = arith.constant dense<[1.0, 2.0]> : tensor<2xf32, "a">
    }) {extents = [64], tile = [2], reduced = [],
        layouts = {a = #tile.layout<[[0]], [], [1, 0, 0, 0, 0], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}
