"""The list-concats pass: notes the source's concats, before any is folded, flattened or fused.

Each gets its number in its location. Later ops inherit that, so the report can tell its fate.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

from ...dialects.algebra.size import hint
from ...dialects.support.attributes import to_attribute
from ...dialects.support.diagnostics import place_of
from ...dialects.support.entry import CONCATS, entry_function
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, defining_op, name_of, shape_of, users_of
from ..analysis.concat_marks import marked
from ..support.base import Pass
from ..support.signature import is_dynamic
from .rewriting import names_an_op

_AXIS = {"stablehlo.concatenate": "dimension", "tosa.concat": "axis", "tensor.concat": "dim"}
_INSERT = "tensor.insert_slice"


@dataclass(frozen=True)
class ListConcats(Pass):
    """Lists the source's concats in an attribute of the module, for the report."""

    name = "list-concats"

    def run(self, module: ir.Module) -> None:
        attributes, concats = module.operation.attributes, list[dict[str, Any]]()
        if CONCATS in attributes:
            return
        for op, axis, operands in _concats(entry_function(module)):
            shape, place = shape_of(op.result), op.location
            own = marked(place.child_loc if names_an_op(place) else place, len(concats))
            op.operation.location = ir.Location.name(name_of(op), own)
            concats.append(
                {
                    "location": place_of(place),
                    "shape": shape,
                    "axis": axis,
                    "operands": operands,
                    "bytes": hint(prod(shape)) * _element_bytes(op.result.type.element_type),
                }
            )
        if concats:
            attributes[CONCATS] = to_attribute(concats)


def _concats(function: ir.OpView) -> Iterator[tuple[ir.OpView, int, int]]:
    """Each with its axis and the number of its operands."""
    for op in body_of(function):
        if any(is_dynamic(result.type) for result in op.results):
            continue
        if key := _AXIS.get(name_of(op)):
            yield op, op.attributes[key].value, len(op.operands)
        elif name_of(op) == _INSERT and op.result.type.has_static_shape and not _is_continued(op):
            yield from _chain_as_concat(op)


def _is_continued(insert: ir.OpView) -> bool:
    users = users_of(insert.result)
    return any(name_of(user) == _INSERT and user.operands[1] == insert.result for user in users)


def _chain_as_concat(last: ir.OpView) -> Iterator[tuple[ir.OpView, int, int]]:
    """Inserts are a concat if they cut their destination along one axis, and cover all of it."""
    shape, chain = shape_of(last.result), [last]
    while (op := defining_op(chain[-1].operands[1])) is not None and name_of(op) == _INSERT:
        chain.append(op)
    corners, sizes, steps = (
        [tuple(op.attributes[f"static_{name}"]) for op in chain]
        for name in ("offsets", "sizes", "strides")
    )
    axes = {axis for size in sizes for axis, extent in enumerate(shape) if size[axis] != extent}
    if len(axes) == 1 and all(step == 1 for each in steps for step in each):
        [axis] = axes
        spans = sorted((c[axis], c[axis] + n[axis]) for c, n in zip(corners, sizes, strict=True))
        starts, stops = zip(*spans, strict=True)
        if (*starts, shape[axis]) == (0, *stops):
            yield last, axis, len(chain)


def _element_bytes(element: ir.Type) -> int:
    """Of any type that a source may have. Those that are unsupported are refused later."""
    if isinstance(element, ir.ComplexType):
        return 2 * _element_bytes(element.element_type)
    return -(-int(getattr(element, "width", 64)) // 8)
