"""Tiles that the cost model did not propose, for when its own are off grain or would spill."""

from collections.abc import Iterator
from dataclasses import replace
from math import gcd, prod

from ....dialects.algebra.linear_layout import ceil_log2
from ....dialects.algebra.size import is_symbolic
from ....dialects.targets import BANK_BYTES
from ...kernel_ir.accesses import accesses_of, widest_element
from ...kernel_ir.nested import is_nested
from ...kernel_ir.rewrites.windows import written_out
from ...kernel_ir.stage import Stage
from ...kernel_ir.traffic import MemoryTraffic
from ...schedule.scheduler import Scheduler
from ...schedule.tiling import ScheduledStage, Tiling
from ..schedule.cost import USUAL_THREADS
from ..schedule.products.cost import DotTiling, GpuProductTiling
from ..schedule.products.search import frugal_tilings
from .covers import LONGEST_COVER

_ROW_THREADS, _MOST_PICKS = 64, 400
"""For threads that hold whole rows. With so few threads, each may have 255 registers."""


def tiled_by_rows(stage: Stage, tiling: Tiling) -> Tiling | None:
    """If a thread can hold a row. It takes a few, if that makes whole words."""
    if stage.reduced or len(stage.dims) < 2 or is_symbolic(stage.dims[-1].extent):
        return None
    *slower, row = stage.dims
    size = row.extent * widest_element(accesses_of(stage))
    each = BANK_BYTES // gcd(size, BANK_BYTES)
    rows, tile = _ROW_THREADS * (each if each * size <= LONGEST_COVER else 1), {}
    for dim in reversed(slower):
        tile[dim] = rows if is_symbolic(dim.extent) else min(rows, dim.extent)
        rows >>= ceil_log2(tile[dim])
    if size > LONGEST_COVER or rows > 1 or row.extent * len(stage.loads) > _MOST_PICKS:
        return None
    return replace(
        tiling, tile={dim: tile.get(dim, dim.extent) for dim in stage.dims}, threads=_ROW_THREADS
    )


def last_resorts(stage: Stage, tiling: Tiling, scheduler: Scheduler) -> Iterator[ScheduledStage]:
    """Other ways to run a stage, which are modelled as slower but may waste less."""
    if isinstance(tiling, GpuProductTiling):
        tried = [replace(tiling, runners_up=()), *tiling.runners_up]
        for each in frugal_tilings(stage, tiling, scheduler.target):
            if each not in tried:
                tried.append(each)
                yield stage, each
    is_whole = stage.reduced and not (stage.partial or is_nested(stage))
    if is_whole and (window := written_out(stage)):
        yield scheduler.tiled(window, 1)


def halved(stage: Stage, tiling: Tiling) -> Tiling:
    """With more threads, or else with less of the dimension that matters least to its runs."""
    if isinstance(tiling, DotTiling) or prod(tiling.tile.values()) <= tiling.threads:
        return tiling
    if tiling.threads < USUAL_THREADS:
        return replace(tiling, threads=2 * tiling.threads)
    sizes = ((dim, tiling.tile[dim]) for dim in stage.parallel)
    halves = [{**tiling.tile, dim: 1 << ceil_log2(size) - 1} for dim, size in sizes if size > 1]
    return replace(tiling, tile=min(halves, key=MemoryTraffic(stage).traffic, default=tiling.tile))
