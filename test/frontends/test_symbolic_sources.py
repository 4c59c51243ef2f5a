"""MLIR sources whose sizes are written `?`, each compiled once and run at many sizes."""

import numpy as np
import pytest

import ongrain
from ongrain import Dim
from ongrain.errors import StaticSizeError

SIZES = [(0, 3), (3, 0), (1, 1), (15, 16), (17, 8), (31, 257), (1301, 5)]


def counting(*shape, dtype=np.float32):
    return (np.arange(np.prod(shape)) % 251 - 100).reshape(shape).astype(dtype)


def check(source, arguments, expected, sizes=SIZES, **options):
    program = ongrain.compile(source, target="cpu", **options)
    for a, b in sizes:
        given = arguments(a, b)
        wanted = expected(*given)
        found = program(*given)
        for got, want in zip(
            *(x if type(x) is tuple else (x,) for x in (found, wanted)), strict=True
        ):
            np.testing.assert_array_equal(got, want, strict=True)
    return program


def test_stablehlo_ties_the_sizes_that_its_ops_need_equal():
    source = """
    func.func @main(%x: tensor<?x?xf32>, %y: tensor<?x?xf32>)
        -> (tensor<?x?xf32>, tensor<?x?xf32>) {
      %t = stablehlo.transpose %y, dims = [1, 0] : (tensor<?x?xf32>) -> tensor<?x?xf32>
      %s = stablehlo.add %x, %t : tensor<?x?xf32>
      %r = stablehlo.reverse %s, dims = [1] : tensor<?x?xf32>
      %c = stablehlo.concatenate %r, %x, dim = 0
        : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
      %d = stablehlo.dot %x, %y : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
      return %c, %d : tensor<?x?xf32>, tensor<?x?xf32>
    }"""
    program = check(
        source,
        lambda a, b: (counting(a, b), counting(b, a)),
        lambda x, y: (np.concatenate([(x + y.T)[:, ::-1], x]), x @ y),
    )
    rows, columns = Dim("x_0"), Dim("x_1")
    assert [each.shape for each in program.inputs] == [(rows, columns), (columns, rows)]
    with pytest.raises(ongrain.RunError):
        program(counting(2, 3), counting(2, 3))


def test_stablehlo_computes_shapes_with_the_shape_dialect():
    source = """
    func.func @main(%x: tensor<?x?xui8>, %row: tensor<?xui8>) -> tensor<?x?xui8> {
      %shape = shape.shape_of %x : tensor<?x?xui8> -> tensor<2xindex>
      %all = stablehlo.dynamic_broadcast_in_dim %row, %shape, dims = [1]
        : (tensor<?xui8>, tensor<2xindex>) -> tensor<?x?xui8>
      %most = stablehlo.maximum %x, %all : tensor<?x?xui8>
      %fill = stablehlo.constant dense<200> : tensor<ui8>
      %padded = stablehlo.pad %most, %fill, low = [1, 0], high = [0, 2], interior = [0, 1]
        : (tensor<?x?xui8>, tensor<ui8>) -> tensor<?x?xui8>
      return %padded : tensor<?x?xui8>
    }"""

    def expected(x, row):
        padded = np.full((len(x) + 1, max(2 * len(row) - 1, 0) + 2), 200, np.uint8)
        padded[1:, :-2:2] = np.maximum(x, row)
        return padded

    check(source, lambda a, b: (counting(a, b, dtype="u1"), counting(b, dtype="u1")), expected)


def test_stablehlo_passes_tuples():
    source = """
    !pair = tuple<tensor<?xf32>, tensor<?x2xf32>>
    func.func @main(%pair: !pair) -> tuple<tensor<?xf32>> {
      %x = stablehlo.get_tuple_element %pair[0] : (!pair) -> tensor<?xf32>
      %y = stablehlo.negate %x : tensor<?xf32>
      %result = stablehlo.tuple %y : tuple<tensor<?xf32>>
      return %result : tuple<tensor<?xf32>>
    }"""
    check(source, lambda a, b: (counting(a), counting(b, 2)), lambda x, _: -x)


def test_chlo_broadcasts_and_special_functions():
    source = """
    func.func @main(%x: tensor<?x?xf32>, %row: tensor<?xf32>)
        -> (tensor<?x?xf32>, tensor<?x?xi1>) {
      %sum = chlo.broadcast_add %x, %row : (tensor<?x?xf32>, tensor<?xf32>) -> tensor<?x?xf32>
      %up = chlo.next_after %sum, %x : tensor<?x?xf32>, tensor<?x?xf32> -> tensor<?x?xf32>
      %less = chlo.broadcast_compare %row, %x
        {comparison_direction = #chlo<comparison_direction LT>}
        : (tensor<?xf32>, tensor<?x?xf32>) -> tensor<?x?xi1>
      return %up, %less : tensor<?x?xf32>, tensor<?x?xi1>
    }"""
    check(
        source,
        lambda a, b: (counting(a, b), counting(b)),
        lambda x, row: (np.nextafter(x + row, x), row < x),
    )


RUNNING_TOTALS = """
func.func @main(%x: tensor<?x?xi32>) -> tensor<?x?xi32> {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x?xi32>
  %first = tensor.empty(%rows) : tensor<?xi32>
  %totals:2 = tm_tensor.scan dimension(1) inclusive(true)
    ins(%x : tensor<?x?xi32>) outs(%x, %first : tensor<?x?xi32>, tensor<?xi32>) {
    ^bb0(%a: i32, %b: i32):
      %sum = arith.addi %a, %b : i32
      tm_tensor.yield %sum : i32
  } -> tensor<?x?xi32>, tensor<?xi32>
  return %totals#0 : tensor<?x?xi32>
}"""


@pytest.mark.slow
def test_running_totals_at_the_edges_of_every_level():
    lengths = [0, 1, 15, 16, 17, 1023, 1024, 1025, 1041, 4097, 100_003]
    check(
        RUNNING_TOTALS,
        lambda a, b: (counting(a, b, dtype="i4"),),
        lambda x: x.cumsum(1, np.int32),
        [(0, 5), *((3, n) for n in lengths)],
    )


@pytest.mark.parametrize("most", [300, 1040])
def test_running_totals_whose_second_level_is_one_block(most):
    """Only one of the two open sizes is given a Dim."""
    check(
        RUNNING_TOTALS,
        lambda a, b: (counting(a, b, dtype="i4"),),
        lambda x: x.cumsum(1, np.int32),
        [(3, 0), (3, 17), (2, most)],
        dynamic_shapes={0: {1: Dim("n", max=most)}},
    )


def test_linalg_with_slices_and_reshapes():
    source = """
    func.func @main(%x: tensor<?x?xf32>, %y: tensor<?x4xf32>) -> (tensor<?xf32>, tensor<?x?xf32>) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %zero = arith.constant 0.0 : f32
      %rows = tensor.dim %x, %c0 : tensor<?x?xf32>
      %columns = tensor.dim %x, %c1 : tensor<?x?xf32>
      %empty = tensor.empty(%rows) : tensor<?x4xf32>
      %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x4xf32>) -> tensor<?x4xf32>
      %product = linalg.matmul ins(%x, %y : tensor<?x?xf32>, tensor<?x4xf32>)
        outs(%zeros : tensor<?x4xf32>) -> tensor<?x4xf32>
      %flat = tensor.collapse_shape %product [[0, 1]] : tensor<?x4xf32> into tensor<?xf32>
      %half = affine.apply affine_map<()[n] -> (n floordiv 2)>()[%columns]
      %odd = tensor.extract_slice %x[0, 1] [%rows, %half] [1, 2]
        : tensor<?x?xf32> to tensor<?x?xf32>
      return %flat, %odd : tensor<?xf32>, tensor<?x?xf32>
    }"""
    check(
        source,
        lambda a, b: (counting(a, b), counting(b, 4)),
        lambda x, y: ((x @ y).ravel(), x[:, 1::2]),
        output_layouts=[None, (0, 1)],
    )


def test_tosa_takes_two_dynamic_extents_to_be_equal():
    source = """
    func.func @main(%x: tensor<?x?xf32>, %row: tensor<1x?xf32>)
        -> (tensor<?x?xf32>, tensor<?x1xf32>) {
      %sum = tosa.add %x, %row : (tensor<?x?xf32>, tensor<1x?xf32>) -> tensor<?x?xf32>
      %both = tosa.concat %sum, %x {axis = 1 : i32}
        : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
      %turned = tosa.transpose %both {perms = array<i32: 1, 0>}
        : (tensor<?x?xf32>) -> tensor<?x?xf32>
      %totals = tosa.reduce_sum %sum {axis = 1 : i32} : (tensor<?x?xf32>) -> tensor<?x1xf32>
      return %turned, %totals : tensor<?x?xf32>, tensor<?x1xf32>
    }"""
    program = check(
        source,
        lambda a, b: (counting(a, b), counting(1, b)),
        lambda x, row: (np.hstack([x + row, x]).T, (x + row).sum(1, keepdims=True)),
    )
    assert program.inputs[1].shape == (1, Dim("x_1"))


def test_tosa_tiles_and_pools_a_symbolic_image():
    source = """
    func.func @main(%x: tensor<1x?x?x1xf32>) -> tensor<1x?x?x1xf32> {
      %times = tosa.const_shape {values = dense<[1, 2, 3, 1]> : tensor<4xindex>}
        : () -> !tosa.shape<4>
      %tiled = tosa.tile %x, %times : (tensor<1x?x?x1xf32>, !tosa.shape<4>) -> tensor<1x?x?x1xf32>
      %most = tosa.max_pool2d %tiled
        {kernel = array<i64: 2, 1>, stride = array<i64: 2, 1>, pad = array<i64: 0, 0, 0, 0>}
        : (tensor<1x?x?x1xf32>) -> tensor<1x?x?x1xf32>
      return %most : tensor<1x?x?x1xf32>
    }"""

    def expected(x):
        tiled = np.tile(x, (1, 2, 3, 1))
        return np.maximum(tiled[:, ::2], tiled[:, 1::2])

    check(source, lambda a, b: (counting(1, a, b, 1),), expected)


def test_a_call_whose_windows_or_slices_would_leave_their_tensor_is_refused():
    source = """
    func.func @main(%x: tensor<?xf32>, %taps: tensor<3xf32>, %sums: tensor<?xf32>)
        -> (tensor<?xf32>, tensor<2xf32>) {
      %r = linalg.conv_1d ins(%x, %taps : tensor<?xf32>, tensor<3xf32>)
        outs(%sums : tensor<?xf32>) -> tensor<?xf32>
      %part = tensor.extract_slice %sums[1] [2] [1] : tensor<?xf32> to tensor<2xf32>
      return %r, %part : tensor<?xf32>, tensor<2xf32>
    }"""
    program = check(
        source,
        lambda a, b: (counting(a), counting(3), counting(b)),
        lambda x, taps, sums: (sums + np.correlate(x, taps)[: len(sums)], sums[1:3]),
        [(5, 3), (40, 17)],
    )
    for inputs, sums in (6, 5), (9, 2):
        with pytest.raises(ongrain.RunError):
            program(counting(inputs), counting(3), counting(sums))


def test_a_donated_cache_takes_a_symbolic_piece_in_place():
    source = """
    func.func @main(%cache: tensor<?x4096x8xf32>, %new: tensor<?x?x8xf32>, %at: tensor<i32>)
        -> (tensor<?x4096x8xf32>, tensor<?x8xf32>) {
      %0 = stablehlo.constant dense<0> : tensor<i32>
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %next = stablehlo.dynamic_update_slice %cache, %new, %0, %at, %0
        : (tensor<?x4096x8xf32>, tensor<?x?x8xf32>, tensor<i32>, tensor<i32>, tensor<i32>)
        -> tensor<?x4096x8xf32>
      %total = stablehlo.reduce(%next init: %zero) applies stablehlo.add across dimensions = [1]
        : (tensor<?x4096x8xf32>, tensor<f32>) -> tensor<?x8xf32>
      return %next, %total : tensor<?x4096x8xf32>, tensor<?x8xf32>
    }"""
    program = ongrain.compile(source, target="cpu", donate=["cache"])
    for batch, length, at in (2, 1, 7), (1, 33, 4090), (3, 0, 5), (0, 4, 0), (1, 4096, -3):
        cache, new = counting(batch, 4096, 8), -counting(batch, length, 8)
        expected, start = cache.copy(), np.clip(at, 0, 4096 - length)
        expected[:, start : start + length] = new
        updated, total = program(cache, new, np.array(at, np.int32))
        np.testing.assert_array_equal(updated, expected)
        np.testing.assert_array_equal(cache, expected)
        np.testing.assert_array_equal(total, expected.sum(1))


def test_a_loop_of_scf_carries_a_symbolic_tensor():
    source = """
    func.func @main(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %columns = tensor.dim %x, %c1 : tensor<?x?xf32>
      %negated = arith.negf %x : tensor<?x?xf32>
      %last = scf.for %i = %c0 to %columns step %c1 iter_args(%state = %x) -> tensor<?x?xf32> {
        %next = arith.addf %state, %negated : tensor<?x?xf32>
        scf.yield %next : tensor<?x?xf32>
      }
      return %last : tensor<?x?xf32>
    }"""
    check(source, lambda a, b: (counting(a, b),), lambda x: x - x.shape[1] * x)


SORT = """
func.func @main(%x: tensor<?x?xi32>) -> tensor<?x?xi32> {
  %sorted = "stablehlo.sort"(%x) ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %less = stablehlo.compare LT, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %less : tensor<i1>
  }) {dimension = 1 : i64} : (tensor<?x?xi32>) -> tensor<?x?xi32>
  return %sorted : tensor<?x?xi32>
}"""


def test_a_sort_along_a_symbolic_axis():
    lengths = [0, 1, 15, 16, 17, 32, 33, 257, 5003]
    sizes = [(0, 40), *((3, n) for n in lengths)]
    check(SORT, lambda a, b: (counting(a, b, dtype="i4") * 37 % 101,), np.sort, sizes)


def test_an_op_that_needs_a_static_size_says_which():
    source = """
    func.func @main(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
      %z = stablehlo.fft %x, type = RFFT, length = [4]
        : (tensor<?x?xf32>) -> tensor<?x?xcomplex<f32>>
      %r = stablehlo.real %z : (tensor<?x?xcomplex<f32>>) -> tensor<?x?xf32>
      return %r : tensor<?x?xf32>
    }"""
    with pytest.raises(StaticSizeError, match=r":3:.*stablehlo.fft needs a static size") as caught:
        ongrain.compile(source, target="cpu")
    assert list(caught.value.symbols) == ["x_1"]
    check(
        source,
        lambda a, _: (counting(a, 4),),
        lambda x: np.fft.rfft(x).real,
        example_inputs=[counting(5, 4)],
        dynamic_shapes={"x": {0: Dim("rows")}},
    )
