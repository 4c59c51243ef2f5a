// RUN: ongrain-opt %s --split-input-file --select-entry --verify-diagnostics

func.func @main() {
  // expected-error @below {{is recursive}}
  call @main() : () -> ()
  return
}

// -----

func.func private @external()
func.func @main() {
  // expected-error @below {{@external has no body}}
  call @external() : () -> ()
  return
}

// -----

// expected-error @below {{the entry function branches}}
func.func @main() {
  cf.br ^next
^next:
  return
}

// -----

// expected-error @below {{argument 0 is of type f32, not a ranked tensor}}
func.func @main(%x: f32) { return }

// -----

// expected-error @below {{is of type tensor<*xf32>, not a ranked tensor}}
func.func @main(%x: tensor<*xf32>) { return }

// -----

// expected-error @below {{result 0 is of type f32, not a tensor}}
func.func @main() -> f32 {
  %0 = arith.constant 1.0 : f32
  return %0 : f32
}

// -----

func.func @main() -> tensor<3xcomplex<f32>> {
  // expected-error @below {{elements of type complex<f32> are not supported}}
  %0 = tensor.empty() : tensor<3xcomplex<f32>>
  return %0 : tensor<3xcomplex<f32>>
}

// -----

// expected-error @below {{elements of type !quant.any}}
func.func @main(%x: tensor<3x!quant.any<i8:f32>>) { return }

// -----

// expected-error @below {{elements of type f80 are not supported}}
func.func @main(%x: tensor<3xf80>) { return }

// -----

// expected-error @below {{elements of type i5 are not supported}}
func.func @main(%x: tensor<3xi5>) { return }

// -----

// expected-error @below {{has an encoding}}
func.func @main(%x: tensor<3xf32, "sparse">) { return }

// -----

// expected-error @below {{does not list each of 2 dimensions once}}
func.func @main(%x: tensor<2x3xf32> {mhlo.layout_mode = "{1,1}"}) { return }
