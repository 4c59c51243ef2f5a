// RUN: ongrain-opt %s --split-input-file --import-tosa | FileCheck %s

// CHECK-LABEL: @concat
// CHECK: arith.addf
// CHECK: tensor.concat dim(1) %{{.*}}, %arg1 : (tensor<2x3xf32>, tensor<2x1xf32>)
// CHECK-NEXT: return
func.func @concat(%x: tensor<2x3xf32>, %y: tensor<2x1xf32>) -> tensor<2x4xf32> {
  %0 = tosa.add %x, %y : (tensor<2x3xf32>, tensor<2x1xf32>) -> tensor<2x3xf32>
  %1 = tosa.concat %0, %y {axis = 1 : i32} : (tensor<2x3xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>
  return %1 : tensor<2x4xf32>
}

// -----

// CHECK-LABEL: @unsigned(%arg0: tensor<3xi8>) -> tensor<3xi32>
// CHECK: linalg.generic {{.*}} ins(%arg0 : tensor<3xi8>)
// CHECK: arith.extui
func.func @unsigned(%x: tensor<3xui8>) -> tensor<3xi32> {
  %0 = tosa.cast %x : (tensor<3xui8>) -> tensor<3xi32>
  return %0 : tensor<3xi32>
}

// -----

// CHECK-LABEL: @not_its_concern
// CHECK-NEXT: stablehlo.abs
func.func @not_its_concern(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = stablehlo.abs %x : tensor<3xf32>
  return %0 : tensor<3xf32>
}
