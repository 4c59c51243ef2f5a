"""A peer on the CPU, in a process of its own.

There it can be killed when its time is up, and its crash ends nothing else. It is suspended while
others are timed, so its threads may spin as long as they like. It also gets an allocator that keeps
freed memory, as ongrain keeps its results': with glibc's defaults a large result is mapped afresh
in every call, and the page faults take longer than the work.
"""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ongrain.compiler.runtime.pool import available_threads
from ongrain.tools.arrays import Array

from ..cases import Case
from ..checking import MismatchError, check_results
from ..pinning import pinned_apart, run_times
from ..turns import fastest_call
from . import Call, PeerError, Runner

_STARTING_SECONDS, _WARMING_SECONDS = 300, 0.1
_COLOURS = re.compile(r"\x1b\[\d+m")
_MALLOC = {"mmap_max": 0, "trim_threshold": 1 << 34, "arena_max": 1, "hugetlb": 1}
# Small free chunks that are cached would keep the large ones between them from being used again.
_MALLOC |= {"tcache_count": 0, "mxfast": 0}
KEEP_FREED_MEMORY = {
    "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in _MALLOC.items())
}
"""ongrain uses its memory again. Without this in its environment, a peer pays for fresh pages."""
_SETTINGS = {
    **KEEP_FREED_MEMORY,
    "CUDA_VISIBLE_DEVICES": "",
    "JAX_PLATFORMS": "cpu",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}


class SharedArray(NamedTuple):
    """An array in a file, which is cheaper to hand to several processes than its bytes are."""

    path: Path
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, array: Array, path: Path) -> "SharedArray":
        np.save(path, array)
        return cls(path, array.dtype)

    def read(self) -> Array:
        return np.asarray(np.load(self.path, mmap_mode="c")).view(self.dtype)


class PeerProcess:
    """Each method raises PeerError if the peer fails, and MismatchError if it disagrees.

    The time limit, in seconds, is for preparing a case and again for each round.
    """

    def __init__(self, make: Callable[[], Runner], time_limit: float) -> None:
        self._make, self._time_limit = make, time_limit
        self._start()

    def begin(
        self, case: Case, inputs: Sequence[SharedArray], results: Sequence[SharedArray]
    ) -> None:
        """Has it compile and run the case, and compare results, until `wait` is called."""
        if self._process.returncode is not None:
            self._start()
        self._send(self._time_limit, _Server.prepare, case, inputs, results)

    def fastest_call(self, burst_seconds: float) -> float:
        self._send(self._time_limit, _Server.fastest_call, burst_seconds)
        return float(self.wait())

    def wait(self) -> Any:
        """For the answer to the last request."""
        if not self._connection.poll(max(0, self._deadline - time.monotonic())):
            self.close()
            raise PeerError(f"it did not finish in {self._time_limit:g} seconds")
        try:
            answer = self._connection.recv()
        except (EOFError, ConnectionError):
            self.close()
            raise PeerError(f"its process ended with status {self._process.returncode}") from None
        self._signal(signal.SIGSTOP)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        self._process.wait()
        self._connection.close()

    def _start(self) -> None:
        self._connection, theirs = Pipe()
        settings = _SETTINGS | {"OMP_NUM_THREADS": str(available_threads())}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", f"import {__name__} as p; p.serve({theirs.fileno()})"],
                env=os.environ | settings,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        self._send(_STARTING_SECONDS, _Server.load, self._make)
        try:
            self.name, self.description = self.wait()
        except PeerError:
            self.close()
            raise

    def _send(self, seconds: float, method: Callable[..., Any], *arguments: Any) -> None:
        self._deadline = time.monotonic() + seconds
        self._signal(signal.SIGCONT)
        with suppress(ConnectionError):  # `wait` says how it ended.
            self._connection.send((method, arguments))

    def _signal(self, number: int) -> None:
        """To the compilers that it has started, too."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)


class _Server:
    _peer: Runner
    _call: Call
    _run_times: dict[int, int]

    def load(self, make: Callable[[], Runner]) -> tuple[str, str]:
        self._peer = make()
        return self._peer.name, self._peer.description

    def prepare(
        self, case: Case, inputs: Sequence[SharedArray], results: Sequence[SharedArray]
    ) -> None:
        self._call = lambda: None  # Frees the arrays of the case before.
        theirs, new_call = self._peer.prepare(case, [each.read() for each in inputs])
        check_results(tuple(each.read() for each in results), theirs, self._peer.name, case)
        del theirs
        self._call, self._run_times = new_call(), run_times()
        fastest_call(self._call, _WARMING_SECONDS)

    def fastest_call(self, burst_seconds: float) -> float:
        with pinned_apart(self._run_times):
            return fastest_call(self._call, burst_seconds)


def serve(descriptor: int) -> None:
    connection, server = Connection(descriptor), _Server()
    with suppress(EOFError, ConnectionError):
        while True:
            method, arguments = connection.recv()
            try:
                answer = method(server, *arguments)
            except (MismatchError, PeerError) as failure:
                answer = failure
            except Exception as failure:  # Each framework has errors of its own.
                answer = PeerError(_COLOURS.sub("", f"{type(failure).__name__}: {failure}"))
            connection.send(answer)
