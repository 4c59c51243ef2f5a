"""Index maps: for each point of a box, the coordinates of an element of some tensor.

Every change of view is one, read from the result to the source. A transpose of a 3x5 source is
(d0, d1) -> (d1, d0) on a 5x3 box; flattening that is (d0) -> (d0 mod 3, d0 floordiv 3).
Shapes list their slowest dimension first.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod

from .index import Dim, Index
from .size import Size, is_at_least, is_symbolic

Shape = tuple[Size, ...]


def pitch_of(extent: Size) -> Size:
    """What a dimension multiplies slower strides by. Nothing steps over an empty one."""
    return extent if is_symbolic(extent) else max(extent, 1)


def dims_of(shape: Iterable[Size]) -> tuple[Dim, ...]:
    return _dims_of(tuple(shape))


@lru_cache(maxsize=1 << 12)
def _dims_of(shape: Shape) -> tuple[Dim, ...]:
    return tuple(Dim(position, extent) for position, extent in enumerate(shape))


def pieces_reached(along: Index, starts: Sequence[Size]) -> range:
    """The pieces that a coordinate may lie in, given where each starts and where the last ends."""
    (low, high), inner = along.bounds, starts[1:-1]
    first = bisect_left(inner, True, key=lambda start: not is_at_least(low, start))
    return range(first, bisect_left(inner, True, first, key=lambda x: is_at_least(x, high + 1)) + 1)


def linearize(coordinates: Sequence[Index], shape: Sequence[Size]) -> Index:
    """The row-major position of a point."""
    return Index.sum((index, prod(shape[axis + 1 :])) for axis, index in enumerate(coordinates))


def delinearize(position: Index, shape: Sequence[Size]) -> tuple[Index, ...]:
    """The point at a row-major position. Past the end, the first coordinate overflows."""
    coordinates = []
    for extent in reversed(shape[1:]):
        coordinates.append(position % pitch_of(extent))
        position //= pitch_of(extent)
    return (position, *reversed(coordinates)) if shape else ()


@dataclass(frozen=True)
class IndexMap:
    shape: Shape
    results: tuple[Index, ...]

    @staticmethod
    def identity(shape: Sequence[Size]) -> IndexMap:
        return _broadcast(tuple(shape), range(len(shape)))

    @staticmethod
    def broadcast(shape: Sequence[Size], kept: Iterable[int]) -> IndexMap:
        """Dimension i of the source is dimension kept[i] of the result."""
        return _broadcast(tuple(shape), tuple(kept))

    @staticmethod
    def transpose(source: Sequence[Size], permutation: Sequence[int]) -> IndexMap:
        """As numpy.transpose: dimension i of the result is permutation[i] of the source."""
        shape = [source[axis] for axis in permutation]
        return IndexMap.broadcast(shape, (permutation.index(axis) for axis in range(len(source))))

    @staticmethod
    def reshape(source: Sequence[Size], shape: Sequence[Size]) -> IndexMap:
        return _reshape(tuple(source), tuple(shape))

    @staticmethod
    def slice(shape: Sequence[Size], starts: Sequence[Size], steps: Sequence[int]) -> IndexMap:
        """Element i of a dimension is start + step * i. A negative step reverses."""
        spans = zip(dims_of(shape), starts, steps, strict=True)
        return IndexMap(tuple(shape), tuple(Index.of(d) * step + start for d, start, step in spans))

    @property
    def dims(self) -> tuple[Dim, ...]:
        return dims_of(self.shape)

    @property
    def sizes(self) -> frozenset[Size]:
        """The symbolic ones in its results."""
        return frozenset[Size]().union(*(index.sizes for index in self.results))

    def __call__(self, point: Sequence[Index]) -> tuple[Index, ...]:
        return _at(self, tuple(point))

    def then(self, inner: IndexMap) -> IndexMap:
        """The one map that does the work of a view (this) of a view (`inner`)."""
        return IndexMap(self.shape, inner(self.results))

    def is_identity_on(self, source: Sequence[Size]) -> bool:
        return self == IndexMap.identity(source)


# A model's layers ask for the same few maps again and again.


@lru_cache(maxsize=1 << 12)
def _broadcast(shape: Shape, kept: Sequence[int]) -> IndexMap:
    return IndexMap(shape, tuple(Index.of(dims_of(shape)[axis]) for axis in kept))


@lru_cache(maxsize=1 << 12)
def _reshape(source: Shape, shape: Shape) -> IndexMap:
    position = linearize(IndexMap.identity(shape).results, shape)
    return IndexMap(shape, delinearize(position, source))


@lru_cache(maxsize=1 << 13)
def _at(index_map: IndexMap, point: tuple[Index, ...]) -> tuple[Index, ...]:
    values = dict(zip(index_map.dims, point, strict=True))
    return tuple(result.substitute(values) for result in index_map.results)
