"""The blocks between two nested products that a task has to visit.

A task looks at the mask before it multiplies. Of tests on indices, a block's corners tell. Any
other mask, such as one that comes as data, is looked through: a block that is wanted mostly shows
that in its first row, and one that is not costs a few hundredths of what is saved.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .....dialects.algebra.index import Dim, Index
from .....dialects.algebra.size import Size, ceil_div, is_at_least, is_symbolic, largest, smallest
from .....dialects.panel import Axis
from .....dialects.support.mlir import ir
from ....kernel_ir.terms import Apply, Term, Test
from ..function import KernelFunction, Values
from ..lanes import Lanes
from .ranges import LoopRange, Place

_LANES = 16
"""Blocks are whole numbers of these."""


class LiveBlocks(NamedTuple):
    """From the first that is wanted to the last. If none is, the first stands for them all."""

    first: Index
    last: Index
    size: int

    def overlaps(self, part: LoopRange) -> list[Index]:
        """The conditions, as indices that must not be negative."""
        start, stop = self.first * self.size, (self.last + 1) * self.size
        return [part.start + (part.length - 1) - start, stop - 1 - part.start]


def every_block(extent: Size, size: int) -> LiveBlocks:
    return LiveBlocks(Index.of(0), Index.of(largest((extent - 1) // size, 0)), size)


def live_blocks(
    wanted: Term | None, dims: Sequence[Dim], batch: LoopRange, rows: LoopRange, size: int
) -> LiveBlocks:
    function, extent = batch.function, dims[Axis.M].extent
    builder, count = function.builder, largest(ceil_div(extent, size), 1)
    if wanted is None or count == 1:
        return every_block(extent, size)
    false = builder.constant(0, builder.i1)

    def in_row(row: Index, start: Index) -> Values:
        def step(number: Index, found: Values) -> Values:
            lane = function.lane(_LANES)
            point = batch.start, start + number * _LANES + Index.of(lane), row
            lanes = Lanes(function, dict(zip(dims, point, strict=False)), [lane])
            kind = ir.Attribute.parse("#vector.kind<or>")
            here = builder.op("vector.reduction", [lanes.value(wanted)], builder.i1, kind=kind)
            return [builder.arith("ori", found[0], here)]

        return function.loop(size // _LANES, step, [false])

    def is_wanted(number: Index) -> ir.Value:
        if tests := _linear_tests(wanted):
            place = batch, LoopRange(function, number * size, size), rows
            return builder.holds([_highest(test, dims, place) for test in tests])
        start = _at_most(function, number * size, extent - size)

        def step(offset: Index, found: Values) -> Values:
            row = _at_most(function, rows.start + offset, dims[Axis.N].extent - 1)
            return builder.branch(found[0], lambda: found, lambda: in_row(row, start), [builder.i1])

        return function.loop(rows.length if dims[Axis.N] in wanted.dims else 1, step, [false])[0]

    def in_block(number: Index, ends: Values) -> Values:
        found, here = is_wanted(number), builder.index(number, builder.i64)
        pairs = zip((builder.arith("minsi", ends[0], here), here), ends, strict=True)
        return [builder.op("arith.select", [found, *pair], builder.i64) for pair in pairs]

    nothing = [builder.constant(number, builder.i64) for number in (count, 0)]
    # A lone block is live without a look, which might read past its end.
    first, last = function.loop(count * smallest(count - 1, 1), in_block, nothing)
    first = builder.arith("minsi", first, last)
    return LiveBlocks(function.variable(first, count), function.variable(last, count), size)


def _linear_tests(condition: Term) -> list[Index] | None:
    """Those that must all hold, if it is nothing else."""
    match condition:
        case Test() if _is_linear(condition.condition):
            return [condition.condition]
        case Apply(name="arith.andi"):
            first, second = map(_linear_tests, condition.operands)
            return first + second if first and second else None
    return None


def _is_linear(index: Index) -> bool:
    """Within one matrix of the batch."""
    divided = (dim.position for division in index.divisions() for dim in division.operand.dims)
    return set(divided) <= {Axis.BATCH} and not any(is_symbolic(scale) for _, scale in index.terms)


def _highest(index: Index, dims: Sequence[Dim], place: Place) -> Index:
    sides = zip(dims, place, strict=False)
    return index.substitute({d: x.start + (x.length - 1) * (index.slope(d) > 0) for d, x in sides})


def _at_most(function: KernelFunction, index: Index, limit: Size) -> Index:
    """Past the end, it looks again at what is inside."""
    if is_at_least(limit, index.bounds[1]):
        return index
    builder = function.builder
    return function.variable(builder.arith("minsi", builder.index(index), limit), limit + 1)
