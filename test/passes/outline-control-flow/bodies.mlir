// RUN: ongrain-opt %s --split-input-file --outline-control-flow | FileCheck %s
// RUN: ongrain-opt %s --split-input-file --outline-control-flow \
// RUN:   | ongrain-opt --split-input-file --normalize --protect-operands --assign-layouts --fuse \
// RUN:   | ongrain-opt --split-input-file --lower-concat --tile --plan-memory --verify-memory

// The state is donated, what the body reads from outside is passed, and equal bodies are shared.
// CHECK-LABEL: func.func private @unit_0
// CHECK-SAME:    (%{{.*}}: tensor<3xf32> {ongrain.donated}, %{{.*}}: tensor<3xf32>)
// CHECK-NOT:   func.func private
// CHECK:       func.func @counted(%[[X:.*]]: tensor<3xf32>, %[[W:.*]]: tensor<3xf32>)
// CHECK:         %[[Y:.*]] = "layout.loop"(%[[X]], %[[W]]) {{.*}}callee = @unit_0{{.*}} trips = 7 : i64
// CHECK:         "layout.loop"(%[[Y]], %[[X]]) {{.*}}callee = @unit_0{{.*}} trips = 7 : i64
func.func @counted(%x: tensor<3xf32>, %w: tensor<3xf32>) -> tensor<3xf32> {
  %zero = arith.constant 0 : index
  %two = arith.constant 2 : index
  %stop = arith.constant 13 : index
  %y = scf.for %i = %zero to %stop step %two iter_args(%a = %x) -> tensor<3xf32> {
    %b = arith.mulf %a, %w : tensor<3xf32>
    scf.yield %b : tensor<3xf32>
  }
  %z = scf.for %i = %zero to %stop step %two iter_args(%a = %y) -> tensor<3xf32> {
    %b = arith.mulf %a, %x : tensor<3xf32>
    scf.yield %b : tensor<3xf32>
  }
  return %z : tensor<3xf32>
}

// -----

// The condition is computed before the loop, and again after the body.
// CHECK-LABEL: func.func private @unit_0(%{{.*}}: tensor<i1> {ongrain.donated},
// CHECK:         math.sqrt
// CHECK:         arith.cmpf
// CHECK:       func.func @rotated
// CHECK:         arith.cmpf
// CHECK:         "layout.loop"
// CHECK-NOT:     trips
func.func @rotated(%x: tensor<f32>) -> tensor<f32> {
  %limit = arith.constant 2.0 : f32
  %r = scf.while (%a = %x) : (tensor<f32>) -> tensor<f32> {
    %value = tensor.extract %a[] : tensor<f32>
    %more = arith.cmpf ogt, %value, %limit : f32
    scf.condition(%more) %a : tensor<f32>
  } do {
  ^bb0(%a: tensor<f32>):
    %b = math.sqrt %a : tensor<f32>
    scf.yield %b : tensor<f32>
  }
  return %r : tensor<f32>
}

// -----

// The body for false comes first.
// CHECK-LABEL: func.func private @unit_0
// CHECK:         math.cos
// CHECK:       func.func private @unit_1
// CHECK:         math.sin
// CHECK:       "layout.branch"{{.*}}callees = [@unit_0, @unit_1]
func.func @branch(%flag: tensor<i1>, %x: tensor<3xf32>) -> tensor<3xf32> {
  %taken = tensor.extract %flag[] : tensor<i1>
  %r = scf.if %taken -> tensor<3xf32> {
    %a = math.sin %x : tensor<3xf32>
    scf.yield %a : tensor<3xf32>
  } else {
    %b = math.cos %x : tensor<3xf32>
    scf.yield %b : tensor<3xf32>
  }
  return %r : tensor<3xf32>
}
