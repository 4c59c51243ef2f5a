"""Branches and loops."""

from collections.abc import Sequence

from ....dialects.support.mlir import ir
from ....dialects.support.ops import create, shape_of, terminator_of, types_of
from ...support.regions import Body, Region, add_region, drafted
from ..extents import (
    require_alike,
)


def branch(condition: ir.Value, then: Region, otherwise: Region) -> list[ir.Value]:
    with drafted(then, "stablehlo.return") as (block, results):
        op = create("stablehlo.if", [condition], types_of(results), 2)
        for region, body in enumerate((block, otherwise)):
            add_region(op, [], body, "stablehlo.return", region)
    _require_kept(op, "as the two branches give them")
    return list(op.results)


def while_loop(state: Sequence[ir.Value], goes_on: Body, step: Body) -> list[ir.Value]:
    op = create("stablehlo.while", state, types_of(state), 2)
    for region, body in enumerate((goes_on, step)):
        add_region(op, types_of(state), body, "stablehlo.return", region)
    _require_kept(op, "since a loop's state keeps its shape")
    return list(op.results)


def _require_kept(op: ir.OpView, where: str) -> None:
    yielded = terminator_of(op.regions[1].blocks[0]).operands
    for result, value in zip(op.results, yielded, strict=False):
        require_alike([shape_of(result), shape_of(value)], where)
