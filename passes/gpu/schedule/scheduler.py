"""The ways for a GPU to run one stage, and the choice among them.

Elementwise work only needs a tile. A reduction may instead be a matrix product, a window that is
written out, or a single pass over its rows, and it may be split into launches.
"""

from collections.abc import Iterable, Iterator
from functools import partial

from ....dialects.algebra.index import Dim
from ....dialects.algebra.size import hint, is_symbolic
from ....dialects.targets import FULL_GRID, SECTOR_BYTES, VECTOR_BYTES
from ...kernel_ir.accesses import Access
from ...kernel_ir.nested import NestedProducts
from ...kernel_ir.rewrites.alignment import share_rows
from ...kernel_ir.rewrites.interleaved import read_whole_rows
from ...kernel_ir.rewrites.one_pass import in_one_pass
from ...kernel_ir.rewrites.runs import with_joined_runs
from ...kernel_ir.rewrites.windows import folds_prefixes, shares_taps, written_out
from ...kernel_ir.stage import Stage, size_of
from ...schedule.scheduler import Scheduler
from ...schedule.split_rows import split_rows
from ...schedule.tiling import Schedule, ScheduledStage, Tiling
from .nests.search import nest_schedule
from .products.cost import DotTiling
from .products.search import product_schedule
from .tile_search import best_tiling

_GRAIN_WEIGHT = 10
"""Products, windows and reductions are priced by models that agree less on time than on grain."""


class GpuScheduler(Scheduler):
    worth_of_a_square = 3  # A nest is priced before its mask has joined it, and so skips nothing.

    def schedule(
        self, stage: Stage, share: float, scratch_numbers: Iterator[int] | None
    ) -> Schedule:
        special = stage.reduced and self._as_product_or_window(stage, share, scratch_numbers)
        return special or self._as_rows(stage, share, scratch_numbers)

    def nested_schedule(
        self, nest: NestedProducts, share: float, scratch_numbers: Iterator[int] | None
    ) -> Schedule | None:
        return nest_schedule(
            nest, self.target, share, partial(self.tiled, share=share), scratch_numbers
        )

    def best_tiling(self, stage: Stage, share: float) -> Tiling:
        return best_tiling(stage, self.target, share)

    def before_cuts(self, stage: Stage) -> Stage:
        """Short rows are better left to a thread each."""
        return with_joined_runs(stage) if read_whole_rows(stage) is stage else stage

    def prepared(self, stage: Stage) -> Stage:
        picking = read_whole_rows(stage)
        return stage if picking is stage else share_rows(picking)

    def in_launch_order(self, scheduled: Iterable[ScheduledStage]) -> list[ScheduledStage]:
        """Blocks start in order, so those with the longest K should not be left until last."""

        def k_of(each: ScheduledStage) -> int:
            stage, tiling = each
            return hint(size_of(stage.reduced)) if isinstance(tiling, DotTiling) else 0

        return sorted(scheduled, key=k_of, reverse=True)

    def preferred_walks(self, access: Access, tiling: Tiling) -> list[tuple[Dim, ...]] | None:
        """A product can transpose its operands, and asks only for whole vectors.

        It gets them if the longest dimension of a kind leads, as a convolution's channels do.
        A symbolic one may be of any length.
        """
        if not isinstance(tiling, DotTiling):
            return None
        if access.vector(tiling.tile) * access.element_bytes >= VECTOR_BYTES:
            return []
        walks = []
        for kind in tiling.kinds:
            if along := [dim for dim in access.direction if dim in kind]:
                longest = max(
                    along, key=lambda dim: (not is_symbolic(dim.extent), hint(dim.extent))
                )
                walks.append((longest, *(dim for dim in access.direction if dim != longest)))
        return walks

    def _as_product_or_window(
        self, stage: Stage, share: float, numbers: Iterator[int] | None
    ) -> Schedule:
        """Empty if it is neither."""
        tiled = partial(self.tiled, share=share)
        product = product_schedule(stage, self.target, share, tiled, numbers)
        if product and not product[0][1].efficiency_gap:
            return product
        schedules = [product] if product else []
        if shares_taps(stage) and (window := written_out(stage)):
            if folds_prefixes(stage):  # Threads that shared a row would each add mostly zeros.
                return [tiled(window)]
            schedules.append([tiled(window)])
        if not schedules:
            return []
        return min(
            [*schedules, [tiled(stage)]],
            key=lambda each: self.seconds(each) * (1 + _GRAIN_WEIGHT * each[0][1].efficiency_gap),
        )

    def _as_rows(self, stage: Stage, share: float, numbers: Iterator[int] | None) -> Schedule:
        tiled = partial(self.tiled, share=share)
        if not self.may_gain_from_launches(stage, whole := tiled(stage)):
            return [whole]
        forms, schedules = [stage], [[whole]]
        if (merged := in_one_pass(stage)) != stage:
            forms.append(merged)
            schedules.append([tiled(merged)])
        [(_, best)] = min(schedules, key=self.seconds)
        if numbers and (best.blocks < FULL_GRID * share or best.efficiency_gap):
            schedules += [
                split_rows(form, tiled, numbers, 4 * FULL_GRID, SECTOR_BYTES) for form in forms
            ]
        return min(schedules, key=self.seconds)
