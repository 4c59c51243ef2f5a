// RUN: ongrain-opt %s --split-input-file --specialize-shapes="shapes=5,1" --verify-diagnostics

func.func @main(%arg0: tensor<?xf32>, %arg1: tensor<1xi32>) -> tensor<?xf32> {
  // expected-error @below {{the shape of this stablehlo.dynamic_iota stays dynamic}}
  %0 = stablehlo.dynamic_iota %arg1, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

// expected-error @below {{the function has 1 arguments, but 2 shapes were given}}
func.func @main(%x: tensor<?xf32>) { return }

// -----

// expected-error @below {{is a tensor<2xf32>, which cannot have shape (1,)}}
func.func @main(%x: tensor<?xf32>, %y: tensor<2xf32>) { return }

// -----

func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @below {{requires the same shape}}
  %0 = stablehlo.add %x, %y : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<7xf32> {
  // expected-error @below {{cannot give this tensor.extract_slice an operand of type tensor<5xf32>}}
  %0 = tensor.extract_slice %x[0] [7] [1] : tensor<?xf32> to tensor<7xf32>
  return %0 : tensor<7xf32>
}

// -----

func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) {
  %axis = arith.constant 0 : index
  %0 = tensor.dim %x, %axis : tensor<?xf32>
  %1 = tensor.dim %y, %axis : tensor<?xf32>
  %same = arith.cmpi eq, %0, %1 : index
  // expected-error @below {{the arguments' shapes fail an assertion: sizes differ}}
  cf.assert %same, "sizes differ"
  return
}
