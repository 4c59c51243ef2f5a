// RUN: ongrain-opt %s --split-input-file --normalize --hoist-checks | FileCheck %s

// CHECK-LABEL: @donated
// CHECK: "layout.check"
// CHECK: arith.mulf
func.func @donated(%x: tensor<4x7xf32> {ongrain.donated}, %ok: tensor<i1>) -> tensor<4x7xf32> {
  %0 = arith.mulf %x, %x : tensor<4x7xf32>
  %holds = tensor.extract %ok[] : tensor<i1>
  cf.assert %holds, "not ok"
  return %0 : tensor<4x7xf32>
}

// -----

// With nothing to protect, the check stays last, where its kernel can share a launch.
// CHECK-LABEL: @kept
// CHECK: arith.mulf
// CHECK: "layout.check"
func.func @kept(%x: tensor<4x7xf32>, %ok: tensor<i1>) -> tensor<4x7xf32> {
  %0 = arith.mulf %x, %x : tensor<4x7xf32>
  %holds = tensor.extract %ok[] : tensor<i1>
  cf.assert %holds, "not ok"
  return %0 : tensor<4x7xf32>
}
