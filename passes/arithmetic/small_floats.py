"""Floats of 8 bits or fewer, as bytes that integer arithmetic converts to and from f32.

The formats differ in their fields' widths, their bias, and what they make of overflow, NaN and
negative zero. All of that is read from ml_dtypes, whose casts these equal. There is no branch and
no table, so the same code vectorizes on a CPU and runs on a GPU that has no 8-bit floats.
"""

from functools import cache
from math import inf, nan
from typing import Any

import numpy as np

from ...dialects.support.elements import float_limits, integer
from ...dialects.support.mlir import ir
from .scalar import Scalar

_F32_FRACTION, _F32_BIAS = 23, 127
_HALF_SMALLEST_NORMAL = 1 << (_F32_FRACTION - 1)


def shift_to_nearest_even(bits: Scalar, amount: int) -> Scalar:
    return (bits + ((1 << (amount - 1)) - 1) + ((bits >> amount) & 1)) >> amount


class SignedFormat:
    """A sign, an exponent and a fraction. A code's size is the code without its sign."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        limits = float_limits(dtype)
        self._bits, self._fraction = int(limits.bits), int(limits.nmant)
        self._sign, self._dropped = 1 << (self._bits - 1), _F32_FRACTION - self._fraction
        self._smallest_normal = float(limits.smallest_normal)
        self._extra_bias = (_F32_BIAS - 1 + int(limits.minexp)) << _F32_FRACTION
        specials = np.array([limits.max, inf, nan, -0.0], np.float32).astype(dtype)
        self._largest, self._overflow, self._nan, negative_zero = specials.view("u1").tolist()
        self._has_infinity, self._has_negative_zero = np.isinf(specials[1]), bool(negative_zero)

    def decode(self, byte: Scalar) -> Scalar:
        f32, code = ir.F32Type.get(), byte.apply("arith.extui", to=integer(32))
        size = code & (self._sign - 1)
        normal = (size << self._dropped) + self._extra_bias
        # Read with the smallest exponent, a subnormal is too large by exactly the hidden bit.
        subnormal = (normal + (1 << _F32_FRACTION)).bitcast(f32) - self._smallest_normal
        value = normal.bitcast(f32).where(size.compare("ult", 1 << self._fraction), subnormal)
        if not self._has_negative_zero:
            value = value.where(code.compare("eq", self._nan), nan)
        elif self._largest < self._sign - 1:
            value = value.where(size.compare("ugt", self._largest), nan)
        if self._has_infinity:
            value = value.where(size.compare("eq", self._overflow), inf)
        sign = (code & self._sign) << (32 - self._bits)
        return (value.bitcast(code.element) | sign).bitcast(f32)

    def encode(self, x: Scalar) -> Scalar:
        i32, magnitude = integer(32), abs(x)
        normal = shift_to_nearest_even(magnitude.bitcast(i32) - self._extra_bias, self._dropped)
        # Just above 2^23, f32 has a spacing of 1, so the addition does the rounding.
        steps = magnitude * (2.0**self._fraction / self._smallest_normal) + 2.0**_F32_FRACTION
        size = normal.apply("arith.minui", self._overflow).where(x.compare("uno", x), self._nan)
        is_subnormal = magnitude.compare("olt", self._smallest_normal)
        size = size.where(is_subnormal, steps.bitcast(i32) & 0xFF)
        code = size | ((x.bitcast(i32) >> (32 - self._bits)) & self._sign)
        if not self._has_negative_zero:
            code = code.where(size.compare("eq", 0), 0)
        return code.apply("arith.trunci", to=integer(8))


class PowersOfTwo:
    """f8E8M0FNU, the scale of a block: f32's exponent alone. It has no sign and no zero."""

    def decode(self, byte: Scalar) -> Scalar:
        bits = byte.apply("arith.extui", to=integer(32)) << _F32_FRACTION
        value = bits.apply("arith.maxui", _HALF_SMALLEST_NORMAL).bitcast(ir.F32Type.get())
        return value.where(byte.compare("eq", 0xFF), nan)

    def encode(self, x: Scalar) -> Scalar:
        """A tie rounds up."""
        bits = x.bitcast(integer(32))
        code = (bits + _HALF_SMALLEST_NORMAL) >> _F32_FRACTION
        code = code.where(bits.compare("ule", _HALF_SMALLEST_NORMAL), 0)
        return code.where(x.compare("ule", 0), 0xFF).apply("arith.trunci", to=integer(8))


@cache
def format_of(dtype: np.dtype[Any]) -> SignedFormat | PowersOfTwo:
    return SignedFormat(dtype) if float_limits(dtype).nmant else PowersOfTwo()
