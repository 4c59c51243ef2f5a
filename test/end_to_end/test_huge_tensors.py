"""Tensors of more than 2^31 elements. They are zeros but for a few, so little memory is touched."""

import numpy as np
import pytest

import ongrain
from ongrain.dialects.algebra.size import LARGEST, Symbol

from . import symbolic_operations as ops
from .symbolic_graph import SymbolicGraph, SymbolicValue
from .text import function

ROWS, COLUMNS = 65_600, 32_771
HUGE = f"<{ROWS}x{COLUMNS}>"
MARKS = {(0, 1): 1, (65_530, 2): 2, (65_599, 32_770): 4, (65_590, 32_768): 8, (32_795, 0): 16}
"""Just below and just above element 2^31 and at the far end."""


@pytest.fixture
def marked():
    x = np.zeros((ROWS, COLUMNS), np.int8)
    for place, mark in MARKS.items():
        x[place] = mark
    return x


def far_reads():
    body = f"""%slice = stablehlo.slice %x [65500:{ROWS}:10, 0:{COLUMNS}:2] : ({HUGE}) -> <10x16386>
      %turned = stablehlo.transpose %slice, dims = [1, 0] : (<10x16386>) -> <16386x10>
      %flat = stablehlo.reshape %x : ({HUGE}) -> <{ROWS * COLUMNS}>
      %picked = "stablehlo.gather"(%flat, %at) <{{slice_sizes = array<i64: 1>,
        dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0],
          index_vector_dim = 1>}}> : (<{ROWS * COLUMNS}>, tensor<5xi64>) -> <5>
      %row = stablehlo.dynamic_slice %x, %i, %i, sizes = [1, {COLUMNS}]
        : ({HUGE}, tensor<i32>, tensor<i32>) -> <1x{COLUMNS}>
      return %turned, %picked, %row : <16386x10>, <5>, <1x{COLUMNS}>"""
    return function(f"%x: {HUGE}, %at: tensor<5xi64>, %i: tensor<i32>", body, "i8")


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.slow)])
def test_far_elements_are_read(marked, target):
    at = np.int64([row * COLUMNS + column for row, column in MARKS])
    program, arrays = ongrain.compile(far_reads(), target=target), (marked, at, np.int32(ROWS - 1))
    turned, picked, row = program(*arrays) if target == "cpu" else program.simulate(*arrays).outputs
    np.testing.assert_array_equal(turned, marked[65_500::10, ::2].T)
    assert turned.sum() == 10 and picked.tolist() == list(MARKS.values())
    np.testing.assert_array_equal(row, marked[-1:])


def test_a_far_row_is_updated_in_place(marked):
    body = f"""%y = stablehlo.dynamic_update_slice %x, %row, %i, %i
        : ({HUGE}, <1x{COLUMNS}>, tensor<i32>, tensor<i32>) -> {HUGE}
      return %y : {HUGE}"""
    source = function(f"%x: {HUGE}, %row: <1x{COLUMNS}>, %i: tensor<i32>", body, "i8")
    row = np.arange(COLUMNS).astype(np.int8)[None]
    y = ongrain.compile(source, target="cpu", donate=[0])(marked, row, np.int32(65_591))
    assert np.shares_memory(y[:1], marked[:1])
    np.testing.assert_array_equal(y[65_591], row[0])
    assert (y[65_590].sum(), y[65_592].any()) == (8, False)


@pytest.mark.slow
def test_every_element_is_reduced(marked):
    body = f"""%zero = stablehlo.constant dense<0> : <>
      %rows = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]
        : ({HUGE}, <>) -> <{ROWS}>
      %all = stablehlo.reduce(%x init: %zero) applies stablehlo.or across dimensions = [0, 1]
        : ({HUGE}, <>) -> <>
      return %rows, %all : <{ROWS}>, <>"""
    rows, everything = ongrain.compile(function(f"%x: {HUGE}", body, "i8"), target="cpu")(marked)
    assert {row: rows[row] for row in rows.nonzero()[0]} == {r: n for (r, _), n in MARKS.items()}
    assert everything == sum(MARKS.values())


def transposition():
    body = f"""%y = stablehlo.transpose %x, dims = [1, 0] : ({HUGE}) -> <{COLUMNS}x{ROWS}>
      return %y : <{COLUMNS}x{ROWS}>"""
    return function(f"%x: {HUGE}", body, "i8")


@pytest.mark.slow
def test_every_element_is_transposed(marked):
    y = ongrain.compile(transposition(), target="cpu")(marked)
    assert {place: y[place[::-1]] for place in MARKS} == MARKS
    assert np.count_nonzero(y) == len(MARKS)


@pytest.mark.slow
def test_a_gpu_s_transpose_stays_within_its_buffers(marked):
    """The simulator faults on an address that has wrapped around, and samples the last block."""
    program = ongrain.compile(transposition(), target="cuda")
    [counters] = program.simulate(marked, blocks=61).kernels
    assert counters.global_bytes == pytest.approx(2 * marked.size, rel=0.05)


def of_any_shape(results_of):
    """Its hints are far from huge."""
    shape = tuple(Symbol(name, 100, LARGEST, 128).size for name in ("rows", "columns"))
    x = SymbolicValue(np.dtype("i1"), shape)
    return SymbolicGraph((x,), results_of(x, *shape)).text()


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.slow)])
def test_far_elements_of_a_symbolic_shape_are_read(marked, target):
    def far_parts(x, rows, columns):
        corner = ops.slice_of(x, [(rows - 100, rows, 10), (0, columns, 2)])
        by_columns = ops.reshape(ops.transpose(x, [1, 0]), [x.size])
        last = ops.slice_of(by_columns, [(x.size - 3 * rows, x.size, 1)])
        return ops.transpose(corner, [1, 0]), last

    program = ongrain.compile(of_any_shape(far_parts), target=target)
    turned, last = program(marked) if target == "cpu" else program.simulate(marked).outputs
    np.testing.assert_array_equal(turned, marked[65_500::10, ::2].T)
    np.testing.assert_array_equal(last, marked[:, -3:].T.ravel())
    assert (turned.sum(), last.sum()) == (10, 12)


@pytest.mark.slow
def test_a_gpu_s_symbolic_transpose_stays_within_its_buffers(marked):
    source = of_any_shape(lambda x, *_: (ops.transpose(x, [1, 0]),))
    [counters] = ongrain.compile(source, target="cuda").simulate(marked, blocks=61).kernels
    assert counters.global_bytes == pytest.approx(2 * marked.size, rel=0.05)
