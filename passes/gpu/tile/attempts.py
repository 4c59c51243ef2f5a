"""Writing a GPU's kernel, which is where the guarantee is kept.

A large kernel's counters are predicted as soon as it is written, and if they fall short, other
layouts and the next best tiles are tried.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product

from ....dialects.support.elements import tensor_bytes
from ....dialects.support.memo import memo_of
from ....dialects.support.mlir import ir
from ....dialects.support.ops import body_of
from ....dialects.targets import (
    PRODUCT_SHARED_BYTES,
    SHARED_BYTES,
    SMALL_KERNEL_BYTES,
    WARPGROUP_SHARED_BYTES,
)
from ....dialects.tile import operand_stages, uses_warpgroups
from ...kernel_ir.stage import Stage
from ...kernel_ir.terms import BufferRef
from ...schedule.launches import LaunchWriter
from ...schedule.plain import scheduled_plainly
from ...schedule.tiling import ScheduledStage, Tiling
from ..predict.counters import grain_margin
from ..schedule.products.cost import GpuProductTiling
from ..schedule.tile_search import RUNNERS_UP
from .product_writer import ProductWriter
from .thread_layouts import assign_thread_layouts
from .thread_mapping import Distribution
from .writer import BlockWriter

_SAFE_MARGIN = 1.02
"""The prediction samples tiles, so it may be a little off."""
_Attempt = tuple[int, Distribution]
"""Which of the model's best tiles, and how it is distributed among threads."""


def write_plain(launches: LaunchWriter, scheduled: Sequence[ScheduledStage]) -> ir.OpView:
    return launches.write(
        [scheduled_plainly(x) for x, _ in scheduled], partial(_write_stage, Distribution.PLAIN)
    )


def write_best(
    launches: LaunchWriter, scheduled: Sequence[ScheduledStage], first_rank: int
) -> ir.OpView:
    """A repeated layer takes the attempt that won for the first."""
    known = memo_of(write_best)
    key = tuple((stage, *tiling.tile.values(), tiling.seconds) for stage, tiling in scheduled)
    if key in known:
        return _write(launches, scheduled, known[key])
    tried: dict[_Attempt, ir.OpView] = {}
    margins: dict[_Attempt, float] = {}
    for attempt in _attempts(scheduled, first_rank):
        tried[attempt] = _write(launches, scheduled, attempt)
        margins[attempt] = _margin(tried[attempt], launches)
        if margins[attempt] >= _SAFE_MARGIN:
            break
    # A later attempt is modelled as slower, so it must be clearly better on grain.
    known[key] = max(margins, key=lambda attempt: round(margins[attempt], 2))
    best = tried.pop(known[key])
    for op in tried.values():
        op.erase()
    return best


def fits(kernel: ir.OpView) -> bool:
    """Whether it has no more shared memory than a block may."""
    multiplies = any(map(operand_stages, body_of(kernel)))
    most = PRODUCT_SHARED_BYTES if multiplies else SHARED_BYTES
    return bool(
        kernel.shared_bytes.value <= (WARPGROUP_SHARED_BYTES if uses_warpgroups(kernel) else most)
    )


def _attempts(scheduled: Sequence[ScheduledStage], first_rank: int) -> Iterator[_Attempt]:
    all_multiply = all(isinstance(tiling, GpuProductTiling) for _, tiling in scheduled)
    flat = [] if all_multiply else [Distribution.FLAT]
    ranks = sorted(range(1 + RUNNERS_UP), key=lambda rank: rank != first_rank)
    return product(ranks, [*flat, Distribution.PADDED])


def _write(
    launches: LaunchWriter, scheduled: Sequence[ScheduledStage], attempt: _Attempt
) -> ir.OpView:
    rank, distribution = attempt
    # The sizes of a split reduction's scratch buffers depend on its tile.
    ranked = [
        (stage, tiling.candidate(0 if stage.partial else rank)) for stage, tiling in scheduled
    ]
    return launches.write(ranked, partial(_write_stage, distribution))


def _write_stage(
    distribution: Distribution,
    stage: Stage,
    tiling: Tiling,
    threads: int,
    buffers: Mapping[BufferRef, ir.Value],
) -> int:
    if isinstance(tiling, GpuProductTiling):
        writer: BlockWriter = ProductWriter(stage, tiling, threads, buffers)
    else:
        assignment = assign_thread_layouts(stage, tiling.tile, threads, distribution)
        writer = BlockWriter(stage, assignment, buffers)
    writer.write()
    return writer.shared_bytes


def _margin(kernel: ir.OpView, launches: LaunchWriter) -> float:
    if not fits(kernel):
        return 0
    moved = sum(tensor_bytes(tensor.type) for tensor in (*kernel.operands, *kernel.results))
    if moved < SMALL_KERNEL_BYTES / 2:
        return _SAFE_MARGIN
    launches.layouts.infer(kernel)
    return grain_margin(kernel, launches.layouts)
