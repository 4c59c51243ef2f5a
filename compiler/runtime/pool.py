"""The threads that run CPU kernels. There is one pool, and it lives as long as the process.

Its code, in pool.ll, is compiled with plan.ll when first needed, so it takes no C compiler and
never holds the interpreter's lock. An exported library has a pool of its own, of the same code.

The caller of a launch is one of the threads. Each starts on an even share of the tasks, which keeps
the same rows in the same cache from one kernel to the next, and then helps with the others' shares.

Nobody waits for a thread to arrive, only for those that are at work. So a worker that is asleep, or
that the system has put aside, holds nothing up. A caller that finds the pool taken works alone.
"""

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path

from ...dialects.algebra.size import limits
from ...dialects.targets.processors import host_processor
from ...isolation import fork_safe_lock
from ..executable import Kernel
from .library import Library, host_object
from .plan import plan_ir

_MOST_THREADS = 1024
_PAGE_BYTES = 4096
_PAUSES = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.isb(i32 15)",
}
"""The instruction for a loop that waits."""


def runtime_ir(family: str) -> str:
    """What follows a plan, with the pool to run its kernels, for any processor of a family."""
    pool = Path(__file__).with_suffix(".ll").read_text()
    return plan_ir(family) + pool.replace("PAUSE", _PAUSES.get(family, ""))


def most_threads(kernels: Sequence[Kernel]) -> int:
    """That can have work."""
    return min(max([1, *(limits(kernel.grid[0])[1] for kernel in kernels)]), _MOST_THREADS)


def scratch_stride(scratch_bytes: int) -> int:
    """A page between two threads' scratch keeps each one's prefetcher off the other's lines."""
    return (scratch_bytes // _PAGE_BYTES + 2) * _PAGE_BYTES


class _Pool:
    def __init__(self) -> None:
        code = host_object(runtime_ir(host_processor().family))
        library = Library([(code, ("follow", "grow", "reset"))])
        library.keep_forever()  # Workers run this code until the process is gone.
        integer = ctypes.c_int64
        self.follow = ctypes.CFUNCTYPE(integer, ctypes.c_void_p, integer)(library["follow"])
        """Takes a call and a position in its plan, and returns that at which it stopped."""
        self._grow = ctypes.CFUNCTYPE(None, integer)(library["grow"])
        self._reset = ctypes.CFUNCTYPE(None)(library["reset"])
        self.forget_workers()

    def forget_workers(self) -> None:
        self._reset()
        self.threads = 1

    def grow(self, threads: int) -> None:
        self._grow(threads)
        self.threads = max(self.threads, threads)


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
