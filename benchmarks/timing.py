"""A case on a GPU, timed beside its peers and beside a device copy of the same bytes.

One method times them all. A round is a run of calls with no wait between them, between two device
events. The calls take turns over several sets of arguments, and their results stay alive for a
whole turn, so that neither is in the L2 cache when its turn comes. XLA works on a stream of its
own, so the second event waits for the last result through DLPack.
"""

import sys
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from functools import partial
from statistics import median
from typing import Any

from ongrain.compiler.runtime.device_array import Allocation, DeviceArray
from ongrain.compiler.runtime.driver import DEFAULT_STREAM, Device
from ongrain.dialects.targets import TARGETS
from ongrain.tools.samples import sample_inputs

from .cases import Case
from .checking import check_results
from .counting import essential_bytes
from .figures import COPY
from .peers import OURS, Call, Runner, as_tuple
from .workloads import MIB

GPU_TARGETS = ["auto", *(name for name, target in TARGETS.items() if target.is_gpu)]
TARGET_HELP = "what is timed on a GPU; cuda:sm_90a only if it is named"
_UNQUEUED_CALLS = 16
"""The host is timed on a round's first calls, before a full queue can make it wait."""


@dataclass(frozen=True)
class Timing:
    """Medians, in microseconds a call."""

    microseconds: float
    host_microseconds: float

    def __str__(self) -> str:
        return f"{self.microseconds:.1f}{'*' * (self.host_microseconds > 0.8 * self.microseconds)}"


@dataclass(frozen=True)
class Stopwatch:
    device: Device
    peers: Sequence[Runner]
    rounds: int = 9
    calls: int = 100
    turn_bytes: int = 256 * MIB
    """The arguments of a turn are at least this large: five times the L2 cache of an H100."""
    target: str = field(default="auto", kw_only=True)

    @property
    def architecture(self) -> str:
        """That which ongrain compiles for."""
        return self.target.partition(":")[2] or self.device.architecture

    @property
    def _names(self) -> list[str]:
        return [OURS, COPY, *(peer.name for peer in self.peers)]

    @property
    def headings(self) -> list[str]:
        timed = (f"{name}\nus" for name in self._names)
        return [*timed, "share\nof copy", "speed\nvs best", "host us\nongrain"]

    def method(self) -> str:
        peers = "".join(f"  {peer.name}: {peer.description}\n" for peer in self.peers)
        return (
            f"{self.device.name} ({self.architecture}). Results are checked first, against "
            f"{'each peer' if peers else 'the CPU target'}.\n"
            f"Microseconds a call, between device events: the median of {self.rounds} rounds of "
            f"{self.calls} calls or\nmore, after a warm-up. Arguments rotate through "
            f"{self.turn_bytes // MIB} MiB or more, to miss the cache.\n"
            "f32 products are exact for all, or tf32 for all. * marks a time the host may limit.\n"
        ) + (peers or "No peer is timed: that takes JAX or PyTorch with CUDA.\n")

    def row(self, case: Case) -> list[str]:
        timings, failures = self.measure(case)
        for name, message in failures.items():
            print(f"{name} fails on {case.name}: {message}", file=sys.stderr)
        ours, copy, *peers = (timing.microseconds for timing in timings.values())
        cells = [str(timings.get(name, "fails")) for name in self._names]
        ratios = [f"{copy / ours:.0%}", f"{min(peers) / ours:.2f}" if peers else "-"]
        return [*cells, *ratios, f"{timings[OURS].host_microseconds:.1f}"]

    def measure(self, case: Case) -> tuple[dict[str, Timing], dict[str, str]]:
        """Timings of ongrain, the copy and the peers; and why any peer has none."""
        program = case.compile(self.target)
        inputs = sample_inputs(program.inputs)
        results = program(*map(DeviceArray.from_numpy, inputs))
        prepared, failures = {}, {}
        for peer in self.peers:
            try:
                prepared[peer.name] = peer.prepare(case, inputs)
            except Exception as failure:  # Each framework has errors of its own.
                failures[peer.name] = f"{type(failure).__name__}: {failure}"
        references = {name: each.results for name, each in prepared.items()}
        for name, reference in (references or {"the CPU": case.compile("cpu")(*inputs)}).items():
            check_results(results, reference, name, case)

        sets = range(max(2, -(-self.turn_bytes // sum(array.nbytes for array in inputs))))
        ours = self._time([partial(program, *map(DeviceArray.from_numpy, inputs)) for _ in sets])
        timings = {OURS: ours, COPY: self._time_copy(essential_bytes(program) // 2, len(sets))}
        for name, each in prepared.items():
            timings[name] = self._time([each.new_call() for _ in sets])
        return timings, failures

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
        return Timing(*map(median, zip(*map(astuple, rounds), strict=True)))

    def _round(self, calls: Sequence[Call], results: deque[Any], start: Any, end: Any) -> Timing:
        host_seconds = []
        self.device.synchronize_all()
        self.device.record(start, DEFAULT_STREAM)
        for call in calls:
            before = time.perf_counter()
            results.append(call())
            host_seconds.append(time.perf_counter() - before)
        for array in as_tuple(results[-1]):
            # Ours are on the events' stream already.
            if array is not None and not isinstance(array, DeviceArray):
                array.__dlpack__(stream=DEFAULT_STREAM)
        self.device.record(end, DEFAULT_STREAM)
        seconds = self.device.elapsed_seconds(start, end) / len(calls)
        return Timing(seconds * 1e6, median(host_seconds[:_UNQUEUED_CALLS]) * 1e6)
