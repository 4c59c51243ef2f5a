"""The plain loop, which can run any stage, whatever its directions."""

from math import prod

from ...dialects.algebra.size import limits
from ..kernel_ir.stage import Stage
from .tiling import ScheduledStage, Tiling

_THREADS = 256


def scheduled_plainly(stage: Stage) -> ScheduledStage:
    """An element a thread, along what is written."""
    tile = dict.fromkeys(stage.dims, 1)
    for dim in reversed(stage.parallel if stage.is_sequential else stage.dims):
        room = _THREADS // prod(tile.values())
        tile[dim] = min(limits(dim.extent)[1], 1 << room.bit_length() - 1)
    return stage, Tiling(tile, _THREADS)
