// RUN: ongrain-opt %s --split-input-file --import-stablehlo | FileCheck %s

// CHECK-LABEL: @unsigned_concat(%arg0: tensor<2x3xi8>, %arg1: tensor<2x3xi8>) -> tensor<2x6xi8>
// CHECK: arith.maxui
// CHECK: tensor.concat dim(1) %arg0, %{{.*}} -> tensor<2x6xi8>
// CHECK-NEXT: return
func.func @unsigned_concat(%x: tensor<2x3xui8>, %y: tensor<2x3xui8>) -> tensor<2x6xui8> {
  %0 = stablehlo.maximum %x, %y : tensor<2x3xui8>
  %1 = stablehlo.concatenate %x, %0, dim = 1 : (tensor<2x3xui8>, tensor<2x3xui8>) -> tensor<2x6xui8>
  return %1 : tensor<2x6xui8>
}

// -----

// CHECK-LABEL: @no_ops(%arg0: tensor<3xi16>) -> tensor<3xi16>
func.func @no_ops(%x: tensor<3xui16>) -> tensor<3xui16> {
  return %x : tensor<3xui16>
}

// -----

// CHECK-LABEL: @argmax
// CHECK: linalg.generic {{.*}}"reduction"{{.*}}{ongrain.reorderable}
// CHECK-NOT: tensor.
// CHECK: linalg.yield %{{.*}}, %{{.*}} : f32, i32
func.func @argmax(%x: tensor<2x3xf32>, %i: tensor<2x3xi32>) -> tensor<2xi32> {
  %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.reduce(%x init: %low), (%i init: %zero) across dimensions = [1]
    : (tensor<2x3xf32>, tensor<2x3xi32>, tensor<f32>, tensor<i32>) -> (tensor<2xf32>, tensor<2xi32>)
    reducer(%a: tensor<f32>, %b: tensor<f32>) (%p: tensor<i32>, %q: tensor<i32>) {
      %first = stablehlo.compare GE, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %value = stablehlo.select %first, %a, %b : tensor<i1>, tensor<f32>
      %index = stablehlo.select %first, %p, %q : tensor<i1>, tensor<i32>
      stablehlo.return %value, %index : tensor<f32>, tensor<i32>
    }
  return %0#1 : tensor<2xi32>
}

// -----

// CHECK: affine_map<(d0, d1) -> (d0 * 2 + d1 * 3)>
// CHECK-LABEL: @pooling
// CHECK: linalg.generic {{.*}} ins(%arg0 : tensor<10xf32>) outs(%{{.*}} : tensor<4x2xf32>)
// CHECK: linalg.generic {{.*}}"reduction"{{.*}}{ongrain.reorderable}
func.func @pooling(%x: tensor<10xf32>, %start: tensor<f32>) -> tensor<4xf32> {
  %0 = "stablehlo.reduce_window"(%x, %start) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %larger = stablehlo.maximum %a, %b : tensor<f32>
    stablehlo.return %larger : tensor<f32>
  }) {window_dimensions = array<i64: 2>, window_strides = array<i64: 2>,
      window_dilations = array<i64: 3>} : (tensor<10xf32>, tensor<f32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// CHECK-LABEL: @chlo
// CHECK: math.tan
func.func @chlo(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = chlo.tan %x : tensor<3xf32> -> tensor<3xf32>
  return %0 : tensor<3xf32>
}

// -----

// CHECK-LABEL: @only_remarks
// CHECK-NEXT: return %arg0
func.func @only_remarks(%x: tensor<3xf32>) -> tensor<3xf32> {
  %true = stablehlo.constant dense<true> : tensor<i1>
  stablehlo.custom_call @shape_assertion(%true) {has_side_effect = true} : (tensor<i1>) -> ()
  %0 = stablehlo.custom_call @Sharding(%x) : (tensor<3xf32>) -> tensor<3xf32>
  %2 = stablehlo.tuple %0 : tuple<tensor<3xf32>>
  %3 = stablehlo.get_tuple_element %2[0] : (tuple<tensor<3xf32>>) -> tensor<3xf32>
  return %3 : tensor<3xf32>
}

// -----

// CHECK-LABEL: @not_its_concern(%arg0: tensor<3xui8>)
// CHECK-NEXT: tosa.cast
func.func @not_its_concern(%x: tensor<3xui8>) -> tensor<3xf32> {
  %0 = tosa.cast %x : (tensor<3xui8>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}
