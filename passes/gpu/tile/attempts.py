"""Writing a GPU's kernel, which is where the guarantee is kept.

A large kernel's counters are predicted as soon as it is written, and if they fall short, other
layouts, aligned pieces and the next best tiles are tried. So are smaller tiles, if it would spill.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain, product, starmap, zip_longest
from math import prod
from typing import NamedTuple

from ....dialects.algebra.size import ceil_div
from ....dialects.support.attributes import to_attribute
from ....dialects.support.memo import memo_of
from ....dialects.support.mlir import ir
from ....dialects.support.ops import body_of
from ....dialects.tile import updates_of
from ...analysis.donations import donated_arguments
from ...kernel_ir.accesses import accesses_of, widest_element
from ...kernel_ir.rewrites.runs import permuted_dims
from ...kernel_ir.stage import Stage
from ...kernel_ir.terms import BufferRef
from ...schedule.launches import LaunchWriter
from ...schedule.plain import scheduled_plainly
from ...schedule.scheduler import Scheduler
from ...schedule.tiling import ScheduledStage, Tiling
from ..emit.pressure import MOST_REGISTERS, peak_registers, thread_registers
from ..schedule.cost import InTurns
from ..schedule.nests.cost import GpuNestTiling
from ..schedule.products.cost import DotTiling, GpuProductTiling
from ..schedule.tile_search import MOST_WIDENINGS, RUNNERS_UP
from .nest_writer import write_nest
from .product_writer import ProductWriter
from .retiling import (
    halved,
    in_small_blocks,
    is_scattered,
    last_resorts,
    tiled_by_rows,
    with_more_turns,
)
from .scores import GOOD, Score, judge
from .thread_layouts import assign_thread_layouts
from .thread_mapping import Distribution
from .writer import BlockWriter

_DATA_REGISTERS, _BUSY_REGISTERS = 104, 80
"""The second is for a kernel whose shifts, masks, taps or odd tile take more beside the data."""
_PICKED_REGISTERS = 64
"""With more for the pieces from which taps are picked, their shifts and masks may not fit 128."""
_ROW_REGISTERS = 208
"""For a thread that holds whole rows, and may have 255."""
_UNPACKED_OF_ROWS = 0.4
"""The most of its bytes that ptxas was seen to unpack at a time."""
_FEW_LOADS, _MOST_HALVINGS = 8, 3
_MINOR_WORK = 0.3
_WORTH_A_MARGIN, _WORTH_WIDE_REQUESTS = 1.25, 1.6
"""Times the modelled time, with the launch."""
_WORTH_A_RESORT = 0.1
"""What a slower way must gain of the grain, if it misses too."""


class _Attempt(NamedTuple):
    rank: int
    """Among the model's best tiles."""
    distribution: Distribution
    stages: bool = False
    """Whether accesses may go by aligned pieces."""
    halvings: int = 0
    """Of each thread's share of the tile."""
    resort: int = 0
    """Which of the last resorts takes the place of the schedule, from 1."""
    in_small_blocks: bool = False
    widenings: int = 0
    """How many times a block's turns are doubled."""


def write_plain(launches: LaunchWriter, scheduled: Sequence[ScheduledStage]) -> ir.OpView:
    return launches.write(
        [x if isinstance(x[1], GpuNestTiling) else scheduled_plainly(x[0]) for x in scheduled],
        partial(_write_stage, _Attempt(0, Distribution.PLAIN)),
    )


def write_best(
    launches: LaunchWriter, scheduled: Sequence[ScheduledStage], scheduler: Scheduler
) -> ir.OpView:
    """A repeated layer takes the attempt that won for the first."""
    known, trials = memo_of(write_best), _Trials(launches, scheduled, scheduler)
    key = tuple((stage, *tiling.tile.values(), tiling.seconds) for stage, tiling in scheduled)
    if key in known:
        return trials.write(known[key])
    known[key] = trials.search()
    return trials.keep(known[key])


class _Trials:
    def __init__(
        self, launches: LaunchWriter, scheduled: Sequence[ScheduledStage], scheduler: Scheduler
    ) -> None:
        self.launches, self.scheduled, self.scheduler = launches, scheduled, scheduler
        self._written: dict[_Attempt, ir.OpView] = {}
        self._scores: dict[_Attempt, Score] = {}
        self._short_runs: set[_Attempt] = set()
        """Those whose tightest bound is that of DRAM."""
        self._taken: dict[_Attempt, int] = {}

    def search(self) -> _Attempt:
        """The first that is good, or else the best."""
        usual = _attempts(self.scheduled, self.scheduler.target.candidate_rank, self._scores)
        for attempt, registers in chain.from_iterable(
            map(self._within_registers, chain(usual, self._resorts(), self._turns()))
        ):
            self._scores[attempt] = self._score(attempt, registers)
            if self._scores[attempt] == GOOD:
                break
        return max(self._scores, key=self._merit)

    def _merit(self, attempt: _Attempt) -> Score:
        score = self._scores[attempt]
        is_in_vain = score.grain < 1 and (attempt.resort or attempt.widenings)
        return score._replace(grain=score.grain - _WORTH_A_RESORT) if is_in_vain else score

    def write(self, attempt: _Attempt) -> ir.OpView:
        if attempt not in self._written:
            scheduled = self._retiled(attempt)
            write_stage = partial(_write_stage, attempt, may_persist=_may_persist(scheduled))
            self._written[attempt] = self.launches.write(scheduled, write_stage)
        return self._written[attempt]

    def keep(self, attempt: _Attempt) -> ir.OpView:
        best = self._written.pop(attempt)
        for kernel in self._written.values():
            kernel.erase()
        return best

    def _resorts(self) -> Iterator[_Attempt]:
        """Once the guarantee is kept, only those that are hardly slower."""
        if not (self._is_settled or _all_multiply(self.scheduled)):
            yield _Attempt(0, Distribution.THIN, stages=True)
            if not self._is_settled:
                yield _Attempt(0, Distribution.PLAIN, stages=True)
        tiled = (x for x in self._scores if x.distribution is not Distribution.BY_ROWS)
        best = max(tiled, key=self._scores.__getitem__, default=_Attempt(0, Distribution.FLAT))
        launch = self.scheduler.target.launch_seconds
        is_narrow = max(self._scores.values()).request_bytes < 1
        worth = _WORTH_WIDE_REQUESTS if is_narrow else _WORTH_A_MARGIN
        limit = worth * (launch + _seconds(self.scheduled))
        for resort, scheduled in enumerate(self._last_resorts, 1):
            if self._is_settled and launch + _seconds(scheduled) > limit:
                continue
            pairs = zip(scheduled, self.scheduled, strict=True)
            if all(new[0] is old[0] and not isinstance(old[1], DotTiling) for new, old in pairs):
                # Only the tiles differ, so the best way is likely to stay the best.
                yield _Attempt(0, best.distribution, best.stages, resort=resort)
                continue
            if not _all_multiply(scheduled):
                yield _Attempt(0, Distribution.FLAT, resort=resort)
            yield _Attempt(0, Distribution.PADDED, stages=True, resort=resort)

    def _turns(self) -> Iterator[_Attempt]:
        """They leave the GPU with fewer blocks, so they come last."""
        if _all_multiply(self.scheduled) or any(is_scattered(x) for x, _ in self.scheduled):
            return
        short = [each for each in self._scores if each in self._short_runs]
        for attempt in sorted(short, key=self._scores.__getitem__, reverse=True)[:2]:
            for widenings in range(1, 1 + MOST_WIDENINGS):
                if self._is_settled or attempt not in self._short_runs:
                    break
                yield (attempt := attempt._replace(widenings=widenings))

    @property
    def _is_settled(self) -> bool:
        return max(self._scores.values()).keeps_the_guarantee

    @cached_property
    def _last_resorts(self) -> list[list[ScheduledStage]]:
        columns = (last_resorts(*each, self.scheduler) for each in self.scheduled)
        return [
            [own or usual for own, usual in zip(row, self.scheduled, strict=True)]
            for row in zip_longest(*columns)
        ]

    def _retiled(self, attempt: _Attempt) -> list[ScheduledStage]:
        scheduled = self._last_resorts[attempt.resort - 1] if attempt.resort else self.scheduled
        # The sizes of a split reduction's scratch buffers depend on its tile.
        ranked = [
            (x, tiling.candidate(0 if x.partial else attempt.rank)) for x, tiling in scheduled
        ]
        if attempt.distribution is Distribution.BY_ROWS:
            return [(x, tiled_by_rows(x, each, attempt.halvings) or each) for x, each in ranked]
        changes = [halved] * attempt.halvings + [in_small_blocks] * attempt.in_small_blocks
        changes += [with_more_turns] * attempt.widenings
        for change in changes:
            ranked = [(stage, change(stage, tiling)) for stage, tiling in ranked]
        return ranked

    def _within_registers(self, attempt: _Attempt) -> Iterator[tuple[_Attempt, int]]:
        """With the registers that its data takes. Each follows only if the last fell short."""
        has_taps = any(len(stage.loads) > _FEW_LOADS for stage, _ in self._retiled(attempt))
        for each in [attempt] if attempt.widenings else self._halvings(attempt, has_taps):
            is_tight = has_taps and each.stages and self._registers(each) > _PICKED_REGISTERS
            allowed = thread_registers(self.write(each), self.scheduler.target)
            if is_tight and allowed < MOST_REGISTERS:
                roomy = each._replace(in_small_blocks=True)
                yield roomy, self._registers(roomy)
                if self._scores[roomy].keeps_the_guarantee:
                    return
            yield each, self._registers(each)
            if self._scores[each].grain == 1:
                return

    def _halvings(self, attempt: _Attempt, has_taps: bool) -> list[_Attempt]:
        """The cost model cannot know how well threads will share their loads, or pack them."""
        most = _BUSY_REGISTERS if attempt.stages or attempt.rank or has_taps else _DATA_REGISTERS
        if attempt.distribution is Distribution.BY_ROWS:
            most = _ROW_REGISTERS
        tried = [attempt]
        while self._registers(attempt) > most and attempt.halvings < _MOST_HALVINGS:
            smaller = attempt._replace(halvings=attempt.halvings + 1)
            if self._retiled(smaller) == self._retiled(attempt):
                break
            tried.append(attempt := smaller)
        # Whole vectors or rows may leave a thread with as much as before.
        least = max(most, self._registers(attempt))
        first = next(each for each in tried if self._registers(each) <= least)
        has_longer_runs = first.stages and first.halvings
        return [first, tried[first.halvings - 1]] if has_longer_runs else [first]

    def _registers(self, attempt: _Attempt) -> int:
        if attempt not in self._taken:
            kernel = self.write(attempt)
            threads = kernel.threads.value
            self._taken[attempt] = max(peak_registers(each, threads) for each in body_of(kernel))
            if attempt.stages:
                share = _UNPACKED_OF_ROWS if attempt.distribution is Distribution.BY_ROWS else 1
                unpacked = max(starmap(_unpacked_bytes, self._retiled(attempt)))
                self._taken[attempt] += round(share * unpacked)
        return self._taken[attempt]

    def _score(self, attempt: _Attempt, registers: int) -> Score:
        kernel, stages = self._written[attempt], [stage for stage, _ in self.scheduled]
        spare = thread_registers(kernel, self.scheduler.target) - registers
        picks = attempt.stages and not _all_multiply(self.scheduled)
        score, is_set_by_dram = judge(kernel, stages, self.launches.layouts, spare, picks)
        if is_set_by_dram:
            self._short_runs.add(attempt)
        return score


def _attempts(
    scheduled: Sequence[ScheduledStage], first_rank: int, scores: Mapping[_Attempt, Score]
) -> Iterator[_Attempt]:
    """Every way with the first tile. The others get the two ways that `scores` then has as best."""
    all_multiply = _all_multiply(scheduled)
    distributions = [*([] if all_multiply else [Distribution.FLAT]), Distribution.PADDED]
    is_odd = any(size.bit_count() > 1 for _, x in scheduled for size in x.tile.values())
    has_rows = all(tiled_by_rows(*each) for each in scheduled)
    by_rows = [_Attempt(0, Distribution.BY_ROWS, stages=True)] if has_rows else []
    if permutes := not first_rank and all(permuted_dims(stage) for stage, _ in scheduled):
        yield from by_rows
    yield from (_Attempt(first_rank, each) for each in distributions)
    yield from (_Attempt(first_rank, each, stages=True) for each in distributions[: 1 + is_odd])
    best = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    if all_multiply:  # They take aligned pieces only where that helps.
        best = [_Attempt(0, Distribution.PADDED, stages=True)]
    for rank, way in product(range(1 + RUNNERS_UP), best):
        if rank != first_rank and way.distribution is not Distribution.BY_ROWS:
            yield _Attempt(rank, way.distribution, way.stages)
    if not permutes:
        yield from by_rows


def _seconds(scheduled: Sequence[ScheduledStage]) -> float:
    return sum(tiling.seconds for _, tiling in scheduled)


def _unpacked_bytes(stage: Stage, tiling: Tiling) -> int:
    """A thread's results of plain arithmetic on bytes. ptxas gives each a register early."""
    is_plain = not (stage.moves_only or stage.reduced) and len(stage.loads) <= _FEW_LOADS
    has_bytes = is_plain and widest_element(accesses_of(stage)) == 1
    return prod(tiling.tile.values()) // tiling.threads if has_bytes else 0


def _all_multiply(scheduled: Sequence[ScheduledStage]) -> bool:
    return all(isinstance(tiling, DotTiling) for _, tiling in scheduled)


def _may_persist(scheduled: Sequence[ScheduledStage]) -> bool:
    """Persistent blocks have too few threads for other work, so there must be little of that."""
    if any(isinstance(tiling, InTurns) for _, tiling in scheduled):
        return False
    others = sum(x.seconds for _, x in scheduled if not isinstance(x, GpuProductTiling))
    return others <= _MINOR_WORK * _seconds(scheduled)


def _write_stage(
    attempt: _Attempt,
    stage: Stage,
    tiling: Tiling,
    threads: int,
    buffers: Mapping[BufferRef, ir.Value],
    may_persist: bool = False,
) -> int:
    stageable = _stageable(stage, buffers) if attempt.stages else ()
    if isinstance(tiling, GpuNestTiling):
        return max([write_nest(plan, threads, buffers, stageable) for plan in tiling.plans])
    if isinstance(tiling, GpuProductTiling):
        writer: BlockWriter = ProductWriter(stage, tiling, threads, buffers, stageable, may_persist)
    else:
        assignment = assign_thread_layouts(
            stage, tiling.tile, threads, attempt.distribution, stageable
        )
        writer = BlockWriter(stage, assignment, buffers)
    op = writer.write()
    if isinstance(tiling, InTurns):
        turns = [ceil_div(tiling.covered[dim], tiling.tile[dim]) for dim in stage.dims]
        op.attributes["turns"] = to_attribute(turns)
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
