// RUN: ongrain-opt %s --split-input-file --verify-diagnostics

func.func @without_a_scattered_axis(%x: tensor<2xf32>) {
  // expected-error @+1 {{can combine only along a "*"}}
  %0 = "layout.update"(%x, %x) {combine = "addf", corner = [0], layouts = [#layout.memory<[2], [1], 0>]}
    : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @by_an_op_of_another_type(%x: tensor<2xindex>) {
  // expected-error @+1 {{can combine only by replace}}
  %0 = "layout.update"(%x, %x, %x) {combine = "addf", corner = ["*"], layouts = [#layout.memory<[2], [1], 0>]}
    : (tensor<2xindex>, tensor<2xindex>, tensor<2xindex>) -> tensor<2xindex>
  return
}
