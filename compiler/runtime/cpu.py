"""Runs a program's object files in this process. Machine code follows its plan."""

import ctypes
import struct
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...dialects.targets import find_target
from ...dialects.targets.processors import host_processor
from ...errors import RunError
from ..executable import Bind, Buffer, CustomCall, Executable, TensorSpec
from ..sizing import Sizes
from .addresses import address_of
from .buffer_pool import SPARES, grown
from .control import rebound
from .custom_calls import call_on_host
from .fast_path import MakeResults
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
        ("sizes", ctypes.c_void_p),
        ("scratch", ctypes.c_void_p),
        ("scratch_stride", ctypes.c_int64),
        ("threads", ctypes.c_int64),
    )


class CpuRunner(Runner):
    def __init__(self, executable: Executable, threads: int | None = None) -> None:
        _check_processor(executable)
        machine = _Machine(executable, threads or available_threads())
        super().__init__(executable, machine.start, None, _alignments(executable))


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

    def start(
        self,
        pointers: list[int],
        owners: object,
        _stream: int,
        sizes: Sizes,
        results: MakeResults | None,
    ) -> None:
        try:
            space = self._idle.pop()
        except IndexError:
            space = _Workspace(self)
        if sizes is not space.sizes:
            space.fit(sizes)
        space.bases[: len(pointers)] = pointers
        follow, plan, position = pool_of(self.threads).follow, self.plan, -1
        while (position := follow(space.call_address, position + 1)) != plan.end:
            match plan.stops.get(position):
                case str() as message:
                    raise RunError(message)
                case CustomCall() as call:
                    _call(
                        sizes.fixed(call),
                        partial(space.address, sizes=sizes),
                        owners=(owners, space, space.arena),
                    )
                case Bind() as bind:
                    sizes = rebound(sizes, bind, partial(space.read, sizes=sizes))
                    space.fit(sizes, keeps_contents=True)
                    if results and bind is self.executable.sizing.last_bind:
                        space.bases[len(self.executable.inputs) : len(pointers)] = results(sizes)
        self._idle.append(space)


class _Workspace:
    """What a call needs beside its arrays: the arena, each thread's scratch, and the pointers."""

    def __init__(self, machine: _Machine) -> None:
        executable, plan = machine.executable, machine.plan
        arrays = len(executable.inputs) + len(executable.outputs)
        self._executable, self._constants = executable, machine.constants
        self._threads, self._scratch_bytes = machine.threads, executable.sizing.scratch_bytes
        self.sizes: Sizes | None = None
        """Those that it was last fitted to."""
        self.arena = self._scratch = np.empty(0, np.uint8)
        self._table = (ctypes.c_void_p * plan.most_buffers)()
        self._counters = (ctypes.c_int64 * plan.counters)()
        self._values = (ctypes.c_int64 * executable.sizing.table.length)()
        self._pack = struct.Struct(f"{len(self._values)}q").pack_into
        self.bases: Any = (ctypes.c_uint64 * (arrays + len(self._constants) + 2))()
        self.bases[arrays:-2] = [constant.ctypes.data for constant in self._constants]
        self._call = _Call(
            table=ctypes.addressof(self._table),
            threads=machine.threads,
            instructions=plan.instructions.ctypes.data,
            places=plan.places.ctypes.data,
            kernels=machine.kernels.ctypes.data,
            bases=ctypes.addressof(self.bases),
            counters=ctypes.addressof(self._counters),
            sizes=ctypes.addressof(self._values),
        )
        self.call_address = ctypes.addressof(self._call)

    def fit(self, sizes: Sizes, keeps_contents: bool = False) -> None:
        """Memory grows as calls need it, and never shrinks."""
        self._pack(self._values, 0, *sizes.values)
        if (needed := sizes.of(self._executable.arena_bytes)) > self.arena.size:
            old, self.arena = self.arena, mapped_bytes(grown(self.arena.size, needed))
            if keeps_contents:
                self.arena[: old.size] = old
            self.bases[-2] = self.arena.ctypes.data
        stride = scratch_stride(sizes.of(self._scratch_bytes))
        if stride > self._call.scratch_stride:
            stride = max(stride, 2 * self._call.scratch_stride)
            self._scratch = mapped_bytes(self._threads * stride)
            self._call.scratch, self._call.scratch_stride = self._scratch.ctypes.data, stride
        self.sizes = sizes

    def address(self, buffer: Buffer, sizes: Sizes) -> int:
        return address_of(self._executable, buffer, self.bases, sizes)

    def read(self, buffer: Buffer, sizes: Sizes) -> bytes:
        return ctypes.string_at(self.address(buffer, sizes), buffer.size)


def _call(call: CustomCall, address: Callable[[Buffer], int], owners: object) -> None:
    """The views hold their owners, so an operand that the function keeps never dangles."""

    def view(spec: TensorSpec, buffer: Buffer) -> View:
        steps = steps_of(spec.strides, spec.dtype)
        return View(None, address(buffer), spec.shape, spec.dtype, steps, loan=owners)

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


def _alignments(executable: Executable) -> list[int]:
    """Streaming stores need whole elements, but most processors load from any address."""
    alignments = [spec.dtype.itemsize for spec in executable.inputs + executable.outputs]
    if host_processor().loads_anywhere:
        for position in {*range(len(executable.inputs))} - {*executable.donated}:
            alignments[position] = 1
    return alignments


def _aligned(constant: NDArray[np.uint8]) -> NDArray[np.uint8]:
    if constant.flags.c_contiguous and constant.ctypes.data % HOST_ALIGNMENT == 0:
        return constant
    aligned = host_bytes(constant.size)
    aligned[:] = constant.ravel()
    return aligned
