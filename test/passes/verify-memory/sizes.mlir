// RUN: ongrain-opt %s --split-input-file --verify-memory --verify-diagnostics
// Each plan but the first is sound only at some sizes, the hints among them.

!t = tensor<?x64xf32, ["n"]>
#l = #layout.memory<["n" : index, 64], [64, 1], 0>
#size = "256*n" : index
module attributes {ongrain.sizes = [{name = "n", min = 0, max = 99, hint = 8}]} {
  func.func @sound(%x: !t) -> (!t) attributes {ongrain.temp_bytes = "512*n" : index} {
    %0 = "layout.call"(%x) {buffers = [["input", 0, #size], ["arena", 0, #size]],
      callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
    } : (!t) -> !t
    %1 = "layout.call"(%0) {buffers = [["arena", 0, #size], ["arena", #size, #size]],
      callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
    } : (!t) -> !t
    %2 = "layout.call"(%1) {buffers = [["arena", #size, #size], ["output", 0, #size]],
      callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
    } : (!t) -> !t
    return %2 : !t
  }
}

// -----

!t = tensor<?x64xf32, ["n"]>
#l = #layout.memory<["n" : index, 64], [64, 1], 0>
#size = "256*n" : index
module attributes {ongrain.sizes = [{name = "n", min = 0, max = 99, hint = 8}]} {
  // expected-error @below {{a buffer may outgrow its slot}}
  func.func @fixed_offset(%x: !t) -> (!t) attributes {ongrain.temp_bytes = "256*n + 2048" : index} {
    %0 = "layout.call"(%x) {buffers = [["input", 0, #size], ["arena", 0, #size]],
      callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
    } : (!t) -> !t
    %1 = "layout.call"(%0) {buffers = [["arena", 0, #size], ["arena", 2048, #size]],
      callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
    } : (!t) -> !t
    %2 = "layout.call"(%1) {buffers = [["arena", 2048, #size], ["output", 0, #size]],
      callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
    } : (!t) -> !t
    return %2 : !t
  }
}

// -----

!t = tensor<?x64xf32, ["n"]>
#l = #layout.memory<["n" : index, 64], [64, 1], 0>
#size = "256*n" : index
module attributes {ongrain.sizes = [{name = "n", min = 0, max = 99, hint = 8}]} {
  // expected-error @below {{its slots may overlap}}
  func.func @fixed_arena(%x: !t) -> (!t) attributes {ongrain.temp_bytes = 4096} {
    %0 = "layout.call"(%x) {buffers = [["input", 0, #size], ["arena", 0, #size]],
      callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
    } : (!t) -> !t
    %1 = "layout.call"(%0) {buffers = [["arena", 0, #size], ["arena", #size, #size]],
      callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
    } : (!t) -> !t
    %2 = "layout.call"(%1) {buffers = [["arena", #size, #size], ["output", 0, #size]],
      callee = "f", has_effects = 0, unsigned = [], operand_layouts = [#l], layouts = [#l]
    } : (!t) -> !t
    return %2 : !t
  }
}
