"""Covering an extent with parts of one size: tiles, chunks, or boxes of lanes.

What is left over can be covered by moving the last part back, so that it overlaps the one before.
That needs no more code and no mask, at any width of element. Where doing a point twice would be
wrong, as in a sum or an update in place, the rest gets code of its own.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from ....dialects.algebra.index import Index
from ....dialects.support.mlir import ir
from .function import KernelFunction, Values


class Part(NamedTuple):
    start: Index
    size: int
    number: Index


class Stretch(NamedTuple):
    """Parts of one size, side by side, but for the last, which ends at `stop`."""

    start: int
    stop: int
    size: int
    first: int
    """The number of its first part."""

    @property
    def parts(self) -> int:
        return -(-(self.stop - self.start) // self.size)

    def part(self, function: KernelFunction, number: Index) -> Part:
        step, last = number * self.size, self.stop - self.size - self.start
        if step.bounds[1] > last:
            builder = function.builder
            step = function.variable(builder.arith("minui", builder.index(step), last), last + 1)
        return Part(step + self.start, self.size, number + self.first)


class Cover(NamedTuple):
    extent: int
    size: int
    is_exact: bool
    cuts: Sequence[int] = ()
    """Places that no part may straddle."""
    unrolled: int = 1
    """Up to so many parts in a row each get code of their own."""

    @property
    def parts(self) -> int:
        return -(-self.extent // self.size)

    @property
    def stretches(self) -> list[Stretch]:
        ends = pairwise([0, *self.cuts, self.extent])
        return [stretch for start, stop in ends for stretch in self._between(start, stop)]

    def _between(self, start: int, stop: int) -> list[Stretch]:
        size = min(self.size, stop - start)
        whole, rest = divmod(stop - start, size)
        last = rest if self.is_exact else size
        tail = [Stretch(stop - last, stop, last, whole)] if rest else []
        if whole + len(tail) <= self.unrolled:
            starts = enumerate(range(start, stop - rest, size))
            return [Stretch(at, at + size, size, number) for number, at in starts] + tail
        if self.is_exact:
            return [Stretch(start, stop - rest, size, 0), *tail]
        return [Stretch(start, stop, size, 0)]


def nest(
    function: KernelFunction,
    covers: Sequence[Cover],
    body: Callable[[list[Part], Values], Values],
    carried: Sequence[ir.Value] = (),
) -> Values:
    """Loops, outermost first. The body gets a part of each cover, and the carried values."""

    def descend(parts: list[Part], carried: Values) -> Values:
        if len(parts) == len(covers):
            return body(parts, carried)
        for stretch in covers[len(parts)].stretches:

            def step(number: Index, now: Values, stretch: Stretch = stretch) -> Values:
                return descend([*parts, stretch.part(function, number)], now)

            carried = function.loop(stretch.parts, step, carried)
        return carried

    return descend([], list(carried))
