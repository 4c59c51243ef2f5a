"""StableHLO's custom calls: JAX's remarks about a graph, and calls of the user's own functions."""

from collections.abc import Sequence

from ....dialects.algebra.memory_layout import MemoryLayout
from ....dialects.layout import BARRIER, PINNED, copy, layout_attribute
from ....dialects.support.diagnostics import error_at
from ....dialects.support.mlir import ir
from ....dialects.support.ops import create, name_of, type_shape, types_of
from ...support.regions import unboxed
from ...support.signature import is_dynamic, is_unsigned
from ..rewriting import graph_ops, known_array, refuse
from .tuples import members

_HAS_EFFECTS = "has_side_effect"


def keep_calls_without_results(function: ir.OpView) -> None:
    """They can only be there for their effects. Unmarked, upstream's passes would drop them."""
    for op in graph_ops(function):
        if name_of(op) == "stablehlo.custom_call" and not _result_types(op):
            op.attributes[_HAS_EFFECTS] = ir.BoolAttr.get(True)


def expand_custom_call(op: ir.OpView) -> Sequence[ir.Value]:
    keeps_types = types_of(op.operands) == types_of(op.results)
    match op.attributes["call_target_name"].value:
        case "Sharding" if keeps_types:
            return list(op.operands)
        case "LayoutConstraint" if keeps_types:
            layouts = _layouts(op, "result_layouts", types_of(op.results))
            pins = list(map(copy, op.operands, layouts))
            for pin in pins:
                pin.owner.attributes[PINNED] = ir.UnitAttr.get()
            return pins
        case "shape_assertion":
            _check_assertion(op)
            return []
    return _call(op)


def expand_barrier(op: ir.OpView) -> Sequence[ir.Value]:
    """Each tensor gets a copy, which its producer writes, or which goes if it is in memory."""
    results = list(op.operands)
    for position, kind in enumerate(types_of(op.operands)):
        if _has_shape(kind) and 0 not in kind.shape:
            results[position] = copy(results[position], MemoryLayout.dense(type_shape(kind)))
            results[position].owner.attributes[BARRIER] = ir.UnitAttr.get()
    return results


def _call(op: ir.OpView) -> Sequence[ir.Value]:
    operands, results = types_of(op.operands), _result_types(op)
    call = create(
        "layout.call",
        op.operands,
        results,
        callee=op.attributes["call_target_name"],
        operand_layouts=list(map(layout_attribute, _layouts(op, "operand_layouts", operands))),
        layouts=list(map(layout_attribute, _layouts(op, "result_layouts", results))),
        unsigned=[n for n, tensor in enumerate(operands + results) if is_unsigned(tensor)],
        has_effects=op.attributes.get(_HAS_EFFECTS, False),
    )
    if results == types_of(op.results):
        return list(call.results)
    return [create("stablehlo.tuple", call.results, types_of(op.results)).result]


def _result_types(op: ir.OpView) -> list[ir.Type]:
    """HLO packs several results into one tuple."""
    match types_of(op.results):
        case [ir.TupleType() as packed]:
            return members(packed)
        case types:
            return types


def _layouts(op: ir.OpView, key: str, types: Sequence[ir.Type]) -> list[MemoryLayout]:
    for kind in types:
        if not _has_shape(kind):
            hint = "pass and return tensors of known shape; has_side_effect keeps calls in order"
            raise error_at(op, f"a custom call cannot take or return a {kind}", hint)
    orders = map(list, op.attributes.get(key, []))
    return [MemoryLayout.dense(type_shape(tensor), next(orders, None)) for tensor in types]


def _has_shape(kind: ir.Type) -> bool:
    return isinstance(kind, ir.RankedTensorType) and not is_dynamic(kind)


def _check_assertion(op: ir.OpView) -> None:
    """One whose condition is not folded yet is left to normalize."""
    if op.results or [str(kind) for kind in types_of(op.operands)[:1]] != ["tensor<i1>"]:
        raise refuse(op)
    if (holds := known_array(condition := op.operands[0])) is None:
        message = "the arguments' shapes meet the constraints they were exported with"
        create("cf.assert", [unboxed(condition, condition.type.element_type)], msg=message)
    elif not holds:
        hint = "give the arguments shapes that meet the constraints they were exported with"
        raise error_at(op, "the arguments' shapes fail this assertion", hint)
