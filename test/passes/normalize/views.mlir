// RUN: ongrain-opt %s --split-input-file --normalize --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: func.func @composed
// CHECK-NEXT:    %[[V:.*]] = "layout.view"(%arg0) {map = affine_map<(d0) -> (d0 mod 3, d0 floordiv 3)>}
// CHECK-NEXT:    return %[[V]]
func.func @composed(%x: tensor<3x5xf32>) -> tensor<15xf32> {
  %e = tensor.empty() : tensor<5x3xf32>
  %t = linalg.transpose ins(%x : tensor<3x5xf32>) outs(%e : tensor<5x3xf32>) permutation = [1, 0]
  %r = tensor.collapse_shape %t [[0, 1]] : tensor<5x3xf32> into tensor<15xf32>
  return %r : tensor<15xf32>
}

// -----

// CHECK-LABEL: func.func @undone
// CHECK-SAME:    {ongrain.name = "x"}
// CHECK-SAME:    {ongrain.layout = "auto"}
// CHECK-NEXT:    return %arg0
func.func @undone(%x: tensor<6x10xf32> {ongrain.name = "x"})
    -> (tensor<6x10xf32> {ongrain.layout = "auto"}) {
  %there = arith.constant dense<[4, 15]> : tensor<2xi64>
  %back = arith.constant dense<[6, 10]> : tensor<2xi64>
  %0 = tensor.reshape %x(%there) : (tensor<6x10xf32>, tensor<2xi64>) -> tensor<4x15xf32>
  %1 = tensor.reshape %0(%back) : (tensor<4x15xf32>, tensor<2xi64>) -> tensor<6x10xf32>
  return %1 : tensor<6x10xf32>
}

// -----

// CHECK-LABEL: func.func @folded_unless_enlarged
// CHECK-NEXT:    %[[C:.*]] = arith.constant dense<[2, 4]> : tensor<2xi8>
// CHECK-NEXT:    %[[V:.*]] = "layout.view"(%[[C]]) {map = affine_map<(d0, d1) -> (d1)>}
// CHECK-NEXT:    return %[[V]]
func.func @folded_unless_enlarged() -> tensor<7x2xi8> {
  %c = arith.constant dense_resource<weights> : tensor<5xi8>
  %s = tensor.extract_slice %c[1] [2] [2] : tensor<5xi8> to tensor<2xi8>
  %e = tensor.empty() : tensor<7x2xi8>
  %b = linalg.broadcast ins(%s : tensor<2xi8>) outs(%e : tensor<7x2xi8>) dimensions = [0]
  return %b : tensor<7x2xi8>
}
{-# dialect_resources: {builtin: {weights: "0x010000000102030405"}} #-}
