"""Finding a matrix product's schedule on a GPU.

That is the order in which its dimensions are flattened, its tile, and whether K is split
among blocks. A product with a tiny M, N or K has no reuse to speak of, and is left
to be the reduction that it is. So are pooling and depthwise convolution.
"""

from bisect import insort
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import inf, prod
from typing import Any

from .....dialects.algebra.fragments import WGMMA_SIDE, Box
from .....dialects.algebra.index import Dim
from .....dialects.algebra.size import ceil_div, hint
from .....dialects.support.elements import element_bytes
from .....dialects.targets import BANK_ROW_BYTES, DRAM_UNIT_BYTES, FULL_GRID, VECTOR_BYTES, Target
from ....kernel_ir.products import Contraction, contraction_of, without_idle_guards
from ....kernel_ir.rewrites.split_k import split_k
from ....kernel_ir.rewrites.windows import slides
from ....kernel_ir.stage import Stage, memory_order, size_of
from ....kernel_ir.traffic import MemoryTraffic
from ....schedule.tiling import ScheduledStage
from ..tile_search import RUNNERS_UP
from .cost import BlockPlan, GpuProductTiling, ProductModel, spread, usual_extents
from .flattening import by_warpgroups, multiplication_of

_SMALLEST = (4, 8), (8, 3)
"""Products, by their narrower side and their K."""
_LONG_K, _MOST_PRODUCTS = 64, 4
_SHORTEST_SIDE, _LONGEST_SIDE = 16, 256
_MOST_MATRICES = 8
_TYPICAL_SHAPE = Box(1, 64, 64, 32)
_NEAR = 1.1
"""Of orders whose traffic is this near the least, the one that suits the largest access wins."""
_FAR_OFF_GRAIN, _SAME_GAP = 0.15, 0.03
"""Aligned pieces and the lower floor for odd rows make up for an efficiency gap of the first."""
_LEAST_STEPS = 4
"""In each part of a split-K."""
_SCRATCH_BYTES = 4 << 20
"""With more partial sums than this, there are tiles enough without splitting."""
_SPLIT = 1.15
"""A split takes scratch memory and a launch that cannot overlap, so it must be clearly faster."""

_Searched = tuple[ProductModel, list[BlockPlan], list[GpuProductTiling]]
"""A model, the tiles that fit, and the fastest of those."""


def product_schedule(
    stage: Stage,
    target: Target,
    share: float,
    tiled: Callable[[Stage], ScheduledStage],
    scratch_numbers: Iterator[int] | None,
) -> list[ScheduledStage]:
    """Empty unless the stage is a matrix product. It is split only if there are scratch numbers."""
    stage = without_idle_guards(stage).split_at_divisions().merged()
    if not (found := _most_on_grain(_models(stage, target, share))):
        return []
    model, blocks, (whole, *runners_up) = found
    if scratch_numbers and (split := _best_split(model, blocks, whole.seconds)):
        count, step = split
        count = ceil_div(model.extents.k, ceil_div(model.extents.k, step * count) * step)
        k = ceil_div(size_of(model.form.k), step * count) * step
        first, second = split_k(stage, model.form, count, k, scratch_numbers)
        for part, tiling in product_schedule(first, target, share, tiled, None):
            return [(part, replace(tiling, seconds=_SPLIT * tiling.seconds)), tiled(second)]
    return [(stage, replace(whole, runners_up=tuple(runners_up)))]


def frugal_tilings(
    stage: Stage, tiling: GpuProductTiling, target: Target
) -> Iterator[GpuProductTiling]:
    """The fastest tile with the longest runs, the least of the weights, the longest step or the
    fewest sums in a thread.

    Where columns run on from one image into the next, no two are known to be neighbours. So each
    image is first tried as a matrix of its own.
    """
    memory, (_, rows, columns, _) = MemoryTraffic(stage), usual_extents(tiling.form)

    def thinness(block: BlockPlan) -> tuple[int, int]:
        _, height, width, _ = block.shape
        return (height, -width) if rows > columns else (width, -height)

    for form in dict.fromkeys((_unbroken(stage, tiling.form), tiling.form)):
        model = ProductModel(memory, form, tiling.multiplications, target, 1)
        if blocks := _blocks(model):
            nearest = _nearest_to_grain(model, blocks)
            choices = nearest, _with_most(blocks, thinness), _with_most(nearest, _depth)
            for choice in *choices, _with_most(nearest, _smallness):
                yield from _fastest(model, choice, 1, 1)


def _with_most(blocks: list[BlockPlan], key: Callable[[BlockPlan], Any]) -> list[BlockPlan]:
    most = max(map(key, blocks))
    return [block for block in blocks if key(block) == most]


def _depth(block: BlockPlan) -> int:
    return block.shape.k


def _smallness(block: BlockPlan) -> float:
    return block.threads / prod(block.shape.sums)


def _unbroken(stage: Stage, form: Contraction) -> Contraction:
    """With only those columns that lie side by side in the result. The others join the batch."""
    written = max(stage.stores, key=lambda store: hint(store.buffer.elements)).address
    starts = (n for n, dim in enumerate(form.n) if written.slope(dim) == size_of(form.n[n + 1 :]))
    at = next(starts, 0)
    return replace(form, batch=form.batch + form.n[:at], n=form.n[at:])


def _most_on_grain(models: Iterable[ProductModel]) -> _Searched | None:
    """The first whose best tile is on grain, or else the nearest."""
    searched: list[_Searched] = []
    for model in models:
        if blocks := _blocks(model):
            tilings = _fastest(model, blocks, 1, 1 + RUNNERS_UP)
            if tilings[0].efficiency_gap > _FAR_OFF_GRAIN:
                blocks = _nearest_to_grain(model, blocks, _FAR_OFF_GRAIN)
                tilings = _fastest(model, blocks, 1, 1 + RUNNERS_UP)
            searched.append((model, blocks, tilings))
            if not tilings[0].efficiency_gap:
                break
    return min(searched, key=lambda each: each[2][0].efficiency_gap, default=None)


def _blocks(model: ProductModel) -> list[BlockPlan]:
    """A plan for each tile that fits."""
    return [block for shape in _shapes(model) if (block := model.block(shape))]


def _nearest_to_grain(
    model: ProductModel, blocks: Sequence[BlockPlan], tolerable: float = 0
) -> list[BlockPlan]:
    """Those whose efficiency gap is tolerable, or about the least."""
    gaps = [model.price(block, 1).efficiency_gap for block in blocks]
    most = max(tolerable, min(gaps) + _SAME_GAP)
    return [block for block, gap in zip(blocks, gaps, strict=True) if gap <= most]


def _fastest(
    model: ProductModel, blocks: Sequence[BlockPlan], parts: int, most: int, limit: float = inf
) -> list[GpuProductTiling]:
    """The first few. Those whose bound is past the last of them, or the limit, are not priced."""
    found: list[tuple[float, int, GpuProductTiling]] = []
    for bound, n in sorted((model.least_seconds(b, parts), n) for n, b in enumerate(blocks)):
        if bound > limit:
            break
        tiling = model.price(blocks[n], parts)
        insort(found, (tiling.seconds, n, tiling))
        if len(found) >= most:
            limit = min(limit, found[most - 1][0])
    return [tiling for _, _, tiling in found[:most]]


def _best_split(
    model: ProductModel, blocks: Sequence[BlockPlan], seconds: float
) -> tuple[int, int] | None:
    """The number of parts and the K of a step, if a split takes less time than that."""
    suited: dict[int, list[BlockPlan]] = {}
    for block in blocks:
        for parts in _parts(model, block.shape):
            suited.setdefault(parts, []).append(block)
    best = None
    for parts, candidates in suited.items():
        finishing = _finishing_seconds(model, parts)
        for tiling in _fastest(model, candidates, parts, 1, (seconds - finishing) / _SPLIT):
            if (total := _SPLIT * tiling.seconds + finishing) < seconds:
                best, seconds = (parts, tiling.shape.k), total
    return best


def _models(stage: Stage, target: Target, share: float) -> Iterator[ProductModel]:
    """One for each instruction that could do it, the most powerful first.

    They have the order of dimensions in which a typical tile has the least traffic.
    """
    form = contraction_of(stage)
    if not form or len(form.products) > _MOST_PRODUCTS or not _has_reuse(stage, form, target):
        return
    memory = MemoryTraffic(stage)
    traffic = {x: memory.traffic(spread(x, _TYPICAL_SHAPE)) for x in _orders(memory, form)}
    form = next(x for x in traffic if traffic[x] <= _NEAR * min(traffic.values()))
    multiplications = tuple(multiplication_of(each, target) for each in form.products)
    if len({each.instruction for each in multiplications}) > 1:
        return
    if target.warpgroup_products_per_second and min(usual_extents(form)[1:]) >= WGMMA_SIDE:
        wide = tuple(filter(None, (by_warpgroups(each, target) for each in form.products)))
        if len(wide) == len(form.products) and len({each.instruction for each in wide}) == 1:
            yield ProductModel(memory, form, wide, target, share)
    yield ProductModel(memory, form, multiplications, target, share)


def _has_reuse(stage: Stage, form: Contraction, target: Target) -> bool:
    """Enough to repay padding its narrower side and its K to those of a tile."""
    _, rows, columns, k = usual_extents(form)
    side = min(rows, columns)
    if any(side >= narrowest and k >= shallowest for narrowest, shallowest in _SMALLEST):
        return True
    # Three filters will do on tensor cores, as in a decoder's last layer.
    on_tensor_cores = all(multiplication_of(each, target).instruction.mma for each in form.products)
    return on_tensor_cores and side > 1 and k >= _LONG_K and slides(stage.loads)


def _orders(memory: MemoryTraffic, form: Contraction) -> Iterator[Contraction]:
    """Each kind of dimension follows one of the large accesses that run along it."""
    accesses = sorted(memory.accesses, key=lambda access: -access.bytes)

    def choices(kind: tuple[Dim, ...]) -> list[tuple[Dim, ...]]:
        along = (a.address for a in accesses if not a.address.dims.isdisjoint(kind))
        return list(dict.fromkeys(tuple(memory_order(kind, at)) for at in along))[:3] or [kind]

    for m, n, k in product(*map(choices, (form.m, form.n, form.k))):
        yield replace(form, batch=choices(form.batch)[0], m=m, n=n, k=k)


def _shapes(model: ProductModel) -> Iterator[Box]:
    instruction, (batch, rows, columns, k) = model.instruction, model.extents
    if instruction.by_warpgroups:
        # One warpgroup or two, and steps of half a swizzled row or a whole one.
        sides = (
            powers_of_two(WGMMA_SIDE, 2 * WGMMA_SIDE, rows),
            powers_of_two(WGMMA_SIDE, _LONGEST_SIDE, columns),
        )
        row = BANK_ROW_BYTES // instruction.operand_bytes
        # Threads may have to turn other elements, which has bank conflicts in half a row.
        steps = (
            (row // 2, row)
            if instruction.operand_bytes == 2
            else powers_of_two(row // 2, row, k)[-1:]
        )
        yield from (Box(1, *each) for each in product(*sides, steps))
        return
    vector = VECTOR_BYTES // instruction.operand_bytes
    usual = min(DRAM_UNIT_BYTES // instruction.operand_bytes, 64 if instruction.mma else 16)
    least = [max(size, vector) for size in instruction.shape]
    heights, widths = (
        powers_of_two(least[n], _LONGEST_SIDE, e) for n, e in enumerate((rows, columns))
    )
    # A matrix that has room for more never gains from fewer rows, or from shorter runs.
    heights = [size for size in heights if size >= _SHORTEST_SIDE] or heights[-1:]
    run = DRAM_UNIT_BYTES // instruction.operand_bytes
    widths = [size for size in widths if size >= max(run, _SHORTEST_SIDE)] or widths[-1:]
    k_sizes = powers_of_two(max(least[2], usual // 2), 4 * usual, k)
    if len(k_sizes) > 1 and k % usual == 0 and k_sizes[0] < usual:
        del k_sizes[0]  # Short steps are only for wasting less of the last.
    # Matrices that are narrower than a run are neighbours in memory, and go in one tile.
    batches = powers_of_two(1, _MOST_MATRICES, batch) if min(rows, columns) < run else [1]
    for height, width, step in product(heights, widths, k_sizes):
        # A long, thin tile is only for a long, thin matrix.
        if (height <= 4 * width or width >= columns) and (width <= 4 * height or height >= rows):
            yield from (Box(count, height, width, step) for count in batches)


def powers_of_two(least: int, most: int, extent: int) -> list[int]:
    """Up to the first that covers the extent."""
    sizes = [least]
    while sizes[-1] < min(most, extent):
        sizes.append(2 * sizes[-1])
    return sizes


def _parts(model: ProductModel, shape: Box) -> list[int]:
    """K is split only so far as to give each SM a few blocks."""
    counts = model.counts(shape)
    blocks, steps, parts = prod(counts.sums), counts.k, [1]
    wanted = 4 * FULL_GRID * model.share / blocks if blocks < FULL_GRID * model.share else 1
    most = min(wanted, steps / _LEAST_STEPS, _SCRATCH_BYTES * model.share / _sum_bytes(model))
    while (more := parts[-1] + max(1, parts[-1] // 3)) <= most:
        parts.append(more)
    return parts[1:]


def _finishing_seconds(model: ProductModel, parts: int) -> float:
    """Partial sums are written and read again, by a launch of their own."""
    target = model.target
    waiting = 2 * target.launch_seconds * model.share
    return waiting + 2 * parts * _sum_bytes(model) / target.bytes_per_second


def _sum_bytes(model: ProductModel) -> int:
    return prod(model.extents.sums) * sum(
        element_bytes(each.total.type) for each in model.form.products
    )
