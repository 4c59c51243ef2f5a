"""Finding a nest's schedule on a GPU: its tile, and whether `middle` is split among blocks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import product
from math import ceil

from .....dialects.algebra.fragments import WGMMA_SIDE
from .....dialects.algebra.linear_layout import ceil_log2
from .....dialects.algebra.size import is_at_least, limits
from .....dialects.targets import FULL_GRID, Target
from ....kernel_ir.nested import NestedProducts
from ....kernel_ir.stage import Stage
from ....schedule.tiling import Schedule, ScheduledStage
from ..products.search import powers_of_two
from ..tile_search import RUNNERS_UP
from .cost import SHORTEST_SIDE, WARPS, GpuNestTiling, NestModel, threads_for
from .form import NestForm, NestTile, forms_of
from .parts import in_parts

_LARGEST = NestTile(128, 64, 256)
_FEW_ROWS = 32
"""With no more than these, or a tile of them and so many times as long a `middle`, it is split."""
_SHORTEST_PART, _FEWEST_COLUMNS = 256, 64


def nest_schedule(
    nest: NestedProducts,
    target: Target,
    share: float,
    tiled: Callable[[Stage], ScheduledStage],
    scratch_numbers: Iterator[int] | None,
) -> Schedule | None:
    """It is split only if there are scratch numbers."""
    if not (forms := forms_of(nest, target)):
        return None
    if scratch_numbers and len(forms) == 1 and (length := _part_length(forms[0])):
        if not (tiling := _fastest(forms[0], share, length)):
            return None
        parts = in_parts(forms[0], length, scratch_numbers)
        plan = tiling.plans[0]._replace(form=parts.form)
        tiling = replace(tiling, plans=(plan,), runners_up=())
        return [(parts.stage, tiling), tiled(parts.merge)]
    tilings = [x for form in forms if (x := _by_warpgroups(form, share) or _fastest(form, share))]
    if len(tilings) < len(forms):
        return None
    stores = (store for form in forms for store in form.nest.stage.stores)
    return [(Stage(nest.stage.dims, tuple(stores)), _side_by_side(tilings))]


def _part_length(form: NestForm) -> int | None:
    """Of each part of `middle`, if it is to be split. That gives each SM a few blocks."""
    batch, rows, middle = form.nest.dims
    blocks = batch.at_hints.extent
    few = max(_FEW_ROWS, min(_LARGEST.rows, middle.at_hints.extent // _FEW_ROWS))
    if len(form.passes) > 1 or blocks >= FULL_GRID or not is_at_least(few, rows.extent):
        return None
    even = ceil(middle.at_hints.extent * blocks / (4 * FULL_GRID))
    length = max(_SHORTEST_PART, 1 << ceil_log2(even))
    return None if is_at_least(length, middle.extent) else length


def _by_warpgroups(form: NestForm, share: float) -> GpuNestTiling | None:
    found = _fastest(replace(form, by_warpgroups=True), share) if form.suits_warpgroups else None
    return found if found and not found.efficiency_gap else None


def _fastest(form: NestForm, share: float, part_length: int | None = None) -> GpuNestTiling | None:
    model, middle = cache(partial(NestModel, form, share)), form.nest.dims.middle.at_hints.extent
    length = min(middle, part_length or middle)

    def priced(tiles: Iterable[NestTile]) -> list[GpuNestTiling]:
        parts = ceil(middle / length)
        found = (model(threads_for(form, x)).price(x, length, parts) for x in tiles)
        return sorted(filter(None, found), key=lambda each: each.seconds)

    usual, every = _tiles(form)
    found = priced(usual) or priced(every)
    if found and found[0].efficiency_gap:
        found = priced([*(each.plans[0].tile for each in found), *_with_neighbours(form, every)])
    return replace(found[0], runners_up=tuple(found[1 : 1 + RUNNERS_UP])) if found else None


def _with_neighbours(form: NestForm, tiles: list[NestTile]) -> list[NestTile]:
    """Narrow heads that lie side by side share units of DRAM, and are best read together."""
    widest = max((tile.columns for tile in tiles), default=0)
    counts = [count for count in (2, WARPS) if form.nest.dims.batch.extent % count == 0]
    return [x._replace(batch=count) for x in tiles if x.columns == widest for count in counts]


def _tiles(form: NestForm) -> tuple[list[NestTile], list[NestTile]]:
    """The usual ones, and those for when none fits: they repeat more of the first products."""
    _, rows, middle = form.nest.dims
    if form.by_warpgroups:
        heights = powers_of_two(WGMMA_SIDE, _LARGEST.rows, rows.at_hints.extent)
        widths = powers_of_two(WGMMA_SIDE, _LARGEST.columns, form.columns.at_hints.extent)
        return [NestTile(m, WGMMA_SIDE, n) for m, n in product(heights, widths)], []
    height = max(x.instruction.shape[0] for x in (*form.firsts.values(), *form.lasts.values()))
    # However short its hint, a symbolic side may be long.
    heights = powers_of_two(height, _LARGEST.rows, limits(rows.extent)[1])
    steps = powers_of_two(SHORTEST_SIDE, _LARGEST.middle, limits(middle.extent)[1])
    widths = powers_of_two(SHORTEST_SIDE, _LARGEST.columns, form.columns.at_hints.extent)
    fewest = min(height * WARPS, heights[-1]), min(_FEWEST_COLUMNS, widths[-1])
    tiles = [NestTile(*sides) for sides in product(heights, steps, widths)]
    # With the most columns, it is better that two warps repeat them than several blocks.
    tall = (x for x in tiles if x.rows * (1 + (x.columns == _LARGEST.columns)) >= fewest[0])
    return [x for x in tall if x.columns >= fewest[1]], tiles


def _side_by_side(tilings: list[GpuNestTiling]) -> GpuNestTiling:
    if len(tilings) == 1:
        return tilings[0]
    return GpuNestTiling(
        {dim: size for each in tilings for dim, size in each.tile.items()},
        max(each.threads for each in tilings),
        sum(each.seconds for each in tilings),
        sum(each.blocks for each in tilings),
        max(each.efficiency_gap for each in tilings),
        kinds=tuple(dict.fromkeys(kind for each in tilings for kind in each.kinds)),
        plans=tuple(plan for each in tilings for plan in each.plans),
    )
