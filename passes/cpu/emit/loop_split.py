"""Splitting a loop into parts of one size: tiles, chunks, or boxes of lanes.

What is left over can be covered by moving the last part back, so that it overlaps the one before.
That needs no more code and no mask, at any width of element. Where doing a point twice would be
wrong, as in a sum or an update in place, the rest gets code of its own. So it does where an index
divides by a factor of the size: lanes that start anywhere would each have to divide.

A symbolic extent may be shorter than one part. So its last tile or chunk is as long as what is
left. Boxes must have static sizes: narrower ones take over, down to one lane.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import gcd
from typing import NamedTuple

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.size import Size, ceil_div, is_symbolic, limits
from ....dialects.support.mlir import ir
from ...kernel_ir.stage import Stage
from .function import KernelFunction, Values


class Part(NamedTuple):
    start: Index
    size: Size
    number: Index


class Segment(NamedTuple):
    """Parts of one size, side by side, but for the last, which ends at `stop`."""

    start: int
    stop: Size
    size: int
    first: int
    """The number of its first part."""

    @property
    def parts(self) -> Size:
        return ceil_div(self.stop - self.start, self.size)

    def part(self, function: KernelFunction, number: Index) -> Part:
        step, last = number * self.size, self.stop - self.size - self.start
        if is_symbolic(last):
            return Part(step, function.at_most(self.stop - step, self.size), number)
        if step.bounds[1] > last:
            builder = function.builder
            step = function.variable(builder.arith("minui", builder.index(step), last), last + 1)
        return Part(step + self.start, self.size, number + self.first)


class LoopSplit(NamedTuple):
    extent: Size
    size: int
    is_exact: bool
    cuts: Sequence[int] = ()
    """Places that no part may straddle."""
    unrolled: int = 1
    """Up to so many parts in a row each get code of their own."""
    narrower: Sequence[int] | None = None
    """If parts must be static: the sizes for a symbolic rest, each a divisor of the one before."""

    @property
    def parts(self) -> Size:
        return ceil_div(self.extent, self.size)

    @property
    def segments(self) -> list[Segment]:
        if is_symbolic(self.extent):
            return [Segment(0, self.extent, self.size, 0)]
        ends = pairwise([0, *self.cuts, self.extent])
        return [segment for start, stop in ends for segment in self._between(start, stop)]

    def _between(self, start: int, stop: int) -> list[Segment]:
        size = min(self.size, stop - start)
        whole, rest = divmod(stop - start, size)
        last = rest if self.is_exact else size
        tail = [Segment(stop - last, stop, last, whole)] if rest else []
        if whole + len(tail) <= self.unrolled:
            starts = enumerate(range(start, stop - rest, size))
            return [Segment(at, at + size, size, number) for number, at in starts] + tail
        if self.is_exact:
            return [Segment(start, stop - rest, size, 0), *tail]
        return [Segment(start, stop, size, 0)]


def keeps_alignment(stage: Stage, dim: Dim, size: int) -> bool:
    """Whether its parts had better start at multiples of their size, which settles a division."""
    divisions = (x for index in stage.indices for x in index.divisions() if dim in x.operand.dims)
    return any(not is_symbolic(x.divisor) and gcd(x.divisor, size) > 1 for x in divisions)


def nest(
    function: KernelFunction,
    splits: Sequence[LoopSplit],
    body: Callable[[list[Part], Values], Values],
    carried: Sequence[ir.Value] = (),
) -> Values:
    """Loops, outermost first. The body gets a part of each split, and the carried values."""

    def descend(parts: list[Part], carried: Values) -> Values:
        if len(parts) == len(splits):
            return body(parts, carried)
        if is_symbolic((split := splits[len(parts)]).extent) and split.narrower is not None:
            return _narrowing(function, split, lambda x, now: descend([*parts, x], now), carried)
        for segment in split.segments:

            def step(number: Index, now: Values, segment: Segment = segment) -> Values:
                return descend([*parts, segment.part(function, number)], now)

            carried = function.loop(segment.parts, step, carried)
        return carried

    return descend([], list(carried))


def _narrowing(
    function: KernelFunction,
    split: LoopSplit,
    body: Callable[[Part, Values], Values],
    carried: Values,
) -> Values:
    """A loop for each size, which goes on from where the wider parts ended."""
    done, longest = 0, limits(split.extent)[1]
    for size in (split.size, *(split.narrower or ())):

        def step(number: Index, now: Values, size: int = size) -> Values:
            return body(Part(number * size, size, number * size // split.size), now)

        first, stop = done // size, split.extent // size
        if first != stop:
            ends = Index.of(first), Index.of(stop)
            carried = function.loop_between(*ends, longest // size, step, carried)
        done = stop * size
    return carried
