// RUN: ongrain-opt %s --specialize-shapes --import-stablehlo | FileCheck %s --check-prefix=HIDDEN
// RUN: ongrain-opt %s --specialize-shapes --import-stablehlo --name-sizes --update-in-place | FileCheck %s

// Upstream's passes see plain types. With their names back, the cache is updated where it lies.
// HIDDEN:    tensor.insert_slice {{.*}} : tensor<?x?xf32> into tensor<?x512xf32>
// CHECK-NOT: tensor.cast
// CHECK:     "layout.update"({{.*}}) {corner = [0, "?"]
// CHECK-SAME:  tensor<?x?xf32, ["arg0_0", "arg1_1"]>
func.func @main(%cache: tensor<?x512xf32> {ongrain.donated}, %new: tensor<?x?xf32>, %at: tensor<i32>)
    -> tensor<?x512xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %rows = stablehlo.get_dimension_size %cache, dim = 0 : (tensor<?x512xf32>) -> tensor<i32>
  %others = stablehlo.get_dimension_size %new, dim = 0 : (tensor<?x?xf32>) -> tensor<i32>
  %same = stablehlo.compare EQ, %rows, %others : (tensor<i32>, tensor<i32>) -> tensor<i1>
  stablehlo.custom_call @shape_assertion(%same) {has_side_effect = true} : (tensor<i1>) -> ()
  %0 = stablehlo.dynamic_update_slice %cache, %new, %zero, %at
    : (tensor<?x512xf32>, tensor<?x?xf32>, tensor<i32>, tensor<i32>) -> tensor<?x512xf32>
  return %0 : tensor<?x512xf32>
}
