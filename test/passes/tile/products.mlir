// RUN: ongrain-opt %s --split-input-file --ongrain-import --assign-layouts --fuse --tile -o %t
// RUN: FileCheck %s < %t
// RUN: ongrain-opt %t --split-input-file --predict --plan-memory --legalize-arithmetic --lower-to-gpu \
// RUN:   | FileCheck %s --check-prefix=GPU

// Plain operands are copied into shared memory. The sums are converted once they are narrow.
// CHECK-LABEL: func.func
// CHECK:         "tile.loop"
// CHECK-COUNT-2:   "tile.convert"({{.*}}async
// CHECK:         "tile.dot"{{.*}}mma = ["f16", "f16"]
// CHECK:         arith.truncf
// CHECK:         "tile.convert"
// CHECK:         "tile.store"
// GPU-LABEL: gpu.func
// GPU: nvvm.cp.async.shared.global
// GPU: nvvm.cp.async.wait.group
// GPU: nvvm.ldmatrix
// GPU: nvvm.mma.sync
func.func @main(%a: tensor<96x256xf16>, %b: tensor<256x160xf16>) -> tensor<96x160xf16> {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]
    : (tensor<96x256xf16>, tensor<256x160xf16>) -> tensor<96x160xf16>
  return %0 : tensor<96x160xf16>
}

// -----

// A prologue is part of its operand's stage. In f32, each thread multiplies and adds.
// CHECK-LABEL: func.func
// CHECK:      "tile.loop"
// CHECK:        math.absf
// CHECK-NOT:    async
// CHECK:        "tile.yield"
// CHECK:        async
// CHECK:      mma = []
// GPU-LABEL: gpu.func
// GPU-NOT: nvvm.mma.sync
// GPU:     llvm.intr.fma
func.func @main(%a: tensor<24x16xf32>, %b: tensor<16x40xf32>) -> tensor<24x40xf32> {
  %0 = stablehlo.abs %a : tensor<24x16xf32>
  %1 = stablehlo.dot_general %0, %b, contracting_dims = [1] x [0]
    : (tensor<24x16xf32>, tensor<16x40xf32>) -> tensor<24x40xf32>
  return %1 : tensor<24x40xf32>
}
