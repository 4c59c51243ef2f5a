"""Finds races in shared memory.

For each word and kind of access, keep the interval of threads that are ordered after all such
accesses. It starts as the whole block. An access by thread t narrows it to [t, t], so a second
thread leaves it empty. A warp barrier widens both ends to the warp's, which reopens the interval
exactly when all the threads were of one warp, and a block barrier resets it. An access races if
its thread lies outside the interval of a kind that it conflicts with.

Lanes of one warp may store the same value to a word with one instruction, as Triton's do after a
reduction: whichever of them wins, the result is that value.

An asynchronous copy may land at any time between its issue and its wait. So it counts as a store
at both, and in between its words are in flight and nobody may touch them.

A word is as wide as the kernel's narrowest access, so the answer is exact to the byte.
"""

import numpy as np

from .lanes import WARP, Array

CONFLICTS = {
    "load": ("store", "atomic"),
    "store": ("store", "load", "atomic"),
    "atomic": ("store", "load"),
}
_LAST_THREAD = 1023

Race = tuple[int, str]
"""Which access, and the end of a message about it."""


def unordered(kind: str, other: str) -> str:
    return f", with no barrier between it and the {kind} by {other}"


class AccessHistory:
    """Which words of shared memory are written, and who touched them since the last barrier.

    While all blocks of the batch have done the same, one row stands for them all.
    """

    def __init__(self, words: int) -> None:
        self.written: Array = np.zeros((1, words), np.bool_)
        self.in_flight: Array = np.zeros((1, words), np.bool_)
        self._intervals: dict[str, tuple[Array, Array]] = {}

    def separate(self, blocks: int) -> None:
        """Gives each block a row of its own."""
        if len(self.written) < blocks:
            self.written = self.written.repeat(blocks, axis=0)
            self.in_flight = self.in_flight.repeat(blocks, axis=0)
            self._intervals = {
                kind: (low.repeat(blocks, axis=0), high.repeat(blocks, axis=0))
                for kind, (low, high) in self._intervals.items()
            }

    def record(self, kind: str, words: Array, threads: Array, by_warp: bool) -> Race | None:
        """Notes one instruction's accesses, and returns a race with an earlier one, if any."""
        least, most = (threads & -WARP, threads | WARP - 1) if by_warp else (threads, threads)
        race = self._first_race(kind, words, least, most)
        if kind not in self._intervals:
            shape = self.written.shape
            self._intervals[kind] = (
                np.zeros(shape, np.int16),
                np.full(shape, _LAST_THREAD, np.int16),
            )
        low, high = self._intervals[kind]
        np.maximum.at(low.reshape(-1), words, most)
        np.minimum.at(high.reshape(-1), words, least)
        return race

    def conflicting(self, words: Array, threads: Array) -> Array:
        """For each store that was just noted, another thread that stores there, or else itself."""
        last, first = (end.take(words) for end in self._intervals["store"])
        return np.where(threads < last, last, first)

    def _first_race(self, kind: str, words: Array, least: Array, most: Array) -> Race | None:
        for other in CONFLICTS[kind]:
            if other in self._intervals:
                low, high = (end.take(words) for end in self._intervals[other])
                racing = (least < low) | (most > high)
                if racing.any():
                    at = int(racing.argmax())
                    thread = low[at] if least[at] < low[at] else high[at]
                    return at, unordered(other, f"thread {thread}")
        return None

    def block_barrier(self, arrived: Array) -> None:
        """`arrived` has a flag for each block, or one for all."""
        if arrived.all():
            self._intervals.clear()
            return
        self.separate(len(arrived))
        for low, high in self._intervals.values():
            low[arrived], high[arrived] = 0, _LAST_THREAD

    def warp_barrier(self, arrived: Array) -> None:
        """`arrived` has a flag for each warp, in a row for each block or one for all."""
        self.separate(len(arrived))
        for low, high in self._intervals.values():
            reopened = np.take_along_axis(arrived, low // WARP, axis=1)
            reopened &= low // WARP == high // WARP
            low[reopened] &= -WARP
            high[reopened] |= WARP - 1
