"""Divisions that can be done faster in another way, with the very same results."""

import math

import numpy as np

from ...dialects.support.elements import integer
from ...dialects.support.mlir import ir, llvm
from ...dialects.support.ops import add_block, create, defining_op, name_of, users_of
from ...passes.arithmetic.scalar import Rule, Scalar, ops_in

_BYTES = {"arith.uitofp": np.arange(256.0), "arith.sitofp": np.arange(-128.0, 128.0)}
_HIGH_BITS, _BITS = 16, 40
"""A byte times the first so many is exact in f32, and times all of them in f64."""
_ORDINARY = 2.0**60
"""Between this and its reciprocal, nothing overflows or underflows."""
_WORTH_A_RECIPROCAL = 4


def divide_byte(op: ir.Operation, x: Scalar, y: Scalar) -> Scalar | None:
    """A byte over a constant, as in `pixel / 255`, with no division.

    A divider takes several cycles for each vector. The reciprocal, to 40 bits and in two parts,
    takes a product and a fused multiply-add, of which only the last rounds. There are just 256
    numerators, so each is tried before the division is given up.
    """
    cast, divisor = defining_op(x.value), y.unbroadcast.literal
    if cast is None or name_of(cast) not in _BYTES or Scalar(cast.operands[0]).width != 8:
        return None
    if x.width != 32 or divisor is None or not 1 / _ORDINARY < divisor < _ORDINARY:
        return None
    high, whole = (_truncated(1 / divisor, bits) for bits in (_HIGH_BITS, _BITS))
    numerators = _BYTES[name_of(cast)]
    quotients = numerators.astype(np.float32) / np.float32(divisor)
    if not np.array_equal((numerators * whole).astype(np.float32), quotients):
        return None
    return x.apply("math.fma", whole - high, x * high)


def shared_divisors(kernel: ir.Operation) -> set[ir.Value]:
    """Those of a GPU thread's f32 divisors whose reciprocal would pay for itself."""
    divisors = {op.operands[1] for op in ops_in(kernel) if op.name == "arith.divf"}
    return {
        divisor
        for divisor in divisors
        if Scalar(divisor).width == 32 and not _is_power_of_two(Scalar(divisor))
        if sum(name_of(user) == "arith.divf" for user in users_of(divisor)) >= _WORTH_A_RECIPROCAL
    }


def divide_by_reciprocal(x: Scalar, y: Scalar) -> Scalar:
    """Markstein's correction of `x * (1 / y)` is correctly rounded, if nothing is out of range.

    LLVM takes the reciprocal and the bound once for all the numerators.
    """
    reciprocal = y.constant(1).apply("arith.divf", y)
    guess = x * reciprocal
    excess = guess.apply("math.fma", y.apply("arith.negf"), x)
    quotient = excess.apply("math.fma", reciprocal, guess)
    # Above this, neither the quotient nor the excess underflows, and nor has the reciprocal. An
    # overflow gives NaN, which fails the test too.
    least = y.apply("math.fma", y, abs(reciprocal)) * 2.0**-100
    is_ordinary = abs(quotient).compare("oge", least)
    branch = create("scf.if", [is_ordinary.value], [x.value.type], regions=2)
    with ir.InsertionPoint(add_block(branch)):
        create("scf.yield", [quotient.value])
    with ir.InsertionPoint(add_block(branch, region=1)):
        # LLVM would do a plain division on both ways, and select.
        division = "div.rn.f32 $0, $1, $2;", "=f,f,f"
        slow = llvm.inline_asm(x.value.type, [x.value, y.value], *division, has_side_effects=True)
        create("scf.yield", [slow])
    return Scalar(branch.result)


def _is_power_of_two(scalar: Scalar) -> bool:
    return scalar.literal is not None and abs(math.frexp(scalar.literal)[0]) == 0.5


def _divide_in_floats(op: ir.Operation, x: Scalar, y: Scalar) -> Scalar | None:
    """Integers have no vector divider. LLVM needs no help with a constant divisor.

    A quotient of n-bit integers that is not whole is at least 2^-n of itself from any that is. In
    a float with more bits than that, rounding never carries it there.
    """
    divisor = defining_op(y.unbroadcast.value)
    is_constant = divisor is not None and name_of(divisor) == "arith.constant"
    if is_constant or not isinstance(x.value.type, ir.VectorType) or x.width not in (8, 16, 32):
        return None
    sign = op.name[-2:]  # "si" or "ui"
    if x.width == 32:
        quotient = _truncated_quotient(x, y, sign, ir.F64Type.get())
    else:
        a, b = (each.apply(f"arith.ext{sign}", to=integer(32)) for each in (x, y))
        wide = _truncated_quotient(a, b, "si", ir.F32Type.get())
        quotient = wide.apply("arith.trunci", to=x.element)
    return x - quotient * y if op.name.startswith("arith.rem") else quotient


def _truncated_quotient(x: Scalar, y: Scalar, sign: str, floats: ir.Type) -> Scalar:
    a, b = (each.apply(f"arith.{sign}tofp", to=floats) for each in (x, y))
    return a.apply("arith.divf", b).apply(f"arith.fpto{sign}", to=x.element)


INTEGER_DIVISIONS: dict[str, Rule] = dict.fromkeys(
    ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui"), _divide_in_floats
)


def _truncated(number: float, bits: int) -> float:
    fraction, exponent = math.frexp(number)
    return math.ldexp(math.floor(fraction * 2**bits), exponent - bits)
