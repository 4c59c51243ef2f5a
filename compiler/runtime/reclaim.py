"""Takes back what a GPU no longer needs, without making anyone wait.

A finalizer runs on any thread, between any two statements: in the middle of a stream's capture, for
one. So it takes no lock, and only queues work on the default stream. What could block is left for
a later call that allocates or loads, and then only once it is known to be idle.
"""

import ctypes
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import Any, TypeVar

from ...errors import RunError
from .driver import DEFAULT_STREAM, OUT_OF_MEMORY, POOL_RESERVE_BYTES, Device, DriverError, Handle

_T = TypeVar("_T")

_MOST_SET_ASIDE = 4096
_LOOKS = 8
"""At what is kept, each time that more may be. A long queue then costs a call no more."""
_SEMAPHORE_BYTES = 64
"""Twice what a sem_t takes."""


class Reclaimer:
    """One for each device. Methods that finalizers do not call need its context."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._queued: deque[Callable[[], object]] = deque()
        """What waits for the default stream to be usable."""
        self._set_aside: deque[int] = deque()
        """Memory that only a wait for the whole device shows to be idle."""
        self._set_aside_bytes = 0
        self._kept: deque[tuple[Callable[[], bool], object]] = deque()
        """Objects that the GPU still needs, each with what tells that it no longer does."""
        self._code: deque[tuple[Handle, ExitStack]] = deque()
        """What unloads a dropped program, and the event after which it may."""

    def allocate(self, size: int, lasting: bool) -> int:
        """On the default stream."""
        self._collect()
        is_much = self._set_aside_bytes > POOL_RESERVE_BYTES
        if is_much or len(self._set_aside) > _MOST_SET_ASIDE:
            self._free_set_aside()
        try:
            return self._device.allocate(size, DEFAULT_STREAM, lasting)
        except DriverError as failure:
            if failure.status != OUT_OF_MEMORY or not self._set_aside:
                raise
        self._free_set_aside()
        return self._device.allocate(size, DEFAULT_STREAM, lasting)

    def free(self, pointer: int, size: int, on_any_stream: bool) -> None:
        """For a finalizer."""
        if on_any_stream or not self._device.has_pools:
            self._set_aside.append(pointer)
            self._set_aside_bytes += size
        else:
            self._soon(partial(self._device.free, pointer, DEFAULT_STREAM))

    def retire(self, last_uses: Iterable[Handle], memory: list[Any], code: ExitStack) -> None:
        """For a program's finalizer. The events follow its last work on other streams."""

        def release() -> None:
            for event in last_uses:
                self._device.wait(DEFAULT_STREAM, event)
                self._device.destroy_event(event)
            memory.clear()
            self._code.append((self._mark(DEFAULT_STREAM), code))

        self._soon(release)

    def unload_retired(self) -> None:
        """For one who is about to load modules, which blocks no less than unloading them."""
        self._collect()
        for event, code in _each_once(self._code):
            if self._has_passed(event):
                code.close()
            else:
                self._code.append((event, code))

    def keep_until_done(self, owner: object, stream: int) -> None:
        """Until the stream has done what is queued on it."""
        self._collect()
        self._kept.append((partial(self._has_passed, self._mark(stream)), owner))

    def keep_for_graph(self, owner: object, stream: int) -> None:
        """For as long as the graph can run into which the stream is being captured."""
        libc = _libc()
        semaphore = libc.malloc(_SEMAPHORE_BYTES)  # The graph may outlive the interpreter.
        libc.sem_init(semaphore, 0, 0)
        post = ctypes.cast(libc.sem_post, ctypes.c_void_p).value
        self._device.call_after_captured_graph(stream, post or 0, semaphore)
        self._kept.append((partial(_is_posted, semaphore), owner))

    def _soon(self, action: Callable[[], object]) -> None:
        self._queued.append(action)
        # A failure here is the context's, and the next call reports it to someone who can act.
        with suppress(RunError), self._device:
            self._run_queued()

    def _run_queued(self) -> None:
        if self._queued and self._device.default_stream_is_usable():
            for action in _each_once(self._queued):
                action()

    def _collect(self) -> None:
        self._run_queued()
        for is_done, owner in _each_once(self._kept, _LOOKS):
            if not is_done():
                self._kept.append((is_done, owner))

    def _free_set_aside(self) -> None:
        pointers, self._set_aside_bytes = list(_each_once(self._set_aside)), 0
        self._device.synchronize_all()
        for pointer in pointers:
            self._device.free(pointer, DEFAULT_STREAM)

    def _mark(self, stream: int) -> Handle:
        event = self._device.create_event()
        self._device.record(event, stream)
        return event

    def _has_passed(self, event: Handle) -> bool:
        """If so, the event is gone."""
        if has_passed := self._device.has_happened(event):
            self._device.destroy_event(event)
        return has_passed


_RECLAIMERS: dict[Device, Reclaimer] = {}


def reclaimer_of(device: Device) -> Reclaimer:
    return _RECLAIMERS.get(device) or _RECLAIMERS.setdefault(device, Reclaimer(device))


def _each_once(items: deque[_T], most: int | None = None) -> Iterator[_T]:
    """Takes what is there now, while other threads and finalizers take and add."""
    with suppress(IndexError):
        for _ in range(len(items))[:most]:
            yield items.popleft()


@cache
def _libc() -> ctypes.CDLL:
    libc, pointer = ctypes.CDLL(None), ctypes.c_void_p
    libc.malloc.argtypes, libc.malloc.restype = [ctypes.c_size_t], pointer
    libc.sem_init.argtypes = [pointer, ctypes.c_int, ctypes.c_uint]
    libc.sem_trywait.argtypes = libc.free.argtypes = [pointer]
    return libc


def _is_posted(semaphore: int) -> bool:
    """If so, the semaphore is gone."""
    if is_posted := not _libc().sem_trywait(semaphore):
        _libc().free(semaphore)
    return is_posted
