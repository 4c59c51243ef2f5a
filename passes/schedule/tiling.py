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
    shortfall: float = 0
    """How far it is from the guarantee, in efficiency. 0 if on grain with a full grid."""
    rivals: tuple[Tiling, ...] = ()
    """The next best."""

    def rival(self, rank: int) -> Tiling:
        """Itself for 0, and the last of its rivals if it has too few."""
        return (self, *self.rivals)[: rank + 1][-1]


Phase = tuple[Stage, Tiling]
Plan = list[Phase]
"""The stages, one for each launch, that together do the work of one."""
