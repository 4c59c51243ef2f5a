"""A loop that holds operands, as a pipeline with one barrier for each step.

    wait until the copies of this step have arrived
    barrier
    start the copies of a step further on, into the slots that the last step has finished with
    load the next step's share of any operand that takes arithmetic
    do the rest of the body, such as its dots
    do that arithmetic, and put the result in its other slot, or keep it for the next step

So every load is in flight while the block multiplies. An operand that does not follow the step is
fetched once, with the first.

`wgmma` is asynchronous too. A plain product's step waits only for that of the step before, so slots
are refilled a step later. What TMA copies is waited for last, at the slot's mbarrier.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from .....dialects.algebra.index import Dim, Index
from .....dialects.algebra.size import limits
from .....dialects.support.attributes import from_attribute
from .....dialects.support.mlir import ir
from .....dialects.support.ops import body_of, create, defining_op, name_of, terminator_of, types_of
from .....dialects.targets import WARP_SIZE
from .....dialects.tile import STEP, by_warpgroups, has_producer, kernel_of, overlaps_steps
from ....kernel_ir.terms import simplest_guards
from ...tile.vectors import Guards, never
from ..block import shared_memory
from ..pressure import pin
from .box_copies import BoxCopies, BoxCopy
from .dots import DotEmitter, leading_positions
from .inline_ptx import fence_async_proxy
from .operands import Operand, OperandEmitter, is_fetched
from .ring import Ring
from .warpgroup import finish_products


class ProductStageEmitter(DotEmitter):
    """For a stage whose loops may hold operands."""

    ring: Ring | None = None
    """Where a producer puts them, if the stage has one."""

    def _loop(self, op: ir.OpView) -> None:
        if "steps" not in op.attributes:
            super()._loop(op)
            return
        sums = (_Consumer if self.ring else _Pipeline)(self, op).run()
        # LLVM would move each sum's last step under its store's guard, with all its operands.
        dots = (each for each in body_of(op) if name_of(each) == "tile.dot")
        if not all(from_attribute(x.mma) for x in dots):
            for total in sums:
                pin(self.builder, total)


class _Carried:
    """A loop's tiles as scalars. A broadcast takes one for each of the thread's rows."""

    def __init__(self, emitter: DotEmitter, loop: ir.OpView) -> None:
        self._emitter, self._sources = emitter, list[list[int]]()
        for tile in terminator_of(body_of(loop)).operands:
            layout, op = emitter.accesses.layout(tile), defining_op(tile)
            shared = op.shared.value if op and name_of(op) == "tile.broadcast" else len(layout.tile)
            places = leading_positions(layout, shared)
            self._sources.append([*map(places.index, places)])
        self._keys = [(n, r) for n, each in enumerate(self._sources) for r in dict.fromkeys(each)]
        self.count = len(self._keys)

    def of(self, tiles: Sequence[ir.Value]) -> list[ir.Value]:
        return [self._emitter.element(tiles[number], register) for number, register in self._keys]

    def fill(self, tiles: Sequence[ir.Value], scalars: Sequence[ir.Value]) -> None:
        values = dict(zip(self._keys, scalars, strict=True))
        for number, (tile, sources) in enumerate(zip(tiles, self._sources, strict=True)):
            self._emitter.fill(tile, [values[number, register] for register in sources])


class _Pipeline:
    def __init__(self, outer: DotEmitter, op: ir.OpView) -> None:
        self.outer, self.builder, self.op = outer, outer.builder, op
        stages = [each for each in body_of(op) if name_of(each) == "tile.stage"]
        self.operands = [Operand(outer, stage) for stage in stages if is_fetched(stage)]
        self.steady = [operand for operand in self.operands if not operand.stage.loop_dims]
        moving = [operand for operand in self.operands if operand.stage.loop_dims]
        self.boxed = [operand for operand in moving if operand.boxes]
        self.copied = [each for each in moving if each.is_copied and not each.boxes]
        """By `cp.async`."""
        self.computed = [operand for operand in moving if not operand.is_copied]
        self.steps = op.counts[STEP]
        self.step, self.first, self.stop = Dim(-2, self.steps), Index.of(0), Index.of(self.steps)
        self.by_warpgroups = any(map(by_warpgroups, stages))
        self.slots = slots = min((each.slots for each in self.copied + self.boxed), default=0)
        self.ahead = slots - (1 + overlaps_steps(op)) * (0 < slots < limits(self.steps)[1])
        """How many steps' copies are on their way at a time."""
        self.carried = _Carried(outer, op)
        # For `wgmma` the whole block votes, which a producer would have no part in.
        self._can_skip = not (self.by_warpgroups and has_producer(kernel_of(outer.stage)))

    def run(self) -> list[ir.Value]:
        builder, end = self.builder, max((each.shared_end for each in self.operands), default=0)
        block = self.outer.block
        self.shared = block.claim(0, end) if end else None
        if guards := self.op.step_guards:
            self._narrow(guards)
        if self.boxed:
            self.box_copies = BoxCopies(block, self.op.attributes["barriers"].value, self.slots)
        self._find_offsets()
        first, exists = self.first, self._exists(self.first)
        for operand in self.steady:
            builder.guarded(exists, partial(self._stage_once, operand))
        if self.slots:
            early = Dim(-2, self.ahead)
            builder.loops([early], [], lambda _: self._start_copies(first + Index.of(early)))
        if not self.copied and any(operand.is_copied for operand in self.steady):
            create("nvvm.cp.async.commit.group")
            _wait_for_copies(0)
        held = self._deliver([x.fetch(first, exists) for x in self.computed], first)
        initial = self.carried.of(list(self.op.operands)) + held
        ends = [builder.index(x, builder.type_for(0, self.steps)) for x in (first, self.stop)]
        sums = builder.loop(self.step, ends, initial, self._step)[: self.carried.count]
        if overlaps_steps(self.op):
            sums = finish_products(builder, sums, pending=0)
        if self.boxed:
            self.box_copies.end()
        self.carried.fill(list(self.op.results), sums)
        return sums

    def _find_offsets(self) -> None:
        self.offsets = {x: x.warpgroup_offset() for x in self.operands if x.by_warpgroups}

    def _narrow(self, guards: Guards) -> None:
        """To the steps that the guards leave. They are one run, since the guards are linear."""
        builder, step = self.builder, Dim(STEP, self.steps)
        starts, stops = [self.first], [self.stop]
        for guard in guards:
            slope = guard.slope(step)
            rest = guard - Index.of(step) * slope
            if slope > 0:
                starts.append(rest // slope * -1)
            else:
                stops.append(rest // -slope + 1 if slope else (rest + 1) * self.steps)

        def extreme(name: str, indices: list[Index]) -> ir.Value:
            values = (builder.index(index, builder.i64) for index in indices)
            return reduce(partial(builder.arith, name), values)

        stop = builder.arith("maxsi", extreme("minsi", stops), 0)
        ends = builder.arith("minsi", extreme("maxsi", starts), stop), stop
        dims = [Dim(position, self.steps + 1) for position in (-8, -9)]
        for dim, value in zip(dims, ends, strict=True):
            builder.variables[dim] = builder.resize(value, builder.type_for(0, dim.extent))
        self.first, self.stop = map(Index.of, dims)

    def _stage_once(self, operand: Operand) -> list[ir.Value]:
        if operand.is_copied:
            operand.copy(self.shared, self.first)
            return []
        return operand.deliver(operand.fetch(self.first, ()), self.shared, self.first)

    def _step(self, carried: list[ir.Value]) -> list[ir.Value]:
        builder, now, count = self.builder, Index.of(self.step), self.carried.count
        sums, held = carried[:count], carried[count:]
        if self.copied:
            _wait_for_copies(self.ahead - 1)
        if self.by_warpgroups and (self.copied or self.computed or self.steady):
            fence_async_proxy(builder)
        self.outer.block.barrier()
        if self.slots:
            self._start_copies(now + self.ahead)
        goes_on = self._exists(now + 1)
        fetched = [] if never(goes_on) else [f.fetch(now + 1, goes_on) for f in self.computed]
        if self.boxed:
            self.box_copies.wait(now - self.first)
        self._hand_over(now, held)
        self.carried.fill(list(body_of(self.op).arguments), sums)
        sums = self._body(list(body_of(self.op)), sums)
        if fetched:
            held = builder.guarded(
                goes_on, partial(self._deliver, fetched, now + 1), types_of(held)
            )
        return sums + held

    def _hand_over(self, step: Index, held: list[ir.Value]) -> None:
        for operand in self.operands:
            tile = operand.stage.results[0]
            if operand.by_warpgroups:
                self.outer.matrices[tile] = operand.matrix(self.shared, step, self.offsets[operand])
            else:
                self.outer.held[tile] = operand.fragments(self.shared, step, held)

    def _body(self, ops: list[ir.OpView], before: list[ir.Value]) -> list[ir.Value]:
        """From one of its ops to its end. Returns what it carries on."""
        for number, op in enumerate(ops):
            if name_of(op) == "tile.only_where" and self._can_skip:
                rest: Callable[[], list[ir.Value]] = partial(self._body, ops[number + 1 :], before)
                holds = self._in_any_lane(op.wanted)
                return self.builder.branch(holds, rest, lambda: before, types_of(before))
            if name_of(op) != "tile.stage":
                self.outer.emit([op])
            elif not is_fetched(op):
                OperandEmitter(self.outer, op, Index.of(self.step)).run()
        return self.carried.of(list(ops[-1].operands))

    def _in_any_lane(self, tile: ir.Value) -> ir.Value:
        builder, wanted = self.builder, self.outer.held[tile]
        elements = dict.fromkeys(map(wanted.element, range(wanted.layout.register.size)))
        operands = (
            builder.constant(-1, builder.i32),
            reduce(partial(builder.arith, "ori"), elements),
        )
        if not self.by_warpgroups:
            return builder.intrinsic("llvm.nvvm.vote.any.sync", operands, builder.i1)
        own, kind = (
            builder.resize(operands[1], builder.i32),
            ir.Attribute.parse("#nvvm.reduction<or>"),
        )
        vote = create("nvvm.barrier.reduction", [own], [builder.i32], reductionOp=kind)
        return builder.compare("ne", vote.result, 0)

    def _exists(self, step: Index) -> Guards:
        return simplest_guards([self.stop - 1 - step])

    def _start_copies(self, step: Index) -> list[ir.Value]:
        """Past the last step the group is empty, which keeps the count that is waited for right."""

        def start() -> list[ir.Value]:
            for operand in self.copied:
                operand.copy(self.shared, step)
            return []

        def boxes() -> list[BoxCopy]:
            return [box for each in self.boxed for box in each.box_copies(self.shared, step, step)]

        is_due = not never(exists := self._exists(step))
        if self.boxed and is_due:
            self.box_copies.start(step - self.first, boxes, exists)
        if self.copied:
            if is_due:
                self.builder.guarded(exists, start)
            create("nvvm.cp.async.commit.group")
        return []

    def _deliver(self, fetched: Sequence[OperandEmitter], step: Index) -> list[ir.Value]:
        pairs = zip(self.computed, fetched, strict=True)
        return [word for operand, it in pairs for word in operand.deliver(it, self.shared, step)]


class _Consumer(_Pipeline):
    """With a producer, a step only waits for its slot, multiplies, and gives back the last one."""

    outer: ProductStageEmitter

    def run(self) -> list[ir.Value]:
        builder, ring, thread = self.builder, self.outer.ring, self.outer.indexing.thread
        assert ring
        self.shared = shared_memory(builder)
        self._find_offsets()
        first_lane = Index.of(thread) % WARP_SIZE * -1

        def step(now: Index, carried: list[ir.Value]) -> list[ir.Value]:
            (last, *sums), taken = carried, ring.take()
            self._hand_over(ring.slot, [])
            self.carried.fill(list(body_of(self.op).arguments), sums)
            sums = self._body(list(body_of(self.op)), sums)
            ring.give_back(last, builder.holds([first_lane, now - 1]))
            return [taken, *sums]

        initial = [self.shared, *self.carried.of(list(self.op.operands))]
        last, *sums = ring.steps(self.op, initial, step)
        sums = finish_products(builder, sums, pending=0)
        ring.give_back(last, builder.holds([first_lane, *self._exists(self.first)]))
        self.carried.fill(list(self.op.results), sums)
        return sums


def _wait_for_copies(pending: int) -> None:
    create("nvvm.cp.async.wait.group", n=ir.Attribute.parse(f"{pending} : i32"))
