// RUN: ongrain-opt %s --split-input-file --assign-layouts --verify-diagnostics

func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  // expected-error @below {{'arith.negf' is not in normal form}}
  %0 = arith.negf %x : tensor<3xf32>
  return %0 : tensor<3xf32>
}

// -----

// expected-error @below {{a result's layout overlaps itself}}
func.func @main(%x: tensor<3x5xf32>)
    -> (tensor<3x5xf32> {ongrain.layout = #layout.memory<[3, 5], [1, 1], 0>}) {
  return %x : tensor<3x5xf32>
}

// -----

// expected-error @below {{needs a layout of rank 2}}
func.func @main(%x: tensor<3x5xf32> {ongrain.layout = #layout.memory<[15], [1], 0>}) {
  return
}

// -----

func.func @main(%x: tensor<3xf32>) {
  // expected-error @below {{needs a layout for each operand}}
  "layout.call"(%x) {callee = "f", operand_layouts = [], layouts = [], unsigned = [], has_effects = true}
    : (tensor<3xf32>) -> ()
  return
}

// -----

func.func @main(%x: tensor<3xf32>) {
  // expected-error @below {{needs layouts of one stride a dimension, with no offset or overlap}}
  "layout.call"(%x) {callee = "f", operand_layouts = [#layout.memory<[3], [1], 1>], layouts = [],
    unsigned = [], has_effects = true} : (tensor<3xf32>) -> ()
  return
}

// -----

func.func @main(%x: tensor<3xf32>) {
  // expected-error @below {{has an unsigned non-integer}}
  "layout.call"(%x) {callee = "f", operand_layouts = [#layout.memory<[3], [1], 0>], layouts = [],
    unsigned = [0], has_effects = true} : (tensor<3xf32>) -> ()
  return
}
