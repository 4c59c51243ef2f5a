"""A fast path through a call whose arrays are like those of an earlier one.

Checking arguments in full takes microseconds each, which is more than a small program runs for. But
once a call has needed no copy, nor will any other whose arrays have the same forms: the same class,
device, shape, dtype, strides and flags. Only what depends on their addresses is left to check.
Where sizes are symbolic, the forms leave out the shape and the strides, and those are compared with
what the symbols make of them.

A model has hundreds of arguments, so no loop over them is written in Python here.
"""

from __future__ import annotations

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import compress, repeat
from operator import add, and_, attrgetter, is_, ne, not_
from typing import Any, NamedTuple

import numpy as np

from ...dialects.algebra.size import is_symbolic
from ..executable import Executable
from ..sizing import Geometry, Sizes, Sizing, picker
from .arrays import Kind
from .buffer_pool import BufferPool
from .call import Call
from .driver import DEFAULT_STREAM

MakeResults = Callable[[Sizes], list[int]]
"""Gives their addresses, once a program has found its last sizes."""
Start = Callable[[list[int], object, int, Sizes, MakeResults | None], None]
"""Runs a program, given its arguments' and results' addresses, their owners, a stream and sizes."""

_REMEMBERED = 16
_MANY = 48
"""From so many arrays on, NumPy is faster than Python's own lists."""
_shape, _span = attrgetter("shape"), attrgetter("span")


class _Memory(NamedTuple):
    """What is known of the arrays' addresses at one call's sizes."""

    sizes: Sizes
    ranges: _FewRanges | _ManyRanges
    cleared: set[tuple[int, ...]]
    """Addresses that have passed. An allocator soon goes round the same few."""


class FastPath:
    def __init__(
        self,
        executable: Executable,
        call: Call,
        alignments: Sequence[int],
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

        varies = [any(map(is_symbolic, spec.shape + spec.strides)) for spec in specs]
        fixed = [at for at in ranks if not varies[at]]
        self._fixed = picker(fixed)
        self._guard = call.kind.guard([views[at].array for at in fixed], True) if fixed else _any
        varying = [at for at, first in enumerate(firsts) if varies[at] or varies[first]]
        self._sizer = _Sizer(executable.sizing, call, varying) if varying else None

        written = {firsts[at] for at in (*executable.donated, *range(len(call.inputs), len(views)))}
        self._written = [ranks[at] for at in sorted(written)]
        self._low_bits = [0] * len(ranks)
        for first, alignment in zip(firsts, alignments, strict=False):
            self._low_bits[ranks[first]] |= alignment - 1
        self._memory = self._memory_at(call.sizes)

        self._homes = [
            (executable.donations.get(n, call.kind.maker(pool)), len(call.inputs) + n)
            for n, pool in enumerate(() if call.outs else pools)
        ]
        """For each result, the position of the argument that it is, or what makes a new array; and
        its own slot."""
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
        if not self._guard(self._fixed(given) if self._sizer else distinct):
            return None
        sizes, ranges, cleared = self._memory
        if self._sizer and (found := self._sizer(given)) is not sizes:
            if found is None:
                return None
            sizes, ranges, cleared = self._memory = self._memory_at(found)
        addresses = tuple(map(kind.address, distinct))
        if addresses not in cleared:
            if not ranges.are_sound(addresses):
                return None
            if len(cleared) >= _REMEMBERED:
                cleared.clear()
            cleared.add(addresses)
        pointers = [*(self._spread(addresses) if self._has_twins else addresses)]
        geometries = sizes.geometries
        results = outs or [
            given[home] if isinstance(home, int) else home(geometries[slot])
            for home, slot in self._homes
        ]
        if not outs:
            pointers += map(kind.address, results)
        if self._written:
            kind.overwritten(outs or self._donors(given))
        stream = kind.stream(given[0]) if self._is_on_gpu else None
        self._start(pointers, (given, results), stream or DEFAULT_STREAM, sizes, None)
        return results

    def _memory_at(self, sizes: Sizes) -> _Memory:
        spans, written = [*map(_span, self._distinct(sizes.geometries))], self._written
        if 0 in spans:
            written = [rank for rank in written if spans[rank]]
        kind = _ManyRanges if written and len(spans) >= _MANY else _FewRanges
        return _Memory(sizes, kind(spans, written, self._low_bits), set())


def _any(_: object) -> bool:
    return True


class _Sizer:
    """Binds the symbols by the arrays whose sizes vary, if those are all as they then must be."""

    def __init__(self, sizing: Sizing, call: Call, varying: list[int]) -> None:
        kind: Kind = call.kind
        self._bind, self._varying, self._strides = sizing.bind, picker(varying), kind.strides
        views = self._varying(call.inputs + call.outs)
        self._guard = kind.guard([view.array for view in views], False)
        self._own_strides = attrgetter("steps" if kind.has_steps else "strides")
        self._measures = [
            (
                is_stride,
                varying.index(at),
                axis,
                sizing.specs[at].dtype.itemsize ** (is_stride and kind.has_steps),
            )
            for at, axis, is_stride in sizing.measures
        ]

    def __call__(self, given: Sequence[Any]) -> Sizes | None:
        if not self._guard(arrays := self._varying(given)):
            return None
        found = shapes, strides = [*map(_shape, arrays)], [*map(self._strides, arrays)]
        sizes = self._bind([found[of][at][axis] // unit for of, at, axis, unit in self._measures])
        if sizes is None:
            return None
        geometries: Sequence[Geometry] = self._varying(sizes.geometries)
        if shapes != [*map(_shape, geometries)]:
            return None
        if strides != (wanted := [*map(self._own_strides, geometries)]):
            odd = compress(zip(shapes, strides, wanted, strict=True), map(ne, strides, wanted))
            if not all(map(_differ_in_vain, set(odd))):
                return None
        return sizes


def _differ_in_vain(array: Sequence[Sequence[int]]) -> bool:
    """Of a shape and two sets of strides: whether none that differs is ever taken."""
    return 0 in array[0] or all(n == 1 or a == b for n, a, b in zip(*array, strict=True))


def _exist(starts: Sequence[int], spans: Sequence[int]) -> bool:
    """Only an empty array may have no address."""
    return 0 not in starts or not any(compress(spans, map(not_, starts)))


class _FewRanges:
    """Tells from where arrays start whether they are aligned, exist, and may be written.

    The ranges that meet one are those that start before it stops, less those that stop before it
    starts. What is written may meet only itself.
    """

    def __init__(self, spans: list[int], written: list[int], low_bits: list[int]) -> None:
        self._spans, self._low_bits = spans, low_bits
        self._written, self._count = picker(written), len(written)

    def are_sound(self, starts: tuple[int, ...]) -> bool:
        if any(map(and_, starts, self._low_bits)) or not _exist(starts, self._spans):
            return False
        if not self._count:
            return True
        stops = list(map(add, starts, self._spans))
        begun = map(bisect_left, repeat(sorted(starts)), self._written(stops))
        ended = map(bisect_right, repeat(sorted(stops)), self._written(starts))
        return sum(begun) - sum(ended) == self._count


class _ManyRanges:
    """The same."""

    def __init__(self, spans: list[int], written: list[int], low_bits: list[int]) -> None:
        self._spans, self._written = np.array(spans, np.uint64), np.array(written, np.intp)
        self._low_bits, self._listed = np.array(low_bits, np.uint64), spans
        self._pack = struct.Struct(f"{len(spans)}Q").pack

    def are_sound(self, addresses: tuple[int, ...]) -> bool:
        starts, written = np.frombuffer(self._pack(*addresses), np.uint64), self._written
        if np.count_nonzero(starts & self._low_bits) or not _exist(addresses, self._listed):
            return False
        stops = starts + self._spans
        begun = np.sort(starts).searchsorted(stops[written], "left")
        ended = np.sort(stops).searchsorted(starts[written], "right")
        return not np.count_nonzero(begun - ended - 1)
