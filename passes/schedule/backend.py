"""All that the shared passes know of a target."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ...dialects.support.mlir import ir
from ...dialects.targets import Target
from ..analysis.layouts import Layouts
from ..support.base import Pass
from .launches import LaunchWriter
from .scheduler import Scheduler
from .tiling import ScheduledStage


@dataclass(frozen=True)
class Backend(ABC):
    target: Target

    # The target's own passes, by their places in the pipeline.
    before_layouts: ClassVar[tuple[Pass, ...]] = ()
    after_fusion: ClassVar[tuple[Pass, ...]] = ()
    after_tiling: ClassVar[tuple[Pass, ...]] = ()
    lowering: ClassVar[Pass]

    @property
    @abstractmethod
    def scheduler(self) -> Scheduler:
        """It gives a stage's schedules, and the layouts that a schedule prefers."""

    @abstractmethod
    def write_kernel(
        self, launches: LaunchWriter, scheduled: Sequence[ScheduledStage], plain: bool
    ) -> ir.OpView:
        """The tile.kernel of one launch. A `plain` one converts no layout, and always fits."""

    def fits(self, kernel: ir.OpView) -> bool:
        """Whether a tile.kernel stays within what the machine gives one."""
        return True

    def add_copies(self, function: ir.OpView) -> None:
        """Those that its kernels would gain from, for `fuse` to keep or drop."""
        return None

    def counters(self, kernel: ir.OpView, layouts: Layouts) -> dict[str, Any]:
        """What it can predict of a tile.kernel, for the report."""
        return {}
