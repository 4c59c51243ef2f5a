"""Runs many blocks at once, each instruction for all their threads.

Threads that disagree at a branch wait, as masks, at the basic blocks they are bound for, and
`ordering` says which runs next. A write to a register leaves other lanes alone only if one of
them can still read it. Most writes thus replace the whole value, which keeps it uniform.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from ...errors import RunError
from .counters import Tally
from .global_races import GlobalHistory
from .lanes import EVERY_LANE, WARP, Array, Fault, ballot, first, restrict, union
from .layout import WINDOW_BITS, WINDOWS, Layout
from .spaces import Access, Buffers, GlobalSpace, LocalSpace, Place, SharedSpace
from .syntax import Function, Register

Read: TypeAlias = Callable[["Batch"], Array]
Step: TypeAlias = Callable[["Batch"], None]
Gate: TypeAlias = Callable[["Batch"], "Wait | None"]
Dim3: TypeAlias = tuple[int, int, int]

INSTRUCTION_LIMIT = 1 << 24
"""For one batch. A kernel that needs more probably never ends."""


class Wait(NamedTuple):
    """Warps that cannot yet execute an instruction."""

    warps: list[int]
    reason: str
    times_out: bool = False


@dataclass(eq=False)
class BasicBlock:
    steps: list[tuple[Step, int, list[Register]]] = field(default_factory=list)
    """Each with its line, and the registers that are dead after it."""
    gate: Gate | None = None
    """That of its first step, where warps are interleaved."""
    cost: int = 0
    last_line: int = 0
    guard: Read | None = None
    """Lanes for which it is false go to `otherwise`; the others to a target, or return."""
    selector: Read | None = None
    targets: list[int] = field(default_factory=list)
    otherwise: int = 0
    live: frozenset[Register] = frozenset()
    only_exits: bool = False
    """Whether a thread that has come here is as good as gone."""


@dataclass(frozen=True)
class Launch:
    """What the batches of a launch have in common."""

    kernel: Function
    routines: dict[Function, list[BasicBlock]]
    """Basic blocks in the order of their priority. Branches name positions in the list."""
    grid: Dim3
    block: Dim3
    dynamic_shared_bytes: int
    shared_word: int
    layout: Layout
    buffers: Buffers
    history: GlobalHistory
    tally: Tally
    is_dependent: bool


class Batch:
    def __init__(
        self, launch: Launch, block_ids: Array, limit: int | None, checks_shared: bool
    ) -> None:
        self.launch = launch
        self.block_ids = block_ids[:, None]
        self.threads = -(-math.prod(launch.block) // WARP) * WARP
        self.thread_ids = np.arange(self.threads)[None]
        self.registers: dict[Register, Array] = {}
        self.matrices: dict[Hashable, tuple[list[Array], Array]] = {}
        """The latest operands of `mma`, unpacked, each with the values that it came from."""
        self.mask = EVERY_LANE
        """The lanes that execute the present instruction."""
        self.preserved: frozenset[Register] = frozenset()
        """The registers that lanes outside the mask may yet read."""
        shape = len(block_ids), self.threads
        self.global_space = GlobalSpace(
            launch.buffers, launch.history, launch.tally, self.block_ids, self.threads
        )
        self._early = np.ones((1, self.threads), np.bool_)
        """The threads that are not yet ordered after the launch before."""
        if launch.is_dependent:
            self.global_space.early_threads = self._ahead_of_earlier_launch
        self.shared_space = SharedSpace(
            launch.layout.shared, launch.shared_word, launch.tally, shape, checks_shared
        )
        self.local_space = LocalSpace(launch.layout.local, shape)
        self._waiting: dict[int, Array] = {}
        """The threads that wait at each of the kernel's own basic blocks."""
        self._running = EVERY_LANE
        """Those in its present block, or in a function called from there."""
        self._executed, self._limit = 0, limit or INSTRUCTION_LIMIT

    def run(self) -> None:
        exists = self.thread_ids < math.prod(self.launch.block)
        self.mask = EVERY_LANE if exists.all() else exists
        self.call(self.launch.kernel)
        self.global_space.count_dram()

    def call(self, function: Function) -> None:
        """Runs a function until all the lanes of the mask have returned."""
        caller = self.mask, self.preserved
        routine = self.launch.routines[function]
        waiting = {0: self.mask}
        while waiting:
            position = self._take_next(routine, waiting)
            self.preserved = frozenset().union(*(routine[at].live for at in waiting))
            if function.is_kernel:
                self._running, self._waiting = self.mask, waiting
            for target, lanes in self._execute(routine[position]):
                waiting[target] = union(waiting[target], lanes) if target in waiting else lanes
        self.mask, self.preserved = caller

    def _take_next(self, routine: list[BasicBlock], waiting: dict[int, Array]) -> int:
        """The block that runs next. Its lanes stop waiting, and become the mask."""
        position = min(waiting)
        self.mask = waiting.pop(position)
        return position

    def elsewhere(self) -> Array:
        """The threads that have not exited and do not execute the present instruction."""
        routine = self.launch.routines[self.launch.kernel]
        masks = [mask for at, mask in self._waiting.items() if not routine[at].only_exits]
        return reduce(np.logical_or, masks, self._running & ~self.mask)

    def wait_for_earlier_launch(self) -> None:
        self._early = self._early & ~self.mask

    def pass_barrier(self, blocks: Array) -> None:
        """All the threads of these blocks do, and so each may rely on what any has waited for."""
        self.shared_space.history.block_barrier(blocks[:, 0])
        self.global_space.barriers += 1
        self._early = self._early & (self._early.all(axis=1, keepdims=True) | ~blocks)

    def _ahead_of_earlier_launch(self) -> Array:
        return self._early

    def active_warps(self) -> int:
        warps = len(self.block_ids) * self.threads // WARP
        if self.mask is EVERY_LANE:
            return warps
        lanes = ballot(self.mask, self.threads)
        return int(np.count_nonzero(lanes)) * (warps // lanes.size)

    def locate(self, access: Access, address: Array, lanes: Array | None = None) -> list[Place]:
        """Where the active lanes, or only the given ones, find their words."""
        lanes = self.mask if lanes is None else lanes
        if access.space != "generic":
            return list(self._space(access.space).locate(access, address, lanes))
        places: list[Place] = []
        is_global = EVERY_LANE
        for space, window in WINDOWS.items():
            inside = address >> WINDOW_BITS == window >> WINDOW_BITS
            is_global = is_global & ~inside
            if (mask := restrict(lanes, inside)) is not None:
                specific = access._replace(space=space)
                places += self._space(space).locate(specific, address - window, mask)
        if (mask := restrict(lanes, is_global)) is not None:
            places += self.global_space.locate(access._replace(space="global"), address, mask)
        return places

    def _space(self, name: str) -> GlobalSpace | SharedSpace | LocalSpace:
        if name == "shared":
            return self.shared_space
        return self.local_space if name == "local" else self.global_space

    def _execute(self, block: BasicBlock) -> list[tuple[int, Array]]:
        registers, preserved, line = self.registers, self.preserved, block.last_line
        try:
            self._count(block.cost)
            for step, line, dead in block.steps:  # noqa: B007 (the handler reports `line`)
                step(self)
                for register in dead:
                    if register not in preserved:
                        registers.pop(register, None)
            line = block.last_line
            return list(self._branch(block))
        except Fault as fault:
            raise self._error(fault, line) from None

    def _count(self, cost: int) -> None:
        self.launch.tally.warp_instructions += self.active_warps() * cost
        self._executed += cost
        if self._executed > self._limit:
            message = f"still running after {self._limit} instructions; is the loop endless?"
            raise Fault(first(self.mask), message)

    def _branch(self, block: BasicBlock) -> Iterator[tuple[int, Array]]:
        taken: Array | None = self.mask
        if block.guard is not None:
            condition = block.guard(self)
            taken, others = restrict(self.mask, condition), restrict(self.mask, ~condition)
            if others is not None:
                yield block.otherwise, self.mask if taken is None else others
            elif taken is not None:
                taken = self.mask
        if taken is None or not block.targets:
            return
        if block.selector is None:
            yield block.targets[0], taken
            return
        choice = block.selector(self)
        if (beyond := restrict(taken, choice >= len(block.targets))) is not None:
            raise Fault(first(beyond), "brx.idx indexes past its list of targets")
        for index, target in enumerate(block.targets):
            if (lanes := restrict(taken, choice == index)) is not None:
                yield target, lanes

    def _error(self, fault: Fault, line: int) -> RunError:
        block = _coordinates(int(self.block_ids[fault.lane[0], 0]), self.launch.grid)
        thread = _coordinates(fault.lane[1], self.launch.block)
        where = f"kernel '{self.launch.kernel.name}', PTX line {line}"
        return RunError(f"{where}, block {block}, thread {thread}: {fault}")


def _coordinates(index: int, extents: Dim3) -> Dim3:
    return index % extents[0], index // extents[0] % extents[1], index // (extents[0] * extents[1])


def _special_registers() -> dict[str, Callable[[Batch], Array | int]]:
    def along(axis: int) -> dict[str, Callable[[Batch], Array | int]]:
        def coordinate(index: Array, extents: Dim3) -> Array | int:
            return index // math.prod(extents[:axis]) % extents[axis] if extents[axis] > 1 else 0

        name = "xyz"[axis]
        return {
            f"%tid.{name}": lambda batch: coordinate(batch.thread_ids, batch.launch.block),
            f"%ctaid.{name}": lambda batch: coordinate(batch.block_ids, batch.launch.grid),
            f"%clusterid.{name}": lambda batch: coordinate(batch.block_ids, batch.launch.grid),
            f"%cluster_ctaid.{name}": lambda batch: 0,  # Each block is a cluster of its own.
            f"%cluster_nctaid.{name}": lambda batch: 1,
            f"%ntid.{name}": lambda batch: batch.launch.block[axis],
            f"%nctaid.{name}": lambda batch: batch.launch.grid[axis],
        }

    return {
        **along(0),
        **along(1),
        **along(2),
        "%cluster_ctarank": lambda batch: 0,
        "%cluster_nctarank": lambda batch: 1,
        "WARP_SZ": lambda batch: WARP,
        "%laneid": lambda batch: batch.thread_ids % WARP,
        "%warpid": lambda batch: batch.thread_ids // WARP,
        "%lanemask_eq": lambda batch: 1 << batch.thread_ids % WARP,
        "%lanemask_lt": lambda batch: (1 << batch.thread_ids % WARP) - 1,
        "%lanemask_le": lambda batch: (2 << batch.thread_ids % WARP) - 1,
        "%lanemask_ge": lambda batch: -1 << batch.thread_ids % WARP,
        "%lanemask_gt": lambda batch: -2 << batch.thread_ids % WARP,
        "%dynamic_smem_size": lambda batch: batch.launch.dynamic_shared_bytes,
    }


SPECIAL_REGISTERS = _special_registers()
