"""The accesses that the graph itself scatters, which no tile can put on grain.

One kind is a gather by data. The other leaves gaps: bytes that the kernel never uses, in units of
DRAM that it must fetch anyway. x[:, ::2] leaves gaps, and so do rows of 3 cut from rows of 100.
A kernel that also reads x[:, 1::2] leaves none, and those of x[:, :1000] are too few to matter.
So the elements that all loads of a buffer use are marked in a bitmap, and the gaps are counted.
"""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from ...dialects.algebra.size import hint
from ...dialects.support.elements import element_bytes
from ...dialects.support.mlir import ir
from ...dialects.support.ops import defining_op, shape_of
from ...dialects.targets import DRAM_UNIT_BYTES
from ..analysis.graph import is_stored_constant
from ..analysis.layouts import Layouts
from .reach import Reach, kernel_reads, updated_parts

_WINDOW = 1 << 20
"""Elements in a bitmap. Addresses are periodic, so the first stand for the rest."""
_HARMLESS_GAPS = 0.1
"""As a share of the bytes fetched. The guarantee allows for twice as much waste."""


def find_exceptions(
    kernel: ir.OpView, layouts: Layouts, labels: Mapping[ir.Value, str]
) -> list[str]:
    reads, gathered = kernel_reads(kernel)
    found = [f"data decides where {label_of(tensor, labels)} is read" for tensor in gathered]
    for tensor, reaches in reads.items():
        elements, size = hint(prod(shape_of(tensor))), element_bytes(tensor.type.element_type)
        whole = any(reach.points == elements for reach in reaches)
        is_spread = hint(layouts[tensor].span - layouts[tensor].offset) > elements
        # Where the compiler chose the layout, its gaps are no excuse.
        may_skip = not whole or (is_spread and tensor in labels)
        if may_skip and _gaps(reaches, size) > _HARMLESS_GAPS:
            label = label_of(tensor, labels)
            cause = f"the strides of {label} leave gaps"
            found.append(cause if whole else f"a slice or window skips bytes of {label}")
    for result, reaches in updated_parts(kernel).items():
        if _gaps(reaches, element_bytes(result.type.element_type)) > _HARMLESS_GAPS:
            found.append(f"an update skips bytes of {label_of(result, labels)}")
    return list(dict.fromkeys(found))


def label_of(tensor: ir.Value, labels: Mapping[ir.Value, str]) -> str:
    if tensor in labels:
        return labels[tensor]
    op = defining_op(tensor)  # A loop's state has none.
    kind = "constant" if op is not None and is_stored_constant(op) else "temporary"
    return f"a {kind} of shape {list(shape_of(tensor))}"


def _gaps(reaches: Sequence[Reach], size: int) -> float:
    """The share of the fetched bytes that lie unused between used ones, in the worst window."""
    unit, worst = DRAM_UNIT_BYTES // size, 0.0
    pending = sorted(reaches, key=lambda reach: reach.low)
    while pending:
        start, bits = pending[0].low // unit * unit, 0
        while pending and pending[0].low < start + _WINDOW:
            reach = pending.pop(0)
            bits |= reach.bitmap(_WINDOW) << reach.low - start
        bits &= (1 << _WINDOW) - 1
        units = -(-bits.bit_length() // unit)
        marks = np.frombuffer(bits.to_bytes(units * unit // 8, "little"), f"u{unit // 8}")
        fetched = int(np.count_nonzero(marks)) * unit
        ends = ((bits & -bits).bit_length() - 1) % unit + -bits.bit_length() % unit
        worst = max(worst, (fetched - ends - bits.bit_count()) / max(fetched, 1))
    return worst
