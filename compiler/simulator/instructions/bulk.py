"""`cp.async.bulk.tensor`, or TMA: one thread moves a box between global and shared memory.

The box lies densely in shared memory, under its map's swizzle. What is outside the array is loaded
as zeros, and not stored. In im2col mode its rows are one tap's pixels, window after window.
The data moves at once, and its stamp keeps everyone off until the wait.
"""

from collections.abc import Callable

import numpy as np

from ..batch import Batch, Step
from ..clocks import Stamp, advance
from ..interleaving import PIECE, Groups, InterleavedBatch, interleaved, issued_by
from ..lanes import EVERY_LANE, WARP, Array, Fault, restrict, select
from ..spaces import WORDS, Access, GlobalSpace, Place
from ..syntax import TYPES, Address, Operand, as_list
from ..tensor_maps import TENSOR_MAP_BYTES, TensorMap, decoded, swizzled
from .access import address_reader, load_from, operands_without_hints
from .decoder import S32, U32, Decoder, UnknownError
from .waits import checked_mbarrier, find_mbarrier

_BOX_ALIGNMENT, _MAP_ALIGNMENT = 128, 64
_LOAD, _STORE = (Access(kind, "global", PIECE) for kind in ("load", "store"))
_FILL, _DRAIN = (Access(kind, "shared", PIECE, by="a bulk copy") for kind in ("store", "load"))


def bulk_copy(op: Decoder) -> Step:
    if op.take("commit_group"):
        op.operands(0)
        return _commit
    if op.take("wait_group"):
        op.take("read")
        return _waiter(op.group_count())
    op.require("tensor")
    mode = op.take("tile", "im2col", "im2col_no_offs") or "tile"
    rank = int(op.require("1d", "2d", "3d", "4d", "5d")[0])
    is_store = op.require("global", "shared::cluster", "shared::cta") == "global"
    op.require("shared::cta" if is_store else "global")
    op.require("bulk_group" if is_store else "mbarrier::complete_tx::bytes")
    if mode == ("im2col" if is_store else "im2col_no_offs"):
        raise UnknownError
    return (_store if is_store else _load)(op, rank, mode != "tile")


class _Box:
    """One copy's pieces. They are padded to whole warps, and counted as if lanes moved them."""

    def __init__(
        self, block: InterleavedBatch, thread: int, rank: int, by_windows: bool, values: list[int]
    ) -> None:
        (at, map_at), corner, offsets = values[:2], tuple(values[2:][:rank]), values[2 + rank :]
        self.block, self.map = block, _tensor_map(block, map_at)
        self.issuers = slice(thread // WARP, thread // WARP + 1)
        if len(corner) != len(self.map.extents):
            raise Fault((0, 0), f"the tensor map has {len(self.map.extents)} dimensions")
        if by_windows != bool(self.map.windows):
            raise Fault((0, 0), "the copy and its tensor map must both be for im2col, or neither")
        if at % _BOX_ALIGNMENT or corner[0] * self.map.element_bytes % PIECE:
            where = f"{corner} and {block.launch.layout.shared.describe(at)}"
            needs = f"{PIECE} bytes in its array, and {_BOX_ALIGNMENT} in shared memory"
            raise Fault((0, 0), f"misaligned access: a box at {where} must be aligned to {needs}")
        address, sizes = self.map.pieces(corner, tuple(offsets))
        self.count = len(sizes)
        self.shared = swizzled(at + PIECE * np.arange(self.count)[None], self.map.swizzle)
        self.address, self.sizes = _whole_warps(address), _whole_warps(sizes)
        self.space: GlobalSpace = block.global_space.for_copy(thread, self.sizes.size)

    def in_shared(self, access: Access, stamp: Stamp) -> Place:
        return self.block.shared_space.locate_async(access, self.shared, self.issuers, stamp)

    def load(self) -> Array:
        words: Array = np.zeros(self.sizes.shape, WORDS[PIECE])
        if (whole := restrict(EVERY_LANE, self.sizes == PIECE)) is not None:
            loaded = load_from(list(self.space.locate(_LOAD, self.address, whole)))
            words = select(whole, loaded, words)
        if (cut := restrict(EVERY_LANE, self.sizes % PIECE != 0)) is not None:
            loaded = self.space.load_prefixes(_LOAD, self.address, cut, self.sizes)
            words = select(cut, loaded, words)
        if self.map.is_tf32:
            words = _rounded_to_tf32(np.ascontiguousarray(words).view(U32)).view(words.dtype)
        return words[:, : self.count]

    def store(self, words: Array) -> None:
        words, size = _whole_warps(words[0]), self.map.element_bytes
        self._store(PIECE, 0, self.sizes == PIECE, words)
        for at in range(0, int((self.sizes % PIECE).max()), size):
            elements = words[..., None].view(WORDS[size])[..., at // size]
            self._store(size, at, self.sizes % PIECE > at, elements)

    def _store(self, width: int, offset: int, chosen: Array, values: Array) -> None:
        if (lanes := restrict(EVERY_LANE, chosen)) is not None:
            for place in self.space.locate(
                _STORE._replace(width=width), self.address + offset, lanes
            ):
                place.store(values)


def _rounded_to_tf32(bits: Array) -> Array:
    """To nearest, and a tie to even."""
    rounded = bits + 0xFFF + (bits >> 13 & 1) & 0xFFFFE000
    result: Array = np.where(np.isnan(bits.view(np.float32)), U32.type(0x7FFFE000), rounded)
    return result


def _whole_warps(values: Array) -> Array:
    return np.concatenate([values, np.zeros(-len(values) % WARP, values.dtype)])[None]


def _tensor_map(block: InterleavedBatch, address: int) -> TensorMap:
    """It must be in a parameter, or in constant or global memory."""
    buffer = block.launch.buffers.find(address)
    if buffer and address >= buffer.region.address and address % _MAP_ALIGNMENT == 0:
        data = buffer.region.part(address, TENSOR_MAP_BYTES).data.tobytes()
        if len(data) == TENSOR_MAP_BYTES and (found := decoded(data)):
            return found
    raise Fault((0, 0), f"there is no tensor map at {address % 2**64:#x}")


def _box_reader(
    op: Decoder, shared: Operand, tensor: Operand, rank: int
) -> Callable[[Batch], list[Array]]:
    if not isinstance(tensor, Address) or len(tensor.coordinates) != rank:
        raise op.malformed(f"expected a tensor map and {rank} coordinates, found {tensor!r}")
    reads = [address_reader(op, shared), address_reader(op, tensor._replace(coordinates=()))]
    reads += [op.source(coordinate, S32) for coordinate in tensor.coordinates]
    return lambda batch: [read(batch) for read in reads]


def _load(op: Decoder, rank: int, by_windows: bool) -> Step:
    shared, tensor, mbarrier, *listed = operands_without_hints(op, 3 + by_windows)
    offsets = [op.source(offset, TYPES["u16"]) for each in listed for offset in as_list(each)]
    if by_windows and len(offsets) != rank - 2:
        raise op.malformed("expected an offset for each dimension but the first and the last")
    read, address = _box_reader(op, shared, tensor, rank), address_reader(op, mbarrier)
    op.needs.narrowest_access["shared"] = min(op.needs.narrowest_access["shared"], 8)

    def step(batch: Batch) -> None:
        block = interleaved(batch)
        barriers = checked_mbarrier(batch, Access("load", "shared", 8), address(batch))
        values = *read(batch), *(offset(batch) for offset in offsets)
        for thread, at, *operands in block.each_thread(barriers, *values):
            with issued_by(thread):
                barrier = find_mbarrier(block, thread, at)
                box = _Box(block, thread, rank, by_windows, operands)
                block.bulk_loads += 1
                agent = block.clocks.stream(("load", at), f"a bulk copy into {barrier.name}")
                stamp = Stamp(agent, block.bulk_loads)
                box.in_shared(_FILL, stamp).store(box.load())
                barrier.copies.append((box.count * PIECE, stamp))

    return step


def _store(op: Decoder, rank: int, by_windows: bool) -> Step:
    tensor, shared = operands_without_hints(op, 2)
    read = _box_reader(op, shared, tensor, rank)

    def step(batch: Batch) -> None:
        block = interleaved(batch)
        for thread, *operands in block.each_thread(*read(batch)):
            with issued_by(thread):
                if thread not in block.bulk_stores:
                    name = f"a bulk copy of thread {thread}"
                    block.bulk_stores[thread] = Groups(block.clocks.stream(("store", thread), name))
                box = _Box(block, thread, rank, by_windows, operands)
                box.store(box.in_shared(_DRAIN, block.bulk_stores[thread].issue()).load())

    return step


def _storing(block: InterleavedBatch) -> list[tuple[int, Groups]]:
    """Groups that a thread commits before its first copy are empty, and need no count."""
    threads = (thread for (thread,) in block.each_thread())
    return [(each, block.bulk_stores[each]) for each in threads if each in block.bulk_stores]


def _commit(batch: Batch) -> None:
    for _, groups in _storing(interleaved(batch)):
        groups.committed += 1


def _waiter(pending: int) -> Step:
    def step(batch: Batch) -> None:
        block = interleaved(batch)
        for thread, groups in _storing(block):
            advance(block.clocks.of_warp[thread // WARP], groups.finish_all_but(pending))

    return step
