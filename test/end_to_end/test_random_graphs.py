"""Random graphs against their references. To shrink one: `fuzz.py NUMBER --kind KIND --shrink`."""

import ctypes
import json
import os

import numpy as np
import pytest

import ongrain

from . import fuzz
from . import operations as ops
from .fences import fenced_bytes
from .full_generator import full_graph
from .fuzz import Failure, check_grain, check_interpreter, check_layer, check_values, shrink
from .generator import MIB, random_graph
from .graph import Graph
from .layer_generator import layer
from .nest_generator import nests
from .network_generator import network
from .symbolic_generator import symbolic_graph

QUICK, ALL, LARGE = 40, 1000, 20


@pytest.mark.parametrize(
    ("kind", "number"),
    [*((full_graph, n) for n in range(QUICK)), *((network, n) for n in range(5))],
)
@pytest.mark.sweep
def test_random_graph_of_any_ops(run, kind, number):
    graph = kind(number)
    arrays = graph.arrays()
    assert graph.mismatch(run(graph.text(), *arrays, **graph.options()), arrays) is None


@pytest.mark.parametrize("kind", [full_graph, random_graph])
def test_the_expected_values_are_the_interpreter_s(kind):
    assert not any(check_interpreter(kind(number), None) for number in range(QUICK))


@pytest.mark.parametrize(
    "number",
    [*range(QUICK), *(pytest.param(n, marks=pytest.mark.slow) for n in range(QUICK, ALL))],
)
@pytest.mark.sweep
def test_random_graph(run, number):
    graph = random_graph(number)
    assert graph.mismatch(run(graph.text(), *graph.arrays(), **graph.options())) is None


@pytest.mark.parametrize(
    "number", [*range(30), *(pytest.param(n, marks=pytest.mark.slow) for n in range(30, 300))]
)
@pytest.mark.sweep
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


@pytest.mark.parametrize("number", range(15))
@pytest.mark.sweep
def test_large_random_graph_is_on_grain(number):
    assert check_grain(random_graph(number, large=True), "cuda") is None


@pytest.mark.slow
@pytest.mark.parametrize("number", range(500))
def test_no_large_random_graph_is_off_grain_in_silence(number):
    """The prediction is within a tenth of the simulator. Two of these graphs fall below 0.5."""
    graph = random_graph(number, large=True)
    program = ongrain.compile(graph.text(), target="cuda", cache=False, **graph.options())
    counted = program.simulate(*graph.arrays(), blocks=fuzz.SAMPLED_BLOCKS).kernels
    for entry, counters in zip(program.report.kernels, counted, strict=True):
        if entry.bytes >= MIB and not entry.exceptions:
            assert counters.on_grain(0.7 / 1.1) or entry.misses
            assert counters.on_grain(0.5) or number in (283, 334)


@pytest.mark.parametrize(
    "number", [*range(12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 60))]
)
@pytest.mark.sweep
def test_random_layer_is_on_grain(number):
    assert check_layer(layer(number), "cuda") is None


@pytest.mark.parametrize("kind", [full_graph, network])
def test_cpu_kernels_stay_within_their_buffers(kind):
    assert not any(check_values(kind(number), "cpu") for number in range(QUICK, QUICK + 10))


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "number", [*range(10), *(pytest.param(n, marks=pytest.mark.slow) for n in range(10, 200))]
)
@pytest.mark.sweep
def test_random_graph_of_symbolic_sizes(number, target):
    assert check_values(symbolic_graph(number), target) is None


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "number", [*range(3), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 150))]
)
def test_random_nested_reductions(number, target):
    assert check_values(nests(number), target) is None


def test_a_fence_stops_a_read_past_the_end():
    memory = fenced_bytes(at_end=True, size=100, alignment=1)
    reader, writer = os.pipe()
    write = ctypes.CDLL(None).write  # The system reports a bad address, and nothing crashes.
    sent = [write(writer, ctypes.c_void_p(memory.ctypes.data + at), 1) for at in (0, 99, 100)]
    os.close(reader)
    os.close(writer)
    assert sent == [1, 1, -1]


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


def test_the_sign_of_an_exact_zero_counts_and_any_nan_will_do():
    negated = ops.elementwise("negate", ops.argument(np.float32([0, np.nan, np.inf])))
    assert negated.mismatch(np.float32([-0.0, np.nan, -np.inf])) is None
    for wrong in [0, np.nan, -np.inf], [-0.0, 1, -np.inf], [-0.0, np.nan, np.inf]:
        assert negated.mismatch(np.float32(wrong))


def test_a_sweep_goes_on_after_a_crash(monkeypatch):
    def check(graph, target):
        return os._exit(3) if target == "crash" else None

    monkeypatch.setattr(fuzz, "check_values", check)
    outcomes = fuzz.sweep("plain", [(0, "cpu"), (1, "crash"), (2, "cpu")])
    assert [failure and failure.kind for _, failure in outcomes] == [None, "crashed", None]


def test_a_sweep_resumes_with_what_has_not_passed(tmp_path):
    runs = [("full", 0, None), ("full", 1, ["wrong", ""]), ("plain", 2, None)]
    entries = [{"kind": k, "number": n, "target": "cpu", "failure": f} for k, n, f in runs]
    (log := tmp_path / "log").write_text("\n".join(map(json.dumps, entries)))
    assert fuzz.passed_in(log, "full") == {(0, "cpu")}
