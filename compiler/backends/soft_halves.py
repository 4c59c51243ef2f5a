"""On the CPU, an f16 or a bf16 is an i16, and its conversions are integer arithmetic.

Otherwise LLVM calls helpers such as `__truncsfbf2` that a Python process lacks, even to select a
bf16, and which ones depends on the processor. The one exception is a processor's own conversion
between f16 and f32.
"""

from functools import partial

from ...dialects.support.elements import integer
from ...dialects.support.mlir import ir
from ...dialects.support.ops import create
from ...passes.arithmetic.arith import scalar_type, with_element
from ...passes.arithmetic.scalar import Rule, Scalar, is_half, ops_in
from ...passes.arithmetic.small_floats import shift_to_nearest_even
from .llvm import float_bits

_NATIVE = "llvm.bitcast", "llvm.fptrunc"
_F32_INFINITY = 0x7F80_0000
_F16_INFINITY = 0x7C00
_F16_SMALLEST_NORMAL = 0x0400
_EXTRA_BITS = 13  # of f32's significand over f16's
_EXTRA_BIAS = (127 - 15) << 23  # of f32's exponent over f16's, in place


def _from_f16(bits: Scalar) -> Scalar:
    size = bits & 0x7FFF
    aligned = size << _EXTRA_BITS
    subnormal = size.apply("arith.sitofp", to=ir.F32Type.get()) * 2.0**-24
    result = (aligned + _EXTRA_BIAS).where(
        size.compare("ult", _F16_SMALLEST_NORMAL), subnormal.bitcast(bits.element)
    )
    result = result.where(size.compare("uge", _F16_INFINITY), aligned | _F32_INFINITY)
    return result | ((bits ^ size) << 16)


def _to_f16(x: Scalar) -> Scalar:
    i32 = integer(32)
    normal = shift_to_nearest_even(abs(x).bitcast(i32) - _EXTRA_BIAS, _EXTRA_BITS)
    # Just above 0.5, f32 has the spacing of f16's subnormals, so the addition does the rounding.
    subnormal = (abs(x) + 0.5).bitcast(i32) & 0xFFFF
    size = normal.apply("arith.minui", _F16_INFINITY)
    size = size.where(abs(x).compare("olt", 2.0**-14), subnormal).where(x.compare("uno", x), 0x7E00)
    return size | ((x.bitcast(i32) >> 16) & 0x8000)


def _to_bf16(x: Scalar) -> Scalar:
    bits = x.bitcast(integer(32))
    return shift_to_nearest_even(bits, 16).where(x.compare("uno", x), (bits >> 16) | 0x40)


def _extend(natively: bool, op: ir.Operation, x: Scalar) -> Scalar | None:
    if not is_half(x.element):
        return None
    f32, words = ir.F32Type.get(), x.bitcast(integer(16))
    if natively and isinstance(x.element, ir.F16Type):
        single = words.apply("llvm.bitcast", to=x.element).apply("llvm.fpext", to=f32)
    else:
        bits = words.apply("arith.extui", to=integer(32))
        single = (_from_f16(bits) if isinstance(x.element, ir.F16Type) else bits << 16).bitcast(f32)
    return single.to_float(scalar_type(op.result.type))


def _truncate(natively: bool, op: ir.Operation, x: Scalar) -> Scalar | None:
    half = scalar_type(op.result.type)
    if not is_half(half):
        return None
    if natively and isinstance(half, ir.F16Type):
        return x.apply("llvm.fptrunc", to=half).apply("llvm.bitcast", to=integer(16)).bitcast(half)
    bits = _to_f16(x) if isinstance(half, ir.F16Type) else _to_bf16(x)
    return bits.apply("arith.trunci", to=integer(16)).bitcast(half)


def _constant(op: ir.Operation) -> Scalar | None:
    if not is_half(op.result.type):
        return None
    bits = float_bits(op.attributes["value"])
    words = Scalar(create(op.name, [], [bits.type], value=bits).result)
    return words.bitcast(scalar_type(op.result.type))


def conversions(has_f16: bool) -> dict[str, Rule]:
    """`has_f16` is whether the processor has instructions that convert it."""
    return {
        "arith.constant": _constant,
        "arith.extf": partial(_extend, has_f16),
        "arith.truncf": partial(_truncate, has_f16),
    }


def carry_halves_as_integers(kernel: ir.Operation) -> None:
    """After `conversions`, only their own ops look inside a half, so only types need to change."""
    for op in ops_in(kernel):
        arguments = [x for region in op.regions for block in region for x in block.arguments]
        for value in () if op.name in _NATIVE else (*op.results, *arguments):
            if is_half(value.type):
                value.set_type(with_element(value.type, integer(16)))
