"""Packing buffers whose live ranges are known into one arena.

The largest goes first, into the lowest gap among those alive with it. To find these without
listing them, time is a binary tree, and each node keeps the bytes taken during its steps as merged
ranges. A live range is a few nodes, so a thousand buffers that are alive together are a few ranges.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

ALIGNMENT = 256
_MOST_ROUNDS = 32
"""Of looking for a gap. After that the buffer goes on top, which bounds the time that it takes."""
_MOST_OUTPUTS = 64


class LiveRange(NamedTuple):
    size: int
    first: int
    last: int
    """Inclusive."""


def pack(live_ranges: Sequence[LiveRange]) -> list[int]:
    """An aligned offset for each."""
    leaves = 1 << max((live.last for live in live_ranges), default=0).bit_length()
    # What is taken during all of a node's steps, and during any of them.
    throughout, at_times = (defaultdict[int, _Ranges](_Ranges) for _ in range(2))
    offsets = [0] * len(live_ranges)
    for number, live in sorted(enumerate(live_ranges), key=lambda item: -item[1].size):
        size = -(-live.size // ALIGNMENT) * ALIGNMENT
        if not size:
            continue
        nodes = list(_cover(leaves + live.first, leaves + live.last + 1))
        above = sorted({node >> up for node in nodes for up in range(1, node.bit_length())})
        interfering = [*(throughout[node] for node in above), *(at_times[node] for node in nodes)]
        start = offsets[number] = _lowest_gap([each for each in interfering if each.edges], size)
        for ranges in (*(throughout[n] for n in nodes), *(at_times[n] for n in nodes + above)):
            ranges.add(start, start + size)
    return offsets


def reuse_outputs(live_ranges: Sequence[LiveRange], outputs: Sequence[LiveRange]) -> dict[int, int]:
    """For some buffers, the number of an idle output that each has to itself while it is live.

    The largest go first, and of equals the latest: those of a chain then alternate with the arena.
    """
    roomiest = sorted(range(len(outputs)), key=lambda n: -outputs[n].size)[:_MOST_OUTPUTS]
    booked, reused = {room: _Ranges() for room in reversed(roomiest)}, {}
    in_order = sorted(enumerate(live_ranges), key=lambda item: (-item[1].size, -item[1].last))
    for number, live in in_order:
        for room, steps in booked.items():
            size, first, last = outputs[room]
            fits = 0 < live.size <= size and first <= live.first and live.last <= last
            if fits and steps.past(live.first, live.last + 1 - live.first) == live.first:
                steps.add(live.first, live.last + 1)
                reused[number] = room
                break
    return reused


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
