"""import-tosa: TOSA to linalg on tensors, by upstream's conversions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ..dialects.diagnostics import error_at
from ..dialects.mlir import ir
from ..dialects.ops import create, name_of, nested_ops, shape_of, tensor_type
from .base import Pass
from .importing import apply_rules, concat, dialect_of, finish, lower, refuse
from .signature import is_unsigned

_UNSUPPORTED = {"cond_if", "while_loop", "scatter", "custom", "fft2d", "rfft2d", "variable"}
_SAME_BITS = {
    *("const", "identity", "concat", "pad", "reshape", "reverse", "slice", "tile", "transpose"),
    *("add", "sub", "equal", "select", "logical_left_shift", "logical_right_shift"),
    *("bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor"),
}
"""Whether their integers are signed makes no difference to these."""


@dataclass(frozen=True)
class ImportTosa(Pass):
    """Lowers TOSA to linalg on signless tensors."""

    name: ClassVar[str] = "import-tosa"

    def run(self, module: ir.Module) -> None:
        ops = [op for op in nested_ops(module.operation) if dialect_of(op) == "tosa"]
        if not ops:
            return
        names = {name_of(op) for op in ops}
        for op in ops:
            _check(op)
        if any(map(_touches_unsigned, ops)):
            apply_rules(module, {"tosa.cast": _widen_unsigned, "tosa.rescale": _flag_unsigned})
            lower(module, "func.func(tosa-convert-integer-type-to-signless)")
        if "tosa.transpose_conv2d" in names:
            lower(module, "func.func(tosa-optional-decompositions)")
        apply_rules(module, {"tosa.concat": lambda op: concat(op, op.attributes["axis"].value)})
        lower(
            module,
            "func.func(tosa-to-linalg-named,tosa-to-linalg)",
            "convert-elementwise-to-linalg",
            "tosa-to-arith{include-apply-rescale=true}",
            "tosa-to-tensor",
        )
        finish(module)


def _check(op: ir.OpView) -> None:
    name = name_of(op).removeprefix("tosa.")
    if name in _UNSUPPORTED:
        raise refuse(op)
    from_integer = name == "cast" and isinstance(op.operands[0].type.element_type, ir.IntegerType)
    if _touches_unsigned(op) and not (from_integer or name == "rescale" or name in _SAME_BITS):
        hint = "cast them to a wider signed type first"
        raise error_at(op, f"tosa.{name} is not defined on unsigned integers", hint)


def _touches_unsigned(op: ir.OpView) -> bool:
    """TOSA's arithmetic would read such integers as signed."""
    return any(is_unsigned(value.type) for value in (*op.operands, *op.results))


def _flag_unsigned(rescale: ir.OpView) -> None:
    for flag, value in ("input_unsigned", rescale.operands[0]), ("output_unsigned", rescale.result):
        if is_unsigned(value.type):
            rescale.attributes[flag] = ir.BoolAttr.get(True)


def _widen_unsigned(cast: ir.OpView) -> Sequence[ir.Value] | None:
    """A cast that narrows keeps the same bits whatever the sign. One that widens does not."""
    source, target = cast.operands[0], cast.result.type.element_type
    if not is_unsigned(source.type):
        return None
    to_float = isinstance(target, ir.FloatType)
    if not to_float and target.width <= source.type.element_type.width:
        return None
    name = "arith.uitofp" if to_float else "arith.extui"
    return [create(name, [source], [tensor_type(shape_of(source), target)]).result]
