// RUN: ongrain-opt %s --legalize-arithmetic | FileCheck %s

// CHECK-LABEL: @each_op_is_rounded
// CHECK: %[[PRODUCT:.*]] = arith.mulf {{.*}} : tensor<4x8xf32, "a">
// CHECK-NEXT: %[[HALF:.*]] = arith.truncf %[[PRODUCT]]
// CHECK-NEXT: %[[WIDE:.*]] = arith.extf %[[HALF]]
// CHECK-NEXT: %[[EXP:.*]] = math.exp %[[WIDE]]
// CHECK-NEXT: %[[RESULT:.*]] = arith.truncf %[[EXP]] {{.*}} to tensor<4x8xbf16, "a">
// CHECK-NEXT: return %[[RESULT]]
func.func @each_op_is_rounded(%x: tensor<4x8xbf16, "a">) -> tensor<4x8xbf16, "a"> {
  %0 = arith.mulf %x, %x : tensor<4x8xbf16, "a">
  %1 = math.exp %0 : tensor<4x8xbf16, "a">
  return %1 : tensor<4x8xbf16, "a">
}

// CHECK-LABEL: @explicit_rounding
// CHECK-NEXT: %[[PRODUCT:.*]] = arith.mulf %arg0, %arg0 : f32
// CHECK-NEXT: %[[HALF:.*]] = arith.truncf %[[PRODUCT]] : f32 to f16
// CHECK-NEXT: %[[WIDE:.*]] = arith.extf %[[HALF]] : f16 to f32
// CHECK-NEXT: math.exp %[[WIDE]] : f32
func.func @explicit_rounding(%x: f32) -> f16 {
  %0 = arith.mulf %x, %x : f32
  %1 = arith.truncf %0 : f32 to f16
  %2 = math.exp %1 : f16
  return %2 : f16
}

// CHECK-LABEL: @moves_keep_their_bits
// CHECK-NEXT: arith.select {{.*}} : bf16
// CHECK-NEXT: arith.bitcast {{.*}} : bf16 to i16
// CHECK-NEXT: return
func.func @moves_keep_their_bits(%c: i1, %x: bf16, %y: bf16) -> i16 {
  %0 = arith.select %c, %x, %y : bf16
  %1 = arith.bitcast %0 : bf16 to i16
  return %1 : i16
}

// CHECK-LABEL: @f64_is_rounded_to_odd_first
// CHECK-NEXT: arith.truncf {{.*}} to tensor<3xf32, "a">
// CHECK: arith.ori
// CHECK: arith.truncf {{.*}} : tensor<3xf32, "a"> to tensor<3xbf16, "a">
func.func @f64_is_rounded_to_odd_first(%x: tensor<3xf64, "a">) -> tensor<3xbf16, "a"> {
  %0 = arith.truncf %x : tensor<3xf64, "a"> to tensor<3xbf16, "a">
  return %0 : tensor<3xbf16, "a">
}
