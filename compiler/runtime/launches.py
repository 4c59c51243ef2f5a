"""A program's launches on a GPU, worked out once so that a call only changes what has moved."""

import ctypes
import struct
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain, compress, count
from operator import ne

from ...dialects.algebra.boxes import TENSOR_MAP_BYTES, TensorView
from ...dialects.algebra.size import Size, is_symbolic
from ..executable import Executable, Kernel
from ..launch_traits import may_start_early, persistent_blocks
from ..sizing import Sizes, picker
from ..tensor_maps import tensor_maps_of
from .addresses import locate
from .driver import Device, Handle

_POINTER_BYTES = 8


class _TensorMap:
    """It is encoded again only when its buffer moves or its sizes change, as weights' never do."""

    def __init__(self, device: Device, place: int, view: TensorView) -> None:
        self._device, self._place, self._view = device, place, view
        self._is_symbolic = any(map(is_symbolic, view.sizes))
        self._bytes = ctypes.create_string_buffer(TENSOR_MAP_BYTES)
        self._encoded: tuple[int, TensorView] | None = None
        self.address = ctypes.addressof(self._bytes)

    def update(self, addresses: Sequence[int], sizes: Sizes) -> None:
        view = self._view.with_sizes(sizes.of) if self._is_symbolic else self._view
        if (wanted := (addresses[self._place], view)) != self._encoded and not view.is_empty:
            self._device.encode_tensor_map(self.address, *wanted)
            self._encoded = wanted


class ParameterBlock:
    """Every kernel's parameters in one block, and the `void*[]` by which the driver reads them."""

    def __init__(self, executable: Executable, device: Device) -> None:
        total = sum(len(kernel.buffers) for kernel in executable.kernels)
        self._values = (ctypes.c_uint64 * total)()
        first = ctypes.addressof(self._values)
        table: list[int] = []
        self._arrays = len(executable.inputs) + len(executable.outputs)
        self._places: dict[tuple[int, Size], int] = {(n, 0): n for n in range(self._arrays)}
        """A number for each slot and offset that a kernel is given. The caller's come first."""
        users = defaultdict[int, list[int]](list)
        self._writers = []
        starts, start = [], 0
        for launch, kernel in enumerate(executable.kernels):
            places = [locate(executable, buffer) for buffer in kernel.buffers]
            numbers = [self._places.setdefault(place, len(self._places)) for place in places]
            for number in numbers:
                users[number].append(launch)
            pack = partial(struct.Struct(f"{len(places)}Q").pack_into, self._values, start)
            views = tensor_maps_of(kernel.code, executable.symbols)
            maps = [_TensorMap(device, numbers[n], view) for n, view in views]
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
        self._users = [users[number] for number in range(len(self._places))]
        """For each place, the launches that are given it."""
        self._pointers = [0] * self._arrays
        self._addresses = [0] * len(self._places)
        operand = executable.sizing.table.operand
        self._own = [(slot - self._arrays, operand(at)) for slot, at in self._places][
            self._arrays :
        ]
        self._grids = [operand(kernel.grid[0]) for kernel in executable.kernels]
        self._most_blocks = {
            launch: resident * device.processors
            for launch, kernel in enumerate(executable.kernels)
            if (resident := persistent_blocks(kernel.code))
        }
        self.blocks = [0] * len(self._grids)
        """For each launch."""
        self._sizes: Sizes
        self.stale = set(range(len(self._writers)))
        """The launches whose parameters or grid have changed since the driver last read them."""

    def set_arrays(self, pointers: list[int]) -> None:
        if pointers != self._pointers:
            moved = compress(self._users, map(ne, pointers, self._pointers))
            self.stale.update(chain.from_iterable(moved))
            self._pointers = self._addresses[: self._arrays] = pointers

    def set_own(self, bases: Sequence[int], sizes: Sizes) -> None:
        """The slots after the caller's, and the sizes that offsets and grids are in."""
        values, first = sizes.values, self._arrays
        own = [bases[slot] + (at if at >= 0 else values[~at]) for slot, at in self._own]
        blocks = [grid if grid >= 0 else values[~grid] for grid in self._grids]
        for launch, most in self._most_blocks.items():
            blocks[launch] = min(blocks[launch], most)
        moved = compress(self._users[first:], map(ne, own, self._addresses[first:]))
        self.stale.update(
            chain.from_iterable(moved), compress(count(), map(ne, blocks, self.blocks))
        )
        self._addresses[first:], self.blocks, self._sizes = own, blocks, sizes

    def forget(self) -> None:
        """For when the graphs have missed changes."""
        self.stale.update(range(len(self._writers)))

    def write(self, launch: int) -> None:
        pack, pick, maps = self._writers[launch]
        pack(*pick(self._addresses))
        for each in maps:
            each.update(self._addresses, self._sizes)


class Launches:
    """A run of launches with no work of the host's among them.

    One kernel is launched directly. Several are a chain in a graph, made on the first call. It
    serves all sizes: a node is updated as its grid changes, and disabled while that is empty.

    A kernel that may start early is a dependent launch of the one before it. CUDA does not say what
    such a launch waits for beside a disabled node, so a launch that has ever been empty gets plain
    edges, in a new graph if need be. The device's context must be current, and callers take turns.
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
        self._graph = cleanup.enter_context(ExitStack())
        self._run = frozenset(run)
        self._parameters = parameters
        self._launches = {
            n: (functions[k.name], k.grid[1:], (k.block, k.shared_bytes, parameters.tables[n]))
            for n, k in zip(run, kernels[run.start : run.stop], strict=True)
        }
        self._early = {n for n in run[1:] if may_start_early(kernels[n].code)}
        self._early_edges = set(self._early)
        """Each by the launch that it leads to."""
        self._instance: Handle = None
        self._nodes: dict[int, tuple[Handle, Handle]] = {}
        self._disabled: set[int] = set()

    def enqueue(self, stream: int) -> None:
        if len(self._launches) <= 1:
            self.enqueue_each(stream)
            return
        if self._instance is None:
            self._instantiate()
        if stale := self._parameters.stale & self._run:
            if self._early_edges and self._early_edges & self._edges_of_empty(stale):
                self._instantiate()
                stale = self._parameters.stale & self._run
            self._update(stale)
        self._device.launch_graph(self._instance, stream)

    def enqueue_each(self, stream: int) -> None:
        """Without the graph, which cannot be captured into another. It misses their changes."""
        device, parameters, follows = self._device, self._parameters, False
        for launch, (function, sides, others) in self._launches.items():
            if (blocks := parameters.blocks[launch]) > 0:
                if launch in parameters.stale:
                    parameters.write(launch)
                    parameters.stale.remove(launch)
                start = device.launch_early if follows and launch in self._early else device.launch
                start(function, (blocks, *sides), *others, stream)
                follows = True

    def _edges_of_empty(self, launches: Iterable[int]) -> set[int]:
        return {n + side for n in launches if self._parameters.blocks[n] <= 0 for side in (0, 1)}

    def _update(self, stale: set[int]) -> None:
        device, parameters, disabled = self._device, self._parameters, self._disabled
        for launch in stale:
            (node, description), blocks = self._nodes[launch], parameters.blocks[launch]
            if blocks > 0:
                parameters.write(launch)
                description.gridDimX = blocks
                device.update_node(self._instance, node, description)
            if (blocks > 0) == (launch in disabled):
                device.enable_node(self._instance, node, blocks > 0)
                disabled ^= {launch}
        parameters.stale -= stale

    def _instantiate(self) -> None:
        """The empty launches are left stale, to be disabled."""
        device, parameters = self._device, self._parameters
        self._instance, self._disabled = None, set()
        self._graph.close()
        self._early_edges -= self._edges_of_empty(self._run)
        graph = device.create_graph()
        self._graph.callback(device.destroy_graph, graph)
        previous: list[Handle] = []
        for launch, (function, sides, others) in self._launches.items():
            if (blocks := parameters.blocks[launch]) > 0:
                parameters.write(launch)
            description = device.describe_node(function, (max(blocks, 1), *sides), *others)
            is_early = launch in self._early_edges
            node = device.add_node(graph, [] if is_early else previous, description)
            if is_early:
                device.add_early_edge(graph, previous[0], node)
            self._nodes[launch], previous = (node, description), [node]
        self._instance = device.instantiate(graph)
        self._graph.callback(device.destroy_instance, self._instance)
        parameters.stale |= self._run
        parameters.stale -= {launch for launch in self._run if parameters.blocks[launch] > 0}
