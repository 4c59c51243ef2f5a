// RUN: ongrain-opt %s --split-input-file --ongrain-import --assign-layouts --fuse=mode=off \
// RUN:   --lower-concat --tile --plan-memory --verify-memory | FileCheck %s

// The third temporary takes the bytes of the first. None fits in the result.
// CHECK-LABEL: ongrain.temp_bytes = 912 :
// CHECK: buffers = {{\[}}["input", 0, 400], ["arena", 0, 400]]
// CHECK: buffers = {{\[}}["arena", 0, 400], ["arena", 512, 400]]
// CHECK: buffers = {{\[}}["arena", 512, 400], ["arena", 0, 400]]
// CHECK: buffers = {{\[}}["arena", 0, 400], ["output", 0, 200]]
func.func @main(%x: tensor<100xf32>) -> tensor<100xf16> {
  %0 = stablehlo.exponential %x : tensor<100xf32>
  %1 = stablehlo.tanh %0 : tensor<100xf32>
  %2 = stablehlo.log %1 : tensor<100xf32>
  %3 = stablehlo.convert %2 : (tensor<100xf32>) -> tensor<100xf16>
  return %3 : tensor<100xf16>
}

// -----

// Every other temporary reuses the result.
// CHECK-LABEL: ongrain.temp_bytes = 400 :
// CHECK: buffers = {{\[}}["input", 0, 400], ["arena", 0, 400]]
// CHECK: buffers = {{\[}}["arena", 0, 400], ["output", 0, 400]]
// CHECK: buffers = {{\[}}["output", 0, 400], ["arena", 0, 400]]
// CHECK: buffers = {{\[}}["arena", 0, 400], ["output", 0, 400]]
func.func @main(%x: tensor<100xf32>) -> tensor<100xf32> {
  %0 = stablehlo.exponential %x : tensor<100xf32>
  %1 = stablehlo.tanh %0 : tensor<100xf32>
  %2 = stablehlo.log %1 : tensor<100xf32>
  %3 = stablehlo.sqrt %2 : tensor<100xf32>
  return %3 : tensor<100xf32>
}

// -----

// Not in one with gaps, which belong to the caller.
// CHECK-LABEL: ongrain.temp_bytes = 912 :
// CHECK-NOT: "output", 0, 400
// CHECK: "output", 0, 796
func.func @main(%x: tensor<100xf32>)
    -> (tensor<100xf32> {ongrain.layout = #layout.memory<[100], [2], 0>}) {
  %0 = stablehlo.exponential %x : tensor<100xf32>
  %1 = stablehlo.tanh %0 : tensor<100xf32>
  %2 = stablehlo.log %1 : tensor<100xf32>
  return %2 : tensor<100xf32>
}

// -----

// Every version of an updated tensor is the argument.
// CHECK-LABEL: ongrain.reuses = 1 : i64}) attributes {ongrain.temp_bytes = 0 :
// CHECK-COUNT-2: buffers = {{\[}}["input", 0, 8], ["input", 1, 400], ["input", 1, 400]]{{.*}}updates = {{\[}}[1, 0]]
func.func @main(%new: tensor<2xf32>, %x: tensor<100xf32> {ongrain.donated}) -> tensor<100xf32> {
  %0 = tensor.insert_slice %new into %x[3] [2] [1] : tensor<2xf32> into tensor<100xf32>
  %1 = tensor.insert_slice %new into %0[50] [2] [1] : tensor<2xf32> into tensor<100xf32>
  return %1 : tensor<100xf32>
}

// -----

// The first result is written while the argument is still needed, so the second takes it.
// CHECK-LABEL: {ongrain.name = "result0"}, {{.*}}ongrain.reuses = 0
// CHECK: buffers = {{\[}}["input", 0, 400], ["output", 0, 400]]
// CHECK: buffers = {{\[}}["input", 0, 400], ["input", 0, 400]]
func.func @main(%x: tensor<100xf32> {ongrain.donated}) -> (tensor<100xf32>, tensor<100xf32>) {
  %0 = stablehlo.exponential %x : tensor<100xf32>
  %1 = stablehlo.tanh %x : tensor<100xf32>
  return %0, %1 : tensor<100xf32>, tensor<100xf32>
}
