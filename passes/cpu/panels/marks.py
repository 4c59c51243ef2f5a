"""Writes a product's packings into its stage, as the terms that become `panel.pack` ops."""

from dataclasses import replace

from ....dialects.algebra.memory_layout import Factor, MemoryLayout
from ....dialects.layout import layout_attribute
from ....dialects.panel import PACK, Axis, Blocking
from ....dialects.support.attributes import to_attribute
from ...kernel_ir.stage import Stage
from ...kernel_ir.terms import Apply, Reduce, Term
from ..schedule.blocking import CpuProductTiling

_SKEW = 16
"""The elements of a cache line. A pitch that is a power of two would use few of a cache's sets."""


def with_packs(stage: Stage, tiling: CpuProductTiling) -> Stage:
    """The stores go to the stage's buffers. Those of a split sum are sized after its tiling."""
    matrices, products = tiling.matrices, {p.total: p for p in tiling.matrices.products}

    def packed(operand: Term, across: Axis) -> Term:
        if (packing := tiling.packings.get(operand)) is None:
            return operand
        lanes = [{across: packing.across, Axis.DEPTH: packing.depth}.get(axis, 1) for axis in Axis]
        layout = block_layout(tiling.blocking, across, along_depth=packing.depth > 1)
        attributes = ("lanes", to_attribute(lanes)), ("layout", layout_attribute(layout))
        return Apply(operand.type, (operand,), PACK, attributes)

    def step(old: Term, operands: tuple[Term, ...]) -> Term:
        if isinstance(old, Reduce):
            sides = packed(products[old].left, Axis.ROW), packed(products[old].right, Axis.COLUMN)
            operands = old.initial[0], old.elements[0].rebuilt(sides, {})
        return old.rebuilt(operands, {})

    marked = matrices.stage.rewritten(step)
    pairs = zip(marked.stores, stage.stores, strict=True)
    return replace(marked, stores=tuple(replace(new, buffer=old.buffer) for new, old in pairs))


def block_layout(blocking: Blocking, across: Axis, along_depth: bool) -> MemoryLayout:
    """Of an operand's block. Rows that come along the depth stay so: they are only broadcast."""
    (columns, depth), rows = blocking.block, blocking.task[Axis.ROW]
    if across is Axis.COLUMN:
        return _panels(across, columns, blocking.tile[1], depth)
    if not along_depth:
        return _panels(across, rows, blocking.tile[0], depth)
    # If no later block of columns needs them, they are packed tile by tile, and stay close.
    return _rows(rows if columns < blocking.task[Axis.COLUMN] else blocking.tile[0], depth)


def handed_layout(blocking: Blocking, across: Axis, depth: int) -> MemoryLayout:
    """Of all that a task needs of an operand."""
    if across is Axis.COLUMN:
        return _panels(across, blocking.task[across], blocking.tile[1], depth)
    return _rows(blocking.task[across], depth)


def _rows(count: int, depth: int) -> MemoryLayout:
    return MemoryLayout.strided((1, count, 1, depth), (0, skewed(depth), 0, 1))


def _panels(across: Axis, extent: int, width: int, depth: int) -> MemoryLayout:
    """Panels that are `width` rows or columns wide, each with its steps in depth one by one."""
    dimensions = [(Factor(1, 0),)] * 3 + [(Factor(depth, width),)]
    split = Factor(-(-extent // width), skewed(width * depth)), Factor(width, 1)
    return MemoryLayout((*dimensions[:across], split, *dimensions[across + 1 :]))


def skewed(length: int) -> int:
    """The pitch for rows or panels of this length: an odd number of cache lines."""
    return (-(-length // _SKEW) | 1) * _SKEW
