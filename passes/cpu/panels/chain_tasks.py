"""The size of a chain's tasks, and whether the chain is faster than its products apart.

A task takes some rows through every product, and so reads all the weights. Few rows would spend
their time on fetching those, and many would leave the cache, or leave threads without work.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, lcm, prod

from ....dialects.panel import PACK, Axis, Blocking, blocking_of
from ....dialects.support.mlir import ir
from ....dialects.targets import Target
from ...kernel_ir.terms import Apply
from ..schedule.blocking import (
    CYCLES_PER_SECOND,
    FAR_BYTES_PER_CYCLE,
    MOST_TASKS,
    parallel_cycles,
)
from ..schedule.blocks import FMAS_PER_CYCLE, block_columns, round_up
from .reading import read_matrices

_PACKING_CYCLES = 2
"""For each vector."""


def chain_blockings(
    stages: Sequence[ir.OpView], axis: Axis, saved_bytes: int, target: Target
) -> list[Blocking] | None:
    """For each stage. None if the last is better left out of the chain that the others are."""
    members = [_Member(stage, axis, target) for stage in stages]
    extent, unit = members[0].extents[axis], lcm(*(member.unit for member in members))
    room = target.cpu.l2_bytes // 2 // max(member.held_bytes for member in members)
    parts = (1 << power for power in range(MOST_TASKS.bit_length()))
    most = max(unit, room // unit * unit)
    sizes = dict.fromkeys(min(most, round_up(ceil(extent / count), unit)) for count in parts)

    def cycles(members: Sequence[_Member], blockings: Sequence[Blocking]) -> float:
        tasks = prod(members[0].task_counts(blockings[0]))
        return parallel_cycles(sum(map(_Member.cycles, members, blockings)), tasks, target)

    plans = ([member.reblocked(size) for member in members] for size in sizes)
    ranked = sorted(plans, key=lambda plan: cycles(members, plan))
    apart = sum(cycles(some, [m.blocking for m in some]) for some in (members[:-1], members[-1:]))
    saved = (saved_bytes / target.bytes_per_second + target.launch_seconds) * CYCLES_PER_SECOND
    if cycles(members, ranked[0]) >= apart + saved:
        return None
    return ranked[min(target.candidate_rank, len(ranked) - 1)]


class _Member:
    def __init__(self, stage: ir.OpView, axis: Axis, target: Target) -> None:
        self.blocking = blocking_of(stage)
        self._axis, self._other, self._cpu = axis, axis.other, target.cpu
        self._matrices = read_matrices(stage)
        self.extents = self._matrices.extents
        self._lanes = self._matrices.lanes(target.cpu)

    @property
    def unit(self) -> int:
        """What a task's size must be a multiple of."""
        return lcm(
            self.blocking.tile[self._axis - 1], self._lanes if self.blocking.transposes else 1
        )

    @property
    def held_bytes(self) -> int:
        """For each row of a task: its operand, and its sums unless they go at once."""
        k = self.extents[Axis.K]
        holds_sums = self.blocking.transposes or self.blocking.block[1] < k
        return (k + holds_sums * self.extents[self._other]) * self._matrices.element_bytes

    def task_counts(self, blocking: Blocking) -> list[int]:
        return [ceil(n / size) for n, size in zip(self.extents, blocking.task, strict=False)]

    def reblocked(self, size: int) -> Blocking:
        """With tasks that take so much of the chain's axis, and all of the other side."""
        (_, k), tile = self.blocking.block, self.blocking.tile
        whole = round_up(self.extents[self._other], tile[self._other - 1])
        rows, columns = (size, whole) if self._axis is Axis.M else (whole, size)
        block = min(columns, block_columns(self._matrices, tile[1], k, self._cpu))
        while self._axis is Axis.N and size % block:
            block -= tile[1]
        return replace(self.blocking, task=(1, rows, columns), block=(block, k))

    def cycles(self, blocking: Blocking) -> float:
        """Of one task."""
        task, total = [*map(min, blocking.task, self.extents)], 0.0
        for product in self._matrices.products:
            weights = product.right if self._axis is Axis.M else product.left
            fetching = self._matrices.element_bytes / FAR_BYTES_PER_CYCLE
            if isinstance(weights, Apply) and weights.name == PACK:
                fetching += _PACKING_CYCLES / self._lanes
            total += task[self._axis] / self._lanes / FMAS_PER_CYCLE + fetching
        return total * task[Axis.BATCH] * task[self._other] * self.extents[Axis.K]
