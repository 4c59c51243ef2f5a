"""The code of a tile.convert, by each of its routes.

Layouts with the same axes are related through positions. Here a thread's elements go by the part
of the position that their register gives, so replicated registers need no care.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ...dialects.attributes import from_attribute
from ...dialects.index import Index
from ...dialects.linear_layout import LinearLayout
from ...dialects.mlir import ir
from ...dialects.routes import Shuffles, Strides, shared_elements
from ...dialects.swizzle import Swizzle
from ...dialects.tile_layout import TileLayout
from ..analysis.frame import Guards, find_vectors
from ..analysis.terms import simplest_guards
from .block import Block
from .memory import Memory, Registers, Transfer
from .packing import pack, unpack

_ByPosition = dict[int, ir.Value]
_Transfers = Callable[[ir.Value, TileLayout, Guards], Iterator[Transfer]]
"""One side's accesses to the shared memory that starts at a pointer."""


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
        case Strides(strides):
            conversion.through_memory(partial(conversion.strided, strides), values, deliver)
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
        builder, writer, reader = self.builder, self.writer, self.reader
        gained, lost = route.to_lanes, route.to_registers
        common = list(dict.fromkeys(position & ~gained for position in held))
        columns = [
            pack(builder, [held.get(p | bit, self.padding) for p in common], builder.i32)
            for bit in (0, gained)
        ]
        diagonal = LinearLayout(
            tuple(i & ~gained | lost * bool(i & gained) for i in reader.lane.images)
        )
        rounds = self._swap_where(writer.lane, lost, columns)
        for number, flip in enumerate((0, lost) if gained or lost else (0,)):
            if flip or diagonal != writer.lane:
                lane = self.block.apply(diagonal.then(writer.holder))
                lane = builder.arith("xori", lane, writer.holder(flip))
                rounds[number] = [self.block.shuffle(word, "idx", lane) for word in rounds[number]]
        rows = self._swap_where(reader.lane, gained, rounds)
        return {
            position | bit: element
            for bit, words in zip((0, lost) if lost else (0,), rows, strict=False)
            for position, element in zip(
                common, unpack(builder, words, self.memory.element), strict=False
            )
        }

    def _swap_where(
        self, lanes: LinearLayout, bit: int, pair: list[list[ir.Value]]
    ) -> list[list[ir.Value]]:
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
        size = shared_elements(self.op.route, writer.tile) * memory.size
        base = self.block.claim(from_attribute(self.op.through)["offset"], size)
        first_replica = simplest_guards([writer.replica(self.frame.thread) * -1])
        memory.store(transfers(base, writer, first_replica), lambda k: values.get(k, self.padding))
        self.block.after_barrier(lambda: deliver(memory.load(transfers(base, self.reader, ()))))

    def swizzled(
        self, swizzle: Swizzle, base: ir.Value, layout: TileLayout, guards: Guards
    ) -> Iterator[Transfer]:
        """By position. Padding is written too, which needs no guard, unless nobody reads it."""
        builder, memory, slots = self.builder, self.memory, swizzle.slots(layout)
        assert slots is not None
        offsets = [slot * swizzle.vector for slot in slots.images]
        count = len(offsets) - len(layout.thread.images)
        of_vector, of_thread = (LinearLayout(tuple(p)) for p in (offsets[:count], offsets[count:]))
        start = self.block.apply(of_thread)
        for offset in sorted(map(of_vector, range(of_vector.size))):
            if self.reader.is_padding(swizzle.memory(offset) & self.reader.register.reach):
                continue
            # Where no thread sets a bit, XOR is addition, and addition is free.
            mixed, added = offset & of_thread.reach, offset & ~of_thread.reach
            pointer = memory.advance(base, builder.arith("xori", start, mixed) if mixed else start)
            positions = [[swizzle.memory(offset + step)] for step in range(swizzle.vector)]
            yield Transfer(memory.advance(pointer, Index.of(added)), guards, positions)

    def strided(
        self, strides: Sequence[int], base: ir.Value, layout: TileLayout, guards: Guards
    ) -> Iterator[Transfer]:
        """By register. Padding has no address, so it is masked."""
        accesses = {
            register: (
                Index.sum(zip(layout.coordinates(place), strides, strict=True)),
                simplest_guards([*guards, *self.frame.within_tile(layout, register)]),
            )
            for register, place in self.frame.places(layout).items()
        }
        for vector in find_vectors(accesses, self.memory.size):
            pointer = self.memory.advance(base, vector.address)
            yield Transfer(pointer, vector.context, vector.registers)
