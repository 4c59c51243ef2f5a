"""Filling regions, repeating their ops elsewhere, and passing scalars in place of tensors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from ...dialects.support.mlir import ir
from ...dialects.support.ops import (
    add_block,
    body_of,
    create,
    defining_op,
    nested_ops,
    tensor_type,
    terminator_of,
)

Body = Callable[..., Sequence[ir.Value]]
"""From a block's arguments to what it yields."""
Region: TypeAlias = Body | ir.Block


def add_region(
    op: ir.OpView, types: Sequence[ir.Type], body: Region, terminator: str, region: int = 0
) -> None:
    """A block is moved there, and gets the arguments that it lacks."""
    if isinstance(body, ir.Block):
        for kind in types[len(body.arguments) :]:
            body.add_argument(kind, op.location)
        body.append_to(op.regions[region])
    else:
        with ir.InsertionPoint(block := add_block(op, types, region)):
            create(terminator, body(*block.arguments))


@contextmanager
def drafted(body: Region, terminator: str) -> Iterator[tuple[ir.Block, list[ir.Value]]]:
    """A block and what it yields, to learn their types. It is erased unless it is moved."""
    holder = create("scf.execute_region", regions=1)
    add_region(holder, [], body, terminator)
    yield body_of(holder), list(terminator_of(body_of(holder)).operands)
    holder.erase()


def inline(
    block: ir.Block, arguments: Sequence[ir.Value], caller: ir.Location | None = None
) -> list[ir.Value]:
    """Copies a block to the insertion point, and gives what it yields."""
    values = dict(zip(block.arguments, arguments, strict=True))
    *ops, end = block
    for op in ops:
        copy = op.operation.clone()
        for user in (copy, *nested_ops(copy)):
            if caller is not None:
                user.operation.location = ir.Location.callsite(user.location, [caller])
            for position, operand in enumerate(list(user.operands)):
                if operand in values:
                    user.operands[position] = values[operand]
        values.update(zip(op.results, copy.results, strict=True))
    return [values.get(operand, operand) for operand in end.operands]


def only_op(block: ir.Block) -> ir.OpView | None:
    """The op whose result a block yields, if it takes just the first two arguments."""
    op = defining_op(terminator_of(block).operands[0])
    return op if op is not None and set(op.operands) == set(block.arguments[:2]) else None


def is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


def boxed_type(kind: ir.Type) -> ir.RankedTensorType:
    return kind if isinstance(kind, ir.RankedTensorType) else tensor_type((), kind)


def boxed(value: ir.Value) -> ir.Value:
    """A scalar as a tensor of rank 0. A tensor stays as it is."""
    if is_tensor(value):
        return value
    return create("tensor.from_elements", [value], [boxed_type(value.type)]).result


def unboxed(value: ir.Value, kind: ir.Type) -> ir.Value:
    """The inverse of `boxed`, given the type that went in."""
    return value if value.type == kind else create("tensor.extract", [value], [kind]).result
