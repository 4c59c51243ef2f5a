// RUN: ongrain-opt %s --normalize --split-phases | FileCheck %s

// Two sizes that need nothing of each other share a phase. The square waits for its only reader.
// CHECK-LABEL: func.func private @phase_1
// CHECK: arith.mulf
// CHECK: "layout.view"
// CHECK-LABEL: func.func @main
// CHECK-NOT: arith.mulf
// CHECK: %[[RESULT:.*]] = "layout.bind"
// CHECK-SAME: callee = @phase_1
// CHECK-SAME: sizes = ["m", "n"]
// CHECK-NEXT: return %[[RESULT]]
module attributes {
  ongrain.sizes = [{name = "m", min = 0, max = 9, hint = 4}, {name = "n", min = 0, max = 7, hint = 4}],
  ongrain.found = {m = 1, n = 2}
} {
  func.func @main(%x: tensor<7xf32>, %m: tensor<i64>, %n: tensor<i64>) -> tensor<?x?xf32, ["m", "n"]> {
    %square = arith.mulf %x, %x : tensor<7xf32>
    "layout.find"(%m) {size = "m", subject = "rows", layouts = [], has_effects = true} : (tensor<i64>) -> ()
    "layout.find"(%n) {size = "n", subject = "columns", layouts = [], has_effects = true} : (tensor<i64>) -> ()
    %y = "layout.view"(%square) {map = affine_map<(i, j) -> (j)>} : (tensor<7xf32>) -> tensor<?x?xf32, ["m", "n"]>
    return %y : tensor<?x?xf32, ["m", "n"]>
  }
}
