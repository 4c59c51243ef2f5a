"""Covering an extent with parts of one size: tiles, chunks, or boxes of lanes.

What is left over can be covered by moving the last part back, so that it overlaps the one before.
That needs no more code and no mask, at any width of element. Where doing a point twice would be
wrong, as in a sum or an update in place, the rest gets code of its own.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...dialects.index import Index
from ...dialects.mlir import ir
from .function import KernelFunction, Values


class Part(NamedTuple):
    start: Index
    size: int
    number: Index


class Stretch(NamedTuple):
    """Parts of one size, side by side, but for the last, which ends at `stop`."""

    first: int
    """The number of its first part."""
    parts: int
    size: int
    start: int
    stop: int

    def part(self, function: KernelFunction, number: Index) -> Part:
        start, last = number * self.size + self.start, self.stop - self.size
        if start.bounds[1] > last:
            builder = function.builder
            start = function.variable(builder.arith("minui", builder.index(start), last), last + 1)
        return Part(start, self.size, number + self.first)


class Cover(NamedTuple):
    extent: int
    size: int
    is_exact: bool
    is_unrolled: bool = False

    @property
    def parts(self) -> int:
        return -(-self.extent // self.size)

    @property
    def stretches(self) -> list[Stretch]:
        size = min(self.size, self.extent)
        whole, rest = divmod(self.extent, size)
        edge = self.extent - rest
        if self.is_unrolled:
            parts = [Stretch(n, 1, size, n * size, (n + 1) * size) for n in range(whole)]
            last = rest if self.is_exact else size
            return parts + [Stretch(whole, 1, last, self.extent - last, self.extent)] * bool(rest)
        if not (rest and self.is_exact):
            return [Stretch(0, self.parts, size, 0, self.extent)]
        return [Stretch(0, whole, size, 0, edge), Stretch(whole, 1, rest, edge, self.extent)]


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
