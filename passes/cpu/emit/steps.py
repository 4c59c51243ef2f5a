"""A stage as the steps that a thread takes through one tile.

Each step is a stage of its own, simple enough for one loop nest: it has one direction, or only
copies, and its reductions do not wait for each other. Steps hand their results on in scratch
memory, which is of the tile's size and so stays in cache. A transposed softmax has four:

    1. transpose the tile of x     3. fold the sum, and keep the exponentials
    2. fold the maximum            4. divide, and store

If the tile does not hold whole rows, each pass over them is a reduction loop that repeats its
steps. So is a scatter that must take its rows in order.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.size import hint
from ....dialects.support.elements import element_bytes
from ....dialects.support.mlir import ir
from ....dialects.targets.processors import Processor
from ...kernel_ir.accesses import Access, Tile, accesses_of
from ...kernel_ir.stage import Stage, Store, memory_order
from ...kernel_ir.terms import Load, Reduce, Term, Test, postorder
from ..schedule.cost import crosses, lead_of, leading_access, vector_instructions
from ..schedule.crowding import crowded_accesses, crowded_load, overflows_a_set
from .axes import axes_of, choose_lanes
from .function import KernelFunction

_WORTH_KEEPING = 12
"""The vector instructions above which a term is stored for a later pass, and not computed again."""
_MOST_STORES = 8
"""Of one step. More would evict each other's lines, and LLVM compares every pair of them."""
_SET_BYTES = 256
"""Rows whose pitch is a multiple of this fall into a few sets of a cache."""


class RowPass(NamedTuple):
    steps: list[Stage]
    is_looped: bool = False


def plan_steps(
    function: KernelFunction,
    stage: Stage,
    tile: Tile,
    origins: Mapping[Dim, Dim],
    streams: bool,
    cuts_rows: bool,
) -> list[RowPass]:
    """Addresses in scratch memory count from `origins`, the variables for the tile's corner."""
    if stage.is_copy and not (streams or _thrashes(stage, tile, function.cpu)):
        return [RowPass([stage])]  # A copy within the caches is transposed on its way.
    return _Planner(function, stage, tile, origins, cuts_rows).plan()


def _thrashes(stage: Stage, tile: Tile, cpu: Processor) -> bool:
    """Whether the rows that a copy reads or writes side by side would evict unfinished lines."""
    if not (crowded := crowded_accesses(stage, tile)):
        return False
    lanes = choose_lanes(stage, axes_of(stage, tile), cpu)
    box = dict.fromkeys(stage.dims, 1) | {axis.dim: count for axis, count in lanes.items()}
    if load := crowded_load(stage, tile):
        return load.run(box).bytes < cpu.line_bytes
    return any(overflows_a_set(access, box) for access in crowded)


class _Planner:
    def __init__(
        self,
        function: KernelFunction,
        stage: Stage,
        tile: Tile,
        origins: Mapping[Dim, Dim],
        cuts_rows: bool,
    ) -> None:
        self.function, self.stage, self.tile, self.origins = function, stage, tile, origins
        self.is_looped = cuts_rows or bool(stage.ordered)
        self.walked = [dim for dim in stage.dims if tile[dim] > 1]
        self.known: dict[Term, Term] = {}
        """The loads from scratch memory that stand for terms which earlier steps computed."""
        self.passes: list[RowPass] = []
        self.after_folds = set[Term](stage.reductions)
        for term in stage.terms:
            if not self.after_folds.isdisjoint(term.operands):
                self.after_folds.add(term)
        self.wide = [store for store in stage.stores if not self._is_of_a_row(store)]

    def plan(self) -> list[RowPass]:
        levels = [_with_siblings(level) for level in self.stage.reduction_levels]
        roots = [[x for total in level for x in total.elements] for level in levels]
        roots.append(_operands(self.wide))
        for number, level in enumerate(levels):
            self._fold(level, later=[x for each in roots[number + 1 :] for x in each])
        if self.wide:
            self._store_wide()
        self._on_rows([store for store in self.stage.stores if store not in self.wide])
        return self.passes

    def _is_of_a_row(self, store: Store) -> bool:
        if self.stage.partial:
            return store.value in self.after_folds
        return bool(self.stage.reduced) and not self.stage.spans_rows(store)

    def _fold(self, level: Sequence[Reduce], later: Sequence[Term]) -> None:
        order = memory_order(self.stage.dims, self._leader(level).address)
        places = {total: self._place(total.type, self.stage.parallel, order) for total in level}
        if self.is_looped:
            self._on_rows([_into(places[total], total.initial[total.position]) for total in level])
        steps, elements = self._prepare(
            level, [x for total in level for x in total.elements], order
        )
        kept = {} if self.is_looped else self._kept(elements, later, order)
        stores = [_into(places[total], self._running(total, places)) for total in level]
        stores += [_into(place, term) for term, place in kept.items()]
        self._add([*steps, self._step(self.stage.dims, stores)])
        self.known.update([*places.items(), *kept.items()])

    def _running(self, total: Reduce, places: Mapping[Reduce, Load]) -> Term:
        """A total as it stands after this tile."""
        if not self.is_looped:
            return total
        before = tuple(places[sibling] for sibling in total.siblings)
        if total.combiner.reorderable:
            return total.combiner([*before, *total.siblings])[total.position]
        fold = total.over, total.combiner, total.position
        return Reduce(total.type, (*before, *total.elements), *fold)

    def _store_wide(self) -> None:
        leader = self._leader(())
        order = memory_order(self.stage.dims, leader.address)
        steps, _ = self._prepare((), _operands(self.wide), order)
        steps += self._join_thin_pieces(lead_of(leader, self.walked, self.function.cpu), order)
        for start in range(0, len(self.wide), _MOST_STORES):
            now, later = self.wide[start:][:_MOST_STORES], self.wide[start + _MOST_STORES :]
            computed = postorder(_operands(now), stop=self.known.__contains__)
            kept = self._kept(computed, _operands(later), order)
            steps += self._store_some(now, kept, leader, order)
            self.known |= kept
        self._add(steps)

    def _join_thin_pieces(self, lead: Dim | None, order: Sequence[Dim]) -> list[Stage]:
        """Costly work on a concat of them waits until it is whole, and then fills its vectors."""
        cpu, pieces = self.function.cpu, {at for dim, at in self.stage.boundaries() if dim == lead}
        if not (lead and pieces) or hint(lead.extent) > len(pieces) * cpu.vector_bytes // 4:
            return []

        def is_concat(term: Term) -> bool:
            return any(isinstance(test, Test) and lead in test.dims for test in term.operands[:1])

        after = postorder(_operands(self.wide), stop=lambda x: x in self.known or is_concat(x))
        after = [term for term in after if term not in self.known]
        if vector_instructions(after, cpu) < _WORTH_KEEPING:
            return []
        places = {x: self._place(x.type, x.dims, order) for x in after if is_concat(x)}
        steps = [self._step(term.dims, [_into(place, term)]) for term, place in places.items()]
        self.known |= places
        return steps

    def _store_some(
        self,
        some: Sequence[Store],
        kept: Mapping[Term, Load],
        leader: Access,
        order: Sequence[Dim],
    ) -> list[Stage]:
        """One step, and after it one for each store that has to be transposed."""
        stores, transposes = [_into(place, term) for term, place in kept.items()], []
        for store, access in zip(some, accesses_of(Stage((), tuple(some))), strict=False):
            if crosses(access, leader, self.walked, self.function.cpu):
                place = self._place(store.value.type, store.address.dims, order)
                transposes.append(self._step(store.address.dims, [replace(store, value=place)]))
                store = _into(place, store.value)
            stores.append(store)
        return [self._step(self.stage.dims, stores), *transposes]

    def _prepare(
        self, level: Sequence[Reduce], roots: list[Term], order: Sequence[Dim]
    ) -> tuple[list[Stage], list[Term]]:
        """Does a pass's work on rows alone. Returns the transposes of loads, and its terms."""
        reduced = self.stage.reduced
        terms = postorder(roots, stop=lambda x: x in self.known or self._is_on_rows(x))
        terms = [term for term in terms if term not in self.known]
        of_rows = [term for term in terms if self._is_on_rows(term)]
        places = {term: self._place(term.type, term.dims, order) for term in of_rows}
        self._on_rows([_into(place, term) for term, place in places.items()])
        self.known |= places

        steps, leader = [], self._leader(level)
        has_groups = len(self.wide) > _MOST_STORES
        for load in (term for term in terms if isinstance(term, Load)):
            access = Access(load, element_bytes(load.type), load.guards, load.operands)
            # One group of stores must not overwrite, in place, what the next has yet to read.
            is_at_risk = has_groups and not self.function.is_read_only(load.buffer)
            if is_at_risk or crosses(access, leader, self.walked, self.function.cpu):
                place = self._place(load.type, load.dims, order)
                steps.append(self._step(load.dims, [_into(place, load)]))
                self.known[load] = place
        return steps, [term for term in terms if not term.dims.isdisjoint(reduced)]

    def _is_on_rows(self, term: Term) -> bool:
        return term in self.after_folds and term.dims.isdisjoint(self.stage.reduced)

    def _kept(
        self, computed: Sequence[Term], later: Sequence[Term], order: Sequence[Dim]
    ) -> dict[Term, Load]:
        """Places for those of the terms that are costly, and that later ones need."""
        cpu, available = self.function.cpu, set(computed)

        def cost(term: Term) -> float:
            parts = available.intersection(postorder([term], stop=self.known.__contains__))
            return vector_instructions(parts, cpu)

        wanted = postorder(later, stop=lambda x: x in available or isinstance(x, Reduce))
        wanted = [term for term in wanted if term in available and term not in self.known]
        return {x: self._place(x.type, x.dims, order) for x in wanted if cost(x) > _WORTH_KEEPING}

    def _leader(self, level: Sequence[Reduce]) -> Access:
        """Passes that share scratch memory all follow the last. Looped ones go their own ways."""
        stage = replace(self.stage, stores=tuple(self.wide) or self.stage.stores)
        if level and (self.is_looped or not self.wide):
            totals = (Store(stage.stores[0].buffer, Index.of(0), total) for total in level)
            stage = replace(stage, stores=tuple(totals))
        return leading_access(stage, accesses_of(stage))

    def _on_rows(self, stores: Sequence[Store]) -> None:
        if stores:
            self.passes.append(RowPass([self._step(self.stage.parallel, stores)]))

    def _add(self, steps: list[Stage]) -> None:
        self.passes.append(RowPass(steps, self.is_looped))
        if self.is_looped:
            self.known = {term: x for term, x in self.known.items() if term in self.after_folds}

    def _step(self, dims: Iterable[Dim], stores: Sequence[Store]) -> Stage:
        def current(old: Term, operands: tuple[Term, ...]) -> Term:
            if old in self.known:
                return self.known[old]
            return old if operands == old.operands else old.rebuilt(operands, {})

        own = tuple(dim for dim in self.stage.dims if dim in set(dims))
        return Stage(own, tuple(stores)).rewritten(current)

    def _place(self, element: ir.Type, dims: Iterable[Dim], order: Sequence[Dim]) -> Load:
        """Scratch memory for a tile's elements along some dimensions, and the load of one."""
        address, pitch, size = Index.of(0), 1, element_bytes(element)
        own = [dim for dim in order if dim in set(dims) and self.tile[dim] > 1]
        for dim in reversed(own):
            if pitch * size % _SET_BYTES == 0:
                pitch += self.function.cpu.line_bytes // size
            address += (Index.of(dim) - Index.of(self.origins[dim])) * pitch
            pitch *= self.tile[dim]
        return Load(element, (), self.function.scratch(pitch, element), address, ())


def _operands(stores: Sequence[Store]) -> list[Term]:
    return [term for store in stores for term in store.operands]


def _into(place: Load, value: Term) -> Store:
    return Store(place.buffer, place.address, value)


def _with_siblings(level: Sequence[Reduce]) -> list[Reduce]:
    return list(dict.fromkeys(sibling for total in level for sibling in total.siblings))
