// RUN: ongrain-opt %s --split-input-file --verify-diagnostics
// Loads, stores and indices.

func.func @outside_a_stage() {
  // expected-error @+1 {{must be inside a tile.stage}}
  %0 = "tile.index"() {map = affine_map<(i) -> (i)>} : () -> tensor<64xindex, "a">
  return
}

// -----

func.func @other_shape(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      // expected-error @+1 {{needs values of the tile's shape}}
      %1 = "tile.load"(%in) {address = affine_map<(i) -> (i)>, guards = affine_map<(i) -> ()>}
        : (tensor<64xf32>) -> tensor<32xf32, "a">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @unknown_layout(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      // expected-error @+1 {{needs values whose encoding names a layout of the stage}}
      %1 = "tile.load"(%in) {address = affine_map<(i) -> (i)>, guards = affine_map<(i) -> ()>}
        : (tensor<64xf32>) -> tensor<64xf32, "b">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @unsupported_element(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      // expected-error @+1 {{cannot hold i7}}
      %1 = "tile.load"(%in) {address = affine_map<(i) -> (i)>, guards = affine_map<(i) -> ()>}
        : (tensor<64xf32>) -> tensor<64xi7, "a">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @other_element(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      // expected-error @+1 {{cannot change the element type}}
      %1 = "tile.load"(%in) {address = affine_map<(i) -> (i)>, guards = affine_map<(i) -> ()>}
        : (tensor<64xf32>) -> tensor<64xi32, "a">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @two_addresses(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      // expected-error @+1 {{needs one result in its address}}
      %1 = "tile.load"(%in) {address = affine_map<(i) -> (i, i)>, guards = affine_map<(i) -> ()>}
        : (tensor<64xf32>) -> tensor<64xf32, "a">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @other_rank(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      // expected-error @+1 {{expected a map of 1 dimensions and no symbols}}
      %1 = "tile.load"(%in) {address = affine_map<(i) -> (i)>, guards = affine_map<(i, j) -> ()>}
        : (tensor<64xf32>) -> tensor<64xf32, "a">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @float_offset(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{takes at most one offset, of index type}}
      %1 = "tile.load"(%in, %0) {address = affine_map<(i) -> (i)>, guards = affine_map<(i) -> ()>}
        : (tensor<64xf32>, tensor<64xf32, "a">) -> tensor<64xf32, "a">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @offset_in_another_layout(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0> : tensor<64xindex, "a">
      // expected-error @+1 {{cannot mix layouts}}
      %1 = "tile.load"(%in, %0) {address = affine_map<(i) -> (i)>, guards = affine_map<(i) -> ()>}
        : (tensor<64xf32>, tensor<64xindex, "a">) -> tensor<64xf32, "b">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>, b = #tile.layout<[[0]], [1], [2, 4, 8, 16, 32], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @multiple(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      // expected-error @+1 {{needs an integer as its multiple}}
      %1 = "tile.load"(%in) {address = affine_map<(i) -> (i)>, guards = affine_map<(i) -> ()>, multiple = "4"}
        : (tensor<64xf32>) -> tensor<64xf32, "a">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @long_table(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      // expected-error @+1 {{needs a table of the kernel's buffers, with a positive pitch}}
      %1 = "tile.load"(%in) {address = affine_map<(i) -> (i)>, guards = affine_map<(i) -> ()>, table = [2, 64]}
        : (tensor<64xf32>) -> tensor<64xf32, "a">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @store_into_a_tile(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      %0 = arith.constant dense<0.0> : tensor<64xf32, "a">
      // expected-error @+1 {{needs one of the kernel's buffers}}
      "tile.store"(%0, %0) {address = affine_map<(i) -> (i)>} : (tensor<64xf32, "a">, tensor<64xf32, "a">) -> ()
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @float_index(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      // expected-error @+1 {{gives index or i1}}
      %0 = "tile.index"() {map = affine_map<(i) -> (i)>} : () -> tensor<64xf32, "a">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 0, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @footprint_without_a_length(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      // expected-error @+1 {{needs integers as its staged}}
      %1 = "tile.load"(%in) {address = affine_map<(i) -> (i)>, guards = affine_map<(i) -> ()>,
        staged = {offset = 0, bytes = 256, padding = 0, first = 0, levels = []}}
        : (tensor<64xf32>) -> tensor<64xf32, "a">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 256, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @footprint_with_an_empty_level(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      // expected-error @+1 {{needs a positive stride and count}}
      %1 = "tile.load"(%in) {address = affine_map<(i) -> (i)>, guards = affine_map<(i) -> ()>,
        staged = {offset = 0, bytes = 256, padding = 0, first = 0, length = 64, levels = [[64, 0]]}}
        : (tensor<64xf32>) -> tensor<64xf32, "a">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 256, threads = 32} : (tensor<64xf32>) -> ()
  return
}

// -----

func.func @footprint_beyond_shared_memory(%x: tensor<64xf32>) {
  "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64xf32>):
    "tile.stage"() ({
      // expected-error @+1 {{of 256 bytes of shared memory}}
      %1 = "tile.load"(%in) {address = affine_map<(i) -> (i)>, guards = affine_map<(i) -> ()>,
        staged = {offset = 16, bytes = 256, padding = 0, first = 0, length = 64, levels = []}}
        : (tensor<64xf32>) -> tensor<64xf32, "a">
    }) {extents = [64], tile = [64], reduced = [],
        layouts = {a = #tile.layout<[[0]], [32], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [], report = {}, shared_bytes = 256, threads = 32} : (tensor<64xf32>) -> ()
  return
}
