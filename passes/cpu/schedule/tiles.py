"""Finding a stage's tile on a CPU.

As on a GPU, a tile grows along whichever dimension saves the most traffic, and the fastest on that
path wins. It stops where it outgrows the cache, and as long as it can it leaves a few tasks for
each thread. A reduction has a second path, from whole rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from math import log2, prod

from ....dialects.algebra.index import Dim
from ....dialects.algebra.size import is_symbolic
from ....dialects.targets import Target
from ...kernel_ir.stage import Stage
from ...schedule.tiling import Tiling
from .cost import WORTH_THREADS, CpuModel, Sizes

_FIRST_RUN_BYTES = 64
_SCATTERED_RUN_BYTES, _SCATTERED_ROWS = 1024, 64
"""Threads that shared a shorter row of a scatter would each fetch most of its lines."""
_LINE = 16
"""Tiles start at multiples of this many elements where they can."""


@dataclass(frozen=True, kw_only=True)
class CpuTiling(Tiling):
    work: float
    """The seconds that one thread would take."""


def best_cpu_tiling(stage: Stage, target: Target, share: float) -> CpuTiling:
    """Its runners-up are the best of much smaller tiles, and of much larger ones."""
    one_by_one = {dim.at_hints: 1 for dim in _outside_symbolic_steps(stage)}
    best, *runners_up = (
        replace(tiling, tile=dict(zip(stage.at_hints.dims, tile, strict=True)) | one_by_one)
        for tile, tiling in _search(CpuModel.of(stage.at_hints, target, share))
    )
    return replace(best, runners_up=tuple(runners_up)).along(stage.dims)


def _outside_symbolic_steps(stage: Stage) -> list[Dim]:
    """Of a fold in order. A tile that is whole at the hints is not whole in a longer call."""
    steps = stage.reduced if stage.is_sequential else ()
    return [dim for dim in steps if any(is_symbolic(x.extent) for x in steps if x > dim)]


@lru_cache(maxsize=1 << 12)
def _search(model: CpuModel) -> list[tuple[Sizes, CpuTiling]]:
    is_small = model.footprint(model.extents) <= model.target.cpu.l1_bytes
    if (
        is_small
        and model.work(model.extents) <= WORTH_THREADS
        and not (model.reduced or model.ordered)
    ):
        return [(model.extents, _price(model, model.extents))]
    starts = [(_first_of_scatter if model.ordered else _first_tile)(model)]
    if model.reduced and not model.is_partial:
        rows = (e if dim in model.reduced else 1 for dim, e in enumerate(model.extents))
        starts.append(tuple(rows))
    tiles = dict.fromkeys(_even(model, tile) for start in starts for tile in _growth(model, start))
    ranked = sorted(((t, _price(model, t)) for t in tiles), key=lambda pair: pair[1].seconds)
    size = prod(ranked[0][0])
    smaller = [pair for pair in ranked if 3 * prod(pair[0]) < size]
    larger = [pair for pair in ranked if prod(pair[0]) > 3 * size]
    return [ranked[0], *smaller[:1], *larger[:1]]


def _price(model: CpuModel, tile: Sizes) -> CpuTiling:
    work = model.work(tile)
    busy, merited = model.threads(tile, work)
    # A reduction that leaves threads idle, or has only short runs to give them, is worth splitting.
    ideal = min(work, model.work(model.extents, spills=False)) if model.reduced else work
    loss = 1 - busy / merited * ideal / work
    return CpuTiling({}, 1, work / busy, model.tasks(tile), loss if loss > 0.25 else 0, work=work)


def _first_tile(model: CpuModel) -> Sizes:
    """One that gives a line to the access that starts with the most bytes."""
    tile = [extent if dim in model.whole else 1 for dim, extent in enumerate(model.extents)]
    flow = max(model.flows, key=lambda flow: prod(flow.runs(model.extents)))
    for dim, step in flow.steps[:1]:
        if _may_grow(model, tuple(tile), dim):
            tile[dim] = min(model.extents[dim], 1 << (_FIRST_RUN_BYTES // step).bit_length())
    return tuple(tile)


def _first_of_scatter(model: CpuModel) -> Sizes:
    tile, store, rows = [1] * len(model.extents), model.flows[0], model.ordered[-1]
    for dim, step in store.steps:
        tile[dim] = min(model.extents[dim], -(-_SCATTERED_RUN_BYTES // step))
    tile[rows] = min(model.extents[rows], _SCATTERED_ROWS)
    return tuple(tile)


def _growth(model: CpuModel, tile: Sizes) -> Iterator[Sizes]:
    def traffic(tile: Sizes) -> float:
        return model.traffic(tile, prod(model.extents) / prod(tile))

    fewest_tasks = 2 * model.target.compute_units * model.share
    least = _FIRST_RUN_BYTES if model.reduced else max(prod(tile), _FIRST_RUN_BYTES)
    while model.footprint(tile) <= model.largest or prod(tile) <= least:
        yield tile
        grown = [
            (*tile[:dim], extent if extent < 3 * tile[dim] else 2 * tile[dim], *tile[dim + 1 :])
            for dim, extent in enumerate(model.extents)
            if _may_grow(model, tile, dim)
        ]
        if not grown:
            return
        grown = [new for new in grown if model.tasks(new) >= fewest_tasks] or grown
        before, size = traffic(tile), prod(tile)
        tile = max(grown[::-1], key=lambda new: (before - traffic(new)) / log2(prod(new) / size))


def _may_grow(model: CpuModel, tile: Sizes, dim: int) -> bool:
    """Tiles keep a fold's order only if they are whole along all the dimensions inside.

    They keep a scatter's by spanning only the fastest of its dimensions.
    """
    if dim in model.ordered[:-1]:
        return False
    inside = (d for d in model.reduced if model.is_sequential and dim in model.reduced and d > dim)
    has_room = tile[dim] < min(model.extents[dim], model.longest[dim])
    return has_room and all(tile[d] == model.extents[d] for d in inside)


def _even(model: CpuModel, tile: Sizes) -> Sizes:
    return tuple(map(even_size, model.extents, tile))


@lru_cache(maxsize=1 << 12)
def even_size(extent: int, size: int, unit: int = _LINE) -> int:
    """A size near this one that divides the extent, or else leaves the least over."""
    if extent % size == 0:
        return size
    unit = unit if size >= unit else 1
    nearest = sorted(range(unit, size * 3 // 2 + 1, unit), key=lambda other: abs(other - size))
    divisors = (other for other in nearest[:64] if extent % other == 0 and 3 * other >= 2 * size)
    parts = -(-extent // size)
    return next(divisors, min(extent, -(-extent // (parts * unit)) * unit))
