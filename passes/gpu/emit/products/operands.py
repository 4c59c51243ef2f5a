"""The stages in a loop: their way into slots of shared memory, and from there into fragments."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from .....dialects.algebra.index import Index
from .....dialects.algebra.index_map import dims_of
from .....dialects.support.attributes import from_attribute
from .....dialects.support.elements import integer
from .....dialects.support.mlir import ir
from .....dialects.support.ops import body_of, defining_op, name_of, terminator_of
from .....dialects.tile import STEP, WHOLE, by_warpgroups, layout_name
from .....dialects.tile.routes import shared_bytes
from ...tile.vectors import Guards, Vector
from ..convert import shared_transfers
from ..memory import Memory, Registers, VectorTransfer
from ..packing import pack, unpack
from ..stage import StageEmitter
from .box_copies import BoxCopy
from .dots import DotEmitter
from .multiply import Fragments
from .warpgroup import SharedMatrix, warpgroup_offset


def is_fetched(stage: ir.OpView) -> bool:
    """Whether it needs nothing but memory, and so can be done steps ahead."""
    takes_tiles = any(name_of(op) in ("tile.dot", "tile.broadcast") for op in body_of(stage))
    users = (name_of(use.owner) for result in stage.results for use in result.uses)
    return len(stage.results) == 1 and not takes_tiles and "tile.only_where" not in users


def tile_at(outer: StageEmitter, stage: ir.OpView, step: Index) -> list[Index]:
    """The numbers of the tile that an operand does at a step, in the outer stage's variables."""
    numbers = dict(enumerate(map(Index.of, outer.indexing.tile_numbers)))
    numbers |= {STEP: step, WHOLE: Index.of(0)}
    return [numbers[followed] for followed in stage.followed]


class Operand:
    """A stage that is fetched ahead. Each step that is generated of it has a new emitter."""

    def __init__(self, outer: DotEmitter, stage: ir.OpView) -> None:
        self.outer, self.builder, self.stage = outer, outer.builder, stage
        [self.value] = terminator_of(body_of(stage)).operands
        self.memory = Memory(self.builder, self.value.type.element_type)
        last = defining_op(self.value)
        self.convert = last if last is not None and name_of(last) == "tile.convert" else None
        through = from_attribute(self.convert.through) if self.convert else {}
        self.is_copied, self.slots = "async" in through, through.get("slots", 0)
        self.boxes = self.convert.boxes if self.convert else None
        self.offset, self.slot_bytes = through.get("offset", 0), 0
        if self.convert:
            self.slot_bytes = shared_bytes(self.convert.route, stage.tile_shape, self.memory.size)
        self.by_warpgroups = by_warpgroups(stage)
        self.shared_end = self.offset + self.slots * self.slot_bytes

    def fetch(self, step: Index, guards: Guards) -> "OperandEmitter":
        emitter = self._emitter(step, guards)
        with emitter.bound():
            emitter.emit([op for op in body_of(self.stage) if name_of(op) == "tile.load"])
        return emitter

    def deliver(self, fetched: "OperandEmitter", shared: ir.Value, step: Index) -> list[ir.Value]:
        """Returns the words of fragments that stay in registers."""
        with fetched.bound():
            if not self.convert:
                count = fetched.accesses.layout(self.value).register.size
                elements = [fetched.element(self.value, register) for register in range(count)]
                return pack(self.builder, elements, self.builder.i32)
            writes = fetched.accesses.writes(self.convert)
            transfers = shared_transfers(
                fetched.block, self.memory, self._slot(shared, step), writes
            )
            self.memory.store(transfers, partial(self._stored, fetched, self.convert.source))
        return []

    def _stored(self, fetched: "OperandEmitter", tile: ir.Value, register: int) -> ir.Value:
        """For `wgmma`, f32 is rounded as TMA would round it."""
        value = fetched.element(tile, register)
        if not (self.by_warpgroups and isinstance(value.type, ir.F32Type)):
            return value
        word = self.builder.intrinsic("llvm.nvvm.f2tf32.rn", [value], self.builder.i32)
        return self.builder.op("arith.bitcast", [word], value.type)

    def copy(self, shared: ir.Value, step: Index) -> None:
        assert self.convert
        emitter = self._emitter(step)
        with emitter.bound():
            writes = emitter.accesses.writes(self.convert)
            targets = shared_transfers(emitter.block, self.memory, self._slot(shared, step), writes)
            sources = emitter.sources(self.convert.source.owner.opview)
            places = {
                registers[0]: (target, n)
                for target in targets
                for n, registers in enumerate(target.registers)
            }
            for source in sources:
                target, place = places[source.registers[0][0]]
                pointer = self.memory.advance(target.pointer, Index.of(place))
                copy = partial(self.memory.copy, source, pointer)
                self.builder.guarded(target.guards, copy)

    def box_copies(self, shared: ir.Value, step: Index, slot: Index) -> Iterator[BoxCopy]:
        """One for each strip of the tile."""
        assert self.boxes
        swizzle, tensor_map = self.boxes.swizzle, self.outer.parameters.tensor_map(self.convert)
        tile = tile_at(self.outer, self.stage, step)
        numbers = zip(dims_of(self.stage.space), tile, swizzle.tile, strict=True)
        point = {dim: number * size for dim, number, size in numbers}
        first, *others = (index.substitute(point) for index in self.boxes.coordinates)
        outer = len(self.boxes.view.extents) - 1
        for strip in range(self.slot_bytes // swizzle.strip_bytes):
            start = Index.of(strip * swizzle.strip_bytes)
            target = self.builder.advance(self._slot(shared, slot), start)
            corner = first + strip * swizzle.width, *others[:outer]
            yield BoxCopy(target, tensor_map, corner, others[outer:], swizzle.strip_bytes)

    def warpgroup_offset(self) -> ir.Value:
        assert self.convert
        layout = self.stage.tile_layouts[layout_name(self.value)]
        return warpgroup_offset(self.outer.block, layout, self.convert.fixed_swizzle)

    def matrix(self, shared: ir.Value, step: Index, offset: ir.Value) -> SharedMatrix:
        assert self.convert
        start = self._slot(self.memory.advance(shared, offset), step)
        return SharedMatrix(self.convert.fixed_swizzle, start)

    def fragments(self, shared: ir.Value, step: Index, held: list[ir.Value]) -> Fragments:
        emitter = self._emitter(step)
        layout = emitter.accesses.layout(self.value)
        if not self.convert:
            return Fragments(layout, unpack(self.builder, held, self.memory.element).__getitem__)
        with emitter.bound():
            _, reads = emitter.accesses.convert(self.convert)
            slot = self._slot(shared, step)
            transfers = list(shared_transfers(emitter.block, self.memory, slot, reads))
        sources = {r: each for each in transfers for holders in each.registers for r in holders}
        values = Registers()

        def element(register: int) -> ir.Value:
            if register not in values:
                source, matrices = sources[register], reads.matrices
                values.update(
                    self.memory.load_matrices(source, matrices.is_transposed)
                    if matrices
                    else self.memory.load([source])
                )
            return values[register]

        return Fragments(layout, element)

    def _slot(self, shared: ir.Value, step: Index) -> ir.Value:
        start = step % self.slots * self.slot_bytes + self.offset
        return Memory(self.builder, integer(8)).advance(shared, start)

    def _emitter(self, step: Index, guards: Guards = ()) -> "OperandEmitter":
        return OperandEmitter(self.outer, self.stage, step, guards)


class OperandEmitter(DotEmitter):
    def __init__(
        self, outer: DotEmitter, stage: ir.OpView, step: Index, guards: Guards = ()
    ) -> None:
        """It loads only where the guards hold."""
        builder, thread = outer.builder, outer.indexing.thread
        scoped = builder.scoped[1:]
        super().__init__(builder, stage, thread.extent, outer.parameters)
        builder.scoped[1:1] = scoped
        self.held, self.matrices, self._guards = outer.held, outer.matrices, guards
        numbers = zip(self.indexing.tile_numbers, tile_at(outer, stage, step), strict=True)
        self._variables = builder.variables | {dim: builder.index(at) for dim, at in numbers}

    @contextmanager
    def bound(self) -> Iterator[None]:
        outer, self.builder.variables = self.builder.variables, self._variables
        yield
        self.builder.variables = outer

    def run(self) -> None:
        """The whole stage, here and now."""
        with self.bound():
            self.emit()
            yielded = terminator_of(body_of(self.stage)).operands
            self.held |= dict(zip(self.stage.results, map(self.whole, yielded), strict=True))

    def sources(self, load: ir.OpView) -> list[VectorTransfer]:
        """The vectors of a load, which is not done. The loads that it depends on are."""
        for op in body_of(self.stage):
            if name_of(op) == "tile.load" and op != load:
                self._load(op)
        buffer, *offsets = load.operands
        memory = Memory(self.builder, load.result.type.element_type)
        vectors = self.accesses.vectors(load, partial(self._moves, offsets))
        return list(self._transfers(load, memory, buffer, offsets, vectors))

    def _transfers(
        self,
        op: ir.OpView,
        memory: Memory,
        buffer: ir.Value,
        offsets: Sequence[ir.Value],
        vectors: Sequence[Vector[Guards]],
    ) -> Iterator[VectorTransfer]:
        guarded = [replace(each, context=each.context + self._guards) for each in vectors]
        return super()._transfers(op, memory, buffer, offsets, guarded)
