"""Writes a stage of matrix products as tile ops.

The stage that is written is the epilogue. Each product is one op in it, whose result arrives in the
layout that the instruction leaves. From there it is converted and stored like any other tile.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from math import ceil

from ....dialects.algebra.fragments import sum_layout
from ....dialects.algebra.linear_layout import ceil_log2
from ....dialects.algebra.tile_layout import TileLayout
from ....dialects.support.attributes import to_attribute
from ....dialects.support.elements import element_bytes
from ....dialects.support.mlir import ir
from ....dialects.support.ops import add_block, create
from ....dialects.targets import LINE_BYTES, MBARRIER_BYTES
from ....dialects.tile import boxes_attribute
from ....dialects.tile.routes import route_fields, shared_bytes
from ...kernel_ir.accesses import Access, accesses_of
from ...kernel_ir.stage import Stage, Store, size_of
from ...kernel_ir.terms import BufferRef, Term
from ..schedule.products.cost import GpuProductTiling
from ..schedule.products.flattening import Sums, epilogue_stage, operand_stage
from .operand_layouts import OperandStaging, plan_staging
from .thread_layouts import Assignment, assign_thread_layouts
from .thread_mapping import Distribution
from .writer import BlockWriter


class ProductWriter(BlockWriter):
    def __init__(
        self,
        stage: Stage,
        tiling: GpuProductTiling,
        threads: int,
        buffers: Mapping[BufferRef, ir.Value],
    ) -> None:
        form, step = tiling.form, tiling.shape.k
        self.tiling, self.steps = tiling, ceil(size_of(form.k) / step)
        self.operands: list[list[tuple[Stage, OperandStaging]]] = []
        layouts = []
        for each in tiling.multiplications:
            k = self.steps * step
            stages = [operand_stage(x, form, side, k) for side, x in enumerate(each.operands)]
            left, right = plan_staging(each.instruction, stages, tiling.shape, threads)
            self.operands.append([(stages[0], left), (stages[1], right)])
            layouts.append(sum_layout(each.instruction, left.fragments, right.fragments))
        epilogue = epilogue_stage(stage, form, [x.sum_type for x in tiling.multiplications])
        tile = dict(zip(epilogue.dims, tiling.shape.sums, strict=True))
        usual = assign_thread_layouts(epilogue, tile, threads, Distribution.PADDED)
        super().__init__(epilogue, _with_sums(usual, epilogue, layouts), buffers)

    def _fill(self) -> None:
        """Products go first, so that nothing else takes up registers while they run."""
        pins = self.assignment.of_access.items()
        self._compute([(term, layout) for term, layout in pins if isinstance(term, Sums)])
        super()._fill()

    def _op(self, term: Term, operands: list[ir.Value], type: ir.Type) -> ir.OpView:
        if not isinstance(term, Sums):
            return super()._op(term, operands, type)
        instruction = self.tiling.multiplications[term.number].instruction
        op, offset = create("tile.product", (), [type], regions=1, mma=instruction.mma), 0
        # A `wgmma` may still be reading the last step's slot while the next one's is written.
        computed_slots = 2 + instruction.by_warpgroups
        with ir.InsertionPoint(add_block(op)):
            for stage, staging in self.operands[term.number]:
                slots = min(self.steps, self.tiling.slots if staging.is_copied else computed_slots)
                writer = _OperandWriter(stage, staging, self.buffers, offset, slots)
                writer.write()
                offset += writer.shared_bytes
        if instruction.by_warpgroups:
            op.attributes["warpgroups"] = ir.UnitAttr.get()
        if any(staging.boxes for _, staging in self.operands[term.number]):
            op.attributes["barriers"] = to_attribute(offset)
            offset += self.tiling.slots * MBARRIER_BYTES
        self.shared_bytes = max(self.shared_bytes, offset)
        return op


class _OperandWriter(BlockWriter):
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
        super().__init__(stage, Assignment(Distribution.PADDED, layouts, pins), buffers)
        self.staging, self.offset, self.slots = staging, offset, slots

    @property
    def reduced_dims(self) -> list[int]:
        return [len(self.space) - 1]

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


def _with_sums(usual: Assignment, epilogue: Stage, sums: Sequence[TileLayout]) -> Assignment:
    """An access keeps the layout that suits it, unless that of the sums has whole lines too."""
    wanted: dict[Term | Store, TileLayout] = {
        term: sums[term.number] for term in epilogue.terms if isinstance(term, Sums)
    }
    for access in accesses_of(epilogue):
        if access.origin in usual.of_access:
            own = usual.layouts[usual.of_access[access.origin]]
            wanted[access.origin] = sums[0] if _serves(sums[0], access, own) else own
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
