"""The main loop of a tile.product, as a pipeline with one barrier for each step.

    wait until the copies of this step have arrived
    barrier
    start the copies of a step further on, into the slots that the last step has finished with
    load the next step's share of any operand that takes arithmetic
    multiply
    do that arithmetic, and put the result in its other slot, or keep it for the next step

So every load is in flight while the block multiplies.

`wgmma` is asynchronous too. A step waits only for that of the step before, so slots are refilled a
step later. What TMA copies is waited for last, at the slot's mbarrier.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from .....dialects.algebra.index import Dim, Index
from .....dialects.algebra.index_map import dims_of
from .....dialects.algebra.size import is_symbolic, limits
from .....dialects.support.attributes import from_attribute
from .....dialects.support.elements import integer
from .....dialects.support.mlir import ir
from .....dialects.support.ops import body_of, create, defining_op, name_of, terminator_of, types_of
from .....dialects.tile import layout_name
from .....dialects.tile.routes import shared_bytes
from ....kernel_ir.terms import simplest_guards
from ...tile.vectors import Guards, Vector, never
from ..convert import shared_transfers
from ..memory import Memory, Registers, VectorTransfer
from ..packing import pack, unpack
from ..pressure import pin
from ..stage import StageEmitter
from .box_copies import BoxCopies, BoxCopy
from .inline_ptx import fence_async_proxy
from .multiply import Fragments, multiply
from .warpgroup import SharedMatrix, finish_products, start_products, warpgroup_offset


class ProductStageEmitter(StageEmitter):
    """For a stage that may hold products."""

    def _handlers(self) -> dict[str, Callable[[ir.OpView], None]]:
        return super()._handlers() | {"tile.product": self._product}

    def _product(self, op: ir.OpView) -> None:
        sums = _Pipeline(self, op).run()
        self._filled[op.result] = dict(enumerate(sums))
        # Every store is guarded then, and LLVM would move each sum's last step under its guard.
        if any(map(is_symbolic, self.space)) and not from_attribute(op.mma):
            for total in sums:
                pin(self.builder, total)


class _Pipeline:
    def __init__(self, outer: StageEmitter, op: ir.OpView) -> None:
        self.outer, self.builder, self.op = outer, outer.builder, op
        self.operands = [_Operand(outer, stage, side) for side, stage in enumerate(body_of(op))]
        self.boxed = [operand for operand in self.operands if operand.boxes]
        self.copied = [each for each in self.operands if each.is_copied and not each.boxes]
        """By `cp.async`."""
        self.computed = [operand for operand in self.operands if not operand.is_copied]
        self.steps = self.operands[0].stage.tile_counts[-1]
        self.step = Dim(-2, self.steps)
        self.mma, self.by_warpgroups = tuple(from_attribute(op.mma)), "warpgroups" in op.attributes
        self.slots = slots = min((each.slots for each in self.copied + self.boxed), default=0)
        self.ahead = slots - (1 + self.by_warpgroups) * (0 < slots < limits(self.steps)[1])
        """How many steps' copies are on their way at a time."""
        self.layout = outer.accesses.layout(op.result)
        self.count = self.layout.register.size

    def run(self) -> list[ir.Value]:
        builder, end = self.builder, max(operand.shared_end for operand in self.operands)
        block = self.outer.block
        self.shared = block.claim(0, end) if end else None
        if self.boxed:
            self.box_copies = BoxCopies(block, self.op.attributes["barriers"].value, self.slots)
        if self.by_warpgroups:
            self.offsets = [operand.warpgroup_offset() for operand in self.operands]
        if self.slots:
            early = Dim(-2, self.ahead)
            builder.loops([early], [], lambda _: self._start_copies(Index.of(early)))
        first = Index.of(0)
        held = self._deliver([x.fetch(first, self._exists(first)) for x in self.computed], first)
        sums = [builder.zero(self.op.result.type.element_type)] * self.count
        sums = builder.loops([self.step], sums + held, self._step)[: self.count]
        if self.by_warpgroups:
            sums = finish_products(builder, sums, pending=0)
        if self.boxed:
            self.box_copies.end()
        return sums

    def _step(self, carried: list[ir.Value]) -> list[ir.Value]:
        builder, now = self.builder, Index.of(self.step)
        sums, held = carried[: self.count], carried[self.count :]
        if self.copied:
            create("nvvm.cp.async.wait.group", n=ir.Attribute.parse(f"{self.ahead - 1} : i32"))
        if self.by_warpgroups and (self.copied or self.computed):
            fence_async_proxy(builder)
        self.outer.block.barrier()
        if self.slots:
            self._start_copies(now + self.ahead)
        goes_on = self._exists(now + 1)
        fetched = [] if never(goes_on) else [f.fetch(now + 1, goes_on) for f in self.computed]
        if self.boxed:
            self.box_copies.wait(now)
        sums = self._multiply(now, sums, held)
        if fetched:
            held = builder.guarded(
                goes_on, partial(self._deliver, fetched, now + 1), types_of(held)
            )
        return sums + held

    def _multiply(self, step: Index, sums: list[ir.Value], held: list[ir.Value]) -> list[ir.Value]:
        if not self.by_warpgroups:
            left, right = (operand.fragments(self.shared, step, held) for operand in self.operands)
            return multiply(self.builder, self.mma, left, right, sums)
        pairs = zip(self.operands, self.offsets, strict=True)
        matrices = [operand.matrix(self.shared, step, offset) for operand, offset in pairs]
        sums = start_products(self.builder, self.mma, matrices, self.layout, sums)
        return finish_products(self.builder, sums, pending=1)

    def _exists(self, step: Index) -> Guards:
        return simplest_guards([self.steps - 1 - step])

    def _start_copies(self, step: Index) -> list[ir.Value]:
        """Past the last step the group is empty, which keeps the count that is waited for right."""

        def start() -> list[ir.Value]:
            for operand in self.copied:
                operand.copy(self.shared, step)
            return []

        def boxes() -> list[BoxCopy]:
            return [box for operand in self.boxed for box in operand.box_copies(self.shared, step)]

        is_due = not never(exists := self._exists(step))
        if self.boxed and is_due:
            self.box_copies.start(step, boxes, exists)
        if self.copied:
            if is_due:
                self.builder.guarded(exists, start)
            create("nvvm.cp.async.commit.group")
        return []

    def _deliver(self, fetched: Sequence["_OperandEmitter"], step: Index) -> list[ir.Value]:
        pairs = zip(self.computed, fetched, strict=True)
        return [word for operand, it in pairs for word in operand.deliver(it, self.shared, step)]


class _Operand:
    """One of a product's two stages. Each step that is generated of it has a new emitter."""

    def __init__(self, outer: StageEmitter, stage: ir.OpView, side: int) -> None:
        self.outer, self.builder, self.stage, self.side = outer, outer.builder, stage, side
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
        self.shared_end = self.offset + self.slots * self.slot_bytes

    def fetch(self, step: Index, guards: Guards) -> "_OperandEmitter":
        emitter = self._emitter(step, guards)
        with emitter.bound():
            emitter.emit()
        return emitter

    def deliver(self, fetched: "_OperandEmitter", shared: ir.Value, step: Index) -> list[ir.Value]:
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
            self.memory.store(transfers, partial(fetched.element, self.convert.source))
        return []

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

    def box_copies(self, shared: ir.Value, step: Index) -> Iterator[BoxCopy]:
        """One for each strip of the tile."""
        assert self.boxes
        swizzle, tensor_map = self.boxes.swizzle, self.outer.parameters.tensor_map(self.convert)
        numbers = zip(dims_of(self.stage.space), self._tile(step), swizzle.tile, strict=True)
        point = {dim: number * size for dim, number, size in numbers}
        first, *others = (index.substitute(point) for index in self.boxes.coordinates)
        for strip in range(self.slot_bytes // swizzle.strip_bytes):
            start = Index.of(strip * swizzle.strip_bytes)
            target = self.builder.advance(self._slot(shared, step), start)
            corner = first + strip * swizzle.width, *others
            yield BoxCopy(target, tensor_map, corner, swizzle.strip_bytes)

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

    def _tile(self, step: Index) -> tuple[Index, Index, Index]:
        batch, *sides = map(Index.of, self.outer.indexing.tile_numbers)
        return batch, sides[self.side], step

    def _emitter(self, step: Index, guards: Guards = ()) -> "_OperandEmitter":
        return _OperandEmitter(self.outer, self.stage, self._tile(step), guards)


class _OperandEmitter(StageEmitter):
    def __init__(
        self, outer: StageEmitter, stage: ir.OpView, tile: Sequence[Index], guards: Guards
    ) -> None:
        """`tile` says which one it works on, in the outer stage's variables."""
        builder, thread = outer.builder, outer.indexing.thread
        scoped = builder.scoped[1:]
        super().__init__(builder, stage, thread.extent, outer.parameters)
        builder.scoped[1:1] = scoped
        self._guards = guards
        numbers = zip(self.indexing.tile_numbers, tile, strict=True)
        self._variables = builder.variables | {dim: builder.index(at) for dim, at in numbers}

    @contextmanager
    def bound(self) -> Iterator[None]:
        outer, self.builder.variables = self.builder.variables, self._variables
        yield
        self.builder.variables = outer

    def sources(self, load: ir.OpView) -> list[VectorTransfer]:
        """The vectors of a load, which is not done. The loads that it depends on are."""
        for op in body_of(self.stage):
            if name_of(op) == "tile.load" and op != load:
                self._load(op)
        buffer, *offsets = load.operands
        memory = Memory(self.builder, load.result.type.element_type)
        vectors = self.accesses.vectors(load, partial(self._moves, offsets))
        return list(self._transfers(load, memory, buffer, offsets, vectors))

    def _handlers(self) -> dict[str, Callable[[ir.OpView], None]]:
        return {"tile.load": self._load}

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
