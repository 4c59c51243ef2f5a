// RUN: ongrain-opt %s --lower-concat --verify-diagnostics

func.func @main(%a: tensor<3xf32>, %b: tensor<5xf32>) -> tensor<8xf32> {
  // expected-error @below {{this concat's pieces are not each the result of a kernel}}
  %0 = tensor.concat dim(0) %a, %b : (tensor<3xf32>, tensor<5xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}
