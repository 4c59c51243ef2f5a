"""Accesses that go by aligned pieces: their values, their counters, and their registers."""

import itertools
import random
import re
from dataclasses import replace
from functools import partial, reduce
from math import prod

import numpy as np
import pytest

import ongrain
from ongrain.dialects.algebra.index import Index
from ongrain.dialects.algebra.index_map import dims_of
from ongrain.passes.gpu.schedule.products.cost import DotTiling
from ongrain.passes.gpu.tile import attempts, product_writer, retiling, routing
from ongrain.passes.gpu.tile.retiling import tiled_by_rows
from ongrain.passes.gpu.tile.thread_mapping import Distribution
from ongrain.passes.kernel_ir.rewrites.padded_k import paddings

from . import operations as ops
from .full_generator import full_graph
from .fuzz import check_counters, check_program, check_values
from .generator import random_graph
from .graph import Graph
from .layer_generator import layer
from .product_generator import products
from .symbolic_generator import symbolic_graph
from .test_donation import written_inputs

CHANNELS_FIRST, CHANNELS_LAST = ["bf01", "oi01", "bf01"], ["b01f", "01io", "b01f"]
MIXED = ["b01f", "oi01", "b01f"]


def numbered(dtype, *shape):
    """Floats stay small, so that their sums are exact."""
    period = 13 if np.dtype(dtype).kind == "f" else 251
    return ops.argument((np.arange(prod(shape)) % period).reshape(shape).astype(dtype))


def transposed(dtype, *shape):
    x = numbered(dtype, *shape)
    return Graph((x,), (ops.transpose(x, [*range(1, x.rank), 0]),))


def planes(dtype, step, rows, columns):
    x = numbered(dtype, step * rows, step * columns)
    ranges = [[(start, extent, step) for start in range(step)] for extent in x.shape]
    return Graph((x,), tuple(ops.slice_of(x, [a, b]) for a in ranges[0] for b in ranges[1]))


def shuffled_runs(dtype, rows, count, width):
    x = numbered(dtype, rows, count * width)
    starts = random.Random(count).sample(range(0, count * width, width), count)
    pieces = [ops.slice_of(x, [(0, rows, 1), (at, at + width, 1)]) for at in starts]
    return Graph((x,), (ops.concatenate(pieces, 1),))


def summed_columns(dtype, rows, count):
    x = numbered(dtype, rows, count)
    starts = random.Random(count).sample(range(count), count)
    columns = [ops.slice_of(x, [(0, rows, 1), (at, at + 1, 1)]) for at in starts]
    return Graph((x,), (reduce(partial(ops.elementwise, "add"), columns),))


def clamped(graph):
    [x] = graph.results
    least = ops.broadcast(ops.constant(np.array(131, x.dtype)), x.shape, [])
    return Graph(graph.arguments, (ops.elementwise("maximum", x, least),))


def convolved(dtype, labels, image, weights, groups=1, stride=1, padding=0):
    x, w = numbered(dtype, *image), numbered(dtype, *weights)
    geometry = [stride] * 2, [1, 1], [[padding] * 2] * 2
    return Graph((x, w), (ops.convolution(x, w, labels, groups, *geometry),))


def running_total(dtype, *shape):
    x = numbered(dtype, *shape)
    return Graph((x,), (ops.scan("add", x, x.rank - 1, is_reversed=False),))


def cropped(dtype, *shape):
    x = numbered(dtype, *shape)
    return Graph((x,), (ops.slice_of(x, [(0, shape[0], 1), (1, shape[1] - 1, 1)]),))


def permuted(dtype, shape, order):
    x = numbered(dtype, *shape)
    return Graph((x,), (ops.transpose(x, order),))


def reversed_axes(dtype, *shape):
    return permuted(dtype, shape, [*reversed(range(len(shape)))])


def rotations(dtype, a, b, c):
    x, y, z = (numbered(dtype, *shape) for shape in [(a, b, c), (c, a, b), (b, c, a)])
    terms = x, ops.transpose(y, [1, 2, 0]), ops.transpose(z, [2, 0, 1])
    return Graph((x, y, z), (reduce(partial(ops.elementwise, "add"), terms),))


def pooled(dtype, shape, window):
    x, ones = numbered(dtype, *shape), [1] * len(shape)
    padding = [[size // 2] * 2 for size in window]
    return Graph((x,), (ops.reduce_window("maximum", x, window, ones, ones, padding),))


def outer_products(dtype, count, rows, columns):
    x, y = numbered(dtype, count, rows), numbered(dtype, count, columns)
    return Graph((x, y), (ops.dot_general(x, y, [1, 0], [1, 2], [], [1]),))


def column_totals(dtype, rows, columns):
    x = numbered(dtype, rows, columns)
    return Graph((x,), (ops.reduce("add", x, [0]),))


MOVES = {
    "odd transpose of bytes": lambda: transposed("u1", 1021, 1543),
    "odd transpose of halves": lambda: transposed("f2", 509, 1031),
    "mosaic with odd rows": lambda: planes("u2", 2, 301, 509),
    "thin runs of bytes": lambda: shuffled_runs("u1", 4001, 50, 3),
    "crop of odd rows": lambda: cropped("u1", 701, 1003),
    "odd runs of bytes transposed": lambda: permuted("u1", [509, 64, 33], [1, 0, 2]),
}
LAYERS = {
    "stem": lambda: convolved("f2", CHANNELS_FIRST, (2, 3, 150, 150), (64, 3, 7, 7), 1, 2, 3),
    "patches": lambda: convolved("f2", CHANNELS_FIRST, (4, 3, 224, 224), (48, 3, 14, 14), 1, 14),
    "narrow groups": lambda: convolved(
        "f4", CHANNELS_LAST, (2, 55, 56, 24), (3, 3, 3, 24), 8, 1, 1
    ),
    "wide window": lambda: convolved("f8", CHANNELS_LAST, (1, 31, 33, 128), (7, 7, 1, 128), 128, 2),
    "thin runs": lambda: shuffled_runs("f4", 1009, 50, 3),
    "running total": lambda: running_total("f4", 401, 777),
    "running total of halves": lambda: running_total("f2", 401, 777),
    "sum of long rows' columns": lambda: summed_columns("i8", 1601, 85),
    "clamped transpose of bytes": lambda: clamped(transposed("u1", 1201, 777)),
    "small odd planes": lambda: convolved("f2", CHANNELS_FIRST, (99, 21, 13, 13), (12, 21, 1, 1)),
    "strided bytes": lambda: convolved(
        "i1", CHANNELS_FIRST, (4, 16, 112, 112), (24, 16, 3, 3), 1, 2
    ),
    "weights in another order": lambda: convolved(
        "f2", MIXED, (5, 56, 56, 16), (24, 16, 3, 3), 1, 1, 1
    ),
}
SLOW_LAYERS = {
    "sum of many columns of bytes": lambda: summed_columns("u1", 4201, 255),
    "sum of rows too long for a warp": lambda: summed_columns("f8", 601, 255),
    "small planes of bytes": lambda: convolved(
        "u1", CHANNELS_FIRST, (28, 4, 98, 98), (64, 4, 14, 14), 1, 14
    ),
    "odd channels of bytes": lambda: convolved(
        "i1", CHANNELS_LAST, (13, 64, 64, 21), (5, 5, 21, 3), 1, 2, 2
    ),
    "planes of 5 x 5": lambda: convolved("f2", CHANNELS_FIRST, (1338, 8, 7, 7), (5, 8, 3, 3)),
    "long filters in another order": lambda: convolved(
        "f2", MIXED, (37, 98, 98, 3), (64, 3, 14, 14), 1, 14
    ),
    "depthwise window of 5 x 5": lambda: convolved(
        "i4", CHANNELS_LAST, (42, 28, 28, 16), (5, 5, 1, 16), 16, 1, 2
    ),
    "depthwise window of 7 x 7 bytes": lambda: convolved(
        "i1", CHANNELS_FIRST, (87, 4, 55, 55), (4, 1, 7, 7), 4
    ),
    "pooling of three channels": lambda: pooled("i1", (683, 32, 32, 3), [1, 3, 3, 1]),
    "pooling of small planes": lambda: pooled("i1", (259, 48, 13, 13), [1, 1, 3, 3]),
    "one filter over small planes": lambda: convolved(
        "f8", MIXED, (1784, 7, 7, 3), (1, 3, 5, 5), 1, 2, 2
    ),
    "product whose K is 3": lambda: outer_products("u1", 3, 2098, 1000),
    "totals of a few odd columns": lambda: column_totals("u2", 35023, 15),
    "short odd axes reversed": lambda: reversed_axes("u1", 31, 509, 133),
    "four odd axes reversed": lambda: clamped(reversed_axes("u1", 5, 197, 49, 23)),
    "three directions of bytes": lambda: rotations("i1", 777, 5, 271),
    "thin runs of halves": lambda: layer(70413),
    "thin runs in rows of half words": lambda: layer(101032),
    "sum of 96 columns of words": lambda: summed_columns("i4", 5462, 96),
    "greatest of each column of bytes": lambda: layer(100479),
    "depthwise with two filters a channel": lambda: layer(100013),
    "narrow groups of small planes": lambda: convolved(
        "f4", CHANNELS_FIRST, (49, 32, 13, 13), (8, 4, 7, 7), 8, 2, 3
    ),
    "groups whose result is copied too": lambda: layer(90946),
    "one filter": lambda: convolved("f2", CHANNELS_LAST, (223, 28, 28, 3), (3, 3, 3, 1), 1, 1, 1),
    "one filter over five channels": lambda: layer(123493),
    "one strided filter over planes": lambda: layer(123353),
    "taps cut short by a loop": lambda: layer(90784),
    "sums stored under a guard": lambda: layer(110645),
    "three filters in a loop": lambda: layer(123059),
    "few steps of long integers": lambda: layer(122564),
    "one long step of doubles": lambda: layer(102541),
    "thin runs with a gap in each row": lambda: layer(120049),
    "arithmetic on rows of 150 bytes": lambda: layer(122521),
    "arithmetic on thin runs of 165 bytes": lambda: layer(131083),
    "idle lanes past a buffer's short end": lambda: layer(131114),
    "sum of the columns of many rows of bytes": lambda: layer(132126),
    "weights that follow the data": lambda: layer(132006),
    "planes that tiles cut across": lambda: layer(90179),
    "product of odd rows of bytes": lambda: layer(90939),
    "rows of 153 bytes transposed": lambda: transposed("u1", 27001, 153),
    "three odd axes of bytes reversed": lambda: reversed_axes("u1", 67, 509, 123),
}


@pytest.mark.parametrize(
    "name", [*MOVES, *LAYERS, *(pytest.param(x, marks=pytest.mark.slow) for x in SLOW_LAYERS)]
)
def test_it_is_right_and_on_grain_in_wide_requests_and_does_not_spill(name):
    graph = (MOVES | LAYERS | SLOW_LAYERS)[name]()
    program = ongrain.compile(graph.text(), target="cuda", cache=False, **graph.options())
    assert check_counters(program, graph) is None
    assert check_program(program, graph, "cuda") is None


def test_a_convolution_that_no_tile_puts_on_grain_reads_a_copy_and_so_does_its_twin():
    x, w = numbered("u1", 2, 32, 149, 149), numbered("u1", 3, 32, 7, 7)
    images = x, ops.argument(np.flip(Graph((x,), (x,)).arrays()[0]).copy())
    geometry = [2, 2], [1, 1], [[0, 0]] * 2
    results = tuple(ops.convolution(each, w, CHANNELS_FIRST, 1, *geometry) for each in images)
    graph = Graph((*images, w), results, constants=(w,), fusion="off")
    program = ongrain.compile(graph.text(), target="cuda", cache=False, **graph.options())
    copies = [kernel for kernel in program.report.kernels if "off grain" in kernel.reason]
    assert len(copies) == 2 and not any(kernel.misses for kernel in program.report.kernels)
    assert check_counters(program, graph) is None
    assert check_program(program, graph, "cuda") is None


@pytest.mark.slow
def test_three_directions_with_prime_extents_take_one_launch():
    graph = rotations("i4", 181, 191, 193)
    program = ongrain.compile(graph.text(), target="cuda", cache=False)
    [kernel], simulation = program.report.kernels, program.simulate(*graph.arrays())
    [counted], (x, y, z) = simulation.kernels, graph.arrays()
    assert np.array_equal(simulation.outputs[0], x + y.transpose(1, 2, 0) + z.transpose(2, 0, 1))
    assert counted.on_grain(0.7) and kernel.predicted.on_grain
    assert kernel.predicted.dram_bytes == pytest.approx(counted.dram_bytes, rel=0.03)
    assert check_counters(program, graph) is None


def test_a_small_grid_leaves_each_thread_all_the_registers():
    def bounds(rows):
        program = ongrain.compile(transposed("f4", rows, 512).text(), target="cuda", cache=False)
        return re.findall(r"\.(?:maxntid|minnctapersm) (\d+)", program.kernels[0].code)

    assert [bounds(1024), bounds(4096)] == [["256", "1"], ["256", "2"]]


@pytest.mark.parametrize("step", [8, 32, 64])
@pytest.mark.parametrize("extents", [(16, 3, 3), (5, 5, 21), (3, 12), (3, 7, 7), (7, 5, 2)])
def test_padding_keeps_each_point_of_k_once_and_in_order(extents, step):
    k = dims_of(extents)
    for padded in paddings(k, step):
        points = np.indices([dim.extent for dim in padded.dims])
        values = dict(zip(padded.dims, points, strict=True))
        is_real = np.all([x.evaluate(values) >= 0 for x in padded.conditions], axis=0)
        digits = [padded.old_dims.get(dim, Index.of(dim)).evaluate(values)[is_real] for dim in k]
        assert np.ravel_multi_index(digits, extents).tolist() == list(range(prod(extents)))


def test_a_donated_argument_is_still_overwritten_in_place():
    """Its load must not read the elements beside its own, which other threads are storing."""
    x, y = numbered("u2", 301, 401), numbered("u2", 401, 301)
    graph = Graph((x, y), (ops.elementwise("add", x, ops.transpose(y, [1, 0])),), donate=(x,))
    assert check_values(graph, "cuda") is None
    assert written_inputs(graph, "cuda") == [0]


@pytest.fixture(params=[way for way in Distribution if way is not Distribution.THIN])
def always_staged(request, monkeypatch):
    """Small graphs are never worth staging, but have far more kinds of edges."""

    def only_attempt(scheduled, *_):
        fits = request.param is not Distribution.BY_ROWS or all(
            tiled_by_rows(*x) for x in scheduled
        )
        return [attempts._Attempt(0, request.param if fits else Distribution.FLAT, stages=True)]

    monkeypatch.setattr(attempts, "_attempts", only_attempt)
    if request.param is not Distribution.PADDED:
        monkeypatch.setattr(routing, "_is_worth_staging", lambda *_: True)


@pytest.mark.parametrize(
    "number", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 200))]
)
@pytest.mark.parametrize("kind", [random_graph, full_graph])
def test_random_graph(always_staged, kind, number):
    assert check_values(kind(number), "cuda") is None


@pytest.mark.slow
@pytest.mark.parametrize("number", range(300, 340))
def test_random_graph_of_symbolic_sizes(always_staged, number):
    assert check_values(symbolic_graph(number), "cuda") is None


@pytest.mark.parametrize(
    "number", [*range(3), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 100))]
)
def test_random_products_by_their_last_resorts(monkeypatch, number):
    """Each also takes the last of the paddings of its K."""

    def search(trials):
        resort = min(1 + number % 2, len(trials._last_resorts))
        trials.write(attempt := attempts._Attempt(0, Distribution.PADDED, True, resort=resort))
        return attempt

    waste = itertools.count(1e9, -1)
    monkeypatch.setattr(attempts._Trials, "search", search)
    monkeypatch.setattr(product_writer, "_waste", lambda _: next(waste))
    assert check_values(products(number), "cuda") is None


@pytest.mark.parametrize(
    "number", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 40))]
)
@pytest.mark.parametrize("kind", [random_graph, full_graph])
def test_random_graph_in_turns(monkeypatch, kind, number):
    """Its tiles are made small, so that there are several."""

    def search(trials):
        way = [Distribution.FLAT, Distribution.THIN, Distribution.PADDED][number % 3]
        trials.write(attempt := attempts._Attempt(0, way, number % 2 == 0, widenings=2))
        return attempt

    def in_turns(stage, tiling):
        if not isinstance(tiling, DotTiling):
            tiling = replace(tiling, tile=retiling._half_of(stage, tiling.tile))
        return retiling.with_more_turns(stage, tiling)

    monkeypatch.setattr(attempts._Trials, "search", search)
    monkeypatch.setattr(attempts, "with_more_turns", in_turns)
    assert check_values(kind(number), "cuda") is None
