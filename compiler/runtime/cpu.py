"""Runs a program's object files in this process. A run of launches is one call into the pool."""

import ctypes
from collections import deque
from collections.abc import Sequence
from itertools import starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...dialects.targets import find_target
from ...dialects.targets.processors import host_processor
from ...errors import RunError
from ..executable import Buffer, Check, Copy, CustomCall, Executable, TensorSpec
from .addresses import address_of, locate
from .buffer_pool import SPARES
from .control import follow, unrolled, verify
from .custom_calls import call_on_host
from .library import Library
from .pool import MOST_THREADS, CallContext, Launch, available_threads, pool_of
from .runner import Runner
from .view import HOST_ALIGNMENT, View, host_bytes, mapped_bytes, steps_of

_PAGE_BYTES = 4096
_LAUNCH_BYTES = ctypes.sizeof(Launch)
_FEW_TASKS = 4
"""A launch of no more is taken to be brief, so that an interrupt can wait for dozens of them."""


class CpuRunner(Runner):
    def __init__(self, executable: Executable, threads: int | None = None) -> None:
        _check_processor(executable)
        machine = _Machine(executable, threads or available_threads())
        super().__init__(executable, machine.start, device=None, alignment=1)


class _Machine:
    """The loaded code. It runs without the interpreter's lock, and for several callers at once."""

    def __init__(self, executable: Executable, threads: int) -> None:
        self._executable, kernels = executable, executable.kernels
        most_tasks = max((kernel.grid[0] for kernel in kernels), default=1)
        self._threads = max(1, min(threads, most_tasks, MOST_THREADS))
        objects = {kernel.name: kernel.machine_code for kernel in kernels}
        self._library = Library((code, [name]) for name, code in objects.items())
        self._places = [
            np.array([locate(executable, buffer) for buffer in kernel.buffers], np.int64)
            for kernel in kernels
        ]
        table = list(range(len(kernels)))
        self._steps = unrolled(executable.steps, table, [k.grid[0] <= _FEW_TASKS for k in kernels])
        self._launches = (Launch * len(table))()
        for n, launch in enumerate(table):
            kernel, places = kernels[launch], self._places[launch]
            function = self._library[kernel.name]
            self._launches[n] = Launch(function, kernel.grid[0], places.ctypes.data, len(places))
        self._constants = [_aligned(constant) for constant in executable.constants]
        self._idle: deque[_Workspace] = deque(maxlen=SPARES)
        """Each call has its own. Those of a burst are given back, but for a few."""
        self._first_launch = ctypes.addressof(self._launches)
        self._is_straight = self._steps == (range(len(kernels)),)
        pool_of(self._threads)  # LLVM compiles it now, where no signal can cut that short.

    def start(self, pointers: list[int], owners: object, _stream: int = 0) -> None:
        try:
            space = self._idle.pop()
        except IndexError:
            space = _Workspace(self._executable, self._constants, self._threads)
        space.bases[: len(pointers)] = pointers
        run = pool_of(self._threads).run
        for step in self._steps if self._is_straight else follow(self._steps, space.read):
            if isinstance(step, range):
                if step:
                    first = self._first_launch + step.start * _LAUNCH_BYTES
                    run(space.context_address, first, len(step))
            elif isinstance(step, Copy):
                target, source = space.address(step.target), space.address(step.source)
                ctypes.memmove(target, source, step.source.size)
            elif isinstance(step, Check):
                verify(step, space.read(step.status))
            elif isinstance(step, CustomCall):
                _call(step, space, owners=(owners, space))
        self._idle.append(space)


class _Workspace:
    """What a call needs beside its arrays: the arena, each thread's scratch, and the pointers."""

    def __init__(
        self, executable: Executable, constants: Sequence[NDArray[np.uint8]], threads: int
    ) -> None:
        kernels, arrays = executable.kernels, len(executable.inputs) + len(executable.outputs)
        scratch_bytes = max((kernel.shared_bytes for kernel in kernels), default=0)
        # A page between two threads' scratch keeps each one's prefetcher off the other's lines.
        stride = (scratch_bytes // _PAGE_BYTES + 2) * _PAGE_BYTES
        self._executable = executable
        self._memory = [*constants, mapped_bytes(executable.arena_bytes)]
        self._scratch = mapped_bytes(threads * stride)
        self._table = (ctypes.c_void_p * max((len(k.buffers) for k in kernels), default=0))()
        self.bases: Any = (ctypes.c_uint64 * (arrays + len(self._memory)))()
        self.bases[arrays:] = [memory.ctypes.data for memory in self._memory]
        bases, table = ctypes.addressof(self.bases), ctypes.addressof(self._table)
        self._context = CallContext(bases, table, self._scratch.ctypes.data, stride, threads)
        self.context_address = ctypes.addressof(self._context)

    def address(self, buffer: Buffer) -> int:
        return address_of(self._executable, buffer, self.bases)

    def read(self, buffer: Buffer) -> bytes:
        return ctypes.string_at(self.address(buffer), buffer.size)


def _call(call: CustomCall, space: _Workspace, owners: object) -> None:
    """The views hold their owners, so an operand that the function keeps never dangles."""

    def view(spec: TensorSpec, buffer: Buffer) -> View:
        steps = steps_of(spec.strides, spec.dtype)
        return View(None, space.address(buffer), spec.shape, spec.dtype, steps, loan=owners)

    call_on_host(call, list(starmap(view, call.operands)), list(starmap(view, call.results)))


def _check_processor(executable: Executable) -> None:
    wanted, host = executable.processor or find_target(executable.target).cpu, host_processor()
    missing = sorted(wanted.enabled - host.enabled) if host.features else []
    if wanted.family != host.family or missing:
        is_foreign = wanted.family != host.family
        lack = f"is {host.family}" if is_foreign else f"lacks {', '.join(missing)}"
        raise RunError(
            f"this program is for {wanted.family} ({wanted.name}), and this processor {lack}; "
            'compile it here with target="cpu", or for an architecture such as "cpu:x86-64-v3"'
        )


def _aligned(constant: NDArray[np.uint8]) -> NDArray[np.uint8]:
    if constant.flags.c_contiguous and constant.ctypes.data % HOST_ALIGNMENT == 0:
        return constant
    aligned = host_bytes(constant.size)
    aligned[:] = constant.ravel()
    return aligned
