"""How each of a program's symbols follows from its arguments' shapes and strides.

An extent in which one symbol is still unknown is solved for it: `8*k + 1` gives `k`, and once
`new` is known, `past + new` gives `past`. Whether the solution is exact is not asked here, since a
call compares every shape with what the symbols then make of it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

from ..dialects.algebra.size import (
    Size,
    Symbol,
    ceil_div,
    divide,
    is_at_least,
    is_symbolic,
    largest,
    smallest,
    sort_key,
    symbols_in,
    terms_of,
)

if TYPE_CHECKING:
    from .executable import TensorSpec

_ANY = 1 << 63


class Measure(NamedTuple):
    """An extent or a stride that a call reads from an array."""

    argument: int
    axis: int
    is_stride: bool

    @property
    def symbol(self) -> Symbol:
        return Symbol(f"#{self.argument}.{self.axis}.{self.is_stride}", -_ANY, _ANY, 2)

    def in_spec(self, inputs: Sequence[TensorSpec]) -> Size:
        spec = inputs[self.argument]
        return (spec.strides if self.is_stride else spec.shape)[self.axis]


class Solution(NamedTuple):
    measure: Measure
    value: Size
    """In the measure, and in symbols that were solved before."""


def solve(inputs: Sequence[TensorSpec]) -> dict[Symbol, Solution]:
    """For each symbol that the arguments determine."""
    solved: dict[Symbol, Solution] = {}
    for is_stride in False, True:
        measures = [
            Measure(argument, axis, is_stride)
            for argument, spec in enumerate(inputs)
            for axis in (_fastest_first(spec) if is_stride else range(len(spec.shape)))
        ]
        measures = [each for each in measures if is_symbolic(each.in_spec(inputs))]
        if not is_stride:
            measures.sort(key=lambda each: _doubt(each.in_spec(inputs)))
        while found := next(_solutions(measures, inputs, solved), None):
            solved[found[0]] = found[1]
    return solved


def _solutions(
    measures: Sequence[Measure], inputs: Sequence[TensorSpec], solved: dict[Symbol, Solution]
) -> Iterator[tuple[Symbol, Solution]]:
    for measure in measures:
        size = measure.in_spec(inputs)
        if len(unknown := symbols_in([size]) - solved.keys()) != 1:
            continue
        [symbol] = unknown
        scale, rest = divide(size, symbol.size)
        if symbol in symbols_in([scale, rest]) or (
            is_symbolic(scale) and not is_at_least(scale, 0)
        ):
            continue
        value = (measure.symbol.size - rest) // scale
        if measure.is_stride:
            spec = inputs[measure.argument]
            if symbols_in([room := _room_below(spec, measure.axis), *spec.shape]) - solved.keys():
                continue
            # A stride that is never taken may be anything. One that is too short, as a broadcast's
            # or a reversal's, gives way to one that has room, and the array is then copied.
            value = smallest(value, symbol.max) * smallest(
                largest(spec.shape[measure.axis] - 1, 0), 1
            )
            value = reduce(largest, [ceil_div(room - rest, scale), symbol.min], value)
        yield symbol, Solution(measure, value)


def _doubt(extent: Size) -> tuple[int, int]:
    """A symbol by itself is the surest. A product says nothing when its other factor is 0."""
    return len(terms_of(extent)[0][0]), len(symbols_in([extent]))


def _fastest_first(spec: TensorSpec) -> list[int]:
    return sorted(range(len(spec.shape)), key=lambda axis: (sort_key(spec.strides[axis])[0], -axis))


def _room_below(spec: TensorSpec, axis: int) -> Size:
    """The least stride that clears the faster dimensions."""
    order = _fastest_first(spec)
    return 1 + sum((spec.shape[n] - 1) * spec.strides[n] for n in order[: order.index(axis)])
