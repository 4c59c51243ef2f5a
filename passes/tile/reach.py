"""Which elements of its tensors a kernel touches, as bitmaps."""

from collections import Counter
from math import gcd, prod

import numpy as np

from ...dialects.algebra.index import Dim, Index
from ...dialects.algebra.size import hint
from ...dialects.support.attributes import from_attribute
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, name_of
from ...dialects.tile import (
    indices_of,
    offsets_of,
    operand_stages,
    ops_of,
    reached_buffers,
    updates_of,
)
from ..analysis.variation import variation
from ..kernel_ir.terms import range_under

_MOST_POINTS, _NEARLY_ALL = 1 << 18, 0.9


class Reach:
    """The addresses of an access, at the hints. Where it is unsure, it errs towards more."""

    def __init__(self, op: ir.OpView, space: tuple[int, ...]) -> None:
        [address] = indices_of(op, "address", space)
        guards = indices_of(op, "guards", space) if "guards" in op.attributes else ()
        if "table" in op.attributes:
            address %= from_attribute(op.attributes["table"])[1]
        address, guards = address.at_hints, tuple(guard.at_hints for guard in guards)
        spans = {dim: range_under(guards, dim) for dim in address.dims}
        within = {d: Index.of(Dim(d.position, len(s))) + s.start for d, s in spans.items()}
        self.address = address.substitute(within)
        self.low, self.high = self.address.bounds
        self.points = prod(map(len, spans.values()))

    def bitmap(self, window: int) -> int:
        """Bit n tells whether it reads the address `low` + n, for each n below `window`."""
        divided = {dim for division in self.address.divisions() for dim in division.operand.dims}
        straight = [
            (a, s) for a, s in self.address.terms if isinstance(a, Dim) and a not in divided
        ]
        rest = self.address - Index(straight)
        bits = _enumerated(rest - rest.bounds[0], window)
        for dim, stride in straight:
            bits = _repeated(bits, abs(stride), dim.extent, window)
        return bits


def kernel_reads(kernel: ir.OpView) -> tuple[dict[ir.Value, list[Reach]], dict[ir.Value, int]]:
    """The loads of each tensor; and for each that is gathered from, how many elements are."""
    reads, gathered = dict[ir.Value, list[Reach]](), Counter[ir.Value]()
    for stage in (each for outer in body_of(kernel) for each in (outer, *operand_stages(outer))):
        loads = [op for op in ops_of(stage) if name_of(op) == "tile.load"]
        varies = variation(stage) if any(map(offsets_of, loads)) else {}
        for load in loads:
            tensors = list(kernel.operands)[reached_buffers(load)]
            if any(varies[offset.owner.opview] for offset in offsets_of(load)):
                gathered[tensors[0]] += prod(hint(stage.space[dim]) for dim in varies[load])
            else:
                reach = Reach(load, stage.space)
                for tensor in tensors:
                    reads.setdefault(tensor, []).append(reach)
    return reads, gathered


def updated_parts(kernel: ir.OpView) -> dict[ir.Value, list[Reach]]:
    parts: dict[ir.Value, list[Reach]] = {result: [] for _, result in updates_of(kernel)}
    buffers = list(body_of(kernel).arguments)[len(kernel.operands) :]
    results = dict(zip(buffers, kernel.results, strict=True))
    for stage in body_of(kernel) if parts else ():
        for op in ops_of(stage):
            if name_of(op) == "tile.store" and results[op.buffer] in parts:
                parts[results[op.buffer]].append(Reach(op, stage.space))
    return parts


def _enumerated(index: Index, window: int) -> int:
    """A bitmap of the values of an index that is never negative."""
    extents = {dim: dim.extent for dim in sorted(index.dims)}
    step = gcd(*(scale for _, scale in index.terms)) or 1
    possible = index.bounds[1] // step + 1
    if prod(extents.values()) > max(_MOST_POINTS, _NEARLY_ALL * possible):
        return _repeated(
            1, step, possible, window
        )  # Too many to list, and enough to take every value.
    while prod(extents.values()) > _MOST_POINTS:
        extents[max(extents, key=extents.__getitem__)] //= 2
    points = dict(zip(extents, np.indices(list(extents.values()), sparse=True), strict=True))
    values = np.ravel(index.evaluate(points))
    marks = np.zeros(min(index.bounds[1] + 1, window), np.bool_)
    marks[values[values < window]] = True
    return int.from_bytes(np.packbits(marks, bitorder="little").tobytes(), "little")


def _repeated(bits: int, stride: int, count: int, window: int) -> int:
    """That many copies, `stride` apart, as far as the window reaches."""
    count, copies = min(count, -(-window // stride)), 1
    while copies < count:
        more = min(copies, count - copies)
        bits |= bits << more * stride
        copies += more
    return bits & (1 << window) - 1
