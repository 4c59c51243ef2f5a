// RUN: ongrain-opt %s --split-input-file --verify-memory --verify-diagnostics
// One fault in each plan but the first. Calls stand in for kernels, since they have no body.

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
func.func @sound(%x: !t {ongrain.donated})
    -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 512} {
  %0 = "layout.call"(%x) {buffers = [["input", 0, 256], ["arena", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  %1 = "layout.call"(%0) {buffers = [["arena", 0, 256], ["arena", 256, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  %2 = "layout.call"(%1) {buffers = [["arena", 256, 256], ["input", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  return %2 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
// expected-error @below {{has no plan of memory}}
func.func @no_plan(%x: !t) -> (!t) {
  return %x : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
func.func @a_buffer_is_missing(%x: !t) -> (!t) attributes {ongrain.temp_bytes = 512} {
  // expected-error @below {{needs a space, a position and a size}}
  %0 = "layout.call"(%x) {buffers = [["input", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
func.func @too_small(%x: !t) -> (!t) attributes {ongrain.temp_bytes = 512} {
  // expected-error @below {{a buffer of 256 bytes is given 128}}
  %0 = "layout.call"(%x) {buffers = [["input", 0, 256], ["output", 0, 128]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
func.func @past_the_arena(%x: !t) -> () attributes {ongrain.temp_bytes = 500} {
  // expected-error @below {{outside the arena}}
  %0 = "layout.call"(%x) {buffers = [["input", 0, 256], ["arena", 256, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  return
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
func.func @misaligned(%x: !t) -> () attributes {ongrain.temp_bytes = 512} {
  // expected-error @below {{misaligned}}
  %0 = "layout.call"(%x) {buffers = [["input", 0, 256], ["arena", 16, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  return
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
func.func @read_elsewhere(%x: !t) -> (!t) attributes {ongrain.temp_bytes = 512} {
  %0 = "layout.call"(%x) {buffers = [["input", 0, 256], ["arena", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  // expected-error @below {{a tensor is at arena 256, and at arena 0}}
  %1 = "layout.call"(%0) {buffers = [["arena", 256, 256], ["output", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  return %1 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
func.func @writes_a_constant(%x: !t) -> () attributes {ongrain.temp_bytes = 512} {
  %c = arith.constant dense<1.0> : !t
  // expected-error @below {{it writes constant 0, which holds no result}}
  %0 = "layout.call"(%x) {buffers = [["input", 0, 256], ["constant", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  return
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
func.func @writes_an_argument(%x: !t) -> () attributes {ongrain.temp_bytes = 512} {
  // expected-error @below {{it writes input 0, which holds no result}}
  %0 = "layout.call"(%x) {buffers = [["input", 0, 256], ["input", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  return
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
// expected-error @below {{reuses an argument that is not donated}}
func.func @not_donated(%x: !t) -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 512} {
  %0 = "layout.call"(%x) {buffers = [["input", 0, 256], ["input", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
// expected-error @below {{an argument of another type or layout}}
func.func @unlike_its_donor(%x: !t {ongrain.donated, ongrain.layout = #layout.memory<[64], [2], 0>})
    -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 512} {
  %0 = "layout.call"(%x) {buffers = [["input", 0, 256], ["input", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
func.func @result_left_in_the_arena(%x: !t) -> (!t) attributes {ongrain.temp_bytes = 512} {
  // expected-error @below {{a tensor is at arena 0, and at output 0}}
  %0 = "layout.call"(%x) {buffers = [["input", 0, 256], ["arena", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
func.func @result_overwritten(%x: !t) -> (!t) attributes {ongrain.temp_bytes = 512} {
  %0 = "layout.call"(%x) {buffers = [["input", 0, 256], ["output", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  // expected-error @below {{overwrites a tensor that is still needed}}
  %1 = "layout.call"(%x) {buffers = [["input", 0, 256], ["output", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
func.func @temporary_overwritten(%x: !t) -> (!t) attributes {ongrain.temp_bytes = 512} {
  %0 = "layout.call"(%x) {buffers = [["input", 0, 256], ["arena", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  // expected-error @below {{overwrites a tensor that is still needed}}
  %1 = "layout.call"(%x) {buffers = [["input", 0, 256], ["arena", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  %2 = "layout.call"(%0, %1) {buffers = [["arena", 0, 256], ["arena", 0, 256], ["output", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l, #l], layouts = [#l]
  } : (!t, !t) -> !t
  return %2 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
func.func @donor_overwritten_early(%x: !t {ongrain.donated}, %y: !t)
    -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 512} {
  // expected-error @below {{overwrites a tensor that is still needed}}
  %0 = "layout.call"(%y) {buffers = [["input", 1, 256], ["input", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  %1 = "layout.call"(%x) {buffers = [["input", 0, 256], ["arena", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
func.func @results_collide(%x: !t) -> () attributes {ongrain.temp_bytes = 512} {
  // expected-error @below {{two of its results share memory}}
  %0:2 = "layout.call"(%x) {buffers = [["input", 0, 256], ["arena", 0, 256], ["arena", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l, #l]
  } : (!t) -> (!t, !t)
  return
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
func.func @call_in_place(%x: !t {ongrain.donated})
    -> (!t {ongrain.reuses = 0}) attributes {ongrain.temp_bytes = 512} {
  // expected-error @below {{a result overlaps an operand}}
  %0 = "layout.call"(%x) {buffers = [["input", 0, 256], ["input", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<64xf32>
!h = tensor<64xf16>
#l = #layout.memory<[64], [1], 0>
func.func @too_large_to_reuse_a_result(%x: !t) -> (!h) attributes {ongrain.temp_bytes = 256} {
  // expected-error @below {{a temporary would write outside the elements of output 0}}
  %0 = "layout.call"(%x) {buffers = [["input", 0, 256], ["output", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  %1 = "layout.call"(%x) {buffers = [["input", 0, 256], ["output", 0, 128]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !h
  return %1 : !h
}

// -----

!t = tensor<64xf32>
#l = #layout.memory<[64], [1], 0>
#gaps = #layout.memory<[64], [2], 0>
func.func @reuses_a_result_with_gaps(%x: !t) -> (!t) attributes {ongrain.temp_bytes = 256} {
  // expected-error @below {{a temporary would write outside the elements of output 0}}
  %0 = "layout.call"(%x) {buffers = [["input", 0, 256], ["output", 0, 256]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
  } : (!t) -> !t
  %1 = "layout.call"(%x) {buffers = [["input", 0, 256], ["output", 0, 508]],
    callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#gaps]
  } : (!t) -> !t
  return %1 : !t
}
