"""Runs a program on a GPU."""

import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from itertools import starmap
from typing import Any

import numpy as np

from ...errors import RunError
from ..executable import (
    POINTER_ALIGNMENT,
    Buffer,
    Copy,
    CustomCall,
    Executable,
    TensorSpec,
    every_step,
)
from .addresses import address_of
from .call import Call
from .control import follow
from .custom_calls import invoke
from .device_array import Allocation, Borrowed, DeviceArray
from .device_constants import uploaded
from .driver import DEFAULT_STREAM, Device, Handle, NoDeviceError, open_device
from .launches import Launches, Parameters
from .runner import Runner
from .transfer import copy, on_host
from .view import View


class CudaRunner(Runner):
    """Holds a program's modules, constants, arena and graph on one GPU."""

    def __init__(self, executable: Executable, gpu: int) -> None:
        super().__init__(executable, gpu, POINTER_ALIGNMENT)
        self._device = device = _suitable_device(executable.target, gpu)
        self._lock = threading.RLock()
        self._is_in_call = False
        self._arena_stream = DEFAULT_STREAM
        self._cleanup = ExitStack()
        release = weakref.finalize(self, _release, device, self._cleanup)
        release.atexit = False
        try:
            with device:
                self._load()
        except BaseException:
            release()
            raise

    def run(self, call: Call) -> list[Any]:
        with self._device as device:
            try:
                return super().run(call)
            finally:
                # DLPack orders a producer's work before ours, but has no way to order ours before
                # what the producer does next, which may be to reuse the memory or to read it.
                if any(view.loan and view.gpu is not None for view in call.inputs + call.outs):
                    device.synchronize(call.stream)

    def launch(self, arrays: Sequence[View], stream: int) -> None:
        with self._lock:
            if self._is_in_call:
                raise RunError("a custom call cannot call its own program on a GPU")
            self._parameters.set([view.pointer for view in arrays])
            if not self.executable.arena_bytes:
                self._enqueue(arrays, stream)
                return
            # There is one arena, so a call on another stream waits for the last to end.
            if stream != self._arena_stream:
                self._device.wait(stream, self._arena_free)
            try:
                self._enqueue(arrays, stream)
            finally:
                self._device.record(self._arena_free, stream)
                self._arena_stream = stream

    def _enqueue(self, arrays: Sequence[View], stream: int) -> None:
        def address(buffer: Buffer) -> int:
            bases = [*(view.pointer for view in arrays), *self._own_bases]
            return address_of(self.executable, buffer, bases)

        def read(buffer: Buffer) -> bytes:
            data = np.empty(buffer.size, np.uint8)
            self._device.download(data.ctypes.data, address(buffer), buffer.size, stream)
            return data.tobytes()

        for step in follow(self._steps, read):
            if isinstance(step, range):
                self._launches[step].enqueue(stream)
            elif isinstance(step, Copy):
                target, source = address(step.target), address(step.source)
                self._device.copy(target, source, step.source.size, stream)
            else:
                # A custom call's arrays are DeviceArrays, and those work on the default stream.
                self._device.order(stream, DEFAULT_STREAM)
                try:
                    self._is_in_call = True
                    self._call(step, arrays, address)
                finally:
                    self._is_in_call = False
                    self._device.order(DEFAULT_STREAM, stream)

    def _call(
        self, call: CustomCall, arrays: Sequence[View], address: Callable[[Buffer], int]
    ) -> None:
        """The host waits only if another library took part, since its streams are unknown."""
        device = self._device
        loans: list[Borrowed] = []

        def borrow(spec: TensorSpec, buffer: Buffer) -> DeviceArray:
            loans.append(Borrowed(device, address(buffer), buffer.size, owner=(self, arrays)))
            return DeviceArray(device, spec, loans[-1])

        returned: list[View] = []
        try:
            returned = invoke(call, list(starmap(borrow, call.operands)))
        finally:
            foreign = any(v.gpu is not None and type(v.array) is not DeviceArray for v in returned)
            if foreign or any(loan.on_any_stream for loan in loans):
                device.synchronize_all()
        for result, source in zip(call.results, returned, strict=True):
            if source.gpu not in (None, device.ordinal):
                source = on_host(source, DEFAULT_STREAM)
            copy(borrow(*result).view(), source, DEFAULT_STREAM)
        if foreign:  # Its owner may reuse the memory as soon as we let go.
            device.synchronize(DEFAULT_STREAM)

    def _load(self) -> None:
        executable, device = self.executable, self._device
        functions, self._parameters = self._load_functions(), Parameters(executable)
        self._steps, kernels = executable.steps, executable.kernels
        self._launches = {
            run: Launches(device, kernels, run, functions, self._parameters, self._cleanup)
            for run in every_step(self._steps)
            if isinstance(run, range)
        }
        memory: list[Allocation] = []
        self._cleanup.callback(memory.clear)
        memory += (uploaded(device, constant) for constant in executable.constants)
        memory.append(Allocation(device, executable.arena_bytes, for_program=True))
        self._own_bases = [allocation.pointer for allocation in memory]
        self._parameters.set(self._own_bases, len(executable.inputs) + len(executable.outputs))
        self._arena_free = device.create_event()
        self._cleanup.callback(device.destroy_event, self._arena_free)
        device.record(self._arena_free, DEFAULT_STREAM)

    def _load_functions(self) -> dict[str, Handle]:
        shared_bytes: dict[str, int] = {}
        for kernel in self.executable.kernels:
            shared_bytes[kernel.name] = max(kernel.shared_bytes, shared_bytes.get(kernel.name, 0))
        modules: dict[str, Handle] = {}
        functions = {}
        for name, code in {kernel.name: kernel.code for kernel in self.executable.kernels}.items():
            if code not in modules:
                modules[code] = self._device.load_module(code)
                self._cleanup.callback(self._device.unload_module, modules[code])
            functions[name] = self._device.find_function(modules[code], name, shared_bytes[name])
        return functions


def _suitable_device(target: str, gpu: int) -> Device:
    try:
        device = open_device(gpu)
    except NoDeviceError as error:
        raise RunError(
            f"this program was compiled for {target}, and no GPU is available ({error}); "
            'call program.simulate(...) to run it in the simulator, or compile with target="cpu"'
        ) from None
    # The driver compiles PTX for its own architecture and for later ones.
    if int(device.architecture.rpartition("_")[2]) < int(target.rpartition("_")[2]):
        raise RunError(
            f"this program was compiled for {target}, and {device.name} is only "
            f"{device.architecture}; compile it for that GPU, or call program.simulate(...)"
        )
    return device


def _release(device: Device, cleanup: ExitStack) -> None:
    # A failure here is the context's, and the next call reports it to someone who can act.
    with suppress(RunError), device, cleanup:
        device.synchronize_all()
