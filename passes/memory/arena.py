"""Packing buffers whose lives are known into one arena.

The largest goes first, into the lowest gap among those alive with it. To find these without
listing them, time is a binary tree, and each node keeps the bytes taken during its steps as merged
ranges. A life is a few nodes, so a thousand buffers that are alive together are a few ranges.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

ALIGNMENT = 256
_MOST_ROUNDS = 32
"""Of looking for a gap. After that the buffer goes on top, which bounds the time that it takes."""
_MOST_VACANCIES = 64


class Life(NamedTuple):
    size: int
    first: int
    last: int
    """Inclusive."""


def pack(lives: Sequence[Life]) -> list[int]:
    """An aligned offset for each."""
    leaves = 1 << max((life.last for life in lives), default=0).bit_length()
    # What is taken during all of a node's steps, and during any of them.
    throughout, at_times = (defaultdict[int, _Ranges](_Ranges) for _ in range(2))
    offsets = [0] * len(lives)
    for number, life in sorted(enumerate(lives), key=lambda item: -item[1].size):
        size = -(-life.size // ALIGNMENT) * ALIGNMENT
        if not size:
            continue
        nodes = list(_cover(leaves + life.first, leaves + life.last + 1))
        above = sorted({node >> up for node in nodes for up in range(1, node.bit_length())})
        interfering = [*(throughout[node] for node in above), *(at_times[node] for node in nodes)]
        start = offsets[number] = _lowest_gap([each for each in interfering if each.edges], size)
        for ranges in (*(throughout[n] for n in nodes), *(at_times[n] for n in nodes + above)):
            ranges.add(start, start + size)
    return offsets


def lodge(lives: Sequence[Life], vacancies: Sequence[Life]) -> dict[int, int]:
    """For some buffers, the number of a vacancy that each has to itself while it lives.

    The largest go first, and of equals the latest: those of a chain then take turns with the arena.
    """
    roomiest = sorted(range(len(vacancies)), key=lambda n: -vacancies[n].size)[:_MOST_VACANCIES]
    booked, lodged = {room: _Ranges() for room in reversed(roomiest)}, {}
    for number, life in sorted(enumerate(lives), key=lambda item: (-item[1].size, -item[1].last)):
        for room, steps in booked.items():
            size, first, last = vacancies[room]
            fits = 0 < life.size <= size and first <= life.first and life.last <= last
            if fits and steps.past(life.first, life.last + 1 - life.first) == life.first:
                steps.add(life.first, life.last + 1)
                lodged[number] = room
                break
    return lodged


class _Ranges:
    def __init__(self) -> None:
        self.edges: list[int] = []
        """Starts and stops in turn, rising."""

    def add(self, start: int, stop: int) -> None:
        low, high = bisect_left(self.edges, start), bisect_right(self.edges, stop)
        self.edges[low:high] = [start] * (low % 2 == 0) + [stop] * (high % 2 == 0)

    def past(self, start: int, size: int) -> int:
        """The end of the last range that these places meet, or their start if they meet none."""
        before = bisect_left(self.edges, start + size)
        return max(start, self.edges[(before - 1) | 1]) if before else start


def _cover(start: int, stop: int) -> Iterator[int]:
    """The fewest nodes that make up a run of leaves. Node n has the children 2n and 2n + 1."""
    while start < stop:
        if start % 2:
            yield start
        if stop % 2:
            yield stop - 1
        start, stop = (start + 1) // 2, stop // 2


def _lowest_gap(interfering: Sequence[_Ranges], size: int) -> int:
    start = 0
    for _ in range(_MOST_ROUNDS):
        tried = start
        for ranges in interfering:
            start = ranges.past(start, size)
        if start == tried:
            return start
    return max(ranges.edges[-1] for ranges in interfering)
