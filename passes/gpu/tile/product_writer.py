"""Writes a stage of matrix products as tile ops.

The stage that is written is the epilogue. Each product is a loop in it, whose result arrives in the
layout that the instruction leaves. From there it is converted and stored like any other tile.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from statistics import fmean

from ....dialects.algebra.fragments import Instruction, sum_layout
from ....dialects.algebra.linear_layout import ceil_log2
from ....dialects.algebra.size import ceil_div, hint, limits
from ....dialects.algebra.swizzle import FixedSwizzle
from ....dialects.algebra.tile_layout import TileLayout
from ....dialects.support.attributes import to_attribute
from ....dialects.support.elements import element_bytes
from ....dialects.support.mlir import ir
from ....dialects.support.ops import add_block, create
from ....dialects.targets import (
    FULL_GRID,
    LINE_BYTES,
    MBARRIER_BYTES,
    SECTOR_BYTES,
    SM_CONSUMERS,
    WARPGROUP_SHARED_BYTES,
)
from ....dialects.tile import STEP, boxes_attribute
from ....dialects.tile.routes import route_fields, shared_bytes
from ...kernel_ir.accesses import Access, accesses_of
from ...kernel_ir.rewrites.padded_k import PaddedK, paddings
from ...kernel_ir.stage import Stage, Store, size_of
from ...kernel_ir.terms import BufferRef, Term, constant
from ..schedule.products.cost import GpuProductTiling
from ..schedule.products.flattening import Sums, epilogue_stage, operand_stage
from .operand_layouts import OperandStaging, plan_staging
from .routing import Routes
from .thread_layouts import Assignment, assign_thread_layouts
from .thread_mapping import Distribution
from .writer import BlockWriter

_Operands = list[list[tuple[Stage, OperandStaging]]]
"""The left and the right of each product."""
_WORTH_PADDING = 1.2
_FEWEST_SLOTS, _MOST_SLOTS = 3, 6
"""Of a ring."""


class ProductWriter(BlockWriter):
    def __init__(
        self,
        stage: Stage,
        tiling: GpuProductTiling,
        threads: int,
        buffers: Mapping[BufferRef, ir.Value],
        stageable: Collection[BufferRef],
        may_persist: bool,
    ) -> None:
        form, self.tiling, self._may_persist = tiling.form, tiling, may_persist
        self.operands = _operands(tiling, threads, stageable, PaddedK(form.k))
        for k in paddings(form.k, tiling.shape.k):
            if _waste(self.operands) > _WORTH_PADDING:
                padded = _operands(tiling, threads, stageable, k)
                self.operands = min(self.operands, padded, key=_waste)
        self.steps = ceil_div(self.operands[0][0][0].dims[-1].extent, tiling.shape.k)
        self.most_steps = limits(self.steps)[1]
        self.slots = max(tiling.slots, min(3, self.most_steps))  # Padding may have added steps.
        self._loops: dict[int, ir.OpView] = {}
        layouts = [
            sum_layout(each.instruction, left.fragments, right.fragments)
            for each, ((_, left), (_, right)) in zip(
                tiling.multiplications, self.operands, strict=True
            )
        ]
        epilogue = epilogue_stage(stage, form, [x.sum_type for x in tiling.multiplications])
        tile = dict(zip(epilogue.dims, tiling.shape.sums, strict=True))
        usual = assign_thread_layouts(epilogue, tile, threads, Distribution.PADDED, stageable)
        super().__init__(epilogue, with_sums(usual, epilogue, layouts, stageable), buffers)

    def _fill(self) -> None:
        """Products go first, so that nothing else takes up registers while they run.

        Their loops are filled last, since a ring takes the memory that the epilogue leaves.
        """
        pins = self.assignment.of_access.items()
        self._compute([(term, layout) for term, layout in pins if isinstance(term, Sums)])
        super()._fill()
        start = ceil_div(self.shared_bytes, FixedSwizzle.ALIGNMENT) * FixedSwizzle.ALIGNMENT
        if ring := self._ring_slots(start):
            ir.InsertionPoint.current.block.owner.attributes["ring"] = to_attribute(ring)
        for number, loop in self._loops.items():
            self._fill_loop(loop, number, start if ring else 0, ring)

    def _op(self, term: Term, operands: list[ir.Value], type: ir.Type) -> ir.OpView:
        if not isinstance(term, Sums):
            return super()._op(term, operands, type)
        zeros = super()._op(constant(term.type, 0), [], type).result
        self._loops[term.number] = create("tile.loop", [zeros], [type], regions=1, steps=self.steps)
        return self._loops[term.number]

    def _ring_slots(self, start: int) -> int:
        """0 unless TMA copies every operand, and three slots fit from that byte on."""
        threads, shape = self.layouts[0].thread.size, self.tiling.shape
        is_boxed = all(staging.boxes for pair in self.operands for _, staging in pair)
        if not (is_boxed and self._may_persist) or threads > SM_CONSUMERS:
            return 0
        size = self.tiling.multiplications[0].instruction.operand_bytes
        slot = (shape.m + shape.n) * shape.k * size + 2 * MBARRIER_BYTES
        # A block of one warpgroup leaves room for a second, if it can.
        shares = WARPGROUP_SHARED_BYTES * threads // SM_CONSUMERS, WARPGROUP_SHARED_BYTES
        room = next((n for share in shares if (n := (share - start) // slot) >= _FEWEST_SLOTS), 0)
        is_one_round = self.tiling.blocks <= FULL_GRID
        wanted = hint(self.steps) * len(self.operands) if is_one_round else _MOST_SLOTS
        return min(room, _MOST_SLOTS, max(wanted, _FEWEST_SLOTS))

    def _fill_loop(self, loop: ir.OpView, number: int, offset: int, ring: int) -> None:
        instruction = self.tiling.multiplications[number].instruction
        # A `wgmma` may still be reading the last step's slot while the next one's is written.
        computed_slots, fragments = 2 + instruction.by_warpgroups, []
        with ir.InsertionPoint(body := add_block(loop, [loop.results[0].type])):
            for side, (stage, staging) in enumerate(self.operands[number]):
                slots = min(self.most_steps, self.slots if staging.is_copied else computed_slots)
                writer = OperandWriter(stage, staging, self.buffers, offset, ring or slots)
                fragments.append(writer.following(0, 1 + side, STEP))
                offset += writer.shared_bytes
            create("tile.yield", [dot(instruction, *fragments, body.arguments[0]).result])
        if any(staging.boxes for _, staging in self.operands[number]):
            loop.attributes["barriers"] = to_attribute(offset)
            offset += (2 * ring or self.slots) * MBARRIER_BYTES
        self.shared_bytes = max(self.shared_bytes, offset)


def dot(instruction: Instruction, *operands: ir.Value) -> ir.OpView:
    """Of the left operand, the right one and the sums."""
    flags = {"warpgroups": ir.UnitAttr.get()} if instruction.by_warpgroups else {}
    return create("tile.dot", operands, [operands[2].type], mma=instruction.mma, **flags)


class OperandWriter(BlockWriter):
    def __init__(
        self,
        stage: Stage,
        staging: OperandStaging,
        buffers: Mapping[BufferRef, ir.Value],
        offset: int,
        slots: int,
    ) -> None:
        layouts = list(dict.fromkeys((staging.loaded, staging.fragments)))
        accesses: list[Term | Store] = [*stage.loads, *stage.stores]
        pins = dict.fromkeys(accesses, 0)
        routes = Routes(staging.covered)
        super().__init__(stage, Assignment(Distribution.PADDED, layouts, pins, routes), buffers)
        self.staging, self.offset, self.slots = staging, offset, slots

    def following(self, *followed: int) -> ir.Value:
        """Writes the stage, and returns its fragments."""
        layout = self.assignment.layouts.index(self.staging.fragments)
        return self.write([self._type(self.stage.stores[0].value, layout)], follows=followed).result

    def _fill(self) -> None:
        term, staging = self.stage.stores[0].value, self.staging
        self._compute(self._schedule([(term, 0)]))
        value = self.values[term, 0]
        if staging.swizzle:
            through = route_fields(staging.swizzle) | {"offset": self.offset, "slots": self.slots}
            through |= {"async": ir.UnitAttr.get()} if staging.is_copied else {}
            through |= (
                {"boxes": boxes_attribute(staging.boxes, self.space)} if staging.boxes else {}
            )
            type = self._type(term, self.assignment.layouts.index(staging.fragments))
            value = create("tile.convert", [value], [type], through=through).result
            size = shared_bytes(staging.swizzle, self.tile, element_bytes(term.type))
            self.shared_bytes = self.slots * size
        create("tile.yield", [value])


def _operands(
    tiling: GpuProductTiling, threads: int, stageable: Collection[BufferRef], padded: PaddedK
) -> _Operands:
    found, step, form = [], tiling.shape.k, replace(tiling.form, k=padded.dims)
    k = ceil_div(size_of(padded.dims), step) * step
    for each in tiling.multiplications:
        operands = map(padded.operand, each.operands)
        stages = [operand_stage(x, form, side, k) for side, x in enumerate(operands)]
        stagings = plan_staging(each.instruction, stages, tiling.shape, threads, stageable)
        found.append(list(zip(stages, stagings, strict=True)))
    return found


def _waste(operands: _Operands) -> float:
    """Each counts by the rows or columns that it has in a tile."""
    wastes, weights = [], []
    for stage, staging in (each for pair in operands for each in pair):
        wastes.append(staging.waste)
        weights.append(min(staging.loaded.tile[1], max(1, hint(stage.dims[1].extent))))
    return fmean(wastes, weights)


def with_sums(
    usual: Assignment, epilogue: Stage, sums: Sequence[TileLayout], stageable: Collection[BufferRef]
) -> Assignment:
    """An access keeps the layout that suits it, unless that of the sums has whole lines too."""
    wanted: dict[Term | Store, TileLayout] = {
        term: sums[term.number] for term in epilogue.terms if isinstance(term, Sums)
    }
    for access in accesses_of(epilogue):
        if access.origin in usual.of_access:
            own = usual.layouts[usual.of_access[access.origin]]
            has_odd_rows = hint(epilogue.dims[-1].extent) * access.element_bytes % SECTOR_BYTES
            is_routed = has_odd_rows and access.origin.buffer in stageable
            wanted[access.origin] = (
                own if is_routed or not _serves(sums[0], access, own) else sums[0]
            )
    layouts = list(dict.fromkeys([*sums, *wanted.values()]))
    pins = {key: layouts.index(layout) for key, layout in wanted.items()}
    return replace(usual, layouts=layouts, of_access=pins)


def _serves(layout: TileLayout, access: Access, own: TileLayout) -> bool:
    lead = next((dim.position for dim in access.direction if dim.position), None)
    if lead is None:
        return True
    if layout.tile[0] > 1:  # A line runs on into the next matrix, which another warp has.
        return False
    line = layout.bits[lead,][: ceil_log2(LINE_BYTES // access.element_bytes)]
    vector = list(takewhile(own.register.images.__contains__, line))
    in_lanes = set(line[len(vector) :]) <= set(layout.lane.images)
    return in_lanes and set(vector) <= set(layout.register.images)
