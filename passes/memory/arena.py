"""Packing buffers whose live ranges are known into one arena.

The largest goes first, into the lowest gap among those alive with it. To find these without
listing them, time is a binary tree, and each node keeps the bytes taken during its steps as merged
ranges. A live range is a few nodes, so a thousand buffers that are alive together are a few ranges.

Buffers of symbolic sizes come above those, in slots. A slot holds buffers that are never alive
together, is as large as the largest of them, and starts where the one below ends. That is right at
any sizes, and the hints only choose who shares a slot.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain
from typing import NamedTuple

from ...dialects.algebra.size import Size, ceil_div, hint, is_at_least, is_symbolic, largest

ALIGNMENT = 256
_MOST_ROUNDS = 32
"""Of looking for a gap. After that the buffer goes on top, which bounds the time that it takes."""
_MOST_OUTPUTS = 64


class LiveRange(NamedTuple):
    size: Size
    first: int
    last: int
    """Inclusive."""


def aligned(size: Size) -> Size:
    return ceil_div(size, ALIGNMENT) * ALIGNMENT


def lay_out(live_ranges: Sequence[LiveRange]) -> tuple[list[Size], Size]:
    """An aligned offset for each, and the size of the arena."""
    static = [live._replace(size=0) if is_symbolic(live.size) else live for live in live_ranges]
    offsets = pack(static)
    end = max((at + live.size for at, live in zip(offsets, static, strict=True)), default=0)
    for slot in _slots(live_ranges):
        start = aligned(end)
        end = start + slot.units * ALIGNMENT
        for number in slot.members:
            offsets[number] = start
    return offsets, end


def pack(live_ranges: Sequence[LiveRange]) -> list[int]:
    """An aligned offset for each. Their sizes are static."""
    leaves = 1 << max((live.last for live in live_ranges), default=0).bit_length()
    # What is taken during all of a node's steps, and during any of them.
    throughout, at_times = (defaultdict[int, _Ranges](_Ranges) for _ in range(2))
    offsets = [0] * len(live_ranges)
    for number, live in sorted(enumerate(live_ranges), key=lambda item: -item[1].size):
        size = aligned(live.size)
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
    roomiest = sorted(range(len(outputs)), key=lambda n: -hint(outputs[n].size))[:_MOST_OUTPUTS]
    booked, reused = {room: _Ranges() for room in reversed(roomiest)}, {}
    in_order = sorted(enumerate(live_ranges), key=lambda item: (-hint(item[1].size), -item[1].last))
    for number, live in in_order:
        for room, steps in booked.items():
            size, first, last = outputs[room]
            is_idle = first <= live.first and live.last <= last
            if is_idle and live.size != 0 and is_at_least(size, live.size) and steps.book(live):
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

    def book(self, live: LiveRange) -> bool:
        """Adds its steps, unless one of them is taken."""
        if is_free := self.past(live.first, live.last + 1 - live.first) == live.first:
            self.add(live.first, live.last + 1)
        return is_free


class _Slot:
    def __init__(self) -> None:
        self.members: list[int] = []
        self.steps = _Ranges()
        self.needs: list[Size] = []
        """Its members' sizes in units of the alignment, but for those that others cover."""

    def covers(self, units: Size) -> bool:
        return any(is_at_least(need, units) for need in self.needs)

    @property
    def units(self) -> Size:
        """At least 1 at the hints, by which the slots can then be told apart."""
        return reduce(largest, self.needs, int(hint(self.needs[0]) < 1))


def _slots(live_ranges: Sequence[LiveRange]) -> list[_Slot]:
    """From the largest on, each buffer takes a free slot: if it can, one that need never grow."""
    slots: list[_Slot] = []
    symbolic = [item for item in enumerate(live_ranges) if is_symbolic(item[1].size)]
    for number, live in sorted(symbolic, key=lambda item: -hint(item[1].size)):
        units = ceil_div(live.size, ALIGNMENT)
        choices = chain((slot for slot in slots if slot.covers(units)), slots, [new := _Slot()])
        slot = next(slot for slot in choices if slot.steps.book(live))
        slots += [new] * (slot is new)
        slot.members.append(number)
        slot.needs += [units] * (not slot.covers(units))
    return slots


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
