"""Tiles that the cost model did not propose, for when its own are off grain or would spill."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from math import gcd, prod

from ....dialects.algebra.linear_layout import ceil_log2
from ....dialects.algebra.size import hint, is_symbolic
from ....dialects.targets import BANK_BYTES
from ...kernel_ir.accesses import Tile, accesses_of, widest_element
from ...kernel_ir.nested import is_nested
from ...kernel_ir.rewrites.interleaved import converts_to_pick
from ...kernel_ir.rewrites.windows import shares_taps, written_out
from ...kernel_ir.stage import Stage
from ...kernel_ir.terms import BufferRef
from ...kernel_ir.traffic import MemoryTraffic
from ...schedule.scheduler import Scheduler
from ...schedule.tiling import TOO_SLOW, ScheduledStage, Tiling
from ..schedule.cost import USUAL_THREADS, InTurns
from ..schedule.products.cost import DotTiling, GpuProductTiling
from ..schedule.products.search import frugal_tilings
from ..schedule.tile_search import nearby_tilings, widened
from .covers import LONGEST_COVER, MOSTLY_USED

_ROW_THREADS, _MOST_PICKS = 64, 400
"""For threads that hold whole rows. With so few threads, each may have 255 registers."""
_ROOMY_THREADS = 128
"""The most with which two blocks fit on an SM, however many registers they take."""
_MOST_NEARBY = 6


def tiled_by_rows(stage: Stage, tiling: Tiling, halvings: int = 0) -> Tiling | None:
    """If a thread can hold a row. It takes a few, to come nearer to whole words."""
    if stage.reduced or len(stage.dims) < 2 or is_symbolic(stage.dims[-1].extent):
        return None
    *slower, row = stage.dims
    size = row.extent * widest_element(accesses_of(stage))
    each = BANK_BYTES // gcd(size, BANK_BYTES)
    while each > 1 and each * size > LONGEST_COVER:
        each //= 2
    rows, tile = _ROW_THREADS * max(1, each >> halvings), {}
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
    window = written_out(stage) if is_whole else None
    shares = shares_taps(stage)
    if window and shares:
        yield scheduler.tiled(window, 1)
    if is_nested(stage) or is_scattered(stage):
        return
    if isinstance(tiling, GpuProductTiling):
        forms = [window, stage] if window and not shares else [stage]
        others = [scheduler.tiled(form, 1) for form in forms]
    else:
        known = [each.tile for each in tiling.runners_up]
        nearby = nearby_tilings(stage, tiling.tile, scheduler.target)
        others = [(stage, each) for each in nearby if each.tile not in known][:_MOST_NEARBY]
    yield from (each for each in others if each[1].seconds < TOO_SLOW * tiling.seconds)


def is_scattered(stage: Stage) -> bool:
    """Whether the graph may leave gaps that no tile can close."""
    wanted = Counter[BufferRef]()
    for access in accesses_of(stage):
        if access.offsets:
            return True
        wanted[access.origin.buffer] += access.bytes // access.element_bytes
    return any(count <= MOSTLY_USED * hint(buffer.elements) for buffer, count in wanted.items())


def with_more_turns(stage: Stage, tiling: Tiling) -> Tiling:
    """A block does twice as many tiles, so that fewer units of DRAM are shared with another."""
    if isinstance(tiling, DotTiling) or stage.has_sizes:
        return tiling
    covered = tiling.covered if isinstance(tiling, InTurns) else tiling.tile
    covered = widened(MemoryTraffic(stage), covered)
    return InTurns(tiling.tile, tiling.threads, tiling.seconds, covered=covered)


def in_small_blocks(stage: Stage, tiling: Tiling) -> Tiling:
    """A thread keeps its share of the tile, and may have twice the registers."""
    while tiling.threads > _ROOMY_THREADS and not isinstance(tiling, DotTiling):
        tiling = replace(tiling, tile=_half_of(stage, tiling.tile), threads=tiling.threads // 2)
    return tiling


def halved(stage: Stage, tiling: Tiling) -> Tiling:
    """With more threads, or else with less of the dimension that matters least to its runs."""
    if isinstance(tiling, DotTiling) or prod(tiling.tile.values()) <= tiling.threads:
        return tiling
    rows = prod(tiling.tile[dim] for dim in stage.parallel)
    if converts_to_pick(stage) and rows <= tiling.threads:
        return tiling  # Threads that shared a row would exchange each pick.
    if tiling.threads < USUAL_THREADS:
        return replace(tiling, threads=2 * tiling.threads)
    return replace(tiling, tile=_half_of(stage, tiling.tile))


def _half_of(stage: Stage, tile: Tile) -> Tile:
    sizes = ((dim, tile[dim]) for dim in stage.parallel)
    halves = [{**tile, dim: 1 << ceil_log2(size) - 1} for dim, size in sizes if size > 1]
    return min(halves, key=MemoryTraffic(stage).traffic, default=tile)
