// RUN: ongrain-opt %s --split-input-file --normalize --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: func.func @closed_and_shared
// CHECK-NEXT:    tensor.empty
// CHECK-NEXT:    %[[R:.*]] = linalg.generic {{.*}} ins(%arg0 : tensor<3xf32>)
// CHECK-NEXT:    ^bb0(%[[X:.*]]: f32, %{{.*}}: f32):
// CHECK-NEXT:      %[[S:.*]] = tensor.extract %arg1[]
// CHECK-NEXT:      %[[TWO:.*]] = arith.constant 2.0
// CHECK-NEXT:      %[[P:.*]] = arith.mulf %[[S]], %[[TWO]]
// CHECK-NEXT:      arith.addf %[[X]], %[[P]]
// CHECK:         return %[[R]], %[[R]]
func.func @closed_and_shared(%x: tensor<3xf32>, %s: tensor<f32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %scalar = tensor.extract %s[] : tensor<f32>
  %two = arith.constant 2.0 : f32
  %product = arith.mulf %scalar, %two : f32
  %fill = linalg.fill ins(%product : f32) outs(%x : tensor<3xf32>) -> tensor<3xf32>
  %0 = arith.addf %x, %fill : tensor<3xf32>
  %1 = linalg.add ins(%x, %fill : tensor<3xf32>, tensor<3xf32>) outs(%x : tensor<3xf32>)
      -> tensor<3xf32>
  return %0, %1 : tensor<3xf32>, tensor<3xf32>
}

// -----

// CHECK-LABEL: func.func @half_product_with_bias
// CHECK:         %[[ZERO:.*]] = arith.constant -0.000000e+00 : f32
// CHECK:         %[[FILL:.*]] = linalg.fill ins(%[[ZERO]] : f32)
// CHECK:         %[[SUM:.*]] = linalg.generic {{.*}}"reduction"]} {{.*}} outs(%[[FILL]] :
// CHECK-COUNT-2:   arith.extf
// CHECK-NEXT:      arith.mulf {{.*}} : f32
// CHECK-NEXT:      arith.addf {{.*}} : f32
// CHECK:         linalg.generic {{.*}} ins(%[[SUM]], %arg2 :
// CHECK:           arith.addf {{.*}} : f32
// CHECK-NEXT:      arith.truncf
func.func @half_product_with_bias(%a: tensor<2x3xf16>, %b: tensor<3x4xf16>, %c: tensor<2x4xf16>)
    -> tensor<2x4xf16> {
  %r = linalg.matmul ins(%a, %b : tensor<2x3xf16>, tensor<3x4xf16>) outs(%c : tensor<2x4xf16>)
      -> tensor<2x4xf16>
  return %r : tensor<2x4xf16>
}

// -----

// CHECK-LABEL: func.func @pooling
// CHECK:         %[[WINDOW:.*]] = tensor.empty() : tensor<3xf32>
// CHECK:         linalg.generic
// CHECK-SAME:      (d0, d1, d2, d3) -> (d0, d1 * 2 + d3, d2)
// CHECK-SAME:      ["parallel", "parallel", "parallel", "reduction"]
// CHECK-SAME:      ins(%arg0, %[[WINDOW]] :
func.func @pooling(%x: tensor<2x9x5xf32>, %window: tensor<3xf32>) -> tensor<2x4x5xf32> {
  %low = arith.constant dense<0xFF800000> : tensor<2x4x5xf32>
  %r = linalg.pooling_nwc_max {strides = dense<2> : tensor<1xi64>}
      ins(%x, %window : tensor<2x9x5xf32>, tensor<3xf32>) outs(%low : tensor<2x4x5xf32>)
      -> tensor<2x4x5xf32>
  return %r : tensor<2x4x5xf32>
}

// -----

// The inputs keep their order, which pairs them with the results, though the body reads the
// second one first.
// CHECK-LABEL: func.func @argmax
// CHECK:         %[[R:.*]]:2 = linalg.generic
// CHECK-SAME:      (d0, d1) -> (d1, d0)
// CHECK-SAME:      ["parallel", "reduction"]} ins(%arg0, %arg1 :
// CHECK-SAME:      ongrain.reorderable
// CHECK:         return %[[R]]#0
func.func @argmax(%places: tensor<5x3xi32>, %x: tensor<5x3xf32>) -> tensor<3xi32> {
  %zero = arith.constant dense<0> : tensor<3xi32>
  %low = arith.constant dense<0xFF800000> : tensor<3xf32>
  %r:2 = linalg.reduce ins(%places, %x : tensor<5x3xi32>, tensor<5x3xf32>)
      outs(%zero, %low : tensor<3xi32>, tensor<3xf32>) dimensions = [0] {ongrain.reorderable}
    (%place: i32, %value: f32, %best_place: i32, %best: f32) {
      %better = arith.cmpf ogt, %value, %best : f32
      %0 = arith.select %better, %place, %best_place : i32
      %1 = arith.select %better, %value, %best : f32
      linalg.yield %0, %1 : i32, f32
    }
  return %r#0 : tensor<3xi32>
}

// -----

// With an input gone into the body, partial results could no longer be combined as elements.
// CHECK-LABEL: func.func @unpaired
// CHECK-NOT:     ongrain.reorderable
// CHECK:         return
func.func @unpaired(%x: tensor<5xf32>) -> tensor<i32> {
  %places = arith.constant dense<4> : tensor<5xi32>
  %zero = arith.constant dense<0> : tensor<i32>
  %low = arith.constant dense<0xFF800000> : tensor<f32>
  %r:2 = linalg.reduce ins(%places, %x : tensor<5xi32>, tensor<5xf32>)
      outs(%zero, %low : tensor<i32>, tensor<f32>) dimensions = [0] {ongrain.reorderable}
    (%place: i32, %value: f32, %best_place: i32, %best: f32) {
      %better = arith.cmpf ogt, %value, %best : f32
      %0 = arith.select %better, %place, %best_place : i32
      %1 = arith.select %better, %value, %best : f32
      linalg.yield %0, %1 : i32, f32
    }
  return %r#0 : tensor<i32>
}
