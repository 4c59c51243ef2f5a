"""Hides the names of symbolic sizes from upstream's passes, which would drop or mix them.

Upstream sees plain `?` types, and `normalize` later works out every shape again from the operands.
Names stay in the signature and on the ops that cannot do without them. Casts bridge the two.
"""

from ....dialects.algebra.index_map import Shape
from ....dialects.support.attributes import to_attribute
from ....dialects.support.entry import entry_function
from ....dialects.support.mlir import ir
from ....dialects.support.ops import (
    DYNAMIC,
    body_of,
    create,
    name_of,
    nested_ops,
    tensor_type,
    type_shape,
)
from ....dialects.support.sizes import current_symbols
from ...support.signature import is_named, update_signature

_NEED_NAMES = ("layout.", "func.return")


def hide_size_names(module: ir.Module) -> None:
    if not current_symbols().values:
        return
    function = entry_function(module)
    ops = list(nested_ops(function))
    wanted = [
        (op, position, _current(operand.type))
        for op in ops
        if name_of(op).startswith(_NEED_NAMES) and name_of(op) != "layout.view"
        for position, operand in enumerate(op.operands)
        if is_named(operand.type)
    ]
    _bridge(list(body_of(function).arguments), ir.InsertionPoint.at_block_begin(body_of(function)))
    for op in ops:
        if name_of(op).startswith(_NEED_NAMES):
            if any(is_named(result.type) for result in op.results):
                _bridge(list(op.results), ir.InsertionPoint.after(op))
            continue
        inner = (x for region in op.regions for block in region for x in block.arguments)
        for value in (*op.results, *inner):
            if is_named(value.type):
                value.set_type(_plain(value.type))
    for op, position, kind in wanted:
        with ir.InsertionPoint(op), op.location:
            op.operands[position] = create("tensor.cast", [op.operands[position]], [kind]).result
    update_signature(function)


def named(kind: ir.RankedTensorType, shape: Shape) -> ir.RankedTensorType:
    """Each `?` stays one, since ops have operands for them, even if its size is static."""
    names = [str(size) for stated, size in zip(kind.shape, shape, strict=True) if stated == DYNAMIC]
    return ir.RankedTensorType.get(kind.shape, kind.element_type, to_attribute(names))


def _plain(kind: ir.RankedTensorType) -> ir.RankedTensorType:
    return ir.RankedTensorType.get(kind.shape, kind.element_type)


def _current(kind: ir.RankedTensorType) -> ir.RankedTensorType:
    """A requirement may have redefined the symbols that it names."""
    return tensor_type(type_shape(kind), kind.element_type)


def _bridge(values: list[ir.Value], place: ir.InsertionPoint) -> None:
    for value in values:
        if is_named(kind := value.type):
            value.set_type(_current(kind))
            with place, value.location:
                cast = create("tensor.cast", [value], [_plain(kind)])
            value.replace_all_uses_except(cast.result, cast.operation)
