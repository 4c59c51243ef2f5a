"""Tuples. A program takes and returns their tensors one by one, in the order they are written."""

from collections.abc import Iterator, Sequence

from ....dialects.support.elements import integer
from ....dialects.support.entry import (
    ARGUMENTS,
    RESULTS,
    set_signature_attributes,
    signature_attributes,
)
from ....dialects.support.mlir import ir
from ....dialects.support.ops import body_of, create, defining_op, name_of, terminator_of
from ...support.signature import signature_types, update_signature


def flatten_signature(function: ir.OpView) -> None:
    sides = {side: signature_types(function, side) for side in (ARGUMENTS, RESULTS)}
    if not any(isinstance(kind, ir.TupleType) for types in sides.values() for kind in types):
        return
    for side, types in sides.items():
        pairs = zip(types, signature_attributes(function, side), strict=True)
        entries = [{} if leaf != kind else entry for kind, entry in pairs for leaf in _leaves(kind)]
        set_signature_attributes(function, side, entries)
    block = body_of(function)
    with ir.InsertionPoint.at_block_begin(block):
        for argument in list(block.arguments):
            with argument.location:
                argument.replace_all_uses_with(_assembled(argument.type, block))
    for _ in sides[ARGUMENTS]:
        block.erase_argument(0)
    with ir.InsertionPoint(end := terminator_of(block)), end.location:
        create("func.return", [leaf for value in end.operands for leaf in _taken_apart(value)])
    end.erase()
    update_signature(function)


def expand_tuple_element(op: ir.OpView) -> Sequence[ir.Value] | None:
    packed = defining_op(op.operands[0])
    if packed is None or name_of(packed) != "stablehlo.tuple":
        return None
    return [packed.operands[op.attributes["index"].value]]


def members(kind: ir.TupleType) -> list[ir.Type]:
    return [kind.get_type(position) for position in range(kind.num_types)]


def _leaves(kind: ir.Type) -> list[ir.Type]:
    if not isinstance(kind, ir.TupleType):
        return [kind]
    return [leaf for member in members(kind) for leaf in _leaves(member)]


def _assembled(kind: ir.Type, block: ir.Block) -> ir.Value:
    """From new arguments of the block."""
    if not isinstance(kind, ir.TupleType):
        return block.add_argument(kind, ir.Location.current)
    return create("stablehlo.tuple", [_assembled(x, block) for x in members(kind)], [kind]).result


def _taken_apart(value: ir.Value) -> Iterator[ir.Value]:
    if not isinstance(value.type, ir.TupleType):
        yield value
        return
    for position, member in enumerate(members(value.type)):
        index = ir.IntegerAttr.get(integer(32), position)
        element = create("stablehlo.get_tuple_element", [value], [member], index=index)
        yield from _taken_apart(element.result)
