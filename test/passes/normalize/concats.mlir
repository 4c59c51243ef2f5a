// RUN: ongrain-opt %s --split-input-file --normalize --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: func.func @inserts_in_any_order
// CHECK-NEXT:    %[[C:.*]] = tensor.concat dim(1) %arg1, %arg2, %arg0
// CHECK-NEXT:    return %[[C]]
func.func @inserts_in_any_order(%a: tensor<4x2xf32>, %b: tensor<4x3xf32>, %c: tensor<4x5xf32>)
    -> tensor<4x10xf32> {
  %e = tensor.empty() : tensor<4x10xf32>
  %0 = tensor.insert_slice %a into %e[0, 8] [4, 2] [1, 1] : tensor<4x2xf32> into tensor<4x10xf32>
  %1 = tensor.insert_slice %b into %0[0, 0] [4, 3] [1, 1] : tensor<4x3xf32> into tensor<4x10xf32>
  %2 = tensor.insert_slice %c into %1[0, 3] [4, 5] [1, 1] : tensor<4x5xf32> into tensor<4x10xf32>
  return %2 : tensor<4x10xf32>
}

// -----

// CHECK-LABEL: func.func @flattened_unless_shared
// CHECK-NEXT:    %[[SHARED:.*]] = tensor.concat dim(0) %arg0, %arg1
// CHECK-NEXT:    %[[C:.*]] = tensor.concat dim(0) %arg1, %arg0, %[[SHARED]] :
// CHECK-NEXT:    return %[[C]], %[[SHARED]]
func.func @flattened_unless_shared(%a: tensor<2xf32>, %b: tensor<3xf32>, %none: tensor<0xf32>)
    -> (tensor<10xf32>, tensor<5xf32>) {
  %0 = tensor.concat dim(0) %a, %b : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf32>
  %1 = tensor.concat dim(0) %b, %a : (tensor<3xf32>, tensor<2xf32>) -> tensor<5xf32>
  %2 = tensor.concat dim(0) %1, %none, %0
      : (tensor<5xf32>, tensor<0xf32>, tensor<5xf32>) -> tensor<10xf32>
  return %2, %0 : tensor<10xf32>, tensor<5xf32>
}

// -----

// CHECK-LABEL: func.func @pad
// CHECK:         %[[FILL:.*]] = linalg.generic {{.*}}]} outs({{.*}} : tensor<4x2xf32>)
// CHECK:           arith.constant 1.5
// CHECK:         tensor.concat dim(1) %[[FILL]], %arg0, %[[FILL]]
func.func @pad(%x: tensor<4x3xf32>) -> tensor<4x7xf32> {
  %value = arith.constant 1.5 : f32
  %r = tensor.pad %x low[0, 2] high[0, 2] {
  ^bb0(%i: index, %j: index):
    tensor.yield %value : f32
  } : tensor<4x3xf32> to tensor<4x7xf32>
  return %r : tensor<4x7xf32>
}

// -----

// CHECK-LABEL: func.func @roll
// CHECK-NEXT:    %[[V:.*]] = "layout.view"(%arg0) {map = affine_map<(d0) -> ((d0 + 3) mod 8)>}
// CHECK-NEXT:    return %[[V]]
func.func @roll(%x: tensor<8xf32>) -> tensor<8xf32> {
  %tail = tensor.extract_slice %x[3] [5] [1] : tensor<8xf32> to tensor<5xf32>
  %head = tensor.extract_slice %x[0] [3] [1] : tensor<8xf32> to tensor<3xf32>
  %r = tensor.concat dim(0) %tail, %head : (tensor<5xf32>, tensor<3xf32>) -> tensor<8xf32>
  return %r : tensor<8xf32>
}

// -----

// CHECK-LABEL: func.func @one_piece
// CHECK-NEXT:    %[[V:.*]] = "layout.view"(%arg1) {map = affine_map<(d0) -> (d0 * 2 + 1)>}
// CHECK-NEXT:    return %[[V]]
func.func @one_piece(%a: tensor<3xf32>, %b: tensor<5xf32>) -> tensor<2xf32> {
  %c = tensor.concat dim(0) %a, %b : (tensor<3xf32>, tensor<5xf32>) -> tensor<8xf32>
  %r = tensor.extract_slice %c[4] [2] [2] : tensor<8xf32> to tensor<2xf32>
  return %r : tensor<2xf32>
}
