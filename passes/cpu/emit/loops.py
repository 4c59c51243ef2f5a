"""The loop nest of one step over one tile.

The outer loops cut the tile into chunks of about a kilobyte, and the inner ones cut a chunk into
boxes of lanes. With each chunk, a part of the next tile is prefetched and streaming stores are sent
on their way, so that memory is kept busy in both directions while the vector units work.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import gcd, prod

import numpy as np

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import delinearize, linearize
from ....dialects.algebra.size import Size, is_symbolic
from ....dialects.support.elements import element_bytes
from ....dialects.support.mlir import ir
from ....dialects.support.ops import types_of
from ...kernel_ir.accesses import Access, Tile, accesses_of
from ...kernel_ir.stage import Stage, Store
from ...kernel_ir.terms import BufferRef, Term
from ..schedule.cost import instructions_of, leading_access, usual_guards
from ..schedule.tiles import even_size
from .axes import LoopAxis, axes_of, choose_lanes, in_order
from .folds import LONGEST_SUM, Accumulators, is_float_sum
from .function import KernelFunction, Values
from .lane_split import split
from .lanes import Lanes
from .loop_split import LoopSplit, Part, keeps_alignment, nest
from .streams import SHORTEST_RUN_BYTES, stream
from .transfers import pointer_to
from .vector_tile import VectorTile

Parts = Mapping[LoopAxis, Part]
Hook = Callable[[Index, int], None]
"""Takes a chunk's number, and how many there are."""

_CHUNK_BYTES = 1024
_MANY_LOADS, _MOST_JUMPS = 48, 2
_MOST_UNROLLED, _UNROLLED_INSTRUCTIONS = 4, 160
"""A short innermost loop is unrolled, which also settles its guards."""
_MOST_REPEATED_TERMS = 4000
"""Past this, the pieces of a concat share their boxes and are told apart by tests."""


@dataclass(frozen=True)
class Walk:
    """How a step goes through a tile."""

    corner: Mapping[Dim, Index]
    """Of the tile, under each dimension and under the variable for its origin."""
    sizes: Tile
    is_in_place: bool
    streams: bool
    on_chunk: Hook | None = None


@dataclass(frozen=True)
class _Outlet:
    """A streaming store, which leaves through a buffer that holds one chunk."""

    buffer: BufferRef
    axes: list[LoopAxis]
    """Slowest first."""
    run: list[LoopAxis]
    """The last of them, along which memory is contiguous."""

    def run_length(self, chunk: Parts) -> int:
        """In elements. A row's last chunk may be shorter than the others."""
        return prod(chunk[axis].size for axis in self.run)


class StepLoops:
    def __init__(self, function: KernelFunction, step: Stage, walk: Walk) -> None:
        self.function, self.step, self.walk = function, step, walk
        self.axes = axes_of(step, walk.sizes)
        self.lanes = choose_lanes(step, self.axes, function.cpu)
        self.variables = {axis: function.lane(count) for axis, count in self.lanes.items()}
        written = {store.buffer for store in step.stores}
        self.is_exact = walk.is_in_place or any(load.buffer in written for load in step.loads)
        accesses = accesses_of(step)
        self.cuts = {axis: self._places_along(axis) for axis in self.axes}
        self.chunk = self._chunk(leading_access(step, accesses))
        streamed = zip(step.stores if walk.streams else (), accesses, strict=False)
        self.outlets = {s: outlet for s, access in streamed if (outlet := self._outlet(s, access))}
        self.unrolled, self.usual_guards = self._affordable_copies(), usual_guards(step)
        self.sums_by_chunk = self._has_long_sums()
        if not (self.outlets or walk.on_chunk or self.sums_by_chunk):  # Chunks have no purpose.
            self.chunk |= {a: a.extent for a in self.axes if a.is_reduced or not step.reduced}

    def emit(self) -> None:
        parallel = [axis for axis in self.axes if not axis.is_reduced]
        body = self._fold if self.step.reduced else self._map
        self._chunks(parallel, {}, lambda chunk, _: body(chunk))

    def _affordable_copies(self) -> int:
        """Of the innermost loop's body."""
        cost = sum(instructions_of(term, self.function.cpu) for term in self.step.terms)
        affordable = _UNROLLED_INSTRUCTIONS / max(1, cost * prod(self.lanes.values()))
        return min(_MOST_UNROLLED, int(affordable))

    def _has_long_sums(self) -> bool:
        """Whether a lane would add so many floats that each chunk had better start from 0."""
        terms = prod(a.extent // self.lanes.get(a, 1) for a in self.axes if a.is_reduced)
        may_regroup = any(map(is_float_sum, self.step.reductions)) and not self.step.is_sequential
        return may_regroup and terms > LONGEST_SUM // 4

    def _chunk(self, leader: Access) -> dict[LoopAxis, int]:
        """Whole boxes. A fold has one box of rows at a time, since registers hold their totals."""
        chunk = {axis: self.lanes.get(axis, 1) for axis in self.axes}
        room = _CHUNK_BYTES // leader.element_bytes
        for axis in (a for a in reversed(self.axes) if a.is_reduced == bool(self.step.reduced)):
            size = max(1, room // chunk[axis]) * chunk[axis]
            fewest = 2 if axis == self.axes[-1] else 1  # A long row's one seam costs it little.
            has_pieces = not axis.is_reduced and len(self.cuts[axis]) >= fewest
            if (axis.extent > 2 * size and not has_pieces) or not room:
                return chunk | {axis: min(axis.extent, even_size(axis.extent, size, chunk[axis]))}
            chunk[axis], room = axis.extent, room // axis.extent
        return chunk

    def _outlet(self, store: Store, access: Access) -> _Outlet | None:
        axes = [axis for axis in in_order(self.axes, access) if axis.dim in access.dims]
        divided = {dim for division in access.address.divisions() for dim in division.operand.dims}
        run, length = list[LoopAxis](), 1
        for axis in reversed(axes):
            if axis.dim in divided or access.address.slope(axis.dim) != length:
                break
            run, length = [axis, *run], length * self.chunk[axis]
        is_plain = not (access.offsets or self.is_exact or store.buffer.role == "scratch")
        if not is_plain or length * access.element_bytes < SHORTEST_RUN_BYTES:
            return None
        elements = prod(self.chunk[axis] for axis in axes)
        return _Outlet(self.function.scratch(elements, store.value.type), axes, run)

    def _chunks(
        self,
        axes: Sequence[LoopAxis],
        outer: Parts,
        body: Callable[[Parts, Values], Values],
        carried: Sequence[ir.Value] = (),
    ) -> Values:
        def visit(parts: list[Part], now: Values) -> Values:
            return body({**outer, **dict(zip(axes, parts, strict=True))}, now)

        splits = [self._split(axis, axis.length, self.chunk) for axis in axes]
        if self.step.reduced:  # A chunk of rows is one box.
            pairs = zip(axes, splits, strict=True)
            splits = [x if axis.is_reduced else self._with_static_parts(x) for axis, x in pairs]
        return nest(self.function, splits, visit, carried)

    def _boxes(
        self, chunk: Parts, body: Callable[[Lanes, Parts, Values], Values], carried: Values
    ) -> Values:
        """The body's parts count from the start of the chunk.

        Padding fails its guards only at the edges, so the boxes inside get code that has none.
        """
        if self.walk.on_chunk:
            counts = [-(-axis.extent // self.chunk[axis]) for axis in self.axes]
            number = linearize([chunk[axis].number for axis in self.axes], counts)
            self.walk.on_chunk(number, prod(counts))
        splits = [self._split(axis, chunk[axis].size, self.lanes) for axis in self.axes]
        pairs = zip(self.axes, map(self._with_static_parts, splits), strict=True)
        splits = [self._with_cuts(axis, each) for axis, each in pairs]
        if splits:
            splits[-1] = splits[-1]._replace(unrolled=self.unrolled)

        def visit(parts: list[Part], now: Values) -> Values:
            if len(self.step.loads) > _MANY_LOADS:
                self.function.forbid_dependence_analysis()
            box = dict(zip(self.axes, parts, strict=True))
            edge, inside = (self._lanes(chunk, box, assumed=x) for x in ((), self.usual_guards))
            guards = (split(guard.substitute(edge.point), edge.box) for guard in self.usual_guards)
            return self.function.either(
                [condition for guard in guards for condition in guard.at_least_zero()],
                lambda: body(inside, box, now),
                lambda: body(edge, box, now),
                types_of(now),
            )

        return nest(self.function, splits, visit, carried)

    def _with_cuts(self, axis: LoopAxis, split: LoopSplit) -> LoopSplit:
        """If the chunk has all of the axis, each piece gets boxes of its own."""
        cuts = self.cuts[axis] if self.chunk[axis] == axis.extent else []
        return split._replace(cuts=cuts or split.cuts)

    def _places_along(self, axis: LoopAxis) -> list[int]:
        """Where its boxes are cut, if the tile has several along the whole of it.

        That is where an address jumps, and along a row also where pieces meet.
        """
        is_whole = self.walk.sizes[axis.dim] == axis.extent == axis.dim.extent
        is_row = axis == self.axes[-1]
        if not is_whole or self.lanes.get(axis) == axis.extent:
            return []
        if not is_row and (axis not in self.lanes or self.step.reduced):
            return []
        meetings = self.step.boundaries() if is_row else ()
        ends = {at for dim, at in meetings if dim == axis.dim and not is_symbolic(at)}
        places = sorted(ends | _seams(self.step, axis.dim))
        return places if len(places) * len(self.step.terms) <= _MOST_REPEATED_TERMS else []

    def _split(self, axis: LoopAxis, extent: Size, sizes: Mapping[LoopAxis, int]) -> LoopSplit:
        size = sizes.get(axis, 1)
        ends = self._ends(axis, size) if extent == axis.extent == axis.dim.extent else ()
        is_exact = self.is_exact or axis.is_reduced or keeps_alignment(self.step, axis.dim, size)
        return LoopSplit(extent, size, is_exact, ends)

    def _ends(self, axis: LoopAxis, size: int) -> list[int]:
        """Cuts that set apart the first and last part of a padded row, and so settle its guards."""
        is_padded = any(guard.dims == {axis.dim} for guard in self.usual_guards)
        if not is_padded or axis not in self.lanes or axis == self.axes[-1]:
            return []
        if self.outlets or self.step.reduced or size >= axis.extent:
            return []
        return sorted({size, (axis.extent - 1) // size * size})

    def _with_static_parts(self, split: LoopSplit) -> LoopSplit:
        """After whole boxes come single registers of 32-bit lanes, and then single points."""
        sizes = {gcd(split.size, self.function.cpu.vector_bytes // 4), 1} - {split.size}
        return split._replace(narrower=sorted(sizes, reverse=True))

    def _map(self, chunk: Parts) -> Values:
        outlets = {
            store: outlet
            for store, outlet in self.outlets.items()
            if outlet.run_length(chunk) * element_bytes(store.value.type) >= SHORTEST_RUN_BYTES
        }

        def store(lanes: Lanes, box: Parts, _: Values) -> Values:
            inside = self._inside(box)
            stores = (_redirected(x, outlets.get(x), chunk, inside) for x in self.step.stores)
            return _store_all(lanes, list(stores))

        self._boxes(chunk, store, [])
        for streamed, outlet in outlets.items():
            self._drain(streamed, outlet, chunk)
        return []

    def _fold(self, rows: Parts) -> Values:
        reduced = [axis for axis in self.axes if axis.is_reduced]
        row_box = {axis: part._replace(start=Index.of(0)) for axis, part in rows.items()}
        sizes = {**self.lanes, **{axis: part.size for axis, part in rows.items()}}
        box = tuple(lane._replace(extent=sizes[axis]) for axis, lane in self.variables.items())
        accumulators = Accumulators(self.function, self.step.reductions, box)
        kept = [store for store in self.step.stores if self.step.spans_rows(store)]

        first = accumulators.start(self._lanes(rows, row_box))

        def fold_box(lanes: Lanes, _: Parts, carried: Values) -> Values:
            updated = accumulators.update(carried, lanes)
            _store_all(lanes, kept)
            return updated

        def fold_chunk(chunk: Parts, carried: Values) -> Values:
            if self.sums_by_chunk:
                return accumulators.merge(carried, self._boxes(chunk, fold_box, first))
            return self._boxes(chunk, fold_box, carried)

        last = self._chunks(reduced, rows, fold_chunk, first)
        totals = accumulators.totals(last, [self.variables[a] for a in self.lanes if a.is_reduced])
        stores = [store for store in self.step.stores if store not in kept]
        return _store_all(self._lanes(rows, row_box, totals), stores)

    def _inside(self, box: Parts) -> dict[LoopAxis, Index]:
        """The coordinates of a box's points in their chunk."""
        lanes = {axis: Index.of(lane) for axis, lane in self._box(box).items()}
        return {axis: part.start + lanes.get(axis, 0) for axis, part in box.items()}

    def _box(self, box: Parts) -> dict[LoopAxis, Dim]:
        return {a: x._replace(extent=box[a].size) for a, x in self.variables.items() if a in box}

    def _point(self, chunk: Parts, inside: Mapping[LoopAxis, Index]) -> dict[Dim, Index]:
        steps = {axis.dim: part.start + inside.get(axis, 0) for axis, part in chunk.items()}
        return {dim: start + steps.get(dim, 0) for dim, start in self.walk.corner.items()}

    def _lanes(
        self,
        chunk: Parts,
        box: Parts,
        given: Mapping[Term, VectorTile] | None = None,
        assumed: Sequence[Index] = (),
    ) -> Lanes:
        point = self._point(chunk, self._inside(box))
        return Lanes(self.function, point, list(self._box(box).values()), given, assumed)

    def _drain(self, store: Store, outlet: _Outlet, chunk: Parts) -> None:
        across, element = outlet.axes[: -len(outlet.run)], store.value.type
        shape, length = [chunk[axis].size for axis in across], outlet.run_length(chunk)

        def send(number: Index) -> None:
            inside = dict(zip(across, delinearize(number, shape), strict=True))
            address = store.address.substitute(self._point(chunk, inside))
            target = pointer_to(self.function, store.buffer, element, address)
            source = pointer_to(self.function, outlet.buffer, element, number * length)
            size = element_bytes(element)
            stream(self.function, target, source, length * size, size)

        self.function.repeat(prod(shape), send)


def _redirected(
    store: Store, outlet: _Outlet | None, chunk: Parts, inside: Mapping[LoopAxis, Index]
) -> Store:
    if outlet is None:
        return store
    place = linearize([inside[a] for a in outlet.axes], [chunk[a].size for a in outlet.axes])
    return replace(store, buffer=outlet.buffer, address=place)


def _seams(step: Stage, dim: Dim) -> set[int]:
    """Where an address jumps once along a dimension, as in a roll or at a reflected edge."""
    seams = set[int]()
    for division in {division for index in step.indices for division in index.divisions()}:
        if division.operand.dims == {dim} and not Index([(division, 1)]).sizes:
            quotients = division.operand.evaluate({dim: np.arange(dim.extent)}) // division.divisor
            jumps = np.flatnonzero(np.diff(quotients)) + 1
            seams.update(jumps.tolist() if len(jumps) <= _MOST_JUMPS else ())
    return seams


def _store_all(lanes: Lanes, stores: Sequence[Store]) -> Values:
    """Everything is read before anything is written, for a store may be to the same place."""
    for store in stores:
        for term in store.operands:
            lanes.tile_of(term)
    for store in stores:
        lanes.store(store)
    return []
