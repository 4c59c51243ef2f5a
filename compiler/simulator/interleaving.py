"""Runs one block whose warps wait for one another, as a producer and its consumers do.

An instruction that may wait begins a basic block, and is its gate. The earliest block still runs
next, but only with the warps that its gate lets through. So warps run as far ahead as they can, and
join up again where they meet. A warp with a lane at a closed gate is held whole.

When every warp is held, waits that can time out do so, in turn. If that changes nothing, it is a
deadlock.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from .barriers import MBarrier, NamedBarrier
from .batch import BasicBlock, Batch, Launch, Wait
from .clocks import ClockedHistory, Clocks, Stamp, advance
from .lanes import EVERY_LANE, WARP, Array, Fault, ballot, first, restrict, spread
from .spaces import Access, Place, SharedSpace
from .syntax import Register

WARPGROUP = 4
"""In warps."""
PIECE = 16
"""Bulk copies and `wgmma` move shared memory in pieces of so many bytes."""
_MOST_TIMEOUTS = 64


@dataclass
class Groups:
    """Asynchronous work that is committed and awaited in groups. Their numbers are its time."""

    agent: int
    committed: int = 0
    finished: int = 0
    last_used: int = 0

    def issue(self) -> Stamp:
        self.last_used = self.committed + 1
        return Stamp(self.agent, self.last_used)

    def finish_all_but(self, pending: int) -> Stamp:
        self.finished = max(self.finished, self.committed - pending)
        return Stamp(self.agent, self.finished)


@dataclass
class Warpgroup:
    products: Groups
    sums: dict[Register, int] = field(default_factory=dict)
    factors: dict[Register, int] = field(default_factory=dict)
    """These and those above: the last group of `wgmma`s to have used each register so."""
    touched: set[Register] | None = None
    """By other instructions, since the last `wgmma.fence`. None before the first."""
    extra_registers: int = 0
    """What `setmaxnreg` has added to those that each thread began with."""


class ClockedSharedSpace(SharedSpace):
    history: ClockedHistory

    def locate_async(self, access: Access, address: Array, issuers: slice, stamp: Stamp) -> Place:
        """`address` has one row, of pieces. A swizzle spreads them over all the banks."""
        self.check_address(access, address, EVERY_LANE)
        passes = -(-address.size // 8)
        self._tally.wavefronts.add(passes, passes, 1)
        if self._is_checked:
            count = PIECE // self._word
            words = (address.reshape(-1, 1) // self._word + np.arange(count)).ravel()
            self._check_copies(access, address, words, lambda at: (0, at // count))
            if race := self.history.record_async(access.kind, words, issuers, stamp):
                raise self._race(access, address, (0, race[0] // count), race[1])
            self._check_written(access, address, words, lambda at: (0, at // count))
        return Place(self._data.reshape(-1).view(np.complex128), address // PIECE, EVERY_LANE)


class InterleavedBatch(Batch):
    shared_space: ClockedSharedSpace

    def __init__(
        self, launch: Launch, block_ids: Array, limit: int | None, checks_shared: bool
    ) -> None:
        super().__init__(launch, block_ids, limit, checks_shared)
        self.clocks = clocks = Clocks(self.threads // WARP)
        segment, word = launch.layout.shared, launch.shared_word
        shape = 1, self.threads
        self.shared_space = ClockedSharedSpace(segment, word, launch.tally, shape, checks_shared)
        self.shared_space.history = ClockedHistory(segment.size // word, clocks)
        self.named_barriers = defaultdict[int, NamedBarrier](lambda: NamedBarrier(clocks))
        self.mbarriers: dict[int, MBarrier] = {}
        self.bulk_stores: dict[int, Groups] = {}
        """By the thread that issues them."""
        self.bulk_loads = 0
        self.warpgroups = [
            Warpgroup(Groups(clocks.stream(("wgmma", n), f"a wgmma of warpgroup {n}")))
            for n in range(-(-clocks.warps // WARPGROUP))
        ]
        self.earlier_launch = Stamp(clocks.stream("launch", "the launch before"), 1)
        self._timeouts = self._releases_at_timeout = 0

    def run(self) -> None:
        super().run()
        loading = [each.name for each in self.mbarriers.values() if each.copies]
        storing = [
            t for t, groups in self.bulk_stores.items() if groups.finished < groups.last_used
        ]
        if loading or storing:
            copy = f"into {loading[0]}" if loading else "out of shared memory"
            problem = f"the block exits, and a bulk copy {copy} has not been waited for"
            body = self.launch.kernel.body
            assert body
            raise self._error(Fault((0, min(storing, default=0)), problem), body[-1].line)

    def warps(self, lanes: Array | None = None) -> list[int]:
        """Those with a lane in the mask."""
        lanes = self.mask if lanes is None else lanes
        return np.flatnonzero(ballot(lanes, self.threads)).tolist()

    def lanes_of(self, warps: Iterable[int]) -> Array:
        chosen = np.zeros((1, self.clocks.warps), np.bool_)
        chosen[0, list(warps)] = True
        return chosen.repeat(WARP, axis=1)

    def each_thread(self, *values: Array) -> Iterator[tuple[int, ...]]:
        """The number of each thread of the mask, and its values."""
        shape = 1, self.threads
        threads = np.flatnonzero(spread(self.mask, shape))
        columns = (spread(value, shape)[0, threads].tolist() for value in values)
        return zip(threads.tolist(), *columns, strict=True)

    def living_warps(self) -> int:
        return len(self.warps(reduce(np.logical_or, self._waiting.values(), self.mask)))

    def wait_for_earlier_launch(self) -> None:
        for warp in self.warps():
            advance(self.clocks.of_warp[warp], self.earlier_launch)

    def _ahead_of_earlier_launch(self) -> Array:
        return ~self.clocks.have_reached(self.earlier_launch).repeat(WARP)[None]

    def _take_next(self, routine: list[BasicBlock], waiting: dict[int, Array]) -> int:
        is_kernel = routine is self.launch.routines[self.launch.kernel]
        position, lanes = self._choose(routine, waiting, is_kernel)
        if (rest := restrict(waiting.pop(position), ~lanes)) is not None:
            waiting[position] = rest
        self.mask = EVERY_LANE if lanes.all() else lanes
        return position

    def _choose(
        self, routine: list[BasicBlock], waiting: dict[int, Array], is_kernel: bool
    ) -> tuple[int, Array]:
        free, waits = EVERY_LANE, []
        for position in sorted(waiting):
            if (lanes := restrict(waiting[position], free)) is None:
                continue
            self.mask = lanes
            if is_kernel:
                self._running, self._waiting = lanes, waiting
            if not (wait := self._ask_gate(routine[position], is_kernel)):
                return position, lanes
            waits.append((position, lanes, wait))
            free = free & ~self.lanes_of(wait.warps)
            if (passing := restrict(lanes, free)) is not None:
                return position, passing
        return self._time_out(routine, waits)

    def _ask_gate(self, block: BasicBlock, is_kernel: bool) -> Wait | None:
        try:
            if (wait := block.gate and block.gate(self)) and not is_kernel:
                raise Fault(first(self.mask), "unknown instruction: a wait in a called function")
        except Fault as fault:
            raise self._error(fault, block.steps[0][1]) from None
        return wait

    def _time_out(
        self, routine: list[BasicBlock], waits: list[tuple[int, Array, Wait]]
    ) -> tuple[int, Array]:
        if self._releases_at_timeout != self.clocks.releases:
            self._timeouts, self._releases_at_timeout = 0, self.clocks.releases
        self._timeouts += 1
        timed = [(position, lanes) for position, lanes, wait in waits if wait.times_out]
        if timed and self._timeouts <= _MOST_TIMEOUTS:
            return timed[self._timeouts % len(timed)]
        lines = [routine[position].steps[0][1] for position, _, _ in waits]
        reasons = (
            f"warps {wait.warps} wait at line {line} for {wait.reason}"
            for line, (_, _, wait) in zip(lines, waits, strict=True)
        )
        raise self._error(Fault(first(waits[0][1]), f"deadlock: {'; '.join(reasons)}"), lines[0])


def interleaved(batch: Batch) -> InterleavedBatch:
    """A kernel with an instruction that asks for this is always run so."""
    assert isinstance(batch, InterleavedBatch)
    return batch


@contextmanager
def issued_by(thread: int) -> Iterator[None]:
    """The lanes of asynchronous work are its pieces, so a fault is given to the thread."""
    try:
        yield
    except Fault as fault:
        raise Fault((0, thread), str(fault)) from None
