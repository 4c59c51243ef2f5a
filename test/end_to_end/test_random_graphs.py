"""Random graphs against NumPy. To shrink one that fails: `python fuzz.py NUMBER --shrink`."""

import numpy as np
import pytest

from . import operations as ops
from .fuzz import Failure, check_grain, shrink
from .generator import random_graph
from .graph import Graph

QUICK, ALL, LARGE = 100, 1000, 20


@pytest.mark.parametrize(
    "number",
    [*range(QUICK), *(pytest.param(n, marks=pytest.mark.slow) for n in range(QUICK, ALL))],
)
def test_random_graph(run, number):
    graph = random_graph(number)
    assert graph.mismatch(run(graph.text(), *graph.arrays(), **graph.options())) is None


@pytest.mark.parametrize(
    "number", [*range(30), *(pytest.param(n, marks=pytest.mark.slow) for n in range(30, 300))]
)
def test_random_cuts_joins_and_updates(run, number):
    graph = random_graph(number, memory=True)
    assert all(result.error is None for result in graph.results)
    arrays = graph.arrays()
    assert graph.mismatch(run(graph.text(), *arrays, **graph.options()), arrays) is None


@pytest.mark.slow
@pytest.mark.parametrize("number", range(LARGE))
def test_large_random_graph(run, number):
    graph = random_graph(number, large=True)
    assert graph.mismatch(run(graph.text(), *graph.arrays(), **graph.options())) is None


OFF_GRAIN = {
    283: "thin pieces of bytes in three directions share a tile, and load at 0.499",
    334: "a reduction's few transposed results are stored at 0.22",
}


@pytest.mark.parametrize(
    "number", [*range(15), *(pytest.param(n, marks=pytest.mark.slow) for n in range(15, 500))]
)
def test_large_random_graph_is_on_grain(number, request):
    if number in OFF_GRAIN:
        request.applymarker(pytest.mark.xfail(reason=OFF_GRAIN[number], strict=True))
    assert check_grain(random_graph(number, large=True), "cuda") is None


def test_an_exact_sum_has_no_tolerance():
    total = ops.reduce("add", ops.argument(np.arange(1000, dtype=np.float32)), [0])
    right = np.float32(499_500)
    assert total.mismatch(right) is None
    assert total.mismatch(np.nextafter(right, np.float32(0)))


def test_a_rounded_result_may_be_off_by_a_few_ulps_only():
    power = ops.elementwise("exponential", ops.argument(np.float32([1])))
    ulp = np.spacing(np.float32([np.e]))
    assert power.mismatch(np.e + 2 * ulp) is None
    assert power.mismatch(np.e + 10 * ulp)
    assert power.mismatch(np.float32([np.nan]))


def test_a_graph_shrinks_to_the_op_at_fault():
    x = ops.argument(np.arange(6, dtype=np.int8).reshape(2, 3))
    y = ops.reshape(ops.reverse(ops.transpose(x, [1, 0]), [0]), [6])
    failure = Failure("wrong", "")
    graph = Graph((x,), (x, y), fusion="off", donate=(x,))
    graph, _ = shrink(graph, failure, lambda each: "reverse" in each.text() and failure)
    assert graph.text().count("stablehlo.") == 1
    assert graph.options() == {"fusion": "tiled"}
    assert [array.tolist() for array in graph.arrays()] == [[[0, 3], [1, 4], [2, 5]]]
