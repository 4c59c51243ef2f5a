"""On the CPU, an f16 or a bf16 is an i16, and its conversions are integer arithmetic.

Otherwise LLVM calls helpers such as `__truncsfbf2` that a Python process lacks, even to select a
bf16, and which ones depends on the processor. These forms have no branch, so they vectorize.
"""

from ...dialects.mlir import ir
from ...dialects.ops import create
from ...passes.arithmetic.term import Rule, Term, integer, is_half, ops_in
from .llvm import float_bits

_F32_INFINITY = 0x7F80_0000
_F16_INFINITY = 0x7C00
_F16_SMALLEST_NORMAL = 0x0400
_EXTRA_BITS = 13  # of f32's significand over f16's
_EXTRA_BIAS = (127 - 15) << 23  # of f32's exponent over f16's, in place


def _from_f16(bits: Term) -> Term:
    size = bits & 0x7FFF
    aligned = size << _EXTRA_BITS
    subnormal = size.apply("arith.sitofp", to=ir.F32Type.get()) * 2.0**-24
    result = (aligned + _EXTRA_BIAS).where(
        size.compare("ult", _F16_SMALLEST_NORMAL), subnormal.bitcast(bits.element)
    )
    result = result.where(size.compare("uge", _F16_INFINITY), aligned | _F32_INFINITY)
    return result | ((bits ^ size) << 16)


def _shift_to_nearest_even(bits: Term, amount: int) -> Term:
    return (bits + ((1 << (amount - 1)) - 1) + ((bits >> amount) & 1)) >> amount


def _to_f16(x: Term) -> Term:
    i32 = integer(32)
    normal = _shift_to_nearest_even(abs(x).bitcast(i32) - _EXTRA_BIAS, _EXTRA_BITS)
    # Just above 0.5, f32 has the spacing of f16's subnormals, so the addition does the rounding.
    subnormal = (abs(x) + 0.5).bitcast(i32) & 0xFFFF
    size = normal.apply("arith.minui", _F16_INFINITY)
    size = size.where(abs(x).compare("olt", 2.0**-14), subnormal).where(x.compare("uno", x), 0x7E00)
    return size | ((x.bitcast(i32) >> 16) & 0x8000)


def _to_bf16(x: Term) -> Term:
    bits = x.bitcast(integer(32))
    return _shift_to_nearest_even(bits, 16).where(x.compare("uno", x), (bits >> 16) | 0x40)


def _extend(op: ir.Operation, x: Term) -> Term | None:
    if not is_half(x.element):
        return None
    bits = x.bitcast(integer(16)).apply("arith.extui", to=integer(32))
    bits = _from_f16(bits) if isinstance(x.element, ir.F16Type) else bits << 16
    return bits.bitcast(ir.F32Type.get()).to_float(op.result.type)


def _truncate(op: ir.Operation, x: Term) -> Term | None:
    half = op.result.type
    if not is_half(half):
        return None
    bits = _to_f16(x) if isinstance(half, ir.F16Type) else _to_bf16(x)
    return bits.apply("arith.trunci", to=integer(16)).bitcast(half)


def _constant(op: ir.Operation) -> Term | None:
    if not is_half(op.result.type):
        return None
    bits = float_bits(op.attributes["value"])
    return Term(create(op.name, [], [bits.type], value=bits).result).bitcast(op.result.type)


CONVERSIONS: dict[str, Rule] = {
    "arith.constant": _constant,
    "arith.extf": _extend,
    "arith.truncf": _truncate,
}


def carry_halves_as_integers(kernel: ir.Operation) -> None:
    """After `CONVERSIONS`, no op looks inside a half, so only the types need to change."""
    for op in ops_in(kernel):
        arguments = [x for region in op.regions for block in region for x in block.arguments]
        for value in (*op.results, *arguments):
            if is_half(value.type):
                value.set_type(integer(16))
