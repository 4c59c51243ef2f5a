// RUN: ongrain-opt %s --split-input-file --import-tosa --verify-diagnostics

func.func @main(%x: tensor<3xui8>, %y: tensor<3xui8>) -> tensor<3xui8> {
  // expected-error @below {{tosa.maximum is not defined on unsigned integers}}
  %0 = tosa.maximum %x, %y : (tensor<3xui8>, tensor<3xui8>) -> tensor<3xui8>
  return %0 : tensor<3xui8>
}

// -----

func.func @main(%x: tensor<1x4x2xf32>) -> tensor<1x4x2xf32> {
  // expected-error @below {{tosa.rfft2d is not supported}}
  %real, %imaginary = tosa.rfft2d %x
    : (tensor<1x4x2xf32>) -> (tensor<1x4x2xf32>, tensor<1x4x2xf32>)
  return %real : tensor<1x4x2xf32>
}
