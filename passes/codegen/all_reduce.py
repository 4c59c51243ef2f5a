"""Reductions across threads: butterflies of shuffles within a warp, then shared memory.

Every thread that shares a row combines the warps' results in the same order.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from ...dialects.elements import element_bytes
from ...dialects.index import Index
from ...dialects.mlir import ir
from ...dialects.tile_layout import TileLayout, bit_of
from ..analysis.terms import simplest_guards
from .block import Block
from .builder import integer
from .memory import Memory, Transfer
from .packing import pack, unpack

Row = list[ir.Value]
"""The accumulators of one result: one, or a value and an index for an argmax."""
Combine = Callable[[list[ir.Value]], Row]
"""Takes two rows, one after the other."""


def all_reduce(
    block: Block, rows: list[Row], layout: TileLayout, mask: int, offset: int, combine: Combine
) -> list[Row]:
    """Combines each row over the threads whose positions differ only under `mask`."""
    for bit, image in enumerate(layout.lane.images):
        if image & mask:
            rows = [combine(row + [_across(block, x, 1 << bit) for x in row]) for row in rows]
    if not layout.warp.reach & mask:
        return rows
    gathered = _gather_from_warps(block, rows, layout, mask, offset)
    return [reduce(lambda left, right: combine(left + right), parts) for parts in gathered]


def _across(block: Block, value: ir.Value, lanes: int) -> ir.Value:
    builder = block.builder
    distance, words = builder.constant(lanes, builder.i32), pack(builder, [value], builder.i32)
    return unpack(builder, [block.shuffle(word, "xor", distance) for word in words], value.type)[0]


def _gather_from_warps(
    block: Block, rows: list[Row], layout: TileLayout, mask: int, offset: int
) -> list[list[Row]]:
    """For each row, what each of the warps that share it has."""
    lanes, warps, others = list[Index](), list[Index](), list[Index]()
    for n, image in enumerate(layout.thread.images):
        sharing = lanes if n < len(layout.lane.images) else warps
        (sharing if image & mask else others).append(bit_of(block.frame.thread, n))
    count, first_lane = 1 << len(warps), simplest_guards([_number(lanes) * -1])
    arrays = _claim_arrays(block, offset, rows[0], len(rows) * count << len(others))

    def slot(row: int, warp: Index) -> Index:
        """Neighbouring lanes get neighbouring slots, so they do not conflict."""
        return _number(others) + (warp + row * count) * (1 << len(others))

    def read(at: Index) -> Row:
        return [m.load([Transfer(m.advance(base, at), (), [[0]])])[0] for m, base in arrays]

    for column, (memory, base) in zip(zip(*rows, strict=True), arrays, strict=True):
        pointers = (memory.advance(base, slot(row, _number(warps))) for row in range(len(rows)))
        writes = (Transfer(pointer, first_lane, [[row]]) for row, pointer in enumerate(pointers))
        memory.store(writes, column.__getitem__)
    block.settle()
    return [[read(slot(row, Index.of(w))) for w in range(count)] for row in range(len(rows))]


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


def _number(bits: Sequence[Index]) -> Index:
    return Index.sum((bit, 1 << place) for place, bit in enumerate(bits))
