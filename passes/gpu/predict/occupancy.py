"""How well a kernel fills the GPU. This is a model: only ptxas knows a kernel's registers."""

from collections import Counter
from collections.abc import Sequence
from math import ceil
from typing import Any

from ....dialects.support.mlir import ir
from ....dialects.targets import (
    BYTES_IN_FLIGHT,
    FEWEST_RESIDENT,
    FULL_GRID,
    REGISTER_BYTES,
    Target,
)
from ....dialects.tile import has_producer
from ..emit.persistent import resident_blocks
from .traffic import Traffic

_STATE_REGISTERS, _MOST_DATA_REGISTERS = 24, 104


def model_occupancy(kernel: ir.OpView, stages: Sequence[Traffic], target: Target) -> dict[str, Any]:
    threads, blocks = kernel.threads.value, sum(each.blocks for each in stages)
    held = max(_at_once(each.held_bytes) for each in stages) / REGISTER_BYTES
    registers = _STATE_REGISTERS + min(ceil(held), _MOST_DATA_REGISTERS)
    resident = target.resident_blocks(threads, threads * registers, kernel.shared_bytes.value)
    if has_producer(kernel):
        resident = resident_blocks(kernel, target)
    loading = sum(_at_once(each.loaded_bytes) * each.blocks for each in stages) / blocks
    in_flight = round(loading * min(resident, blocks / target.compute_units))
    wave = resident * target.compute_units
    has_blocks = blocks >= FULL_GRID and resident >= FEWEST_RESIDENT
    return {
        "blocks": blocks,
        "resident_blocks": resident,
        "bytes_in_flight": in_flight,
        "last_wave_fill": round(((blocks - 1) % wave + 1) / wave, 3),
        "fills_gpu": has_blocks and (in_flight >= BYTES_IN_FLIGHT or not loading),
    }


def _at_once(by_region: Counter[ir.Operation]) -> float:
    """The loads of a loop's iteration are in flight together, as are those outside all loops."""
    return max(by_region.values(), default=0)
