// RUN: ongrain-opt %s --split-input-file --select-entry --import-stablehlo --normalize --assign-layouts | FileCheck %s

// A copy on each side that disagrees.
// CHECK-LABEL: func.func @main
// CHECK: %[[IN:.*]] = "layout.copy"(%arg0) {{.*}}#layout.memory<[2, 3, 5], [15, 1, 3], 0
// CHECK: %[[OUT:.*]] = "layout.call"(%[[IN]], %arg0) {{.*}}callee = "f"
// CHECK-SAME: layouts = [#layout.memory<[2, 3, 5], [1, 10, 2], 0
// CHECK-SAME: unsigned = [0, 1, 2]
// CHECK: "layout.copy"(%[[OUT]]) {{.*}}#layout.memory<[2, 3, 5], [15, 5, 1], 0
func.func @main(%x: tensor<2x3x5xui8>) -> tensor<2x3x5xui8> {
  %0 = stablehlo.custom_call @f(%x, %x) {
    operand_layouts = [dense<[1, 2, 0]> : tensor<3xindex>, dense<[2, 1, 0]> : tensor<3xindex>],
    result_layouts = [dense<[0, 2, 1]> : tensor<3xindex>]
  } : (tensor<2x3x5xui8>, tensor<2x3x5xui8>) -> tensor<2x3x5xui8>
  return %0 : tensor<2x3x5xui8>
}

// -----

// A view that changes no address is its buffer. A part of a buffer is not, even at its start.
// CHECK-LABEL: func.func @main
// CHECK: %[[WHOLE:.*]] = "layout.view"(%arg0) {{.*}} -> tensor<15xf32>
// CHECK: %[[PART:.*]] = "layout.view"(%arg0) {{.*}} -> tensor<2x5xf32>
// CHECK: %[[COPY:.*]] = "layout.copy"(%[[PART]])
// CHECK-NEXT: %[[WHOLE]], %[[COPY]]
// CHECK-NEXT: "layout.call"{{.*}}has_effects = true
func.func @main(%x: tensor<3x5xf32>) {
  %0 = stablehlo.reshape %x : (tensor<3x5xf32>) -> tensor<15xf32>
  %1 = stablehlo.slice %x [0:2, 0:5] : (tensor<3x5xf32>) -> tensor<2x5xf32>
  stablehlo.custom_call @f(%0, %1) : (tensor<15xf32>, tensor<2x5xf32>) -> ()
  return
}
