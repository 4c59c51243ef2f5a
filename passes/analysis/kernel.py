"""What a set of ops would be as one kernel. It is the one legality check for every fusion.

Each result is traced to a stage. A concat's pieces either stay in one stage, where a test picks
among them, or are cut into stages that run side by side. Stages that read the same memory join.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import gcd, prod

from ...dialects.elements import element_bytes
from ...dialects.index import Dim, Index
from ...dialects.memory_layout import MemoryLayout
from ...dialects.mlir import ir
from ...dialects.ops import shape_of
from ...dialects.targets import DRAM_UNIT_BYTES, Target
from .alignment import memory_order, share_rows, share_space
from .cost import Tiling, best_tiling
from .stage import Stage, Store
from .terms import Buffer, Reduce, postorder
from .trace import Refusal, Tracer

_FEW_PIECES = 8
"""With more pieces than this, testing for each costs more than a shared load could save."""


@dataclass(frozen=True)
class Kernel:
    inputs: list[ir.Value]
    """In the order in which loads number their buffers."""
    stages: list[tuple[Stage, Tiling]]
    seconds: float
    """Modelled, with its launch."""


def describe_kernel(
    work: Container[ir.OpView],
    results: Sequence[tuple[ir.Value, MemoryLayout]],
    layout_of: Callable[[ir.Value], MemoryLayout],
    target: Target,
) -> Kernel:
    """The cheapest way to compute the results from tensors outside `work`. Raises Refusal."""
    tracer = Tracer(work, layout_of)
    traced = [_trace_result(tracer, *result, position) for position, result in enumerate(results)]
    if len(tracer.buffers) + len(results) > target.max_buffers:
        raise Refusal("the kernel would have too many parameters")

    def priced(stages: Sequence[Stage]) -> Kernel:
        ready = [_simplified(stage) for stage in _join_siblings(list(map(share_rows, stages)))]
        total = sum(stage.size for stage in ready)
        tilings = [best_tiling(stage, target, stage.size / total) for stage in ready]
        seconds = target.launch_seconds + sum(tiling.seconds for tiling in tilings)
        return Kernel(list(tracer.buffers), list(zip(ready, tilings, strict=True)), seconds)

    cut = [part for stage in traced for part in _cut(stage, _keeps_long_runs)]
    kernels = []
    for stages in [cut, traced] if len(traced) < len(cut) <= _FEW_PIECES else [cut]:
        with suppress(Refusal):
            kernels.append(priced(stages))
    if not kernels:
        return priced([part for stage in traced for part in _cut(stage, lambda *_: True)])
    return min(kernels, key=lambda kernel: kernel.seconds)


def is_wide(run_bytes: int, alignment: int) -> bool:
    """Whether runs of this length are on grain when nothing near them is written with them."""
    return run_bytes >= (2 if alignment % DRAM_UNIT_BYTES == 0 else 8) * DRAM_UNIT_BYTES


def _trace_result(tracer: Tracer, value: ir.Value, layout: MemoryLayout, position: int) -> Stage:
    dims = tracer.new_dims(shape_of(value))
    point = [Index.of(dim) for dim in dims]
    term = tracer.element(value, point)
    store = Store(Buffer(position, prod(shape_of(value))), layout.address(point), term)
    reduced = {dim for t in postorder([term]) if isinstance(t, Reduce) for dim in t.over}
    every = (*dims, *sorted(reduced))
    return Stage(every, (store,)).renumbered(every).split_at_divisions()


def _cut(whole: Stage, allowed: Callable[[Stage, Dim, int], bool]) -> Iterator[Stage]:
    """Halves a stage at the boundaries of pieces, again and again."""
    pending = [whole]
    while pending:
        stage = pending.pop()
        cuts = [(d, at) for d, at in stage.boundaries() if d in stage.parallel]
        if cuts := [cut for cut in cuts if allowed(stage, *cut)]:
            dim, at = min(cuts, key=lambda cut: _awkwardness(stage, *cut))
            halves = stage.restricted(dim, at, dim.extent), stage.restricted(dim, 0, at)
            pending += [half.split_at_divisions() for half in halves]
        else:
            yield stage


def _keeps_long_runs(stage: Stage, dim: Dim, place: int) -> bool:
    [store] = stage.stores
    step = abs(store.address.slope(dim)) * element_bytes(store.value.type)
    return is_wide(min(place, dim.extent - place) * step, _alignment(store, dim, place))


def _awkwardness(stage: Stage, dim: Dim, place: int) -> tuple[bool, float]:
    misaligned = _alignment(stage.stores[0], dim, place) % DRAM_UNIT_BYTES != 0
    return misaligned, abs(place / dim.extent - 0.5)


def _alignment(store: Store, dim: Dim, place: int) -> int:
    """In bytes, of the addresses at which the runs after a cut begin."""
    step = store.address.slope(dim)
    slower = (scale for _, scale in store.address.terms if abs(scale) > abs(step))
    return gcd(store.address.constant + place * step, *slower) * element_bytes(store.value.type)


def _join_siblings(stages: list[Stage]) -> list[Stage]:
    joined: list[Stage] = []
    readers: dict[Buffer, list[int]] = {}
    for stage in stages:
        buffers = [load.buffer for load in stage.loads]
        for place in sorted(
            {place for buffer in buffers for place in readers.get(buffer, [])[-4:]}
        ):
            if both := share_space(joined[place], stage):
                joined[place] = both.split_at_divisions()
                break
        else:
            place = len(joined)
            joined.append(stage)
        for buffer in buffers:
            readers.setdefault(buffer, []).append(place)
    return joined


def _simplified(stage: Stage) -> Stage:
    """The fewest dimensions, parallel before reduced, each in the order of the largest access."""
    stage = stage.split_at_divisions().merged().split_at_boundaries()
    written = max(stage.stores, key=lambda store: store.buffer.elements)
    reduced = list(stage.reduced)
    if reduced and stage.loads and not stage.is_sequential:
        reduced = memory_order(reduced, max(stage.loads, key=lambda x: x.buffer.elements).address)
    return stage.renumbered(memory_order(stage.parallel, written.address) + reduced)
