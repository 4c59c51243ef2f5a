"""Building and reading ops of any dialect."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...isolation import cancellation_point
from ..algebra.index_map import Shape
from ..algebra.size import Size, is_symbolic
from .attributes import to_attribute
from .mlir import ir
from .sizes import current_symbols

DYNAMIC = ir.ShapedType.get_dynamic_size()


def create(
    name: str,
    operands: Sequence[ir.Value] = (),
    results: Sequence[ir.Type] = (),
    /,
    regions: int = 0,
    **attributes: Any,
) -> ir.OpView:
    """An op at the current insertion point and location. Attributes may be Python values."""
    cancellation_point()
    converted = {key: to_attribute(value) for key, value in attributes.items()}
    op = ir.Operation.create(name, list(results), list(operands), converted, regions=regions)
    return op.opview


def add_block(op: ir.OpView, argument_types: Sequence[ir.Type] = (), region: int = 0) -> ir.Block:
    types = list(argument_types)
    return op.regions[region].blocks.append(*types, arg_locs=[op.location] * len(types))


def name_of(op: ir.OpView | ir.Operation) -> str:
    """Such as "linalg.generic". An op's own `name` may be one of its attributes."""
    return str(op.operation.name)


def body_of(op: ir.OpView) -> ir.Block:
    return op.regions[0].blocks[0]


def terminator_of(block: ir.Block) -> ir.OpView:
    return block.operations[-1]


def defining_op(value: ir.Value) -> ir.OpView | None:
    """None for a block's argument."""
    owner = value.owner
    return None if isinstance(owner, ir.Block) else owner.opview


def users_of(value: ir.Value) -> list[ir.OpView]:
    return [use.owner.opview for use in value.uses]


def is_used(value: ir.Value) -> bool:
    return any(True for _ in value.uses)


def attributes_of(op: ir.OpView) -> dict[str, ir.Attribute]:
    return {name: op.attributes[name] for name in op.attributes}


def nested_ops(op: ir.OpView | ir.Operation) -> Iterator[ir.OpView]:
    """Every op inside this one, each before those inside it. Do not erase while iterating."""
    for region in op.regions:
        for block in region:
            for inner in block:
                yield inner
                yield from nested_ops(inner)


def shape_of(value: ir.Value) -> Shape:
    return type_shape(value.type)


def type_shape(tensor: ir.ShapedType) -> Shape:
    """A `?` is a symbolic size if the type's encoding names it, and otherwise DYNAMIC."""
    shape = tensor.shape
    if DYNAMIC not in shape or tensor.encoding is None:
        return tuple(shape)
    named, parse = iter(tensor.encoding), current_symbols().parse
    return tuple(parse(next(named).value) if extent == DYNAMIC else extent for extent in shape)


def types_of(values: Iterable[ir.Value]) -> list[ir.Type]:
    return [value.type for value in values]


def tensor_type(shape: Sequence[Size], element: ir.Type) -> ir.RankedTensorType:
    if not any(map(is_symbolic, shape)):
        return ir.RankedTensorType.get(list(shape), element)
    names = to_attribute([str(extent) for extent in shape if is_symbolic(extent)])
    return ir.RankedTensorType.get(
        [DYNAMIC if is_symbolic(n) else n for n in shape], element, names
    )
