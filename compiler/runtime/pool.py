"""The threads that run CPU kernels. There is one pool, and it lives as long as the process.

Its code, in pool.ll, is compiled when first needed, so it takes no C compiler and never holds the
interpreter's lock. The caller of a launch is one of its threads. Each thread starts on an even
share of the tasks, which keeps the same rows in the same cache from one kernel to the next, and
then helps with the others' shares.

Nobody waits for a thread to arrive, only for those that are at work. So a worker that is asleep, or
that the system has put aside, holds nothing up. A caller that finds the pool taken works alone.
"""

import ctypes
import os
from pathlib import Path

from ...dialects.targets.processors import host_processor
from ...isolation import fork_safe_lock
from .float_mode import mode_functions
from .library import Library, host_object

MOST_THREADS = 1024
_PAUSES = {"x86_64": "pause", "aarch64": "isb"}
"""The instruction for a loop that waits."""


class Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("tasks", ctypes.c_int64),
        ("places", ctypes.c_void_p),  # For each buffer, the number of a base and an offset from it.
        ("buffers", ctypes.c_int64),
    )


class CallContext(ctypes.Structure):
    """The memory of one call."""

    _fields_ = (
        ("bases", ctypes.c_void_p),
        ("table", ctypes.c_void_p),  # Room for the pointers of any one launch.
        ("scratch", ctypes.c_void_p),
        ("scratch_stride", ctypes.c_int64),
        ("threads", ctypes.c_int64),
    )


class _Pool:
    def __init__(self) -> None:
        text, family = Path(__file__).with_suffix(".ll").read_text(), host_processor().family
        code = host_object(text.replace("PAUSE", _PAUSES.get(family, "")) + mode_functions(family))
        library = Library([(code, ("run", "spawn", "reset"))])
        library.keep_forever()  # Workers run this code until the process is gone.
        pointer = ctypes.c_void_p
        self.run = ctypes.CFUNCTYPE(None, pointer, pointer, ctypes.c_int64)(library["run"])
        """Takes a context, an array of launches and its length."""
        self._spawn = ctypes.CFUNCTYPE(ctypes.c_int, pointer)(library["spawn"])
        self._reset = ctypes.CFUNCTYPE(None)(library["reset"])
        self.forget_workers()

    def forget_workers(self) -> None:
        self._reset()
        self.threads = 1

    def grow(self, threads: int) -> None:
        while self.threads < threads:
            # If a thread is refused, or an interrupt comes first, the others take its shares. But
            # two threads of one number would share their scratch.
            self.threads += 1
            self._spawn(self.threads - 1)


_pool: _Pool | None = None
_growing = fork_safe_lock()


def pool_of(threads: int) -> _Pool:
    """The pool, with at least so many threads, counting the caller."""
    global _pool
    if _pool is None or _pool.threads < threads:
        with _growing:
            _pool = _pool or _Pool()
            _pool.grow(threads)
    return _pool


def available_threads() -> int:
    """One for each processor on which this process may run."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def _after_fork() -> None:
    """The child has none of the workers, and perhaps locks that they held."""
    if _pool is not None:
        _pool.forget_workers()


os.register_at_fork(after_in_child=_after_fork)
