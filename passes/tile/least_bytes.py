"""A kernel's lower bound: each byte that it needs is read once, and each result written once."""

from collections.abc import Sequence
from math import prod

from ...dialects.algebra.size import hint
from ...dialects.support.elements import element_bytes
from ...dialects.support.mlir import ir
from ...dialects.support.ops import shape_of
from ..analysis.layouts import Layouts
from .reach import Reach, kernel_reads, updated_parts

_WINDOW = 1 << 24
"""Addresses in a bitmap. In a larger tensor, the first stand for the rest."""


def least_bytes(kernel: ir.OpView, layouts: Layouts) -> list[int]:
    """For each operand, and then for each result. No row of a gather is taken to be read twice."""
    (reads, gathered), updated = kernel_reads(kernel), updated_parts(kernel)
    counts = {x: _distinct(reaches, x, layouts) for x, reaches in (reads | updated).items()}
    needed = {x: max(counts.get(x, 0), gathered.get(x, 0)) for x in kernel.operands}
    needed |= {x: counts.get(x, _elements(x)) for x in kernel.results}
    return [
        min(needed.pop(x, 0), _elements(x)) * element_bytes(x.type.element_type)
        for x in (*kernel.operands, *kernel.results)
    ]


def _distinct(reaches: Sequence[Reach], tensor: ir.Value, layouts: Layouts) -> int:
    elements = _elements(tensor)
    if any(x.points == elements == x.high - x.low + 1 for x in reaches):
        return elements
    low = max(0, min((reach.low for reach in reaches), default=0))
    span = (
        min(hint(layouts[tensor].span), max((reach.high + 1 for reach in reaches), default=0)) - low
    )
    bits, window = 0, max(0, min(span, _WINDOW))
    for reach in reaches:
        if (shift := reach.low - low) < window:
            own = reach.bitmap(window - shift)
            bits |= own << shift if shift > 0 else own >> -shift
    return bits.bit_count() * span // window if window else 0


def _elements(tensor: ir.Value) -> int:
    return hint(prod(shape_of(tensor)))
