"""Finds races in shared memory where warps wait for one another in any pattern: vector clocks.

An agent is a warp, or a stream of asynchronous work: a warpgroup's `wgmma`s, the bulk copies into
one mbarrier, or those out of one thread. Each counts its own time, and stamps its accesses with it.
A clock says how far into each agent's time its holder is ordered. Barriers pass clocks on. A wait
moves the waiter's clock for the stream, and nothing else does, so asynchronous work takes as long
as it may. An access races with any stamp that its clock has not reached.

A clock has a second row, for how much of all that a `fence.proxy.async` has followed. Asynchronous
work may read a thread's store only if that row has reached it.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from .lanes import WARP, Array, Fault
from .races import CONFLICTS, AccessHistory, Race, unordered

_ORDERED, _FENCED = 0, 1
_MOST_STREAMS = 256


class Stamp(NamedTuple):
    agent: int
    time: int


class Clocks:
    """One for each warp of a block. The warps are the first agents."""

    def __init__(self, warps: int) -> None:
        self.warps, self.names = warps, [f"warp {warp}" for warp in range(warps)]
        self.of_warp = np.zeros((warps, 2, warps + _MOST_STREAMS), np.int32)
        self.of_warp[range(warps), _ORDERED, range(warps)] = 1
        self.releases = 0
        self._streams: dict[Hashable, int] = {}

    def stream(self, key: Hashable, name: str) -> int:
        """Its number as an agent."""
        if key not in self._streams:
            if len(self._streams) == _MOST_STREAMS:
                problem = f"over {_MOST_STREAMS} mbarriers and threads with asynchronous work"
                raise Fault((0, 0), f"the simulator cannot follow {problem}")
            self._streams[key] = len(self.names)
            self.names.append(name)
        return self._streams[key]

    def blank(self) -> Array:
        """A clock for a barrier."""
        return np.zeros(self.of_warp.shape[1:], np.int32)

    def release(self, warp: int, barrier: Array) -> None:
        np.maximum(barrier, self.of_warp[warp], out=barrier)
        self.of_warp[warp, _ORDERED, warp] += 1
        self.releases += 1

    def acquire(self, warp: int, barrier: Array) -> None:
        np.maximum(self.of_warp[warp], barrier, out=self.of_warp[warp])

    def fence(self, warp: int) -> None:
        self.of_warp[warp, _FENCED] = self.of_warp[warp, _ORDERED]
        self.of_warp[warp, _ORDERED, warp] += 1

    def have_reached(self, stamp: Stamp) -> Array:
        """For each warp."""
        reached: Array = self.of_warp[:, _ORDERED, stamp.agent] >= stamp.time
        return reached


def advance(clock: Array, stamp: Stamp) -> None:
    clock[_ORDERED, stamp.agent] = max(clock[_ORDERED, stamp.agent], stamp.time)


class ClockedHistory(AccessHistory):
    """Of one block. A word has the stamp of its last store, and of each agent's other accesses."""

    def __init__(self, words: int, clocks: Clocks) -> None:
        super().__init__(words)
        self._clocks = clocks
        self._writer, self._stored_at, self._thread = np.zeros((3, words), np.int32)
        self._times: dict[tuple[str, int], Array] = {}
        """By kind and agent."""
        self._latest: dict[tuple[str, int], int] = {}

    def record(self, kind: str, words: Array, threads: Array, by_warp: bool) -> Race | None:
        warps, ordered = threads // WARP, self._clocks.of_warp[:, _ORDERED]
        race = self._first_unordered(kind, words, ordered, warps)
        if kind == "store":
            self._writer[words], self._stored_at[words] = warps, ordered[warps, warps]
            self._thread[words] = threads
            return race
        for warp in np.flatnonzero(np.bincount(warps)).tolist():
            self._note(kind, words[warps == warp], Stamp(warp, int(ordered[warp, warp])))
        return race

    def record_async(self, kind: str, words: Array, issuers: slice, stamp: Stamp) -> Race | None:
        """The work starts once any of the warps that issue it does."""
        clock = self._clocks.of_warp[issuers].min(axis=0)
        if race := self._first_unordered(kind, words, clock[None, _ORDERED], np.zeros(1, int)):
            return race
        if kind == "store":
            self._writer[words], self._stored_at[words] = stamp
            return None
        self._note(kind, words, stamp)
        writers = self._writer.take(words)
        is_later = self._stored_at.take(words) > clock[_FENCED].take(writers)
        if (unfenced := is_later & (writers < self._clocks.warps)).any():
            at = int(unfenced.argmax())
            store = f"the store by thread {self._thread[words[at]]}"
            return at, f", with no fence.proxy.async between {store} and it"
        return None

    def conflicting(self, words: Array, threads: Array) -> Array:
        return self._thread.take(words)

    def _note(self, kind: str, words: Array, stamp: Stamp) -> None:
        if (key := (kind, stamp.agent)) not in self._times:
            self._times[key] = np.zeros_like(self._stored_at)
        self._times[key][words] = self._latest[key] = stamp.time

    def _first_unordered(self, kind: str, words: Array, clocks: Array, rows: Array) -> Race | None:
        """`rows` says which of the clocks goes with each word."""
        writers = self._writer.take(words)
        if (racing := self._stored_at.take(words) > clocks[rows, writers]).any():
            at = int(racing.argmax())
            return at, self._describe("store", int(writers[at]), int(words[at]))
        reached = clocks[rows.min() : rows.max() + 1].min(axis=0)
        for (other, agent), times in self._times.items():
            may_race = other in CONFLICTS[kind] and self._latest[other, agent] > reached[agent]
            if may_race and (racing := times.take(words) > clocks[rows, agent]).any():
                at = int(racing.argmax())
                return at, self._describe(other, agent, int(words[at]))
        return None

    def _describe(self, kind: str, agent: int, word: int) -> str:
        name, is_store = self._clocks.names[agent], kind == "store"
        if agent >= self._clocks.warps:
            return f", which {name} may still be {'writing' if is_store else 'reading'}"
        return unordered(kind, f"thread {self._thread[word]}" if is_store else name)
