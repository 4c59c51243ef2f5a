"""What the `.approx` and `.full` instructions give: an answer that is wrong, within their bounds.

The ISA gives only the bounds, so these are not a GPU's bits. They let a test see a result that
depends on an approximation, as `floor(41 / 41)` does when the quotient is a product with 1 / 41.
"""

from collections.abc import Callable

import numpy as np

from ..lanes import Array, bits
from .rounding import Result, round_to

FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
}

_LOST_BY_TANH = 11
"""Of an f32's bits. Its bound is 2^-11."""
_LOST_BY_SEEDS = 32
"""The f64 forms with `.ftz` only seed an iteration, and give the upper word alone."""


def approximation(name: str, a: Array, flushes: bool) -> Array:
    exact = FUNCTIONS[name](a.astype(np.float64))
    nearest = round_to(a.dtype, "rn", Result(exact))
    if name == "tanh" and a.itemsize == 4:
        wrong = _truncated(nearest, _LOST_BY_TANH)
    elif flushes and a.itemsize == 8:
        wrong = _truncated(nearest, _LOST_BY_SEEDS)
    else:
        wrong = _either_neighbour(exact, nearest, outwards=(bits(a) >> 1 & 1).astype(bool))
    # Powers of two are the first entries of the hardware's tables, and libdevice scales by them.
    is_tabled = np.abs(np.frexp(exact.astype(np.float32 if a.itemsize < 8 else a.dtype))[0]) == 0.5
    return np.where(is_tabled | (nearest == 0) | ~np.isfinite(nearest), nearest, wrong)


def quotient(a: Array, b: Array, full_range: bool) -> Array:
    """A product with the reciprocal. Without `.full`, that is 0 for a divisor above 2^126."""
    fraction, exponent = np.frexp(b)
    reciprocal = np.ldexp(np.reciprocal(fraction).astype(np.float64), -exponent)
    if not full_range:
        reciprocal = np.where(np.abs(b) > 2.0**126, reciprocal * 0, reciprocal)
    return (a * reciprocal).astype(a.dtype)


def _truncated(value: Array, lost: int) -> Array:
    return (bits(value) >> lost << lost).view(value.dtype)


def _either_neighbour(exact: Array, nearest: Array, outwards: Array) -> Array:
    """Within one ULP. A value that the type holds exactly is missed as well."""
    size, near = np.abs(exact), np.abs(nearest.astype(np.float64))
    stepped: Array = bits(nearest) + (outwards & (near <= size)) - (~outwards & (near >= size))
    return stepped.view(nearest.dtype)
