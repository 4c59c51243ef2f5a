// RUN: ongrain-opt %s --import-stablehlo | FileCheck %s

// CHECK-LABEL: @main
// CHECK-NOT: _slice
// CHECK: return
func.func @main(%x: tensor<2x7xf32>, %fill: tensor<f32>) -> (tensor<0x7xf32>, tensor<3x7xf32>) {
  %0 = stablehlo.slice %x [2:2, 0:7] : (tensor<2x7xf32>) -> tensor<0x7xf32>
  %1 = stablehlo.pad %0, %fill, low = [3, 0], high = [0, 0], interior = [0, 0]
    : (tensor<0x7xf32>, tensor<f32>) -> tensor<3x7xf32>
  return %0, %1 : tensor<0x7xf32>, tensor<3x7xf32>
}
