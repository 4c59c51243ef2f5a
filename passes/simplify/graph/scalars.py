"""Scalar arithmetic, folded as it is built.

Integers that the loops determine also carry their value as an `Index`. That is how a generic that
computes `n - 1 - i` and extracts there is known to be a view.
"""

import operator
from collections.abc import Sequence
from itertools import islice
from typing import Any

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.size import (
    LARGEST,
    Polynomial,
    Size,
    divide,
    is_at_least,
    is_long,
    is_symbolic,
    largest,
    limits,
    smallest,
)
from ....dialects.support.attributes import to_attribute
from ....dialects.support.constants import fold
from ....dialects.support.elements import integer, number_attribute
from ....dialects.support.mlir import ir
from ...analysis.reshapes import is_non_aligned
from ...arithmetic.arith import INTEGER_PREDICATES, comparison
from .nodes import Literal, LoopIndex, Operation, ScalarNode, SymbolicSize, refusal
from .requirements import require_at_least

# Reshapes and transposes in turn can double the size of an index with every pair.
MAX_DIVISIONS = 128

_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_RIGHT_IDENTITIES = {"arith.addi": 0, "arith.subi": 0, "arith.muli": 1, "arith.divsi": 1}


def literal(value: float, kind: ir.Type | None = None) -> ScalarNode:
    """An index, unless another type is given."""
    if isinstance(value, Polynomial):
        size = SymbolicSize(value)
        if kind in (None, size.type):
            return size
        cast = Operation("arith.index_cast", (size,), (), (kind,), 0)
        cast.affine = _affine_value(cast.name, [size], kind)
        return cast
    return Literal(number_attribute(kind or ir.IndexType.get(), value))


def known(scalar: ScalarNode) -> int | None:
    """The value of an integer that is known at compile time."""
    return int(scalar.value.value) if isinstance(scalar, Literal) else None


def known_size(scalar: ScalarNode) -> Size | None:
    """The value of an integer that the sizes alone determine."""
    affine = scalar.affine
    return affine.constant if affine is not None and affine.is_constant else known(scalar)


def extent_of(scalar: ScalarNode) -> Size:
    size = known_size(scalar)
    if size is None:
        raise refusal(
            "this op's shape depends on data, and ongrain must know it before the program runs",
            "compute it from constants and the shapes of the arguments",
        )
    require_at_least(size, 0, f"this op gives a dimension the size {size}")
    return size


def loop(dim: Dim) -> ScalarNode:
    return LoopIndex(dim) if is_long(dim.extent) else literal(0)


def is_tractable(indices: Sequence[Index]) -> bool:
    """Whether they are small, with no division of a sum inside another.

    No layout lets two reshapes that both cut across dimensions be read along the grain.
    """
    divisions = (division for index in indices for division in index.divisions())
    first = list(islice(divisions, MAX_DIVISIONS + 1))
    return len(first) <= MAX_DIVISIONS and not any(is_non_aligned(each.operand) for each in first)


def arith(name: str, *operands: ScalarNode, to: ir.Type | None = None) -> ScalarNode:
    """An op without attributes. By default its result has the type of its last operand."""
    return apply(f"arith.{name}", operands, (), (to or operands[-1].type,))


def is_below(value: ScalarNode, limit: Size, signed: bool = False) -> ScalarNode:
    boolean = integer(1)
    if value.affine is not None and value.affine.is_within(limit):
        return literal(1, boolean)
    name, number = comparison("slt" if signed else "ult", value.type)
    operands = value, literal(limit, value.type)
    return apply(name, operands, (("predicate", to_attribute(number)),), (boolean,))


def apply(
    name: str,
    operands: tuple[ScalarNode, ...],
    attributes: tuple[tuple[str, ir.Attribute], ...],
    types: tuple[ir.Type, ...],
    position: int = 0,
) -> ScalarNode:
    """One result of any arith or math op."""
    if name == "arith.select" and (known(operands[0]) is not None or operands[1] is operands[2]):
        return operands[1] if known(operands[0]) else operands[2]
    if name in _RIGHT_IDENTITIES and known(operands[1]) == _RIGHT_IDENTITIES[name]:
        return operands[0]
    if name == "arith.addi" and known(operands[0]) == 0:
        return operands[1]

    if (decided := _decided_by_sizes(name, operands, attributes)) is not None:
        return decided
    affine = _affine_value(name, operands, types[position])
    if affine is not None and affine.is_constant:
        return literal(affine.constant, types[position])
    values = [operand.value for operand in operands if isinstance(operand, Literal)]
    if len(values) == len(operands):
        folded = fold(name, values, types, dict(attributes))[position]
        if folded is not None:
            return Literal(folded)
    operation = Operation(name, operands, attributes, types, position)
    operation.affine = affine
    return operation


def _decided_by_sizes(
    name: str, operands: Sequence[ScalarNode], attributes: Sequence[tuple[str, ir.Attribute]]
) -> ScalarNode | None:
    """A comparison or an extreme with one outcome at every size, as in exporters' clamps."""
    indices = [operand.affine for operand in operands if operand.affine is not None]
    if len(indices) != 2 or not any(map(is_symbolic, (*indices[0].bounds, *indices[1].bounds))):
        return None
    gap = indices[0] - indices[1]
    if name in ("arith.minsi", "arith.maxsi"):
        is_minimum, (first, second) = name == "arith.minsi", indices
        if gap.is_never_negative or (gap * -1).is_never_negative:
            return operands[gap.is_never_negative == is_minimum]
        if first.is_constant and second.is_constant:
            extreme = (smallest if is_minimum else largest)(first.constant, second.constant)
            return literal(extreme, operands[0].type)
    if name != "arith.cmpi":
        return None
    predicate = INTEGER_PREDICATES[dict(attributes)["predicate"].value]
    if predicate[0] == "u" and not all(index.is_never_negative for index in indices):
        return None
    outcomes = {_RELATIONS[predicate[-2:]](sign, 0) for sign in _possible_signs(gap)}
    return literal(outcomes.pop(), integer(1)) if len(outcomes) == 1 else None


def _possible_signs(index: Index) -> list[int]:
    ruled_out = {
        -1: index.is_never_negative,
        0: index.is_always_negative or (index - 1).is_never_negative,
        1: (index - 1).is_always_negative,
    }
    return [sign for sign, is_out in ruled_out.items() if not is_out]


def _affine_value(name: str, operands: Sequence[ScalarNode], kind: ir.Type) -> Index | None:
    indices = [operand.affine for operand in operands if operand.affine is not None]
    if len(indices) < len(operands):
        return None
    value = _exact_value(name.removeprefix("arith."), *indices[:2])
    if value is None or not is_tractable([value]):
        return None
    bits = 64 if isinstance(kind, ir.IndexType) else kind.width
    if bits == 32 and value.is_constant and is_symbolic(size := value.constant):
        reason = f"{size} is computed in 32 bits"
        require_at_least(LARGEST, size, reason)
        require_at_least(size, -LARGEST, reason)
        return value
    # What sizes alone make of 64 bits counts elements, which memory limits long before.
    ends = [end for end in value.bounds if bits < 64 or not is_symbolic(end)]
    wraps = bits == 1 or any(abs(x) >= 2 ** (bits - 1) for end in ends for x in limits(end))
    return None if wraps else value


def _exact_value(name: str, left: Index, right: Index | None = None) -> Index | None:
    natural = left.is_never_negative
    if right is None:
        keeps = name in ("index_cast", "extsi", "trunci")
        return left if keeps or (natural and name in ("index_castui", "extui")) else None
    is_divisor = right.is_constant and _is_positive_within(right.constant, left)
    divisor = right.constant
    match name:
        case "addi":
            return left + right
        case "subi":
            return left - right
        case "muli" if left.is_constant or right.is_constant:
            return right * left.constant if left.is_constant else left * right.constant
        case "floordivsi" if is_divisor:
            return left // divisor
        case "ceildivsi" if is_divisor:
            return (left + divisor - 1) // divisor
        case "divsi" | "divui" if is_divisor and natural:
            return left // divisor
        case "shrsi" if is_divisor and natural and left.sizes and divisor in range(1, 64):
            return left // (1 << divisor)
        case "remsi" | "remui" if is_divisor and natural:
            return left % divisor
    return None


def _is_positive_within(size: Size, index: Index) -> bool:
    """A size that divides the extent of a loop is 0 only where the loop has no trip."""
    is_factor = is_symbolic(size) and any(divide(x.extent, size)[1] == 0 for x in index.dims)
    return is_at_least(size, 0 if is_factor else 1)


def expand_affine(
    expression: Any, dims: Sequence[ScalarNode], symbols: Sequence[ScalarNode]
) -> ScalarNode:
    """An affine expression as arithmetic."""
    match expression:
        case ir.AffineDimExpr():
            return dims[int(expression.position)]
        case ir.AffineSymbolExpr():
            return symbols[int(expression.position)]
        case ir.AffineConstantExpr():
            return literal(expression.value)
    left, right = (expand_affine(side, dims, symbols) for side in (expression.lhs, expression.rhs))
    match expression:
        case ir.AffineAddExpr():
            return arith("addi", left, right)
        case ir.AffineMulExpr():
            return arith("muli", left, right)
        case ir.AffineFloorDivExpr():
            return arith("floordivsi", left, right)
        case ir.AffineCeilDivExpr():
            return arith("ceildivsi", left, right)
    return _modulo(left, right)


def _modulo(value: ScalarNode, divisor: ScalarNode) -> ScalarNode:
    """Never negative, unlike a remainder."""
    if value.affine is not None and (period := known(divisor)):
        lift = -smallest(value.affine.bounds[0] // period, 0) * period
        return arith("remsi", arith("addi", value, literal(lift)), divisor)
    remainder = arith("remsi", value, divisor)
    negative = is_below(remainder, 0, signed=True)
    return arith("select", negative, arith("addi", remainder, divisor), remainder)
