"""The compiler's prediction, against what the simulator counts when it runs the PTX."""

import numpy as np
import pytest

import ongrain
from ongrain.benchmarks.workloads import WORKLOADS

from ..end_to_end.generator import random_graph

GLOBAL = "global_bytes", "global_requests", "dram_bytes"
GLOBAL += "load_efficiency", "store_efficiency", "dram_efficiency"
SHARED = "shared_wavefronts", "bank_conflicts"
QUICK = "mixed_layout_add", "odd_transpose", "detector_heads", "cast_transpose_amax", "bottleneck"
KNOWN_MISSES = {"llama_attention": "one kernel's shared wavefronts are overestimated"}


def marks(name):
    missed = [pytest.mark.xfail(reason=KNOWN_MISSES[name])] if name in KNOWN_MISSES else []
    return missed + [pytest.mark.slow] * (name not in QUICK)


def compare(program, blocks):
    """Each launch's prediction and counters, unless data decides its addresses."""
    arrays = [np.ones(spec.shape, spec.dtype) for spec in program.inputs]
    counted = program.simulate(*arrays, blocks=blocks).kernels
    pairs = zip(program.report.kernels, counted, strict=True)
    return [(kernel.predicted, counters) for kernel, counters in pairs if kernel.predicted]


def misses(predicted, counted, names):
    figures = {name: (getattr(predicted, name), getattr(counted, name)) for name in names}
    return {name: (a, b) for name, (a, b) in figures.items() if abs(a - b) > 0.1 * b}


@pytest.mark.parametrize("name", [pytest.param(name, marks=marks(name)) for name in WORKLOADS])
def test_workloads_are_predicted_within_a_tenth(name):
    program = ongrain.compile(WORKLOADS[name].path, target="cuda")
    # The simulator's own sample must be large enough to get the share of each stage right.
    pairs = compare(program, blocks=128 if WORKLOADS[name].group == "contraction" else 1024)
    assert len(pairs) == len(program.kernels)
    for predicted, counted in pairs:
        assert misses(predicted, counted, GLOBAL + SHARED) == {}
        assert 0.4 < predicted.instructions / counted.instructions < 2.5  # It is only rough.


@pytest.mark.parametrize(("fusion", "on_grain"), [("tiled", True), ("blind", False)])
def test_the_verdict_agrees(fusion, on_grain):
    program = ongrain.compile(WORKLOADS["mixed_layout_add"].path, target="cuda", fusion=fusion)
    [(predicted, counted)] = compare(program, blocks=64)
    assert predicted.on_grain == counted.on_grain() == on_grain
    assert misses(predicted, counted, GLOBAL + SHARED) == {}


@pytest.mark.parametrize("graphs", [6, pytest.param(60, marks=pytest.mark.slow)])
def test_random_graphs_are_mostly_predicted_within_a_tenth(graphs):
    """Not all are: LLVM drops loads whose values it finds unneeded, and moves others into branches.

    docs/report.md has the measured shares.
    """
    pairs = []
    for number in range(graphs):
        graph = random_graph(number, large=True)
        pairs += compare(ongrain.compile(graph.text(), target="cuda", **graph.options()), 2048)
    for names, share in (GLOBAL, 0.1), (SHARED, 0.2):
        missed = [miss for pair in pairs if (miss := misses(*pair, names))]
        assert len(missed) <= share * len(pairs), missed
