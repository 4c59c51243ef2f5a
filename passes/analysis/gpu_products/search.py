"""Finding a matrix product's schedule on a GPU.

That is the order in which its dimensions are flattened, its tile, and whether its depth is split
among blocks. A product with hardly any rows, columns or depth has no reuse to speak of, and is left
to be the reduction that it is. So are pooling and depthwise convolution.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from math import ceil, prod

from ....dialects.elements import element_bytes
from ....dialects.fragments import Box
from ....dialects.index import Dim
from ....dialects.targets import DRAM_UNIT_BYTES, FULL_GRID, VECTOR_BYTES, Target
from ..accesses import accesses_of
from ..phases import Phase
from ..products import Contraction, contraction_of, without_idle_guards
from ..stage import Stage, memory_order, size_of
from ..tile_search import RIVALS
from .cost import ProductModel, ProductTiling
from .flattening import split_depth

_FEWEST_ROWS, _LEAST_DEPTH, _MOST_PRODUCTS = 4, 8, 4
_SHORTEST_SIDE, _LONGEST_SIDE = 16, 256
_MOST_MATRICES = 8
_TYPICAL_SHAPE = Box(1, 64, 64, 32)
_LEAST_STEPS = 4
"""In each part of a split depth."""
_SCRATCH_BYTES = 6 << 20
"""With more partial sums than this, there are tiles enough without splitting."""
_SPLIT = 1.15
"""A split takes scratch memory and a launch that cannot overlap, so it must be clearly faster."""


def product_phases(
    stage: Stage,
    target: Target,
    share: float,
    tiled: Callable[[Stage], Phase],
    scratch_numbers: Iterator[int] | None,
) -> list[Phase]:
    """Empty unless the stage is a matrix product. It is split only if there are scratch numbers."""
    stage = without_idle_guards(stage).split_at_divisions().merged()
    if not (model := _model(stage, target, share)):
        return []
    tilings: dict[int, list[ProductTiling]] = {1: []}
    for shape in _shapes(model):
        parts = _parts(model, shape) if scratch_numbers else [1]
        for count, tiling in zip(parts, model.price(shape, parts), strict=False):
            tilings.setdefault(count, []).append(tiling)
    if not tilings[1]:
        return []
    whole = _best(tilings.pop(1))
    splits = {count: _best(each) for count, each in tilings.items()}
    seconds = {n: _SPLIT * t.seconds + _finishing_seconds(model, n) for n, t in splits.items()}
    count = min(seconds, key=seconds.__getitem__, default=0)
    if scratch_numbers and count and seconds[count] < whole.seconds:
        step = splits[count].shape.depth
        depth = ceil(model.extents.depth / step / count) * step
        count = ceil(model.extents.depth / depth)
        first, second = split_depth(stage, model.form, count, depth, scratch_numbers)
        for part, plan in product_phases(first, target, share, tiled, None):
            return [(part, replace(plan, seconds=_SPLIT * plan.seconds)), tiled(second)]
    return [(stage, whole)]


def _best(tilings: list[ProductTiling]) -> ProductTiling:
    best, *others = sorted(tilings, key=lambda tiling: tiling.seconds)
    return replace(best, rivals=tuple(others[:RIVALS]))


def _model(stage: Stage, target: Target, share: float) -> ProductModel | None:
    """With the order of dimensions in which a typical tile has the least traffic."""
    form = contraction_of(stage)
    if not form or len(form.products) > _MOST_PRODUCTS or size_of(form.depth) < _LEAST_DEPTH:
        return None
    if min(size_of(form.rows), size_of(form.columns)) < _FEWEST_ROWS:
        return None
    model = ProductModel(stage, form, target, share)
    if len({each.instruction for each in model.multiplications}) > 1:
        return None

    def traffic(candidate: Contraction) -> float:
        model.form = candidate
        return model.demand.traffic(model.spread(_TYPICAL_SHAPE))

    model.form = min(_orders(stage, form), key=traffic)
    return model


def _orders(stage: Stage, form: Contraction) -> Iterator[Contraction]:
    """Each kind of dimension follows one of the large accesses that run along it."""
    accesses = sorted(accesses_of(stage), key=lambda access: -access.bytes)

    def choices(kind: tuple[Dim, ...]) -> list[tuple[Dim, ...]]:
        along = (a.address for a in accesses if not a.address.dims.isdisjoint(kind))
        return list(dict.fromkeys(tuple(memory_order(kind, at)) for at in along))[:3] or [kind]

    for rows, columns, depth in product(*map(choices, (form.rows, form.columns, form.depth))):
        yield replace(form, batch=choices(form.batch)[0], rows=rows, columns=columns, depth=depth)


def _shapes(model: ProductModel) -> Iterator[Box]:
    instruction, (batch, rows, columns, depth) = model.multiplications[0].instruction, model.extents
    vector = VECTOR_BYTES // instruction.factor_bytes
    usual = min(DRAM_UNIT_BYTES // instruction.factor_bytes, 64 if instruction.mma else 16)
    least = [max(size, vector) for size in instruction.shape]
    heights, widths = (_sizes(least[n], _LONGEST_SIDE, e) for n, e in enumerate((rows, columns)))
    # A matrix that has room for more never gains from fewer rows, or from shorter runs.
    heights = [size for size in heights if size >= _SHORTEST_SIDE] or heights[-1:]
    run = DRAM_UNIT_BYTES // instruction.factor_bytes
    widths = [size for size in widths if size >= max(run, _SHORTEST_SIDE)] or widths[-1:]
    depths = _sizes(max(least[2], usual // 2), 4 * usual, depth)
    if len(depths) > 1 and depth % usual == 0 and depths[0] < usual:
        del depths[0]  # Short steps are only for wasting less of the last.
    # Matrices that are narrower than a run are neighbours in memory, and go in one tile.
    batches = _sizes(1, _MOST_MATRICES, batch) if min(rows, columns) < run else [1]
    for height, width, step in product(heights, widths, depths):
        # A long, thin tile is only for a long, thin matrix.
        if (height <= 4 * width or width >= columns) and (width <= 4 * height or height >= rows):
            yield from (Box(count, height, width, step) for count in batches)


def _sizes(least: int, most: int, extent: int) -> list[int]:
    """Powers of two, up to the first that covers the extent."""
    sizes = [least]
    while sizes[-1] < min(most, extent):
        sizes.append(2 * sizes[-1])
    return sizes


def _parts(model: ProductModel, shape: Box) -> list[int]:
    """The depth is split only so far as to give each processor a few blocks."""
    counts = model.counts(shape)
    blocks, steps, parts = prod(counts.sums), counts.depth, [1]
    wanted = 4 * FULL_GRID * model.share / blocks if blocks < FULL_GRID * model.share else 1
    most = min(wanted, steps / _LEAST_STEPS, _SCRATCH_BYTES * model.share / _sum_bytes(model))
    while (more := parts[-1] + max(1, parts[-1] // 3)) <= most:
        parts.append(more)
    return parts


def _finishing_seconds(model: ProductModel, parts: int) -> float:
    """Partial sums are written and read again, by a launch of their own."""
    target = model.target
    waiting = 2 * target.launch_seconds * model.share
    return waiting + 2 * parts * _sum_bytes(model) / target.bytes_per_second


def _sum_bytes(model: ProductModel) -> int:
    return prod(model.extents.sums) * sum(
        element_bytes(each.total.type) for each in model.form.products
    )
