"""Writing a GPU's kernel, which is where the guarantee is kept.

A large kernel's counters are predicted as soon as it is written, and if they fall short, other
layouts, aligned pieces and the next best tiles are tried. So are smaller tiles, if it would spill.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from math import floor
from typing import NamedTuple

from ....dialects.support.elements import tensor_bytes
from ....dialects.support.memo import memo_of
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
from ....dialects.tile import operand_stages, updates_of, uses_warpgroups
from ...analysis.donations import donated_arguments
from ...kernel_ir.accesses import accesses_of, widest_element
from ...kernel_ir.rewrites.runs import permuted_dims
from ...kernel_ir.stage import Stage
from ...kernel_ir.terms import BufferRef
from ...schedule.launches import LaunchWriter
from ...schedule.plain import scheduled_plainly
from ...schedule.tiling import ScheduledStage, Tiling
from ..emit.pressure import peak_registers
from ..predict.counters import grain_margin
from ..schedule.nests.cost import GpuNestTiling
from ..schedule.products.cost import DotTiling, GpuProductTiling
from ..schedule.tile_search import RUNNERS_UP
from .nest_writer import write_nest
from .product_writer import ProductWriter
from .retiling import halved, tiled_by_rows
from .thread_layouts import assign_thread_layouts
from .thread_mapping import Distribution
from .writer import BlockWriter

_DATA_REGISTERS, _FALLBACK_REGISTERS, _MOST_HALVINGS = 112, 76, 3
"""A fallback has shifts, masks or an odd tile, which take registers beside the data."""
_SAFE_MARGIN = 1.02
"""The prediction samples tiles, so it may be a little off."""


class _Attempt(NamedTuple):
    rank: int
    """Among the model's best tiles."""
    distribution: Distribution
    stages: bool = False
    """Whether accesses may go by aligned pieces."""
    halvings: int = 0
    """Of each thread's share of the tile."""


class _Score(NamedTuple):
    """Each is a share of what is wanted, and counts only where those before it are equal."""

    grain: float
    request_bytes: float
    safety: float


_GOOD = _Score(1, 1, _SAFE_MARGIN)


def write_plain(launches: LaunchWriter, scheduled: Sequence[ScheduledStage]) -> ir.OpView:
    return launches.write(
        [x if isinstance(x[1], GpuNestTiling) else scheduled_plainly(x[0]) for x in scheduled],
        partial(_write_stage, _Attempt(0, Distribution.PLAIN)),
    )


def write_best(
    launches: LaunchWriter, scheduled: Sequence[ScheduledStage], first_rank: int
) -> ir.OpView:
    """A repeated layer takes the attempt that won for the first."""
    known = memo_of(write_best)
    key = tuple((stage, *tiling.tile.values(), tiling.seconds) for stage, tiling in scheduled)
    if key in known:
        return _write(launches, scheduled, known[key])
    is_narrow_move = all(
        stage.moves_only and widest_element(accesses_of(stage)) < BANK_BYTES
        for stage, _ in scheduled
    )
    tried: dict[_Attempt, ir.OpView] = {}
    scores: dict[_Attempt, _Score] = {}
    for planned in _attempts(scheduled, first_rank, scores):
        attempt, kernel = _within_registers(launches, scheduled, planned)
        tried[attempt], scores[attempt] = kernel, _score(kernel, launches, is_narrow_move)
        if attempt.stages and _is_crowded(kernel, 2 * _FALLBACK_REGISTERS):
            scores[attempt] = _Score(0, 0, 0)  # Spills would cost more than staging saves.
        if scores[attempt] == _GOOD:
            break
    known[key] = max(scores, key=scores.__getitem__)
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


def _attempts(
    scheduled: Sequence[ScheduledStage], first_rank: int, scores: Mapping[_Attempt, _Score]
) -> Iterator[_Attempt]:
    """Every way with the first tile. The others get the two ways that `scores` then has as best."""
    all_multiply = all(isinstance(tiling, DotTiling) for _, tiling in scheduled)
    distributions = [*([] if all_multiply else [Distribution.FLAT]), Distribution.PADDED]
    is_odd = any(size.bit_count() > 1 for _, x in scheduled for size in x.tile.values())
    has_rows = all(tiled_by_rows(*each) for each in scheduled)
    by_rows = [_Attempt(0, Distribution.BY_ROWS, stages=True)] if has_rows else []
    if permutes := not first_rank and all(permuted_dims(stage) for stage, _ in scheduled):
        yield from by_rows
    yield from (_Attempt(first_rank, each) for each in distributions)
    yield from (_Attempt(first_rank, each, stages=True) for each in distributions[: 1 + is_odd])
    best = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    for rank, way in product(range(1 + RUNNERS_UP), best):
        if rank != first_rank and way.distribution is not Distribution.BY_ROWS:
            yield _Attempt(rank, way.distribution, way.stages)
    if not permutes:
        yield from by_rows


def _within_registers(
    launches: LaunchWriter, scheduled: Sequence[ScheduledStage], attempt: _Attempt
) -> tuple[_Attempt, ir.OpView]:
    """The cost model cannot know how well threads will share their loads, or pack them."""
    kernel = _write(launches, scheduled, attempt)
    most = 0 if attempt.distribution is Distribution.BY_ROWS else _MOST_HALVINGS
    registers = _FALLBACK_REGISTERS if attempt.stages or attempt.rank else _DATA_REGISTERS
    while attempt.halvings < most and _is_crowded(kernel, registers):
        kernel.erase()
        attempt = attempt._replace(halvings=attempt.halvings + 1)
        kernel = _write(launches, scheduled, attempt)
    return attempt, kernel


def _is_crowded(kernel: ir.OpView, most: int) -> bool:
    stages = (stage for stage in body_of(kernel) if not operand_stages(stage))
    return any(peak_registers(stage, kernel.threads.value) > most for stage in stages)


def _write(
    launches: LaunchWriter, scheduled: Sequence[ScheduledStage], attempt: _Attempt
) -> ir.OpView:
    # The sizes of a split reduction's scratch buffers depend on its tile.
    ranked = [
        (stage, tiling.candidate(0 if stage.partial else attempt.rank))
        for stage, tiling in scheduled
    ]
    if attempt.distribution is Distribution.BY_ROWS:
        ranked = [(stage, tiled_by_rows(stage, tiling) or tiling) for stage, tiling in ranked]
    for _ in range(attempt.halvings):
        ranked = [(stage, halved(stage, tiling)) for stage, tiling in ranked]
    return launches.write(ranked, partial(_write_stage, attempt))


def _write_stage(
    attempt: _Attempt,
    stage: Stage,
    tiling: Tiling,
    threads: int,
    buffers: Mapping[BufferRef, ir.Value],
) -> int:
    stageable = _stageable(stage, buffers) if attempt.stages else ()
    if isinstance(tiling, GpuNestTiling):
        return max([write_nest(plan, threads, buffers, stageable) for plan in tiling.plans])
    if isinstance(tiling, GpuProductTiling):
        writer: BlockWriter = ProductWriter(stage, tiling, threads, buffers, stageable)
    else:
        assignment = assign_thread_layouts(
            stage, tiling.tile, threads, attempt.distribution, stageable
        )
        writer = BlockWriter(stage, assignment, buffers)
    writer.write()
    return writer.shared_bytes


def _stageable(stage: Stage, buffers: Mapping[BufferRef, ir.Value]) -> set[BufferRef]:
    """A load must not read more than it wants of what another thread may be overwriting."""
    if any(store.offsets for store in stage.stores):
        return set()
    kernel = ir.InsertionPoint.current.block.owner.opview
    updated, donated = (
        {base for base, _ in updates_of(kernel)},
        donated_arguments(kernel.parent.opview),
    )
    stored, unsafe = {store.address for store in stage.stores}, set[BufferRef]()
    for load in stage.loads:
        tensor = kernel.operands[buffers[load.buffer].arg_number]
        if (
            load.buffer.members
            or tensor in updated
            or (tensor in donated and load.address in stored)
        ):
            unsafe.add(load.buffer)
    return set(buffers) - unsafe


def _score(kernel: ir.OpView, launches: LaunchWriter, is_narrow_move: bool) -> _Score:
    if not fits(kernel):
        return _Score(0, 0, 0)
    moved = sum(tensor_bytes(tensor.type) for tensor in (*kernel.operands, *kernel.results))
    if moved < SMALL_KERNEL_BYTES / 2:
        return _GOOD
    launches.layouts.infer(kernel)
    factor, request_bytes = grain_margin(kernel, launches.layouts)
    width = min(1, request_bytes / REQUEST_BYTES / _SAFE_MARGIN) if is_narrow_move else 1
    # A later attempt is modelled as slower, so it must be clearly better.
    return _Score(
        min(floor(100 * factor) / 100, 1), round(width, 2), round(min(factor, _SAFE_MARGIN), 2)
    )
