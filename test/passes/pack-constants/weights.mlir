// RUN: ongrain-opt %s --target=cpu:x86-64-v3 --ongrain-import --assign-layouts --fuse --tile --pack-constants | FileCheck %s

// Ten columns that ran along K become one panel of 16, whose padding repeats the last.
// CHECK:      arith.constant dense<{{\[+}}10, 20, 30, 40, 50, 60, 70, 80, 90, 100, 100, 100, 100, 100, 100, 100], [11, 21,
// CHECK-SAME:   tensor<1x1x1x2x16xi32>
// CHECK-NOT:  tensor<10x2xi32>
// CHECK-NOT:  "panel.pack"
func.func @main(%x: tensor<30x2xi32>) -> tensor<30x10xi32> {
  %w = stablehlo.constant dense<[[10, 11], [20, 21], [30, 31], [40, 41], [50, 51], [60, 61], [70, 71], [80, 81], [90, 91], [100, 101]]> : tensor<10x2xi32>
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [1] : (tensor<30x2xi32>, tensor<10x2xi32>) -> tensor<30x10xi32>
  return %0 : tensor<30x10xi32>
}
