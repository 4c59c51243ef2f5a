// RUN: ongrain-opt %s --split-input-file --update-in-place --mlir-print-local-scope | FileCheck %s

// A chain, with a start that data decides. The "auto" result takes the argument's layout.
// CHECK-LABEL: @chain
// CHECK-SAME:  -> (tensor<8x4xf32> {ongrain.layout = #layout.memory<[8, 4], [1, 8], 0 : i64>})
// CHECK:       tensor.from_elements
// CHECK:       "layout.update"({{.*}}) {corner = ["?", 0],
// CHECK:       "layout.update"({{.*}}) {corner = [5, 0],
func.func @chain(
    %x: tensor<8x4xf32> {ongrain.donated, ongrain.layout = #layout.memory<[8, 4], [1, 8], 0>},
    %rows: tensor<2x4xf32>, %at: tensor<index>
) -> (tensor<8x4xf32> {ongrain.layout = "auto"}) {
  %i = tensor.extract %at[] : tensor<index>
  %0 = tensor.insert_slice %rows into %x[%i, 0] [2, 4] [1, 1] : tensor<2x4xf32> into tensor<8x4xf32>
  %1 = tensor.insert_slice %rows into %0[5, 0] [2, 4] [1, 1] : tensor<2x4xf32> into tensor<8x4xf32>
  return %1 : tensor<8x4xf32>
}

// -----

// Each of these has one reason to stay as it is.
// CHECK-LABEL:   @not_in_place
// CHECK-NOT:     layout.update
// CHECK:         return
!t = tensor<8xi8>
!p = tensor<4xi8>
func.func @not_in_place(
    %piece: !p, %kept: !t, %read: !t {ongrain.donated}, %strided: !t {ongrain.donated},
    %spread: !t {ongrain.donated, ongrain.layout = #layout.memory<[8], [2], 0>},
    %repeats: !t {ongrain.donated, ongrain.layout = #layout.memory<[8], [0], 0>},
    %unsigned: !t {ongrain.donated, ongrain.unsigned}, %inner: !t {ongrain.donated},
    %covered: !t {ongrain.donated}
) -> (!t, !t, !t, !t, !t {ongrain.layout = "auto"}, !t, !t, !t) {
  %0 = tensor.insert_slice %piece into %kept[1] [4] [1] : !p into !t
  %1 = tensor.insert_slice %piece into %read[1] [4] [1] : !p into !t
  %2 = tensor.insert_slice %piece into %strided[1] [4] [2] : !p into !t
  %3 = tensor.insert_slice %piece into %spread[1] [4] [1] : !p into !t
  %4 = tensor.insert_slice %piece into %repeats[1] [4] [1] : !p into !t
  %5 = tensor.insert_slice %piece into %unsigned[1] [4] [1] : !p into !t
  %not_returned = tensor.insert_slice %piece into %inner[1] [4] [1] : !p into !t
  %6 = arith.addi %not_returned, %read : !t
  %half = tensor.insert_slice %piece into %covered[0] [4] [1] : !p into !t
  %7 = tensor.insert_slice %piece into %half[4] [4] [1] : !p into !t
  return %0, %1, %2, %3, %4, %5, %6, %7 : !t, !t, !t, !t, !t, !t, !t, !t
}
