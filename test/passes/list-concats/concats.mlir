// RUN: ongrain-opt %s --split-input-file --list-concats | FileCheck %s

// CHECK:      ongrain.concats = [{axis = 1 : i64, bytes = 28 : i64,
// CHECK-SAME: location = "{{.*}}:6:8", operands = 3 : i64, shape = [2, 7]}]
func.func @main(%a: tensor<2x2xf16>, %b: tensor<2x3xf16>) -> tensor<2x7xf16> {
  %0 = stablehlo.concatenate %a, %b, %a, dim = 1
      : (tensor<2x2xf16>, tensor<2x3xf16>, tensor<2x2xf16>) -> tensor<2x7xf16>
  return %0 : tensor<2x7xf16>
}

// -----

// Inserts that leave some of their destination showing are an update, and no concat.
// CHECK-NOT:   ongrain.concats
// CHECK-LABEL: @update
func.func @update(%a: tensor<2xf32>, %into: tensor<5xf32>) -> tensor<5xf32> {
  %0 = tensor.insert_slice %a into %into[0] [2] [1] : tensor<2xf32> into tensor<5xf32>
  %1 = tensor.insert_slice %a into %0[3] [2] [1] : tensor<2xf32> into tensor<5xf32>
  return %1 : tensor<5xf32>
}
