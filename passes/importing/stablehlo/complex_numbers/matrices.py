"""Cholesky factors and triangular solves, as real ones of twice the size.

Each element a + ib of a matrix becomes the block [[a, -b], [b, a]], and such matrices multiply as
the complex ones do. A triangular matrix stays triangular if its diagonal is real.
"""

from .....dialects.support.elements import integer
from .....dialects.support.mlir import ir, stablehlo
from .....dialects.support.ops import attributes_of, create, name_of, shape_of
from ...tensors import (
    broadcast,
    combining,
    compare,
    concatenate,
    iota,
    narrow,
    reduce,
    reshape,
    transpose,
)
from .elementary import Complex, quotient
from .parts import Part, Parts


def cholesky(op: ir.OpView, a: Parts) -> Parts:
    imaginary = _is_diagonal(a[1]).select(0, Part(a[1]))
    blocks = _as_blocks((Part(a[0]), imaginary))
    factor = create(name_of(op), [blocks], [blocks.type], **attributes_of(op)).result
    return _rows_apart(_transposed(_rows_apart(_transposed(factor))[0]))


def triangular_solve(op: ir.OpView, a: Parts, b: Parts) -> Parts:
    """Views put the matrix on the left, and each equation is divided by its diagonal element."""
    is_left, is_lower, is_unit = (
        bool(op.attributes[name].value) for name in ("left_side", "lower", "unit_diagonal")
    )
    form = stablehlo.TransposeAttr(op.attributes["transpose_a"]).value
    if (form != "NO_TRANSPOSE") == is_left:
        a, is_lower = list(map(_transposed, a)), not is_lower
    b = b if is_left else list(map(_transposed, b))
    matrix = Part(a[0]), -Part(a[1]) if form == "ADJOINT" else Part(a[1])
    given, on_diagonal = (Part(b[0]), Part(b[1])), _is_diagonal(a[0])
    if not is_unit:
        last = a[0].type.rank - 1
        masked = (on_diagonal.select(part, part.like(0)).value for part in matrix)
        diagonal = [reduce([part], [0], [last], combining("add"))[0] for part in masked]

        def divided(z: Complex) -> Complex:
            x, y = (Part(broadcast(part, shape_of(z[0].value), range(last))) for part in diagonal)
            return quotient(z, (x, y))

        matrix, given = divided(matrix), divided(given)
    blocks = _as_blocks((matrix[0], on_diagonal.select(0, matrix[1])))
    rows = _rows_together([part.value for part in given])
    solve = create(
        name_of(op),
        [blocks, rows],
        [rows.type],
        left_side=True,
        lower=is_lower,
        unit_diagonal=True,
        transpose_a=stablehlo.TransposeAttr.get("NO_TRANSPOSE"),
    )
    x = _rows_apart(solve.result)
    return x if is_left else list(map(_transposed, x))


def _is_diagonal(matrix: ir.Value) -> Part:
    rank, shape = matrix.type.rank, shape_of(matrix)
    rows, columns = (iota(shape, axis, integer(32)) for axis in (rank - 2, rank - 1))
    return Part(compare("EQ", rows, columns))


def _as_blocks(z: Complex) -> ir.Value:
    a, b = z
    columns = (_rows_together([x.value, y.value]) for x, y in ((a, b), (-b, a)))
    return _transposed(_rows_together(list(map(_transposed, columns))))


def _rows_together(matrices: Parts) -> ir.Value:
    """The rows of two matrices, in turns."""
    *batch, rows, columns = shape_of(matrices[0])
    pieces = [reshape(matrix, (*batch, rows, 1, columns)) for matrix in matrices]
    return reshape(concatenate(pieces, len(batch) + 1), (*batch, 2 * rows, columns))


def _rows_apart(matrix: ir.Value) -> Parts:
    *batch, rows, columns = shape_of(matrix)
    pairs = reshape(matrix, (*batch, rows // 2, 2, columns))
    taken = (narrow(pairs, len(batch) + 1, range(n, n + 1)) for n in (0, 1))
    return [reshape(each, (*batch, rows // 2, columns)) for each in taken]


def _transposed(matrix: ir.Value) -> ir.Value:
    rank = matrix.type.rank
    return transpose(matrix, [*range(rank - 2), rank - 1, rank - 2])
