"""Writing tensors into others, which at static offsets is a concat.

A chain of inserts is collected first and cut up once: along the first axis at every patch's edges,
then each slab along the next axis, until a box shows one patch or none. Patches that tile their
destination so become its pieces, and a pad becomes a concat around a concat.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from ....dialects.algebra.index import Index
from ....dialects.algebra.index_map import IndexMap, dims_of
from ....dialects.algebra.size import (
    Size,
    is_at_least,
    is_long,
    is_symbolic,
    largest,
    smallest,
    sort_key,
)
from .concats import concat
from .generics import elementwise, extract, read
from .nodes import ScalarNode, TensorNode, replaced
from .scalars import arith, is_below, known, known_size, literal, loop
from .views import is_inside, reshape, view, window


class _Span(NamedTuple):
    start: Size
    stop: Size

    def holds(self, other: "_Span") -> bool:
        return is_at_least(other.start, self.start) and is_at_least(self.stop, other.stop)

    def clamp(self, place: Size) -> Size:
        return smallest(largest(place, self.start), self.stop)


class _Patch(NamedTuple):
    tensor: TensorNode
    starts: Sequence[Size]

    def span(self, axis: int) -> _Span:
        return _Span(self.starts[axis], self.starts[axis] + self.tensor.shape[axis])

    def covers(self, box: Sequence[_Span]) -> bool:
        return all(self.span(axis).holds(span) for axis, span in enumerate(box))


class Canvas:
    """A tensor and the inserts into it so far. What falls outside it is dropped."""

    def __init__(self, base: TensorNode) -> None:
        self.shape, self._has_sizes = base.shape, False
        self._reset(base)

    def insert(
        self, piece: TensorNode, offsets: Sequence[ScalarNode], strides: Sequence[ScalarNode]
    ) -> None:
        starts = [size for size in map(known_size, offsets) if size is not None]
        steps = [number for number in map(known, strides) if number is not None]
        if len(starts) == len(steps) == len(self.shape):
            self.place(piece, starts, steps)
        elif 0 not in piece.shape:
            self._reset(_select(self.finish(), piece, offsets, strides))

    def place(self, piece: TensorNode, starts: Sequence[Size], steps: Sequence[int] = ()) -> None:
        """An insert at offsets that no data decides."""
        strided = [
            axis for axis, step in enumerate(steps) if step != 1 and is_long(piece.shape[axis])
        ]
        if 0 in piece.shape:
            return
        if not strided and piece.shape == self.shape and set(starts) <= {0}:
            self._reset(piece)
        elif not strided and self._can_cut_at(_Patch(piece, starts)):
            self._patches.append(_Patch(piece, starts))
        elif strided and self._can_fold(piece, starts, steps, strided[0]):
            self._interleave(piece, starts, steps, strided[0])
        else:
            scalars = ([*map(literal, each)] for each in (starts, steps or [1] * len(starts)))
            self._reset(_select(self.finish(), piece, *scalars))

    def finish(self) -> TensorNode:
        if 0 in self.shape or len(self._patches) == 1:
            return self._patches[0].tensor
        return _cut(self._patches, [_Span(0, extent) for extent in self.shape], 0)

    def _can_cut_at(self, patch: _Patch) -> bool:
        """Whether the edges of all patches come in the same order at every size."""
        for axis, extent in enumerate(self.shape):
            if any(map(is_symbolic, (extent, *patch.span(axis)))) or self._has_sizes:
                self._has_sizes = True
                edges = _in_order(x for each in (*self._patches, patch) for x in each.span(axis))
                if not all(map(is_at_least, edges[1:], edges)):
                    return False
        return True

    def _can_fold(
        self, piece: TensorNode, starts: Sequence[Size], steps: Sequence[int], axis: int
    ) -> bool:
        is_static = not any(map(is_symbolic, (starts[axis], piece.shape[axis], self.shape[axis])))
        places = IndexMap.slice(piece.shape, starts, steps).results
        return is_static and is_inside(places, self.shape)

    def _reset(self, base: TensorNode) -> None:
        self._patches = [_Patch(base, [0] * len(self.shape))]

    def _interleave(
        self, piece: TensorNode, starts: Sequence[int], steps: Sequence[int], axis: int
    ) -> None:
        """Folds the axis into rows as long as the step, of which the piece is one column."""
        start, step, rows = starts[axis], steps[axis], piece.shape[axis]
        if step <= 0:
            point = IndexMap.identity(piece.shape).results
            flipped = IndexMap(piece.shape, replaced(point, axis, rows - 1 - point[axis]))
            starts = replaced(starts, axis, start + step * (rows - 1))
            return self.place(view(piece, flipped), starts, replaced(steps, axis, -step or 1))

        column, extent = start % step, self.shape[axis]
        first = start - column
        folded = IndexMap.identity(replaced(self.shape, axis, rows, step))
        row, place = folded.results[axis : axis + 2]
        # The last row may reach past the end. It wraps around there, and is cut off below.
        position = (row * step + place + first) % extent
        coordinates = (*folded.results[:axis], position, *folded.results[axis + 2 :])
        self._reset(base := self.finish())
        grid = Canvas(view(base, IndexMap(folded.shape, coordinates)))
        grid.place(
            reshape(piece, replaced(piece.shape, axis, rows, 1)),
            replaced(starts, axis, 0, column),
            replaced(steps, axis, 1, 1),
        )
        unfolded = reshape(grid.finish(), replaced(self.shape, axis, rows * step))
        self.place(unfolded, replaced([0] * len(starts), axis, first))


def _in_order(edges: Iterable[Size]) -> list[Size]:
    return sorted(set(edges), key=sort_key)


def _cut(patches: Sequence[_Patch], box: Sequence[_Span], axis: int) -> TensorNode:
    """The patches, of which later ones lie on top, all span the box on the axes before `axis`."""
    bottom = max(number for number, patch in enumerate(patches) if patch.covers(box))
    patches = patches[bottom:]
    if len(patches) == 1:
        tensor, starts = patches[0]
        corner = [span.start - start for span, start in zip(box, starts, strict=True)]
        return window(tensor, corner, [stop - start for start, stop in box])

    spans = [_Span(*map(box[axis].clamp, patch.span(axis))) for patch in patches]
    cuts = _in_order(edge for span in (box[axis], *spans) for edge in span)
    places = {edge: place for place, edge in enumerate(cuts)}
    slabs: list[list[_Patch]] = [[] for _ in cuts[1:]]
    for patch, span in zip(patches, spans, strict=True):
        hides = patch.covers(replaced(box, axis, span))
        for slab in slabs[places[span.start] : places[span.stop]]:
            slab[0 if hides else len(slab) :] = [patch]

    pieces = []
    for slab, group in groupby(range(len(slabs)), slabs.__getitem__):
        numbers = list(group)
        span = _Span(cuts[numbers[0]], cuts[numbers[-1] + 1])
        pieces.append(_cut(slab, replaced(box, axis, span), axis + 1))
    return concat(axis, pieces)


def _select(
    base: TensorNode,
    piece: TensorNode,
    offsets: Sequence[ScalarNode],
    strides: Sequence[ScalarNode],
) -> TensorNode:
    """An insert at any offsets: each element finds out whether it lies in the piece."""
    dims = dims_of(base.shape)
    indices, conditions = [], []
    for dim, offset, stride, extent in zip(dims, offsets, strides, piece.shape, strict=True):
        distance = arith("subi", loop(dim), offset)
        indices.append(arith("divsi", distance, stride))
        conditions.append(is_below(indices[-1], extent))
        if known(stride) != 1:
            conditions.append(is_below(arith("remsi", distance, stride), 1))
    old, value = read(base, [Index.of(dim) for dim in dims]), extract(piece, indices)
    for condition in conditions:
        value = arith("select", condition, value, old)
    return elementwise(base.shape, value)
