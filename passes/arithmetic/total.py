"""Results for the operands on which arith's ops trap or give poison.

Masked lanes compute on whatever their registers hold, so every op must be defined everywhere. The
results are StableHLO's. A select does not pass on poison from the side that it leaves, so only a
division, which can trap, needs its operand changed.
"""

from ...dialects.support.elements import integer
from ...dialects.support.mlir import ir
from ...dialects.support.ops import defining_op, name_of
from .arith import scalar_type
from .scalar import Rule, Scalar

_SIGNED_DIVISIONS = ("arith.divsi", "arith.remsi", "arith.ceildivsi", "arith.floordivsi")
_UNSIGNED_DIVISIONS = ("arith.divui", "arith.remui", "arith.ceildivui")
_EXACT_BITS = 24
"""Every integer of this width is an f32."""


def _divide(op: ir.Operation, x: Scalar, y: Scalar) -> Scalar | None:
    """x / 0 has all bits set, and x % 0 is x. MIN / -1 is MIN, and MIN % -1 is 0."""
    signed, remainder = op.name in _SIGNED_DIVISIONS, op.name.startswith("arith.rem")
    if x.width == 1:
        return x.where(y, 0) if remainder else x | (y ^ 1)
    if y.literal not in (None, 0, -1):
        return None
    unsafe = by_zero = y.compare("eq", 0)
    if signed:
        unsafe |= x.compare("eq", 1 << (x.width - 1)) & y.compare("eq", -1)
    return x.apply(op.name, y.where(unsafe, 1)).where(by_zero, x if remainder else -1)


def _shift(op: ir.Operation, x: Scalar, amount: Scalar) -> Scalar | None:
    """An amount counts as unsigned. One of the width or more shifts every bit out."""
    if amount.literal is not None and 0 <= amount.literal < x.width:
        return None
    # LLVM would drop a select alone from PTX, whose shifts see only 32 bits of an amount.
    shifted = x.apply(op.name, amount.apply("arith.minui", x.width - 1))
    return shifted if op.name == "arith.shrsi" else shifted.where(amount.compare("uge", x.width), 0)


def _to_integer(op: ir.Operation, x: Scalar) -> Scalar:
    """Saturates, and takes NaN to 0. Both bounds are exact in f32, being powers of two."""
    width = scalar_type(op.result.type).width
    low = -(1 << (width - 1)) if op.name == "arith.fptosi" else 0
    beyond = low + (1 << width)
    x = _without_idle_steps(x, low, beyond - 1)
    if width <= _EXACT_BITS:  # A clamp of floats then takes one instruction for each side.
        inside = x.where(x.compare("uno", x), 0) if low else x
        inside = inside.where(inside.compare("ule", low), low)
        inside = inside.where(inside.compare("uge", beyond - 1), beyond - 1)
        return inside.apply(op.name, to=integer(width))
    result = x.apply(op.name, to=integer(width))
    result = result.where(x.compare("ule", low), low).where(x.compare("oge", beyond), beyond - 1)
    return result.where(x.compare("uno", x), 0) if low else result


def _without_idle_steps(x: Scalar, low: int, high: int) -> Scalar:
    """Quantizing adds a zero point of 0 and clamps, neither of which changes such a cast."""
    while (op := defining_op(x.value)) is not None and len(op.operands) == 2:
        operands = sorted(map(Scalar, op.operands), key=lambda each: each.literal is not None)
        match name_of(op), operands[1].literal:
            case "arith.addf", 0:
                pass
            case "arith.maximumf", float(bound) if bound <= low:
                pass
            case "arith.minimumf", float(bound) if bound >= high:
                pass
            case _:
                break
        x = operands[0]
    return x


GUARDS: dict[str, Rule] = {
    **dict.fromkeys(_SIGNED_DIVISIONS + _UNSIGNED_DIVISIONS, _divide),
    **dict.fromkeys(("arith.shli", "arith.shrui", "arith.shrsi"), _shift),
    **dict.fromkeys(("arith.fptosi", "arith.fptoui"), _to_integer),
}
