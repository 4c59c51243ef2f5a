"""Nested products as a chain of three stages, through which a task takes a few whole rows.

The rows lie in the lanes of vectors, so they are the N of both products. The folds between the two
then need no shuffle, and the large operands, which attention calls keys and values, are on the
left, where they are broadcast from wherever they lie.

    stage      M         N       K         takes                  hands over
    first      middle    rows    k                                its sums
    between    middle    rows              the sums               the weights, in their place
    last       columns   rows    middle    the weights

The last may also take totals, if its epilogue has a use for them.
"""

from dataclasses import dataclass
from math import ceil

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import dims_of
from ....dialects.panel import Axis
from ....dialects.support.mlir import ir
from ....dialects.targets import Target
from ...kernel_ir.masks import wanted_where
from ...kernel_ir.nested import NestedProducts
from ...kernel_ir.stage import Stage, Store
from ...kernel_ir.terms import BufferRef, Load, Reduce, Term, postorder, rewrite
from ...schedule.tiling import Tiling
from .blocking import (
    CYCLES_PER_SECOND,
    FAR_BYTES_PER_CYCLE,
    CpuProductTiling,
    ProductModel,
    parallel_cycles,
    traffic_cycles,
)
from .blocks import panel_width, round_up
from .matrices import Matrices
from .operands import OperandCosts

WANTED = BufferRef(-1, 1, "scratch")
"""The stage between stores here where it needs the sums. Handed buffers are numbered from 0."""

_BLOCK, _MASKED_BLOCK = 128, 64
"""The last product's K. Its left operand then stays in the first cache. Masks skip whole blocks."""
_MOST_PANELS, _MOST_HELD_BYTES = 16, 4 << 20
_TRIPS = 4
"""Of the sums to the last cache and back, if they do not fit the second."""


@dataclass(frozen=True, kw_only=True)
class NestedTiling(Tiling):
    first: CpuProductTiling
    between: Stage
    last: CpuProductTiling


def best_nested_tiling(nest: NestedProducts, target: Target) -> NestedTiling | None:
    """None unless the sums are floats of one type, and there are rows enough to fill a vector."""
    element, dims = nest.first.type, nest.dims
    if element != nest.last.type or not isinstance(element, ir.F32Type | ir.F64Type):
        return None
    size, wanted = element.width // 8, wanted_where(nest)
    batch, all_rows, _, middle, _ = (dim.at_hints.extent for dim in dims)
    if all_rows * size < target.cpu.vector_bytes:
        return None
    first, between, last = _stages(nest, wanted, panel_width(target.cpu, size))
    block = _MASKED_BLOCK if wanted else _BLOCK
    models = ProductModel(first, target), ProductModel(last, target, block)
    if (width := models[0].tile[1]) != models[1].tile[1]:
        return None
    sums = batch * middle * all_rows
    folding = OperandCosts(first.at_hints, target.cpu).between(between.at_hints) * sums
    folding += traffic_cycles(between.at_hints, target)

    def tiling(rows: int) -> NestedTiling:
        before, after = (model.with_columns(rows) for model in models)
        is_far = rows * middle * size > target.cpu.l2_bytes / 2
        trips = is_far * _TRIPS * sums * size / FAR_BYTES_PER_CYCLE
        tasks = batch * ceil(all_rows / rows)
        cycles = parallel_cycles((folding + trips) / tasks, tasks, target)
        seconds = before.seconds + cycles / CYCLES_PER_SECOND + after.seconds
        tile = dict.fromkeys(nest.stage.dims, 1) | {dims.rows: min(rows, all_rows)}
        return NestedTiling(tile, 1, seconds, first=before, between=between, last=after)

    most = min(
        _MOST_HELD_BYTES // (middle * size),
        round_up(all_rows, width),
        *(model.block_columns for model in models),
    )
    sizes = (width << power for power in range(_MOST_PANELS.bit_length()))
    tilings = [tiling(rows) for rows in sizes if rows <= max(width, most)]
    return min(tilings, key=lambda each: each.seconds)


def _stages(
    nest: NestedProducts, wanted: Term | None, width: int
) -> tuple[Matrices, Stage, Matrices]:
    batch, rows, columns, middle, k = nest.dims
    in_panel = Index.of(rows) % width + Index.of(middle) * width

    def place(number: int, term: Term) -> Load:
        """It has next to no elements, since it costs no traffic."""
        address = Index.of(rows) if number else in_panel
        return Load(term.type, (), BufferRef(number, 1, "scratch"), address, ())

    def stored(place: Load, value: Term) -> Store:
        return Store(place.buffer, place.address, value)

    sums, weight = place(0, nest.first), nest.weight
    roots = [store.value for store in nest.stage.stores]
    epilogue = postorder(roots, stop=lambda term: isinstance(term, Reduce))
    totals = {x: place(n, x) for n, x in enumerate((x for x in nest.totals if x in epilogue), 1)}
    handed = [stored(sums, weight), *(stored(own, total) for total, own in totals.items())]
    handed += [Store(WANTED, in_panel, wanted)] if wanted else []

    [product] = rewrite([nest.last], lambda x, new: sums if x is weight else x.rebuilt(new, {}))
    first = Stage(nest.stage.dims, (stored(sums, nest.first),))
    between = Stage(nest.stage.dims, tuple(handed)).replacing({nest.first: sums})
    last = nest.stage.replacing(dict([(nest.last, product), *totals.items()]))
    return (
        Matrices(_over(first, batch, middle, rows, k), (k.extent,)),
        _over(between, batch, middle, rows, Dim(Axis.K, 1)),
        Matrices(_over(last, batch, columns, rows, middle), (middle.extent,)),
    )


def _over(stage: Stage, *axes: Dim) -> Stage:
    """With these as its batch, M, N and K."""
    dims = dims_of(axis.extent for axis in axes)
    return stage.substitute(dict(zip(axes, map(Index.of, dims), strict=True)), dims)
