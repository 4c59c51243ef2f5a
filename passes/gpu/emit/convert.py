"""The code of a tile.convert, by each of its routes.

Within a warp, layouts are related through positions. There a thread's elements go by the part of
the position that their register gives, so replicated registers need no care.
"""

from collections.abc import Callable, Iterator

from ....dialects.algebra.linear_layout import LinearLayout
from ....dialects.algebra.swizzle import Swizzle
from ....dialects.algebra.tile_layout import TileLayout
from ....dialects.support.attributes import from_attribute
from ....dialects.support.mlir import ir
from ....dialects.tile.routes import Shuffles, Strides, shared_bytes
from .accesses import Accesses
from .block import Block
from .memory import Memory, Registers, VectorTransfer
from .packing import pack, unpack
from .staging import Staged

_ByPosition = dict[int, ir.Value]
_Words = list[ir.Value]


def convert(
    block: Block,
    accesses: Accesses,
    op: ir.OpView,
    value_of: Callable[[int], ir.Value],
    deliver: Callable[[Registers], None],
) -> None:
    """Takes the writer's values now, and delivers the reader's by the time the block settles."""
    writer, reader = accesses.layout(op.source), accesses.layout(op.result)
    conversion, places = _Conversion(block, op, writer, reader), block.indexing.places
    if isinstance(route := op.route, Strides | Swizzle):
        conversion.through_memory(*accesses.convert(op), value_of, deliver)
        return
    held = {writer.register(register): value_of(register) for register in places(writer)}
    if isinstance(route, Shuffles):
        held = conversion.shuffled(route, held)
    deliver({register: held[reader.register(register)] for register in places(reader)})


class _Conversion:
    def __init__(self, block: Block, op: ir.OpView, writer: TileLayout, reader: TileLayout) -> None:
        self.block, self.builder, self.indexing = block, block.builder, block.indexing
        self.op, self.writer, self.reader = op, writer, reader
        self.memory = Memory(self.builder, op.result.type.element_type)
        self.padding = self.builder.zero(self.memory.element)

    def shuffled(self, route: Shuffles, held: _ByPosition) -> _ByPosition:
        """A swap of a register bit with a lane bit transposes 2x2 squares, in two rounds.

        In the first, each lane gets the element on the diagonal, and in the second the other. So
        every lane sends one word and receives one. If the other lane bits stay where they are,
        each lane has its diagonal already.
        """
        gained, lost = route.to_lanes, route.to_registers
        common = list(dict.fromkeys(position & ~gained for position in held))
        columns = [[held.get(p | bit, self.padding) for p in common] for bit in (0, gained)]
        words = [pack(self.builder, column, self.builder.i32) for column in columns]
        first, second = self._swap_where(self.writer.lane, lost, words)

        lanes = (lost if image and image == gained else image for image in self.reader.lane.images)
        diagonal = LinearLayout(tuple(lanes))
        first = self._fetch(first, diagonal, 0)
        second = self._fetch(second, diagonal, lost) if gained or lost else first

        rows = self._swap_where(self.reader.lane, gained, [first, second])
        result: _ByPosition = {}
        for bit, row in zip((0, lost), rows if lost else rows[:1], strict=False):
            elements = unpack(self.builder, row, self.memory.element)
            result |= zip((position | bit for position in common), elements, strict=False)
        return result

    def _fetch(self, words: _Words, source: LinearLayout, flip: int) -> _Words:
        """The words of the writer's lane at the position `source(lane) ^ flip`."""
        if source == self.writer.lane and not flip:
            return words
        holder = self.writer.holder
        lane = self.builder.arith("xori", self.block.apply(source.then(holder)), holder(flip))
        return [self.block.shuffle(word, "idx", lane) for word in words]

    def _swap_where(self, lanes: LinearLayout, bit: int, pair: list[_Words]) -> list[_Words]:
        """Two lists of words, exchanged in the lanes whose positions have the bit."""
        builder, (first, second) = self.builder, pair
        if not bit or first == second:
            return [first, second]
        thread = builder.variables[self.indexing.thread]
        has_bit = builder.compare(
            "sge", builder.arith("andi", thread, 1 << lanes.images.index(bit)), 1
        )
        return [
            [builder.op("arith.select", [has_bit, *w], builder.i32) for w in zip(*o, strict=True)]
            for o in ((second, first), (first, second))
        ]

    def through_memory(
        self,
        writes: Staged,
        reads: Staged,
        value_of: Callable[[int], ir.Value],
        deliver: Callable[[Registers], None],
    ) -> None:
        memory = self.memory
        size = shared_bytes(self.op.route, self.writer.tile, memory.size)
        base = self.block.claim(from_attribute(self.op.through)["offset"], size)
        memory.store(shared_transfers(self.block, memory, base, writes), value_of)
        self.block.after_barrier(
            lambda: deliver(memory.load(shared_transfers(self.block, memory, base, reads)))
        )


def shared_transfers(
    block: Block, memory: Memory, base: ir.Value, side: Staged
) -> Iterator[VectorTransfer]:
    for vector in side.vectors:
        pointer, address = base, vector.address
        if swizzle := side.swizzle:
            # Where no thread sets a bit, XOR is addition, and addition is free.
            start, mixed = block.apply(swizzle), address.constant & swizzle.reach
            step = block.builder.arith("xori", start, mixed) if mixed else start
            pointer, address = memory.advance(base, step), address - mixed
        yield VectorTransfer(memory.advance(pointer, address), vector.context, vector.registers)
