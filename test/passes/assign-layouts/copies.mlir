// RUN: ongrain-opt %s --split-input-file --select-entry --import-stablehlo --normalize --assign-layouts | FileCheck %s

// Operands and a result that agree need no copy.
// CHECK-LABEL: func.func @main
// CHECK-NOT: layout.copy
// CHECK: return
func.func @main(%x: tensor<2x3x5xf32> {mhlo.layout_mode = "{1,2,0}"})
    -> (tensor<2x3x5xf32> {mhlo.layout_mode = "{1,2,0}"}) {
  %0 = stablehlo.add %x, %x : tensor<2x3x5xf32>
  return %0 : tensor<2x3x5xf32>
}

// -----

// One operand and the result outvote the other operand.
// CHECK-LABEL: func.func @main
// CHECK: %[[COPY:.*]] = "layout.copy"(%arg0) {{.*}}#layout.memory<[2, 3, 5], [15, 5, 1], 0
// CHECK: %[[SUM:.*]] = linalg.generic {{.*}} ins(%[[COPY]], %arg1 :
// CHECK-NOT: layout.copy
// CHECK: return %[[SUM]]
func.func @main(%x: tensor<2x3x5xf32> {mhlo.layout_mode = "{1,2,0}"}, %y: tensor<2x3x5xf32>)
    -> tensor<2x3x5xf32> {
  %0 = stablehlo.add %x, %y : tensor<2x3x5xf32>
  return %0 : tensor<2x3x5xf32>
}

// -----

// The copy is on the side where elements are narrower.
// CHECK-LABEL: func.func @main
// CHECK: "layout.copy"(%arg0) {{.*}} -> tensor<3x5xi8>
// CHECK-NOT: layout.copy
// CHECK: return
func.func @main(%x: tensor<3x5xi8> {mhlo.layout_mode = "{0,1}"}) -> tensor<3x5xf32> {
  %0 = stablehlo.convert %x : (tensor<3x5xi8>) -> tensor<3x5xf32>
  return %0 : tensor<3x5xf32>
}

// -----

// An automatic result follows its source, and is left for fuse to settle.
// CHECK-LABEL: func.func @main
// CHECK-SAME: ongrain.layout = "auto"
// CHECK: "layout.copy"{{.*}}#layout.memory<[5, 3], [1, 5], 0
func.func @main(%x: tensor<3x5xf32>) -> (tensor<5x3xf32> {mhlo.layout_mode = "auto"}) {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<3x5xf32>) -> tensor<5x3xf32>
  return %0 : tensor<5x3xf32>
}

// -----

// Each result has a buffer of its own.
// CHECK-LABEL: func.func @main
// CHECK: %[[NEGATED:.*]] = linalg.generic
// CHECK: %[[AGAIN:.*]] = "layout.copy"(%[[NEGATED]])
// CHECK: %[[ARGUMENT:.*]] = "layout.copy"(%arg0)
// CHECK: return %[[NEGATED]], %[[AGAIN]], %[[ARGUMENT]]
func.func @main(%x: tensor<3xf32>) -> (tensor<3xf32>, tensor<3xf32>, tensor<3xf32>) {
  %0 = stablehlo.negate %x : tensor<3xf32>
  return %0, %0, %x : tensor<3xf32>, tensor<3xf32>, tensor<3xf32>
}
