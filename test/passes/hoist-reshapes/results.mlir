// RUN: ongrain-opt %s --split-input-file --import-stablehlo --hoist-reshapes | FileCheck %s

// CHECK-LABEL: @also_used
// CHECK: math.exp
// CHECK: -> tensor<2x3x5xf32>
// CHECK: layout.view{{.*}} -> tensor<6x5xf32>
// CHECK: arith.negf
func.func @also_used(%x: tensor<6x5xf32>) -> (tensor<2x3x5xf32>, tensor<6x5xf32>) {
  %0 = stablehlo.exponential %x : tensor<6x5xf32>
  %1 = stablehlo.reshape %0 : (tensor<6x5xf32>) -> tensor<2x3x5xf32>
  %2 = stablehlo.negate %0 : tensor<6x5xf32>
  return %1, %2 : tensor<2x3x5xf32>, tensor<6x5xf32>
}

// -----

// CHECK-LABEL: @transposed
// CHECK: math.exp
// CHECK: -> tensor<6x5xf32>
func.func @transposed(%x: tensor<6x5xf32>) -> (tensor<5x6xf32>, tensor<6x5xf32>) {
  %0 = stablehlo.exponential %x : tensor<6x5xf32>
  %1 = stablehlo.transpose %0, dims = [1, 0] : (tensor<6x5xf32>) -> tensor<5x6xf32>
  %2 = stablehlo.negate %0 : tensor<6x5xf32>
  return %1, %2 : tensor<5x6xf32>, tensor<6x5xf32>
}

// -----

// CHECK-LABEL: @first_rows
// CHECK: math.exp
// CHECK: -> tensor<6x5xf32>
func.func @first_rows(%x: tensor<6x5xf32>) -> (tensor<4x5xf32>, tensor<6x5xf32>) {
  %0 = stablehlo.exponential %x : tensor<6x5xf32>
  %1 = stablehlo.slice %0 [0:4, 0:5] : (tensor<6x5xf32>) -> tensor<4x5xf32>
  %2 = stablehlo.negate %0 : tensor<6x5xf32>
  return %1, %2 : tensor<4x5xf32>, tensor<6x5xf32>
}
