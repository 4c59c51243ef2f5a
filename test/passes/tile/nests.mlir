// RUN: ongrain-opt %s --ongrain-import --assign-layouts --fuse --tile -o %t
// RUN: FileCheck %s < %t
// RUN: ongrain-opt %t --predict --plan-memory --legalize-arithmetic --lower-to-gpu \
// RUN:   | FileCheck %s --check-prefix=GPU
// RUN: sed 's/follows = \[0, 3, -1\]/follows = [0, 1, -1]/' %t | not ongrain-opt 2>&1 \
// RUN:   | FileCheck %s --check-prefix=FOLLOWS
// RUN: sed 's/shared = 2/shared = 3/' %t | not ongrain-opt 2>&1 | FileCheck %s --check-prefix=SHARED
// RUN: sed 's/mma = \["f16", "f16"\]/mma = []/' %t | not ongrain-opt 2>&1 | FileCheck %s --check-prefix=MMA

// The test on coordinates bounds the loop, and the mask that is data lets a warp skip a step.
// The first dot's sums become the second's operand with no conversion.
// CHECK:     "tile.loop"
// CHECK:       follows = [0, 1, -1]
// CHECK:       follows = [0, 3, -1]
// CHECK:       follows = [0, 2, 3]
// CHECK:       "tile.only_where"
// CHECK:       "tile.stage"
// CHECK:         "tile.dot"
// CHECK-NOT:     "tile.convert"
// CHECK:         "tile.reduce"
// CHECK:         math.exp2
// CHECK-NOT:     "tile.convert"
// CHECK:       follows = [0, 1, 3]
// CHECK:       "tile.dot"
// CHECK:     guards = {{.*}}steps =
// CHECK:     arith.divf
// CHECK:     "tile.store"
// CHECK-NOT: "tile.kernel"
// GPU:      scf.for
// GPU:        gpu.barrier
// GPU:        vote.any.sync
// GPU-NOT:    gpu.barrier
// GPU:        nvvm.mma.sync
// GPU-NOT:    gpu.barrier
// GPU:        gpu.shuffle
// GPU-NOT:    gpu.barrier
// GPU:        nvvm.mma.sync
// FOLLOWS: needs the tiles of what it follows
// SHARED: needs layouts in which each thread keeps its elements
// MMA: has operands that its instruction does not take
!scores = tensor<100x320xf32>
func.func @main(%q: tensor<100x16xf16>, %k: tensor<320x16xf16>, %v: tensor<320x8xf16>, %real: tensor<320xi1>)
    -> tensor<100x8xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %0 = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1] : (tensor<100x16xf16>, tensor<320x16xf16>) -> !scores
  %row = stablehlo.iota dim = 0 : tensor<100x320xi32>
  %key = stablehlo.iota dim = 1 : tensor<100x320xi32>
  %1 = stablehlo.compare GE, %row, %key : (tensor<100x320xi32>, tensor<100x320xi32>) -> tensor<100x320xi1>
  %2 = stablehlo.broadcast_in_dim %real, dims = [1] : (tensor<320xi1>) -> tensor<100x320xi1>
  %mask = stablehlo.and %1, %2 : tensor<100x320xi1>
  %3 = stablehlo.broadcast_in_dim %least, dims = [] : (tensor<f32>) -> !scores
  %x = stablehlo.select %mask, %0, %3 : tensor<100x320xi1>, !scores
  %4 = stablehlo.reduce(%x init: %least) applies stablehlo.maximum across dimensions = [1]
    : (!scores, tensor<f32>) -> tensor<100xf32>
  %5 = stablehlo.broadcast_in_dim %4, dims = [0] : (tensor<100xf32>) -> !scores
  %6 = stablehlo.subtract %x, %5 : !scores
  %powers = stablehlo.exponential %6 : !scores
  %7 = stablehlo.reduce(%powers init: %zero) applies stablehlo.add across dimensions = [1]
    : (!scores, tensor<f32>) -> tensor<100xf32>
  %8 = stablehlo.broadcast_in_dim %7, dims = [0] : (tensor<100xf32>) -> !scores
  %9 = stablehlo.divide %powers, %8 : !scores
  %weights = stablehlo.convert %9 : (!scores) -> tensor<100x320xf16>
  %10 = stablehlo.dot_general %weights, %v, contracting_dims = [1] x [0]
    : (tensor<100x320xf16>, tensor<320x8xf16>) -> tensor<100x8xf32>
  return %10 : tensor<100x8xf32>
}
