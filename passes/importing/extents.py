"""What ops need of the extents of their tensors, where those are symbolic.

Each need becomes a requirement on the program's symbols, which may redefine them. So a size that
was worked out earlier goes through `current` before it is compared. Static extents are left to the
caller, which reports in its own terms what does not fit.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from math import prod

from ...dialects.algebra.index_map import Shape
from ...dialects.algebra.size import Size, common_divisor, is_at_least, is_symbolic
from ...dialects.algebra.symbols import Contradiction
from ...dialects.support.sizes import current_symbols


@dataclass(frozen=True)
class Span:
    """A range that can hold sizes: so many places, a positive step apart."""

    start: Size
    count: Size
    step: Size = 1

    @staticmethod
    def of(places: "Span | range") -> "Span":
        if isinstance(places, range):
            return Span(places.start, len(places), places.step)
        return Span(*current((places.start, places.count, places.step)))

    @property
    def end(self) -> Size:
        """One past its last place."""
        return self.start + (self.count - 1) * self.step + 1


def any_symbolic(*shapes: Iterable[Size]) -> bool:
    return any(is_symbolic(size) for shape in shapes for size in shape)


def current(sizes: Iterable[Size]) -> Shape:
    return tuple(current_symbols().current(n) if is_symbolic(n) else n for n in sizes)


def require_equal(first: Size, second: Size, where: str) -> None:
    if first != second and any_symbolic([first, second]):
        current_symbols().require_equal(first, second, f"{first} equals {second}, {where}")


def require_at_least(size: Size, limit: Size, why: str) -> None:
    if any_symbolic([size, limit]):
        current_symbols().require_at_least(size, limit, f"{size} is at least {limit}, {why}")


def require_alike(shapes: Sequence[Shape], where: str) -> None:
    for shape in shapes[1:]:
        for first, second in zip(shapes[0], shape, strict=False):
            require_equal(first, second, where)


def require_as_many(source: Shape, shape: Shape) -> None:
    """A factor that both have is left out, so that the rest can define a symbol."""
    counts = prod(source), prod(shape)
    if counts[0] != counts[1] and any_symbolic(counts):
        unit = common_divisor(*counts)
        require_equal(counts[0] // unit, counts[1] // unit, f"to reshape {source} to {shape}")


def require_broadcast(extent: Size, to: Size) -> None:
    """A symbolic extent is repeated only if it can never be more than 1."""
    if extent != to:
        is_repeated = is_at_least(1, extent)
        require_equal(extent, 1 if is_repeated else to, "since the two are broadcast together")


def common_shape(shapes: Iterable[Shape]) -> Shape:
    """By NumPy's rules of broadcasting. Raises Contradiction, which is a ValueError."""
    common: list[Size] = []
    for extents in zip_longest(*map(reversed, map(current, shapes)), fillvalue=1):
        extent, *others = {n for n in extents if not is_symbolic(n)} - {1} or {1}
        if others:
            raise Contradiction(
                f"the extents {extent} and {others[0]} cannot be broadcast together"
            )
        if extent == 1:
            extent = max(extents, key=lambda n: (not is_at_least(1, n), n != 1, -len(str(n))))
        for other in extents:
            require_broadcast(*current((other, extent)))
        common.insert(0, extent)
    return current(common)
