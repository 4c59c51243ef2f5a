"""The ways for a CPU to run one stage: as products or as loops over tiles, whole or in parts."""

from collections.abc import Iterator
from functools import partial

from ...kernel_ir.nested import NestedProducts
from ...kernel_ir.stage import Stage
from ...schedule.scheduler import Scheduler
from ...schedule.split_rows import split_rows
from ...schedule.tiling import Schedule, Tiling
from .blocking import best_blocking
from .nested import best_nested_tiling
from .split_k import in_parts
from .tiles import best_cpu_tiling


class CpuScheduler(Scheduler):
    def schedule(
        self, stage: Stage, share: float, scratch_numbers: Iterator[int] | None
    ) -> Schedule:
        tiled = partial(self.tiled, share=share)
        schedules = [[whole := tiled(stage)]]
        if scratch_numbers and self.may_gain_from_launches(stage, whole):
            if whole[1].efficiency_gap:
                schedules.append(
                    split_rows(stage, tiled, scratch_numbers, 4 * self.target.compute_units)
                )
            if parts := in_parts(whole, self.target, tiled, scratch_numbers):
                schedules.append(parts)
        return min(schedules, key=self.seconds)

    def nested_tiling(self, nest: NestedProducts) -> Tiling | None:
        return best_nested_tiling(nest.normalized_last(), self.target)

    def best_tiling(self, stage: Stage, share: float) -> Tiling:
        product = None if stage.partial else best_blocking(stage, self.target)
        if product and product.is_clear_winner:
            return product
        plain = best_cpu_tiling(stage, self.target, share)
        return product if product and product.seconds < plain.seconds else plain
