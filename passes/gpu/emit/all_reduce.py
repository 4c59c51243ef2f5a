"""Reductions across threads: butterflies of shuffles within a warp, then shared memory.

The warps' results are combined by butterflies too, in the same order in every warp that needs them.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from ....dialects.algebra.index import Index
from ....dialects.algebra.tile_layout import TileLayout
from ....dialects.support.elements import element_bytes, integer
from ....dialects.support.mlir import ir
from ..tile.vectors import Guards
from .block import Block
from .memory import Memory, VectorTransfer
from .packing import pack, unpack
from .staging import Partials

Row = list[ir.Value]
"""The accumulators of one result: one, or a value and an index for an argmax."""
Combine = Callable[[list[ir.Value]], Row]
"""Takes two rows, one after the other."""


def all_reduce(
    block: Block,
    rows: list[Row],
    layout: TileLayout,
    mask: int,
    offset: int,
    combine: Combine,
    needed: Guards,
) -> list[Row]:
    """Combines each row over the threads whose positions differ only under `mask`.

    Only the warps in which `needed` holds get the totals.
    """
    lanes = [bit for bit, image in enumerate(layout.lane.images) if image & mask]
    rows = _butterflies(block, rows, lanes, combine)
    if not layout.warp.reach & mask:
        return rows
    partials = Partials(block.indexing.thread, layout, mask)
    gathered = _gather_from_warps(block, rows, partials, offset, needed)
    rows = [reduce(lambda left, right: combine(left + right), parts) for parts in gathered]
    return _butterflies(block, rows, partials.lanes, combine)


def _butterflies(block: Block, rows: list[Row], bits: Sequence[int], combine: Combine) -> list[Row]:
    for bit in bits:
        rows = [combine(row + [_across(block, x, 1 << bit) for x in row]) for row in rows]
    return rows


def _across(block: Block, value: ir.Value, lanes: int) -> ir.Value:
    builder = block.builder
    distance, words = builder.constant(lanes, builder.i32), pack(builder, [value], builder.i32)
    return unpack(builder, [block.shuffle(word, "xor", distance) for word in words], value.type)[0]


def _gather_from_warps(
    block: Block, rows: list[Row], partials: Partials, offset: int, needed: Guards
) -> list[list[Row]]:
    """For each row, this lane's share of the warps' results."""
    arrays = _claim_arrays(block, offset, rows[0], len(rows) * partials.per_row)
    for column, (memory, base) in zip(zip(*rows, strict=True), arrays, strict=True):
        pointers = (memory.advance(base, partials.written(row)) for row in range(len(rows)))
        writes = (VectorTransfer(at, partials.writers, [[row]]) for row, at in enumerate(pointers))
        memory.store(writes, column.__getitem__)
    block.settle()
    slots = [slot for row in range(len(rows)) for slot in partials.read(row)]
    columns = [
        memory.load(
            VectorTransfer(memory.advance(base, at), needed, [[n]]) for n, at in enumerate(slots)
        )
        for memory, base in arrays
    ]
    parts = [[column[n] for column in columns] for n in range(len(slots))]
    each = len(parts) // len(rows)
    return [parts[at : at + each] for at in range(0, len(parts), each)]


def _claim_arrays(
    block: Block, offset: int, like: Row, length: int
) -> list[tuple[Memory, ir.Value]]:
    """An array for each value's type. The widest lie first, which keeps them all aligned."""
    sizes = [element_bytes(value.type) * length for value in like]
    base, of_bytes = block.claim(offset, sum(sizes)), Memory(block.builder, integer(8))
    order = sorted(range(len(like)), key=lambda n: -sizes[n])
    starts = [sum(sizes[m] for m in order[: order.index(n)]) for n in range(len(like))]
    return [
        (Memory(block.builder, value.type), of_bytes.advance(base, Index.of(start)))
        for value, start in zip(like, starts, strict=True)
    ]
