"""Arithmetic and elementary functions of z = x + iy, as formulas in x and y.

Each part is to be accurate by itself, even where it is far smaller than the other, and nothing may
overflow on the way to a result that does not. Those in `IN_F64` take their parts as f64.
"""

from collections.abc import Callable
from math import inf

from .extended import Extended, exact_square
from .parts import Part

Complex = tuple[Part, Part]

_EXP_OVERFLOWS = 700.0
_TANH_IS_ONE = 20.0


def product(z: Complex, w: Complex) -> Complex:
    (a, b), (c, d) = z, w
    return a.multiply_add(c, -(b * d)), b.multiply_add(c, a * d)


def quotient(z: Complex, w: Complex) -> Complex:
    """By Smith's method, in which no square overflows."""
    is_wide = abs(w[0]).compare("GE", abs(w[1]))
    (a, b), (c, d) = (_select(is_wide, each, (each[1], each[0])) for each in (z, w))
    ratio = c.equals(0).select(c, d / c)
    divisor, imaginary = d.multiply_add(ratio, c), a.multiply_add(-ratio, b)
    return b.multiply_add(ratio, a) / divisor, is_wide.select(imaginary, -imaginary) / divisor


def length(z: Complex) -> Part:
    large, square = _large_and_square(z)
    is_infinite = abs(z[0]).equals(inf) | abs(z[1]).equals(inf)
    return is_infinite.select(inf, large * (square + 1).apply("sqrt"))


def compared(direction: str, z: Complex, w: Complex) -> Part:
    """By the real parts, and if those are equal by the imaginary ones."""
    return z[0].equals(w[0]).select(z[1].compare(direction, w[1]), z[0].compare(direction, w[0]))


def _extreme(direction: str, z: Complex, w: Complex) -> Complex:
    """A NaN in either part is passed on."""
    z_is_nan, w_is_nan = (x.compare("NE", x) | y.compare("NE", y) for x, y in (z, w))
    return _select(z_is_nan | (compared(direction, z, w) & w_is_nan.apply("not")), z, w)


def _select(condition: Part, chosen: tuple[Part | float, Part | float], z: Complex) -> Complex:
    return condition.select(chosen[0], z[0]), condition.select(chosen[1], z[1])


def _is_zero(z: Complex) -> Part:
    return z[0].equals(0) & z[1].equals(0)


def _large_and_square(z: Complex) -> tuple[Part, Part]:
    """The larger part's magnitude, and the square of the smaller one in proportion to it."""
    x, y = map(abs, z)
    small, large = x.apply("minimum", y), x.apply("maximum", y)
    ratio = small.equals(large).select(1, small / large)
    return large, ratio * ratio


def _angle(z: Complex) -> Part:
    return z[1].apply("atan2", z[0])


def _unit(angle: Part) -> Complex:
    return angle.apply("cosine"), angle.apply("sine")


def _times_i(z: Complex) -> Complex:
    return -z[1], z[0]


def _over_i(z: Complex) -> Complex:
    return z[1], -z[0]


def _sign(z: Complex) -> Complex:
    scale = (_large_and_square(z)[0] > 1).select(0.25, z[0].like(2.0**100))
    x, y = z[0] * scale, z[1] * scale
    size = length((x, y))
    return _select(_is_zero(z), z, (x / size, y / size))


def _sqrt(z: Complex) -> Complex:
    """The larger part of the root comes from a sum, and the other from that: neither cancels."""
    x, y = map(abs, z)
    root_of_scale = (x.apply("maximum", y) > 1).select(0.5, x.like(2.0**50))
    scale = root_of_scale * root_of_scale
    large = ((x * scale + length((x * scale, y * scale))) * 0.5).apply("sqrt") / root_of_scale
    small = large.equals(0).select(0, y / (large * 2))
    large, small = _select(y.equals(inf), (y, y), (large, small))
    real, imaginary = _select(z[0] < 0, (small, large), (large, small))
    return real, imaginary.with_sign_of(z[1])


def _rsqrt(z: Complex) -> Complex:
    (x, y), size = _sqrt(z), length(z)
    found = _select(size.equals(inf), (0, 0), (x / size, -y / size))
    return size.equals(0).select(inf, found[0]), found[1]


def _cbrt(z: Complex) -> Complex:
    size, (cosine, sine) = length(z).apply("cbrt"), _unit(_angle(z) / 3)
    return size * cosine, sine.equals(0).select(sine, size * sine)


def _scaled(growth: Part, x: Part, factor: Part, share: float = 1) -> Part:
    """growth * factor. For a large x the growth is share * exp(x), and may have overflowed."""
    root = (x * 0.5).apply("exponential")
    found = (x > _EXP_OVERFLOWS).select(root * share * factor * root, growth * factor)
    return factor.equals(0).select(factor, found)


def _exp(z: Complex) -> Complex:
    x, (cosine, sine) = z[0], _unit(z[1])
    size = x.apply("exponential")
    found = _scaled(size, x, cosine), _scaled(size, x, sine)
    return _select(x.equals(-inf), (0, 0), found)


def _expm1(z: Complex) -> Complex:
    (x, y), (real, imaginary) = z, _exp(z)
    half = (y * 0.5).apply("sine")
    near = x.apply("exponential_minus_one").multiply_add(y.apply("cosine"), half * half * -2)
    return (abs(x) < 1).select(near, real - 1), imaginary


def _logistic(z: Complex) -> Complex:
    """From whichever of exp(z) and exp(-z) cannot overflow."""
    is_left = z[0] < 0
    small = _exp(_select(is_left, z, (-z[0], -z[1])))
    one = z[0].like(1), z[0].like(0)
    return quotient(_select(is_left, small, one), (small[0] + 1, small[1]))


def _log_of_length(z: Complex, excess: Part) -> Part:
    """`excess` is |z|² - 1, which near the unit circle says what z's rounded length cannot."""
    large, square = _large_and_square(z)
    far = large.apply("log") + square.apply("log_plus_one") * 0.5
    is_near = (excess > -0.8) & (excess < 2.0**100)
    found = is_near.select(excess.apply("log_plus_one") * 0.5, far)
    return (abs(z[0]).equals(inf) | abs(z[1]).equals(inf)).select(inf, found)


def _log(z: Complex) -> Complex:
    x, y = map(abs, z)
    excess = exact_square(x.apply("maximum", y)) - 1 + exact_square(x.apply("minimum", y))
    return _log_of_length(z, excess.high), _angle(z)


def _log1p(z: Complex) -> Complex:
    (x, y), shifted = z, (z[0] + 1, z[1])
    excess = Extended.of(x * 2) + exact_square(y) + exact_square(x)
    return _log_of_length(shifted, excess.high), _angle(shifted)


def _power(z: Complex, w: Complex) -> Complex:
    found = _select(_is_zero(z) & (w[0] > 0), (0, 0), _exp(product(w, _log(z))))
    return _select(_is_zero(w) | _is_zero((z[0] - 1, z[1])), (1, 0), found)


def _atan2(w: Complex, z: Complex) -> Complex:
    (a, b), (c, d) = product(z, z), product(w, w)
    return _over_i(_log(quotient((z[0] - w[1], z[1] + w[0]), _sqrt((a + c, b + d)))))


def _hyperbolic(x: Part) -> tuple[Part, Part]:
    """The cosh and the sinh of a magnitude."""
    whole, excess = x.apply("exponential"), x.apply("exponential_minus_one")
    inverse = whole.like(1) / whole
    sinh = (x < 1).select(excess + excess / whole, whole - inverse)
    return (whole + inverse) * 0.5, sinh * 0.5


def _cosh_and_sinh_times(x: Part, first: Part, second: Part) -> tuple[Part, Part]:
    cosh, sinh = _hyperbolic(abs(x))
    sign = x.like(1).with_sign_of(x)
    return _scaled(cosh, abs(x), first, 0.5), _scaled(sinh, abs(x), second, 0.5) * sign


def _sinh(z: Complex) -> Complex:
    cosine, sine = _unit(z[1])
    imaginary, real = _cosh_and_sinh_times(z[0], sine, cosine)
    return real, imaginary


def _cosh(z: Complex) -> Complex:
    return _cosh_and_sinh_times(z[0], *_unit(z[1]))


def _tanh(z: Complex) -> Complex:
    x, (cosine, sine) = abs(z[0]), _unit(z[1])
    cosh, sinh = _hyperbolic(x)
    divisor = sinh.multiply_add(sinh, cosine * cosine)
    tail = sine * cosine * 4 * (x * -2).apply("exponential")
    near = sinh * cosh / divisor, sine * cosine / divisor
    real, imaginary = _select(x > _TANH_IS_ONE, (1, tail), near)
    return real.with_sign_of(z[0]), z[1].equals(0).select(z[1], imaginary)


IN_OWN_TYPE: dict[str, Callable[..., tuple[Part, ...]]] = {
    "abs": lambda z: (length(z),),
    "clamp": lambda low, z, high: _extreme("LT", _extreme("GT", z, low), high),
    "divide": quotient,
    "maximum": lambda z, w: _extreme("GT", z, w),
    "minimum": lambda z, w: _extreme("LT", z, w),
    "multiply": product,
}
IN_F64: dict[str, Callable[..., Complex]] = {
    "atan2": _atan2,
    "cbrt": _cbrt,
    "chlo.cosh": _cosh,
    "chlo.sinh": _sinh,
    "cosine": lambda z: _cosh(_times_i(z)),
    "exponential": _exp,
    "exponential_minus_one": _expm1,
    "log": _log,
    "log_plus_one": _log1p,
    "logistic": _logistic,
    "power": _power,
    "rsqrt": _rsqrt,
    "sign": _sign,
    "sine": lambda z: _over_i(_sinh(_times_i(z))),
    "sqrt": _sqrt,
    "tan": lambda z: _over_i(_tanh(_times_i(z))),
    "tanh": _tanh,
}
