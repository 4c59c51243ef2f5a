"""A block's named barriers and mbarriers. Both count warps in, and pass clocks on."""

from collections import deque

from .clocks import Clocks, Stamp, advance
from .lanes import WARP, Fault

MOST_PENDING = (1 << 20) - 1
"""Arrivals, or bytes."""


class NamedBarrier:
    def __init__(self, clocks: Clocks) -> None:
        self._clocks, self._clock = clocks, clocks.blank()
        self.arrivals = 0
        self.waiting: set[int] = set()
        self.released: set[int] = set()
        """Warps that have yet to leave it."""

    def arrive(self, warp: int, expected: int, waits: bool) -> None:
        self._clocks.release(warp, self._clock)
        self.arrivals += 1
        if waits:
            self.waiting.add(warp)
        self.open_at(expected)

    def open_at(self, expected: int) -> None:
        if self.arrivals >= expected:
            for warp in self.waiting:
                self._clocks.acquire(warp, self._clock)
            self.released |= self.waiting
            self.arrivals, self.waiting, self._clock = 0, set(), self._clocks.blank()


class MBarrier:
    """A phase ends when no arrival and no byte is pending. Copies land only for a wait."""

    def __init__(self, clocks: Clocks, name: str, expected: int) -> None:
        self.name, self._clocks, self._expected = name, clocks, expected
        self.phase, self._arrivals, self._bytes = 0, expected, 0
        self._clock, self.completed = clocks.blank(), clocks.blank()
        """That of the present phase, and the one that a successful wait is given."""
        self.copies: deque[tuple[int, Stamp]] = deque()
        """Those in flight, each with its bytes."""

    def expect(self, thread: int, size: int) -> None:
        self._bytes += size
        if self._bytes > MOST_PENDING:
            raise Fault((0, thread), f"{self.name} cannot expect {self._bytes} bytes")

    def arrive(self, thread: int, count: int) -> None:
        if not 0 < count <= self._arrivals:
            problem = f"{count} arrivals at {self.name}, whose phase {self.phase} {self.lacks()}"
            raise Fault((0, thread), f"mbarrier overrun: {problem}")
        self._clocks.release(thread // WARP, self._clock)
        self._arrivals -= count
        self._end_phase_if_due()

    def has_passed(self, parity: int) -> bool:
        """Whether the present phase has the other parity, once all that must land has."""
        while self.phase % 2 == parity and self.copies and not self._arrivals:
            size, stamp = self.copies.popleft()
            self._bytes -= size
            advance(self._clock, stamp)
            self._end_phase_if_due()
        return self.phase % 2 != parity

    def lacks(self) -> str:
        return f"lacks {self._arrivals} arrivals and {self._bytes} bytes"

    def _end_phase_if_due(self) -> None:
        if not self._arrivals and not self._bytes:
            self.phase, self._arrivals = self.phase + 1, self._expected
            self.completed = self._clock.copy()
