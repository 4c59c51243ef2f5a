// RUN: ongrain-opt %s --legalize-arithmetic | FileCheck %s

// CHECK-LABEL: @square
// CHECK: %[[SQUARE:.*]] = arith.mulf %arg0, %arg0
// CHECK-NEXT: return %[[SQUARE]]
func.func @square(%x: tensor<5xf32, "a">) -> tensor<5xf32, "a"> {
  %two = arith.constant dense<2.0> : tensor<5xf32, "a">
  %0 = math.powf %x, %two : tensor<5xf32, "a">
  return %0 : tensor<5xf32, "a">
}

// A square root would be wrong at -0 and at minus infinity.
// CHECK-LABEL: @power_of_a_half
// CHECK: math.powf
func.func @power_of_a_half(%x: f32) -> f32 {
  %half = arith.constant 0.5 : f32
  %0 = math.powf %x, %half : f32
  return %0 : f32
}

// CHECK-LABEL: @fifth_power
// CHECK-COUNT-3: arith.muli
// CHECK-NEXT: return
func.func @fifth_power(%x: i32) -> i32 {
  %five = arith.constant 5 : i32
  %0 = math.ipowi %x, %five : i32
  return %0 : i32
}

// CHECK-LABEL: @integer_exponent
// CHECK-NOT: math.fpowi
// CHECK: math.powf {{.*}} : tensor<5xf64, "a">
// CHECK: math.copysign {{.*}} : tensor<5xf32, "a">
func.func @integer_exponent(%x: tensor<5xf16, "a">, %n: tensor<5xi32, "a">) -> tensor<5xf16, "a"> {
  %0 = math.fpowi %x, %n : tensor<5xf16, "a">, tensor<5xi32, "a">
  return %0 : tensor<5xf16, "a">
}
