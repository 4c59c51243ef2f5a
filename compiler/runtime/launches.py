"""A program's launches on a GPU, worked out once so that a call only changes pointers."""

import ctypes
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from ..executable import Executable, Kernel
from .addresses import locate
from .driver import Device, Handle

_POINTER_BYTES = 8


class Parameters:
    """Every kernel's parameters in one block, and the `void*[]` by which the driver reads them."""

    def __init__(self, executable: Executable) -> None:
        count = sum(len(kernel.buffers) for kernel in executable.kernels)
        self._values = (ctypes.c_uint64 * count)()
        first = ctypes.addressof(self._values)
        addresses = range(first, first + ctypes.sizeof(self._values), _POINTER_BYTES)
        self._addresses = (ctypes.c_void_p * count)(*addresses)
        slots = len(executable.inputs) + len(executable.outputs) + len(executable.constants) + 1
        self._bases: list[int | None] = [None] * slots
        self._uses: list[list[tuple[int, int, int]]] = [[] for _ in range(slots)]
        self.tables = []
        """For each launch, the address of its `void*[]`."""
        index = 0
        for launch, kernel in enumerate(executable.kernels):
            self.tables.append(ctypes.addressof(self._addresses) + index * _POINTER_BYTES)
            for buffer in kernel.buffers:
                slot, offset = locate(executable, buffer)
                self._uses[slot].append((launch, index, offset))
                index += 1
        self.stale: dict[int, None] = {}
        """The launches whose parameters have changed since the driver last read them."""

    def set(self, bases: Sequence[int], first_slot: int = 0) -> None:
        for slot, base in enumerate(bases, first_slot):
            if base != self._bases[slot]:
                self._bases[slot] = None  # So that an interrupted change is made again.
                for launch, index, offset in self._uses[slot]:
                    self._values[index] = base + offset
                    self.stale[launch] = None
                self._bases[slot] = base


class Launches:
    """A run of launches with no work of the host's among them.

    One kernel is launched directly. Several are a chain in a graph, made on the first call.
    The device's context must be current, and callers take turns.
    """

    def __init__(
        self,
        device: Device,
        kernels: Sequence[Kernel],
        run: range,
        functions: Mapping[str, Handle],
        parameters: Parameters,
        cleanup: ExitStack,
    ) -> None:
        self._device = device
        self._cleanup = cleanup
        self._run = run
        self._stale = parameters.stale
        self._launches = [
            (functions[kernel.name], kernel.grid, kernel.block, kernel.shared_bytes, table)
            for kernel, table in ((kernels[n], parameters.tables[n]) for n in run)
        ]
        self._instance: Handle = None
        self._nodes: list[tuple[Handle, Handle]] = []

    def enqueue(self, stream: int) -> None:
        device = self._device
        if len(self._launches) == 1:
            device.launch(*self._launches[0], stream)
            return
        stale = [launch for launch in self._stale if launch in self._run]
        if self._instance is None:
            self._instantiate()
        else:
            for launch in stale:
                device.update_node(self._instance, *self._nodes[launch - self._run.start])
        for launch in stale:
            del self._stale[launch]
        device.launch_graph(self._instance, stream)

    def _instantiate(self) -> None:
        device = self._device
        graph = device.create_graph()
        self._cleanup.callback(device.destroy_graph, graph)
        self._nodes = []
        previous: list[Handle] = []
        for launch in self._launches:
            description = device.describe_node(*launch)
            previous = [device.add_node(graph, previous, description)]
            self._nodes.append((previous[0], description))
        self._instance = device.instantiate(graph)
        self._cleanup.callback(device.destroy_instance, self._instance)
