// RUN: ongrain-opt %s --split-input-file --normalize --widen-halves | FileCheck %s

// CHECK-LABEL: @lone_user
// CHECK: arith.mulf {{.*}} : f32
// CHECK: -> tensor<4x7xf32>
// CHECK: math.exp {{.*}} : f32
// CHECK-NEXT: arith.truncf {{.*}} : f32 to bf16
func.func @lone_user(%x: tensor<4x7xbf16>) -> tensor<4x7xbf16> {
  %0 = arith.mulf %x, %x : tensor<4x7xbf16>
  %1 = math.exp %0 : tensor<4x7xbf16>
  return %1 : tensor<4x7xbf16>
}

// -----

// CHECK-LABEL: @two_users
// CHECK-NOT: f32
// CHECK: return
func.func @two_users(%x: tensor<4x7xf16>) -> (tensor<4x7xf16>, tensor<4x7xf16>) {
  %0 = arith.mulf %x, %x : tensor<4x7xf16>
  %1 = math.exp %0 : tensor<4x7xf16>
  return %0, %1 : tensor<4x7xf16>, tensor<4x7xf16>
}

// -----

// CHECK-LABEL: @floor_sees_the_rounded_value
// CHECK-NOT: f32
// CHECK: return
func.func @floor_sees_the_rounded_value(%x: tensor<4x7xf16>) -> tensor<4x7xf16> {
  %0 = math.sqrt %x : tensor<4x7xf16>
  %1 = math.floor %0 : tensor<4x7xf16>
  return %1 : tensor<4x7xf16>
}
