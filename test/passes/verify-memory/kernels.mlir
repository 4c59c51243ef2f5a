// RUN: ongrain-opt %s --split-input-file --verify-memory --verify-diagnostics
// Kernels that write what they read, updates and joins. Those with no expected error are safe.

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
func.func @sound(%x: !t {ongrain.donated})
    -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 0} {
  %0 = "tile.kernel"(%x) ({
  ^bb0(%in: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%in) {address = #i, guards = #none} : (!t) -> !a
      "tile.store"(%v, %out) {address = #i} : (!a, !t) -> ()
    }) {extents = [64], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 0, 256], ["input", 0, 256]],
    layouts = [#l], threads = 32, shared_bytes = 256, report = {}} : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
func.func @disjoint_halves(%x: !t {ongrain.donated})
    -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 0} {
  %0 = "tile.kernel"(%x) ({
  ^bb0(%in: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%in) {address = affine_map<(i) -> (i + 32)>, guards = #none} : (!t) -> !a
      "tile.store"(%v, %out) {address = #i} : (!a, !t) -> ()
    }) {extents = [32], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 0, 256], ["input", 0, 256]],
    layouts = [#l], threads = 32, shared_bytes = 256, report = {}} : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
func.func @flip(%x: !t {ongrain.donated})
    -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 0} {
  %0 = "tile.kernel"(%x) ({
  ^bb0(%in: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%in) {address = affine_map<(i) -> (63 - i)>, guards = #none} : (!t) -> !a
      // expected-error @below {{this store can overtake a load, which reads another address}}
      "tile.store"(%v, %out) {address = #i} : (!a, !t) -> ()
    }) {extents = [64], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 0, 256], ["input", 0, 256]],
    layouts = [#l], threads = 32, shared_bytes = 256, report = {}} : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
func.func @transpose(%x: !t {ongrain.donated})
    -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 0} {
  %0 = "tile.kernel"(%x) ({
  ^bb0(%in: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%in) {address = affine_map<(i) -> ((i mod 8) * 8 + i floordiv 8)>, guards = #none} : (!t) -> !a
      // expected-error @below {{which reads another address}}
      "tile.store"(%v, %out) {address = #i} : (!a, !t) -> ()
    }) {extents = [64], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 0, 256], ["input", 0, 256]],
    layouts = [#l], threads = 32, shared_bytes = 256, report = {}} : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
func.func @shift(%x: !t {ongrain.donated})
    -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 0} {
  %0 = "tile.kernel"(%x) ({
  ^bb0(%in: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%in) {address = affine_map<(i) -> (i + 1)>, guards = #none} : (!t) -> !a
      // expected-error @below {{which reads another address}}
      "tile.store"(%v, %out) {address = #i} : (!a, !t) -> ()
    }) {extents = [63], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 0, 256], ["input", 0, 256]],
    layouts = [#l], threads = 32, shared_bytes = 256, report = {}} : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
func.func @repeated_operand(%x: !t {ongrain.donated})
    -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 0} {
  %0 = "tile.kernel"(%x, %x) ({
  ^bb0(%again: !t, %in: !t, %out: !t):
    "tile.stage"() ({
      %u = "tile.load"(%again) {address = affine_map<(i) -> (63 - i)>, guards = #none} : (!t) -> !a
      %v = "tile.load"(%in) {address = #i, guards = #none} : (!t) -> !a
      // expected-error @below {{which reads another address}}
      "tile.store"(%v, %out) {address = #i} : (!a, !t) -> ()
    }) {extents = [64], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 0, 256], ["input", 0, 256], ["input", 0, 256]],
    layouts = [#l], threads = 32, shared_bytes = 256, report = {}} : (!t, !t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
func.func @table(%x: !t {ongrain.donated}, %y: !t)
    -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 0} {
  %0 = "tile.kernel"(%y, %x) ({
  ^bb0(%in: !t, %member: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%in) {address = #i, guards = #none, table = [2, 128]} : (!t) -> !a
      // expected-error @below {{data or a table decides an address}}
      "tile.store"(%v, %out) {address = #i} : (!a, !t) -> ()
    }) {extents = [64], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 1, 256], ["input", 0, 256], ["input", 0, 256]],
    layouts = [#l], threads = 32, shared_bytes = 256, report = {}} : (!t, !t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
!indices = tensor<32xindex, "a">
func.func @gather(%x: !t {ongrain.donated})
    -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 0} {
  %0 = "tile.kernel"(%x) ({
  ^bb0(%in: !t, %out: !t):
    "tile.stage"() ({
      %at = "tile.index"() {map = #i} : () -> !indices
      %v = "tile.load"(%in, %at) {address = #i, guards = #none} : (!t, !indices) -> !a
      // expected-error @below {{data or a table decides an address}}
      "tile.store"(%v, %out) {address = #i} : (!a, !t) -> ()
    }) {extents = [64], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 0, 256], ["input", 0, 256]],
    layouts = [#l], threads = 32, shared_bytes = 256, report = {}} : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
func.func @another_stage(%x: !t {ongrain.donated})
    -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 0} {
  %0 = "tile.kernel"(%x) ({
  ^bb0(%in: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%in) {address = #i, guards = #none} : (!t) -> !a
    }) {extents = [64], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
    "tile.stage"() ({
      %v = arith.constant dense<0.0> : !a
      // expected-error @below {{which is in another stage}}
      "tile.store"(%v, %out) {address = #i} : (!a, !t) -> ()
    }) {extents = [64], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 0, 256], ["input", 0, 256]],
    layouts = [#l], threads = 32, shared_bytes = 256, report = {}} : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
func.func @one_address_for_two_points(%x: !t {ongrain.donated})
    -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 0} {
  %0 = "tile.kernel"(%x) ({
  ^bb0(%in: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%in) {address = affine_map<(i) -> (i floordiv 2)>, guards = #none} : (!t) -> !a
      // expected-error @below {{several points may have one address}}
      "tile.store"(%v, %out) {address = affine_map<(i) -> (i floordiv 2)>} : (!a, !t) -> ()
    }) {extents = [64], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 0, 256], ["input", 0, 256]],
    layouts = [#l], threads = 32, shared_bytes = 256, report = {}} : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
!b = tensor<32xf32, "b">
#b = #tile.layout<[[0]], [], [16, 8, 4, 2, 1], []>
func.func @another_thread(%x: !t {ongrain.donated})
    -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 0} {
  %0 = "tile.kernel"(%x) ({
  ^bb0(%in: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%in) {address = #i, guards = #none} : (!t) -> !a
      %w = arith.constant dense<0.0> : !b
      // expected-error @below {{which another thread does}}
      "tile.store"(%w, %out) {address = #i} : (!b, !t) -> ()
    }) {extents = [64], tile = [32], reduced = [], layouts = {a = #a, b = #b}} : () -> ()
  }) {buffers = [["input", 0, 256], ["input", 0, 256]],
    layouts = [#l], threads = 32, shared_bytes = 256, report = {}} : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
!b = tensor<32xf32, "b">
#b = #tile.layout<[[0]], [1], [2, 4, 8, 16, 0], []>
func.func @replicated_lanes(%x: !t {ongrain.donated})
    -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 0} {
  %0 = "tile.kernel"(%x) ({
  ^bb0(%in: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%in) {address = #i, guards = #none} : (!t) -> !b
      %w = "tile.convert"(%v) {through = {route = "nothing"}} : (!b) -> !b
      // expected-error @below {{a second thread repeats and passes on}}
      "tile.store"(%w, %out) {address = #i} : (!b, !t) -> ()
    }) {extents = [64], tile = [32], reduced = [], layouts = {a = #a, b = #b}} : () -> ()
  }) {buffers = [["input", 0, 256], ["input", 0, 256]],
    layouts = [#l], threads = 32, shared_bytes = 256, report = {}} : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
func.func @load_after_store(%x: !t {ongrain.donated})
    -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 0} {
  %0 = "tile.kernel"(%x) ({
  ^bb0(%in: !t, %out: !t):
    "tile.stage"() ({
      %zero = arith.constant dense<0.0> : !a
      // expected-error @below {{which comes after it}}
      "tile.store"(%zero, %out) {address = #i} : (!a, !t) -> ()
      %v = "tile.load"(%in) {address = #i, guards = #none} : (!t) -> !a
    }) {extents = [64], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 0, 256], ["input", 0, 256]],
    layouts = [#l], threads = 32, shared_bytes = 256, report = {}} : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
func.func @sound_update(%x: !t {ongrain.donated}, %y: !t)
    -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 0} {
  %0 = "tile.kernel"(%y, %x) ({
  ^bb0(%in: !t, %base: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%in) {address = #i, guards = #none} : (!t) -> !a
      "tile.store"(%v, %out) {address = #i} : (!a, !t) -> ()
    }) {extents = [32], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 1, 256], ["input", 0, 256], ["input", 0, 256]], updates = [[1, 0]],
    layouts = [#l], threads = 32, shared_bytes = 256, report = {}} : (!t, !t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
func.func @update_reads_its_base(%x: !t {ongrain.donated}, %y: !t)
    -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 0} {
  // expected-error @below {{it reads the tensor that it updates}}
  %0 = "tile.kernel"(%y, %x) ({
  ^bb0(%in: !t, %base: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%base) {address = #i, guards = #none} : (!t) -> !a
      "tile.store"(%v, %out) {address = #i} : (!a, !t) -> ()
    }) {extents = [32], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 1, 256], ["input", 0, 256], ["input", 0, 256]], updates = [[1, 0]],
    layouts = [#l], threads = 32, shared_bytes = 256, report = {}} : (!t, !t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
func.func @old_version_used(%x: !t {ongrain.donated}, %y: !t)
    -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 256} {
  %0 = "tile.kernel"(%y, %x) ({
  ^bb0(%in: !t, %base: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%in) {address = #i, guards = #none} : (!t) -> !a
      "tile.store"(%v, %out) {address = #i} : (!a, !t) -> ()
    }) {extents = [32], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 1, 256], ["input", 0, 256], ["input", 0, 256]], updates = [[1, 0]],
    layouts = [#l], threads = 32, shared_bytes = 256, report = {}} : (!t, !t) -> !t
  // expected-error @below {{uses a tensor that was updated in place}}
  %1 = "layout.call"(%x) {buffers = [["input", 0, 256], ["arena", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
func.func @update_of_an_undonated_argument(%x: !t, %y: !t)
    -> (!t) attributes {ongrain.temp_bytes = 0} {
  %0 = "tile.kernel"(%y, %x) ({
  ^bb0(%in: !t, %base: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%in) {address = #i, guards = #none} : (!t) -> !a
      "tile.store"(%v, %out) {address = #i} : (!a, !t) -> ()
    }) {extents = [32], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 1, 256], ["input", 0, 256], ["output", 0, 256]], updates = [[1, 0]],
    layouts = [#l], threads = 32, shared_bytes = 256, report = {}} : (!t, !t) -> !t
  // expected-error @below {{a tensor is at output 0, and at input 0}}
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
func.func @sound_join(%x: !t) -> (tensor<128xf32>) attributes {ongrain.temp_bytes = 0} {
  %0 = "tile.kernel"(%x) ({
  ^bb0(%in: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%in) {address = #i, guards = #none} : (!t) -> !a
      "tile.store"(%v, %out) {address = #i} : (!a, !t) -> ()
    }) {extents = [64], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 0, 256], ["output", 0, 512]],
    layouts = [#l], threads = 32, shared_bytes = 256, report = {}} : (!t) -> !t
  %1 = "tile.kernel"(%x) ({
  ^bb0(%in: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%in) {address = #i, guards = #none} : (!t) -> !a
      "tile.store"(%v, %out) {address = affine_map<(i) -> (i + 64)>} : (!a, !t) -> ()
    }) {extents = [64], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 0, 256], ["output", 0, 512]],
    layouts = [#layout.memory<[64], [1], 64>], threads = 32, shared_bytes = 256, report = {}} : (!t) -> !t
  %2 = "layout.join"(%0, %1) {dim = 0, layouts = [#layout.memory<[128], [1], 0>]}
    : (!t, !t) -> tensor<128xf32>
  return %2 : tensor<128xf32>
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
func.func @overlapping_pieces(%x: !t) -> (tensor<128xf32>) attributes {ongrain.temp_bytes = 0} {
  %0 = "tile.kernel"(%x) ({
  ^bb0(%in: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%in) {address = #i, guards = #none} : (!t) -> !a
      "tile.store"(%v, %out) {address = #i} : (!a, !t) -> ()
    }) {extents = [64], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 0, 256], ["output", 0, 512]],
    layouts = [#l], threads = 32, shared_bytes = 256, report = {}} : (!t) -> !t
  %1 = "tile.kernel"(%x) ({
  ^bb0(%in: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%in) {address = #i, guards = #none} : (!t) -> !a
      "tile.store"(%v, %out) {address = affine_map<(i) -> (i + 60)>} : (!a, !t) -> ()
    }) {extents = [64], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 0, 256], ["output", 0, 512]],
    layouts = [#layout.memory<[64], [1], 60>], threads = 32, shared_bytes = 256, report = {}} : (!t) -> !t
  // expected-error @below {{an operand is not its window of the result}}
  %2 = "layout.join"(%0, %1) {dim = 0, layouts = [#layout.memory<[128], [1], 0>]}
    : (!t, !t) -> tensor<128xf32>
  return %2 : tensor<128xf32>
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
func.func @a_piece_twice(%x: !t) -> (tensor<128xf32>) attributes {ongrain.temp_bytes = 0} {
  %0 = "tile.kernel"(%x) ({
  ^bb0(%in: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%in) {address = #i, guards = #none} : (!t) -> !a
      "tile.store"(%v, %out) {address = #i} : (!a, !t) -> ()
    }) {extents = [64], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 0, 256], ["output", 0, 512]],
    layouts = [#l], threads = 32, shared_bytes = 256, report = {}} : (!t) -> !t
  %1 = "tile.kernel"(%x) ({
  ^bb0(%in: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%in) {address = #i, guards = #none} : (!t) -> !a
      "tile.store"(%v, %out) {address = affine_map<(i) -> (i + 64)>} : (!a, !t) -> ()
    }) {extents = [64], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 0, 256], ["output", 0, 512]],
    layouts = [#layout.memory<[64], [1], 64>], threads = 32, shared_bytes = 256, report = {}} : (!t) -> !t
  // expected-error @below {{a tensor would lie in two others}}
  %2 = "layout.join"(%0, %0) {dim = 0, layouts = [#layout.memory<[128], [1], 0>]}
    : (!t, !t) -> tensor<128xf32>
  return %2 : tensor<128xf32>
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
!a = tensor<32xf32, "a">
#a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>
#i = affine_map<(i) -> (i)>
#none = affine_map<(i) -> ()>
func.func @one_too_far(%x: !t) -> (!t) attributes {ongrain.temp_bytes = 0} {
  %0 = "tile.kernel"(%x) ({
  ^bb0(%in: !t, %out: !t):
    "tile.stage"() ({
      %v = "tile.load"(%in) {address = #i, guards = #none} : (!t) -> !a
      // expected-error @below {{this store reaches outside its buffer}}
      "tile.store"(%v, %out) {address = affine_map<(i) -> (64 - i)>} : (!a, !t) -> ()
    }) {extents = [64], tile = [32], reduced = [], layouts = {a = #a}} : () -> ()
  }) {buffers = [["input", 0, 256], ["output", 0, 256]],
    layouts = [#l], threads = 32, shared_bytes = 0, report = {}} : (!t) -> !t
  return %0 : !t
}
