// RUN: ongrain-opt %s --mlir-print-local-scope | ongrain-opt --mlir-print-local-scope | FileCheck %s

#rows = #layout.memory<[3, 4], [4, 1], 0>

// CHECK-LABEL: @every_op
func.func @every_op(%x: tensor<4x3xf32>) -> tensor<6x4xf32> {
  // CHECK: %[[VIEW:.*]] = "layout.view"(%arg0) {map = affine_map<(d0, d1) -> (d1, d0)>}
  %0 = "layout.view"(%x) {map = affine_map<(i, j) -> (j, i)>} : (tensor<4x3xf32>) -> tensor<3x4xf32>
  // CHECK: %[[COPY:.*]] = "layout.copy"(%[[VIEW]]) {layouts = [#layout.memory<[3, [2, 2]], [2, [6, 1]], 5 : i64>]}
  %1 = "layout.copy"(%0) {layouts = [#layout.memory<[3, [2, 2]], [2, [6, 1]], 5>]}
    : (tensor<3x4xf32>) -> tensor<3x4xf32>
  // CHECK: %[[FUSION:.*]] = "layout.fusion"(%[[COPY]])
  // CHECK: "layout.yield"
  // CHECK-NEXT: reason = "it ends here"
  %2 = "layout.fusion"(%1) ({
  ^bb0(%in: tensor<3x4xf32>):
    "layout.yield"(%in) : (tensor<3x4xf32>) -> ()
  }) {layouts = [#rows], reason = "it ends here"} : (tensor<3x4xf32>) -> tensor<3x4xf32>
  // CHECK: %[[CALL:.*]] = "layout.call"(%[[FUSION]]) {callee = "f"
  %3 = "layout.call"(%2) {callee = "f", has_effects = 0, layouts = [#rows],
    operand_layouts = [#rows], unsigned = []} : (tensor<3x4xf32>) -> tensor<3x4xf32>
  // CHECK: "layout.join"(%[[FUSION]], %[[CALL]]) {dim = 0 : i64
  %4 = "layout.join"(%2, %3) {dim = 0, layouts = [#layout.memory<[6, 4], [4, 1], 0>]}
    : (tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<6x4xf32>
  return %4 : tensor<6x4xf32>
}
