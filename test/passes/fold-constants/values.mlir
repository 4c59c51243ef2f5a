// RUN: ongrain-opt %s --split-input-file --normalize --fold-constants | FileCheck %s

// CHECK-LABEL: func.func @inside_a_body
// CHECK:         %[[INVERSE:.*]] = arith.constant dense<[5.000000e-01, 2.500000e-01]> : tensor<2xf32>
// CHECK:         linalg.generic {{.*}} ins(%arg0, %[[INVERSE]] :
// CHECK-NOT:       math.rsqrt
// CHECK:           arith.mulf
func.func @inside_a_body(%x: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %variance = arith.constant dense<[4.0, 16.0]> : tensor<2xf32>
  %y = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%variance : tensor<2xf32>) outs(%x : tensor<3x2xf32>) {
    ^bb0(%v: f32, %element: f32):
      %inverse = math.rsqrt %v : f32
      %scaled = arith.mulf %element, %inverse : f32
      linalg.yield %scaled : f32
  } -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}

// -----

// CHECK-LABEL: func.func @into_the_weights
// CHECK:         arith.constant dense<{{..}}2.000000e+00, 2.000000e+01], [6.000000e+00, 4.000000e+01]]>
// CHECK:         %[[PRODUCT:.*]] = linalg.generic {{.*}}"reduction"
// CHECK:         return %[[PRODUCT]]
func.func @into_the_weights(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %weights = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %scales = arith.constant dense<[[2.0, 10.0]]> : tensor<1x2xf32>
  %zeros = arith.constant dense<0.0> : tensor<1x2xf32>
  %product = linalg.matmul ins(%x, %weights : tensor<1x2xf32>, tensor<2x2xf32>)
      outs(%zeros : tensor<1x2xf32>) -> tensor<1x2xf32>
  %y = arith.mulf %product, %scales : tensor<1x2xf32>
  return %y : tensor<1x2xf32>
}
