"""The ways for a CPU to run one stage: as products or as loops over tiles, whole or in parts."""

from collections.abc import Iterator
from functools import partial

from ....dialects.algebra.size import hint
from ...kernel_ir.accesses import accesses_of
from ...kernel_ir.nested import NestedProducts
from ...kernel_ir.rewrites.windows import slides, written_out
from ...kernel_ir.stage import Stage, size_of
from ...kernel_ir.terms import Load
from ...schedule.scheduler import Scheduler
from ...schedule.split_rows import split_rows
from ...schedule.tiling import Schedule, Tiling
from .blocking import best_blocking
from .nest_parts import in_parts_of_middle, in_parts_of_rows
from .nested import best_nested_tiling
from .split_k import in_parts
from .tiles import CpuTiling, best_cpu_tiling

_FEW_TAPS = 9


class CpuScheduler(Scheduler):
    layout_effort = 64  # Its searches are quick, and a depthwise layer in a poor layout is slow.
    tiny_bytes = 8 << 10

    chains_products = crosses_nests = True
    most_interleaved = 32

    def schedule(
        self, stage: Stage, share: float, scratch_numbers: Iterator[int] | None
    ) -> Schedule:
        tiled = partial(self.tiled, share=share)
        schedules = [[whole := tiled(stage)]]
        is_window = isinstance(whole[1], CpuTiling) and _gains_written_out(stage)
        if is_window and (taps := written_out(stage, masked_loads_give_zero=False)):
            return [tiled(taps)]
        if scratch_numbers and self.may_gain_from_launches(stage, whole):
            if whole[1].efficiency_gap:
                schedules.append(
                    split_rows(stage, tiled, scratch_numbers, 4 * self.target.compute_units)
                )
            if parts := in_parts(whole, self.target, tiled, scratch_numbers):
                schedules.append(parts)
        return min(schedules, key=self.seconds)

    def nested_schedule(
        self, nest: NestedProducts, share: float, scratch_numbers: Iterator[int] | None
    ) -> Schedule | None:
        tiled, target = partial(self.tiled, share=share), self.target
        if scratch_numbers and (parts := in_parts_of_rows(nest, target, tiled, scratch_numbers)):
            return parts
        if not (tiling := best_nested_tiling(nest.normalized_last(), target)):
            return None
        whole: Schedule = [(nest.stage, tiling)]
        if not scratch_numbers:
            return whole
        parts = in_parts_of_middle(nest, tiling, target, tiled, scratch_numbers)
        return min(whole, parts or whole, key=self.seconds)

    def best_tiling(self, stage: Stage, share: float) -> Tiling:
        product = None if stage.partial else best_blocking(stage, self.target)
        if product and product.is_clear_winner:
            return product
        plain = best_cpu_tiling(stage, self.target, share)
        return product if product and product.seconds < plain.seconds else plain


def _gains_written_out(stage: Stage) -> bool:
    """Many taps pay for their code only if neighbours share vectors: channels last, stride 1."""
    for access in accesses_of(stage):
        if isinstance(access.origin, Load) and slides([access.origin]):
            taps = {step for dim, step in access.steps.items() if dim in stage.reduced}
            points = {step for dim, step in access.steps.items() if dim in stage.parallel}
            shares = taps <= points and access.element_bytes not in taps
            return shares or hint(size_of(stage.reduced)) <= _FEW_TAPS
    return False
