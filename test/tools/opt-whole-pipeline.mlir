// The IR verifies after every pass, and the imported module reads back in.
// RUN: ongrain-opt %s --ongrain-pipeline | FileCheck %s --check-prefix=GPU
// RUN: ongrain-opt %s --ongrain-import --target cpu | ongrain-opt --ongrain-pipeline | FileCheck %s --check-prefix=CPU

// GPU: ongrain.target = "cuda:sm_90"
// GPU: gpu.module

// CPU: ongrain.target = "cpu"
// CPU-NOT: gpu.module
func.func @main(%a: tensor<96x160xf32>, %b: tensor<160x96xf32>) -> tensor<96x160xf32> {
  %t = stablehlo.transpose %b, dims = [1, 0] : (tensor<160x96xf32>) -> tensor<96x160xf32>
  %s = stablehlo.add %a, %t : tensor<96x160xf32>
  return %s : tensor<96x160xf32>
}
