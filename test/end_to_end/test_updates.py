"""Slices and updates at a run-time position, and the memory that they touch."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain

from . import operations as ops
from .graph import Graph

ZERO = ops.constant(np.array(0, np.int32))


def counting(*shape, dtype=np.float32, first=0):
    return ops.argument(((np.arange(np.prod(shape)) + first) % 2039).astype(dtype).reshape(shape))


def position(number, dtype=np.int32):
    return ops.argument(np.array(number, dtype))


def check(run, graph):
    arrays = graph.arrays()
    assert graph.mismatch(run(graph.text(), *arrays, **graph.options()), arrays) is None


def counters(graph):
    program = ongrain.compile(graph.text(), target="cuda", **graph.options())
    assert program.report.temp_bytes == 0
    return program.simulate(*graph.arrays(), blocks=16).kernels


def wrapped(start, extent):
    """As JAX writes every index: a negative one counts from the end."""
    from_end = ops.elementwise("add", start, ops.constant(np.array(extent, np.int32)))
    return ops.select(ops.compare("LT", start, ZERO), from_end, start)


@pytest.mark.parametrize("fusion", ["tiled", "block", "blind", "off"])
def test_attention_reads_two_caches_after_appends(run, fusion):
    keys, values = counting(2, 24, 8, dtype=np.int32), counting(2, 24, 8, dtype=np.int32, first=5)
    key, value = counting(2, 3, 8, dtype=np.int32, first=9), counting(3, 2, 8, dtype=np.int32)
    query, at = counting(2, 8, dtype=np.int32), position(7)
    new_keys = ops.dynamic_update_slice(keys, ops.elementwise("negate", key), [ZERO, at, ZERO])
    new_keys = ops.dynamic_update_slice(new_keys, key, [ZERO] * 3)
    new_values = ops.dynamic_update_slice(values, ops.transpose(value, [1, 0, 2]), [ZERO, at, ZERO])
    scores = ops.dot_general(new_keys, query, [0, 1, 2], [0, 2], [0], [2])
    mixed = ops.dot_general(scores, new_values, [0, 1], [0, 1, 2], [0], [1])
    arguments = keys, values, key, value, query, at
    check(run, Graph(arguments, (mixed, new_values, new_keys), fusion, donate=(keys, values)))


@pytest.mark.parametrize("donated", [False, True])
@pytest.mark.parametrize(
    ("starts", "dtype"), [((-9, 2**31 - 1), "i4"), ((255, 1), "u1"), ((2**64 - 1, 0), "u8")]
)
def test_starts_are_clamped(run, starts, dtype, donated):
    x, piece, corner = (
        counting(7, 9),
        counting(2, 3, first=99),
        [position(n, dtype) for n in starts],
    )
    updated = ops.dynamic_update_slice(x, piece, corner)
    results = updated, ops.dynamic_slice(updated, corner, [3, 4])
    check(run, Graph((x, piece, *corner), results, donate=(x,) * donated))


def test_an_old_version_that_is_read_survives(run):
    x, piece, at = counting(40, 8), counting(3, 8, first=999), position(5)
    first = ops.dynamic_update_slice(x, piece, [at, ZERO])
    second = ops.dynamic_update_slice(first, ops.slice_of(x, [(4, 7, 1), (0, 8, 1)]), [ZERO, ZERO])
    check(run, Graph((x, piece, at), (second, ops.reverse(first, [0])), donate=(x,)))


def test_a_reduction_may_be_the_piece_or_the_position(run):
    x, rows = counting(9, 64, dtype=np.int32), counting(4096, 64, dtype=np.int32)
    lengths = ops.argument(np.int32([1, 0, 2, 1]))
    sums = ops.reshape(ops.reduce("add", rows, [0]), [1, 64])
    updated = ops.dynamic_update_slice(x, sums, [ops.reduce("add", lengths, [0]), ZERO])
    check(run, Graph((x, rows, lengths), (updated,), donate=(x,)))


def test_an_insert_that_drops_a_dimension(run):
    source = """func.func @main(%x: tensor<5x3x4xi32>, %row: tensor<5x4xi32>) -> tensor<5x3x4xi32> {
      %0 = tensor.insert_slice %row into %x[0, 1, 0] [5, 1, 4] [1, 1, 1]
        : tensor<5x4xi32> into tensor<5x3x4xi32>
      return %0 : tensor<5x3x4xi32>
    }"""
    x, row = np.arange(60, dtype="i4").reshape(5, 3, 4), -np.arange(20, dtype="i4").reshape(5, 4)
    expected = x.copy()
    expected[:, 1] = row
    assert_array_equal(run(source, x, row, donate=[0])[0], expected)


@pytest.mark.parametrize("known", [False, True])
def test_an_append_is_one_launch_that_touches_only_the_new_rows(known):
    caches = [counting(2, 8, 512, 128, dtype=np.float16) for _ in range(2)]
    new, at = counting(2, 8, 4, 128, dtype=np.float16), position(77)
    start = ops.constant(at.array()) if known else wrapped(at, 512)
    pieces = [ops.elementwise(name, new) for name in ("negate", "abs")]
    results = [
        ops.dynamic_update_slice(cache, piece, [at, ZERO, start, ZERO])
        for cache, piece in zip(caches, pieces, strict=True)
    ]
    [kernel] = counters(Graph((*caches, new, at), tuple(results), donate=tuple(caches)))
    assert kernel.dram_bytes <= 1.05 * 3 * new.array().nbytes
    assert kernel.on_grain() and kernel.bytes_per_lane > 12  # The start is loaded as 4 bytes.


def test_an_update_that_is_not_donated_is_one_pass():
    cache, new, at = counting(16, 512, 64), counting(16, 1, 64), position(77)
    piece, corner = ops.elementwise("negate", new), [ZERO, wrapped(at, 512), ZERO]
    [kernel] = counters(Graph((cache, new, at), (ops.dynamic_update_slice(cache, piece, corner),)))
    assert kernel.dram_bytes <= 1.05 * 2 * cache.array().nbytes
    assert kernel.on_grain() and kernel.bytes_per_lane > 12


@pytest.mark.parametrize(("axis", "scale", "width"), [(0, 1, 12), (1, 8, 12), (1, 1, 4)])
def test_a_dynamic_slice_is_as_wide_as_its_alignment_allows(axis, scale, width):
    x, at, sizes = counting(1024, 1024), position(13), [1024, 1024]
    corner, sizes[axis] = [at, at], 512
    corner[axis] = ops.elementwise("multiply", at, ops.constant(np.array(scale, np.int32)))
    [kernel] = counters(Graph((x, at), (ops.dynamic_slice(x, corner, sizes),)))
    assert kernel.on_grain() and kernel.bytes_per_lane >= width


def test_seven_elements_that_one_thread_reads_are_not_read_as_eight(run):
    x, first, row = counting(131, 7, 32), counting(128, 7, 32, first=9), counting(7, first=5)
    at, ignored = position(4), position(1, np.uint64)
    corner = [*(ops.constant(np.array(n, np.uint64)) for n in (3, 0)), ignored]
    once = ops.dynamic_update_slice(x, first, corner)
    twice = ops.dynamic_update_slice(once, ops.broadcast(row, [131, 7, 9], [1]), [ZERO, ZERO, at])
    check(run, Graph((x, first, row, at, ignored), (twice,)))


def test_an_update_of_a_column_is_named_as_an_exception():
    x, column, at = counting(500, 64), counting(500, 1), position(3)
    graph = Graph((x, column, at), (ops.dynamic_update_slice(x, column, [ZERO, at]),), donate=(x,))
    [kernel] = ongrain.compile(graph.text(), target="cuda", **graph.options()).report.kernels
    assert kernel.exceptions == ["an update skips bytes of result 'result0'"]
    assert kernel.bytes == 2 * 500 * 4 + 4


def test_a_slice_of_a_concat_is_read_from_memory_only_where_data_picks_the_piece(run):
    x, y, at = counting(6, 40), counting(6, 24, first=500), position(3)
    whole = ops.concatenate([ops.elementwise("negate", x), ops.iota([6, 5], x.dtype, 0), y], 1)
    for sizes in [2, 69], [6, 50]:
        check(run, Graph((x, y, at), (ops.dynamic_slice(whole, [at, at], sizes),)))
