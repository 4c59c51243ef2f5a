"""Keeps ongrain's work and the process that hosts it out of each other's way.

Python runs a signal's handler on the main thread, between any two bytecodes. What it raises there
cuts short an import of native code for good, or is caught and taken for an error of ongrain's. So
long work runs `isolated`: on a thread of its own, with a stack of a known size, while the caller
only waits. If the wait is interrupted, the exception leaves at once, and the work is cancelled.

A fork copies one thread, and every lock that the others hold. So it waits until each thread that is
busy in ongrain has come to a `safepoint`, where it holds no lock but a `fork_safe_lock`.
"""

import _thread
import atexit
import functools
import inspect
import logging  # noqa: F401 (its hook, which takes a lock that busy threads need, must follow ours)
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import pairwise
from types import FrameType
from typing import Any, Generic, ParamSpec, TypeVar
from weakref import WeakSet

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Item = TypeVar("_Item")

_STACK_BYTES = 32 << 20
_POLL_SECONDS = 0.05
"""A signal that the system gives to another thread does not end the main one's wait."""


class _ThisThread(threading.local):
    job: "_Job[Any] | None" = None
    is_exclusive = False


_this = _ThisThread()
_jobs: "set[_Job[Any]]" = set()
_busy: set[int] = set()
_gate = threading.RLock()
"""Held during a fork. A thread passes it to become busy."""
_held_for_fork = ExitStack()
_locks: WeakSet[Any] = WeakSet()


def isolated(work: Callable[_P, _T], /, *arguments: _P.args, **named: _P.kwargs) -> _T:
    """Calls `work` where no signal's handler runs. It sees none of the caller's thread's state."""
    if _this.job or _this.is_exclusive or sys.is_finalizing():  # No new thread would run then.
        return work(*arguments, **named)
    return _run([_Job(functools.partial(work, *arguments, **named))])[0]


def in_parallel(function: Callable[[_Item], _T], items: Sequence[_Item], threads: int) -> list[_T]:
    """A map that works during shutdown too, when `concurrent.futures` no longer does."""
    pending, results = iter(list(enumerate(items))), {}

    def work() -> None:
        for position, item in pending:
            cancellation_point()
            results[position] = function(item)

    _run([_Job(work) for _ in range(min(threads, len(items)))])
    return [results[position] for position in range(len(items))]


def guarded(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """For what must run on the caller's thread, such as tracing the caller's code.

    A fork waits for it, and a handler's exception leaves it as it was raised, whatever wrapped it.
    """

    @functools.wraps(function)
    def call(*arguments: _P.args, **named: _P.kwargs) -> _T:
        earlier, was_busy = sys.exception(), threading.get_ident() in _busy
        try:
            _set_busy(True)
            return function(*arguments, **named)
        except Exception as failure:
            interruption = interruption_in(failure, earlier)
            if interruption is None or interruption is failure:
                raise
        finally:
            _set_busy(was_busy)
        raise interruption

    return call


def interruption_in(
    failure: BaseException | None, earlier: BaseException | None = None
) -> BaseException | None:
    """What a signal's handler raised, if that is the failure or led to it since `earlier`."""
    while failure is not None and failure is not earlier:
        frames = (frame for frame, _ in traceback.walk_tb(failure.__traceback__))
        if isinstance(failure, KeyboardInterrupt) or any(map(_is_handler, frames)):
            return failure
        failure = failure.__context__
    return None


def cancellation_point() -> None:
    """Ends isolated work that no one waits for. It is cheap, and may be called anywhere."""
    if (job := _this.job) and job.is_cancelled:
        raise SystemExit


def safepoint() -> None:
    """Lets a fork happen too."""
    _set_busy(_set_busy(False))
    cancellation_point()


def fork_safe_lock() -> AbstractContextManager[bool]:
    """One that the child of a fork finds free. A busy thread must not wait for it."""
    _locks.add(lock := threading.RLock())
    return lock


_exclusive: Any = fork_safe_lock()


@contextmanager
def exclusive() -> Iterator[None]:
    """One thread at a time is inside. What it isolates there runs in place."""
    if _this.is_exclusive:
        yield
        return
    try:
        _wait_for(_exclusive)
        _this.is_exclusive = True
        yield
    finally:
        _this.is_exclusive = False
        with suppress(RuntimeError):  # The wait may have been interrupted.
            _exclusive.release()


class _Job(Generic[_T]):
    def __init__(self, work: Callable[[], _T]) -> None:
        self._work = work
        self._results: list[_T] = []
        self._failures: list[BaseException] = []
        self._running = threading.Lock()
        self.is_cancelled = False

    def start(self) -> None:
        """`Thread.start` cannot be interrupted safely, so a bare thread calls it."""
        self._running.acquire()
        self._run_on(lambda: _thread.start_new_thread(self._run_on, (self._start_thread,)))

    def _start_thread(self) -> None:
        with _gate:  # The size is a setting of the process.
            usual = threading.stack_size(_STACK_BYTES)
            try:
                threading.Thread(target=self._run, name="ongrain", daemon=True).start()
            finally:
                threading.stack_size(usual)

    def _run_on(self, start_thread: Callable[[], object]) -> None:
        earlier = sys.exception()
        try:
            start_thread()
            return
        except RuntimeError as refusal:  # The system has no more threads to give.
            if interruption_in(refusal, earlier):
                raise
        self._run()

    def result(self) -> _T:
        _wait_for(self._running)
        if self._failures:
            raise self._failures.pop()
        return self._results.pop()

    def _run(self) -> None:
        outer, _this.job = _this.job, self
        _jobs.add(self)
        was_busy = _set_busy(True)
        try:
            cancellation_point()
            self._results.append(self._work())
        except BaseException as failure:
            # The frames of a failure that no one reads would keep the model alive.
            self._failures.append(SystemExit() if self.is_cancelled else failure)
        finally:
            _this.job = outer
            _set_busy(was_busy)
            _jobs.discard(self)
            self._running.release()


def _run(jobs: Sequence[_Job[_T]]) -> list[_T]:
    try:
        for job in jobs:
            job.start()
        return [job.result() for job in jobs]
    finally:
        for job in jobs:
            job.is_cancelled = True


def _wait_for(lock: Any) -> None:
    if lock.acquire(blocking=False):
        return
    was_busy = _set_busy(False)
    try:
        while not lock.acquire(timeout=_POLL_SECONDS):
            cancellation_point()
    finally:
        _set_busy(was_busy)


def _set_busy(is_busy: bool) -> bool:
    """Returns whether this thread was."""
    was_busy = (thread := threading.get_ident()) in _busy
    if not is_busy:
        _busy.discard(thread)
    elif not was_busy:
        with _gate:
            _busy.add(thread)
    return was_busy


def _is_handler(frame: FrameType) -> bool:
    """A handler is called with a signal's number, and the frame that it interrupted."""
    names, rest, _, values = inspect.getargvalues(frame)
    given = [values.get(name) for name in names]
    given += more if isinstance(more := values.get(rest or ""), tuple) else ()
    return any(type(a) is int and b is frame.f_back is not None for a, b in pairwise(given))


def _before_fork() -> None:
    _gate.acquire()
    while _busy - {threading.get_ident()}:
        time.sleep(0.001)
    # Any thread takes llvmlite's lock when it drops a program.
    if library := getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None):
        _held_for_fork.enter_context(library._lock._lock)


def _after_fork() -> None:
    _held_for_fork.close()
    _gate.release()


def _after_fork_in_child() -> None:
    _after_fork()
    _jobs.intersection_update([_this.job])
    for lock in _locks:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()


@atexit.register
def _stop_jobs() -> None:
    """Native code must not be running when the interpreter, and then its libraries, shut down."""
    for job in (jobs := _jobs.copy()):
        job.is_cancelled = True
    while jobs & _jobs:
        time.sleep(0.001)


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
)
