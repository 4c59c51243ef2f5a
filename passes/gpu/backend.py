"""The GPU, as the shared passes see it."""

from collections.abc import Sequence
from typing import Any

from ...dialects.support.mlir import ir
from ..analysis.layouts import Layouts
from ..schedule.backend import Backend
from ..schedule.launches import LaunchWriter
from ..schedule.relayout_constants import RelayoutConstants
from ..schedule.tiling import ScheduledStage
from .emit.lower_to_gpu import LowerToGpu
from .operand_copies import copy_awkward_operands
from .predict.counters import predicted_figures
from .schedule.scheduler import GpuScheduler
from .tile.attempts import write_best, write_plain
from .tile.scores import fits


class GpuBackend(Backend):
    before_layouts = (RelayoutConstants(),)
    lowering = LowerToGpu()

    @property
    def scheduler(self) -> GpuScheduler:
        return GpuScheduler(self.target)

    def write_kernel(
        self, launches: LaunchWriter, scheduled: Sequence[ScheduledStage], plain: bool
    ) -> ir.OpView:
        if plain:
            return write_plain(launches, scheduled)
        return write_best(launches, scheduled, self.scheduler)

    def fits(self, kernel: ir.OpView) -> bool:
        return fits(kernel)

    def add_copies(self, function: ir.OpView) -> None:
        copy_awkward_operands(function)

    def counters(self, kernel: ir.OpView, layouts: Layouts) -> dict[str, Any]:
        return predicted_figures(kernel, layouts, self.target)
