"""Runs a program's object files in this process. Machine code follows its plan."""

import ctypes
from collections import deque
from itertools import starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...dialects.targets import find_target
from ...dialects.targets.processors import host_processor
from ...errors import RunError
from ..executable import Buffer, CustomCall, Executable, TensorSpec
from .addresses import address_of
from .buffer_pool import SPARES
from .custom_calls import call_on_host
from .library import Library
from .plan import Plan
from .pool import available_threads, most_threads, pool_of, scratch_stride
from .runner import Runner
from .view import HOST_ALIGNMENT, View, host_bytes, mapped_bytes, steps_of


class _Call(ctypes.Structure):
    """plan.ll's Call, and then the rest of pool.ll's Team."""

    _fields_ = (
        ("table", ctypes.c_void_p),  # Room for the pointers of any one instruction.
        ("instructions", ctypes.c_void_p),
        ("places", ctypes.c_void_p),
        ("kernels", ctypes.c_void_p),
        ("bases", ctypes.c_void_p),
        ("counters", ctypes.c_void_p),
        ("scratch", ctypes.c_void_p),
        ("scratch_stride", ctypes.c_int64),
        ("threads", ctypes.c_int64),
    )


class CpuRunner(Runner):
    def __init__(self, executable: Executable, threads: int | None = None) -> None:
        _check_processor(executable)
        machine = _Machine(executable, threads or available_threads())
        super().__init__(executable, machine.start, device=None, alignment=1)


class _Machine:
    """The loaded code. It runs without the interpreter's lock, and for several callers at once."""

    def __init__(self, executable: Executable, threads: int) -> None:
        self.executable, kernels = executable, executable.kernels
        self.plan = Plan(executable)
        self.threads = max(1, min(threads, most_threads(kernels)))
        objects = {kernel.name: kernel.machine_code for kernel in kernels}
        self._library = Library((code, [name]) for name, code in objects.items())
        self.kernels = np.array([self._library[kernel.name] for kernel in kernels], np.uintp)
        self.constants = [_aligned(constant) for constant in executable.constants]
        self._idle: deque[_Workspace] = deque(maxlen=SPARES)
        """Each call has its own. Those of a burst are given back, but for a few."""
        pool_of(self.threads)  # LLVM compiles it now, where no signal can cut that short.

    def start(self, pointers: list[int], owners: object, _stream: int = 0) -> None:
        try:
            space = self._idle.pop()
        except IndexError:
            space = _Workspace(self)
        space.bases[: len(pointers)] = pointers
        follow, plan, position = pool_of(self.threads).follow, self.plan, -1
        while (position := follow(space.call_address, position + 1)) != plan.end:
            match plan.stops.get(position):
                case str() as message:
                    raise RunError(message)
                case CustomCall() as call:
                    _call(call, space, owners=(owners, space))
        self._idle.append(space)


class _Workspace:
    """What a call needs beside its arrays: the arena, each thread's scratch, and the pointers."""

    def __init__(self, machine: _Machine) -> None:
        executable, plan = machine.executable, machine.plan
        arrays = len(executable.inputs) + len(executable.outputs)
        stride = scratch_stride(executable.kernels)
        self._executable = executable
        self._memory = [*machine.constants, mapped_bytes(executable.arena_bytes)]
        self._scratch = mapped_bytes(machine.threads * stride)
        self._table = (ctypes.c_void_p * plan.most_buffers)()
        self._counters = (ctypes.c_int64 * plan.counters)()
        self.bases: Any = (ctypes.c_uint64 * (arrays + len(self._memory)))()
        self.bases[arrays:] = [memory.ctypes.data for memory in self._memory]
        self._call = _Call(
            table=ctypes.addressof(self._table),
            scratch=self._scratch.ctypes.data,
            scratch_stride=stride,
            threads=machine.threads,
            instructions=plan.instructions.ctypes.data,
            places=plan.places.ctypes.data,
            kernels=machine.kernels.ctypes.data,
            bases=ctypes.addressof(self.bases),
            counters=ctypes.addressof(self._counters),
        )
        self.call_address = ctypes.addressof(self._call)

    def address(self, buffer: Buffer) -> int:
        return address_of(self._executable, buffer, self.bases)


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
