"""The CPU, as the shared passes see it."""

from collections.abc import Sequence

from ...dialects.support.mlir import ir
from ..schedule.backend import Backend
from ..schedule.launches import LaunchWriter
from ..schedule.relayout_constants import RelayoutConstants
from ..schedule.tiling import ScheduledStage
from .lower_to_cpu import LowerToCpu
from .panels.assign import AssignPanels
from .panels.chains import ChainProducts
from .panels.constants import PackConstants
from .schedule.scheduler import CpuScheduler
from .tile import write_kernel


class CpuBackend(Backend):
    before_layouts = (RelayoutConstants(only_depthwise=True),)
    after_fusion = (AssignPanels(),)
    after_tiling = ChainProducts(), PackConstants()
    lowering = LowerToCpu()

    @property
    def scheduler(self) -> CpuScheduler:
        return CpuScheduler(self.target)

    def write_kernel(
        self, launches: LaunchWriter, scheduled: Sequence[ScheduledStage], plain: bool
    ) -> ir.OpView:
        return write_kernel(launches, scheduled, self.target, plain)
