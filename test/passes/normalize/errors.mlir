// RUN: ongrain-opt %s --split-input-file --normalize --verify-diagnostics

func.func @loop(%x: tensor<3xf32>, %trips: tensor<index>) -> tensor<3xf32> {
  %stop = tensor.extract %trips[] : tensor<index>
  %zero = arith.constant 0 : index
  %two = arith.constant 2 : index
  // expected-error @+1 {{must have at most 1024 trips}}
  %r = scf.for %i = %zero to %stop step %two iter_args(%y = %x) -> tensor<3xf32> {
    %n = arith.negf %y : tensor<3xf32>
    scf.yield %n : tensor<3xf32>
  }
  return %r : tensor<3xf32>
}

// -----

// expected-error @+1 {{must be ranked tensors, not memref<3xf32>}}
func.func @memref(%x: memref<3xf32>) {
  return
}

// -----

// expected-error @+1 {{has a size with no name}}
func.func @dynamic_argument(%x: tensor<?xf32>) -> tensor<?xf32> {
  return %x : tensor<?xf32>
}

// -----

// expected-error @+1 {{the type tensor<3xi5> is not supported}}
func.func @narrow(%x: tensor<3xi5>) -> tensor<3xi5> {
  return %x : tensor<3xi5>
}

// -----

// expected-error @+1 {{branches between blocks}}
func.func @blocks(%x: tensor<3xf32>) -> tensor<3xf32> {
  cf.br ^end
^end:
  return %x : tensor<3xf32>
}

// -----

func.func @size_from_data(%x: tensor<9xf32>, %n: tensor<index>) -> tensor<?xf32> {
  %size = tensor.extract %n[] : tensor<index>
  // expected-error @+1 {{shape depends on data}}
  %r = tensor.extract_slice %x[0] [%size] [1] : tensor<9xf32> to tensor<?xf32>
  return %r : tensor<?xf32>
}

// -----

func.func @negative_size() -> tensor<?xf32> {
  %size = arith.constant -2 : index
  // expected-error @+1 {{gives a dimension the size -2}}
  %r = tensor.empty(%size) : tensor<?xf32>
  return %r : tensor<?xf32>
}

// -----

func.func @wrong_cast(%x: tensor<9xf32>) -> tensor<8xf32> {
  %0 = tensor.cast %x : tensor<9xf32> to tensor<?xf32>
  // expected-error @+1 {{a tensor of shape [9] is not a tensor<8xf32>}}
  %1 = tensor.cast %0 : tensor<?xf32> to tensor<8xf32>
  return %1 : tensor<8xf32>
}

// -----

func.func @wrong_reshape(%x: tensor<9xf32>) -> tensor<?xf32> {
  %shape = arith.constant dense<8> : tensor<1xi32>
  // expected-error @+1 {{cannot take the shape [8]}}
  %r = tensor.reshape %x(%shape) : (tensor<9xf32>, tensor<1xi32>) -> tensor<?xf32>
  return %r : tensor<?xf32>
}

// -----

func.func @operands_disagree(%x: tensor<9xf32>, %y: tensor<8xf32>) -> tensor<9xf32> {
  %0 = tensor.cast %y : tensor<8xf32> to tensor<?xf32>
  // expected-error @+1 {{operands give a loop the extents 9 and 8}}
  %r = linalg.add ins(%x, %0 : tensor<9xf32>, tensor<?xf32>) outs(%x : tensor<9xf32>)
      -> tensor<9xf32>
  return %r : tensor<9xf32>
}

// -----

func.func @false_assertion(%x: tensor<i1>) -> tensor<i1> {
  %no = arith.constant false
  // expected-error @+1 {{the assertion 'same size' always fails}}
  cf.assert %no, "same size"
  return %x : tensor<i1>
}

// -----

func.func @tensor_in_a_body(%x: tensor<3xf32>) -> tensor<3xf32> {
  %r = tensor.generate {
  ^bb0(%i: index):
    // expected-error @+1 {{makes a tensor inside another op's body}}
    %s = tensor.extract_slice %x[%i] [1] [1] : tensor<3xf32> to tensor<f32>
    %v = tensor.extract %s[] : tensor<f32>
    tensor.yield %v : f32
  } : tensor<3xf32>
  return %r : tensor<3xf32>
}

// -----

func.func @overlapping_writes(%x: tensor<3x2xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{must be written by a loop of its own}}
  %r = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i + j)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<3x2xf32>) outs(%y : tensor<4xf32>) {
  ^bb0(%a: f32, %b: f32):
    linalg.yield %a : f32
  } -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// -----

func.func @scan(%x: tensor<3xf32>, %sum: tensor<f32>) -> tensor<3xf32> {
  // expected-error @+1 {{depends on the running value}}
  %r:2 = linalg.generic {
      indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>],
      iterator_types = ["reduction"]} outs(%x, %sum : tensor<3xf32>, tensor<f32>) {
  ^bb0(%a: f32, %b: f32):
    %c = arith.addf %a, %b : f32
    linalg.yield %c, %c : f32, f32
  } -> (tensor<3xf32>, tensor<f32>)
  return %r#0 : tensor<3xf32>
}

// -----

func.func @reads_outside(%x: tensor<3xf32>, %y: tensor<3x3xf32>) -> tensor<3x3xf32> {
  // expected-error @+1 {{reads outside an operand of shape [3]}}
  %r = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i - j)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<3xf32>) outs(%y : tensor<3x3xf32>) {
  ^bb0(%a: f32, %b: f32):
    linalg.yield %a : f32
  } -> tensor<3x3xf32>
  return %r : tensor<3x3xf32>
}
