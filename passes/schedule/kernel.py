"""What a set of ops would be as one kernel. It is the one legality check for every fusion.

Each result is traced to a stage. A concat's pieces either stay in one stage, where a test picks
among them, or are cut into stages that run side by side. Stages that read the same memory join.
A reduction is done whole or in several launches. The cost model makes every choice.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations, count, zip_longest
from math import prod

from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.algebra.size import is_symbolic
from ...dialects.support.memo import memo_of
from ...dialects.support.mlir import ir
from ...dialects.support.ops import shape_of
from ..kernel_ir.accesses import accesses_of, mixes_directions
from ..kernel_ir.combiners import depends_on_order
from ..kernel_ir.crossed import crossed
from ..kernel_ir.nested import is_nested, nests_of
from ..kernel_ir.products import contraction_of
from ..kernel_ir.rewrites.alignment import share_rows, share_space
from ..kernel_ir.rewrites.cuts import cut_at_pieces
from ..kernel_ir.stage import Stage, size_of
from ..kernel_ir.terms import BufferRef, Reduce, postorder
from ..kernel_ir.trace import Refusal, Tracer
from .scheduler import Scheduler
from .tiling import Schedule, ScheduledStage
from .work import Work

TOO_MANY_PARAMETERS = "the kernel would have too many parameters"
_FEW_PIECES = 8
"""With more pieces than this, testing for each costs more than a shared load could save."""
_RECENT_READERS = 4
"""A stage tries to join only the last few readers of each buffer, which keeps the time linear."""
_MOST_STORES = 64
"""In one stage. Each that joins has it walked again, and saves ever less of its traffic."""


@dataclass(frozen=True)
class KernelPlan:
    inputs: list[ir.Value]
    """In the order in which loads number their buffers."""
    launches: list[list[ScheduledStage]]
    """The stages of each, side by side. There is one launch, unless a reduction is split."""
    seconds: float
    """Modelled, with its launches."""
    rounded_sums: tuple[int, ...]
    """For each stage that has any, how many of its values depend on the order of a reduction."""

    @property
    def stages(self) -> list[ScheduledStage]:
        return [each for launch in self.launches for each in launch]

    @property
    def converts_and_computes(self) -> bool:
        """Whether it both changes direction and does arithmetic, which `block` mode forbids."""
        stages = [stage for stage, _ in self.stages]
        mixes = any(mixes_directions(accesses_of(stage)) for stage in stages)
        return mixes and not all(stage.moves_only for stage in stages)


def describe_kernel(
    work: Work,
    layout_of: Callable[[ir.Value], MemoryLayout],
    scheduler: Scheduler,
    may_split: bool = True,
) -> KernelPlan:
    """The cheapest way to do the work, given its inputs' and results' layouts. Raises Refusal."""
    known, question = memo_of(describe_kernel), (key_of(work, layout_of), scheduler, may_split)
    if question not in known:
        try:
            known[question] = _trace_and_schedule(work, layout_of, scheduler, may_split)
        except Refusal as refusal:
            known[question] = str(refusal)
    if isinstance(answer := known[question], str):
        raise Refusal(answer)
    kernel, read = answer
    inputs = [work.inputs[position] for position in read]
    return KernelPlan(inputs, kernel.launches, kernel.seconds, kernel.rounded_sums)


def key_of(work: Work, layout_of: Callable[[ir.Value], MemoryLayout]) -> Hashable:
    """All that its kernel depends on, beside the target."""
    return work.key, *map(layout_of, (*work.inputs, *work.results))


def _trace_and_schedule(
    work: Work, layout_of: Callable[[ir.Value], MemoryLayout], scheduler: Scheduler, may_split: bool
) -> tuple[KernelPlan, list[int]]:
    """With the positions of the inputs that it reads. Other ops may trace to the same stages."""
    tracer = Tracer(work.ops, layout_of, scheduler.most_interleaved)
    traced = [_trace_result(tracer, x, layout_of(x), n) for n, x in enumerate(work.results)]
    if tracer.pointers + len(work.results) > scheduler.target.max_buffers:
        raise Refusal(TOO_MANY_PARAMETERS)
    known, question = memo_of(_cheapest), (tuple(traced), scheduler, may_split)
    if question not in known:
        known[question] = _cheapest(traced, scheduler, may_split)
    positions = {value: position for position, value in enumerate(work.inputs)}
    return known[question], [positions[value] for value in tracer.buffers]


def _cheapest(traced: list[Stage], scheduler: Scheduler, may_split: bool) -> KernelPlan:
    """Without its inputs, so that it serves any layer that traces to these stages."""
    target = scheduler.target

    def priced(stages: Sequence[Stage]) -> KernelPlan:
        numbers = count() if may_split else None
        nests = _scheduled_nests(list(filter(is_nested, stages)), scheduler, numbers)
        joined = _join_siblings([share_rows(stage) for stage in stages if not is_nested(stage)])
        joined = list(map(scheduler.prepared, joined))
        total = sum(stage.at_hints.size for stage in joined)
        schedules = [scheduler.schedule(x, x.at_hints.size / total, numbers) for x in joined]
        schedules, joined = [*schedules, *nests.values()], [*joined, *nests]
        launches = [scheduler.in_launch_order(filter(None, nth)) for nth in zip_longest(*schedules)]
        if any(_pointers(launch) > target.max_buffers for launch in launches):
            raise Refusal(TOO_MANY_PARAMETERS)
        seconds = sum(tiling.seconds for schedule in schedules for _, tiling in schedule)
        seconds += len(launches) * target.launch_seconds
        return KernelPlan([], launches, seconds, tuple(filter(None, map(_rounded_sums, joined))))

    traced = list(map(scheduler.before_cuts, traced))
    cut = [part for stage in traced for part in cut_at_pieces(stage)]
    kernels = []
    # Only along a static dimension can code be laid out around a boundary.
    are_static = not any(is_symbolic(dim.extent) for x in traced for dim, _ in x.boundaries())
    for stages in [cut, traced] if len(traced) < len(cut) <= _FEW_PIECES and are_static else [cut]:
        with suppress(Refusal):
            kernels.append(priced(stages))
    if not kernels:
        return priced(
            [part for stage in traced for part in cut_at_pieces(stage, however_thin=True)]
        )
    return min(kernels, key=lambda kernel: kernel.seconds)


def _scheduled_nests(
    stages: Sequence[Stage], scheduler: Scheduler, numbers: Iterator[int] | None
) -> dict[Stage, Schedule]:
    nests = nests_of(stages)
    share = 1 / len(nests) if nests else 1
    schedules = {x.stage: scheduler.nested_schedule(x, share, numbers) or [] for x in nests or ()}
    if nests is None or not all(schedules.values()):
        raise Refusal("it is a reduction that another one would repeat at every step")
    nests.sort(key=lambda nest: -len(nest.lasts))
    for pair in combinations(nests, 2) if scheduler.crosses_nests else ():
        apart = [schedules[nest.stage] for nest in pair if nest.stage in schedules]
        both = crossed(*pair) if len(apart) == 2 else None
        schedule = scheduler.nested_schedule(both, 2 * share, numbers) if both else None
        if both and schedule and scheduler.seconds(schedule) < sum(map(scheduler.seconds, apart)):
            del schedules[pair[0].stage], schedules[pair[1].stage]
            schedules[both.stage] = schedule
    return schedules


def _rounded_sums(stage: Stage) -> int:
    return sum(size_of(x.dims) for x in stage.at_hints.reductions if depends_on_order(x))


def _pointers(launch: Sequence[ScheduledStage]) -> int:
    buffers = {access.origin.buffer for stage, _ in launch for access in accesses_of(stage)}
    return sum(len(buffer.members) or 1 for buffer in buffers)


def _trace_result(tracer: Tracer, value: ir.Value, layout: MemoryLayout, position: int) -> Stage:
    dims, store = tracer.store(value, layout, BufferRef(position, prod(shape_of(value)), "result"))
    reduced = {
        d for term in postorder(store.operands) if isinstance(term, Reduce) for d in term.over
    }
    every = (*dims, *sorted(reduced))
    return Stage(every, (store,)).renumbered(every).split_at_divisions()


def _join_siblings(stages: list[Stage]) -> list[Stage]:
    joined: list[Stage] = []
    readers: dict[BufferRef, list[int]] = {}
    for stage in stages:
        buffers = [load.buffer for load in stage.loads]
        recent = {
            place for buffer in buffers for place in readers.get(buffer, [])[-_RECENT_READERS:]
        }
        for place in sorted(recent):
            both = len(joined[place].stores) < _MOST_STORES and share_space(joined[place], stage)
            if both and _keeps_products(both, joined[place], stage):
                joined[place] = both.split_at_divisions()
                break
        else:
            place = len(joined)
            joined.append(stage)
        for buffer in buffers:
            readers.setdefault(buffer, []).append(place)
    return joined


def _keeps_products(both: Stage, *apart: Stage) -> bool:
    """Products that only share an operand run side by side, each with tiles of full size."""
    if not any(map(contraction_of, apart)):
        return True
    return len(both.reductions) <= max(len(stage.reductions) for stage in apart)
