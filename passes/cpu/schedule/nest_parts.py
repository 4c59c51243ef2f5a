"""Cutting a nest into parts, for tasks enough. A second launch merges them.

Where products go across, the rows are cut. Where there are few rows, as in decoding, `middle` is.
Neither depends on the number of threads.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import ceil

from ....dialects.algebra.size import hint, is_at_least, is_symbolic
from ....dialects.support.elements import element_bytes
from ....dialects.targets import Target
from ...kernel_ir.crossed import split_rows_across
from ...kernel_ir.masks import wanted_where
from ...kernel_ir.nested import NestedProducts
from ...kernel_ir.parts import masked_to_part, middle_parts
from ...kernel_ir.rewrites.running_maximum import waits, with_running_maximum
from ...kernel_ir.stage import Stage, size_of
from ...schedule.tiling import Schedule, ScheduledStage
from .nested import ROWS_ACROSS, NestedTiling, best_nested_tiling, in_other_tasks

_MOST_PARTS, _MOST_PARTIAL_BYTES = 4, 8 << 20
_FEW_ROWS, _PART, _MANY_PARTS = 32, 512, 16

Tiled = Callable[[Stage], ScheduledStage]


def in_parts_of_rows(
    nest: NestedProducts, target: Target, tiled: Tiled, numbers: Iterator[int]
) -> Schedule | None:
    """A mask makes the parts unequal, so then there are more."""
    (batch, rows, middle), columns = nest.dims, nest.columns[-1]
    if not nest.goes_across(columns) or is_symbolic(rows.extent):
        return None
    wanted = ceil(target.compute_units * (2 if wanted_where(nest) else 1) / hint(batch.extent))
    sums = hint(size_of([batch, middle, columns])) * element_bytes(nest.lasts[0].total.type)
    most = min(wanted, _MOST_PARTS, rows.extent // ROWS_ACROSS, _MOST_PARTIAL_BYTES // sums)
    if not (count := next((n for n in range(most, 1, -1) if rows.extent % n == 0), None)):
        return None
    parts, merge = split_rows_across(nest, count, numbers)
    tiling = best_nested_tiling(parts, target)
    return [(parts.stage, tiling), tiled(merge)] if tiling else None


def in_parts_of_middle(
    nest: NestedProducts, whole: NestedTiling, target: Target, tiled: Tiled, numbers: Iterator[int]
) -> Schedule | None:
    """`whole` is its tiling in one piece. The parts do the same work, since each skips the rest."""
    (batch, rows, middle), stage, exponential = nest.dims, nest.stage, None
    tasks = hint(batch.extent) * ceil(hint(rows.extent) / whole.tile[rows])
    length = _PART * ceil(hint(middle.extent) / _PART / _MANY_PARTS)
    if whole.across or not is_at_least(_FEW_ROWS, rows.extent) or hint(middle.extent) <= length:
        return None
    if tasks >= 2 * target.compute_units or any(len(x.siblings) > 1 for x in nest.totals):
        return None
    if any(waits(x, middle) for fold in stage.reductions for x in fold.operands):
        restated = with_running_maximum(stage, middle)
        if not restated or restated[1].is_binary:  # That would move a rounding to 16 bits.
            return None
        stage, exponential = restated
    parts = middle_parts(NestedProducts(stage), length, exponential, numbers)
    masked = masked_to_part(parts, length)
    if not (tiling := best_nested_tiling(masked, target)):
        return None
    seconds = in_other_tasks(whole.seconds, tasks, tasks * hint(parts.part.extent), target)
    return [(masked.stage, replace(tiling, seconds=seconds)), tiled(parts.merge)]
