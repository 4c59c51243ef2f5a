"""The orders of dimensions in which a kernel would like to find its buffers.

It would like each access to run in the direction of each other large one, and so a kernel that has
one direction prefers only what it has. A slow reduction would also try its rows as the fastest
dimensions, and as the slowest. A target's scheduler may know better.
"""

from collections.abc import Iterator, Sequence

from ...dialects.algebra.index import Dim, Index
from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.algebra.size import hint
from ...dialects.support.elements import tensor_bytes
from ...dialects.support.memo import memoized
from ...dialects.support.mlir import ir
from ...dialects.targets import Target
from ..analysis.layouts import Layouts, Order, layout_order, rearranged
from ..kernel_ir.accesses import Access, accesses_of
from ..kernel_ir.stage import Stage
from ..schedule.kernel import KernelPlan
from ..schedule.scheduler import Scheduler

_NEGLIGIBLE = 16
"""An access is not transposed to follow one that is this many times smaller."""
_SLOW = 1.1
"""Times as long as moving the bytes takes."""


def preferred_orders(
    kernel: KernelPlan, results: Sequence[ir.Value], layouts: Layouts, scheduler: Scheduler
) -> Iterator[tuple[ir.Value, Order]]:
    """`layouts` are those with which the kernel was described."""
    tensors = {"input": kernel.inputs, "result": results}
    is_slow = kernel.seconds > _SLOW * least_seconds([*kernel.inputs, *results], scheduler.target)
    for stage, tiling in kernel.stages:
        for access, usual in _usual_walks(stage, is_slow):
            if (buffer := access.origin.buffer).role in tensors:
                tensor = tensors[buffer.role][buffer.position]
                own = scheduler.preferred_walks(access, tiling)
                for walk in usual if own is None else own:
                    yield tensor, _order_for(walk, access.address, layouts[tensor])


@memoized
def _usual_walks(stage: Stage, is_slow: bool) -> list[tuple[Access, list[tuple[Dim, ...]]]]:
    accesses, found = sorted(accesses_of(stage), key=lambda access: -access.bytes), []
    leaders = {tuple(access.direction): access.bytes for access in reversed(accesses)}
    for access in accesses:
        large = [d for d in leaders if leaders[d] * _NEGLIGIBLE > access.bytes]
        large.sort(key=lambda direction: -leaders[direction])
        walks = [rearranged(access.direction, direction) for direction in large]
        if is_slow and stage.reduced:
            walks += _rows_first_and_last(access, stage)
        found.append((access, list(dict.fromkeys(walks))))
    return found


def least_seconds(tensors: Sequence[ir.Value], target: Target) -> float:
    """What a kernel that moves these would take with perfect layouts."""
    moved = sum(tensor_bytes(tensor.type) for tensor in tensors)
    return target.launch_seconds + moved / target.bytes_per_second


def _rows_first_and_last(access: Access, stage: Stage) -> list[tuple[Dim, ...]]:
    along = [dim for dim in access.direction if dim in stage.reduced]
    across = [dim for dim in access.direction if dim not in stage.reduced]
    return [(*along, *across), (*across, *along)]


@memoized
def _order_for(walk: tuple[Dim, ...], address: Index, layout: MemoryLayout) -> Order:
    """From a stage's dimensions back to the tensor's, which they may have split or merged.

    Each of either spans a range of strides. A stage's moves those of the tensor's that it overlaps.
    Those that none moves, since a slice or data picks the place along them, are best slowest.
    """
    order, strides = layout_order(layout), layout.at_hints.strides
    extents = layout.at_hints.padded_shape
    moved = []
    for dim in walk:
        step = abs(hint(address.slope(dim)))
        moved += [
            axis
            for axis in order
            if strides[axis] < step * hint(dim.extent) and step < strides[axis] * extents[axis]
        ]
    return tuple(dict.fromkeys((*moved, *order)))
