"""Correctly rounded arithmetic in all four modes, from NumPy's round-to-nearest doubles.

An operation gives a `Result`: the nearest double, and a number with the sign of what was lost.
That is enough to round to any format in any direction. Narrower formats go through "round to odd",
which keeps inexactness in the last bit, so that rounding a second time does no harm.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ..lanes import Array, DType, bits, uniform
from ..syntax import TYPES

MODES = ("rn", "rz", "rm", "rp")
EXACT = uniform(0, np.float64)


class Result(NamedTuple):
    nearest: Array
    error: Array = EXACT
    """Has the sign of the true value minus `nearest`. NaN counts as zero."""


def round_to(dtype: DType, mode: str, result: Result) -> Array:
    value, error = result
    if dtype.itemsize < 8:
        odd = value if error is EXACT else _to_odd(result)
        value = _nearest(dtype, odd)
        error = EXACT if mode == "rn" else odd - value.astype(np.float64)
    if mode == "rn" or error is EXACT:
        return value
    negative = np.signbit(value)
    too_far, too_near = _misses(negative, error)
    if mode == "rz":
        return _step(value, too_far, np.zeros_like(too_far))
    outwards = negative if mode == "rm" else ~negative
    return _step(value, too_far & ~outwards, too_near & outwards)


def _misses(negative: Array, error: Array) -> tuple[Array, Array]:
    """Where a rounded value is farther from zero than the true one, and where it is nearer."""
    above, below = error < 0, error > 0
    return above & ~negative | below & negative, above & negative | below & ~negative


def _step(value: Array, inwards: Array, outwards: Array) -> Array:
    stepped: Array = bits(value) - inwards + outwards
    return stepped.view(value.dtype)


def _to_odd(result: Result) -> Array:
    too_far, too_near = _misses(np.signbit(result.nearest), result.error)
    odd: Array = bits(result.nearest) - too_far | (too_far | too_near)
    return odd.view(result.nearest.dtype)


def _nearest(dtype: DType, value: Array) -> Array:
    if dtype.type not in (np.float16, np.float32):  # ml_dtypes rounds to f32 on the way.
        single = value.astype(np.float32)
        value = _to_odd(Result(single, value - single))
    return value.astype(dtype)


def two_sum(a: Array, b: Array) -> Result:
    """The error is exact, unless the sum overflows."""
    total = a + b
    from_b = total - a
    return Result(total, (a - (total - from_b)) + (b - from_b))


def fused_multiply_add(a: Array, b: Array, c: Array, mode: str) -> Array:
    if mode == "rm":  # By symmetry, which also gives an exact zero its sign.
        return -fused_multiply_add(-a, b, -c, "rp")
    if a.itemsize == 8:
        return round_to(a.dtype, mode, _fma_doubles(a, b, c))
    product, addend = a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)
    if mode == "rn" and a.dtype == np.float32:
        return _sum_to_single(product, addend)
    return round_to(a.dtype, mode, two_sum(product, addend))


def _sum_to_single(a: Array, b: Array) -> Array:
    """Rounding twice is wrong only if the double lies halfway between singles, which is rare."""
    total = a + b
    result: Array = total.astype(np.float32)
    halfway = bits(total).astype(np.uint32) << 3 == 1 << 31
    subnormal = (bits(result) << 1) - 1 < 1 << 24
    doubtful = halfway | subnormal | (result == 0) & (total != 0)
    if doubtful.any():
        at = np.flatnonzero(doubtful)
        terms = (np.broadcast_to(term, total.shape).flat[at] for term in (a, b))
        result.put(at, round_to(TYPES["f32"], "rn", two_sum(*terms)))
    return result


def _halves(value: Array) -> tuple[Array, Array]:
    """Veltkamp's split into two parts of 26 bits."""
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


def _fma_doubles(a: Array, b: Array, c: Array) -> Result:
    """Boldo and Melquiond's emulation, with rationals where it would overflow or underflow."""
    product = a * b
    (a1, a0), (b1, b0) = _halves(a), _halves(b)
    lost = ((a1 * b1 - product) + a1 * b0 + a0 * b1) + a0 * b0
    low = two_sum(c, lost)
    high = two_sum(product, low.nearest)
    tail = _to_odd(two_sum(high.error, low.error))
    nearest = high.nearest + tail
    error = (high.nearest - nearest) + tail
    finite_factors = np.isfinite(a) & np.isfinite(b)
    ordinary = finite_factors & np.isfinite(c) & (a != 0) & (b != 0)
    plain = np.where(finite_factors & np.isinf(c), c, product + c)
    extreme = ordinary & ~(np.isfinite(nearest) & (np.abs(product) > 2.0**-900))
    nearest = np.where(ordinary & (nearest != 0), nearest, plain)
    error = np.where(ordinary, error, 0.0)
    operands = np.broadcast_arrays(a, b, c) if extreme.any() else ()
    for at in np.flatnonzero(extreme):
        x, y, z = (Fraction(operand.flat[at]) for operand in operands)
        nearest.flat[at], error.flat[at] = _from_rational(x * y + z)
    return Result(nearest, error)


def _from_rational(exact: Fraction) -> tuple[float, int]:
    try:
        nearest = float(exact)
    except OverflowError:
        nearest = math.inf if exact > 0 else -math.inf
    return nearest, (exact > nearest) - (exact < nearest)


def _sign_of_fma(a: Array, b: Array, c: Array) -> Array:
    nearest, error = _fma_doubles(a, b, c)
    return np.where(nearest != 0, nearest, error)


def divide(a: Array, b: Array, mode: str) -> Array:
    if mode == "rn":
        return np.divide(a, b)
    x, y = a.astype(np.float64), b.astype(np.float64)
    quotient = x / y
    error = _sign_of_fma(-quotient, y, x) * np.sign(y)
    return round_to(a.dtype, mode, Result(quotient, error))


def square_root(a: Array, mode: str) -> Array:
    if mode == "rn":
        return np.sqrt(a)
    x = a.astype(np.float64)
    root = np.sqrt(x)
    return round_to(a.dtype, mode, Result(root, _sign_of_fma(-root, root, x)))
