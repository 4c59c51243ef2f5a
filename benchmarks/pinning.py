"""Keeps a contender's threads apart.

Threads that wake together may start on one processor, and Linux can take longer than a round to
part them. The work then runs at one thread's speed, or far below if its threads spin.
ongrain's threads move apart by themselves.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

_THREADS = Path("/proc/self/task")


@contextmanager
def pinned_apart(since: Mapping[int, int]) -> Iterator[None]:
    """Gives a processor to each of the threads that have been busiest since those `run_times`."""
    spent = {thread: now - since.get(thread, 0) for thread, now in run_times().items()}
    processors = os.sched_getaffinity(0) if spent else set()
    busiest = sorted((thread for thread in spent if spent[thread]), key=lambda x: -spent[x])
    places = dict(zip(busiest, sorted(processors), strict=False))
    for thread, processor in places.items():
        _confine(thread, {processor})
    try:
        yield
    finally:
        for thread in places:
            _confine(thread, processors)


def run_times() -> dict[int, int]:
    """Of each thread, in nanoseconds. Only Linux tells."""
    found = {}
    for path in _THREADS.glob("*/schedstat"):
        with suppress(OSError):  # It has just ended.
            found[int(path.parent.name)] = int(path.read_text().split()[0])
    return found


def _confine(thread: int, processors: set[int]) -> None:
    with suppress(ProcessLookupError):
        os.sched_setaffinity(thread, processors)
