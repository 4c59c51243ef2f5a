"""Nested products as a chain of stages, through which a task takes a few whole rows.

The rows lie in the lanes of vectors, so they are the N of all products. The folds between them
then need no shuffle, and the large operands, which attention calls keys and values, are on the
left, where they are broadcast from wherever they lie.

    stage      M         N       K         takes                  hands over
    first      middle    rows    k                                its sums
    between    middle    rows              the sums               the weights, in their place
    last       columns   rows    middle    the weights
    across     middle    columns rows      the weights

Each first product is a stage, and so are the last ones with the same columns. Those may also take
totals, if their epilogue has a use for them. The stage between stores what has no columns.

A product that goes across needs all rows. A task then takes them all, a few at a time, and holds
that product's sums meanwhile.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from math import ceil, lcm

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import dims_of
from ....dialects.algebra.size import hint, is_symbolic
from ....dialects.panel import Axis
from ....dialects.support.mlir import ir
from ....dialects.targets import Target
from ...kernel_ir.masks import wanted_where
from ...kernel_ir.nested import NestedProducts
from ...kernel_ir.stage import Stage, Store
from ...kernel_ir.terms import BufferRef, Load, Reduce, Term, postorder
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

WANTED = BufferRef(-1, 1, "handed")
"""The stage between stores here where it needs the sums. Other handed buffers are numbered from 0.
They all have next to no elements, since they cost no traffic."""
ROWS_ACROSS = 64
"""The K of a product that goes across, between two trips of its sums through memory."""

_FIRST_BLOCK = 1024
"""A first product's K. It is the same in every nest, and so is the rounding of the sums."""
_BLOCK, _MASKED_BLOCK = 128, 64
"""The last product's K. Its left operand then stays in the first cache. Masks skip whole blocks."""
_MOST_PANELS, _MOST_HELD_BYTES = 16, 4 << 20
_TRIPS = 4
"""Of the sums to the last cache and back, if they do not fit the second."""


@dataclass(frozen=True, kw_only=True)
class NestedTiling(Tiling):
    firsts: tuple[CpuProductTiling, ...]
    between: Stage
    lasts: tuple[CpuProductTiling, ...]
    across: CpuProductTiling | None = None


def best_nested_tiling(nest: NestedProducts, target: Target) -> NestedTiling | None:
    """None unless the sums are floats of one type, and there are rows for half a vector."""
    element, *others = {product.total.type for product in (*nest.firsts, *nest.lasts)}
    if others or not isinstance(element, ir.F32Type | ir.F64Type):
        return None
    size, wanted = element.width // 8, wanted_where(nest)
    batch, all_rows, middle = (dim.at_hints.extent for dim in nest.dims)
    if 2 * all_rows * size < target.cpu.vector_bytes:
        return None
    firsts, between, lasts = _stages(nest, wanted, panel_width(target.cpu, size))
    across = lasts.pop() if nest.goes_across(nest.columns[-1]) else None
    models = [ProductModel(first, target, _FIRST_BLOCK) for first in firsts]
    models += (ProductModel(last, target, _MASKED_BLOCK if wanted else _BLOCK) for last in lasts)
    width, *widths = {model.tile[1] for model in models}
    if widths:
        return None
    lanes = target.cpu.vector_bytes // size
    sums = batch * middle * round_up(all_rows, lanes)
    held = middle * size * max(len(firsts), len(nest.weights))
    folding = OperandCosts(firsts[0].at_hints, target.cpu).between(between.at_hints) * sums
    folding += traffic_cycles(between.at_hints, target)

    def tiling(rows: int) -> NestedTiling:
        products = tuple(model.with_columns(rows) for model in models)
        is_far = rows * held > target.cpu.l2_bytes / 2
        trips = is_far * _TRIPS * batch * all_rows * held / FAR_BYTES_PER_CYCLE
        tasks = batch * ceil(all_rows / rows)
        cycles = parallel_cycles((folding + trips) / tasks, tasks, target)
        seconds = sum(product.seconds for product in products) + cycles / CYCLES_PER_SECOND
        tile = dict.fromkeys(nest.stage.dims, 1) | {nest.dims.rows: min(rows, all_rows)}
        before, after = products[: len(firsts)], products[len(firsts) :]
        return NestedTiling(tile, 1, seconds, firsts=before, between=between, lasts=after)

    most = min(
        _MOST_HELD_BYTES // held,
        round_up(all_rows, width),
        *(model.block_columns for model in models),
    )
    if across:
        rows = max(width, min(most, ROWS_ACROSS) // width * width)
        return _with_across(tiling(rows), across, bool(wanted), target)
    sizes = (width << power for power in range(_MOST_PANELS.bit_length()))
    tilings = [tiling(rows) for rows in sizes if rows <= max(width, most)]
    return min(tilings, key=lambda each: each.seconds)


def _with_across(
    tiling: NestedTiling, matrices: Matrices, is_masked: bool, target: Target
) -> NestedTiling | None:
    """Its blocks of K are the rows that the other stages take at a time."""
    batch, middle, columns, all_rows = matrices.extents
    rows = tiling.lasts[0].blocking.task[Axis.N]
    if any(map(is_symbolic, (middle, columns, all_rows))):
        return None
    if middle * columns * matrices.element_bytes > _MOST_HELD_BYTES:
        return None
    model = ProductModel(matrices, target, rows)
    height, width = model.tile
    if is_masked:  # A tile must not reach into a block that is skipped.
        height = 1 << height.bit_length() - 1
    across, k = model.with_columns(round_up(columns, width)), min(rows, all_rows)
    blocking = replace(
        across.blocking,
        task=(
            1,
            round_up(middle, lcm(height, matrices.lanes(target.cpu))),
            round_up(columns, width),
        ),
        block=(across.blocking.block[0], k),
        tile=(height, width),
        runs=(k,),
    )
    tasks = hint(batch)
    seconds = in_other_tasks(tiling.seconds, tasks * ceil(all_rows / rows), tasks, target)
    return replace(
        tiling, seconds=seconds + across.seconds, across=replace(across, blocking=blocking)
    )


def in_other_tasks(seconds: float, old: int, new: int, target: Target) -> float:
    """What the same work takes if it is cut into another number of tasks."""
    cycles = seconds * CYCLES_PER_SECOND
    each = cycles * cycles / parallel_cycles(cycles, old, target)
    slowing = parallel_cycles(each * old / new, new, target) / parallel_cycles(each, old, target)
    return seconds * slowing


def _stages(
    nest: NestedProducts, wanted: Term | None, width: int
) -> tuple[list[Matrices], Stage, list[Matrices]]:
    (batch, rows, middle), dims = nest.dims, nest.stage.dims
    in_panel = Index.of(rows) % width + Index.of(middle) * width

    def places(terms: Iterable[Term], address: Index, start: int = 0) -> dict[Term, Load]:
        buffers = ((x, BufferRef(start + n, 1, "handed")) for n, x in enumerate(terms))
        return {x: Load(x.type, (), buffer, address, ()) for x, buffer in buffers}

    def stored(places: Mapping[Term, Load]) -> tuple[Store, ...]:
        return tuple(Store(place.buffer, place.address, x) for x, place in places.items())

    sums = places((first.total for first in nest.firsts), in_panel)
    weights = places(nest.weights, in_panel)
    roots = [store.value for columns in nest.columns for store in nest.stores_along(columns)]
    epilogue = postorder(roots, stop=lambda term: isinstance(term, Reduce))
    used = (total for total in nest.totals if total in epilogue)
    totals = places(used, Index.of(rows), max(len(sums), len(weights)))
    handed = [*stored(weights), *stored(totals), *nest.row_stores]
    handed += [Store(WANTED, in_panel, wanted)] if wanted else []
    between = Stage(dims, tuple(handed)).replacing(sums)

    taken: dict[Term, Term] = dict(totals)
    for last in nest.lasts:
        [element] = last.total.elements
        element = element.rebuilt(tuple(weights.get(x, x) for x in element.operands), {})
        taken[last.total] = last.total.rebuilt((*last.total.initial, element), {})
    firsts = (
        _over(Stage(dims, (store,)), batch, middle, rows, first.total.over[0])
        for first, store in zip(nest.firsts, stored(sums), strict=True)
    )
    lasts = (
        _over(Stage(dims, nest.stores_along(x)).replacing(taken), batch, *axes)
        for x in nest.columns
        for axes in [(middle, x, rows) if nest.goes_across(x) else (x, rows, middle)]
    )
    before, after = ([Matrices(x, (x.dims[Axis.K].extent,)) for x in xs] for xs in (firsts, lasts))
    return before, _over(between, batch, middle, rows, Dim(len(dims), 1)), after


def _over(stage: Stage, *axes: Dim) -> Stage:
    """With these as its batch, M, N and K."""
    dims = dims_of(axis.extent for axis in axes)
    return stage.substitute(dict(zip(axes, map(Index.of, dims), strict=True)), dims)
