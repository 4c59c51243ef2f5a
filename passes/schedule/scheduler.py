"""What fusion and layout assignment ask of a target: how would you run this, and how fast?"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from ...dialects.algebra.index import Dim
from ...dialects.support.memo import memo_of
from ...dialects.targets import Target
from ..kernel_ir.accesses import Access
from ..kernel_ir.nested import NestedProducts
from ..kernel_ir.stage import Stage
from .tiling import Schedule, ScheduledStage, Tiling


@dataclass(frozen=True)
class Scheduler(ABC):
    """A `share` is how much of the machine a stage has, beside the others in its kernel."""

    target: Target
    worth_of_a_square: ClassVar[float] = 1.5
    """Times as long as kernels may take, to do without a temporary like attention's scores."""
    layout_effort: ClassVar[int] = 8
    """How many terms the search for layouts may have scheduled, for each op of the graph."""
    tiny_bytes: ClassVar[int] = 64 << 10
    """That search leaves smaller buffers alone, since a launch takes far longer than they do."""
    chains_products: ClassVar[bool] = False
    """Whether a later pass joins consecutive products, which its prices do not foresee."""
    crosses_nests: ClassVar[bool] = False
    """Whether it takes nests with products that go across, as crossed.py makes them."""
    most_interleaved: ClassVar[int] = 0
    """So many thin pieces are joined faster in registers than by way of a table of pointers."""

    @abstractmethod
    def schedule(
        self, stage: Stage, share: float, scratch_numbers: Iterator[int] | None
    ) -> Schedule:
        """The fastest way. Without numbers for the buffers between launches, it takes only one."""

    @abstractmethod
    def best_tiling(self, stage: Stage, share: float) -> Tiling:
        """For a stage that runs as it is, in one launch. Its sizes may be symbolic."""

    def nested_schedule(
        self, nest: NestedProducts, share: float, scratch_numbers: Iterator[int] | None
    ) -> Schedule | None:
        """None if the target cannot run these products without storing the first ones.

        A first product must get the same bits in every nest, whichever of its sides are the rows.
        """
        return None

    def before_cuts(self, stage: Stage) -> Stage:
        """The form in which the target would have one result, before it is cut at its pieces."""
        return stage

    def prepared(self, stage: Stage) -> Stage:
        """The form in which the target would have a stage, before it is given its share."""
        return stage

    def in_launch_order(self, scheduled: Iterable[ScheduledStage]) -> list[ScheduledStage]:
        return list(scheduled)

    def preferred_walks(self, access: Access, tiling: Tiling) -> list[tuple[Dim, ...]] | None:
        """The orders, fastest first, in which it would find a buffer; None for the usual ones."""
        return None

    def tiled(self, stage: Stage, share: float) -> ScheduledStage:
        simple = stage.simplified()
        known, question = memo_of(Scheduler.tiled), (simple, self, share)
        if question not in known:
            known[question] = self.best_tiling(simple, share)
        return simple, known[question]

    def seconds(self, schedule: Schedule) -> float:
        return sum(tiling.seconds + self.target.launch_seconds for _, tiling in schedule)

    def may_gain_from_launches(self, stage: Stage, whole: ScheduledStage) -> bool:
        """Another launch cannot speed up what takes less time than a launch."""
        is_brief = (
            self.seconds([whole]) < 2 * self.target.launch_seconds and not whole[1].efficiency_gap
        )
        return bool(stage.reduced) and not (stage.is_sequential or is_brief)
