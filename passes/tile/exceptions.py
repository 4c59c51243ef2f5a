"""The accesses that the graph itself scatters, which no tile can put on grain.

One kind is a gather by data. The other leaves gaps: bytes that the kernel never uses, in units of
DRAM that it must fetch anyway. x[:, ::2] leaves gaps, and so do rows of 3 cut from rows of 100.
A kernel that also reads x[:, 1::2] leaves none, and those of x[:, :1000] are too few to matter.
So the elements that all loads of a buffer use are marked in a bitmap, and the gaps are counted.
"""

from collections.abc import Mapping, Sequence
from math import gcd, prod

import numpy as np

from ...dialects.algebra.index import Dim, Index
from ...dialects.support.attributes import from_attribute
from ...dialects.support.elements import element_bytes
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, defining_op, name_of, shape_of
from ...dialects.targets import DRAM_UNIT_BYTES
from ...dialects.tile import indices_of, offsets_of, operand_stages, ops_of, updates_of
from ..analysis.graph import is_stored_constant
from ..analysis.layouts import Layouts
from ..analysis.variation import variation
from ..kernel_ir.terms import range_under

_WINDOW = 1 << 20
"""Elements in a bitmap. Addresses are periodic, so the first stand for the rest."""
_MOST_POINTS = 1 << 18
_HARMLESS_GAPS = 0.1
"""As a share of the bytes fetched. The guarantee allows for twice as much waste."""


class _Reach:
    """The addresses of an access. Where they are hard to know, it errs towards more."""

    def __init__(self, op: ir.OpView, space: tuple[int, ...]) -> None:
        [address] = indices_of(op, "address", space)
        guards = indices_of(op, "guards", space) if "guards" in op.attributes else ()
        if "table" in op.attributes:
            address %= from_attribute(op.attributes["table"])[1]
        spans = {dim: range_under(guards, dim) for dim in address.dims}
        within = {d: Index.of(Dim(d.position, len(s))) + s.start for d, s in spans.items()}
        self.address = address.substitute(within)
        self.low, self.high = self.address.bounds
        self.points = prod(map(len, spans.values()))

    def bitmap(self) -> int:
        """Bit n tells whether it reads the address `low` + n."""
        divided = {dim for division in self.address.divisions() for dim in division.operand.dims}
        straight = [
            (a, s) for a, s in self.address.terms if isinstance(a, Dim) and a not in divided
        ]
        rest = self.address - Index(straight)
        bits = _enumerated(rest - rest.bounds[0])
        for dim, stride in straight:
            bits = _repeated(bits, abs(stride), dim.extent)
        return bits


def find_exceptions(
    kernel: ir.OpView, layouts: Layouts, labels: Mapping[ir.Value, str]
) -> list[str]:
    tensors = dict(zip(body_of(kernel).arguments, kernel.operands, strict=False))
    gathered, reads = dict[ir.Value, None](), dict[ir.Value, list[_Reach]]()
    for stage in (each for outer in body_of(kernel) for each in (outer, *operand_stages(outer))):
        loads = [op for op in ops_of(stage) if name_of(op) == "tile.load"]
        varies = variation(stage) if any(map(offsets_of, loads)) else {}
        for load in loads:
            tensor = tensors[load.operands[0]]
            if any(varies[offset.owner.opview] for offset in offsets_of(load)):
                gathered[tensor] = None
            else:
                reads.setdefault(tensor, []).append(_Reach(load, stage.space))

    found = [f"data decides where {label_of(tensor, labels)} is read" for tensor in gathered]
    for tensor, reaches in reads.items():
        elements, size = prod(shape_of(tensor)), element_bytes(tensor.type.element_type)
        whole = any(reach.points == elements for reach in reaches)
        is_spread = layouts[tensor].span - layouts[tensor].offset > elements
        # Where the compiler chose the layout, its gaps are no excuse.
        may_skip = not whole or (is_spread and tensor in labels)
        if may_skip and _gaps(reaches, size) > _HARMLESS_GAPS:
            label = label_of(tensor, labels)
            cause = f"the strides of {label} leave gaps"
            found.append(cause if whole else f"a slice or window skips bytes of {label}")
    for result, reaches in _updated_parts(kernel).items():
        if _gaps(reaches, element_bytes(result.type.element_type)) > _HARMLESS_GAPS:
            found.append(f"an update skips bytes of {label_of(result, labels)}")
    return list(dict.fromkeys(found))


def _updated_parts(kernel: ir.OpView) -> dict[ir.Value, list[_Reach]]:
    parts: dict[ir.Value, list[_Reach]] = {result: [] for _, result in updates_of(kernel)}
    buffers = list(body_of(kernel).arguments)[len(kernel.operands) :]
    results = dict(zip(buffers, kernel.results, strict=True))
    for stage in body_of(kernel) if parts else ():
        for op in ops_of(stage):
            if name_of(op) == "tile.store" and results[op.buffer] in parts:
                parts[results[op.buffer]].append(_Reach(op, stage.space))
    return parts


def label_of(tensor: ir.Value, labels: Mapping[ir.Value, str]) -> str:
    if tensor in labels:
        return labels[tensor]
    op = defining_op(tensor)  # A loop's state has none.
    kind = "constant" if op is not None and is_stored_constant(op) else "temporary"
    return f"a {kind} of shape {list(shape_of(tensor))}"


def _gaps(reaches: Sequence[_Reach], size: int) -> float:
    """The share of the fetched bytes that lie unused between used ones, in the worst window."""
    unit, worst = DRAM_UNIT_BYTES // size, 0.0
    pending = sorted(reaches, key=lambda reach: reach.low)
    while pending:
        start, bits = pending[0].low // unit * unit, 0
        while pending and pending[0].low < start + _WINDOW:
            reach = pending.pop(0)
            bits |= reach.bitmap() << reach.low - start
        bits &= (1 << _WINDOW) - 1
        units = -(-bits.bit_length() // unit)
        marks = np.frombuffer(bits.to_bytes(units * unit // 8, "little"), f"u{unit // 8}")
        fetched = int(np.count_nonzero(marks)) * unit
        ends = ((bits & -bits).bit_length() - 1) % unit + -bits.bit_length() % unit
        worst = max(worst, (fetched - ends - bits.bit_count()) / max(fetched, 1))
    return worst


def _enumerated(index: Index) -> int:
    """A bitmap of the values of an index that is never negative."""
    extents = {dim: dim.extent for dim in sorted(index.dims)}
    step = gcd(*(scale for _, scale in index.terms)) or 1
    possible = index.bounds[1] // step + 1
    if prod(extents.values()) > max(_MOST_POINTS, (1 - _HARMLESS_GAPS) * possible):
        return _repeated(1, step, possible)  # Too many to list, and enough to take every value.
    while prod(extents.values()) > _MOST_POINTS:
        extents[max(extents, key=extents.__getitem__)] //= 2
    points = dict(zip(extents, np.indices(list(extents.values()), sparse=True), strict=True))
    values = np.ravel(index.evaluate(points))
    marks = np.zeros(min(index.bounds[1] + 1, _WINDOW), np.bool_)
    marks[values[values < _WINDOW]] = True
    return int.from_bytes(np.packbits(marks, bitorder="little").tobytes(), "little")


def _repeated(bits: int, stride: int, count: int) -> int:
    """That many copies, `stride` apart, as far as the window reaches."""
    count, copies = min(count, -(-_WINDOW // stride)), 1
    while copies < count:
        more = min(copies, count - copies)
        bits |= bits << more * stride
        copies += more
    return bits & (1 << _WINDOW) - 1
