"""The commonest elementary functions as straight-line code, for scalars and vectors alike.

Each reduces its argument to a short interval and applies a polynomial there. In f32 the
coefficients are minimax fits of the relative error, rounded one by one from the lowest, with the
rest fitted again after each. docs/numerics.md has their errors. All need a fused multiply-add.
"""

import math
from collections.abc import Callable, Sequence

from ...dialects.support.elements import integer
from ...dialects.support.mlir import ir
from ...passes.arithmetic.scalar import Scalar

_LN2_HIGH = 0.693145751953125
"""Short enough for its product with any exponent to be exact."""
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23
"""Adding it rounds to a whole number, which is then in the low bits."""
_DOUBLE_ROUNDER = 1.5 * 2**52
_LN2_BEYOND_DOUBLE = 2.3190468138462996e-17
_FRACTION_BITS, _BIAS = 23, 127
_TWO_THIRDS = 0x3F2A_AAAB

_EXP = 1, 1, 0.49999994, 0.16666521, 0.041668277, 0.008368687, 0.0013819826
"""exp(r), for |r| up to log(2) / 2."""
_EXP2 = 1, 0.6931472, 0.24022648, 0.0555036, 0.009618506, 0.0013390812, 0.00015326493
"""2^r, for |r| up to 1/2."""
_LOG = (
    *(-0.5, 0.33333215, -0.24999805, 0.2001043, -0.16680248),
    *(0.14005668, -0.121868856, 0.13984945, -0.12882249),
)
"""(log(1 + f) - f) / f², for |f| up to 1/3."""
_TANH_SPLIT, _TANH = 0.625, (-0.3333328, 0.13331406, -0.053736515, 0.020628167, -0.005692296)
"""(tanh(x) / x - 1) / x² in x², below the split."""
_ERF_SPLIT = 0.93
_ERF = 0.12837915, -0.3761249, 0.11281731, -0.026762964, 0.0049873474, -0.00059595495
"""erf(x) / x - 1 in x², below the split."""
_LOG_ERFC = -0.12850742, -0.6357421, -0.105230026, 0.022869289, -0.0032084258, 0.00021318338
"""log(erfc(x)) / x + 1, from the split to 4, where erf rounds to 1."""


def _fma(x: Scalar, factor: Scalar | float, addend: Scalar | float) -> Scalar:
    return x.apply("math.fma", factor, addend)


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    total = x.constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _fma(total, x, coefficient)
    return total


def _at_most(x: Scalar, limit: float) -> Scalar:
    """It passes NaN on, and is one instruction."""
    return x.where(x.compare("ogt", limit), limit)


def _brief_exp(x: Scalar, scale: float = 1) -> Scalar:
    """exp(scale * x), for callers that need little of its accuracy at large x, and no NaN.

    Its latency bounds theirs, so the polynomial is taken in pairs of terms.
    """
    rounded = _fma(x, scale * math.log2(math.e), _ROUNDER)
    rest = _fma(x, scale * math.log2(math.e), x.constant(_ROUNDER) - rounded)
    square, factor = rest * rest, x.constant(_EXP2[-1])
    for start in (4, 2, 0):
        factor = _fma(factor, square, _polynomial(rest, _EXP2[start : start + 2]))
    power = rounded.bitcast(integer(32)) << _FRACTION_BITS
    return (factor.bitcast(power.element) + power).bitcast(x.element)


def _exp(x: Scalar) -> Scalar:
    """The power of two is applied in halves, so that overflow and subnormals round rightly."""
    vanishes = x.compare("olt", -104)
    # Some processors are very slow to underflow, and masked attention scores are all -inf.
    x = _at_most(x.where(vanishes, 0), 89)
    rounder = _ROUNDER + 2 * _BIAS  # Each half of the power then has its bias.
    rounded = _fma(x, math.log2(math.e), rounder)
    whole, power = rounded - rounder, rounded.bitcast(integer(32))
    factor = _polynomial(_fma(whole, -_LN2_LOW, _fma(whole, -_LN2_HIGH, x)), _EXP)
    half = power >> 1
    first, second = ((n << _FRACTION_BITS).bitcast(x.element) for n in (half, power - half))
    return factor * first * second.where(vanishes, 0)


def _double_exp(x: Scalar) -> Scalar:
    """As `_exp`. The series is so short on its interval that it needs no fitting."""
    vanishes = x.compare("olt", -746)
    x = _at_most(x.where(vanishes, 0), 710)
    rounded = _fma(x, math.log2(math.e), _DOUBLE_ROUNDER)
    whole, power = rounded - _DOUBLE_ROUNDER, rounded.bitcast(integer(64))
    rest = _fma(whole, -_LN2_BEYOND_DOUBLE, _fma(whole, -math.log(2), x))
    factor, half = _polynomial(rest, [1 / math.factorial(n) for n in range(14)]), power >> 1
    first, second = (((n + 1023) << 52).bitcast(x.element) for n in (half, power - half))
    return factor * first * second.where(vanishes, 0)


def _log(x: Scalar) -> Scalar:
    is_tiny = x.compare("olt", 2.0**-126)
    bits = x.where(is_tiny, x * 2.0**_FRACTION_BITS).bitcast(integer(32))
    power = (bits - _TWO_THIRDS).apply("arith.shrsi", _FRACTION_BITS)
    f = (bits - (power << _FRACTION_BITS)).bitcast(x.element) - 1
    power = power.where(is_tiny, power - _FRACTION_BITS).apply("arith.sitofp", to=x.element)
    result = _fma(power, math.log(2), _fma(_polynomial(f, _LOG) * f, f, f))
    result = result.where(x.compare("uge", math.inf), x)
    return result.where(x.compare("oeq", 0), -math.inf).where(x.compare("olt", 0), math.nan)


def _tanh(x: Scalar) -> Scalar:
    size = _at_most(abs(x), 10)
    square = size * size
    small = _fma(_polynomial(square, _TANH) * square, size, size)
    large = x.constant(1) - x.constant(2).apply("arith.divf", _brief_exp(size, 2) + 1)
    return small.where(size.compare("oge", _TANH_SPLIT), large).apply("math.copysign", x)


def _erf(x: Scalar) -> Scalar:
    size = _at_most(abs(x), 4)
    small = _fma(_polynomial(size * size, _ERF), size, size)
    exponent = _fma(_polynomial(size, _LOG_ERFC), size, size.apply("arith.negf"))
    large = x.constant(1) - _brief_exp(exponent)
    return small.where(size.compare("oge", _ERF_SPLIT), large).apply("math.copysign", x)


_FUNCTIONS: dict[str, Callable[[Scalar], Scalar]] = {
    "math.exp": _exp,
    "math.log": _log,
    "math.tanh": _tanh,
    "math.erf": _erf,
}


def _inline(op: ir.Operation, x: Scalar) -> Scalar | None:
    if x.width == 64:
        return _double_exp(x) if op.name == "math.exp" else None
    return _FUNCTIONS[op.name](x)


INLINE_FUNCTIONS = dict.fromkeys(_FUNCTIONS, _inline)
