"""Splitting a reduction that has too few rows to fill the machine.

It becomes launches in turn. In the first, each block reduces one part of a row and writes a partial
result. The second combines the partial results in a fixed order, so there are no atomics and every
run gives the same bits. Whatever needed the totals along the rows comes after that.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import ceil, prod

from ...dialects.algebra.index import Dim, Index
from ...dialects.algebra.index_map import linearize
from ...dialects.algebra.linear_layout import ceil_log2
from ...dialects.algebra.size import Size, ceil_div, divide, is_long
from ...dialects.support.elements import element_bytes
from ..kernel_ir.stage import Stage, Store, size_of
from ..kernel_ir.terms import BufferRef, Load, Reduce, Term, postorder
from .tiling import ScheduledStage, Tiling


def split_rows(
    stage: Stage,
    tiled: Callable[[Stage], ScheduledStage],
    numbers: Iterator[int],
    blocks: int,
    sector_bytes: int = 1,
) -> list[ScheduledStage]:
    """Into about that many blocks.

    `tiled` picks a stage's tile, and scratch buffers take their positions from `numbers`.
    A block's few results straddle no more sectors than they must.
    """
    schedule = []
    while stage.reductions:
        level = stage.reduction_levels[0]
        early = [store for store in stage.stores if store.value not in _after(stage, level)]
        early = [store for store in early if stage.spans_rows(store)]
        stage = replace(stage, stores=tuple(s for s in stage.stores if s not in early))
        partial, totals = _reduce_tiles(stage, level, early, tiled, numbers, blocks, sector_bytes)
        finish, stage = _finish(stage, totals, numbers)
        schedule += [partial, tiled(finish)]
    return [*schedule, tiled(stage)] if stage.stores else schedule


def _reduce_tiles(
    stage: Stage,
    level: list[Reduce],
    early: list[Store],
    tiled: Callable[[Stage], ScheduledStage],
    numbers: Iterator[int],
    blocks: int,
    sector_bytes: int,
) -> tuple[ScheduledStage, dict[Term, Term]]:
    """The stage that writes partial results, and each reduction as a fold of those."""
    rows, row = size_of(stage.parallel), _row_number(stage)
    parts = list(dict.fromkeys(part for term in level for part in term.siblings))
    unplaced = [Store(BufferRef(n, rows, "scratch"), row, part) for n, part in enumerate(parts)]
    first, tiling = tiled(Stage(stage.dims, (*early, *unplaced), partial=True))
    count = prod(ceil_div(dim.extent, tiling.tile[dim]) for dim in first.reduced)
    size = min(element_bytes(part.type) for part in parts)
    pitch = rows if stage.has_sizes else _pitch(rows, max(1, sector_bytes // size))
    if not early and (divided := _divided(first, tiling, blocks, pitch)):
        first, tiling = tiled(divided)
        count = divide(size_of(first.parallel), rows)[0]

    buffers = {part: BufferRef(next(numbers), count * pitch, "scratch") for part in parts}
    placed = zip(first.stores[len(early) :], buffers.values(), strict=True)
    stores = *first.stores[: len(early)], *(replace(s, buffer=buffer) for s, buffer in placed)

    tile = Dim(len(stage.dims), count)
    address = Index.of(tile) * pitch + row
    totals: dict[Term, Term] = {}
    for term in level:
        loads = tuple(Load(part.type, (), buffers[part], address, ()) for part in term.siblings)
        fold = Reduce(term.type, term.initial + loads, (tile,), term.combiner, term.position)
        totals[term] = fold if is_long(count) else loads[term.position]
    return (replace(first, stores=stores), tiling), totals


def _pitch(rows: int, sector: int) -> int:
    """From one part's results to the next's."""
    unit = min(sector, 1 << ceil_log2(rows))
    return ceil_div(rows, unit) * unit


def _divided(stage: Stage, tiling: Tiling, blocks: int, pitch: Size) -> Stage | None:
    """Rows cut into equal parts of several tiles each, if an extent divides so.

    Blocks that loop over a part combine their threads less often, and leave fewer partial results.
    """
    dim = max(stage.reduced, key=lambda dim: dim.at_hints.extent / tiling.tile[dim])
    tiles = ceil(dim.at_hints.extent / tiling.tile[dim])
    wanted = ceil(tiles * blocks / tiling.blocks)
    divisors = (
        n for n in range(max(2, wanted), min(4 * wanted, tiles // 2) + 1) if dim.extent % n == 0
    )
    whole_tiles_first = sorted(
        divisors, key=lambda n: dim.at_hints.extent // n % tiling.tile[dim] != 0
    )
    if not whole_tiles_first:
        return None
    stage = stage.split(dim, dim.extent // whole_tiles_first[0])
    part = stage.dims[dim.position]

    def step(term: Term, operands: tuple[Term, ...]) -> Term:
        if not isinstance(term, Reduce):
            return term.rebuilt(operands, {})
        over = tuple(other for other in term.over if other != part)
        return Reduce(term.type, operands, over, term.combiner, term.position)

    stores = (
        replace(s, address=s.address + Index.of(part) * pitch) for s in stage.rewritten(step).stores
    )
    return Stage(stage.dims, tuple(stores))


def _finish(stage: Stage, totals: dict[Term, Term], numbers: Iterator[int]) -> tuple[Stage, Stage]:
    """The stage that does all the work on single rows that the totals allow, and what is left."""
    later = _after(stage, [term for term in stage.reductions if term not in totals])
    known = {t for t in _after(stage, list(totals)) - later if t.dims.isdisjoint(stage.reduced)}
    done = [s for s in stage.stores if s.value not in later and not stage.spans_rows(s)]
    left = replace(stage, stores=tuple(store for store in stage.stores if store not in done))

    wanted = postorder((store.value for store in left.stores), stop=known.__contains__)
    rows, row = size_of(stage.parallel), _row_number(stage)
    kept = [
        Store(BufferRef(next(numbers), rows, "scratch"), row, term)
        for term in wanted
        if term in known
    ]
    loads: dict[Term, Term] = {s.value: Load(s.value.type, (), s.buffer, row, ()) for s in kept}

    finish = Stage(stage.parallel, (*done, *kept)).replacing(totals)
    tiles = {dim: None for term in finish.reductions for dim in term.over}
    return replace(finish, dims=(*stage.parallel, *tiles)), left.replacing(loads)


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
