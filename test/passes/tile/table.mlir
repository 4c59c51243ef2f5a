// RUN: ongrain-opt %s --ongrain-import --assign-layouts --fuse --tile | FileCheck %s

!p = tensor<500x2xf32>

// Like pieces share one load.
// CHECK:     "tile.load"{{.*}}table
// CHECK-NOT: "tile.load"
func.func @main(%a: !p, %b: !p, %c: !p, %d: !p, %e: !p, %f: !p, %g: !p, %h: !p, %i: !p)
    -> tensor<500x18xf32> {
  %0 = tensor.concat dim(1) %a, %b, %c, %d, %e, %f, %g, %h, %i
    : (!p, !p, !p, !p, !p, !p, !p, !p, !p) -> tensor<500x18xf32>
  return %0 : tensor<500x18xf32>
}
