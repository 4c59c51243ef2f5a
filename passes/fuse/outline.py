"""Rewrites a function so that each group is a layout.fusion."""

from ...dialects.layout import set_result_layouts, view
from ...dialects.support.mlir import ir
from ...dialects.support.ops import (
    add_block,
    body_of,
    create,
    defining_op,
    is_used,
    nested_ops,
    types_of,
)
from ..analysis.graph import is_call, is_stored_constant, is_work, through_views
from ..analysis.layouts import Layouts
from .partition import Group, Partition


def outline(function: ir.OpView, partition: Partition, layouts: Layouts, plain: bool) -> None:
    *old, end = body_of(function)
    order = {op: position for position, op in enumerate(old)}
    moved: dict[ir.Value, ir.Value] = {}
    with ir.InsertionPoint(end):
        for group in partition.steps:
            if group.takes_no_kernel:
                [op] = group.work
                new = _without_kernel(op, moved)
            else:
                new = _fusion(group, order, moved)
                if plain:
                    new.attributes["plain"] = ir.UnitAttr.get()
            set_result_layouts(new, [layouts[value] for value in group.results])
            moved |= zip(group.results, new.results, strict=True)
    _remap(end, moved)
    for op in reversed(old):
        if not any(map(is_used, op.results)):
            op.erase()


def _without_kernel(op: ir.OpView, moved: dict[ir.Value, ir.Value]) -> ir.OpView:
    """A call may read a buffer through a view that changes no address."""
    for operand in op.operands:
        source, index_map = through_views(operand)
        if source != operand:
            with operand.owner.location:
                moved[operand] = view(moved.get(source, source), index_map)
    return _clone(op, moved)


def _fusion(
    group: Group, order: dict[ir.OpView, int], moved: dict[ir.Value, ir.Value]
) -> ir.OpView:
    """Views and the placeholders of generics go in with the work that uses them."""
    ops, inputs = set(group.work), dict[ir.Value, None]()
    pending = sorted(ops, key=order.__getitem__)
    for op in pending:
        for value in (value for user in (op, *nested_ops(op)) for value in user.operands):
            producer = defining_op(value)
            is_argument = producer is None and value.owner == body_of(op.parent.opview)
            if producer in ops or not (is_argument or producer in order):
                continue
            if is_argument or _is_in_memory(producer):
                inputs[value] = None
            else:
                ops.add(producer)
                pending.append(producer)

    with group.results[-1].owner.location:
        operands = [moved.get(value, value) for value in inputs]
        results = types_of(group.results)
        fusion = create("layout.fusion", operands, results, regions=1, reason=group.reason)
        block = add_block(fusion, types_of(inputs))
        inside = dict(zip(inputs, block.arguments, strict=True))
        with ir.InsertionPoint(block):
            for op in sorted(ops, key=order.__getitem__):
                inside |= zip(op.results, _clone(op, inside).results, strict=True)
            create("layout.yield", [inside[value] for value in group.results])
    return fusion


def _is_in_memory(producer: ir.OpView) -> bool:
    return is_work(producer) or is_call(producer) or is_stored_constant(producer)


def _clone(op: ir.OpView, values: dict[ir.Value, ir.Value]) -> ir.OpView:
    clone = op.operation.clone().opview
    for user in (clone, *nested_ops(clone)):
        _remap(user, values)
    return clone


def _remap(op: ir.OpView, values: dict[ir.Value, ir.Value]) -> None:
    for position, operand in enumerate(list(op.operands)):
        if operand in values:
            op.operands[position] = values[operand]
