// RUN: ongrain-opt %s --normalize --normalize --mlir-print-local-scope --mlir-print-debuginfo \
// RUN:   | FileCheck %s

// CHECK: "layout.view"(%arg0) {{.*}} loc(fused["slice", "flatten"])
// CHECK: } -> tensor<6xf32> loc("negate")
func.func @main(%x: tensor<3x5xf32>) -> tensor<6xf32> {
  %0 = tensor.extract_slice %x[0, 1] [3, 2] [1, 1] : tensor<3x5xf32> to tensor<3x2xf32> loc("slice")
  %1 = tensor.collapse_shape %0 [[0, 1]] : tensor<3x2xf32> into tensor<6xf32> loc("flatten")
  %2 = arith.negf %1 : tensor<6xf32> loc("negate")
  return %2 : tensor<6xf32>
}
