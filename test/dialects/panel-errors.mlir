// RUN: ongrain-opt %s --split-input-file --verify-diagnostics

!t = tensor<1x1x1x1xf32, "a">
func.func @main() -> tensor<4xf32> {
  %0 = "tile.kernel"() ({
  ^bb0(%out: tensor<4xf32>):
    "tile.stage"() ({
      // expected-error @below {{must be in a product's stage}}
      %1 = "panel.take"() {layout = #layout.memory<[1, 2, 1, 8], [0, 8, 0, 1], 0>} : () -> !t
    }) {extents = [1, 2, 2, 8], layouts = {a = #tile.layout<[], [], [], []>}, reduced = [3], tile = [1, 1, 1, 1]} : () -> ()
  }) {layouts = [#layout.memory<[4], [1], 0>], report = {}, shared_bytes = 0, threads = 1} : () -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

!t = tensor<1x1x1x1xf32, "a">
func.func @main() -> tensor<4xf32> {
  %0 = "tile.kernel"() ({
  ^bb0(%out: tensor<4xf32>):
    "tile.stage"() ({
      // expected-error @below {{has a layout in which elements overlap}}
      %1 = "panel.take"() {layout = #layout.memory<[1, 2, 1, 8], [0, 4, 0, 1], 0>} : () -> !t
    }) {blocking = {}, extents = [1, 2, 2, 8], layouts = {a = #tile.layout<[], [], [], []>}, reduced = [3], tile = [1, 1, 1, 1]} : () -> ()
  }) {layouts = [#layout.memory<[4], [1], 0>], report = {}, shared_bytes = 0, threads = 1} : () -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

!t = tensor<1x1x1x1xf32, "a">
func.func @main() -> tensor<4xf32> {
  %0 = "tile.kernel"() ({
  ^bb0(%out: tensor<4xf32>):
    "tile.stage"() ({
      %1 = arith.constant dense<1.0> : !t
      // expected-error @below {{needs lanes for each dimension}}
      %2 = "panel.pack"(%1) {lanes = [8], layout = #layout.memory<[1, 2, 1, 8], [0, 8, 0, 1], 0>} : (!t) -> !t
    }) {blocking = {}, extents = [1, 2, 2, 8], layouts = {a = #tile.layout<[], [], [], []>}, reduced = [3], tile = [1, 1, 1, 1]} : () -> ()
  }) {layouts = [#layout.memory<[4], [1], 0>], report = {}, shared_bytes = 0, threads = 1} : () -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
