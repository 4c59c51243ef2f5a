"""Which results take a donated argument's memory, and that the others leave it alone."""

import numpy as np
import pytest

import ongrain

from . import operations as ops
from .graph import Graph
from .test_updates import check, counting
from .text import function


def written_inputs(graph, target):
    """The arguments that some kernel is given twice: to read, and to write."""
    program = ongrain.compile(graph.text(), target=target, **graph.options())
    inputs = [[b.position for b in k.buffers if b.space == "input"] for k in program.kernels]
    return sorted({n for each in inputs for n in each if each.count(n) > 1})


def shifted(x):
    return ops.pad(x, ops.constant(np.array(0, x.dtype)), [1, 0, 0], [-1, 0, 0], [0, 0, 0])


MOVES = {
    "transpose": lambda x: ops.transpose(x, [0, 2, 1]),
    "flip": lambda x: ops.reverse(x, [0]),
    "shift": shifted,
    "add to its transpose": lambda x: ops.elementwise("add", x, ops.transpose(x, [0, 2, 1])),
    "subtract its first": lambda x: ops.elementwise(
        "subtract",
        x,
        ops.broadcast(ops.slice_of(x, [(0, 1, 1), (0, 5, 1), (0, 5, 1)]), x.shape, [0, 1, 2]),
    ),
}


@pytest.mark.parametrize("move", MOVES)
def test_what_moves_elements_is_not_done_in_place(run, move):
    x = counting(8000, 5, 5)
    graph = Graph((x,), (MOVES[move](x),), donate=(x,))
    check(run, graph)
    assert written_inputs(graph, "cuda") == written_inputs(graph, "cpu") == []


def softmax(x):
    def spread(name, y):
        return ops.broadcast(ops.reduce(name, y, [1]), y.shape, [0])

    powers = ops.elementwise("exponential", ops.elementwise("subtract", x, spread("maximum", x)))
    return ops.elementwise("divide", powers, spread("add", powers))


@pytest.mark.parametrize("shape", [(300, 512), (256, 1000)])
def test_a_softmax_over_rows_is_done_in_place(run, shape):
    x = ops.argument((np.arange(np.prod(shape)) % 13).astype(np.float32).reshape(shape))
    graph = Graph((x,), (softmax(x),), donate=(x,))
    check(run, graph)
    assert written_inputs(graph, "cuda") == written_inputs(graph, "cpu") == [0]


def test_stages_side_by_side_each_work_in_place(run):
    x, y, step = counting(64, 96), counting(128, 33), ops.argument(np.float32(3))
    results = [ops.elementwise("add", v, ops.broadcast(step, v.shape, [])) for v in (y, x)]
    graph = Graph((x, y, step), tuple(results), donate=(x, y))
    check(run, graph)
    assert written_inputs(graph, "cuda") == written_inputs(graph, "cpu") == [0, 1]


def test_a_donor_that_a_table_reads_is_left_alone(run):
    xs = [counting(64, 64, first=n) for n in range(9)]
    turned = ops.concatenate([ops.reshape(ops.reverse(x, [0]), [64, 64, 1]) for x in xs], 2)
    graph = Graph(tuple(xs), (ops.reduce("maximum", turned, [2]),), donate=(xs[4],))
    check(run, graph)
    assert written_inputs(graph, "cuda") == written_inputs(graph, "cpu") == []


def test_a_result_that_is_joined_from_a_donors_halves(run):
    x = counting(128, 64)
    top, bottom = (ops.slice_of(x, [(n, n + 64, 1), (0, 64, 1)]) for n in (0, 64))
    swapped = ops.concatenate([ops.elementwise("negate", half) for half in (bottom, top)], 0)
    for fusion in "tiled", "off":
        check(run, Graph((x,), (swapped,), fusion, donate=(x,)))


def test_a_result_takes_a_donor_that_is_dead():
    x = counting(40, 40)
    total = ops.broadcast(ops.reduce("maximum", x, [0, 1]), x.shape, [])
    graph = Graph((x,), (total,), "off", donate=(x,))
    [array] = graph.arrays()
    assert ongrain.compile(graph.text(), target="cpu", **graph.options())(array) is array
    assert graph.mismatch([array]) is None


def test_a_result_that_several_launches_write(run):
    """One piece is a split reduction, which ends a launch later than the other."""
    rows, tail = counting(8192, 64, dtype=np.int32), counting(64, dtype=np.int32)
    whole = ops.concatenate([ops.reduce("add", rows, [0]), ops.elementwise("negate", tail)], 0)
    check(run, Graph((rows, tail), (whole,)))


def test_spare_threads_do_not_read_what_is_being_overwritten(run):
    """Eight elements leave most of a warp with second copies. The simulator would find the race."""
    body = """%zero = stablehlo.constant dense<0.0> : <>
      %sums = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]
        : (<2x4>, <>) -> <2>
      %y = stablehlo.broadcast_in_dim %sums, dims = [0] : (<2>) -> <2x4>
      return %y : <2x4>"""
    x = np.arange(8, dtype=np.float16).reshape(2, 4)
    [y] = run(function("%x: <2x4>", body, "f16"), x.copy(), donate=[0])
    np.testing.assert_array_equal(y, x.sum(1, keepdims=True).repeat(4, 1))
