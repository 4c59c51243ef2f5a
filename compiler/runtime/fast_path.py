"""A fast path through a call whose arrays are like those of an earlier one.

Checking arguments in full takes microseconds each, which is more than a small program runs for. But
once a call has needed no copy, nor will any other whose arrays have the same forms: the same class,
device, shape, dtype, strides and flags. Only what depends on their addresses is left to check.

A model has hundreds of arguments, so no loop over them is written in Python here.
"""

from __future__ import annotations

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import repeat
from math import gcd
from operator import add, is_
from typing import Any

import numpy as np

from ..executable import Executable
from .addresses import picker
from .buffer_pool import BufferPool
from .call import Call
from .driver import DEFAULT_STREAM
from .view import span_bytes

Start = Callable[[list[int], object, int], None]
"""Runs a program, given the addresses of its arguments and results, their owners, and a stream."""

_REMEMBERED = 16
_MANY = 48
"""From so many arrays on, NumPy is faster than Python's own lists."""


class FastPath:
    def __init__(
        self,
        executable: Executable,
        call: Call,
        alignment: int,
        pools: Sequence[BufferPool],
        start: Start,
    ) -> None:
        """The call must have used all its arrays where they lie, and they must be of its kind."""
        self._kind, self._start, self._is_on_gpu = call.kind, start, call.gpu is not None
        self._counts = len(call.inputs), len(call.outs)
        views, specs = call.inputs + call.outs, executable.inputs + executable.outputs

        # An array that is passed twice, as a donor is that comes again as `out`, is looked at once.
        seen: dict[int, int] = {}
        firsts = [seen.setdefault(id(view.array), at) for at, view in enumerate(views)]
        ranks = {position: rank for rank, position in enumerate(seen.values())}
        again = [at for at, first in enumerate(firsts) if first != at]
        self._has_twins = bool(again)
        self._twins = picker(again), picker([firsts[at] for at in again])
        self._distinct, self._spread = picker([*ranks]), picker([ranks[at] for at in firsts])

        self._guard = call.kind.guard([views[at].array for at in ranks])
        written = {firsts[at] for at in (*executable.donated, *range(len(call.inputs), len(views)))}
        self._may_be_used = (_FewRanges if len(ranks) < _MANY else _ManyRanges)(
            spans=[span_bytes(specs[at]) for at in ranks],
            written=[ranks[at] for at in sorted(written) if span_bytes(specs[at])],
            alignment=max([alignment, *(specs[at].dtype.itemsize for at in ranks)]),
            nulls=sum(not views[at].pointer for at in ranks),
        ).are_sound
        self._writes = bool(written)
        self._cleared: set[tuple[int, ...]] = set()
        """Addresses that have passed. An allocator soon goes round the same few."""

        self._homes = [
            executable.donations.get(position, call.kind.maker(pool))
            for position, pool in enumerate(() if call.outs else pools)
        ]
        """For each result, the position of the argument that it is, or what makes a new array."""
        self._donors = picker([*executable.donations.values()])

    def __call__(self, arrays: Sequence[Any], outs: Sequence[Any]) -> Sequence[Any] | None:
        """The results, or None if the call must go the long way."""
        if (len(arrays), len(outs)) != self._counts:
            return None
        kind = self._kind
        given = distinct = (*arrays, *outs)
        if self._has_twins:
            if not all(map(is_, self._twins[0](given), self._twins[1](given))):
                return None
            distinct = self._distinct(given)
        if not self._guard(distinct):
            return None
        addresses = tuple(map(kind.address, distinct))
        if addresses not in self._cleared:
            if not self._may_be_used(addresses):
                return None
            if len(self._cleared) >= _REMEMBERED:
                self._cleared.clear()
            self._cleared.add(addresses)
        pointers = [*(self._spread(addresses) if self._has_twins else addresses)]
        results = outs or [given[home] if isinstance(home, int) else home() for home in self._homes]
        if not outs:
            pointers += map(kind.address, results)
        if self._writes:
            kind.overwritten(outs or self._donors(given))
        stream = kind.stream(given[0]) if self._is_on_gpu else None
        self._start(pointers, (given, results), stream or DEFAULT_STREAM)
        return results


class _FewRanges:
    """Tells from where arrays start whether they are aligned, exist, and may be written.

    The ranges that meet one are those that start before it stops, less those that stop before it
    starts. What is written may meet only itself.
    """

    def __init__(self, spans: list[int], written: list[int], alignment: int, nulls: int) -> None:
        """`nulls` of the arrays are empty, and have no address."""
        self._spans, self._alignment, self._nulls = spans, alignment, nulls
        self._written, self._count = picker(written), len(written)

    def are_sound(self, starts: tuple[int, ...]) -> bool:
        if gcd(self._alignment, *starts) != self._alignment or starts.count(0) != self._nulls:
            return False
        if not self._count:
            return True
        stops = list(map(add, starts, self._spans))
        begun = map(bisect_left, repeat(sorted(starts)), self._written(stops))
        ended = map(bisect_right, repeat(sorted(stops)), self._written(starts))
        return sum(begun) - sum(ended) == self._count


class _ManyRanges:
    """The same."""

    def __init__(self, spans: list[int], written: list[int], alignment: int, nulls: int) -> None:
        self._spans, self._written = np.array(spans, np.uint64), np.array(written, np.intp)
        self._low_bits, self._present = np.uint64(alignment - 1), len(spans) - nulls
        self._pack = struct.Struct(f"{len(spans)}Q").pack

    def are_sound(self, addresses: tuple[int, ...]) -> bool:
        starts, written = np.frombuffer(self._pack(*addresses), np.uint64), self._written
        if np.count_nonzero(starts & self._low_bits) or np.count_nonzero(starts) != self._present:
            return False
        if not len(written):
            return True
        stops = starts + self._spans
        begun = np.sort(starts).searchsorted(stops[written], "left")
        ended = np.sort(stops).searchsorted(starts[written], "right")
        return not np.count_nonzero(begun - ended - 1)
