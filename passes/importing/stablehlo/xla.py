"""The ops and attributes that XLA has beyond StableHLO, in StableHLO's terms.

What XLA decided is undone, for ongrain decides it again: a fusion is inlined, and a copy is its
operand. Layouts are kept where they can be seen: on the entry's signature, on custom calls, and in
what a bitcast means, which is to read the same bytes in another shape.
"""

from collections.abc import Sequence

from ....dialects.support.attributes import to_attribute
from ....dialects.support.diagnostics import error_at
from ....dialects.support.entry import (
    ARGUMENTS,
    RESULTS,
    entry_function,
    set_signature_attributes,
    signature_attributes,
)
from ....dialects.support.mlir import ir
from ....dialects.support.ops import (
    body_of,
    create,
    defining_op,
    name_of,
    shape_of,
    terminator_of,
    types_of,
)
from ..rewriting import refuse
from ..tensors import bitcast, reshape, transpose
from .complex_numbers.parts import is_complex, refusal

Order = list[int]
"""Dimensions from minor to major."""

_ENTRY_LAYOUTS = {
    ARGUMENTS: "mhlo.xla_entry_computation_parameter_layouts",
    RESULTS: "mhlo.xla_entry_computation_result_layout",
}


def rewrite_xla_ops(module: ir.Module) -> None:
    ops: list[ir.OpView] = []

    def collect(op: ir.Operation) -> ir.WalkResult:
        ops.append(op.opview)
        return ir.WalkResult.ADVANCE

    module.operation.walk(collect)
    _adopt_entry_layouts(module)
    calls = [op for op in ops if name_of(op) == "stablehlo.custom_call"]
    for call in calls:
        _pin_layouts(module, call)
    for op in ops:  # Inner ops come first, so a fusion's body is ready when it is inlined.
        if name := _xla_name(op):
            with ir.InsertionPoint(op), op.location:
                for old, new in zip(op.results, _rewrite(op, name), strict=True):
                    old.replace_all_uses_with(new)
            op.erase()


def _xla_name(op: ir.OpView) -> str | None:
    """A portable artifact carries such an op as a custom call."""
    name = name_of(op)
    if name == "stablehlo.custom_call":
        name = op.attributes["call_target_name"].value
    return name.removeprefix("mhlo.") if name.startswith("mhlo.") else None


def _rewrite(op: ir.OpView, name: str) -> Sequence[ir.Value]:
    attributes = _attributes(op)
    operands, results = list(op.operands), types_of(op.results)
    if name in ("copy", "add_dependency") and types_of(operands[:1]) == results:
        return operands[:1]
    if name == "bitcast" and len(operands) == len(results) == 1:
        return [_bitcast(op)]
    if name == "fusion" and len(op.regions) == 1 and len(op.regions[0].blocks) == 1:
        return _inline(op)
    if name == "topk" and "k" in attributes and attributes.get("largest", to_attribute(True)).value:
        return list(create("chlo.top_k", operands, results, k=attributes["k"]).results)
    if op.context.is_registered_operation(f"chlo.{name}") and len(operands) == 1:
        return list(create(f"chlo.{name}", operands, results).results)
    raise refuse(op)


def _attributes(op: ir.OpView) -> dict[str, ir.Attribute]:
    own = dict(op.attributes.items())
    return own | {item.name: item.attr for item in own.get("mhlo.attributes", [])}


def _inline(fusion: ir.OpView) -> Sequence[ir.Value]:
    block = body_of(fusion)
    if types_of(block.arguments) != types_of(fusion.operands):
        hint = "give it an operand of the right type for each parameter"
        raise error_at(fusion, "this fusion's operands do not match its computation", hint)
    for argument, operand in zip(block.arguments, fusion.operands, strict=True):
        argument.replace_all_uses_with(operand)
    results = list(terminator_of(block).operands)
    for op in list(block)[:-1]:
        op.move_before(fusion)
    return results


def _order(attribute: ir.Attribute | None, value: ir.Value) -> Order:
    """Row-major if there is no attribute."""
    rank = len(shape_of(value))
    return list(range(rank))[::-1] if attribute is None else [attribute[at] for at in range(rank)]


def _bitcast(op: ir.OpView) -> ir.Value:
    [source], result, attributes = op.operands, op.result, _attributes(op)
    stored = transpose(source, _order(attributes.get("source_layout"), source)[::-1])
    order, element = _order(attributes.get("result_layout"), result)[::-1], result.type.element_type
    if (was := source.type.element_type) != element and any(map(is_complex, (source, result))):
        raise refusal(op)
    ratio = 1 if element == was else element.width / was.width
    shape = [shape_of(result)[axis] for axis in order]
    if ratio < 1:
        stored = bitcast(stored, element)
    stored = reshape(stored, (*shape, int(ratio)) if ratio > 1 else shape)
    if ratio >= 1 and element != was:
        stored = bitcast(stored, element)
    return transpose(stored, [order.index(axis) for axis in range(len(order))])


def _adopt_entry_layouts(module: ir.Module) -> None:
    for side, key in _ENTRY_LAYOUTS.items():
        if key in module.operation.attributes:
            function = entry_function(module)
            entries = signature_attributes(function, side)
            for entry, order in zip(entries, module.operation.attributes[key], strict=False):
                entry["mhlo.layout_mode"] = to_attribute(str(list(order)))
            set_signature_attributes(function, side, entries)


def _pin_layouts(module: ir.Module, call: ir.OpView) -> None:
    """Once XLA has assigned layouts, a call takes those of the ops around it."""
    if "operand_layouts" in call.attributes or _xla_name(call):
        return
    tensors = [*call.operands, *call.results]
    if all(isinstance(value.type, ir.RankedTensorType) for value in tensors):
        layouts = [_index_tensor(_order(_layout_of(module, value), value)) for value in tensors]
        call.attributes["operand_layouts"] = to_attribute(layouts[: len(call.operands)])
        call.attributes["result_layouts"] = to_attribute(layouts[len(call.operands) :])


def _layout_of(module: ir.Module, value: ir.Value) -> ir.Attribute | None:
    if producer := defining_op(value):
        layout = producer.attributes.get("result_layout")
        return layout[value.result_number] if isinstance(layout, ir.ArrayAttr) else layout
    layouts = module.operation.attributes.get(_ENTRY_LAYOUTS[ARGUMENTS])
    is_entry = layouts is not None and value.owner == body_of(entry_function(module))
    return layouts[value.arg_number] if is_entry else None


def _index_tensor(order: Order) -> ir.Attribute:
    return ir.Attribute.parse(f"dense<{order or ''}> : tensor<{len(order)}xindex>")
