"""How elements compare, and their positions along an axis, which break ties."""

from collections.abc import Callable

from ....dialects.algebra.size import (
    is_at_least,
)
from ....dialects.support.elements import integer
from ....dialects.support.mlir import ir
from ...arithmetic.scalar import Scalar
from .building import (
    Point,
    Terms,
    at,
    pointwise,
)

Precedes = Callable[[Terms, Terms], Scalar]
"""Whether the first elements, one of each tensor, must go before the second."""
Key = Callable[[Scalar], Scalar]
"""From an element of the first tensor to a signed integer, if those alone decide the order."""


def interleaved(left: Terms, right: Terms) -> Terms:
    """The order in which a comparator's region takes them."""
    return [term for pair in zip(left, right, strict=True) for term in pair]


def with_nans_largest(precedes: Precedes) -> Precedes:
    """A bare < or > on the first tensor's floats is no order, and could lose elements."""

    def ordered(left: Terms, right: Terms) -> Scalar:
        nans = [side[0].compare("uno", side[0]) for side in (left, right)]
        sides = (
            [key.where(nans[0] | nans[1], key.constant(0).where(nan, 1)), *rest]
            for (key, *rest), nan in zip((left, right), nans, strict=True)
        )
        return precedes(*sides)

    return ordered


def positions(shape: tuple[int, ...], axis: int) -> ir.Value:
    """Each element's place along the axis, in a form that `position_at` reads."""
    return pointwise(shape, lambda point: [as_position(point[axis], shape[axis])])[0]


def position_at(tensor: ir.Value, point: Point) -> Scalar:
    return at(tensor, point).apply("arith.index_cast", to=ir.IndexType.get())


def as_position(place: Scalar, extent: int) -> Scalar:
    return place.apply(
        "arith.index_cast", to=integer(32 if is_at_least((1 << 30) - 1, extent) else 64)
    )


def stably(precedes: Precedes) -> Precedes:
    """For elements that end with their position, which breaks ties."""

    def is_before(left: Terms, right: Terms) -> Scalar:
        (*a, i), (*b, j) = left, right
        ahead, behind = precedes(a, b), precedes(b, a)
        return ahead.where(ahead.compare("eq", behind), i.compare("slt", j))

    return is_before


def by_position_too(precedes: Precedes, extent: int) -> Precedes:
    """As `stably`, and an element whose position is past the end goes before none."""

    def is_before(left: Terms, right: Terms) -> Scalar:
        wins = stably(precedes)(left, right)
        return left[-1].compare("slt", extent) & (wins | right[-1].compare("sge", extent))

    return is_before
