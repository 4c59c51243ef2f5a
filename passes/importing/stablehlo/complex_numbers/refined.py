"""The functions that need more than f64 to give each part of a complex128 to its last bits.

The real part of expm1, e^x cos(y) - 1, cancels along a whole curve, and a power multiplies the
error of a logarithm. Where double-double numbers give NaN, or lose a zero's sign, the plain formula
stands.
"""

from collections.abc import Callable, Sequence

from .elementary import IN_F64, Complex, quotient
from .extended import Extended, cosine_and_sine, exp
from .parts import Part

_Long = tuple[Extended, Extended]


def refined(name: str, plain: Sequence[Part], *operands: Complex) -> Sequence[Part]:
    if name not in _FORMULAS:
        return plain
    better = [part.rounded() for part in _FORMULAS[name](*map(_extended, operands))]
    return [(abs(new) > 0).select(new, old) for new, old in zip(better, plain, strict=True)]


def _extended(z: Complex) -> _Long:
    return Extended.of(z[0]), Extended.of(z[1])


def _high(z: _Long) -> Complex:
    return z[0].high, z[1].high


def _product(z: _Long, w: _Long) -> _Long:
    (a, b), (c, d) = z, w
    return a * c - b * d, b * c + a * d


def _exp(z: _Long) -> _Long:
    size, (cosine, sine) = exp(z[0]), cosine_and_sine(z[1])
    return size * cosine, size * sine


def _expm1(z: _Long) -> _Long:
    real, imaginary = _exp(z)
    return real - 1, imaginary


def _logistic(z: _Long) -> _Long:
    x, y = _exp((-z[0], z[1]))
    x += 1
    divisor = x * x + y * y
    return x / divisor, y / divisor


def _tanh(z: _Long) -> _Long:
    growth, (cosine, sine) = exp(z[0]), cosine_and_sine(z[1])
    decay = growth.like(1) / growth
    cosh, sinh = (growth + decay).scaled(0.5), (growth - decay).scaled(0.5)
    divisor = sinh * sinh + cosine * cosine
    return sinh * cosh / divisor, sine * cosine / divisor


def _tan(z: _Long) -> _Long:
    imaginary, real = _tanh((z[1], z[0]))
    return real, imaginary


def _log(z: _Long) -> _Long:
    """One step of Newton's method, from the plain logarithm."""
    guess = IN_F64["log"](_high(z))
    x, y = _exp(_extended(guess))
    step = quotient(_high((z[0] - x, z[1] - y)), _high(z))
    return Extended(guess[0], step[0]), Extended(guess[1], step[1])


def _rsqrt(z: _Long) -> _Long:
    """One step of Newton's method too."""
    guess = _extended(IN_F64["rsqrt"](_high(z)))
    x, y = _product(_product(z, guess), guess)
    step = _product(guess, (x - 1, y))
    return guess[0] - step[0].scaled(0.5), guess[1] - step[1].scaled(0.5)


_FORMULAS: dict[str, Callable[..., _Long]] = {
    "exponential_minus_one": _expm1,
    "logistic": _logistic,
    "power": lambda z, w: _exp(_product(w, _log(z))),
    "rsqrt": _rsqrt,
    "tan": _tan,
    "tanh": _tanh,
}
