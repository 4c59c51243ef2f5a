// RUN: ongrain-opt %s --select-entry --import-stablehlo --normalize --fuse --verify-diagnostics

func.func @main(%x: tensor<3x5xf32> {mhlo.layout_mode = "{0,1}"}) {
  // expected-error @below {{an operand is not in the layout that this call requires}}
  stablehlo.custom_call @f(%x) : (tensor<3x5xf32>) -> ()
  return
}
