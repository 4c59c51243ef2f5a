"""import-stablehlo: StableHLO and CHLO to linalg on tensors.

Upstream's conversion does most of it. First, each op that it would leave, lower wrongly or lower
beyond recognition is rewritten in terms of those that it lowers well.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ..dialects.diagnostics import error_at
from ..dialects.mlir import ir
from ..dialects.ops import body_of, defining_op, name_of
from .base import Pass
from .importing import Rule, apply_rules, concat, dialects_in, drop_signs, finish, lower, refuse
from .signature import is_unsigned
from .stablehlo_windows import convert, expand_convolution, expand_reduce_window

REORDERABLE = "ongrain.reorderable"
"""On a generic whose combiner may be applied in any tree order."""


@dataclass(frozen=True)
class ImportStablehlo(Pass):
    """Lowers StableHLO and CHLO to linalg on signless tensors."""

    name: ClassVar[str] = "import-stablehlo"

    def run(self, module: ir.Module) -> None:
        dialects = dialects_in(module.operation)
        if not dialects & {"stablehlo", "chlo"}:
            if "tosa" not in dialects:
                drop_signs(module)  # A function that returns its arguments has no dialect.
            return
        if "chlo" in dialects:
            lower(module, "func.func(chlo-legalize-to-stablehlo)", "canonicalize")
        lower(
            module,
            "func.func(stablehlo-canonicalize-dynamism)",
            "func.func(stablehlo-legalize-deprecated-ops{fail-on-unused=false})",
            "trivial-dce",
        )
        apply_rules(module, _EXPANSIONS)
        apply_rules(module, _CORRECTIONS)
        lower(module, "trivial-dce", "stablehlo-legalize-to-linalg")
        finish(module)


def _refuse(op: ir.OpView) -> None:
    raise refuse(op)


def _custom_call(op: ir.OpView) -> Sequence[ir.Value]:
    """JAX uses these for remarks about a graph too."""
    match op.attributes["call_target_name"].value:
        case "Sharding" if [v.type for v in op.operands] == [v.type for v in op.results]:
            return list(op.operands)
        case "shape_assertion" if op.operands and (holds := _truth(op.operands[0])) is not None:
            if not holds:
                hint = "give the arguments shapes that meet the constraints they were exported with"
                raise error_at(op, "the arguments' shapes fail this assertion", hint)
            return []
    raise refuse(op)


def _truth(value: ir.Value) -> bool | None:
    op = defining_op(value)
    if op is None or name_of(op) != "stablehlo.constant":
        return None
    return bool(op.attributes["value"].get_splat_value().value)


def _tuple_element(op: ir.OpView) -> Sequence[ir.Value] | None:
    packed = defining_op(op.operands[0])
    if packed is None or name_of(packed) != "stablehlo.tuple":
        return None
    return [packed.operands[op.attributes["index"].value]]


def _match_product_types(op: ir.OpView) -> None:
    """Upstream casts the factors to the result's type as if they were all signed."""
    result = op.result.type.element_type
    for position, factor in enumerate(list(op.operands)):
        element = factor.type.element_type
        signed = not is_unsigned(element) and element.width > 1
        same_kind = isinstance(element, ir.FloatType) == isinstance(result, ir.FloatType)
        if not (signed and same_kind and element.width < result.width):
            op.operands[position] = convert(factor, result)


def _prepare_reduce(op: ir.OpView) -> None:
    """The combiner may be wider than the data. Upstream copies attributes to the generic."""
    for position, argument in enumerate(body_of(op).arguments):
        op.operands[position] = convert(op.operands[position], argument.type.element_type)
    op.attributes[REORDERABLE] = ir.UnitAttr.get()


_EXPANSIONS: dict[str, Rule] = {
    "stablehlo.concatenate": lambda op: concat(op, op.attributes["dimension"].value),
    "stablehlo.convolution": expand_convolution,
    "stablehlo.custom_call": _custom_call,
    "stablehlo.get_tuple_element": _tuple_element,
    "stablehlo.optimization_barrier": lambda op: list(op.operands),
    "stablehlo.reduce_window": expand_reduce_window,
    # Upstream lowers some forms of these: to loops, or to numbers that are not random.
    **dict.fromkeys(
        (f"stablehlo.{name}" for name in ("rng", "rng_bit_generator", "select_and_scatter")),
        _refuse,
    ),
}
_CORRECTIONS: dict[str, Rule] = {
    "stablehlo.dot_general": _match_product_types,
    "stablehlo.reduce": _prepare_reduce,
}
