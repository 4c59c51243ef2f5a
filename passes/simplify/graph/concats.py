"""Concats, and the ones that are views in disguise.

If all pieces are views of one tensor, a few maps for the whole are guessed, simplest first. A
guess is taken only if, narrowed to each piece, it simplifies to that piece's own map. For
concat(x[3:8], x[0:3]) the guess (d + 3) mod 8 is d + 3 while d < 5, and d - 5 from there on.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise, takewhile

import numpy as np

from ....dialects.algebra.index import Index
from ....dialects.algebra.index_map import IndexMap
from ....dialects.algebra.size import Size, hint, is_at_least, is_long
from .nodes import Concat, Constant, TensorNode, View, replaced
from .views import constant, splat, view, zeros

# Each irregular jump between pieces costs a division at every element.
_MAX_JUMPS = 8

Point = tuple[Index, ...]


def concat(axis: int, pieces: Sequence[TensorNode]) -> TensorNode:
    kept: list[TensorNode] = []
    for uniform, group in groupby((p for p in pieces if 0 not in p.shape), lambda p: p.uniform):
        run = tuple(group)
        kept += [splat(Concat(axis, run).shape, uniform)] if uniform else run
    if len(kept) == 1:
        return kept[0]
    if not kept:
        return zeros(Concat(axis, tuple(pieces)).shape, pieces[0].element)
    whole = Concat(axis, tuple(kept))
    if merged := _as_view(whole):
        return merged
    arrays = [piece.array for piece in kept if isinstance(piece, Constant)]
    if len(arrays) == len(kept):
        return constant(np.concatenate(arrays, axis), whole.element)
    return whole


def _as_view(whole: Concat) -> TensorNode | None:
    sources = [piece.source if isinstance(piece, View) else piece for piece in whole.pieces]
    if any(source is not sources[0] for source in sources):
        return None
    maps = [p.map if isinstance(p, View) else IndexMap.identity(p.shape) for p in whole.pieces]
    for results in _guesses(whole, maps):
        guess = IndexMap(whole.shape, results)
        pieces = zip(maps, whole.starts, strict=False)
        if all(_narrow(guess, whole.axis, own, start) == own.results for own, start in pieces):
            views = (piece for piece in whole.pieces if isinstance(piece, View))
            return view(sources[0], guess, tuple(at for each in views for at in each.locations))
    return None


def _narrow(whole: IndexMap, axis: int, piece: IndexMap, start: Size) -> Point:
    point = IndexMap.identity(piece.shape).results
    return whole(replaced(point, axis, point[axis] + start))


def _guesses(whole: Concat, maps: Sequence[IndexMap]) -> Iterator[Point]:
    axis, starts, total = whole.axis, whole.starts, whole.starts[-1]
    point = IndexMap.identity(whole.shape).results
    along = point[axis]
    widest = max(range(len(maps)), key=lambda number: hint(maps[number].shape[axis]))
    width, origin = maps[widest].shape[axis], starts[widest]
    step = _difference(maps[1].results, maps[0].results)

    def line(position: Index) -> Point:
        """The widest piece, continued both ways. Pieces of width 1 have no slope of their own."""
        continued = maps[widest](replaced(point, axis, position - origin))
        return continued if is_long(width) else _advance(continued, step, position)

    straight = IndexMap(whole.shape, line(along))
    yield straight.results

    offsets = [
        _difference(own.results, _narrow(straight, axis, own, start))
        for own, start in zip(maps, starts, strict=False)
    ]
    jumps = {
        start: [new - old for new, old in zip(after, before, strict=True)]
        for start, (before, after) in zip(starts[1:], pairwise(offsets), strict=False)
        if before != after
    }
    if len(jumps) == 1:  # A roll.
        [seam] = jumps
        yield line((along - seam) % total - (origin - seam) % total + origin)

    if is_at_least(width, 1) or total % width == 0:  # Only an empty whole may be divided by 0.
        yield _on_a_grid(maps, replaced(point, axis, along % width), along // width)

    if len(jumps) <= _MAX_JUMPS:
        results = _advance(straight.results, offsets[0], Index.of(1))
        for start, jump in jumps.items():
            results = _advance(results, jump, (along + total - start) // total)
        yield results


def _on_a_grid(maps: Sequence[IndexMap], within: Point, number: Index) -> Point:
    """For equal pieces whose corners are evenly spaced, as the phases of an image are."""
    results, corners = maps[0](within), [x.results for x in maps]
    while len(corners) > 1:
        steps = [_difference(after, before) for before, after in pairwise(corners)]
        run = 1 + len(list(takewhile(steps[0].__eq__, steps)))
        results = _advance(results, steps[0], number % run if run < len(corners) else number)
        corners, number = corners[::run], number // run
    return results


def _difference(left: Point, right: Point) -> list[Size]:
    return [a.constant - b.constant for a, b in zip(left, right, strict=True)]


def _advance(point: Point, step: Sequence[Size], times: Index) -> Point:
    return tuple(index + times * scale for index, scale in zip(point, step, strict=True))
