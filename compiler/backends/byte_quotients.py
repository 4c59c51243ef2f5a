"""A byte over a constant, as in `pixel / 255`, with no division and with the division's own bits.

A divider takes several cycles for each vector. The reciprocal, to 40 bits and in two parts, takes a
product and a fused multiply-add, of which only the last rounds. There are just 256 numerators, so
each is tried before the division is given up.
"""

import math

import numpy as np

from ...dialects.mlir import ir
from ...dialects.ops import defining_op, name_of
from ...passes.arithmetic.term import Term

_BYTES = {"arith.uitofp": np.arange(256.0), "arith.sitofp": np.arange(-128.0, 128.0)}
_HIGH_BITS, _BITS = 16, 40
"""A byte times the first so many is exact in f32, and times all of them in f64."""
_ORDINARY = 2.0**60
"""Between this and its reciprocal, nothing overflows or underflows."""


def divide_byte(op: ir.Operation, x: Term, y: Term) -> Term | None:
    cast, divisor = defining_op(x.value), _unbroadcast(y).literal
    if cast is None or name_of(cast) not in _BYTES or Term(cast.operands[0]).width != 8:
        return None
    if x.width != 32 or divisor is None or not 1 / _ORDINARY < divisor < _ORDINARY:
        return None
    high, whole = (_truncated(1 / divisor, bits) for bits in (_HIGH_BITS, _BITS))
    numerators = _BYTES[name_of(cast)]
    quotients = numerators.astype(np.float32) / np.float32(divisor)
    if not np.array_equal((numerators * whole).astype(np.float32), quotients):
        return None
    return x.apply("math.fma", whole - high, x * high)


def _unbroadcast(term: Term) -> Term:
    op = defining_op(term.value)
    return Term(op.operands[0]) if op and name_of(op) == "vector.broadcast" else term


def _truncated(number: float, bits: int) -> float:
    fraction, exponent = math.frexp(number)
    return math.ldexp(math.floor(fraction * 2**bits), exponent - bits)
