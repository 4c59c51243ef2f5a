"""Random graphs against NumPy. To shrink one that fails: `python fuzz.py NUMBER --shrink`."""

import pytest

from .generator import random_graph

QUICK, ALL = 100, 1000


@pytest.mark.parametrize(
    "number",
    [*range(QUICK), *(pytest.param(n, marks=pytest.mark.slow) for n in range(QUICK, ALL))],
)
def test_random_graph(run, number):
    graph = random_graph(number)
    assert graph.mismatch(run(graph.text(), *graph.arrays(), **graph.options())) is None
