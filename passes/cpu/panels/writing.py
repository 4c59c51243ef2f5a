"""Writes nested products as the stages of a chain."""

from collections.abc import Mapping, Sequence
from typing import Any

from ....dialects.algebra.memory_layout import MemoryLayout
from ....dialects.algebra.size import is_symbolic
from ....dialects.algebra.tile_layout import TileLayout
from ....dialects.layout import layout_attribute
from ....dialects.panel import ACROSS, BETWEEN, HAND_OVER, ONLY_WHERE, TAKE, Axis, set_blocking
from ....dialects.support.mlir import ir
from ....dialects.support.ops import create
from ...kernel_ir.rewrites.integer_folds import with_integer_extremes
from ...kernel_ir.stage import Stage, Store
from ...kernel_ir.terms import BufferRef, Load
from ...kernel_ir.writer import StageWriter
from ..schedule.nested import WANTED, NestedTiling
from .marks import as_handed, handed_layout, with_packs


def write_nested(tiling: NestedTiling, buffers: Mapping[BufferRef, ir.Value]) -> None:
    blocking, middle = tiling.lasts[0].blocking, tiling.between.dims[Axis.M].extent
    taken = handed_layout(blocking, Axis.N, middle)
    handed = as_handed(taken, Axis.N)
    totals = MemoryLayout.strided((1, 1, blocking.task[Axis.N], 1), (0, 0, 1, 0))

    def write(stage: Stage, panels: MemoryLayout, tile: Sequence[int] = (1, 1, 1, 1)) -> ir.OpView:
        writer = _ChainWriter(stage, [TileLayout.for_one_thread(tuple(tile))], buffers)
        writer.panels, writer.totals = panels, totals
        return writer.write()

    for first in tiling.firsts:
        set_blocking(write(with_packs(first.matrices.stage, first), handed), first.blocking)
    tile = 1, 1 if is_symbolic(middle) else middle, 1, 1
    between = write(with_integer_extremes(tiling.between, 16), handed, tile)
    between.attributes[BETWEEN] = ir.UnitAttr.get()
    for last in tiling.lasts:
        set_blocking(write(with_packs(last.matrices.stage, last), taken), last.blocking)
    if across := tiling.across:
        op = write(with_packs(across.matrices.stage, across), as_handed(handed, Axis.M))
        op.attributes[ACROSS] = ir.UnitAttr.get()
        set_blocking(op, across.blocking)


class _ChainWriter(StageWriter):
    """What a stage loads from a handed buffer it takes, and what it stores there it hands over."""

    panels: MemoryLayout
    totals: MemoryLayout

    def _load(self, load: Load, offsets: list[ir.Value], type: ir.Type) -> ir.OpView:
        if load.buffer.role != "handed":
            return super()._load(load, offsets, type)
        return create(TAKE, [], [type], **self._attributes(load))

    def _write_store(self, store: Store, value: ir.Value, offsets: list[ir.Value]) -> None:
        if store.buffer.role != "handed":
            super()._write_store(store, value, offsets)
        elif store.buffer == WANTED:
            create(ONLY_WHERE, [value])
        else:
            create(HAND_OVER, [value], **self._attributes(store))

    def _attributes(self, access: Load | Store) -> dict[str, Any]:
        is_total = access.address.dims <= {self.stage.dims[Axis.N]}
        layout = {"layout": layout_attribute(self.totals if is_total else self.panels)}
        return layout | ({"number": access.buffer.position} if access.buffer.position else {})
