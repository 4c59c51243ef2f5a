// RUN: ongrain-opt %s --target=cuda:sm_90a --ongrain-import --assign-layouts --fuse --tile -o %t
// RUN: FileCheck %s < %t
// RUN: ongrain-opt %t --predict --plan-memory --legalize-arithmetic --lower-to-gpu \
// RUN:   | FileCheck %s --check-prefix=GPU
// RUN: sed 's/barriers = [0-9]* : i64, //' %t | not ongrain-opt 2>&1 | FileCheck %s --check-prefix=BARRIERS
// RUN: sed 's/, warpgroups//' %t | not ongrain-opt 2>&1 | FileCheck %s --check-prefix=MMA
// RUN: sed 's/box = /sides = /' %t | not ongrain-opt 2>&1 | FileCheck %s --check-prefix=FIELDS
// RUN: sed 's/offset = 0 : i64, route/offset = 128 : i64, route/' %t | not ongrain-opt 2>&1 \
// RUN:   | FileCheck %s --check-prefix=ALIGNMENT
// RUN: sed 's/slots = 3/slots = 2/' %t | not ongrain-opt 2>&1 | FileCheck %s --check-prefix=SLOTS

// Threads write the operand that is computed, and TMA copies the one that is only sliced.
// CHECK:      "tile.loop"
// CHECK:        math.absf
// CHECK-NOT:    async
// CHECK:        "tile.yield"
// CHECK:        async, boxes = {
// CHECK-SAME:     extents = [64, 512], is_tf32 = false, offset = 16 : i64, strides = [160], swizzle = 128
// CHECK:      warpgroups
// GPU: gpu.module {{.*}}tensor_maps = {{.*}}[2, [64, 512], [160], [64, 64], 128, 16, false, []]
// GPU: mbarrier.init
// GPU: fence.proxy.async
// GPU: gpu.barrier
// GPU: cp.async.bulk.tensor.2d
// GPU: mbarrier.try_wait
// GPU: wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16
// BARRIERS: needs an offset
// MMA: has boxes
// FIELDS: needs a tensor map's fields
// ALIGNMENT: needs the hardware's swizzle, and its alignment
// SLOTS: needs at least 3 slots
func.func @main(%a: tensor<96x512xf16>, %b: tensor<512x80xf16>) -> tensor<96x64xf16> {
  %0 = stablehlo.abs %a : tensor<96x512xf16>
  %1 = stablehlo.slice %b [0:512, 8:72] : (tensor<512x80xf16>) -> tensor<512x64xf16>
  %2 = stablehlo.dot_general %0, %1, contracting_dims = [1] x [0]
    : (tensor<96x512xf16>, tensor<512x64xf16>) -> tensor<96x64xf16>
  return %2 : tensor<96x64xf16>
}
