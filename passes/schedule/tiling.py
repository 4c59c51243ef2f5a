"""What a scheduler decides for a stage."""

from __future__ import annotations

from dataclasses import dataclass

from ..kernel_ir.accesses import Tile
from ..kernel_ir.stage import Stage


@dataclass(frozen=True)
class Tiling:
    """A target adds its own decisions, such as a product's blocks, in a subclass."""

    tile: Tile
    threads: int
    seconds: float = 0
    blocks: int = 0
    efficiency_gap: float = 0
    """How far it is from the guarantee, in efficiency. 0 if on grain with a full grid."""
    runners_up: tuple[Tiling, ...] = ()
    """The next best candidates, which tuning times too."""

    def candidate(self, rank: int) -> Tiling:
        """Itself for 0, and the last of its runners-up if it has too few."""
        return (self, *self.runners_up)[: rank + 1][-1]


ScheduledStage = tuple[Stage, Tiling]
Schedule = list[ScheduledStage]
"""The stages, one for each launch, that together do the work of one."""
