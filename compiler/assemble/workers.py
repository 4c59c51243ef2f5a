"""Generates kernels' code in other processes, since llvmlite has one lock for all threads.

Workers only ever save time. A kernel that none has finished, for whatever reason, is left to the
caller, which then also raises any error as it would have without them.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from typing import Any

from ...dialects.targets import Target
from ..backends import worker
from ..backends.code import Code
from ..children import POLL_SECONDS, Child
from ..runtime.pool import available_threads

_MOST_WORKERS = 4
"""Each holds its own MLIR and LLVM. docs/performance.md has the memory that this takes."""


@contextmanager
def started_workers(are_wanted: bool) -> Iterator[list[Child]]:
    """They load MLIR and LLVM on the idle cores while the passes run."""
    children: list[Child] = []
    try:
        if are_wanted and (cores := available_threads()) > 1:
            with suppress(OSError):  # An embedded Python may have no interpreter to start.
                children += (Child(worker.__name__) for _ in range(min(cores, _MOST_WORKERS)))
        yield children
    finally:
        for child in children:
            child.process.kill()
            child.stop()


class WorkQueue:
    """From kernels' modules, as text and by name, to code. The longest go first."""

    def __init__(self, workers: Sequence[Child], target: Target) -> None:
        self._target = target
        self._waiting: dict[str, str] = {}
        self._idle: list[Any] = []
        # A worker is silent until it is ready, and then answers each kernel with its code.
        self._busy: dict[Any, str | None] = {child.connection: None for child in workers}

    @property
    def has_workers(self) -> bool:
        return bool(self._idle or self._busy)

    @property
    def is_working(self) -> bool:
        return self.has_workers and bool(self._waiting or any(self._busy.values()))

    def put(self, name: str, text: str) -> None:
        self._waiting[name] = text

    def exchange(self, seconds: float = POLL_SECONDS) -> dict[str, Code]:
        """Takes the code that is finished within that time, and gives idle workers more."""
        finished = {}
        ready: list[Any] = wait(list(self._busy), seconds)
        for connection in ready:
            name = self._busy.pop(connection)
            with suppress(OSError, EOFError):
                code = connection.recv()
                self._idle.append(connection)
                if name:
                    finished[name] = code
        while self._idle and self._waiting:
            connection, name = self._idle.pop(), max(self._waiting, key=self._length)
            with suppress(OSError):
                connection.send((self._waiting.pop(name), self._target, self._target.cpu))
                self._busy[connection] = name
        return finished

    def _length(self, name: str) -> int:
        return len(self._waiting[name])
