"""The code that moves aligned pieces: a thread's covers, and a block's footprints and spans."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.size import Size
from ....dialects.support.mlir import ir
from ....dialects.targets import VECTOR_BYTES
from ...emit.builder import Builder
from ..tile.covers import Cover, Reads
from ..tile.footprints import Copy
from ..tile.spans import Flush
from ..tile.vectors import Guards, Vector, find_vectors
from .block import Block
from .memory import Memory, Registers, VectorTransfer
from .packing import WORD_BYTES, pack, unpack

Transfers = Callable[[Sequence[Vector[Guards]]], Iterable[VectorTransfer]]
"""Gives vectors their pointers into one memory."""


def from_pointer(memory: Memory, pointer: ir.Value) -> Transfers:
    return lambda vectors: [
        VectorTransfer(memory.advance(pointer, each.address), each.context, each.registers)
        for each in vectors
    ]


def read(
    memory: Memory, transfers: Transfers, reads: Reads, guarded: Container[int] = ()
) -> Registers:
    """The `guarded` registers get 0 where their guards fail. Others may get anything there."""
    builder, values = memory.builder, memory.load(transfers(reads.vectors))
    tails = {
        tail: _read_tail(memory, transfers, [x for x in reads.covers if x.tail == tail])
        for tail in dict.fromkeys(cover.tail for cover in reads.covers)
    }
    loaded = [
        [memory.load_words(piece, tails[cover.tail]) for piece in transfers(cover.pieces)]
        for cover in reads.covers
    ]
    for cover, pieces in zip(reads.covers, loaded, strict=True):
        words = _shifted(builder, [x for piece in pieces for x in piece], cover.skew * memory.size)
        used = (max(place for place, _ in cover.picks.values()) + 1) * memory.size
        elements = unpack(builder, words[: -(-used // WORD_BYTES)], memory.element)
        for register, (place, guards) in cover.picks.items():
            values[register] = elements[place]
            if guards and register in guarded:
                choices = [builder.holds(guards), elements[place], builder.zero(memory.element)]
                values[register] = builder.op("arith.select", choices, memory.element)
    return values


def _read_tail(memory: Memory, transfers: Transfers, covers: Sequence[Cover]) -> list[ir.Value]:
    """The words of a buffer's last piece, if it is cut short, in threads whose covers have it."""
    builder, tail = memory.builder, covers[0].tail
    if not tail:
        return []

    def words() -> list[ir.Value]:
        values = memory.load(transfers(find_vectors(dict(enumerate(tail)), memory.size)))
        return pack(builder, [values[n] for n in range(len(tail))], builder.i32)

    start, _ = tail[0]
    ends = ((cover.pieces[0].address, cover.pieces[-1].address) for cover in covers)
    reaches = (builder.holds([last - start, start - first]) for first, last in ends)
    zeros = [builder.zero(builder.i32)] * -(-len(tail) * memory.size // WORD_BYTES)
    is_near = reduce(partial(builder.arith, "ori"), reaches)
    return builder.branch(is_near, words, lambda: zeros, [builder.i32] * len(zeros))


def _shifted(builder: Builder, words: list[ir.Value], skew: Index) -> list[ir.Value]:
    """Without the first `skew` bytes. Whole words move by selects, and the rest by a funnel."""
    if skew.is_constant and not skew.sizes:
        return words
    amount, zero = builder.index(skew, builder.i32), builder.zero(builder.i32)
    for step in 2, 1:
        if skew.alignment <= step * WORD_BYTES and not skew.is_within(step * WORD_BYTES):
            is_set = builder.compare("ne", builder.arith("andi", amount, step * WORD_BYTES), 0)
            pairs = zip([*words[step:], *[zero] * step], words, strict=True)
            words = [builder.op("arith.select", [is_set, *pair], builder.i32) for pair in pairs]
    if skew.alignment >= WORD_BYTES:
        return words
    bits, halves = builder.arith("shli", amount, 3), pairwise([*words, zero])
    return [builder.op("llvm.intr.fshr", [high, low, bits], builder.i32) for low, high in halves]


def copy_footprint(
    block: Block, memory: Memory, copy: Copy, source: ir.Value, elements: Size, target: ir.Value
) -> None:
    """From a buffer of so many elements. The pieces have arrived after the next barrier."""
    builder, width = block.builder, len(copy.source.registers)

    def piece() -> list[ir.Value]:
        [transfer], size = from_pointer(memory, source)([copy.source]), None
        if elements % width != 0:
            left = builder.index((elements - copy.source.address) * memory.size, builder.i64)
            size = builder.resize(builder.arith("minsi", left, VECTOR_BYTES), builder.i32)
        return memory.copy(transfer, memory.advance(target, Index.of(copy.slot) * width), size)

    _for_each(block, copy.slot, copy.exists, piece)
    block.expect_copies()


def flush_spans(
    block: Block, memory: Memory, flushes: Sequence[Flush], source: ir.Value, target: ir.Value
) -> None:
    def move(flush: Flush) -> list[ir.Value]:
        values = read(memory, from_pointer(memory, source), flush.reads)
        write, width = replace(flush.write, context=()), len(flush.write.registers)
        if flush.is_head is not None:
            holds, op = block.builder.holds([flush.is_head]), block.builder.op
            sides = ((n, [holds, values[n], values[n + width]]) for n in range(width))
            values = {n: op("arith.select", choice, memory.element) for n, choice in sides}
        memory.store(from_pointer(memory, target)([write]), values.__getitem__)
        return []

    for flush in flushes:
        _for_each(block, flush.slot, flush.write.context, partial(move, flush))


def _for_each(block: Block, slot: Dim, guards: Guards, body: Callable[[], list[ir.Value]]) -> None:
    """The threads take the values of `slot` in turns. A loop keeps the code short."""
    builder, thread = block.builder, block.indexing.thread
    turn = Dim(-2, slot.extent // thread.extent)

    def step(_: list[ir.Value]) -> list[ir.Value]:
        builder.variables[slot] = builder.index(Index.of(turn) * thread.extent + Index.of(thread))
        return builder.guarded([x for x in guards if slot in x.dims], body)

    of_the_tile = [guard for guard in guards if slot not in guard.dims]
    builder.guarded(of_the_tile, partial(builder.loops, [turn], [], step))
