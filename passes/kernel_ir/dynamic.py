"""Addresses that data decides in part: gathers, and slices and updates at a run-time position.

Such an address is kept as an index plus an offset term. The more of it stays in the index, the more
is known: a slice whose start is proved to be in range runs along memory like any other access.
"""

from collections.abc import Sequence
from functools import reduce
from math import gcd, prod

from ...dialects.algebra.index import Dim, Index, Quotient
from ...dialects.algebra.size import Size, is_at_least, known_divisor, largest, limits, smallest
from ...dialects.support.mlir import ir
from .terms import Apply, Coordinate, Load, Term, apply, compare, constant, constant_value, rewrite

_DEPTH = 8
"""How far back a proof of bounds or of alignment looks."""
_MOST_ALIGNED = 64
_UNKNOWN = -1 << 63, 1 << 63
_BOUNDED = "arith.minsi", "arith.maxsi", "arith.index_cast", "arith.addi"
_KEEP_LOW_ZEROS = {"addi", "subi", "minsi", "maxsi", "select", "index_cast", "index_castui"}

ByData = dict[Dim, Term]
"""Variables that stand in for what data decides, until addresses have been worked out."""


def dynamic_point(
    indices: Sequence[Term], unknowns: Sequence[Dim]
) -> tuple[tuple[Index, ...], ByData]:
    """`unknowns` are new variables with the tensor's extents.

    An index that may be out of range is clamped, so that bad data never reaches foreign memory.
    """
    point, by_data = [], {}
    for index, unknown in zip(indices, unknowns, strict=True):
        low, high = bounds_of(index)
        if not (is_at_least(low, 0) and is_at_least(unknown.extent - 1, high)):
            index = clamp(index, unknown.extent - 1)
        known, rest = _known_part(index)
        if rest is not None:
            by_data[unknown], known = rest, known + Index.of(unknown)
        point.append(known)
    return tuple(point), by_data


def dynamic_address(address: Index, by_data: ByData) -> tuple[Index, tuple[Term, ...]]:
    """The part that is known, and the offset if there is one."""
    moving = Index(term for term in address.terms if not Index([term]).dims.isdisjoint(by_data))
    return address - moving, (_as_term(moving, by_data),) if moving.terms else ()


def with_data(element: Term, by_data: ByData) -> Term | None:
    """An element at a dynamic point, rid of the stand-ins. None if one picks a concat's piece."""

    def step(term: Term, operands: tuple[Term, ...]) -> Term:
        if term.dims.isdisjoint(by_data):
            return term
        if isinstance(term, Coordinate):
            return _as_term(term.index, by_data)
        if not isinstance(term, Load) or term.buffer.members:
            return term.rebuilt(operands, {})
        address, offsets = dynamic_address(term.address, by_data)
        offsets += operands
        return Load(term.type, offsets and (_sum(offsets),), term.buffer, address, term.guards)

    [result] = rewrite([element], step)
    return result if result.dims.isdisjoint(by_data) else None


def clamp(index: Term, last: Size) -> Term:
    positive = apply("arith.maxsi", index, constant(index.type, 0))
    return apply("arith.minsi", positive, constant(index.type, last))


def is_below(index: Term, limit: Size) -> Term:
    """Whether an index is in range(limit)."""
    return compare("ult", index, constant(index.type, limit))


def scattered(
    address: Index, offsets: tuple[Term, ...], rows: Index, tests: Sequence[Term]
) -> tuple[Index, tuple[Term, ...]]:
    """A scatter's address and offset. Where a test fails that is negative, and nothing is written.

    A store runs over the variables of its address. So `rows`, where the rows would lie if they were
    not scattered, goes into the address, and the offset takes it out again.
    """
    type, back = ir.IndexType.get(), rows * -1 + rows.bounds[1]
    offset = _sum([*offsets, Coordinate(type, (), back)])
    for test in tests:
        offset = apply("arith.select", test, offset, constant(type, -1))
    return address - back, (offset,)


def bounds_of(term: Term, depth: int = _DEPTH) -> tuple[Size, Size]:
    """Of a signed integer."""
    if isinstance(term, Coordinate):
        return term.index.bounds
    if (value := constant_value(term)) is not None:
        return int(value), int(value)
    if not (isinstance(term, Apply) and term.name in _BOUNDED and depth):
        return _UNKNOWN
    lows, highs = zip(*(bounds_of(operand, depth - 1) for operand in term.operands), strict=True)
    if term.name in ("arith.minsi", "arith.maxsi"):
        pick = smallest if term.name == "arith.minsi" else largest
        return pick(*lows), pick(*highs)
    if isinstance(term.type, ir.IndexType) and term.name in ("arith.index_cast", "arith.addi"):
        fits = all(abs(x) < 1 << 62 for end in lows + highs for x in limits(end))
        if fits or term.name == "arith.index_cast":
            return sum(lows), sum(highs)
    return _UNKNOWN


def multiple_of(offset: Term) -> int:
    """A number that divides an offset, as they are built here, unless it is negative."""
    match offset:
        case Coordinate():
            return offset.index.alignment
        case Apply(name="arith.addi"):
            return gcd(*map(multiple_of, offset.operands))
        case Apply(name="arith.select", operands=[_, taken, _]):
            return multiple_of(taken)
        case Apply(name="arith.muli", operands=[part, scale]):
            return known_divisor(bounds_of(scale)[0]) * _power_of_two_in(part)
    return 1


def _power_of_two_in(term: Term, depth: int = _DEPTH) -> int:
    """One that divides an integer. Unlike other factors, it survives wrapping around."""
    if (value := constant_value(term)) is not None:
        return gcd(int(value), _MOST_ALIGNED)
    if not (isinstance(term, Apply) and depth):
        return 1
    operands = term.operands[term.name == "arith.select" :]
    powers = (_power_of_two_in(operand, depth - 1) for operand in operands)
    if term.name == "arith.muli":
        return min(prod(powers), _MOST_ALIGNED)
    return min(powers) if term.name.removeprefix("arith.") in _KEEP_LOW_ZEROS else 1


def _known_part(index: Term) -> tuple[Index, Term | None]:
    """An index that is in range, as a known part plus a term that is not negative."""
    low, high = bounds_of(index)
    if low == high:
        return Index.of(low), None
    if isinstance(index, Coordinate):
        return index.index, None
    if isinstance(index, Apply) and index.name == "arith.addi":
        for known, rest in (index.operands, index.operands[::-1]):
            low, high = bounds_of(rest)
            if (
                isinstance(known, Coordinate)
                and is_at_least(low, 0)
                and known.index.is_never_negative
            ):
                return (known.index + low, None) if low == high else (known.index, rest)
    return Index.of(0), index


def _as_term(index: Index, by_data: ByData) -> Term:
    type = ir.IndexType.get()
    known = Index((t for t in index.terms if Index([t]).dims.isdisjoint(by_data)), index.constant)
    parts: list[Term] = [Coordinate(type, (), known)] if known.alignment else []
    for atom, scale in (index - known).terms:
        if isinstance(atom, Dim):
            part = by_data[atom]
        else:
            operand = _as_term(atom.operand, by_data)
            divisor = constant(type, largest(atom.divisor, 1))
            part = apply("arith.floordivsi", operand, divisor)
            if not isinstance(atom, Quotient):
                part = apply("arith.subi", operand, apply("arith.muli", part, divisor))
        parts.append(apply("arith.muli", part, constant(type, scale)))
    return _sum(parts)


def _sum(parts: Sequence[Term]) -> Term:
    return reduce(lambda total, part: apply("arith.addi", total, part), parts)
