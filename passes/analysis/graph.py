"""Reading a function in normal form as a graph of work: generics, concats, copies and updates.

Views are not work. They are the edges, and every consumer reads through its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from ...dialects.algebra.index_map import IndexMap, Shape
from ...dialects.algebra.size import is_long
from ...dialects.support.attributes import index_map_from
from ...dialects.support.diagnostics import error_at
from ...dialects.support.memo import memoized
from ...dialects.support.mlir import ir
from ...dialects.support.ops import (
    body_of,
    defining_op,
    is_used,
    name_of,
    shape_of,
    type_shape,
    types_of,
)

GENERIC, CONCAT, COPY, VIEW = "linalg.generic", "tensor.concat", "layout.copy", "layout.view"
CALL, UPDATE, JOIN = "layout.call", "layout.update", "layout.join"
LOOP, BRANCH, CHECK = "layout.loop", "layout.branch", "layout.check"
FIND, BIND = "layout.find", "layout.bind"
HOST_OPS = CALL, LOOP, BRANCH, CHECK, FIND, BIND
SIZE = "layout.size"
_BESIDE_WORK = VIEW, SIZE, *HOST_OPS, "arith.constant", "tensor.empty", "linalg.fill", "func.return"


def is_work(op: ir.OpView) -> bool:
    return name_of(op) in (GENERIC, CONCAT, COPY, UPDATE)


def is_update(op: ir.OpView) -> bool:
    return name_of(op) == UPDATE


def is_call(op: ir.OpView) -> bool:
    """Whether the host carries it out, between kernels and on whole buffers."""
    return name_of(op) in HOST_OPS


def is_stored_constant(op: ir.OpView) -> bool:
    return name_of(op) == "arith.constant" and isinstance(op.result.type, ir.RankedTensorType)


def is_constant(value: ir.Value) -> bool:
    """Whether it is a stored constant, or a fusion's argument that stands for one."""
    if isinstance(value.owner, ir.Block) and name_of(value.owner.owner) == "layout.fusion":
        value = value.owner.owner.operands[ir.BlockArgument(value).arg_number]
    return (op := defining_op(value)) is not None and is_stored_constant(op)


def require_normal_form(function: ir.OpView) -> None:
    """Catches a pass that is run too early. It does not check all that `normalize` ensures."""
    for op in body_of(function):
        if not (is_work(op) or name_of(op) in _BESIDE_WORK):
            raise error_at(op, f"'{name_of(op)}' is not in normal form", "run normalize first")


def is_reduction(op: ir.OpView) -> bool:
    if name_of(op) != GENERIC:
        return False
    return len(op.attributes["iterator_types"]) > len(shape_of(op.results[0]))


def through_views(value: ir.Value) -> tuple[ir.Value, IndexMap]:
    """The tensor that a value is a view of, or the value itself, and the map to it."""
    index_map = IndexMap.identity(shape_of(value))
    while (op := defining_op(value)) is not None and name_of(op) == VIEW:
        value, index_map = op.operands[0], index_map.then(op.index_map)
    return value, index_map


@dataclass(frozen=True)
class Loops:
    """A generic's iteration space, with its reduction loops last, and how it reads."""

    extents: Shape
    rank: int
    """The number of parallel loops, which is the rank of the results."""
    inputs: tuple[tuple[ir.Value, IndexMap], ...]
    initial: tuple[ir.Value, ...]


def loops_of(generic: ir.OpView) -> Loops:
    operands, attribute = list(generic.operands), generic.attributes["indexing_maps"]
    maps, count = _index_maps(attribute, *types_of(operands)), len(operands) - len(generic.results)
    inputs = tuple(zip(operands[:count], maps, strict=False))
    return Loops(maps[-1].shape, len(maps[-1].results), inputs, tuple(operands[count:]))


@memoized
def _index_maps(attributes: ir.ArrayAttr, *types: ir.Type) -> list[IndexMap]:
    extents = {}
    for attribute, type in zip(attributes, types, strict=True):
        for result, extent in zip(attribute.value.results, type_shape(type), strict=True):
            if isinstance(result, ir.AffineDimExpr):
                extents[result.position] = extent
    space = tuple(extents[loop] for loop in range(len(extents)))
    return [index_map_from(attribute, space) for attribute in attributes]


@dataclass(frozen=True)
class OperandRead:
    """An edge: work reads `source`, which is no view."""

    source: ir.Value
    map: IndexMap | None
    """From the reader's loops, or from a piece. None for a gather, a call, a base or a start."""

    @property
    def is_one_to_one(self) -> bool:
        """Whether the reader, as far as sizes tell, takes each element of the source once."""
        if self.map is None or prod(self.map.shape) != prod(shape_of(self.source)):
            return False
        used = frozenset().union(*(result.dims for result in self.map.results))
        return all(dim in used for dim in self.map.dims if is_long(dim.extent))


def reads_of(op: ir.OpView) -> Iterator[OperandRead]:
    if is_call(op):
        sources = (through_views(operand)[0] for operand in op.operands)
        yield from (OperandRead(source, None) for source in sources if not is_placeholder(source))
        return
    if is_update(op):
        base, piece, *starts = op.operands
        yield OperandRead(*through_views(piece))
        yield from (OperandRead(through_views(value)[0], None) for value in (base, *starts))
        return
    if name_of(op) != GENERIC:
        yield from (OperandRead(*through_views(operand)) for operand in op.operands)
        return
    loops, body = loops_of(op), body_of(op)
    starts = [
        (value, IndexMap.broadcast(loops.extents, range(loops.rank))) for value in loops.initial
    ]
    for (operand, index_map), argument in zip(
        (*loops.inputs, *starts), body.arguments, strict=True
    ):
        source, view = through_views(operand)
        if is_used(argument) and not is_placeholder(source):
            yield OperandRead(source, index_map.then(view))
    for inner in body:
        if name_of(inner) == "tensor.extract":
            yield OperandRead(through_views(inner.operands[0])[0], None)


def is_placeholder(value: ir.Value) -> bool:
    """Whether a value is only a shape or a first value for a generic, and never in memory."""
    op = defining_op(value)
    return op is not None and name_of(op) in ("tensor.empty", "linalg.fill")
