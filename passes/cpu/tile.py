"""What `tile` decides for a CPU, beside the tile ops that any target gets.

threaded    on a kernel that has enough work for more than one thread
streams     on a stage whose results would not stay in the cache, and so go past it
in_order    on a stage whose reduction must take its elements in order
span        on a guarded load: how many elements of its buffer may be read, wanted or not
"""

from collections.abc import Mapping, Sequence
from math import prod

from ...dialects.algebra.size import is_symbolic
from ...dialects.algebra.tile_layout import TileLayout
from ...dialects.panel import is_chained, set_blocking
from ...dialects.support.attributes import to_attribute
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, name_of, nested_ops
from ...dialects.targets import Target
from ..analysis.layouts import Layouts
from ..kernel_ir.accesses import accesses_of
from ..kernel_ir.combiners import with_wide_sums
from ..kernel_ir.reader import IN_ORDER, SPAN, STREAMS, THREADED
from ..kernel_ir.rewrites.integer_folds import with_integer_extremes, with_narrow_positions
from ..kernel_ir.stage import Stage, size_of
from ..kernel_ir.terms import BufferRef
from ..kernel_ir.writer import StageWriter
from ..schedule.launches import LaunchWriter
from ..schedule.plain import scheduled_plainly
from ..schedule.tiling import ScheduledStage, Tiling
from .emit.folds import LONGEST_SUM
from .panels.marks import with_packs
from .panels.writing import write_nested
from .schedule.blocking import CpuProductTiling
from .schedule.cost import WORTH_THREADS
from .schedule.nested import NestedTiling
from .schedule.tiles import CpuTiling


def write_kernel(
    launches: LaunchWriter, scheduled: Sequence[ScheduledStage], target: Target, plain: bool
) -> ir.OpView:
    scheduled = [(stage, _ranked_product(tiling, target)) for stage, tiling in scheduled]
    kernel = launches.write([_as_written(*each, target, plain) for each in scheduled], _write_stage)
    _annotate(kernel, scheduled, launches.layouts, target)
    return kernel


def _write_stage(
    stage: Stage, tiling: Tiling, _: int, buffers: Mapping[BufferRef, ir.Value]
) -> int:
    """One thread holds a whole tile, so there is one layout and nothing to convert."""
    if isinstance(tiling, NestedTiling):
        write_nested(tiling, buffers)
    else:
        layout = TileLayout.for_one_thread(tuple(tiling.tile[dim] for dim in stage.dims))
        StageWriter(stage, [layout], buffers).write()
    return 0


def _ranked_product(tiling: Tiling, target: Target) -> Tiling:
    return (
        tiling.candidate(target.candidate_rank) if isinstance(tiling, CpuProductTiling) else tiling
    )


def _as_written(stage: Stage, tiling: Tiling, target: Target, plain: bool) -> ScheduledStage:
    if isinstance(tiling, CpuProductTiling):
        stage = with_packs(stage, tiling)
        return stage, Tiling(dict.fromkeys(stage.dims, 1), 1, tiling.seconds)
    if isinstance(tiling, NestedTiling):
        return stage, tiling
    if plain:
        tiling = Tiling(
            {**scheduled_plainly(stage)[1].tile, **dict.fromkeys(stage.ordered[:-1], 1)}, 1
        )
    elif not stage.partial:  # The sizes of a split reduction's scratch buffers depend on its tile.
        tiling = tiling.candidate(target.candidate_rank)
    # x86 has no maximum of floats that passes on a NaN, and no processor here has one of halves.
    stage = with_integer_extremes(stage, 32 if target.cpu.family == "x86_64" else 16)
    stage = with_narrow_positions(stage)
    return with_wide_sums(stage) if _has_long_sums(stage, tiling) else stage, tiling


def _has_long_sums(stage: Stage, tiling: Tiling) -> bool:
    """Sums go by chunk, then by tile, then by row. The last two may have too many terms for f32."""
    if is_symbolic(size_of(stage.reduced)) and not stage.partial:
        # Rows that are also written, as a softmax's are, are never long enough to repay f64.
        return not any(map(stage.spans_rows, stage.stores))
    in_tile = prod(tiling.tile[dim] for dim in stage.reduced)
    tiles = 1 if stage.partial else size_of(stage.reduced) / in_tile
    return max(4 * in_tile / LONGEST_SUM, tiles) > LONGEST_SUM


def _annotate(
    kernel: ir.OpView, scheduled: Sequence[ScheduledStage], layouts: Layouts, target: Target
) -> None:
    flag, cpu = ir.UnitAttr.get(), target.cpu
    work = sum(tiling.work for _, tiling in scheduled if isinstance(tiling, CpuTiling))
    if work > WORTH_THREADS or any(is_symbolic(stage.size) for stage, _ in scheduled):
        kernel.attributes[THREADED] = flag
    accesses = [access for stage, _ in scheduled for access in accesses_of(stage)]
    written = sum(access.bytes for access in accesses if access.is_store)
    overflows = kernel.report["bytes"].value > cpu.shared_cache and written > cpu.shared_cache / 4
    unmarked = [op for op in body_of(kernel) if not is_chained(op)]
    flat = [each for each in scheduled if not isinstance(each[1], NestedTiling)]
    for op, (stage, tiling) in zip(unmarked, flat, strict=True):
        if isinstance(tiling, CpuProductTiling):
            set_blocking(op, tiling.blocking)
        elif overflows and cpu.streams:
            op.attributes[STREAMS] = flag
        if stage.is_sequential:
            op.attributes[IN_ORDER] = flag
    for op in nested_ops(kernel):
        if name_of(op) == "tile.load" and op.guards.value.results:
            buffer = kernel.operands[op.operands[0].arg_number]
            op.attributes[SPAN] = to_attribute(layouts[buffer].footprint)
