// RUN: ongrain-opt %s --target=cpu:x86-64-v3 --ongrain-import --assign-layouts --fuse --tile --predict --chain-products | FileCheck %s
// RUN: sed 's/^module/module attributes {ongrain.propagate_panels = false}/' %s | ongrain-opt - --target=cpu:x86-64-v3 --ongrain-import --assign-layouts --fuse --tile --predict --chain-products | FileCheck %s --check-prefix=OFF

// The activations are packed once, as they are widened, and a block of rows then goes through all
// three layers. A pack of activations has 6 rows, and one of weights has panels of columns.
// CHECK:         "tile.kernel"
// CHECK:           "panel.pack"{{.*}}#layout.memory<[1, 6, 1, 96],
// CHECK-NOT:       #layout.memory<[1, 6, 1,
// CHECK:           "panel.hand_over"{{.*}}#layout.memory<[1, [[ROWS:[0-9]+]], 64, 1],
// CHECK-NOT:       "tile.store"
// CHECK:           "panel.take"{{.*}}#layout.memory<[1, [[ROWS]], 1, 64],
// CHECK-NOT:       #layout.memory<[1, 6, 1,
// CHECK:           "panel.hand_over"{{.*}}#layout.memory<[1, [[ROWS]], 48, 1],
// CHECK-NOT:       "tile.store"
// CHECK:           "panel.take"{{.*}}#layout.memory<[1, [[ROWS]], 1, 48],
// CHECK-NOT:       #layout.memory<[1, 6, 1,
// CHECK:           "tile.store"
// CHECK-NOT:     "tile.kernel"

// OFF-COUNT-3:   "tile.kernel"
// OFF-NOT:       "panel.take"

module {
  func.func @main(%x: tensor<3000x96xf16>, %w1: tensor<96x64xf16>, %w2: tensor<64x48xf16>, %w3: tensor<48x80xf16>) -> tensor<3000x80xf16> {
    %0 = stablehlo.dot %x, %w1 : (tensor<3000x96xf16>, tensor<96x64xf16>) -> tensor<3000x64xf16>
    %1 = stablehlo.abs %0 : tensor<3000x64xf16>
    %2 = stablehlo.dot %1, %w2 : (tensor<3000x64xf16>, tensor<64x48xf16>) -> tensor<3000x48xf16>
    %3 = stablehlo.abs %2 : tensor<3000x48xf16>
    %4 = stablehlo.dot %3, %w3 : (tensor<3000x48xf16>, tensor<48x80xf16>) -> tensor<3000x80xf16>
    return %4 : tensor<3000x80xf16>
  }
}
