// RUN: ongrain-opt %s --split-input-file --ongrain-import --assign-layouts --fuse=mode=off --lower-concat | FileCheck %s

// Each piece takes the whole's strides, and starts where the one before ends.
// CHECK-LABEL: func.func
// CHECK:     #layout.memory<[96, 128], [384, 1], 0
// CHECK:     #layout.memory<[96, 256], [384, 1], 128
// CHECK-NOT: tensor.concat
// CHECK:     "layout.join"{{.*}}#layout.memory<[96, 384], [384, 1], 0
func.func @windows(%a: tensor<96x128xf32>, %b: tensor<96x256xf32>) -> tensor<96x384xf32> {
  %0 = stablehlo.negate %a : tensor<96x128xf32>
  %1 = stablehlo.abs %b : tensor<96x256xf32>
  %2 = tensor.concat dim(1) %0, %1 : (tensor<96x128xf32>, tensor<96x256xf32>) -> tensor<96x384xf32>
  return %2 : tensor<96x384xf32>
}

// -----

// The inner concat lies 64 columns in, and its second piece 5 rows down: 64 + 5 * 192.
// CHECK-LABEL: func.func
// CHECK-DAG: #layout.memory<[12, 64], [192, 1], 0
// CHECK-DAG: #layout.memory<[5, 128], [192, 1], 64
// CHECK-DAG: #layout.memory<[7, 128], [192, 1], 1024
// CHECK:     "layout.join"{{.*}}#layout.memory<[12, 192], [192, 1], 0
func.func @nested(%a: tensor<12x64xf32>, %b: tensor<5x128xf32>, %c: tensor<7x128xf32>)
    -> tensor<12x192xf32> {
  %0 = stablehlo.negate %a : tensor<12x64xf32>
  %1 = stablehlo.negate %b : tensor<5x128xf32>
  %2 = stablehlo.negate %c : tensor<7x128xf32>
  %3 = tensor.concat dim(0) %1, %2 : (tensor<5x128xf32>, tensor<7x128xf32>) -> tensor<12x128xf32>
  %4 = tensor.concat dim(1) %0, %3 : (tensor<12x64xf32>, tensor<12x128xf32>) -> tensor<12x192xf32>
  return %4 : tensor<12x192xf32>
}
