// RUN: ongrain-opt %s --split-input-file --ongrain-import --assign-layouts --fuse --tile | FileCheck %s

// CHECK-LABEL: func.func
// CHECK-NOT: "tile.convert"
// CHECK:     shared_bytes = 0
func.func @one_direction(%a: tensor<512x768xf32>, %b: tensor<512x768xf32>) -> tensor<512x768xf32> {
  %0 = stablehlo.add %a, %b : tensor<512x768xf32>
  return %0 : tensor<512x768xf32>
}

// -----

// CHECK-LABEL: func.func
// CHECK:     "tile.convert"{{.*}} -> tensor<{{.*}}xf16,
// CHECK:     arith.extf
// CHECK-NOT: "tile.convert"
func.func @widened_after_the_turn(%x: tensor<512x768xf16>) -> tensor<768x512xf32> {
  %0 = stablehlo.convert %x : (tensor<512x768xf16>) -> tensor<512x768xf32>
  %1 = stablehlo.transpose %0, dims = [1, 0] : (tensor<512x768xf32>) -> tensor<768x512xf32>
  return %1 : tensor<768x512xf32>
}

// -----

// CHECK-LABEL: func.func
// CHECK-NOT: "tile.convert"
// CHECK:     arith.truncf
// CHECK:     "tile.convert"{{.*}} -> tensor<{{.*}}xf16,
func.func @narrowed_before_the_turn(%x: tensor<512x768xf32>) -> tensor<768x512xf16> {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<512x768xf32>) -> tensor<768x512xf32>
  %1 = stablehlo.convert %0 : (tensor<768x512xf32>) -> tensor<768x512xf16>
  return %1 : tensor<768x512xf16>
}
