// RUN: ongrain-opt %s --split-input-file --specialize-shapes="shapes=5x3,3" | FileCheck %s

// A size computed from another, as JAX exports it. The layout has waited for the shape.
// CHECK-LABEL: @main(%arg0: tensor<5x3xf32> {ongrain.layout = #layout.memory<[5, 3], [1, 5], 0
// CHECK-SAME: tensor<15xf32>
// CHECK: stablehlo.reshape %arg0 : (tensor<5x3xf32>) -> tensor<15xf32>
func.func @main(%x: tensor<?x3xf32> {mhlo.layout_mode = "{0,1}"}, %y: tensor<3xf32>)
    -> tensor<?xf32> {
  %rows = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?x3xf32>) -> tensor<i32>
  %three = stablehlo.constant dense<3> : tensor<i32>
  %size = stablehlo.multiply %rows, %three : tensor<i32>
  %shape = stablehlo.reshape %size : (tensor<i32>) -> tensor<1xi32>
  %0 = stablehlo.dynamic_reshape %x, %shape : (tensor<?x3xf32>, tensor<1xi32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

// CHECK-LABEL: @tosa(
// CHECK: tosa.reshape {{.*}} -> tensor<3x5xf32>
// CHECK-NEXT: return {{.*}} : tensor<3x5xf32>
func.func @tosa(%x: tensor<?x3xf32>, %y: tensor<?xf32>) -> tensor<?x5xf32> {
  %shape = tosa.const_shape {values = dense<[-1, 5]> : tensor<2xindex>} : () -> !tosa.shape<2>
  %0 = tosa.reshape %x, %shape : (tensor<?x3xf32>, !tosa.shape<2>) -> tensor<?x5xf32>
  return %0 : tensor<?x5xf32>
}

// -----

// CHECK-LABEL: @linalg(
// CHECK-NOT: tensor<?
// CHECK: linalg.matvec ins(%arg0, %arg1 : tensor<5x3xf32>, tensor<3xf32>)
// CHECK-NEXT: return {{.*}} : tensor<5xf32>
func.func @linalg(%x: tensor<?x?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %axis = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %x, %axis : tensor<?x?xf32>
  %0 = tensor.empty(%rows) : tensor<?xf32>
  %1 = linalg.fill ins(%zero : f32) outs(%0 : tensor<?xf32>) -> tensor<?xf32>
  %2 = linalg.matvec ins(%x, %y : tensor<?x?xf32>, tensor<?xf32>) outs(%1 : tensor<?xf32>)
    -> tensor<?xf32>
  return %2 : tensor<?xf32>
}
