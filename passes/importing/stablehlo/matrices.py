"""Cholesky factors and triangular solves, as loops that each finish one row a trip."""

from collections.abc import Callable, Sequence

from ....dialects.support.mlir import ir, stablehlo
from ....dialects.support.ops import shape_of
from ...arithmetic.scalar import Scalar
from ..indexed.building import (
    Point,
    Tensors,
    Terms,
    along,
    at,
    number,
    pointwise,
    reduction,
    repeat,
)
from ..indexed.scan_op import ScanOp, converted
from ..indexed.scatter import scatter

_SUM = ScanOp.of("addf")


def expand_cholesky(op: ir.OpView) -> Sequence[ir.Value]:
    """Row by row of the upper factor. The other triangle is not read, and comes out as zeros."""
    [matrix] = _SUM.accumulating_in(op.operands)
    is_lower = _flag(op, "lower")
    matrix = _transposed(matrix) if is_lower else matrix

    def next_row(row: Scalar, upper: ir.Value) -> ir.Value:
        rest = _remainder(matrix, upper, row, lambda batch, k: at(upper, (*batch, k, row)))

        def element(point: Point) -> Terms:
            pivot = at(rest, (*point[:-1], row)).apply("math.sqrt")
            scaled = at(rest, point).apply("arith.divf", pivot)
            scaled = scaled.where(point[-1].compare("eq", row), pivot)
            return [scaled.where(point[-1].compare("slt", row), 0)]

        return pointwise(shape_of(rest), element)[0]

    upper = _row_by_row(matrix, next_row)
    return [converted(_transposed(upper) if is_lower else upper, op.result.type.element_type)]


def expand_triangular_solve(op: ir.OpView) -> Sequence[ir.Value]:
    """Views turn every form into one: a lower triangle on the left."""
    a, b = (_SUM.accumulating_in([operand])[0] for operand in op.operands)
    is_left = _flag(op, "left_side")
    is_transposed = stablehlo.TransposeAttr(op.attributes["transpose_a"]).value != "NO_TRANSPOSE"
    if is_transposed == is_left:
        a = _transposed(a)
    b = b if is_left else _transposed(b)
    if is_upper := _flag(op, "lower") == (is_transposed == is_left):
        a, b = _reversed(_reversed(a, -1), -2), _reversed(b, -2)

    def next_row(row: Scalar, x: ir.Value) -> ir.Value:
        rest = _remainder(b, x, row, lambda batch, k: at(a, (*batch, row, k)))

        def element(point: Point) -> Terms:
            return [at(rest, point).apply("arith.divf", at(a, (*point[:-2], row, row)))]

        return rest if _flag(op, "unit_diagonal") else pointwise(shape_of(rest), element)[0]

    x = _row_by_row(b, next_row)
    x = _reversed(x, -2) if is_upper else x
    return [converted(x if is_left else _transposed(x), op.result.type.element_type)]


def _row_by_row(like: ir.Value, next_row: Callable[[Scalar, ir.Value], ir.Value]) -> ir.Value:
    shape, axis = shape_of(like), like.type.rank - 2

    def trip(row: Scalar, state: Tensors) -> Tensors:
        [place] = pointwise((1,) * len(shape), lambda _: [row])
        return scatter(state, [next_row(row, state[0])], {axis: place}, None)

    zeros = pointwise(shape, lambda _: [number(0, like.type.element_type)])
    return like if 0 in shape else repeat(number(shape[axis]), zeros, trip)[0]


def _remainder(
    given: ir.Value, solved: ir.Value, row: Scalar, weight: Callable[[Point, Scalar], Scalar]
) -> ir.Value:
    """A row of what is given, less the weighted sum of the rows that are solved before it."""
    axis = given.type.rank - 2
    shape = along(shape_of(given), axis, 1)

    def term(point: Point, k: Scalar) -> Terms:
        product = weight(point[:axis], k) * at(solved, along(point, axis, k))
        return [product.where(k.compare("sge", row), 0)]

    rows = shape_of(given)[axis]
    [total] = reduction(shape, rows, term, lambda: _SUM.neutral([given]), _SUM.combine)
    return pointwise(shape, lambda p: [at(given, along(p, axis, row)) - at(total, p)])[0]


def _transposed(matrix: ir.Value) -> ir.Value:
    *batch, rows, columns = shape_of(matrix)
    return pointwise((*batch, columns, rows), lambda p: [at(matrix, (*p[:-2], p[-1], p[-2]))])[0]


def _reversed(tensor: ir.Value, from_end: int) -> ir.Value:
    shape, axis = shape_of(tensor), tensor.type.rank + from_end
    return pointwise(
        shape, lambda p: [at(tensor, along(p, axis, number(shape[axis] - 1) - p[axis]))]
    )[0]


def _flag(op: ir.OpView, name: str) -> bool:
    return name in op.attributes and bool(op.attributes[name].value)
