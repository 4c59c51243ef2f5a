"""Runs a program's object files in this process."""

import ctypes
from collections.abc import Sequence
from itertools import starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import RunError
from ..executable import Buffer, CustomCall, Executable, Kernel, TensorSpec
from .addresses import address_of, locate
from .custom_calls import call_on_host
from .runner import Runner
from .view import View, host_bytes, steps_of

_WIDEST_ELEMENT = 8
_KernelFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class CpuRunner(Runner):
    """Kernels run without the interpreter's lock, and calls that overlap get an arena each."""

    def __init__(self, executable: Executable) -> None:
        super().__init__(executable, gpu=None, alignment=1)
        self._library = _Library(executable.kernels)
        self._constants = [_aligned(constant) for constant in executable.constants]
        self._constant_pointers = [constant.ctypes.data for constant in self._constants]
        self._idle_arenas: list[NDArray[np.uint8]] = []
        self._places: list[tuple[int, int]] = []
        self._steps = executable.steps
        self._launches = []
        for kernel in executable.kernels:
            start = len(self._places) * ctypes.sizeof(ctypes.c_void_p)
            self._launches.append((self._library.function(kernel.name), start))
            self._places += [locate(executable, buffer) for buffer in kernel.buffers]
        self._table_type = ctypes.c_void_p * len(self._places)

    def launch(self, arrays: Sequence[View], stream: int) -> None:
        try:
            arena = self._idle_arenas.pop()
        except IndexError:
            arena = host_bytes(self.executable.arena_bytes)
        bases = [*[view.pointer for view in arrays], *self._constant_pointers, arena.ctypes.data]
        table = self._table_type(*[bases[slot] + offset for slot, offset in self._places])
        for step in self._steps:
            if isinstance(step, CustomCall):
                self._call(step, bases, owners=(arrays, self._constants, arena))
                continue
            for function, start in self._launches[step.start : step.stop]:
                function(ctypes.addressof(table) + start)
        self._idle_arenas.append(arena)

    def _call(self, call: CustomCall, bases: Sequence[int], owners: object) -> None:
        """The views hold their owners, so an operand that the function keeps never dangles."""

        def view(spec: TensorSpec, buffer: Buffer) -> View:
            pointer = address_of(self.executable, buffer, bases)
            steps = steps_of(spec.strides, spec.dtype)
            return View(None, pointer, spec.shape, spec.dtype, steps, loan=owners)

        call_on_host(call, list(starmap(view, call.operands)), list(starmap(view, call.results)))


class _Library:
    """The machine code of a program's distinct kernels, mapped while this object lives."""

    def __init__(self, kernels: Sequence[Kernel]) -> None:
        from llvmlite import binding

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        self._jit = binding.create_lljit_compiler(suppress_errors=True)
        self._linked: dict[str, Any] = {}
        for kernel in kernels:
            if kernel.name in self._linked:
                continue
            builder = binding.JITLibraryBuilder().add_object_img(kernel.machine_code)
            builder.add_current_process().export_symbol(kernel.name)
            try:
                self._linked[kernel.name] = builder.link(self._jit, f"kernel {kernel.name}")
            except RuntimeError as error:
                raise RunError(f"kernel {kernel.name!r} cannot be loaded: {error}") from None

    def function(self, name: str) -> Any:
        return _KernelFunction(self._linked[name][name])


def _aligned(constant: NDArray[np.uint8]) -> NDArray[np.uint8]:
    if constant.flags.c_contiguous and constant.ctypes.data % _WIDEST_ELEMENT == 0:
        return constant
    aligned = host_bytes(constant.size)
    aligned[:] = constant.ravel()
    return aligned
