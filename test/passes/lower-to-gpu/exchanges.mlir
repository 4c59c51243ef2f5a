// RUN: ongrain-opt %s --split-input-file --ongrain-pipeline | FileCheck %s

// A transpose moves 16 bytes a lane on both sides, with a barrier between them.
// CHECK-LABEL: gpu.func
// CHECK: llvm.load {{.*}} {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xi32>
// CHECK: llvm.store {{.*}} !llvm.ptr<3>
// CHECK: barrier
// CHECK: llvm.load {{.*}} !llvm.ptr<3>
// CHECK: llvm.store {{.*}} {alignment = 16 : i64} : vector<4xi32>, !llvm.ptr<1>
func.func @main(%x: tensor<1024x2048xf32>) -> tensor<2048x1024xf32> {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<1024x2048xf32>) -> tensor<2048x1024xf32>
  return %0 : tensor<2048x1024xf32>
}

// -----

// A row within a warp is summed by shuffles.
// CHECK-LABEL: gpu.func
// CHECK: {{gpu.shuffle|nvvm.shfl}}
// CHECK: arith.addf
func.func @main(%x: tensor<8192x128xf32>) -> tensor<8192xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]
    : (tensor<8192x128xf32>, tensor<f32>) -> tensor<8192xf32>
  return %0 : tensor<8192xf32>
}
