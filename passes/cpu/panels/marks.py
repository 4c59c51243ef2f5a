"""Writes a product's packings into its stage, as the terms that become `panel.pack` ops."""

from dataclasses import replace

from ....dialects.algebra.memory_layout import Factor, MemoryLayout
from ....dialects.algebra.size import Size, ceil_div, is_symbolic
from ....dialects.layout import layout_attribute
from ....dialects.panel import DOT, PACK, Axis, Blocking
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
        lanes = [{across: packing.across, Axis.K: packing.along_k}.get(axis, 1) for axis in Axis]
        layout = block_layout(tiling.blocking, across, along_k=packing.along_k > 1)
        attributes = ("lanes", to_attribute(lanes)), ("layout", layout_attribute(layout))
        return Apply(operand.type, (operand,), PACK, attributes)

    def step(old: Term, operands: tuple[Term, ...]) -> Term:
        if isinstance(old, Reduce):
            sides = packed(products[old].left, Axis.M), packed(products[old].right, Axis.N)
            [element] = old.elements
            is_dot = isinstance(element, Apply) and element.name == DOT  # Its signs may differ.
            order = -1 if is_dot and element.operands[0] is not products[old].left else 1
            operands = old.initial[0], element.rebuilt(sides[::order], {})
        return old.rebuilt(operands, {})

    marked = matrices.stage.rewritten(step)
    pairs = zip(marked.stores, stage.stores, strict=True)
    return replace(marked, stores=tuple(replace(new, buffer=old.buffer) for new, old in pairs))


def block_layout(blocking: Blocking, across: Axis, along_k: bool) -> MemoryLayout:
    """Of an operand's block. Rows that come along K stay so: they are only broadcast."""
    (columns, k), rows = blocking.block, blocking.task[Axis.M]
    if across is Axis.N:
        return _panels(across, columns, blocking.tile[1], k)
    if not along_k:
        return _panels(across, rows, blocking.tile[0], k)
    # If no later block of columns needs them, they are packed tile by tile, and stay close.
    return _rows(rows if columns < blocking.task[Axis.N] else blocking.tile[0], k)


def handed_layout(blocking: Blocking, across: Axis, k: int) -> MemoryLayout:
    """Of all that a task needs of an operand."""
    if across is Axis.N:
        return _panels(across, blocking.task[across], blocking.tile[1], k)
    return _rows(blocking.task[across], k)


def as_handed(taken: MemoryLayout, across: Axis) -> MemoryLayout:
    """As the stage before sees it. What is K to the taker is one of its sides."""
    dimensions, other = list(taken.dimensions), across.other
    dimensions[other], dimensions[Axis.K] = dimensions[Axis.K], dimensions[other]
    return MemoryLayout(tuple(dimensions))


def _rows(count: int, k: int) -> MemoryLayout:
    return MemoryLayout.strided((1, count, 1, k), (0, skewed(k), 0, 1))


def _panels(across: Axis, extent: Size, width: int, k: Size) -> MemoryLayout:
    """Panels that are `width` rows or columns wide, each with its steps of K one by one."""
    dimensions = [(Factor(1, 0),)] * 3 + [(Factor(k, width),)]
    split = Factor(-(-extent // width), skewed(width * k)), Factor(width, 1)
    return MemoryLayout((*dimensions[:across], split, *dimensions[across + 1 :]))


def skewed(length: Size) -> Size:
    """The pitch for rows or panels of this length: an odd number of cache lines."""
    if is_symbolic(length):
        return (ceil_div(length, 2 * _SKEW) * 2 + 1) * _SKEW
    return (-(-length // _SKEW) | 1) * _SKEW
