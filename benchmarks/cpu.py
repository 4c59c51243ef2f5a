"""Times workloads on the CPU, beside XLA and beside a threaded copy of the same bytes."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from math import prod
from statistics import geometric_mean, median
from typing import Any

import numpy as np

from ongrain.compiler.program import Program
from ongrain.dialects.processors import host_processor
from ongrain.errors import RunError
from ongrain.tools.arrays import Array, sample_inputs

from .cases import WITH_PRODUCTS, Case
from .counting import essential_bytes
from .peers import Call, as_tuple
from .peers.xla import Xla
from .timing import check_results

HEADINGS = ["ms", "XLA\nms", "speed\nvs XLA", "with\nout= ms", "copy\nms", "time\nvs copy"]
_ROUNDS, _BURST_SECONDS = 5, 0.02
_REST_SECONDS = 0.005
"""For the threads of the one before to stop spinning."""
_CHECKED_POINTS = 1 << 16


class CpuStopwatch:
    def __init__(self, threads: int) -> None:
        self._threads, self._copiers = threads, ThreadPoolExecutor(threads)
        self._xla = _xla_on_cpu()
        self._speedups: list[float] = []
        self._copy_ratios: dict[str, list[float]] = {"movement and concat": [], "ttc": []}

    def method(self) -> str:
        peer = f"XLA (jax {import_module('jax').__version__})" if self._xla else "nothing"
        return f"""\
{host_processor().name}, {self._threads} threads for all. The suite is checked against {peer},
and the transposes against NumPy. Each time is the median of {_ROUNDS} rounds, in which the
contenders take turns. The first two allocate their results. The copy is NumPy's, with a
part for each thread, and moves as many bytes as the arguments and results have.
"""

    def row(self, case: Case) -> list[str]:
        program = case.compile("cpu")
        inputs = _numbered(program) if case.group == "ttc" else sample_inputs(program.inputs)
        outs = [np.empty(spec.shape, spec.dtype) for spec in program.outputs]
        program(*inputs, out=outs)
        calls: dict[str, Call] = {}
        if case.group == "ttc":
            _check_transpose(outs[0], case.in_jax()(*inputs))
        else:
            calls["ours"] = partial(program, *inputs)
            calls |= self._xla_call(case, inputs, outs)
        if case.group not in WITH_PRODUCTS:
            calls["out"] = partial(program, *inputs, out=outs)
            calls["copy"] = self._copy(essential_bytes(program) // 2)
        return self._cells(case, _median_seconds(calls))

    def summary(self) -> str:
        lines = [
            f"Time over a copy's, {name}: geometric mean {geometric_mean(ratios):.2f}, "
            f"worst {max(ratios):.2f}, of {len(ratios)}."
            for name, ratios in self._copy_ratios.items()
            if ratios
        ]
        if speedups := self._speedups:
            mean, worst = geometric_mean(speedups), min(speedups)
            line = f"Speed over XLA's: geometric mean {mean:.2f}, worst {worst:.2f}, "
            lines.insert(0, f"{line}of {len(speedups)}.")
        return "\n".join(lines) + "\n"

    def _cells(self, case: Case, seconds: Mapping[str, float]) -> list[str]:
        figures = {name: time * 1e3 for name, time in seconds.items()}
        if "xla" in seconds:
            figures["speed"] = seconds["xla"] / seconds["ours"]
            self._speedups.append(figures["speed"])
        if "copy" in seconds:
            figures["ratio"] = seconds["out"] / seconds["copy"]
            for groups, ratios in self._copy_ratios.items():
                ratios += [figures["ratio"]] if case.group in groups.split() else []
        columns = "ours", "xla", "speed", "out", "copy", "ratio"
        return [f"{figures[name]:.2f}" if name in figures else "-" for name in columns]

    def _xla_call(
        self, case: Case, inputs: Sequence[Array], results: Sequence[Array]
    ) -> dict[str, Call]:
        if self._xla is None:
            return {}
        expected, new_call = self._xla.prepare(case, inputs)
        check_results(tuple(results), expected, "XLA", case)
        call = new_call()
        return {"xla": lambda: [result.block_until_ready() for result in as_tuple(call())]}

    def _copy(self, size: int) -> Call:
        (mine, *others), (my_source, *sources) = (
            np.array_split(np.ones(size, np.uint8), self._threads) for _ in range(2)
        )

        def copy() -> None:
            pending = self._copiers.map(np.copyto, others, sources)
            np.copyto(mine, my_source)
            list(pending)

        return copy


def _xla_on_cpu() -> Xla | None:
    if not find_spec("jax"):
        return None
    import_module("jax").config.update("jax_platforms", "cpu")
    return Xla()


def _median_seconds(calls: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
    """A round is one call, or the mean of as many as fill a short burst. One more warms up."""
    rounds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + _ROUNDS):
        for name, call in calls.items():
            time.sleep(_REST_SECONDS)
            count, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < _BURST_SECONDS or not count:
                call()
                count += 1
            rounds[name].append(elapsed / count)
    return {name: median(times[1:]) for name, times in rounds.items()}


def _numbered(program: Program) -> list[Array]:
    """Each element's bits are its number."""
    [spec] = program.inputs
    return [np.arange(prod(spec.shape), dtype=np.uint32).view(spec.dtype).reshape(spec.shape)]


def _check_transpose(actual: Array, expected: Array) -> None:
    """At random points, since NumPy would take far longer to transpose it than all the rest."""
    random = np.random.default_rng(0)
    points = tuple(random.integers(extent, size=_CHECKED_POINTS) for extent in actual.shape)
    if actual[points].tobytes() != expected[points].tobytes():
        raise RunError("the result is not NumPy's")
