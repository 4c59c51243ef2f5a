// RUN: ongrain-opt %s --split-input-file --target=cpu:x86-64-v3 --ongrain-import --assign-layouts --fuse --tile --predict --chain-products | FileCheck %s

// The second product sums over the first one's rows, so it needs all of them.
// CHECK-LABEL:   tensor<3000x96xf32>
// CHECK-NOT:     "panel.hand_over"
func.func @main(%x: tensor<3000x96xf32>, %w: tensor<96x64xf32>, %y: tensor<40x3000xf32>) -> tensor<40x64xf32> {
  %0 = stablehlo.dot %x, %w : (tensor<3000x96xf32>, tensor<96x64xf32>) -> tensor<3000x64xf32>
  %1 = stablehlo.dot %y, %0 : (tensor<40x3000xf32>, tensor<3000x64xf32>) -> tensor<40x64xf32>
  return %1 : tensor<40x64xf32>
}

// -----

// With so few rows, a chain would leave one thread to read all the weights.
// CHECK-LABEL:   tensor<4x2048xf32>
// CHECK-NOT:     "panel.hand_over"
func.func @main(%x: tensor<4x2048xf32>, %w: tensor<2048x2048xf32>) -> tensor<4x2048xf32> {
  %0 = stablehlo.dot %x, %w : (tensor<4x2048xf32>, tensor<2048x2048xf32>) -> tensor<4x2048xf32>
  %1 = stablehlo.dot %0, %w : (tensor<4x2048xf32>, tensor<2048x2048xf32>) -> tensor<4x2048xf32>
  return %1 : tensor<4x2048xf32>
}
