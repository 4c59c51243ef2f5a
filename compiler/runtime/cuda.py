"""Runs a program on a GPU."""

import weakref
from collections.abc import Callable
from contextlib import ExitStack
from itertools import starmap
from typing import Any

from ...dialects.algebra.size import limits
from ...errors import RunError
from ...isolation import fork_safe_lock
from ..executable import (
    POINTER_ALIGNMENT,
    Bind,
    Branch,
    Buffer,
    Check,
    Copy,
    CustomCall,
    Executable,
    Loop,
    Step,
    TensorSpec,
    every_step,
)
from ..sizing import Sizes
from .addresses import address_of
from .buffer_pool import grown
from .call import Call
from .control import follow, rebound
from .custom_calls import deliver, invoke
from .device_array import Allocation, Borrowed, DeviceArray
from .device_constants import uploaded
from .driver import DEFAULT_STREAM, Device, Handle, NoDeviceError, capture_error, open_device
from .fast_path import MakeResults
from .launches import Launches, ParameterBlock
from .readback import READBACK_BYTES, Readback
from .reclaim import reclaimer_of
from .runner import Runner


class CudaRunner(Runner):
    def __init__(self, executable: Executable, gpu: int, stream: int = DEFAULT_STREAM) -> None:
        """`stream` is that of the call for which the program is loaded."""
        self._device = device = _suitable_device(executable.target, gpu)
        with device:
            if device.is_capturing(stream):
                raise capture_error("the program is not loaded", "call it once before the capture")
            machine = _Machine(executable, device)
        alignments = [POINTER_ALIGNMENT] * len(executable.inputs + executable.outputs)
        super().__init__(executable, machine.start, device, alignments)

    def run(self, call: Call) -> list[Any]:
        with self._device as device:
            is_apart = any(view.stream != call.stream for view in call.inputs + call.outs)
            if is_apart and device.is_capturing(call.stream):
                raise capture_error("an array is on the host or on another stream")
            return super().run(call)


class _Machine:
    """A program's modules, constants, arena and graphs on one GPU. Callers take turns."""

    def __init__(self, executable: Executable, device: Device) -> None:
        self.executable, self._device = executable, device
        self._lock = fork_safe_lock()
        self._is_in_call = False
        self._sizes: Sizes | None = None
        """Those that the arena and the parameters are ready for."""
        self._last_stream = DEFAULT_STREAM
        self._last_uses: dict[int, Handle] = {}
        """An event for each stream that has been called on. The default one's may be behind."""
        self._memory: list[Allocation] = []
        self._cleanup = ExitStack()
        held = self._last_uses.values(), self._memory, self._cleanup
        release = weakref.finalize(self, reclaimer_of(device).retire, *held)
        release.atexit = False
        try:
            self._load()
        except BaseException:
            release()
            raise

    def start(
        self,
        pointers: list[int],
        owners: object,
        stream: int,
        sizes: Sizes,
        results: MakeResults | None,
    ) -> None:
        with self._device as device, self._lock:
            if self._is_in_call:
                raise RunError("a custom call cannot call its own program on a GPU")
            try:
                self._is_in_call = True
                self._parameters.set_arrays(pointers)
                is_usual = stream == self._last_stream == DEFAULT_STREAM
                if not is_usual and device.is_capturing(stream):
                    self._capture(pointers, stream, sizes)
                    return
                if sizes is not self._sizes:
                    self._fit(sizes, stream)
                enqueue = self._enqueue if is_usual else self._take_turn
                enqueue(pointers, owners, stream, sizes, results)
            finally:
                self._is_in_call = False

    def _fit(self, sizes: Sizes, stream: int, keeps_contents: bool = False) -> None:
        """The arena grows as calls need it. The old one is freed after its last use."""
        device, arena = self._device, self._memory[-1]
        self._sizes = None
        if (needed := sizes.of(self.executable.arena_bytes) + self._readback_bytes) > arena.size:
            if self._last_stream != DEFAULT_STREAM:
                device.wait(DEFAULT_STREAM, self._last_use(self._last_stream))
            self._memory[-1] = Allocation(device, grown(arena.size, needed), for_program=True)
            self._own_bases[-2] = self._memory[-1].pointer
            device.order(DEFAULT_STREAM, stream)
            if keeps_contents and arena.size:
                device.copy(self._own_bases[-2], arena.pointer, arena.size, stream)
                device.order(stream, DEFAULT_STREAM)
        self._parameters.set_own(self._own_bases, sizes)
        self._sizes = sizes

    def _take_turn(
        self,
        pointers: list[int],
        owners: object,
        stream: int,
        sizes: Sizes,
        results: MakeResults | None,
    ) -> None:
        """There is one arena, so a call on another stream waits for the last to end."""
        device, last = self._device, self._last_stream
        if stream != last and self._memory[-1].size:
            if last == DEFAULT_STREAM:
                device.record(self._last_use(last), last)
            device.wait(stream, self._last_use(last))
        event = self._last_use(stream)
        try:
            self._last_stream = stream
            self._enqueue(pointers, owners, stream, sizes, results)
        finally:
            device.record(event, stream)

    def _last_use(self, stream: int) -> Handle:
        if stream not in self._last_uses:
            self._last_uses[stream] = self._device.create_event()
        return self._last_uses[stream]

    def _enqueue(
        self,
        pointers: list[int],
        owners: object,
        stream: int,
        sizes: Sizes,
        results: MakeResults | None,
    ) -> None:
        if self._only_run:
            self._only_run.enqueue(stream)
            return
        bases, readback = pointers + self._own_bases, self._readback(sizes, stream)

        def address(buffer: Buffer) -> int:
            return address_of(self.executable, buffer, bases, sizes)

        def read(buffer: Buffer) -> bytes:
            return readback.read(address(buffer), buffer.size)

        actions = follow(self._steps, read, lambda: sizes)
        for step in actions:
            if step in self._irreversible:
                readback.settle()
            if isinstance(step, range):
                self._launches[step].enqueue(stream)
            elif isinstance(step, Copy):
                self._copy(step, bases, sizes, stream)
            elif isinstance(step, Check):
                readback.note(step, address(step.status))
            elif isinstance(step, Bind):
                sizes = rebound(sizes, step, read)
                self._fit(sizes, stream, keeps_contents=True)
                if results and step is self.executable.sizing.last_bind:
                    pointers = pointers[: len(self.executable.inputs)] + results(sizes)
                    self._parameters.set_arrays(pointers)
                bases, readback = pointers + self._own_bases, self._readback(sizes, stream)
            else:
                self._call(sizes.fixed(step), (owners, self._memory[-1]), address, stream)
        readback.settle()

    def _readback(self, sizes: Sizes, stream: int) -> Readback:
        """Its memory follows the arena's."""
        start = self._own_bases[-2] + sizes.of(self.executable.arena_bytes)
        return Readback(self._device, start, stream)

    def _copy(self, copy: Copy, bases: list[int], sizes: Sizes, stream: int) -> None:
        if size := sizes.of(copy.source.size):
            ends = copy.target, copy.source
            target, source = (address_of(self.executable, end, bases, sizes) for end in ends)
            self._device.copy(target, source, size, stream)

    def _capture(self, pointers: list[int], stream: int, sizes: Sizes) -> None:
        """The caller's graph may run beside any other call, so it gets an arena of its own."""
        if need := next(filter(None, map(_need_of_the_host, every_step(self._steps))), None):
            raise capture_error(f"the program needs the host for {need}")
        device, size = self._device, sizes.of(self.executable.arena_bytes)
        reclaimer_of(device).keep_for_graph(self, stream)
        own = [*self._own_bases[:-2], device.allocate(size, stream) if size else 0, 0]
        try:
            self._parameters.set_own(own, sizes)
            for step in follow(self._steps, lambda _: b"", lambda: sizes):
                if isinstance(step, range):
                    self._launches[step].enqueue_each(stream)
                elif isinstance(step, Copy):
                    self._copy(step, pointers + own, sizes, stream)
        finally:
            self._parameters.forget()
            self._sizes = None
            if size:
                device.free(own[-2], stream)

    def _call(
        self, call: CustomCall, owners: object, address: Callable[[Buffer], int], stream: int
    ) -> None:
        """The host waits only if the function takes an operand to a stream that is not ours."""
        device = self._device
        loans: list[Borrowed] = []

        def borrow(spec: TensorSpec, buffer: Buffer) -> DeviceArray:
            loans.append(Borrowed(device, address(buffer), buffer.size, (self, owners), stream))
            return DeviceArray(device, spec, loans[-1])

        # The function's arrays are DeviceArrays, and those work on the default stream.
        device.order(stream, DEFAULT_STREAM)
        try:
            returned = invoke(call, list(starmap(borrow, call.operands)), stream)
        finally:
            if any(loan.on_any_stream for loan in loans):
                device.synchronize_all()  # That stream may be gone, or stand for several.
            device.order(DEFAULT_STREAM, stream)
        deliver([borrow(*result).view() for result in call.results], returned, stream)

    def _load(self) -> None:
        executable, device = self.executable, self._device
        reclaimer_of(device).unload_retired()
        functions, self._parameters = self._load_functions(), ParameterBlock(executable, device)
        self._steps, kernels = executable.steps, executable.kernels
        self._launches = {
            run: Launches(device, kernels, run, functions, self._parameters, self._cleanup)
            for run in every_step(self._steps)
            if isinstance(run, range)
        }
        is_straight = self._steps == (range(len(kernels)),)
        self._only_run = self._launches[range(len(kernels))] if is_straight else None
        self._irreversible = _irreversible_steps(executable)
        has_checks = any(isinstance(step, Check) for step in every_step(self._steps))
        self._readback_bytes = READBACK_BYTES * has_checks
        self._memory += (uploaded(device, constant) for constant in executable.constants)
        least = max(limits(executable.arena_bytes)[0], 0) + self._readback_bytes
        self._memory.append(Allocation(device, least, for_program=True))
        self._own_bases = [*(allocation.pointer for allocation in self._memory), 0]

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


def _irreversible_steps(executable: Executable) -> set[Step]:
    """Those that must not follow a failed check: they have effects, or touch a caller's data."""
    callers = {("input", position) for position in executable.donated}
    callers |= {("output", position) for position in executable.donations}

    def is_irreversible(step: Step) -> bool:
        if isinstance(step, range):
            buffers = [buffer for launch in step for buffer in executable.kernels[launch].buffers]
        else:
            buffers = [step.target] if isinstance(step, Copy) else []
        return isinstance(step, CustomCall) or any(
            (b.space, b.position) in callers for b in buffers
        )

    steps = list(every_step(executable.steps))
    steps += [copy for step in steps if isinstance(step, Loop) for copy in step.settle]
    return set(filter(is_irreversible, steps))


def _need_of_the_host(step: Step) -> str | None:
    if isinstance(step, Loop):
        return "a loop's condition" if step.flags else None
    needs = {
        Check: "an assertion",
        Bind: "a size that data decides",
        Branch: "a branch",
        CustomCall: "a custom call",
    }
    return needs.get(type(step))


def _suitable_device(target: str, gpu: int) -> Device:
    try:
        device = open_device(gpu)
    except NoDeviceError as error:
        raise RunError(
            f"this program was compiled for {target}, and no GPU is available ({error}); "
            'call program.simulate(...) to run it in the simulator, or compile with target="cpu"'
        ) from None
    # The driver compiles PTX for its own architecture and, unless that ends in "a", for later ones.
    found, wanted = (name.rpartition("_")[2] for name in (device.architecture, target))
    if wanted.endswith("a") and wanted != f"{found}a":
        raise RunError(
            f"this program was compiled for {target}, which runs only on sm_{wanted[:-1]}, and "
            f'{device.name} is {device.architecture}; compile it with target="cuda"'
        )
    if int(found) < int(wanted.removesuffix("a")):
        raise RunError(
            f"this program was compiled for {target}, and {device.name} is only "
            f"{device.architecture}; compile it for that GPU, or call program.simulate(...)"
        )
    return device
