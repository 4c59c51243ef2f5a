"""A workload on a GPU, timed beside a device copy of the same bytes and beside XLA.

One method times all three. A round is a run of calls with no wait between them, between two device
events. The calls take turns over several sets of arguments, and their results stay alive for a
whole turn, so that neither is in the L2 cache when its turn comes. XLA works on a stream of its
own, so the second event waits for the last result through DLPack.
"""

import importlib.util
import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from ongrain.compiler.api import compile
from ongrain.compiler.runtime.device_array import Allocation, DeviceArray
from ongrain.compiler.runtime.driver import DEFAULT_STREAM, Device
from ongrain.errors import RunError
from ongrain.tools.arrays import Array, relative_error, sample_inputs

from .counting import essential_bytes
from .workloads import MIB, Workload

HEADINGS = ["ongrain\nus", "copy\nus", "XLA\nus", "share\nof copy", "speed\nvs XLA"]
HEADINGS += ["host us\nongrain", "host us\nXLA"]
TOLERANCES = {"float16": 1e-2, "bfloat16": 4e-2, "float32": 1e-3}
_UNQUEUED_CALLS = 16
"""The host is timed on a round's first calls, before a full queue can make it wait."""

Call = Callable[[], Any]


@dataclass(frozen=True)
class Timing:
    """Medians, in microseconds a call."""

    device: float
    host: float

    def __str__(self) -> str:
        return f"{self.device:.1f}{'*' * (self.host > 0.8 * self.device)}"


class Xla:
    """JAX, on the GPU if it can use one. On the CPU it still gives results to check against."""

    def __init__(self) -> None:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        import jax

        from .workloads.suite import LOWERINGS

        # By default XLA multiplies f32 as tf32, which ongrain does not.
        jax.config.update("jax_default_matmul_precision", "highest")
        self.version: str = jax.__version__
        self.on_gpu: bool = jax.default_backend() == "gpu"
        self.upload: Callable[[Array], Any] = partial(jax.device_put, may_alias=False)
        self._lowerings = LOWERINGS

    def compile(self, workload: Workload) -> Any:
        return self._lowerings[workload.name]().compile()


def find_xla() -> Xla | None:
    return Xla() if importlib.util.find_spec("jax") else None


@dataclass(frozen=True)
class Stopwatch:
    device: Device
    xla: Xla | None
    rounds: int = 9
    calls: int = 100
    turn_bytes: int = 256 * MIB
    """The arguments of a turn are at least this large: five times the L2 cache of an H100."""

    def method(self) -> str:
        reference = f"XLA (jax {self.xla.version})" if self.xla else "ongrain's CPU target"
        lines = [
            f"{self.device.name} ({self.device.architecture}). "
            f"Results are checked first, against {reference}.",
            f"Microseconds a call, between device events: the median of {self.rounds} rounds of "
            f"{self.calls} calls or\nmore, after a warm-up. Arguments rotate through "
            f"{self.turn_bytes // MIB} MiB or more, to miss the cache.",
            "ongrain and XLA allocate their results. * marks a time that the host may limit.",
        ]
        if not (self.xla and self.xla.on_gpu):
            lines.append("XLA is not timed: that takes JAX with CUDA, from the bench extra.")
        return "\n".join(lines) + "\n"

    def row(self, workload: Workload) -> list[str]:
        program = compile(workload.path)
        inputs = sample_inputs(program.inputs)
        peer = self.xla.compile(workload) if self.xla else compile(workload.path, target="cpu")
        _check(program(*map(DeviceArray.from_numpy, inputs)), peer(*inputs))

        sets = max(2, -(-self.turn_bytes // sum(array.nbytes for array in inputs)))
        ours = self._time_function(program, DeviceArray.from_numpy, inputs, sets)
        copy = self._time_copy(essential_bytes(program) // 2, sets)
        share = f"{copy.device / ours.device:.0%}"
        if not (self.xla and self.xla.on_gpu):
            return [str(ours), str(copy), "-", share, "-", f"{ours.host:.1f}", "-"]
        theirs = self._time_function(peer, self.xla.upload, inputs, sets)
        times = [str(ours), str(copy), str(theirs), share, f"{theirs.device / ours.device:.2f}"]
        return [*times, f"{ours.host:.1f}", f"{theirs.host:.1f}"]

    def _time_function(
        self, function: Any, upload: Callable[[Array], Any], inputs: Sequence[Array], sets: int
    ) -> Timing:
        return self._time([partial(function, *map(upload, inputs)) for _ in range(sets)])

    def _time_copy(self, size: int, sets: int) -> Timing:
        """It reads `size` bytes and writes as many."""
        with self.device as device:
            pairs = [(Allocation(device, size), Allocation(device, size)) for _ in range(sets)]
            for _, source in pairs:
                device.fill(source.pointer, 1, size, DEFAULT_STREAM)
            return self._time(
                [partial(device.copy, a.pointer, b.pointer, size, DEFAULT_STREAM) for a, b in pairs]
            )

    def _time(self, turn: Sequence[Call]) -> Timing:
        calls = [*turn] * -(-self.calls // len(turn))
        results: deque[Any] = deque(maxlen=len(turn))
        with self.device as device:
            start, end = device.create_event(timed=True), device.create_event(timed=True)
            try:
                _warm_up, *rounds = (
                    self._round(calls, results, start, end) for _ in range(1 + self.rounds)
                )
            finally:
                device.destroy_event(start)
                device.destroy_event(end)
        return Timing(median(each.device for each in rounds), median(each.host for each in rounds))

    def _round(self, calls: Sequence[Call], results: deque[Any], start: Any, end: Any) -> Timing:
        host_seconds = []
        self.device.synchronize_all()
        self.device.record(start, DEFAULT_STREAM)
        for call in calls:
            before = time.perf_counter()
            results.append(call())
            host_seconds.append(time.perf_counter() - before)
        for array in _as_tuple(results[-1]):
            # Ours are on the events' stream already, and lending one would make its release wait.
            if array is not None and not isinstance(array, DeviceArray):
                array.__dlpack__(stream=DEFAULT_STREAM)
        self.device.record(end, DEFAULT_STREAM)
        seconds = self.device.elapsed_seconds(start, end) / len(calls)
        return Timing(seconds * 1e6, median(host_seconds[:_UNQUEUED_CALLS]) * 1e6)


def _check(results: Any, references: Any) -> None:
    for position, pair in enumerate(zip(_as_tuple(results), _as_tuple(references), strict=True)):
        actual, expected = map(np.asarray, pair)
        error = relative_error(actual, expected)
        if error > TOLERANCES.get(actual.dtype.name, 0):
            raise RunError(f"result {position} is wrong, by a relative error of {error:.2g}")


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)
