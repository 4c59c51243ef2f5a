"""Floats that are computed from sizes, as in `floor(float(height) * 0.5)`.

While each step is exact in its type, the float is a ratio of sizes. One division may round too, if
a floor or a ceiling comes next: of numbers that fit the mantissa, a quotient is never rounded onto
a whole number. Any other step raises `Undecided`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import ml_dtypes

from ....dialects.algebra.size import (
    Size,
    Undecided,
    common_divisor,
    constant_part,
    is_at_least,
    is_symbolic,
    known_divisor,
    largest,
)
from ....passes.importing.extents import current, require_at_least
from .tensor import DType

_LARGEST_FACTOR = 1 << 12
"""A size times a float with more digits, such as 0.1, is soon rounded."""


@dataclass(frozen=True)
class Ratio:
    top: Size
    bottom: Size = 1
    bounds: tuple[tuple[Size, Size], ...] = ()
    """It is the float's value if in each pair the first is at least the second."""

    @staticmethod
    def of(number: Ratio | float) -> Ratio:
        if isinstance(number, Ratio):
            return Ratio(*current((number.top, number.bottom)), number.bounds)  # type: ignore[arg-type, call-arg]
        return Ratio(number) if is_symbolic(number) else Ratio(*number.as_integer_ratio())  # type: ignore[arg-type]

    def __add__(self, other: Ratio) -> Ratio:
        top = self.top * other.bottom + other.top * self.bottom
        return self._with(other, top, self.bottom * other.bottom)

    def __neg__(self) -> Ratio:
        return replace(self, top=-self.top)

    def __sub__(self, other: Ratio) -> Ratio:
        return self + -other

    def __mul__(self, other: Ratio) -> Ratio:
        return self._with(other, self.top * other.top, self.bottom * other.bottom)

    def __truediv__(self, other: Ratio) -> Ratio:
        if is_at_least(-1, other.top):
            return -self / -other
        divisor = replace(other, bounds=(*other.bounds, (other.top, 1)))
        return self._with(divisor, self.top * other.bottom, self.bottom * other.top)

    def floor(self) -> Ratio:
        return Ratio(self.top // self.bottom, 1, self.bounds)

    def ceil(self) -> Ratio:
        return Ratio((self.top + self.bottom - 1) // self.bottom, 1, self.bounds)

    def held_in(self, dtype: DType) -> Ratio:
        """As the result of a step in this type."""
        factor = known_divisor(self.top - constant_part(self.top))
        limit = 2 ** (ml_dtypes.finfo(dtype).nmant + 1)  # type: ignore[no-untyped-call]
        if factor >= _LARGEST_FACTOR or (factor and abs(constant_part(self.top)) >= limit // 2):
            raise Undecided(self.top)
        return replace(self, bounds=(*self.bounds, (limit, self.top), (self.top, -limit)))

    def exact(self) -> Ratio:
        """Itself, unless the float is rounded."""
        if is_symbolic(self.bottom) or self.bottom.bit_count() != 1:
            raise Undecided(self.top, self.bottom)
        return self

    def require(self) -> None:
        """From here on the program takes only sizes at which the float has this value."""
        for size, limit in self.bounds:
            require_at_least(size, limit, "so that a shape is computed exactly in floats")

    def truncated(self) -> Size:
        self.require()
        return toward_zero(*current((self.top, self.bottom)))

    def _with(self, other: Ratio, top: Size, bottom: Size) -> Ratio:
        unit = common_divisor(top, bottom)
        return Ratio(top // unit, bottom // unit, self.exact().bounds + other.exact().bounds)


def toward_zero(size: Size, divisor: Size) -> Size:
    """The quotient by a positive divisor."""
    return size if divisor == 1 else largest(size, 0) // divisor - largest(-size, 0) // divisor
