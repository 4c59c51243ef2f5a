"""How near a written kernel comes to the guarantee, by its predicted counters and registers."""

from collections.abc import Sequence
from math import floor
from typing import NamedTuple

from ....dialects.support.elements import tensor_bytes
from ....dialects.support.mlir import ir
from ....dialects.support.ops import body_of
from ....dialects.targets import (
    BANK_BYTES,
    PRODUCT_SHARED_BYTES,
    REQUEST_BYTES,
    SHARED_BYTES,
    SMALL_KERNEL_BYTES,
    WARPGROUP_SHARED_BYTES,
)
from ....dialects.tile import operand_stages, uses_warpgroups
from ...analysis.layouts import Layouts
from ...kernel_ir.accesses import accesses_of, widest_element
from ...kernel_ir.stage import Stage
from ..predict.counters import grain_margin

_STATE_REGISTERS, _PICKING_STATE_REGISTERS = 24, 48
"""What a thread needs beside its data; and what it may, for the addresses and masks of picks."""
_SAFE_MARGIN, _AT_RISK = 1.02, 0.99
"""The prediction samples tiles, so it may be a little off."""


class Score(NamedTuple):
    """Each is a share of what is wanted, and counts only where those before it are equal."""

    room: float
    """0 without the shared memory that it needs, and a half if it is sure to spill."""
    grain: float
    request_bytes: float
    safety: float
    """Of its prediction. It is below 1 if it may spill."""

    @property
    def keeps_the_guarantee(self) -> bool:
        return self.room == self.grain == 1 <= self.safety


GOOD = Score(1, 1, 1, _SAFE_MARGIN)


def fits(kernel: ir.OpView) -> bool:
    """Whether it has no more shared memory than a block may."""
    multiplies = any(map(operand_stages, body_of(kernel)))
    most = PRODUCT_SHARED_BYTES if multiplies else SHARED_BYTES
    return bool(
        kernel.shared_bytes.value <= (WARPGROUP_SHARED_BYTES if uses_warpgroups(kernel) else most)
    )


def judge(
    kernel: ir.OpView, stages: Sequence[Stage], layouts: Layouts, spare_registers: int, picks: bool
) -> tuple[Score, bool]:
    """With whether its tightest bound is that of DRAM."""
    if not fits(kernel):
        return Score(0, 0, 0, 0), False
    # Warpgroups have no fragments, and seldom load.
    room = 0.5 if spare_registers < _STATE_REGISTERS and not uses_warpgroups(kernel) else 1
    moved = sum(tensor_bytes(tensor.type) for tensor in (*kernel.operands, *kernel.results))
    if moved < SMALL_KERNEL_BYTES / 2:
        return GOOD._replace(room=room), False
    layouts.infer(kernel)
    factor, request_bytes, is_set_by_dram = grain_margin(kernel, layouts)
    is_narrow_move = all(
        stage.moves_only and widest_element(accesses_of(stage)) < BANK_BYTES for stage in stages
    )
    width = min(1, request_bytes / REQUEST_BYTES / _SAFE_MARGIN) if is_narrow_move else 1
    most = _AT_RISK if picks and spare_registers < _PICKING_STATE_REGISTERS else _SAFE_MARGIN
    # A later attempt is modelled as slower, so it must be clearly better.
    grain, safety = min(floor(100 * factor) / 100, 1), round(min(factor, most), 2)
    return Score(room, grain, round(width, 2), safety), is_set_by_dram
