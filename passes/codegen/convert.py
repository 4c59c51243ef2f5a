"""The code of a tile.convert, by each of its routes.

Layouts with the same axes are related through positions. Here a thread's elements go by the part
of the position that their register gives, so replicated registers need no care.
"""

from collections.abc import Callable, Iterator
from functools import partial

from ...dialects.attributes import from_attribute
from ...dialects.index import Index
from ...dialects.linear_layout import LinearLayout
from ...dialects.mlir import ir
from ...dialects.routes import Shuffles, Strides, shared_bytes
from ...dialects.swizzle import Swizzle
from ...dialects.tile_layout import TileLayout
from ..analysis.terms import simplest_guards
from .block import Block
from .memory import Memory, Registers, Transfer
from .packing import pack, unpack

_ByPosition = dict[int, ir.Value]
_Words = list[ir.Value]
_Transfers = Callable[[ir.Value, TileLayout, bool], Iterator[Transfer]]
"""One side's accesses to the shared memory that starts at a pointer. True is the writer's."""


def convert(
    block: Block,
    op: ir.OpView,
    layouts: tuple[TileLayout, TileLayout],
    value_of: Callable[[int], ir.Value],
    deliver: Callable[[Registers], None],
) -> None:
    """Takes the writer's values now, and delivers the reader's by the time the block settles."""
    (writer, reader), places = layouts, block.frame.places
    conversion = _Conversion(block, op, writer, reader)
    values = {register: value_of(register) for register in places(writer)}
    held = {writer.register(register): value for register, value in values.items()}

    def deliver_positions(held: _ByPosition) -> None:
        deliver({register: held[reader.register(register)] for register in places(reader)})

    match route := op.route:
        case Strides():
            conversion.through_memory(partial(conversion.strided, route), values, deliver)
        case Swizzle():
            conversion.through_memory(partial(conversion.swizzled, route), held, deliver_positions)
        case Shuffles():
            deliver_positions(conversion.shuffled(route, held))
        case _:
            deliver_positions(held)


class _Conversion:
    def __init__(self, block: Block, op: ir.OpView, writer: TileLayout, reader: TileLayout) -> None:
        self.block, self.builder, self.frame = block, block.builder, block.frame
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
        thread = builder.variables[self.frame.thread]
        has_bit = builder.at_least(builder.arith("andi", thread, 1 << lanes.images.index(bit)), 1)
        return [
            [builder.op("arith.select", [has_bit, *w], builder.i32) for w in zip(*o, strict=True)]
            for o in ((second, first), (first, second))
        ]

    def through_memory(
        self,
        transfers: _Transfers,
        values: dict[int, ir.Value],
        deliver: Callable[[dict[int, ir.Value]], None],
    ) -> None:
        memory, writer = self.memory, self.writer
        size = shared_bytes(self.op.route, writer.tile, memory.size)
        base = self.block.claim(from_attribute(self.op.through)["offset"], size)
        memory.store(transfers(base, writer, True), lambda k: values.get(k, self.padding))
        self.block.after_barrier(lambda: deliver(memory.load(transfers(base, self.reader, False))))

    def swizzled(
        self, swizzle: Swizzle, base: ir.Value, layout: TileLayout, writing: bool
    ) -> Iterator[Transfer]:
        """By position."""
        guards = simplest_guards([layout.replica(self.frame.thread) * -1] if writing else [])
        builder, memory = self.builder, self.memory
        of_thread, offsets = swizzle.accesses(layout, self.reader)
        start = self.block.apply(of_thread)
        for offset in offsets:
            # Where no thread sets a bit, XOR is addition, and addition is free.
            mixed, added = offset & of_thread.reach, offset & ~of_thread.reach
            pointer = memory.advance(base, builder.arith("xori", start, mixed) if mixed else start)
            positions = [[swizzle.memory(offset + step)] for step in range(swizzle.vector)]
            yield Transfer(memory.advance(pointer, Index.of(added)), guards, positions)

    def strided(
        self, route: Strides, base: ir.Value, layout: TileLayout, writing: bool
    ) -> Iterator[Transfer]:
        """By register."""
        for vector in self.frame.staged(layout, route, self.memory.size, writing):
            pointer = self.memory.advance(base, vector.address)
            yield Transfer(pointer, vector.context, vector.registers)
