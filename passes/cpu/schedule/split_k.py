"""Split-K: dividing the K of a CPU's product among tasks.

Where the result is small beside the operands, tasks that cut its rows and columns each read the
operands again, or read them in short runs. Tasks that cut K read long runs, once, and leave
only a few partial sums for a second launch to add.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ....dialects.targets import Target
from ...kernel_ir.products import contraction_of, without_idle_guards
from ...kernel_ir.rewrites.split_k import split_k
from ...kernel_ir.stage import Stage, size_of
from ...schedule.tiling import ScheduledStage
from .blocking import CpuProductTiling

_LEAST_K = 64
_K_FOR_EACH_SUM = 16
"""In each part, for each row or column of the result's shorter side."""
_SPLIT = 1.15
"""A split takes scratch memory and ends a chain, so it must be clearly faster."""


def in_parts(
    whole: ScheduledStage,
    target: Target,
    tiled: Callable[[Stage], ScheduledStage],
    scratch_numbers: Iterator[int],
) -> list[ScheduledStage]:
    """Empty unless it is a product that a split may suit. Constants keep their one packing."""
    stage, tiling = whole
    if not isinstance(tiling, CpuProductTiling) or tiling.has_weights or stage.has_sizes:
        return []
    batch, rows, columns, k = tiling.matrices.extents
    least_k = max(_LEAST_K, _K_FOR_EACH_SUM * min(rows, columns))
    most = min(2 * target.compute_units // batch, k // least_k)
    stage = without_idle_guards(stage)
    form = contraction_of(stage)
    assert form is not None
    # Equal parts of the slowest dimension need no guards and no divisions.
    parts = next((n for n in range(most, 1, -1) if form.k[0].extent % n == 0), None)
    if parts is None:
        return []
    first, second = split_k(stage, form, parts, size_of(form.k) // parts, scratch_numbers)
    first, split = tiled(first)
    # A part of an operand may look small enough to be read across its grain, but it is as far away.
    if (
        isinstance(split, CpuProductTiling)
        and split.blocking.transposes
        and not tiling.blocking.transposes
    ):
        return []
    return [(first, replace(split, seconds=_SPLIT * split.seconds)), tiled(second)]
