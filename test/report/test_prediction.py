"""The compiler's prediction, against what the simulator counts when it runs the PTX."""

import numpy as np
import pytest

import ongrain
from ongrain.benchmarks.workloads import WORKLOADS

from ..end_to_end.generator import random_graph

MEMORY = "global_bytes", "global_requests", "dram_bytes", "shared_wavefronts", "bank_conflicts"
MEMORY += "load_efficiency", "store_efficiency", "dram_efficiency"
QUICK = "mixed_layout_add", "odd_transpose", "detector_heads", "cast_transpose_amax", "bottleneck"


def slow_but(cases, quick):
    return [pytest.param(case, marks=[pytest.mark.slow] * (case not in quick)) for case in cases]


def compare(program, blocks):
    """Each launch's prediction and counters, unless data decides its addresses."""
    arrays = [np.ones(spec.shape, spec.dtype) for spec in program.inputs]
    counted = program.simulate(*arrays, blocks=blocks).kernels
    pairs = zip(program.report.kernels, counted, strict=True)
    return [(kernel.predicted, counters) for kernel, counters in pairs if kernel.predicted]


def misses(predicted, counted):
    """Conflicts are the wavefronts that were wasted, so they are held to a tenth of all those."""
    scales = {name: getattr(counted, name) for name in MEMORY}
    scales["bank_conflicts"] = counted.shared_wavefronts
    figures = {name: (getattr(predicted, name), getattr(counted, name)) for name in MEMORY}
    return {name: (a, b) for name, (a, b) in figures.items() if abs(a - b) > 0.1 * scales[name]}


@pytest.mark.parametrize("name", slow_but(WORKLOADS, QUICK))
def test_workloads_are_predicted_within_a_tenth(name):
    program = ongrain.compile(WORKLOADS[name].path, target="cuda")
    # The simulator's own sample must be large enough to get the share of each stage right.
    pairs = compare(program, blocks=128 if WORKLOADS[name].group == "contraction" else 1024)
    assert len(pairs) == len(program.kernels)
    for predicted, counted in pairs:
        assert misses(predicted, counted) == {}
        assert 0.4 < predicted.instructions / counted.instructions < 2.5  # It is only rough.


@pytest.mark.parametrize(("fusion", "on_grain"), [("tiled", True), ("blind", False)])
def test_the_verdict_agrees(fusion, on_grain):
    program = ongrain.compile(WORKLOADS["mixed_layout_add"].path, target="cuda", fusion=fusion)
    [(predicted, counted)] = compare(program, blocks=64)
    assert predicted.on_grain == counted.on_grain() == on_grain
    assert misses(predicted, counted) == {}


@pytest.mark.parametrize("number", slow_but(range(120), range(6)))
def test_random_graphs_are_predicted_within_a_tenth(number):
    graph = random_graph(number, large=True)
    program = ongrain.compile(graph.text(), target="cuda", **graph.options())
    for predicted, counted in compare(program, blocks=2048):
        assert misses(predicted, counted) == {}


def test_only_the_warp_that_stores_a_total_reads_the_partial_results():
    text = """func.func @main(%x: tensor<300x2048xf32>) -> tensor<300xf32> {
        %zero = stablehlo.constant dense<0.0> : tensor<f32>
        %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]
            : (tensor<300x2048xf32>, tensor<f32>) -> tensor<300xf32>
        return %0 : tensor<300xf32>
    }"""
    program = ongrain.compile(text, target="cuda")
    [kernel], [(predicted, counted)] = program.kernels, compare(program, blocks=300)
    warps_in_a_row = kernel.block[0] // 32 * kernel.grid[0] // 300
    assert warps_in_a_row > 1
    # Each of a row's warps writes once, and one of them reads once.
    assert predicted.shared_wavefronts == counted.shared_wavefronts == 300 * (warps_in_a_row + 1)
    assert "ld.global.nc" in kernel.code and "volatile" not in kernel.code
