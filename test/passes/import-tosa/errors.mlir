// RUN: ongrain-opt %s --split-input-file --import-tosa --verify-diagnostics

func.func @main(%x: tensor<3xui8>, %y: tensor<3xui8>) -> tensor<3xui8> {
  // expected-error @below {{tosa.maximum is not defined on unsigned integers}}
  %0 = tosa.maximum %x, %y : (tensor<3xui8>, tensor<3xui8>) -> tensor<3xui8>
  return %0 : tensor<3xui8>
}

// -----

func.func @main(%x: tensor<1x4x2xf32>, %at: tensor<1x3xi32>, %new: tensor<1x3x2xf32>)
    -> tensor<1x4x2xf32> {
  // expected-error @below {{tosa.scatter is not supported}}
  %0 = tosa.scatter %x, %at, %new
    : (tensor<1x4x2xf32>, tensor<1x3xi32>, tensor<1x3x2xf32>) -> tensor<1x4x2xf32>
  return %0 : tensor<1x4x2xf32>
}
