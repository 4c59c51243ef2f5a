"""What a scheduler decides for a stage."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from ...dialects.algebra.index import Dim
from ...dialects.algebra.linear_layout import ceil_log2
from ...dialects.algebra.size import is_symbolic
from ..kernel_ir.accesses import Tile
from ..kernel_ir.stage import Stage

TOO_SLOW = 3
"""Times the modelled time of the usual schedule. No gain in grain is worth that."""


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

    def along(self, dims: Iterable[Dim]) -> Self:
        """One that was chosen at the hints, for the dimensions themselves.

        Along a symbolic one the tile is a power of two, whatever divided the hint.
        """
        tile = {dim: self.tile[dim.at_hints] for dim in dims}
        tile |= {dim: 1 << ceil_log2(size) for dim, size in tile.items() if is_symbolic(dim.extent)}
        return replace(self, tile=tile, runners_up=tuple(x.along(tile) for x in self.runners_up))

    def candidate(self, rank: int) -> Tiling:
        """Itself for 0, and the last of its runners-up if it has too few."""
        return (self, *self.runners_up)[: rank + 1][-1]


ScheduledStage = tuple[Stage, Tiling]
Schedule = list[ScheduledStage]
"""The stages, one for each launch, that together do the work of one."""
