// RUN: ongrain-opt %s --split-input-file --ongrain-import --assign-layouts --fuse --tile | FileCheck %s

// CHECK-LABEL: func.func
// CHECK: "tile.load"{{.*}}overreach
// CHECK: "tile.store"{{.*}}staged = {bytes =
func.func @odd_rows(%x: tensor<509x1031xf16>) -> tensor<1031x509xf16> {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<509x1031xf16>) -> tensor<1031x509xf16>
  return %0 : tensor<1031x509xf16>
}

// -----

// CHECK-LABEL: func.func
// CHECK-NOT: {{overreach|staged}}
func.func @aligned_rows(%x: tensor<512x1024xf16>) -> tensor<1024x512xf16> {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<512x1024xf16>) -> tensor<1024x512xf16>
  return %0 : tensor<1024x512xf16>
}
