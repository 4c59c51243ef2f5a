// RUN: ongrain-opt %s --split-input-file --verify-diagnostics
// One case for each of the verifiers' messages.

func.func @dynamic_view(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{needs a result of known shape}}
  %0 = "layout.view"(%x) {map = affine_map<(i, j) -> (i, j)>} : (tensor<2x3xf32>) -> tensor<?x3xf32>
  return
}

// -----

func.func @view_of_another_element(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{cannot change the element type}}
  %0 = "layout.view"(%x) {map = affine_map<(i, j) -> (i, j)>} : (tensor<2x3xf32>) -> tensor<2x3xi32>
  return
}

// -----

func.func @short_map(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{needs a map with 2 results}}
  %0 = "layout.view"(%x) {map = affine_map<(i, j) -> (i)>} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @symbols(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{expected a map of 2 dimensions and no symbols}}
  %0 = "layout.view"(%x) {map = affine_map<(i, j)[s] -> (i, j)>} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @outside(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{reads outside dimension 0 of its source}}
  %0 = "layout.view"(%x) {map = affine_map<(i, j) -> (j, i)>} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @copy_of_another_type(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{cannot change the type}}
  %0 = "layout.copy"(%x) {layouts = [#layout.memory<[2, 3], [3, 1], 0>]}
    : (tensor<2x3xf32>) -> tensor<3x2xf32>
  return
}

// -----

func.func @no_layout(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{needs one layout for each result}}
  %0 = "layout.copy"(%x) {layouts = []}
    : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @another_attribute(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{expected a #layout.memory}}
  %0 = "layout.copy"(%x) {layouts = ["row-major"]}
    : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @another_rank(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{needs a layout of rank 2}}
  %0 = "layout.copy"(%x) {layouts = [#layout.memory<[6], [1], 0>]}
    : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @negative_stride(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{that are integers of at least 0}}
  %0 = "layout.copy"(%x) {layouts = [#layout.memory<[2, 3], [3, -1], 2>]}
    : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @small_layout(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{has a layout smaller than its tensor}}
  %0 = "layout.copy"(%x) {layouts = [#layout.memory<[2, 2], [2, 1], 0>]}
    : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @overlap(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{has a layout in which elements overlap}}
  %0 = "layout.copy"(%x) {layouts = [#layout.memory<[2, 3], [2, 1], 0>]}
    : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @fusion_arguments(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{needs an argument per input}}
  %0 = "layout.fusion"(%x) ({
  ^bb0(%in: tensor<6xf32>):
    "layout.yield"() : () -> ()
  }) {layouts = [#layout.memory<[2, 3], [3, 1], 0>], reason = ""} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @fusion_yield(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{must end in a layout.yield of its results}}
  %0 = "layout.fusion"(%x) ({
  ^bb0(%in: tensor<2x3xf32>):
    "layout.yield"() : () -> ()
  }) {layouts = [#layout.memory<[2, 3], [3, 1], 0>], reason = ""} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @join_dimension(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{joins along a dimension that does not exist}}
  %0 = "layout.join"(%x, %x) {dim = 2, layouts = [#layout.memory<[2, 3], [3, 1], 0>]}
    : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @join_overflows(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{needs pieces that fill its result}}
  %0 = "layout.join"(%x, %x) {dim = 0, layouts = [#layout.memory<[2, 3], [3, 1], 0>]}
    : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @call_without_layouts(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{needs a layout for each operand}}
  "layout.call"(%x) {callee = "f", has_effects = 1, layouts = [], unsigned = [],
    operand_layouts = []} : (tensor<2x3xf32>) -> ()
  return
}

// -----

func.func @dynamic_call(%x: tensor<?xf32>) {
  // expected-error @+1 {{needs known shapes}}
  "layout.call"(%x) {callee = "f", has_effects = 1, layouts = [], unsigned = [],
    operand_layouts = []} : (tensor<?xf32>) -> ()
  return
}

// -----

func.func @call_with_an_offset(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{with no offset or overlap}}
  "layout.call"(%x) {callee = "f", has_effects = 1, layouts = [], unsigned = [],
    operand_layouts = [#layout.memory<[2, 3], [3, 1], 1>]} : (tensor<2x3xf32>) -> ()
  return
}

// -----

func.func @unsigned_float(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{has an unsigned non-integer}}
  "layout.call"(%x) {callee = "f", has_effects = 1, layouts = [], unsigned = [0],
    operand_layouts = [#layout.memory<[2, 3], [3, 1], 0>]} : (tensor<2x3xf32>) -> ()
  return
}

// -----

func.func @update_too_large(%x: tensor<2xf32>, %piece: tensor<3xf32>) {
  // expected-error @+1 {{needs a piece that fits in its base}}
  %0 = "layout.update"(%x, %piece) {corner = [0], layouts = [#layout.memory<[2], [1], 0>]}
    : (tensor<2xf32>, tensor<3xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @update_with_a_short_corner(%x: tensor<2xf32>) {
  // expected-error @+1 {{needs an integer or a "?" for each dimension}}
  %0 = "layout.update"(%x, %x) {corner = [], layouts = [#layout.memory<[2], [1], 0>]}
    : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @update_without_its_start(%x: tensor<2xf32>) {
  // expected-error @+1 {{needs a tensor<index> for each "?"}}
  %0 = "layout.update"(%x, %x) {corner = ["?"], layouts = [#layout.memory<[2], [1], 0>]}
    : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}
