"""Gives scalar arithmetic the meaning that docs/numerics.md promises, on every target.

It runs on tiles, before they are unrolled, so each op is rewritten once and not once an element.
It creates only arith and math ops, each right before the op that it replaces.
"""

from dataclasses import dataclass
from typing import ClassVar

from ...dialects.support.diagnostics import error_at
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, defining_op, name_of, users_of
from ..support.base import Pass
from .compound import EXPANSIONS
from .halves import CASTS_THROUGH_F32, computes_on_halves, in_f32
from .scalar import apply_rule, apply_rules, ops_in
from .total import GUARDS

_TO_NEAREST_EVEN = 0


@dataclass(frozen=True)
class LegalizeArithmetic(Pass):
    """Defines arithmetic for all operands, and computes 16-bit floats in f32."""

    name: ClassVar[str] = "legalize-arithmetic"

    def run(self, module: ir.Module) -> None:
        root = module.operation
        for op in _arithmetic_in(root):
            refuse_unsupported(op)
            _drop_promises(op)
        apply_rules(root, EXPANSIONS)
        apply_rules(root, CASTS_THROUGH_F32)
        for op in _arithmetic_in(root):
            if op.operands and computes_on_halves(op.name, op.operands[0].type):
                apply_rule(op, in_f32)
        apply_rules(root, GUARDS)
        for op in ops_in(root):
            if op.name == "tile.accumulate":
                _contract_sum_of_products(op)


def _arithmetic_in(root: ir.Operation) -> list[ir.Operation]:
    return [op for op in ops_in(root) if op.name.startswith(("arith.", "math."))]


def _contract_sum_of_products(fold: ir.Operation) -> None:
    """No other product fuses with a sum. With `y = x * s`, `y - max(y)` could be positive."""
    product, (step, *rest) = defining_op(fold.operands[-1]), body_of(fold)
    if product is None or len(rest) != 1 or len(users_of(fold.operands[-1])) != 1:
        return
    if (name_of(product), name_of(step)) == ("arith.mulf", "arith.addf"):
        for op in product, step:
            op.attributes["fastmath"] = ir.Attribute.parse("#arith.fastmath<contract>")


def refuse_unsupported(op: ir.Operation) -> None:
    if op.name.startswith("arith.scaling_"):
        raise error_at(op, f"'{op.name}' is not supported", hint="write a cast and a product")
    attributes = op.attributes
    if "roundingmode" in attributes and attributes["roundingmode"].value != _TO_NEAREST_EVEN:
        raise error_at(
            op,
            f"the rounding mode of '{op.name}' is not supported",
            hint="leave it out, or use to_nearest_even",
        )


def _drop_promises(op: ir.Operation) -> None:
    """Flags such as `nnan` and `nsw` give poison when they are wrong, as on masked lanes."""
    attributes = op.attributes
    for name in ("roundingmode", "isExact", "nonNeg"):
        if name in attributes:
            del attributes[name]
    for name, kind in (("fastmath", "fastmath"), ("overflowFlags", "overflow")):
        if name in attributes:
            attributes[name] = ir.Attribute.parse(f"#arith.{kind}<none>")
