"""The elementwise ops that upstream would lower wrongly, in the graph or in another op's body."""

from collections.abc import Callable
from functools import partial

from ....dialects.support.mlir import ir
from ....dialects.support.ops import create, name_of, nested_ops
from ...support.regions import boxed, unboxed
from ...support.signature import is_unsigned, signless
from ..tensors import apply, convert, is_boolean, like


def correct_arithmetic(module: ir.Module) -> None:
    for op in [op for op in nested_ops(module.operation) if name_of(op) in _CORRECTIONS]:
        with ir.InsertionPoint(op), op.location:
            corrected = _CORRECTIONS[name_of(op)](*op.operands)
        if corrected is not None:
            op.result.replace_all_uses_with(corrected)
            op.erase()


def _logical(name: str, left: ir.Value, right: ir.Value) -> ir.Value | None:
    """Upstream would add booleans modulo 2."""
    return apply(name, left, right) if is_boolean(left) else None


def _power(base: ir.Value, exponent: ir.Value) -> ir.Value | None:
    """Upstream reads only six bits of an integer exponent, so that 0 ** 64 would be 1."""
    element = base.type.element_type
    if not isinstance(element, ir.IntegerType):
        return None
    if not is_unsigned(element):
        return _signed_power(base, exponent)
    one = like(1, base)
    root = _signed_power(base, apply("shift_right_logical", exponent, one))
    rest = _signed_power(base, apply("and", exponent, one))
    return apply("multiply", apply("multiply", root, root), rest)


def _signed_power(base: ir.Value, exponent: ir.Value) -> ir.Value:
    bits = signless(base.type)
    operands = [convert(operand, bits.element_type) for operand in (base, exponent)]
    if not bits.rank:  # It may be in a body, which cannot compute on tensors.
        operands = [unboxed(operand, bits.element_type) for operand in operands]
    power = create("math.ipowi", operands, [operands[0].type]).result
    return convert(boxed(power), base.type.element_type)


_CORRECTIONS: dict[str, Callable[..., ir.Value | None]] = {
    "stablehlo.add": partial(_logical, "or"),
    "stablehlo.maximum": partial(_logical, "or"),
    "stablehlo.minimum": partial(_logical, "and"),
    "stablehlo.multiply": partial(_logical, "and"),
    "stablehlo.power": _power,
}
