// RUN: ongrain-opt %s --split-input-file --specialize-shapes --mlir-print-local-scope --verify-diagnostics | FileCheck %s

// The add makes two symbols one. Shape arithmetic becomes a name, and the reshape a view.
// CHECK: {is = "arg0_0", name = "arg1_0"}
// CHECK-LABEL: @arithmetic(%arg0: tensor<?x3xf32, ["arg0_0"]>, %arg1: tensor<?x3xf32, ["arg0_0"]>)
// CHECK-NOT: get_dimension_size
// CHECK: "layout.view"{{.*}}(d0 floordiv 3, d0 mod 3){{.*}} -> tensor<?xf32, ["3*arg0_0"]>
func.func @arithmetic(%x: tensor<?x3xf32>, %y: tensor<?x3xf32>) -> tensor<?xf32> {
  %sum = stablehlo.add %x, %y : tensor<?x3xf32>
  %rows = stablehlo.get_dimension_size %y, dim = 0 : (tensor<?x3xf32>) -> tensor<i32>
  %three = stablehlo.constant dense<3> : tensor<i32>
  %size = stablehlo.multiply %rows, %three : tensor<i32>
  %shape = stablehlo.reshape %size : (tensor<i32>) -> tensor<1xi32>
  %0 = stablehlo.dynamic_reshape %sum, %shape : (tensor<?x3xf32>, tensor<1xi32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

// A slice and an assertion narrow the symbol's range.
// CHECK: max = 100 : i64, min = 7 : i64, name = "arg0_0"
// CHECK-LABEL: @ranges
// CHECK-NOT: shape_assertion
func.func @ranges(%x: tensor<?xf32>) -> tensor<2xf32> {
  %size = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>
  %limit = stablehlo.constant dense<101> : tensor<i32>
  %holds = stablehlo.compare LT, %size, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
  stablehlo.custom_call @shape_assertion(%holds) {has_side_effect = true} : (tensor<i1>) -> ()
  %0 = stablehlo.slice %x [5:7] : (tensor<?xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

// CHECK-LABEL: @linalg
// CHECK: tensor.concat {{.*}} -> tensor<?xf32, ["arg0_0 + arg1_0"]>
func.func @linalg(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %0 = tensor.concat dim(0) %x, %y : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

func.func @by_data(%x: tensor<?xf32>, %shape: tensor<1xi32>) -> tensor<?xf32> {
  // expected-error @below {{the shape of this stablehlo.dynamic_iota stays dynamic}}
  %0 = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

func.func @never(%x: tensor<?xf32>, %y: tensor<1xf32>) -> tensor<?xf32> {
  %0 = stablehlo.concatenate %x, %y, dim = 0 : (tensor<?xf32>, tensor<1xf32>) -> tensor<?xf32>
  // expected-error @below {{stablehlo.add can never have what it needs: arg0_0 + 1 equals arg0_0}}
  %1 = stablehlo.add %0, %x : tensor<?xf32>
  return %1 : tensor<?xf32>
}
