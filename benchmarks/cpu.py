"""A case on the CPU, timed beside its peers and beside a threaded copy of the same bytes."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from math import inf
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from ongrain.compiler.runtime.pool import available_threads
from ongrain.dialects.targets.processors import host_processor
from ongrain.errors import Error
from ongrain.tools.arrays import Array
from ongrain.tools.samples import sample_inputs

from .cases import WITH_PRODUCTS, Case
from .checking import MismatchError, check_results
from .counting import essential_bytes
from .figures import COPY, IN_PLACE, Figures, Results, processor_model, versions
from .peers import OURS, Call, PeerError, Runner
from .peers.iree import IreeOnCpu
from .peers.onnx_runtime import OnnxRuntime
from .peers.process import PeerProcess, SharedArray
from .peers.pytorch import Inductor
from .peers.xla import Xla
from .pinning import pinned_apart, run_times
from .turns import Round, fastest_call, take_turns

PEERS: dict[str, Callable[[], Runner]] = {
    "xla": Xla,
    "inductor": Inductor,
    "iree": IreeOnCpu,
    "onnxruntime": OnnxRuntime,
}
_TIME_LIMIT = 60
"""The seconds in which a peer must compile a case, run it and be checked."""
_ROUNDS, _BURST_SECONDS, _REST_SECONDS = 5, 0.04, 0.005
_CHECKED_POINTS = 1 << 16

METHOD = f"""\
Results are checked first. Each time is the median of {_ROUNDS} rounds, in which the
contenders take turns, of the fastest call in {_BURST_SECONDS * 1e3:.0f} ms. All use freed memory
again for their results. The copy is NumPy's, with a part for each thread, and
moves as many bytes as the arguments and results have.
"""


@contextmanager
def cpu_stopwatch(
    makers: Sequence[Callable[[], Runner]], time_limit: float = _TIME_LIMIT
) -> Iterator["CpuStopwatch"]:
    """With those of the peers that are installed."""
    with ExitStack() as stack:
        peers = []
        for make in makers:
            try:
                peers.append(stack.enter_context(closing(PeerProcess(make, time_limit))))
            except PeerError as absence:
                print(f"note: a peer is left out: {absence}", file=sys.stderr)
        yield CpuStopwatch(peers, stack.enter_context(ThreadPoolExecutor(available_threads())))


class CpuStopwatch:
    def __init__(self, peers: Sequence[PeerProcess], copiers: ThreadPoolExecutor) -> None:
        self._peers, self._copiers = peers, copiers

    def no_results(self) -> Results:
        hardware = f"{processor_model()} ({host_processor().name}), {available_threads()} threads"
        return Results("cpu", hardware, versions("for the host", self._peers), {})

    def measure(self, case: Case) -> dict[str, Figures]:
        try:
            return self._measure(case)
        except Error as failure:
            return {OURS: {"failure": str(failure)}}

    def _measure(self, case: Case) -> dict[str, Figures]:
        program = case.compile("cpu")
        inputs = sample_inputs(program.inputs)
        outs = [np.empty(spec.shape, spec.dtype) for spec in program.outputs]
        program(*inputs, out=outs)
        if case.group == "ttc":
            _check_transpose(case, *inputs, *outs)
        failures = self._prepare_peers(case, inputs, outs)

        rounds: dict[str, Round] = {OURS: partial(_round, partial(program, *inputs))}
        if case.group not in WITH_PRODUCTS:
            rounds[IN_PLACE] = partial(_round, partial(program, *inputs, out=outs))
            rounds[COPY] = partial(_pinned_round, self._copy(essential_bytes(program) // 2))
        for peer in self._peers:
            if peer.name not in failures:
                rounds[peer.name] = partial(_peers_round, peer, failures)
        times = take_turns(rounds, _ROUNDS, _REST_SECONDS)
        found: dict[str, Figures] = {
            name: {"microseconds": round(median(seconds) * 1e6, 1)}
            for name, seconds in times.items()
        }
        return found | {name: {"failure": str(failure)} for name, failure in failures.items()}

    def _prepare_peers(
        self, case: Case, inputs: Sequence[Array], results: Sequence[Array]
    ) -> dict[str, Error]:
        """All at once. A difference counts against ongrain, unless another peer sides with it."""
        failures: dict[str, Error] = {}
        with TemporaryDirectory() as folder:
            arrays = enumerate([*inputs, *results] if self._peers else [])
            shared = [SharedArray.of(array, Path(folder, f"{n}.npy")) for n, array in arrays]
            for peer in self._peers:
                peer.begin(case, shared[: len(inputs)], shared[len(inputs) :])
            for peer in self._peers:
                try:
                    peer.wait()
                except (MismatchError, PeerError) as failure:
                    failures[peer.name] = failure
        mismatches = [each for each in failures.values() if isinstance(each, MismatchError)]
        if mismatches and len(failures) == len(self._peers):
            raise mismatches[0]
        return failures

    def _copy(self, size: int) -> Call:
        (mine, *others), (my_source, *sources) = (
            np.array_split(np.ones(size, np.uint8), available_threads()) for _ in range(2)
        )

        def copy() -> None:
            pending = self._copiers.map(np.copyto, others, sources)
            np.copyto(mine, my_source)
            list(pending)

        return copy


def _round(call: Call) -> float:
    return fastest_call(call, _BURST_SECONDS)


def _pinned_round(call: Call) -> float:
    before = run_times()
    call()
    with pinned_apart(before):
        return _round(call)


def _peers_round(peer: PeerProcess, failures: dict[str, Error]) -> float:
    """Infinite if it fails, so that it sits out the other rounds."""
    try:
        return peer.fastest_call(_BURST_SECONDS)
    except PeerError as failure:
        failures[peer.name] = failure
        return inf


def _check_transpose(case: Case, argument: Array, result: Array) -> None:
    """At random points, since NumPy would take longer to transpose it than all the rest."""
    random = np.random.default_rng(0)
    points = tuple(random.integers(extent, size=_CHECKED_POINTS) for extent in result.shape)
    check_results(result[points], case.in_jax()(argument)[points], "NumPy", case)
