"""The stage between nested products: passes along the rows of a panel, with a row in each lane.

Each level of folds is a pass. Where all that later passes need of the sums fits in their place, a
pass leaves that there. So a softmax scales and masks once, and takes each exponential once:

    1. x = mask(scale(sums)); fold the maximum      2. e = exp(x - maximum); fold the sum
    3. the weights, e / sum
"""

from collections.abc import Callable, Sequence
from math import ceil
from typing import NamedTuple

from .....dialects.algebra.index import Dim, Index
from .....dialects.algebra.size import ceil_div, is_symbolic
from .....dialects.panel import TAKE, Axis, Blocking
from .....dialects.support.elements import element_bytes
from .....dialects.support.mlir import ir
from .....dialects.support.ops import types_of
from ....kernel_ir.stage import Store
from ....kernel_ir.terms import Apply, Load, Reduce, Term, postorder
from ...panels.reading import handed_buffer, read_chained
from ..folds import Accumulators
from ..function import KernelFunction, Values
from ..lanes import Lanes
from ..vector_tile import VectorTile
from .handed import Handed, reload
from .ranges import LoopRange
from .skipping import LiveBlocks

_VECTORS = 4
"""In a box. Their chains of instructions overlap."""
_CHEAP = 2
"""A scale is applied again for less than it takes to store its result."""

_Contents = dict[int, Term]
"""Of handed buffers, by their positions."""


class _Pass(NamedTuple):
    held: _Contents
    """What is in the panels when it starts."""
    folds: list[Reduce]
    left: _Contents
    """What it writes there."""


class BetweenEmitter:
    """`blocking` is that of the product after it."""

    def __init__(
        self, function: KernelFunction, op: ir.OpView, handed: Handed, blocking: Blocking
    ) -> None:
        self._function, self._width, self._block = function, blocking.tile[1], blocking.block[1]
        stage = read_chained(op)
        self._dims = stage.dims
        takes = [x for x in stage.terms if isinstance(x, Apply) and x.name == TAKE]
        sums: _Contents = {handed_buffer(dict(take.attributes)).position: take for take in takes}
        weights = {
            x.buffer.position: x for x in stage.stores if self._dims[Axis.M] in x.address.dims
        }
        self._panels = {n: handed.taken(x, self._dims) for n, x in zip(sums, takes, strict=True)}
        self._panels |= {n: reload(handed.in_place(store)) for n, store in weights.items()}
        self._lanes = function.cpu.vector_bytes // element_bytes(takes[0].type)
        self._row_stores = [handed.anew(x) for x in stage.stores if x not in weights.values()]
        in_panel = Index.of(stage.dims[Axis.N]) % self._width
        self._totals = {
            total: Store(function.scratch(self._width, total.type), in_panel, total)
            for fold in stage.reductions
            for total in fold.siblings
        }
        _, along, across, _ = stage.dims
        of_rows = [x for x in stage.loads if across in x.dims and along not in x.dims]
        self._read_once = [
            Store(function.scratch(self._width, x.type), in_panel, x) for x in of_rows
        ]
        self._is_exact = any({along, across} <= load.dims for load in stage.loads)
        """If not, it takes whole vectors: what it makes of their padding is never used."""
        last = {position: store.value for position, store in weights.items()}
        self._passes = _passes(sums, stage.reduction_levels, last)

    def emit(self, batch: LoopRange, rows: LoopRange, live: LiveBlocks) -> None:
        for panel in rows.blocks(self._width):
            self._store(self._read_once, batch, panel, [])
            known = list(self._read_once)
            for each in self._passes:
                transposes = any(map(self._crosses, _computed(each)))
                width = self._lanes if transposes else self._width
                padded = panel.padded_parts(width, self._lanes)
                for part in panel.parts(width) if self._is_exact else padded:
                    height = _VECTORS // ceil(part.length / self._lanes) or 1
                    on_rows = self._on_rows(batch, part, known)
                    self._run(each, on_rows, self._lanes if transposes else height, live)
                known += (self._totals[total] for fold in each.folds for total in fold.siblings)
            self._store(self._row_stores, batch, panel, known)

    def _store(
        self, stores: Sequence[Store], batch: LoopRange, panel: LoopRange, known: Sequence[Store]
    ) -> None:
        for part in panel.parts(self._width) if stores else ():
            lanes = self._on_rows(batch, part, known)
            for store in stores:
                lanes.store(store)

    def _crosses(self, term: Term) -> bool:
        """Whether it is a load that runs along a row, as a mask's does, and differs by row."""
        along, across = self._dims[Axis.M], self._dims[Axis.N]
        return isinstance(term, Load) and across in term.dims and term.address.slope(along) == 1

    def _on_rows(self, batch: LoopRange, rows: LoopRange, known: Sequence[Store]) -> Lanes:
        """With the values of these stores at hand."""
        lane = self._function.lane(rows.length)
        point = {
            self._dims[Axis.BATCH]: batch.start,
            self._dims[Axis.N]: rows.start + Index.of(lane),
        }
        lanes = Lanes(self._function, point, [lane])
        for store in known:
            lanes.give(store.value, lanes.tile_of(reload(store)))
        return lanes

    def _run(self, each: _Pass, rows: Lanes, height: int, live: LiveBlocks) -> None:
        function, along = self._function, self._function.lane(height)
        accumulators = Accumulators(function, each.folds, (along, *rows.box))
        given: dict[Term, VectorTile] = dict(rows.tile_of.known)
        first = accumulators.start(rows)

        def step(start: Index, lane: Dim, carried: Values) -> Values:
            point = {**rows.point, self._dims[Axis.M]: start + Index.of(lane)}
            lanes = Lanes(function, point, [lane, *rows.box], given)
            for position, term in each.held.items():
                lanes.give(term, lanes.tile_of(self._panels[position]))
            carried = accumulators.update(carried, lanes)
            for position, term in each.left.items():
                panels = self._panels[position]
                lanes.store(Store(panels.buffer, panels.address, term))
            return carried

        def block(start: Index, length: int, carried: Values) -> Values:
            """Its folds start afresh, so that no sum takes in too many terms."""
            whole, rest = divmod(length, height)
            own = function.loop(whole, lambda n, now: step(start + n * height, along, now), first)
            if is_symbolic(rest):
                single, done = along._replace(extent=1), start + whole * height
                own = function.loop(rest, lambda n, now: step(done + n, single, now), own)
            elif rest:
                own = step(start + whole * height, along._replace(extent=rest), own)
            return accumulators.merge(carried, own)

        last = self._over_blocks(live, block, first)
        for total, tile in accumulators.totals(last, [along]).items():
            rows.give(total, tile)
        for total in (total for fold in accumulators.folds for total in fold.siblings):
            rows.store(self._totals[total])

    def _over_blocks(
        self, live: LiveBlocks, body: Callable[[Index, int, Values], Values], carried: Values
    ) -> Values:
        function, size = self._function, self._block
        if is_symbolic(extent := self._dims[Axis.M].extent):

            def ragged(number: Index, now: Values) -> Values:
                return body(number * size, function.at_most(extent - number * size, size), now)

            most = ceil_div(extent, size)
            return function.loop_between(live.first, live.last + 1, most, ragged, carried)
        whole, rest = divmod(extent, size)
        carried = function.loop_between(
            live.first, live.last + 1, whole, lambda n, now: body(n * size, size, now), carried
        )
        if not rest:
            return carried
        return function.either(
            [live.last - whole],
            lambda: body(Index.of(whole * size), rest, carried),
            lambda: carried,
            types_of(carried),
        )


def _passes(sums: _Contents, levels: Sequence[list[Reduce]], weights: _Contents) -> list[_Pass]:
    passes, held, [type] = [], sums, {term.type for term in sums.values()}
    for number, level in enumerate(levels):
        later = [x for each in levels[number + 1 :] for fold in each for x in fold.elements]
        computed, derived = _computed(_Pass(held, level, {})), set(held.values())
        for term in computed:
            if not isinstance(term, Reduce) and not derived.isdisjoint(term.operands):
                derived.add(term)
        reached = _up_to(set(computed) | derived, [*later, *weights.values()])
        needed = [term for term in reached if term in derived]
        is_worth = len(derived) - len(held) >= _CHEAP or set(needed) == set(weights.values())
        fits = len(needed) <= len(sums | weights) and all(x.type == type for x in needed)
        after = _placed(needed, [weights, held], [*(sums | weights)]) if is_worth and fits else held
        passes.append(_Pass(held, level, _changes(held, after)))
        held = after
    return [*passes, _Pass(held, [], rest)] if (rest := _changes(held, weights)) else passes


def _placed(terms: Sequence[Term], wishes: Sequence[_Contents], places: Sequence[int]) -> _Contents:
    """Each term where the first of these contents has it, or else in a free place."""
    contents: _Contents = {}
    anywhere = ((place, term) for term in terms for place in places)
    for place, term in (*(pair for each in wishes for pair in each.items()), *anywhere):
        if term in terms and place not in contents and term not in contents.values():
            contents[place] = term
    return contents


def _changes(before: _Contents, after: _Contents) -> _Contents:
    return {place: term for place, term in after.items() if before.get(place) is not term}


def _computed(each: _Pass) -> list[Term]:
    elements = (x for fold in each.folds for x in fold.elements)
    return _up_to(set(each.held.values()), [*each.left.values(), *elements])


def _up_to(ends: set[Term], roots: Sequence[Term]) -> list[Term]:
    return postorder(roots, stop=lambda term: term in ends or isinstance(term, Reduce))
