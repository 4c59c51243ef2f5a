"""Accumulators in vectors. Each lane folds its own elements, and the lanes meet at the end."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from ....dialects.algebra.index import Dim
from ...kernel_ir.stage import size_of
from ...kernel_ir.terms import Apply, Combiner, Parameter, Reduce, Term
from .function import KernelFunction, Values
from .lanes import Lanes
from .vector_tile import Box, VectorTile, coordinates, gather, piece_types, positions, spread

LONGEST_SUM = 1024
"""About the most terms that an f32 accumulator takes. It would lose much of any further ones."""


def is_float_sum(total: Reduce) -> bool:
    step = total.combiner.results[total.position]
    return total.combiner.reorderable and isinstance(step, Apply) and step.name == "arith.addf"


class Accumulators:
    """Those of a step's folds, over a box. Loops carry them as one flat list of vectors."""

    def __init__(self, function: KernelFunction, totals: Sequence[Reduce], box: Box) -> None:
        self.function, self.box = function, _proper(box)
        self.folds = list(dict.fromkeys(total.siblings[0] for total in totals))

    def start(self, lanes: Lanes) -> Values:
        firsts = (lanes.tile_of(term) for fold in self.folds for term in fold.initial)
        return [piece for first in firsts for piece in self._over(first, self.box).pieces]

    def update(self, carried: Values, lanes: Lanes) -> Values:
        """At the end of a row, the lanes may cover only a corner of the box."""
        updated = []
        for fold, before in zip(self.folds, self._tiles(carried), strict=True):
            corners = [self._window(tile, lanes.box) for tile in before]
            elements = [self._over(lanes.tile_of(term), lanes.box) for term in fold.elements]
            after = self._combine(fold.combiner, corners + elements)
            updated += [self._patched(*pair) for pair in zip(before, after, strict=True)]
        return [piece for tile in updated for piece in tile.pieces]

    def merge(self, carried: Values, more: Values) -> Values:
        triples = zip(self.folds, self._tiles(carried), self._tiles(more), strict=True)
        merged = (x for fold, old, new in triples for x in self._combine(fold.combiner, old + new))
        return [piece for tile in merged for piece in tile.pieces]

    def totals(self, carried: Values, reduced: Sequence[Dim]) -> dict[Term, VectorTile]:
        totals: dict[Term, VectorTile] = {}
        for fold, tiles in zip(self.folds, self._tiles(carried), strict=True):
            for lane in _proper(reduced):
                tiles = self._across(fold.combiner, tiles, lane)
            totals.update(zip(fold.siblings, tiles, strict=True))
        return totals

    def _across(self, combiner: Combiner, tiles: list[VectorTile], lane: Dim) -> list[VectorTile]:
        """Folds one half of the lanes onto the other until one is left. Odd ones out come last."""

        def part(start: int, count: int) -> list[VectorTile]:
            sides = (x._replace(extent=count) if x == lane else x for x in tiles[0].box)
            box = _proper(tuple(sides))
            return [self._window(tile, box, {lane: start}) for tile in tiles]

        odd = []
        while lane.extent > 1:
            half = lane.extent // 2
            odd += [part(2 * half, 1)] if lane.extent % 2 else []
            tiles = self._combine(combiner, part(0, half) + part(half, half))
            lane = lane._replace(extent=half)
        for extra in odd:
            tiles = self._combine(combiner, tiles + extra)
        return tiles

    def _combine(self, combiner: Combiner, arguments: Sequence[VectorTile]) -> list[VectorTile]:
        box = arguments[0].box
        given: dict[Term, VectorTile] = {
            Parameter(x.element, (), n): x for n, x in enumerate(arguments)
        }
        lanes = Lanes(self.function, {}, box, given)
        return [self._over(lanes.tile_of(result), box) for result in combiner.results]

    def _tiles(self, carried: Values) -> list[list[VectorTile]]:
        pieces, count = iter(carried), len(piece_types(self.box, self.function.builder.i1))
        return [
            [VectorTile(self.box, list(islice(pieces, count))) for _ in fold.initial]
            for fold in self.folds
        ]

    def _over(self, tile: VectorTile, box: Box) -> VectorTile:
        return spread(self.function, tile, box)

    def _window(
        self, tile: VectorTile, box: Box, starts: dict[Dim, int] | None = None
    ) -> VectorTile:
        """A smaller box's elements. A lane is known by its position, whatever its extent."""
        if box == tile.box:
            return tile
        along = {lane.position: steps for lane, steps in coordinates(box).items()}
        points = {x: along.get(x.position, 0) + (starts or {}).get(x, 0) for x in tile.box}
        return gather(self.function, tile.pieces, positions(tile.box, points, size_of(box)), box)

    def _patched(self, whole: VectorTile, corner: VectorTile) -> VectorTile:
        if corner.box == whole.box:
            return corner
        along = {lane.position: steps for lane, steps in coordinates(whole.box).items()}
        extents, count = {lane.position: lane.extent for lane in corner.box}, size_of(whole.box)
        inside = np.all([steps < extents.get(at, 1) for at, steps in along.items()], axis=0)
        places = positions(corner.box, {lane: along[lane.position] for lane in corner.box}, count)
        indices = np.where(inside, count + places, np.arange(count))
        return gather(self.function, whole.pieces + corner.pieces, indices, whole.box)


def _proper(box: Sequence[Dim]) -> Box:
    return tuple(lane for lane in box if lane.extent > 1)
