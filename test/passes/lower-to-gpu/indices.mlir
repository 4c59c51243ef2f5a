// RUN: ongrain-opt %s --split-input-file --ongrain-pipeline | FileCheck %s

// CHECK-LABEL: gpu.func
// CHECK-NOT: arith.muli {{.*}} : i64
// CHECK:     gpu.return
func.func @main(%x: tensor<1000000000xi8>) -> tensor<1000000000xi8> {
  %0 = stablehlo.not %x : tensor<1000000000xi8>
  return %0 : tensor<1000000000xi8>
}

// -----

// Past 2**31 elements, the block's number is widened before it is scaled.
// CHECK-LABEL: gpu.func
// CHECK: arith.muli {{.*}} : i64
func.func @main(%x: tensor<3000000000xi8>) -> tensor<3000000000xi8> {
  %0 = stablehlo.not %x : tensor<3000000000xi8>
  return %0 : tensor<3000000000xi8>
}
