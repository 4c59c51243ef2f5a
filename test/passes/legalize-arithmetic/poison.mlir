// RUN: ongrain-opt %s --legalize-arithmetic | FileCheck %s

// CHECK-LABEL: @oversized_shift
// CHECK-SAME: (%[[X:.*]]: i64, %[[N:.*]]: i64)
// CHECK: %[[AMOUNT:.*]] = arith.minui %[[N]], %c63_i64
// CHECK: %[[SHIFTED:.*]] = arith.shli %[[X]], %[[AMOUNT]]
// CHECK: %[[OUT:.*]] = arith.cmpi uge, %[[N]], %c64_i64
// CHECK: arith.select %[[OUT]], %c0_i64, %[[SHIFTED]]
func.func @oversized_shift(%x: i64, %n: i64) -> i64 {
  %0 = arith.shli %x, %n : i64
  return %0 : i64
}

// CHECK-LABEL: @saturating_cast
// CHECK: arith.fptosi {{.*}} to tensor<2x4xi32, "a">
// CHECK: arith.cmpf ule
// CHECK-NEXT: arith.constant dense<-2147483648> : tensor<2x4xi32, "a">
// CHECK: arith.cmpf oge
// CHECK-NEXT: arith.constant dense<2147483647> : tensor<2x4xi32, "a">
// CHECK: arith.cmpf uno
// CHECK-NEXT: arith.constant dense<0> : tensor<2x4xi32, "a">
func.func @saturating_cast(%x: tensor<2x4xf32, "a">) -> tensor<2x4xi32, "a"> {
  %0 = arith.fptosi %x : tensor<2x4xf32, "a"> to tensor<2x4xi32, "a">
  return %0 : tensor<2x4xi32, "a">
}

// CHECK-LABEL: @narrow_cast_clamps_its_operand
// CHECK: arith.cmpf uno
// CHECK: arith.cmpf ule
// CHECK-NEXT: arith.constant dense<-1.280000e+02>
// CHECK: arith.cmpf uge
// CHECK-NEXT: arith.constant dense<1.270000e+02>
// CHECK: arith.fptosi {{.*}} to tensor<2x4xi8, "a">
func.func @narrow_cast_clamps_its_operand(%x: tensor<2x4xf32, "a">) -> tensor<2x4xi8, "a"> {
  %0 = arith.fptosi %x : tensor<2x4xf32, "a"> to tensor<2x4xi8, "a">
  return %0 : tensor<2x4xi8, "a">
}

// CHECK-LABEL: @promises_are_dropped
// CHECK-NEXT: arith.mulf %arg0, %arg0 : f32
// CHECK-NEXT: arith.subf %0, %arg0 : f32
// CHECK-NEXT: arith.divf %1, %arg0 : f32
// CHECK-NEXT: math.exp %2 : f32
// CHECK-NEXT: arith.addi %arg1, %arg1 : i32
// CHECK-NEXT: arith.extui %4 : i32 to i64
func.func @promises_are_dropped(%x: f32, %n: i32) -> (f32, i64) {
  %0 = arith.mulf %x, %x fastmath<fast> : f32
  %1 = arith.subf %0, %x : f32
  %2 = arith.divf %1, %x fastmath<arcp> : f32
  %3 = math.exp %2 fastmath<nnan, afn> : f32
  %4 = arith.addi %n, %n overflow<nsw> : i32
  %5 = arith.extui %4 nneg : i32 to i64
  return %3, %5 : f32, i64
}
