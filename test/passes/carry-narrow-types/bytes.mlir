// RUN: ongrain-opt %s --split-input-file --verify-diagnostics --normalize --carry-narrow-types \
// RUN:   | FileCheck %s

// CHECK-LABEL: func.func @moved
// CHECK-SAME:    tensor<2x3xi8> {ongrain.carried = f8E5M2}) -> (tensor<6xi8> {ongrain.carried = f8E5M2})
// CHECK-NEXT:    layout.view
// CHECK-NEXT:    return
func.func @moved(%x: tensor<2x3xf8E5M2>) -> tensor<6xf8E5M2> {
  %y = tensor.collapse_shape %x [[0, 1]] : tensor<2x3xf8E5M2> into tensor<6xf8E5M2>
  return %y : tensor<6xf8E5M2>
}

// -----

// CHECK-LABEL: func.func @product_reads_halves
// CHECK:         linalg.generic {{.*}}"reduction"{{.*}} : tensor<2x3xbf16>, tensor<3x4xbf16>) outs
func.func @product_reads_halves(%a: tensor<2x3xf8E4M3FN>, %b: tensor<3x4xf8E4M3FN>)
    -> tensor<2x4xf32> {
  %zeros = arith.constant dense<0.0> : tensor<2x4xf32>
  %y = linalg.matmul ins(%a, %b : tensor<2x3xf8E4M3FN>, tensor<3x4xf8E4M3FN>)
      outs(%zeros : tensor<2x4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// -----

func.func @extended(%x: tensor<3xi4>) -> tensor<3xi4> {
  // expected-error @below {{this op cannot take i4}}
  %low, %high = arith.mului_extended %x, %x : tensor<3xi4>
  return %high : tensor<3xi4>
}
