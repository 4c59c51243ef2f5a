"""A program's launches on a GPU, worked out once so that a call only changes pointers."""

import ctypes
import struct
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain, compress
from operator import ne

from ...dialects.algebra.boxes import TENSOR_MAP_BYTES, TensorView
from ..executable import Executable, Kernel
from ..tensor_maps import tensor_maps_of
from .addresses import locate, picker
from .driver import Device, Handle

_POINTER_BYTES = 8


class _TensorMap:
    """It is encoded again only when its buffer moves, which weights and the arena do not."""

    def __init__(self, device: Device, place: int, view: TensorView) -> None:
        self._device, self._place, self._view = device, place, view
        self._bytes, self._pointer = ctypes.create_string_buffer(TENSOR_MAP_BYTES), 0
        self.address = ctypes.addressof(self._bytes)

    def update(self, addresses: Sequence[int]) -> None:
        if (pointer := addresses[self._place]) != self._pointer:
            self._device.encode_tensor_map(self.address, pointer, self._view)
            self._pointer = pointer


class ParameterBlock:
    """Every kernel's parameters in one block, and the `void*[]` by which the driver reads them."""

    def __init__(self, executable: Executable, device: Device) -> None:
        count = sum(len(kernel.buffers) for kernel in executable.kernels)
        self._values = (ctypes.c_uint64 * count)()
        first = ctypes.addressof(self._values)
        table: list[int] = []
        self._arrays = len(executable.inputs) + len(executable.outputs)
        self._places = {(slot, 0): slot for slot in range(self._arrays)}
        """A number for each slot and offset that a kernel is given. The caller's come first."""
        self._users: list[list[int]] = [[] for _ in range(self._arrays)]
        """For each of the caller's arrays, the launches that are given it."""
        self._writers = []
        starts, start = [], 0
        for launch, kernel in enumerate(executable.kernels):
            places = [locate(executable, buffer) for buffer in kernel.buffers]
            numbers = [self._places.setdefault(place, len(self._places)) for place in places]
            for number in numbers:
                if number < self._arrays:
                    self._users[number].append(launch)
            pack = partial(struct.Struct(f"{len(places)}Q").pack_into, self._values, start)
            maps = [_TensorMap(device, numbers[n], view) for n, view in tensor_maps_of(kernel.code)]
            self._writers.append((pack, picker(numbers), maps))
            starts.append(len(table))
            end = start + len(places) * _POINTER_BYTES
            table += [
                *(each.address for each in maps),
                *range(first + start, first + end, _POINTER_BYTES),
            ]
            start = end
        self._table = (ctypes.c_void_p * len(table))(*table)
        self.tables = [ctypes.addressof(self._table) + at * _POINTER_BYTES for at in starts]
        """For each launch, the address of its `void*[]`."""
        self._pointers = [0] * self._arrays
        self._addresses = [0] * len(self._places)
        self.stale: set[int] = set()
        """The launches whose parameters have changed since the driver last read them."""

    def set_arrays(self, pointers: list[int]) -> None:
        if pointers != self._pointers:
            moved = compress(self._users, map(ne, pointers, self._pointers))
            self.stale.update(chain.from_iterable(moved))
            self._pointers = self._addresses[: self._arrays] = pointers

    def set_own(self, bases: Sequence[int]) -> None:
        """The addresses of the constants, and then the arena's."""
        self.stale.update(range(len(self._writers)))
        own = [*self._places][self._arrays :]
        self._addresses[self._arrays :] = [bases[slot - self._arrays] + at for slot, at in own]

    def write(self, launch: int) -> None:
        pack, pick, maps = self._writers[launch]
        pack(*pick(self._addresses))
        for each in maps:
            each.update(self._addresses)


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
        parameters: ParameterBlock,
        cleanup: ExitStack,
    ) -> None:
        self._device = device
        self._cleanup = cleanup
        self._run = frozenset(run)
        self._parameters = parameters
        self._launches = {
            n: (functions[k.name], k.grid, k.block, k.shared_bytes, parameters.tables[n])
            for n, k in zip(run, kernels[run.start : run.stop], strict=True)
        }
        self._instance: Handle = None
        self._nodes: dict[int, tuple[Handle, Handle]] = {}

    def enqueue(self, stream: int) -> None:
        if len(self._launches) <= 1:
            self.enqueue_each(stream)
            return
        device, parameters = self._device, self._parameters
        if self._instance is None:
            self._instantiate()
        elif stale := parameters.stale & self._run:
            for launch in stale:
                parameters.write(launch)
                device.update_node(self._instance, *self._nodes[launch])
            parameters.stale -= stale
        device.launch_graph(self._instance, stream)

    def enqueue_each(self, stream: int) -> None:
        """Without the graph, which cannot be captured into another. It misses their changes."""
        parameters = self._parameters
        for launch, arguments in self._launches.items():
            if launch in parameters.stale:
                parameters.write(launch)
                parameters.stale.remove(launch)
            self._device.launch(*arguments, stream)

    def _instantiate(self) -> None:
        device = self._device
        graph = device.create_graph()
        self._cleanup.callback(device.destroy_graph, graph)
        previous: list[Handle] = []
        for launch, arguments in self._launches.items():
            self._parameters.write(launch)
            description = device.describe_node(*arguments)
            previous = [device.add_node(graph, previous, description)]
            self._nodes[launch] = previous[0], description
        self._instance = device.instantiate(graph)
        self._cleanup.callback(device.destroy_instance, self._instance)
        self._parameters.stale -= self._run
