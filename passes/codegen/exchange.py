"""Passing values between the threads of a block: by shuffles, and through shared memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from ...dialects.attributes import from_attribute
from ...dialects.elements import element_bytes
from ...dialects.index import Index
from ...dialects.linear_layout import LinearLayout
from ...dialects.mlir import ir
from ...dialects.ops import create
from ...dialects.swizzle import Swizzle
from ...dialects.targets import WARP_SIZE
from ...dialects.tile_layout import TileLayout
from ..analysis.frame import Frame, Guards, find_vectors
from ..analysis.terms import simplest_guards
from .builder import Builder, integer
from .memory import Memory, Transfer

SHARED_SYMBOL = "shared"

Registers = dict[int, ir.Value]
Combine = Callable[[list[ir.Value]], list[ir.Value]]


class Exchange:
    """It places the barriers: as few as keep every write apart from the reads around it."""

    def __init__(self, builder: Builder, frame: Frame) -> None:
        self.builder, self.frame = builder, frame
        self._unread: list[Callable[[], None]] = []
        self._in_use: list[range] = []

    def settle(self) -> None:
        """Does the reads of every conversion that has been written. They share one barrier."""
        if self._unread:
            create("gpu.barrier")
        while self._unread:
            self._unread.pop(0)()

    def release(self) -> None:
        """Waits until every thread has done its reads, so that anything may be overwritten."""
        self.settle()
        if self._in_use:
            create("gpu.barrier")
            self._in_use.clear()

    def convert(
        self,
        op: ir.OpView,
        layouts: tuple[TileLayout, TileLayout],
        value_of: Callable[[int], ir.Value],
        deliver: Callable[[Registers], None],
    ) -> None:
        """Writes now, and delivers the result no later than `settle`."""
        (writer, reader), through = layouts, from_attribute(op.through)
        if not through:
            holder = {writer.register(register): register for register in self.frame.places(writer)}
            deliver({r: value_of(holder[reader.register(r)]) for r in self.frame.places(reader)})
            return
        memory, live = Memory(self.builder, op.result.type.element_type), self.frame.places(writer)
        values = {register: value_of(register) for register in live}
        swizzle, strides = op.swizzle, through.get("strides")
        if swizzle:
            elements = swizzle.memory.size
        else:
            elements = 1 + sum((n - 1) * s for n, s in zip(writer.tile, strides, strict=True))
        base = self._claim(through["offset"], elements * memory.size)

        def transfers(layout: TileLayout, guards: Guards) -> Iterator[Transfer]:
            if swizzle:
                return self._swizzled(memory, base, layout, swizzle, guards)
            return self._strided(memory, base, layout, strides, guards)

        once = simplest_guards([writer.replica(self.frame.thread) * -1])
        zero = self.builder.zero(memory.element)
        memory.store(transfers(writer, once), lambda register: values.get(register, zero))
        self._unread.append(lambda: deliver(memory.load(transfers(reader, ()))))

    def _swizzled(
        self, memory: Memory, base: ir.Value, layout: TileLayout, swizzle: Swizzle, guards: Guards
    ) -> Iterator[Transfer]:
        builder, to_offset = self.builder, swizzle.memory.inverse()
        of_thread, of_register = layout.thread.then(to_offset), layout.register.then(to_offset)
        start, moving = self._apply(of_thread), reduce(int.__or__, of_thread.images)
        holder = {of_register(register): register for register in range(of_register.size)}
        for offset in sorted(holder)[:: swizzle.vector]:
            # Where no thread sets a bit, XOR is addition, and addition is free.
            mixed = builder.arith("xori", start, offset & moving) if offset & moving else start
            pointer = memory.advance(memory.advance(base, mixed), Index.of(offset & ~moving))
            yield Transfer(pointer, guards, [[holder[offset + i]] for i in range(swizzle.vector)])

    def _apply(self, of_thread: LinearLayout) -> ir.Value:
        """Bits that move the same distance move together."""
        builder, masks = self.builder, dict[int, int]()
        for source, image in enumerate(of_thread.images):
            for target in range(image.bit_length()):
                if image >> target & 1:
                    masks[target - source] = masks.get(target - source, 0) | 1 << source
        total = builder.constant(0, builder.i32)
        for shift, mask in masks.items():
            bits = builder.arith("andi", builder.variables[self.frame.thread], mask)
            moved = builder.arith("shli" if shift > 0 else "shrui", bits, abs(shift))
            total = builder.arith("xori", total, moved)
        return total

    def _strided(
        self,
        memory: Memory,
        base: ir.Value,
        layout: TileLayout,
        strides: Sequence[int],
        guards: Guards,
    ) -> Iterator[Transfer]:
        accesses = {
            register: (
                Index.sum(zip(layout.coordinates(place), strides, strict=True)),
                simplest_guards([*guards, *self.frame.within_tile(layout, register)]),
            )
            for register, place in self.frame.places(layout).items()
        }
        for vector in find_vectors(accesses, memory.size):
            yield Transfer(memory.advance(base, vector.address), vector.context, vector.registers)

    def all_reduce(
        self,
        rows: list[list[ir.Value]],
        layout: TileLayout,
        mask: int,
        offset: int,
        combine: Combine,
    ) -> list[list[ir.Value]]:
        """Combines each row's accumulators over the threads whose positions differ under `mask`."""
        for bit, image in enumerate(layout.lane.images):
            if image & mask:
                rows = [combine(row + [self._shuffle(x, 1 << bit) for x in row]) for row in rows]
        if not any(image & mask for image in layout.warp.images):
            return rows

        # A slot for each row of each thread. The bits that tell partners apart come last.
        thread = Index.of(self.frame.thread)
        bits = [
            (thread // (1 << n) % 2, bool(image & mask))
            for n, image in enumerate(layout.thread.images)
        ]
        lanes = len(layout.lane.images)
        own = [bit for bit, reduced in bits if not reduced]
        partners = [bit for bit, reduced in bits[lanes:] if reduced]
        first_lane = Index.sum((bit, -1) for bit, reduced in bits[:lanes] if reduced)
        group, count = _number(own), 1 << len(partners)
        slots = count << len(own)

        sizes = [element_bytes(value.type) * len(rows) * slots for value in rows[0]]
        start, stretches = self._claim(offset, sum(sizes)), {}
        for n in sorted(range(len(sizes)), key=lambda n: -sizes[n]):
            stretches[n] = Memory(self.builder, rows[0][n].type), start
            start = Memory(self.builder, integer(8)).advance(start, Index.of(sizes[n]))
        self._unread.append(lambda: None)
        for n, (memory, base) in stretches.items():
            place = group + _number(partners) * (slots // count)
            guards = simplest_guards([first_lane])
            writes = [
                Transfer(memory.advance(base, place + r * slots), guards, [[r]])
                for r in range(len(rows))
            ]
            memory.store(writes, [row[n] for row in rows].__getitem__)
        self.settle()

        def partial(row: int, partner: int) -> list[ir.Value]:
            place = group + row * slots + partner * (slots // count)
            reads = (stretches[n] for n in range(len(rows[0])))
            return [m.load([Transfer(m.advance(base, place), (), [[0]])])[0] for m, base in reads]

        return [
            reduce(lambda a, b: combine(a + b), (partial(row, partner) for partner in range(count)))
            for row in range(len(rows))
        ]

    def _shuffle(self, value: ir.Value, lanes: int) -> ir.Value:
        builder, memory = self.builder, Memory(self.builder, value.type)
        bits = builder.resize(memory.to_bits(value), integer(max(32, memory.bits.width)))
        controls = [builder.constant(number, builder.i32) for number in (lanes, WARP_SIZE)]
        mode = ir.Attribute.parse("#gpu<shuffle_mode xor>")
        words = []
        for shift in range(0, bits.type.width, 32):
            word = builder.resize(
                builder.arith("shrui", bits, shift) if shift else bits, builder.i32
            )
            op = create("gpu.shuffle", [word, *controls], [builder.i32, builder.i1], mode=mode)
            word = builder.resize(op.results[0], bits.type)
            words.append(builder.arith("shli", word, shift) if shift else word)
        whole = reduce(lambda low, high: builder.arith("ori", low, high), words)
        return memory.from_bits(builder.resize(whole, memory.bits))

    def _claim(self, offset: int, size: int) -> ir.Value:
        """A pointer to bytes of shared memory that no thread can still be reading."""
        if any(offset < used.stop and used.start < offset + size for used in self._in_use):
            self.release()
        self._in_use.append(range(offset, offset + size))
        symbol, type = ir.FlatSymbolRefAttr.get(SHARED_SYMBOL), ir.Type.parse("!llvm.ptr<3>")
        start = self.builder.op("llvm.mlir.addressof", (), type, global_name=symbol)
        return Memory(self.builder, integer(8)).advance(start, Index.of(offset))


def _number(bits: Sequence[Index]) -> Index:
    return Index.sum((bit, 1 << place) for place, bit in enumerate(bits))
