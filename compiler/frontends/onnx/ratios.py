"""Floats that are computed from sizes, as in `floor(float(height) * 0.5)`.

While each step is exact in its type, the float is a ratio of sizes. One division may round too, if
a floor or a ceiling comes next: of numbers that fit the mantissa, a quotient is never rounded onto
a whole number. Any other step raises `Undecided`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np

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
_MOST_TRIED = 1 << 20


@dataclass(frozen=True)
class Ratio:
    top: Size
    bottom: Size = 1
    bounds: tuple[tuple[Size, Size], ...] = ()
    """It is the float's value if in each pair the first is at least the second."""

    @staticmethod
    def of(number: Any) -> Ratio:
        if isinstance(number, Ratio):
            top, bottom = current((number.top, number.bottom))
            return Ratio(top, bottom, number.bounds)
        return Ratio(number) if is_symbolic(number) else Ratio(*number.as_integer_ratio())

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
        if not is_symbolic(self.top) and not is_symbolic(self.bottom):
            rounded = float(dtype.type(self.top / self.bottom))
            return replace(Ratio.of(rounded), bounds=self.bounds)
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

    def as_number(self) -> Ratio | float:
        """Itself, unless the sizes have cancelled out."""
        ratio = Ratio.of(self)
        if is_symbolic(ratio.top) or is_symbolic(ratio.bottom):
            return ratio
        ratio.require()
        return ratio.top / ratio.bottom

    def truncated(self) -> Size:
        self.require()
        return toward_zero(*current((self.top, self.bottom)))

    def _with(self, other: Ratio, top: Size, bottom: Size) -> Ratio:
        unit = common_divisor(top, bottom)
        return Ratio(top // unit, bottom // unit, self.exact().bounds + other.exact().bounds)


def scaled(extent: Size, scale: Ratio | float) -> Size:
    """`floor(extent * scale)` in f32.

    A number such as 0.6 is taken for the fraction that it stands for, at the sizes where trying
    shows that to be right. A ratio is taken to be exact, which the caller must check.
    """
    if isinstance(scale, Ratio):
        scale.require()
        return extent * scale.top // scale.bottom
    if not is_symbolic(extent):
        return int(np.float32(scale) * np.float32(extent))
    if scale == 1:
        return extent
    top, bottom = Fraction(scale).limit_denominator(_LARGEST_FACTOR).as_integer_ratio()
    if top / bottom == scale and top < _LARGEST_FACTOR:
        return Ratio(extent * top, bottom).held_in(np.dtype(np.float32)).truncated()
    unit = known_divisor(extent)
    tried = np.arange(_MOST_TRIED + 1) * unit
    is_right = (tried.astype(np.float32) * np.float32(scale)).astype(int) == tried * top // bottom
    if (limit := int(np.argmin(np.append(is_right, False))) - 1) < _LARGEST_FACTOR:
        raise Undecided(extent)
    require_at_least(limit * unit, extent, "so that a shape is computed exactly in floats")
    return extent * top // bottom


def toward_zero(size: Size, divisor: Size) -> Size:
    """The quotient by a positive divisor."""
    return size if divisor == 1 else largest(size, 0) // divisor - largest(-size, 0) // divisor
