"""Ops with regions. Each takes any number of tensors, so a complex one simply counts as two."""

from collections.abc import Iterator, Sequence

from .....dialects.support.mlir import ir
from .....dialects.support.ops import (
    add_block,
    attributes_of,
    body_of,
    create,
    name_of,
    tensor_type,
)
from ....support.regions import add_region, only_op
from ...tensors import combining
from .parts import is_complex, joined, part_type, parts_of

_COMBINE = "stablehlo.reduce", "stablehlo.reduce_window", "stablehlo.scatter"


def is_sum(op: ir.OpView) -> bool:
    combiner = only_op(body_of(op)) if name_of(op) in _COMBINE and len(op.results) == 1 else None
    return combiner is not None and name_of(combiner) == "stablehlo.add"


def sum_by_parts(op: ir.OpView) -> ir.Value:
    """Two real sums, which later passes know for what they are."""
    kind, sums = part_type(op.result), []
    for operands in zip(*map(parts_of, op.operands), strict=True):
        new = create(name_of(op), operands, [kind], 1, **attributes_of(op))
        scalars = [tensor_type((), kind.element_type)] * 2
        add_region(new, scalars, combining("add"), "stablehlo.return")
        sums.append(new.result)
    return joined(sums)


def doubled(op: ir.OpView) -> ir.OpView:
    """The same op, with two of each complex operand, result and argument. It takes the regions."""
    operands = [part for value in op.operands for part in _halves(value)]
    results = [kind for value in op.results for kind in _types(value)]
    new = create(name_of(op), operands, results, len(op.regions), **attributes_of(op))
    for position, region in enumerate(op.regions):
        old = region.blocks[0]
        # A comparison takes both elements of one tensor, and then both of the next.
        size = 2 if name_of(op) == "stablehlo.sort" else 1
        groups = [old.arguments[at : at + size] for at in range(0, len(old.arguments), size)]
        types = [kind for group in groups for kind in _types(group[0]) for _ in group]
        block = add_block(new, types, position)
        fresh = iter(block.arguments)
        with ir.InsertionPoint(block):
            for group in groups:
                parts = [next(fresh) for _ in _types(group[0]) for _ in group]
                for at, argument in enumerate(group):
                    argument.replace_all_uses_with(_whole(argument, iter(parts[at::size])))
            for inner in list(old):
                block.append(inner)
    return new


def rejoined(op: ir.OpView, parts: Sequence[ir.Value]) -> list[ir.Value]:
    """What replaces an op's results, from those of its double."""
    remaining = iter(parts)
    return [_whole(result, remaining) for result in op.results]


def _halves(value: ir.Value) -> Sequence[ir.Value]:
    return parts_of(value) if is_complex(value) else [value]


def _types(value: ir.Value) -> list[ir.Type]:
    return [part_type(value)] * 2 if is_complex(value) else [value.type]


def _whole(model: ir.Value, parts: Iterator[ir.Value]) -> ir.Value:
    return joined([next(parts), next(parts)]) if is_complex(model) else next(parts)
