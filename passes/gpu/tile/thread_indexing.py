"""What one thread sees of a stage: where its registers lie, and when it may touch them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from math import prod

import numpy as np

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import Shape, dims_of
from ....dialects.algebra.size import ceil_div, hint
from ....dialects.algebra.tile_layout import Axis, TileLayout
from ....dialects.tile.routes import Strides
from ...kernel_ir.terms import simplest_guards
from .vectors import (
    Array,
    Guards,
    Places,
    Points,
    Requests,
    Vector,
    count_requests,
    count_wavefronts,
    displaced,
    find_vectors,
)

_SAMPLES = 4


@lru_cache(maxsize=32)
def thread_indexing(space: Shape, tile: Shape, threads: int) -> ThreadIndexing:
    """Tiling, prediction and code generation ask the same questions, so they share the answers."""
    return ThreadIndexing(space, tile, threads)


class ThreadIndexing:
    def __init__(self, space: Shape, tile: Shape, threads: int) -> None:
        self.dims, self.tile = dims_of(space), tile
        self.tile_numbers = dims_of(map(ceil_div, space, tile))
        self.usual_space = tuple(max(hint(extent), 1) for extent in space)
        self.usual_counts = tuple(map(ceil_div, self.usual_space, tile))
        """The extents at the hints, and how many tiles lie along each."""
        self.thread = Dim(len(space), threads)
        self.step_dims = [Dim(-3 - position, size) for position, size in enumerate(tile)]
        """An element's coordinates in its tile."""
        self.corner = {
            dim: Index.of(number) * size
            for dim, number, size in zip(self.dims, self.tile_numbers, tile, strict=True)
        }
        self.steps = cache(self._steps)
        self.within_tile = cache(self._within_tile)
        self.places = cache(self._places)
        self.points = cache(self._points)
        self.ignored = cache(self._ignored_by)
        self.access = cache(self._access)
        self.store = cache(self._store)
        self._edges = cache(self._edges_of)

    def _places(self, layout: TileLayout) -> dict[int, dict[Axis, Index]]:
        return layout.places(self.thread)

    def slots(self, count: int) -> Dim:
        """A variable for so many jobs, which the threads take in turns. The last may not exist."""
        threads = self.thread.extent
        return Dim(self.thread.position + 1, -(-count // threads) * threads)

    def _steps(self, layout: TileLayout) -> dict[int, dict[Dim, Index]]:
        return {
            register: dict(zip(self.step_dims, layout.coordinates(place), strict=True))
            for register, place in self.places(layout).items()
        }

    def _points(self, layout: TileLayout) -> dict[int, dict[Dim, Index]]:
        """For each register, its element's coordinates in the whole space."""
        return {
            register: {
                d: self.corner[d] + x for d, x in zip(self.dims, steps.values(), strict=True)
            }
            for register, steps in self.steps(layout).items()
        }

    def _within_tile(self, index: Index) -> tuple[Index, Index] | None:
        """As what the tile's numbers and the sizes give plus what `step_dims` do, if it is that."""
        moved, steps = self._from_corner(index), set(self.step_dims)
        terms = (term for term in moved.terms if steps.isdisjoint(Index([term]).dims))
        corner = Index(terms, displaced(moved)[0].constant)
        offset = moved - corner
        return (corner, offset) if offset.dims <= steps and not offset.sizes else None

    def _from_corner(self, index: Index) -> Index:
        pairs = zip(self.dims, self.step_dims, strict=True)
        return index.substitute({dim: self.corner[dim] + Index.of(step) for dim, step in pairs})

    def within_space(self, layout: TileLayout, register: int, dims: Collection[Dim]) -> list[Index]:
        """The conditions under which a register's coordinates along some dimensions are real."""
        edges = self._edges(layout, register).items()
        return [condition for first, both in edges if first in dims for condition in both]

    def _edges_of(self, layout: TileLayout, register: int) -> dict[Dim, Guards]:
        """By each axis's first dimension, the only one that can be cut short.

        Counting in elements of the whole axis gives all of a vector the same condition.
        """
        edges = {}
        for axis, distance in self.places(layout)[register].items():
            size, total = layout.extent(axis), prod(self.dims[dim].extent for dim in axis)
            passed = Index.of(self.tile_numbers[axis[0]]) * size
            edges[self.dims[axis[0]]] = simplest_guards(
                [size - 1 - distance, total - 1 - passed - distance]
            )
        return edges

    def _access(
        self, layout: TileLayout, register: int, address: Index, guards: Guards
    ) -> tuple[Index, Guards]:
        """One register's address, and when it may be touched."""
        point = self.points(layout)[register]
        dims = address.dims.union(*(guard.dims for guard in guards))
        conditions = [guard.substitute(point) for guard in guards]
        conditions += self.within_space(layout, register, dims)
        return address.substitute(point), simplest_guards(conditions)

    def loaded(self, layout: TileLayout, address: Index, guards: Guards) -> Places:
        return {r: self.access(layout, r, address, guards) for r in self.places(layout)}

    def _store(self, layout: TileLayout, register: int, address: Index) -> tuple[Index, Guards]:
        """As `access`. Of the registers that hold the same element, only the first writes it."""
        at, conditions = self.access(layout, register, address, ())
        return at, simplest_guards(
            [*conditions, *self.first_copy(layout, register, self.ignored(address))]
        )

    def staged(
        self, layout: TileLayout, route: Strides, element_bytes: int, writing: bool
    ) -> list[Vector[Guards]]:
        """One side's accesses to shared memory. Padding has no address, so it is masked."""
        ignored = [dim for dim, stride in enumerate(route.strides) if not stride]
        accesses = {}
        for register, place in self.places(layout).items():
            conditions = [layout.extent(axis) - 1 - distance for axis, distance in place.items()]
            conditions += self.first_copy(layout, register, ignored) if writing else []
            offset = route.offset(layout.coordinates(place), element_bytes)
            accesses[register] = offset, simplest_guards(conditions)
        return find_vectors(accesses, element_bytes)

    def requests(self, vectors: Sequence[Vector[Guards]], element_bytes: int) -> Requests:
        """A block's. It is the mean over a few tiles, which may be aligned differently."""
        return count_requests(vectors, element_bytes, *self._sample(self.thread))

    def sectors(self, vectors: Sequence[Vector[Guards]], element_bytes: int) -> tuple[float, float]:
        """The fewest sectors that a block's requests could touch, and those that they do."""
        requests = self.requests(vectors, element_bytes)
        return requests.fewest, requests.touched

    def conflicts(
        self, vectors: Sequence[Vector[Guards]], element_bytes: int, lanes: Dim | None = None
    ) -> float:
        """A block's, if the vectors are in shared memory."""
        return count_wavefronts(vectors, element_bytes, *self._sample(lanes or self.thread))[1]

    def _sample(self, lanes: Dim) -> tuple[Points, Array]:
        samples = np.arange(_SAMPLES)[:, None]
        values = {}
        for number, count in zip(self.tile_numbers, self.usual_counts, strict=True):
            values[number] = (samples * (2 * number.position + 1) + count // 3) % count
            if lanes != self.thread:
                values[number][-1] = count - 1  # Spans have other lengths in the last tile.
        values[lanes] = np.arange(lanes.extent)[None]
        points = Points(values)
        return points, np.full(points.shape[0], 1 / points.shape[0])

    def first_copy(self, layout: TileLayout, register: int, ignored: Sequence[int]) -> list[Index]:
        """The conditions under which a register is at 0 along some dimensions, and no replica."""
        coordinates = layout.coordinates(self.places(layout)[register])
        return [
            x * -1 for x in (*(coordinates[dim] for dim in ignored), layout.replica(self.thread))
        ]

    def _ignored_by(self, address: Index) -> list[int]:
        """The dimensions along which an address does not change within a tile."""
        varying = self._from_corner(address).dims
        return [position for position, step in enumerate(self.step_dims) if step not in varying]
