"""The ways to run one stage, and the choice among them.

Elementwise work only needs a tile. A reduction may instead be a matrix product, a window that is
written out, or a single pass over its rows, and it may be split into launches.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ....dialects.targets import FULL_GRID, Target
from ...cpu.schedule.split_k import in_parts
from ...kernel_ir.rewrites.one_pass import in_one_pass
from ...kernel_ir.rewrites.windows import written_out
from ...kernel_ir.stage import Stage
from ...schedule.split_rows import Phase, split_rows
from .products.search import product_phases
from .tile_search import best_tiling

Plan = list[Phase]
"""A phase for each launch."""

_GRAIN_WEIGHT = 10
"""Products, windows and reductions are priced by models that agree less on time than on grain."""


@dataclass(frozen=True)
class Scheduler:
    target: Target
    share: float
    """How much of the machine the stage has, beside the others in its kernel."""
    scratch_numbers: Iterator[int] | None
    """For the buffers between launches. Without them, nothing is split."""

    def best(self, stage: Stage) -> Plan:
        special = self.target.is_gpu and stage.reduced and self._as_product_or_window(stage)
        return special or self._as_rows(stage)

    def _as_product_or_window(self, stage: Stage) -> Plan:
        """Empty if it is neither."""
        product = product_phases(stage, self.target, self.share, self._tiled, self.scratch_numbers)
        if product and not product[0][1].shortfall:
            return product
        plans = [product] if product else []
        if window := written_out(stage):
            plans.append([self._tiled(window)])
        if not plans:
            return []
        return min(
            [*plans, [self._tiled(stage)]],
            key=lambda plan: self._seconds(plan) * (1 + _GRAIN_WEIGHT * plan[0][1].shortfall),
        )

    def _as_rows(self, stage: Stage) -> Plan:
        target, numbers, whole = self.target, self.scratch_numbers, self._tiled(stage)
        # Another launch cannot speed up what takes less time than a launch.
        is_brief = self._seconds([whole]) < 2 * target.launch_seconds and not whole[1].shortfall
        if not stage.reduced or stage.is_sequential or is_brief:
            return [whole]
        forms, plans = [stage], [[whole]]
        if target.is_gpu and (merged := in_one_pass(stage)) != stage:
            forms.append(merged)
            plans.append([self._tiled(merged)])
        if numbers and self._is_worth_splitting(min(plans, key=self._seconds)):
            blocks = 4 * (FULL_GRID if target.is_gpu else target.processors)
            plans += [split_rows(form, self._tiled, numbers, blocks) for form in forms]
        if numbers and (parts := in_parts(whole, target, self._tiled, numbers)):
            plans.append(parts)
        return min(plans, key=self._seconds)

    def _is_worth_splitting(self, plan: Plan) -> bool:
        """Not if it is on grain and, on a GPU, has a block for every processor."""
        [(_, tiling)] = plan
        is_starved = self.target.is_gpu and tiling.blocks < FULL_GRID * self.share
        return is_starved or tiling.shortfall > 0

    def _tiled(self, stage: Stage) -> Phase:
        simple = stage.simplified()
        return simple, best_tiling(simple, self.target, self.share)

    def _seconds(self, plan: Plan) -> float:
        return sum(tiling.seconds + self.target.launch_seconds for _, tiling in plan)
