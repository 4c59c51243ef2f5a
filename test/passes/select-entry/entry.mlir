// RUN: ongrain-opt %s --split-input-file --select-entry | FileCheck %s
// RUN: ongrain-opt %s --split-input-file --select-entry --select-entry \
// RUN:   --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s --check-prefix=TWICE

// The only public function becomes @main, and the others go.
// CHECK: module
// CHECK-NEXT: func.func @main(
// CHECK-NEXT: stablehlo.abs
// CHECK-NEXT: stablehlo.negate
// CHECK-NEXT: return
// CHECK-NEXT: }
// CHECK-NEXT: }
// TWICE: stablehlo.abs {{.*}} loc("stablehlo.abs"(callsite(
// TWICE: stablehlo.negate {{.*}} loc("stablehlo.negate"("{{[^"]*}}":{{[0-9]+}}:8))
func.func private @unused() {
  call @unused() : () -> ()
  return
}
func.func private @callee(%arg0: tensor<3xf32>) -> tensor<3xf32> attributes {no_inline} {
  %0 = stablehlo.abs %arg0 : tensor<3xf32>
  return %0 : tensor<3xf32>
}
func.func @model(%arg0: tensor<3xf32>) -> tensor<3xf32> {
  %0 = call @callee(%arg0) : (tensor<3xf32>) -> tensor<3xf32>
  %1 = stablehlo.negate %0 : tensor<3xf32>
  return %1 : tensor<3xf32>
}

// -----

// CHECK: %arg0: tensor<3xui8> {ongrain.name = "pixels", ongrain.unsigned}
// CHECK-SAME: %arg1: tensor<3xi8> {ongrain.name = "arg1"}
// CHECK-SAME: ongrain.name = "result0", ongrain.unsigned}
// CHECK-SAME: ongrain.name = "scores"}
func.func @main(%arg0: tensor<3xui8> loc("pixels"), %arg1: tensor<3xi8>)
    -> (tensor<3xui8> {jax.result_info = "result[0]"}, tensor<3xi8> {jax.result_info = "scores"}) {
  return %arg0, %arg1 : tensor<3xui8>, tensor<3xi8>
}

// -----

// CHECK: {ongrain.name = "a"}{{.*}}{ongrain.name = "b"}{{.*}}{ongrain.name = "Identity"}
func.func @main(%arg0: tensor<f32>, %arg1: tensor<f32>) -> tensor<f32>
    attributes {tf.entry_function = {inputs = "a,b", outputs = "Identity"}} {
  return %arg0 : tensor<f32>
}

// -----

// Names that clash would be useless.
// CHECK: {ongrain.name = "arg0"}{{.*}}{ongrain.name = "arg1"}
func.func @main(%arg0: tensor<f32> loc("x"), %arg1: tensor<f32> loc("x")) {
  return
}

// -----

// CHECK: %arg0: tensor<2x3x5xf32> {ongrain.layout = #layout.memory<[2, 3, 5], [15, 1, 3], 0
// CHECK-SAME: %arg1: tensor<4xf32> {ongrain.name = "arg1"}
// CHECK-SAME: -> (tensor<4xf32> {ongrain.layout = "auto"
func.func @main(%arg0: tensor<2x3x5xf32> {mhlo.layout_mode = "{1,2,0}"},
                %arg1: tensor<4xf32> {mhlo.layout_mode = "auto"})
    -> (tensor<4xf32> {mhlo.layout_mode = "auto"}) {
  return %arg1 : tensor<4xf32>
}
