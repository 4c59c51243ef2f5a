// RUN: ongrain-opt %s --split-input-file --protect-operands | FileCheck %s

// CHECK-LABEL: @donated_and_returned
// CHECK-NOT:   layout.copy
// CHECK:       return
!t = tensor<8xi8>
#dense = #layout.memory<[8], [1], 0>
func.func @donated_and_returned(%x: !t {ongrain.donated}, %piece: !t) -> !t {
  %0 = "layout.update"(%x, %piece) {corner = [0], layouts = [#dense]} : (!t, !t) -> !t
  %1 = "layout.update"(%0, %piece) {corner = [0], layouts = [#dense]} : (!t, !t) -> !t
  return %1 : !t
}

// -----

// CHECK-LABEL: @not_donated
// CHECK:       %[[OWN:.*]] = "layout.copy"(%arg0) {{.*}}pinned
// CHECK-NEXT:  %[[FIRST:.*]] = "layout.update"(%[[OWN]],
// CHECK-NEXT:  "layout.update"(%[[FIRST]],
!t = tensor<8xi8>
#dense = #layout.memory<[8], [1], 0>
func.func @not_donated(%x: !t, %piece: !t) -> !t {
  %0 = "layout.update"(%x, %piece) {corner = [0], layouts = [#dense]} : (!t, !t) -> !t
  %1 = "layout.update"(%0, %piece) {corner = [0], layouts = [#dense]} : (!t, !t) -> !t
  return %1 : !t
}

// -----

// CHECK-LABEL: @read_for_another_result
// CHECK:       "layout.copy"(%arg0) {{.*}}pinned
!t = tensor<8xi8>
#dense = #layout.memory<[8], [1], 0>
func.func @read_for_another_result(%x: !t {ongrain.donated}) -> (!t, !t) {
  %piece = arith.muli %x, %x : !t
  %0 = "layout.update"(%x, %piece) {corner = [0], layouts = [#dense]} : (!t, !t) -> !t
  return %0, %piece : !t, !t
}

// -----

// Only the last of two updates of one tensor may have it.
// CHECK-LABEL: @updated_twice
// CHECK:       %[[OWN:.*]] = "layout.copy"(%arg0) {{.*}}pinned
// CHECK-NEXT:  "layout.update"(%[[OWN]],
// CHECK:       "layout.update"(%arg0,
!t = tensor<8xi8>
#dense = #layout.memory<[8], [1], 0>
func.func @updated_twice(%x: !t {ongrain.donated}, %piece: !t) -> !t {
  %0 = "layout.update"(%x, %piece) {corner = [0], layouts = [#dense]} : (!t, !t) -> !t
  %1 = "layout.update"(%x, %0) {corner = [0], layouts = [#dense]} : (!t, !t) -> !t
  return %1 : !t
}
