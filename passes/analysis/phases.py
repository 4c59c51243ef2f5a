"""Splitting a reduction that has too few rows to fill the GPU.

It becomes launches in turn. In the first, each block reduces one tile of a row and writes a partial
result. The second combines the partial results in a fixed order, so there are no atomics and every
run gives the same bits. Whatever needed the totals along the rows comes after that.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import ceil, prod

from ...dialects.index import Dim, Index
from ...dialects.index_map import linearize
from .cost import Tiling, reduction_levels
from .stage import Stage, Store, size_of
from .terms import Buffer, Load, Reduce, Term, postorder

Phase = tuple[Stage, Tiling]


def split_rows(
    stage: Stage, tiled: Callable[[Stage], Phase], numbers: Iterator[int]
) -> list[Phase]:
    """`tiled` picks a stage's tile, and scratch buffers take their positions from `numbers`."""
    phases = []
    while stage.reductions:
        level = reduction_levels(stage)[0]
        early = [store for store in stage.stores if store.value not in _after(stage, level)]
        early = [store for store in early if stage.spans_rows(store)]
        stage = replace(stage, stores=tuple(s for s in stage.stores if s not in early))
        partial, totals = _reduce_tiles(stage, level, early, tiled, numbers)
        finish, stage = _finish(stage, totals, numbers)
        phases += [partial, tiled(finish)]
    return [*phases, tiled(stage)] if stage.stores else phases


def _reduce_tiles(
    stage: Stage,
    level: list[Reduce],
    early: list[Store],
    tiled: Callable[[Stage], Phase],
    numbers: Iterator[int],
) -> tuple[Phase, dict[Term, Term]]:
    """The phase that writes partial results, and each reduction as a fold of those."""
    rows, row = size_of(stage.parallel), _row_number(stage)
    parts = {part: None for term in level for part in term.siblings}
    unplaced = [Store(Buffer(n, rows, "scratch"), row, part) for n, part in enumerate(parts)]
    partial, tiling = tiled(Stage(stage.dims, (*early, *unplaced), partial=True))

    count = prod(ceil(dim.extent / tiling.tile[dim]) for dim in partial.reduced)
    buffers = {part: Buffer(next(numbers), count * rows, "scratch") for part in parts}
    placed = zip(partial.stores[len(early) :], buffers.values(), strict=True)
    stores = *partial.stores[: len(early)], *(replace(s, buffer=buffer) for s, buffer in placed)

    tile = Dim(len(stage.dims), count)
    address = Index.of(tile) * rows + row
    totals: dict[Term, Term] = {}
    for term in level:
        loads = tuple(Load(part.type, (), buffers[part], address, ()) for part in term.siblings)
        fold = Reduce(term.type, term.initial + loads, (tile,), term.combiner, term.position)
        totals[term] = fold if count > 1 else loads[term.position]
    return (replace(partial, stores=stores), tiling), totals


def _finish(stage: Stage, totals: dict[Term, Term], numbers: Iterator[int]) -> tuple[Stage, Stage]:
    """The stage that does all the work on single rows that the totals allow, and what is left."""
    later = _after(stage, [term for term in stage.reductions if term not in totals])
    known = {t for t in _after(stage, list(totals)) - later if t.dims.isdisjoint(stage.reduced)}
    done = [s for s in stage.stores if s.value not in later and not stage.spans_rows(s)]
    left = replace(stage, stores=tuple(store for store in stage.stores if store not in done))

    wanted = postorder((store.value for store in left.stores), stop=known.__contains__)
    rows, row = size_of(stage.parallel), _row_number(stage)
    kept = [
        Store(Buffer(next(numbers), rows, "scratch"), row, term) for term in wanted if term in known
    ]
    loads: dict[Term, Term] = {s.value: Load(s.value.type, (), s.buffer, row, ()) for s in kept}

    finish = _replacing(Stage(stage.parallel, (*done, *kept)), totals)
    tiles = {dim: None for term in finish.reductions for dim in term.over}
    return replace(finish, dims=(*stage.parallel, *tiles)), _replacing(left, loads)


def _replacing(stage: Stage, terms: dict[Term, Term]) -> Stage:
    return stage.rewritten(lambda term, operands: terms.get(term) or term.rebuilt(operands, {}))


def _after(stage: Stage, sources: Sequence[Term]) -> set[Term]:
    """Some terms, and all that depend on them."""
    found = set(sources)
    for term in stage.terms:
        if not found.isdisjoint(term.operands):
            found.add(term)
    return found


def _row_number(stage: Stage) -> Index:
    dims = stage.parallel
    return linearize([Index.of(dim) for dim in dims], [dim.extent for dim in dims])
