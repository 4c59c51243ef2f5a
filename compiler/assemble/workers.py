"""Generates kernels' code in other processes, since llvmlite has one lock for all threads.

Workers only ever save time. A kernel that none has finished, for whatever reason, is left to the
caller, which then also raises any error as it would have without them.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from typing import Any

from ...dialects.targets import Target
from ...isolation import safepoint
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


def generate_in(
    workers: Sequence[Child], texts: Mapping[str, str], target: Target
) -> Iterator[tuple[str, Code]]:
    """From kernels' modules, as text and by name, to code. The longest go first."""
    waiting = sorted(texts, key=lambda name: len(texts[name]))
    # A worker is silent until it is ready, and then answers each kernel with its code.
    busy: dict[Any, str | None] = {child.connection: None for child in workers}
    while busy and (waiting or any(busy.values())):
        safepoint()
        ready: list[Any] = wait(list(busy), POLL_SECONDS)
        for connection in ready:
            name = busy.pop(connection)
            with suppress(OSError, EOFError):
                code = connection.recv()
                if name:
                    yield name, code
                if waiting:
                    connection.send((texts[waiting[-1]], target, target.cpu))
                    busy[connection] = waiting.pop()
