"""Double-double numbers: each is a sum of two f64, of which the low one is a rounding error.

    1 + 2^-80 is Extended(1, 2^-80), and taking 1 from it leaves 2^-80, where an f64 leaves 0.

Sums and products keep about 104 bits of their operands, and the functions about 70. What overflows,
or is outside a function's range, becomes NaN.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import factorial, nan

from .....dialects.support.elements import integer
from ...tensors import bitcast, element_of
from .parts import Part

_LOG_2 = Fraction("0.69314718055994530941723212145817656807550013436025525")
_HALF_PI = Fraction("1.5707963267948966192313216916397514420985846996875529")
_LARGEST_EXPONENT, _LARGEST_ANGLE = 700.0, 2.0**30


@dataclass(frozen=True)
class Extended:
    high: Part
    low: Part

    @staticmethod
    def of(x: Part) -> Extended:
        return Extended(x, x.like(0))

    def like(self, other: Extended | int) -> Extended:
        return other if isinstance(other, Extended) else Extended.of(self.high.like(other))

    def rounded(self) -> Part:
        return self.high + self.low

    def scaled(self, power_of_2: Part | float) -> Extended:
        return Extended(self.high * power_of_2, self.low * power_of_2)

    def __add__(self, addend: Extended | int) -> Extended:
        other = self.like(addend)
        total = self.high + other.high
        share = total - self.high
        lost = (self.high - (total - share)) + (other.high - share) + (self.low + other.low)
        high = total + lost
        return Extended(high, lost - (high - total))

    def __sub__(self, other: Extended | int) -> Extended:
        return self + -other

    def __neg__(self) -> Extended:
        return Extended(-self.high, -self.low)

    def __mul__(self, other: Extended) -> Extended:
        high = self.high * other.high
        lost = self.high.multiply_add(other.high, -high)
        return Extended(
            high, self.high.multiply_add(other.low, self.low.multiply_add(other.high, lost))
        )

    def __truediv__(self, other: Extended) -> Extended:
        first = self.high / other.high
        return Extended(first, (self - other * Extended.of(first)).high / other.high)


def exact_square(x: Part) -> Extended:
    high = x * x
    return Extended(high, x.multiply_add(x, -high))


def exp(x: Extended) -> Extended:
    count, rest = _reduced(x, _LOG_2, _LARGEST_EXPONENT)
    bits = ((count + 1023) * 2.0**52).to(integer(64))
    series = _series(rest, [Fraction(1, factorial(n)) for n in range(18)], 6)
    return series.scaled(Part(bitcast(bits.value, element_of(count.value))))


def cosine_and_sine(angle: Extended) -> tuple[Extended, Extended]:
    quarters, rest = _reduced(angle, _HALF_PI, _LARGEST_ANGLE)
    terms, squared = [Fraction((-1) ** (n // 2), factorial(n)) for n in range(22)], rest * rest
    cosine, sine = _series(squared, terms[::2], 4), _series(squared, terms[1::2], 4) * rest
    quadrant = quarters - (quarters * 0.25).apply("floor") * 4
    is_odd, sign = abs(quadrant - 2).equals(1), (quadrant > 1).select(-1, quadrant.like(1))
    return _select(is_odd, -sine, cosine).scaled(sign), _select(is_odd, cosine, sine).scaled(sign)


def _select(condition: Part, a: Extended, b: Extended) -> Extended:
    return Extended(condition.select(a.high, b.high), condition.select(a.low, b.low))


def _pieces(number: Fraction, count: int) -> list[float]:
    pieces: list[float] = []
    for _ in range(count):
        pieces.append(float(number - sum(map(Fraction, pieces))))
    return pieces


def _reduced(x: Extended, period: Fraction, limit: float) -> tuple[Part, Extended]:
    """The nearest whole number of periods, and what is left."""
    first, *others = map(x.high.like, _pieces(-period, 3))
    count = (x.high * float(1 / period)).apply("round_nearest_even")
    count = (abs(x.high) > limit).select(nan, count)
    nearly = Extended.of(count.multiply_add(first, x.high)) + Extended.of(x.low)
    return count, nearly + Extended.of(count) * Extended(*others)


def _series(x: Extended, coefficients: Sequence[Fraction], leading: int) -> Extended:
    """The terms after the leading ones are so small that f64 will do."""
    tail = x.high.like(float(coefficients[-1]))
    for coefficient in reversed(coefficients[leading:-1]):
        tail = tail.multiply_add(x.high, tail.like(float(coefficient)))
    total = Extended.of(tail)
    for coefficient in reversed(coefficients[:leading]):
        # The coefficient is the larger addend, so what its sum loses takes fewer ops to find.
        rest, (first, second) = total * x, map(x.high.like, _pieces(coefficient, 2))
        high = first + rest.high
        total = Extended(high, (first - high) + rest.high + (rest.low + second))
    return total
