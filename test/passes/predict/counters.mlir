// RUN: ongrain-opt %s --predict | FileCheck %s

// 1000 blocks of one warp. Each lane loads every other float, so a warp's 128 bytes lie in 8
// sectors and 4 units, where 4 and 2 would do. It stores them in 2 units. 32 blocks fit on an SM,
// but each of the 132 gets only 1000 / 132, and they fill 1000 of the 4224 places of a wave.

// CHECK:      exceptions = ["a slice or window skips bytes of argument 0"]
// CHECK-SAME: modelled = {blocks = 1000 : i64, bytes_in_flight = 970 : i64, fills_gpu = false,
// CHECK-SAME: last_wave_fill = 2.370000e-01 : f64, resident_blocks = 32 : i64}
// CHECK-SAME: predicted = {bank_conflicts = 0 : i64, dram_bytes = 384000 : i64,
// CHECK-SAME: dram_efficiency = 6.670000e-01 : f64, global_bytes = 256000 : i64,
// CHECK-SAME: global_requests = 2000 : i64
// CHECK-SAME: load_efficiency = 5.000000e-01 : f64, on_grain = false, shared_wavefronts = 0 : i64,
// CHECK-SAME: store_efficiency = 1.000000e+00 : f64
func.func @main(%x: tensor<64000xf32>) -> tensor<32000xf32> {
  %y = "tile.kernel"(%x) ({
  ^bb0(%in: tensor<64000xf32>, %out: tensor<32000xf32>):
    "tile.stage"() ({
      %0 = "tile.load"(%in) {address = affine_map<(i) -> (2 * i)>, guards = affine_map<(i) -> ()>}
          : (tensor<64000xf32>) -> tensor<32xf32, "a">
      "tile.store"(%0, %out) {address = affine_map<(i) -> (i)>}
          : (tensor<32xf32, "a">, tensor<32000xf32>) -> ()
    }) {extents = [32000], tile = [32], reduced = [],
        layouts = {a = #tile.layout<[[0]], [], [1, 2, 4, 8, 16], []>}} : () -> ()
  }) {layouts = [#layout.memory<[32000], [1], 0>], report = {}, shared_bytes = 0, threads = 32}
      : (tensor<64000xf32>) -> tensor<32000xf32>
  return %y : tensor<32000xf32>
}
