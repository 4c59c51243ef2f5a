"""import-tm-tensor: the scans, sorts and scatters that torch-mlir leaves beside linalg."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import ClassVar

from ...dialects.algebra.size import limits
from ...dialects.support.mlir import ir
from ...dialects.support.ops import DYNAMIC, body_of, name_of, shape_of, terminator_of, users_of
from ..arithmetic.scalar import Scalar
from ..kernel_ir.combiners import is_associative
from ..support.base import Pass
from ..support.regions import inline, only_op
from .extents import require_alike, require_equal
from .indexed.building import (
    Point,
    Terms,
    along,
    at,
    concatenated,
    digits,
    negated,
    number,
    pointwise,
)
from .indexed.orders import interleaved, position_at, with_nans_largest
from .indexed.scan import scan
from .indexed.scan_op import ScanOp
from .indexed.scatter import scatter
from .indexed.sort import sort
from .rewriting import Rule, apply_rules, dialects_in


@dataclass(frozen=True)
class ImportTmTensor(Pass):
    """Lowers torch-mlir's scan, sort and scatter to linalg on tensors."""

    name: ClassVar[str] = "import-tm-tensor"

    def run(self, module: ir.Module) -> None:
        if "tm_tensor" in dialects_in(module.operation):
            apply_rules(module, _RULES)


def _as_function(op: ir.OpView) -> Callable[[Terms], Terms]:
    return lambda terms: [*map(Scalar, inline(body_of(op), [term.value for term in terms]))]


def _combiner(op: ir.OpView, combine: Callable[[Terms, Terms], Terms]) -> ScanOp:
    step = only_op(body_of(op))
    if step is not None and is_associative(name_of(step)):
        return ScanOp.of(name_of(step).removeprefix("arith."))
    return ScanOp(combine)


def _scan(op: ir.OpView) -> Sequence[ir.Value]:
    """An exclusive scan starts from the accumulator, and an inclusive one ignores it."""
    (source, _, initial), axis = op.operands, op.attributes["dimension"].value
    shape, combiner = shape_of(source), _combiner(op, lambda a, b: _as_function(op)([*a, *b]))
    if 0 in shape:
        return [source, initial]
    if not op.attributes["inclusive"].value:
        [first] = pointwise(
            along(shape, axis, 1), lambda p: [at(initial, (*p[:axis], *p[axis + 1 :]))]
        )
        longer = concatenated([first, source], axis)
        [source] = pointwise(shape, lambda point: [at(longer, point)])
    [totals] = scan([source], axis, combiner)

    def last(point: Point) -> Terms:
        return [at(totals, (*point[:axis], number(shape[axis] - 1), *point[axis:]))]

    return [totals, *pointwise(shape_of(initial), last)]


def _sort(op: ir.OpView) -> Sequence[ir.Value]:
    """The region says whether two elements may stay as they are, so it holds of equal ones."""
    require_alike(list(map(shape_of, op.operands)), "since their tensors are sorted together")
    axis, shape = int(op.attributes["dimension"].value), shape_of(op.operands[0])

    def may_stay(left: Terms, right: Terms) -> Scalar:
        return _as_function(op)(interleaved(left, right))[0]

    def precedes(left: Terms, right: Terms) -> Scalar:
        return may_stay(left, right) & negated(may_stay(right, left))

    def reach(user: ir.OpView) -> int:
        if name_of(user) != "tensor.extract_slice":
            return limits(shape[axis])[1]
        start, size, step = (
            user.attributes[f"static_{name}"][axis] for name in ("offsets", "sizes", "strides")
        )
        if DYNAMIC in (start, size, step):
            return limits(shape[axis])[1]
        return int(max(start, start + (size - 1) * step)) + 1

    test = only_op(body_of(op))
    order = with_nans_largest(precedes) if test and name_of(test) == "arith.cmpf" else precedes
    wanted = (reach(user) for result in op.results for user in users_of(result))
    return sort(list(op.operands), axis, order, max(wanted, default=0))


def _scatter(op: ir.OpView) -> Sequence[ir.Value]:
    """Each row of the updates is a window at the end of the base's axes, moved by its indices.

    The op's promise that they are unique is not believed, for torch-mlir makes it of any indices.
    """
    (updates, indices, base), block = op.operands, body_of(op)
    why = "since a scatter has an index for each update"
    require_equal(shape_of(updates)[0], shape_of(indices)[0], why)
    count, *window = shape_of(updates)
    hidden = base.type.rank - len(window)
    window = [1] * hidden + window
    indexed = list(op.attributes["dimension_map"])
    axis, moved = min(indexed), [window[n] for n in indexed]
    shape = [1 if n in indexed else extent for n, extent in enumerate(window)]
    rows = count * prod(moved)

    def in_window(point: Point) -> tuple[Scalar, list[Scalar]]:
        row, *offsets = digits(point[axis], [count, *moved])
        return row, [offsets[indexed.index(n)] if n in indexed else x for n, x in enumerate(point)]

    def element(point: Point) -> Terms:
        row, offsets = in_window(point)
        return [at(updates, (row, *offsets[hidden:]))]

    def places(point: Point) -> Terms:
        row, offsets = in_window(point)
        return [position_at(indices, (row, number(k))) + offsets[n] for k, n in enumerate(indexed)]

    if 0 in shape_of(updates):
        return [base]
    pieces = pointwise(along(shape, axis, rows), element)
    where = pointwise(along([1] * len(shape), axis, rows), places)
    replaces = terminator_of(block).operands[0] == block.arguments[0]
    combiner = None if replaces else _combiner(op, lambda old, new: _as_function(op)([*new, *old]))
    return scatter([base], pieces, dict(zip(indexed, where, strict=True)), combiner)


_RULES: dict[str, Rule] = {
    "tm_tensor.scan": _scan,
    "tm_tensor.scatter": _scatter,
    "tm_tensor.sort": _sort,
}
