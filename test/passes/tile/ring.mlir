// RUN: ongrain-opt %s --target=cuda:sm_90a --ongrain-import --assign-layouts --fuse --tile -o %t
// RUN: FileCheck %s < %t
// RUN: ongrain-opt %t --predict --plan-memory --legalize-arithmetic --lower-to-gpu \
// RUN:   | FileCheck %s --check-prefix=GPU
// RUN: sed 's/ring = 3/ring = 4/' %t | not ongrain-opt 2>&1 | FileCheck %s --check-prefix=SLOTS

// TMA copies both operands, so a producer does. Its ring lies after the epilogue's memory.
// CHECK:      async, boxes = {{.*}} offset = 65536 : i64, route = "swizzle", slots = 3
// CHECK:      "tile.convert"{{.*}} offset = 0 : i64, route
// CHECK:      ring = 3
// GPU: gpu.module {{.*}}resident_blocks = 1
// GPU: griddepcontrol.wait
// GPU: setmaxnreg.inc.sync.aligned.u32 232
// GPU: wgmma.mma_async
// GPU-NOT: gpu.barrier
// GPU: setmaxnreg.dec.sync.aligned.u32 40
// GPU: cp.async.bulk.tensor.2d
// GPU: "tile.launch"{{.*}}blocks = 128 {{.*}}threads = 384
// SLOTS: needs its ring's count of slots
func.func @main(%a: tensor<4096x2048xf16>, %b: tensor<2048x4096xf16>) -> tensor<4096x4096xf16> {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]
    : (tensor<4096x2048xf16>, tensor<2048x4096xf16>) -> tensor<4096x4096xf16>
  return %0 : tensor<4096x4096xf16>
}
