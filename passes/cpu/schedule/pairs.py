"""Products of small integers, two steps of K to an instruction.

x86 multiplies the 16-bit halves of each 32-bit lane, and adds the two products, in one instruction.
It never saturates, so results are the same as any other processor's. Here each operand becomes a
term for such a lane, from the operand at two neighbouring steps:

    sum over k of a[k] * b[k]   becomes   sum over j of multiply_pairs(pair(a, j), pair(b, j))

To all that follows, that is a product of 32-bit elements with half the K. It is packed, and
constants are laid out, as for any other, and the weights stay in their own type.
"""

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.size import is_long
from ....dialects.panel import MULTIPLY_PAIRS, Axis
from ....dialects.support.elements import integer
from ....dialects.targets.processors import Processor
from ...kernel_ir.stage import Stage
from ...kernel_ir.terms import (
    Apply,
    Reduce,
    Term,
    apply,
    constant,
    constant_value,
    postorder,
    substituted,
)
from .matrices import Matrices

_HALF_BITS = 16


def in_pairs(matrices: Matrices, cpu: Processor) -> Matrices:
    """The same, unless the processor, the types and an even K allow it."""
    stage, (fastest, *slower) = matrices.stage, matrices.k_extents
    operands = [x for product in matrices.products for x in (product.left, product.right)]
    is_possible = cpu.multiplies_pairs and fastest % 2 == 0 and stage.dims[Axis.K].extent != 2
    if not (is_possible and operands[0].type == integer(32) and all(map(_fits_half, operands))):
        return matrices
    k, half = stage.dims[Axis.K], Dim(Axis.K, stage.dims[Axis.K].extent // 2)

    def pair(operand: Term) -> Term:
        [low], [high] = (substituted([operand], {k: Index.of(half) * 2 + n}) for n in (0, 1))
        low = apply("arith.andi", low, constant(low.type, (1 << _HALF_BITS) - 1))
        return apply("arith.ori", low, apply("arith.shli", high, constant(low.type, _HALF_BITS)))

    def paired(total: Reduce) -> Term:
        element = apply(MULTIPLY_PAIRS, *map(pair, total.elements[0].operands))
        return Reduce(total.type, (*total.initial, element), (half,), total.combiner, 0)

    stores = stage.replacing({total: paired(total) for total in stage.reductions}).stores
    extents = tuple(extent for extent in (fastest // 2, *slower) if is_long(extent))
    return Matrices(Stage((*stage.dims[:-1], half), stores), extents)


def _fits_half(operand: Term) -> bool:
    """As a byte does, less its zero point."""
    bounds: dict[Term, tuple[float, float]] = {}
    for term in postorder([operand]):
        bounds[term] = _bounds(term, [bounds[x] for x in term.operands])
    low, high = bounds[operand]
    return low >= -(1 << _HALF_BITS - 1) and high < 1 << _HALF_BITS - 1


def _bounds(term: Term, operands: list[tuple[float, float]]) -> tuple[float, float]:
    """Of an integer, read as signed."""
    limit = 1 << getattr(term.type, "width", 64) - 1
    low, high = whole = float(-limit), float(limit - 1)
    match term.name.removeprefix("arith.") if isinstance(term, Apply) else "", operands:
        case "constant", _:
            low = high = constant_value(term) or 0
        case "extsi", [x]:
            low, high = x
        case "extui", [x]:
            low, high = x if x[0] >= 0 else (0, (1 << term.operands[0].type.width) - 1)
        case "addi", [x, y]:
            low, high = x[0] + y[0], x[1] + y[1]
        case "subi", [x, y]:
            low, high = x[0] - y[1], x[1] - y[0]
        case "select", [_, x, y]:
            low, high = min(x[0], y[0]), max(x[1], y[1])
    return (low, high) if whole[0] <= low <= high <= whole[1] else whole
