"""Finding a stage's tile.

A tile grows from one element, always along the dimension that saves the most traffic. That
lengthens the shortest runs first, whatever their directions, and then widens the reuse of
broadcasts. Of the tiles on that path the fastest wins, since the last ones starve the GPU of
blocks. A reduction has two more paths: from whole rows, and towards many blocks.

No tile has room for long runs in three directions. There the path goes on with the tiles that a
block does in turns.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from math import log2, prod

from ....dialects.algebra.index import Dim
from ....dialects.algebra.linear_layout import ceil_log2
from ....dialects.algebra.size import is_symbolic
from ....dialects.targets import FULL_GRID, ON_GRAIN_IF_MISALIGNED, WARP_SIZE, Target
from ...kernel_ir.accesses import Tile, accesses_of, widest_element
from ...kernel_ir.stage import Stage
from ...kernel_ir.traffic import MemoryTraffic
from ...schedule.tiling import Tiling
from .cost import MOST_THREADS, CostModel, tile_count

RUNNERS_UP = 2
_FAR_OFF_GRAIN = 0.2
"""A tile with a larger efficiency gap comes after every other that is not hopeless."""
_HOPELESS = 16
"""Times as slow as the fastest."""
MOST_WIDENINGS = 4


def best_tiling(stage: Stage, target: Target, share: float) -> Tiling:
    model, ones = CostModel(stage, target, share), dict.fromkeys(stage.dims, 1)
    paths = [_growth(model, ones)]
    if stage.reduced and not (stage.is_sequential or stage.partial):
        paths.append(_growth(model, ones | {dim: _whole(dim) for dim in stage.reduced}))
        paths.append(
            _growth(model, ones, min(FULL_GRID * share, tile_count(stage.parallel, ones) / 8))
        )
    tiles = {tuple(tile.values()): tile for path in paths for tile in path}
    tilings = [*map(model.price, tiles.values())]
    tilings += [each for tiling in tilings[-2:] for each in _in_turns(model, tiling.tile)]
    tilings.sort(key=lambda tiling: tiling.seconds)
    best, *others = sorted(tilings, key=partial(_is_a_last_resort, fastest=tilings[0]))
    return replace(best, runners_up=tuple(others[:RUNNERS_UP]))


def widened(memory: MemoryTraffic, covered: Tile) -> Tile:
    """What a block covers with twice the turns, along the dimension that saves the most."""
    wider = (
        {**covered, dim: min(2 * covered[dim], dim.extent)}
        for dim in reversed(memory.stage.parallel)
        if covered[dim] < dim.extent
    )
    return min(wider, key=memory.traffic, default=covered)


def nearby_tilings(stage: Stage, tile: Tile, target: Target) -> list[Tiling]:
    """With twice as much of one dimension, half as much of one, or both. The fastest come first."""
    stays_packed = stage.moves_only and widest_element(accesses_of(stage)) == 1
    model = CostModel(stage, target, 1, load=2 if stays_packed else 1)
    dims = stage.parallel if stage.is_sequential or stage.partial else stage.dims
    longer = [{dim: size} for dim in dims for size in _next_sizes(dim, tile[dim])]
    shorter = [{dim: 1 << ceil_log2(tile[dim]) - 1} for dim in dims if tile[dim] > 1]
    pairs = product([{}, *longer], [{}, *shorter])
    tiles = ({**tile, **a, **b} for a, b in pairs if a.keys() != b.keys())
    tilings = (model.price(each) for each in tiles if model.threads(each) <= MOST_THREADS)
    return sorted(tilings, key=lambda tiling: tiling.seconds)


def _in_turns(model: CostModel, tile: Tile) -> Iterator[Tiling]:
    stage, memory, covered = model.stage, model.memory, tile
    whole = (x for x in memory.accesses if x.dims.issuperset(stage.dims))
    if stage.reduced or stage.has_sizes or len({dim for x in whole for dim in x.direction[:1]}) < 3:
        return
    if memory.worst_efficiency(tile) < ON_GRAIN_IF_MISALIGNED:
        for _ in range(MOST_WIDENINGS):
            yield model.price(tile, covered := widened(memory, covered))


def _is_a_last_resort(tiling: Tiling, fastest: Tiling) -> bool:
    """A tile that does not fill a warp is on grain only because it moves next to nothing."""
    is_idle = prod(tiling.tile.values()) < min(WARP_SIZE, prod(fastest.tile.values()))
    is_hopeless = tiling.seconds > _HOPELESS * fastest.seconds
    return is_idle or is_hopeless or tiling.efficiency_gap > _FAR_OFF_GRAIN


def _growth(model: CostModel, tile: dict[Dim, int], fewest_blocks: float = 0) -> Iterator[Tile]:
    stage = model.stage
    growable = stage.parallel if stage.is_sequential else stage.dims
    # A reduction's few results count for more than their bytes: they too must be on grain.
    traffic = partial(model.memory.traffic, least_store=model.memory.bytes / 200)
    while prod(tile.values()) == 1 or model.threads(tile) <= MOST_THREADS:
        yield tile
        grown = [tile | {dim: size} for dim in growable for size in _next_sizes(dim, tile[dim])]
        if not (grown := [new for new in grown if model.blocks(new) >= fewest_blocks]):
            return
        before, size = traffic(tile), prod(tile.values())
        gains = [(before - traffic(new)) / log2(prod(new.values()) / size) for new in grown]
        tile = grown[max(reversed(range(len(grown))), key=gains.__getitem__)]


def _next_sizes(dim: Dim, size: int) -> list[int]:
    """Twice as many elements, or all of them if they are near."""
    whole = _whole(dim)
    return [2 * size] * (2 * size < whole) + [whole] * (size < whole < 4 * size)


def _whole(dim: Dim) -> int:
    """For a symbolic extent, the power of two that holds its hint."""
    return 1 << ceil_log2(dim.at_hints.extent) if is_symbolic(dim.extent) else dim.extent
