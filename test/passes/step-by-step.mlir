// Each decision is in the printed IR, so a process for each pass ends where a single one does.
// Printed locations spell out the source's path, so that is left out of the comparison.
// DEFINE: %{opt} = ongrain-opt --mlir-print-debuginfo
// RUN: %{opt} %s --select-entry | %{opt} --specialize-shapes | %{opt} --list-concats \
// RUN:   | %{opt} --import-stablehlo | %{opt} --import-tosa | %{opt} --update-in-place \
// RUN:   | %{opt} --normalize | %{opt} --fold-constants | %{opt} --relay-constants \
// RUN:   | %{opt} --assign-layouts | %{opt} --fuse | %{opt} --lower-concat \
// RUN:   | %{opt} --tile | %{opt} --predict | %{opt} --plan-memory | %{opt} --verify-memory \
// RUN:   | %{opt} --legalize-arithmetic | ongrain-opt --lower-to-gpu \
// RUN:   | grep -v '^module' | sed 's|%s:|-:|g' > %t.steps
// RUN: ongrain-opt %s --ongrain-pipeline | grep -v '^module' > %t.whole
// RUN: diff %t.steps %t.whole
// RUN: FileCheck %s < %t.steps

// CHECK: gpu.module
// CHECK: "tile.launch"
func.func @main(%x: tensor<96x64xf32>, %w: tensor<64x32xf32>, %y: tensor<64x96xf16>)
    -> tensor<96x32xf32> {
  %0 = stablehlo.transpose %y, dims = [1, 0] : (tensor<64x96xf16>) -> tensor<96x64xf16>
  %1 = stablehlo.convert %0 : (tensor<96x64xf16>) -> tensor<96x64xf32>
  %2 = stablehlo.dot %1, %w : (tensor<96x64xf32>, tensor<64x32xf32>) -> tensor<96x32xf32>
  %3 = stablehlo.dot %x, %w : (tensor<96x64xf32>, tensor<64x32xf32>) -> tensor<96x32xf32>
  %4 = stablehlo.concatenate %2, %3, dim = 1
    : (tensor<96x32xf32>, tensor<96x32xf32>) -> tensor<96x64xf32>
  %5 = stablehlo.dot %4, %w : (tensor<96x64xf32>, tensor<64x32xf32>) -> tensor<96x32xf32>
  return %5 : tensor<96x32xf32>
}
