// RUN: ongrain-opt %s --legalize-arithmetic | FileCheck %s

// CHECK-LABEL: @signed_quotient
// CHECK-SAME: (%[[X:.*]]: i8, %[[Y:.*]]: i8)
// CHECK: %[[BY_ZERO:.*]] = arith.cmpi eq, %[[Y]], %c0_i8
// CHECK: %[[MIN:.*]] = arith.cmpi eq, %[[X]], %c-128_i8
// CHECK: %[[MINUS_ONE:.*]] = arith.cmpi eq, %[[Y]], %c-1_i8
// CHECK: %[[OVERFLOWS:.*]] = arith.andi %[[MIN]], %[[MINUS_ONE]]
// CHECK: %[[UNSAFE:.*]] = arith.ori %[[BY_ZERO]], %[[OVERFLOWS]]
// CHECK: %[[SAFE:.*]] = arith.select %[[UNSAFE]], %c1_i8, %[[Y]]
// CHECK: %[[QUOTIENT:.*]] = arith.divsi %[[X]], %[[SAFE]]
// CHECK: %[[RESULT:.*]] = arith.select %[[BY_ZERO]], %c-1_i8{{.*}}, %[[QUOTIENT]]
// CHECK: return %[[RESULT]]
func.func @signed_quotient(%x: i8, %y: i8) -> i8 {
  %0 = arith.divsi %x, %y : i8
  return %0 : i8
}

// CHECK-LABEL: @unsigned_remainder
// CHECK-SAME: (%[[X:.*]]: i32, %[[Y:.*]]: i32)
// CHECK: %[[BY_ZERO:.*]] = arith.cmpi eq, %[[Y]], %c0_i32
// CHECK-NOT: arith.cmpi
// CHECK: %[[REMAINDER:.*]] = arith.remui
// CHECK-NEXT: arith.select %[[BY_ZERO]], %[[X]], %[[REMAINDER]]
func.func @unsigned_remainder(%x: i32, %y: i32) -> i32 {
  %0 = arith.remui %x, %y : i32
  return %0 : i32
}

// CHECK-LABEL: @safe_constants
// CHECK-NEXT: arith.constant dense<7>
// CHECK-NEXT: arith.divsi
// CHECK-NEXT: arith.shli
// CHECK-NEXT: return
func.func @safe_constants(%x: tensor<4x8xi32, "a">) -> tensor<4x8xi32, "a"> {
  %seven = arith.constant dense<7> : tensor<4x8xi32, "a">
  %0 = arith.divsi %x, %seven : tensor<4x8xi32, "a">
  %1 = arith.shli %0, %seven : tensor<4x8xi32, "a">
  return %1 : tensor<4x8xi32, "a">
}

// CHECK-LABEL: @guards_stay_in_their_region_and_keep_the_encoding
// CHECK-NEXT: scf.if
// CHECK-NEXT: arith.constant dense<0> : tensor<4x8xi16, "a">
// CHECK: arith.select {{.*}} : tensor<4x8xi1, "a">, tensor<4x8xi16, "a">
// CHECK-NEXT: arith.divui
func.func @guards_stay_in_their_region_and_keep_the_encoding(
    %c: i1, %x: tensor<4x8xi16, "a">, %y: tensor<4x8xi16, "a">) -> tensor<4x8xi16, "a"> {
  %0 = scf.if %c -> tensor<4x8xi16, "a"> {
    %1 = arith.divui %x, %y : tensor<4x8xi16, "a">
    scf.yield %1 : tensor<4x8xi16, "a">
  } else {
    scf.yield %x : tensor<4x8xi16, "a">
  }
  return %0 : tensor<4x8xi16, "a">
}
