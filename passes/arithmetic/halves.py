"""Arithmetic on halves, meaning f16 and bf16, is done in f32.

Afterwards a half is only ever moved, selected, bitcast, extended, or rounded from f32. Each op's
result is rounded here: those that need not be are in f32 already, from `widen-halves`.
"""

from ...dialects.support.elements import dtype_of, float_limits, integer
from ...dialects.support.mlir import ir
from ...dialects.support.ops import attributes_of, create
from .arith import scalar_type
from .scalar import Rule, Scalar, is_half

_LARGEST_EXACT = 1 << 24
"""f32 holds every integer up to this."""

_KEEP_HALVES = frozenset(
    {"arith.bitcast", "arith.constant", "arith.extf", "arith.select", "arith.truncf"}
)


def computes_on_halves(name: str, first_operand: ir.Type) -> bool:
    return name not in _KEEP_HALVES and is_half(first_operand)


def in_f32(op: ir.Operation, *operands: Scalar) -> Scalar:
    wide = [x.to_float(ir.F32Type.get()).value for x in operands]
    gives_half = is_half(op.result.type)
    result_type = wide[0].type if gives_half else op.result.type
    result = Scalar(create(op.name, wide, [result_type], **attributes_of(op)).result)
    return result.to_float(scalar_type(op.result.type)) if gives_half else result


def _round_to_odd(x: Scalar) -> Scalar:
    """From f64 to f32, toward zero, with the last bit set if anything was lost.

    Rounding that to 16 bits gives what rounding x would have. Rounding to nearest twice does not.
    """
    nearest = x.to_float(ir.F32Type.get())
    back = nearest.to_float(x.element)
    bits = nearest.bitcast(integer(32))
    bits = bits.where(abs(back).compare("ogt", abs(x)), bits - 1)
    return bits.where(back.compare("one", x), bits | 1).bitcast(nearest.element)


def to_single(x: Scalar) -> Scalar:
    """Any float as an f32 that rounds to a narrower type as the float itself would."""
    return _round_to_odd(x) if x.width == 64 else x.to_float(ir.F32Type.get())


def _from_float(op: ir.Operation, x: Scalar) -> Scalar | None:
    if not is_half(op.result.type) or x.width == 32:
        return None
    return to_single(x).to_float(scalar_type(op.result.type))


def integer_to_single(op: ir.Operation, n: Scalar, narrower: ir.Type) -> Scalar:
    """The op's cast, to an f32 that rounds to the narrower type as the integer itself would."""
    if n.width <= 16 or float(float_limits(dtype_of(narrower)).max) < _LARGEST_EXACT:
        return n.apply(op.name, to=ir.F32Type.get())
    if n.width > 53:
        # Where f64 might round, fold the bits that it would drop into the lowest that it keeps.
        size = abs(n) if op.name == "arith.sitofp" else n
        n = n.where(size.compare("uge", 1 << 53), (n | ((n & 0x7FF) + 0x7FF)) & ~0x7FF)
    return _round_to_odd(n.apply(op.name, to=ir.F64Type.get()))


def _from_integer(op: ir.Operation, n: Scalar) -> Scalar | None:
    half = scalar_type(op.result.type)
    return integer_to_single(op, n, half).to_float(half) if is_half(half) else None


CASTS_THROUGH_F32: dict[str, Rule] = {
    "arith.convertf": _from_float,
    "arith.truncf": _from_float,
    "arith.sitofp": _from_integer,
    "arith.uitofp": _from_integer,
}
