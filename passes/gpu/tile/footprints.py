"""A tile's footprint in a buffer: the contiguous spans that hold all that its loads read there.

The block copies those spans to shared memory in aligned pieces of 16 bytes, and each load then
picks from the copy, in any order and as often as it likes. So whether it is on grain no longer
depends on which lane wants which element. A window of 3 x 3 with a stride of 2, for a tile of
4 x 32 results, has 9 spans of 65 elements; any choice of columns from 64 whole rows has one.

Spans are found from the addresses themselves, and must lie on a lattice. In shared memory each
pitch equals its stride modulo a piece. So pieces stay aligned, and an element's place is linear.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.size import Size, is_symbolic
from ....dialects.algebra.tile_layout import TileLayout
from ....dialects.targets import BANK_ROW_BYTES, LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES
from ...kernel_ir.terms import simplest_guards
from .covers import MOSTLY_USED
from .thread_indexing import ThreadIndexing
from .vectors import Array, Guards, Places, Vector

Read = tuple[Index, Guards]
"""A load's address and guards, in the stage's dimensions."""

_GAPS = SECTOR_BYTES, LINE_BYTES
"""The widest that a span runs across. The second is tried if the first leaves no lattice."""


class Level(NamedTuple):
    stride: int
    repeats: int


class Copy(NamedTuple):
    """Piece number `slot` of shared memory gets `source`, or zeros where its guards fail."""

    slot: Dim
    exists: Guards
    source: Vector[Guards]


@dataclass(frozen=True)
class Footprint:
    indexing: ThreadIndexing
    element_bytes: int
    reads: tuple[Read, ...]
    first: int
    """Where the first span starts, from the tile's corner."""
    length: int
    levels: tuple[Level, ...]
    """Fastest first."""
    padding: int = 0
    """Pieces between one span and the next in shared memory, to spread them over the banks."""

    @property
    def width(self) -> int:
        return VECTOR_BYTES // self.element_bytes

    @cached_property
    def start(self) -> Index:
        return _parts(self.indexing, self.reads[0][0])[0] + self.first

    @cached_property
    def pitches(self) -> list[int]:
        alignment = gcd(self.width, self.start.alignment, *(x.stride for x in self.levels))
        pitches, least = [], self.length + self.width - alignment + self.padding * self.width
        for stride, count in self.levels:
            pitches.append(least + (stride - least) % self.width)
            least = pitches[-1] * count
        return pitches

    @cached_property
    def elements(self) -> int:
        """In shared memory."""
        last = sum((x.repeats - 1) * p for x, p in zip(self.levels, self.pitches, strict=True))
        end = min((self.start % self.width).limits[1], self.width - 1) + last + self.length
        return -(-end // self.width) * self.width

    @property
    def fields(self) -> dict[str, Any]:
        """As the `staged` of a tile.load has them."""
        levels = [tuple(level) for level in self.levels]
        return {"first": self.first, "length": self.length, "levels": levels}

    def arrangements(self) -> Iterator[Footprint]:
        """The same with other pitches. The rows of a span may be kept apart, as spans are."""
        for padding in range(BANK_ROW_BYTES // VECTOR_BYTES if self.levels else 1):
            yield replace(self, padding=padding)
        _, offset = _parts(self.indexing, self.reads[0][0])
        for row in sorted({abs(scale) for _, scale in offset.terms}):
            if 2 * self.width <= row < self.length:
                levels = Level(row, -(-self.length // row)), *self.levels
                yield from (replace(self, length=row, levels=levels, padding=n) for n in (1, 0))

    def places(self, layout: TileLayout, address: Index, guards: Guards) -> Places:
        """Where in shared memory one of the loads finds each register's element."""
        indexing = self.indexing
        _, offset = _parts(indexing, address)
        *digits, rest = _digits(offset - self.first, [x.stride for x in self.levels])
        place = Index.sum([(rest, 1), *zip(digits, reversed(self.pitches), strict=True)])
        skew = self.start % self.width
        return {
            r: (place.substitute(steps) + skew, indexing.access(layout, r, address, guards)[1])
            for r, steps in indexing.steps(layout).items()
        }

    def copy(self, buffer_elements: Size) -> Copy:
        """A piece belongs to the span in which its last element falls, or which that follows."""
        width, pieces = self.width, self.elements // self.width
        slot = self.indexing.slots(pieces)
        place = Index.of(slot) * width
        *digits, rest = _digits(place + width - 1 - self.start % width, self.pitches)
        gaps = [x.stride - pitch for x, pitch in zip(self.levels, self.pitches, strict=True)]
        address = self.start // width * width + place
        address += Index.sum(zip(digits, reversed(gaps), strict=True))
        exists = simplest_guards([pieces - 1 - Index.of(slot)])
        guards = [*exists, address, buffer_elements - 1 - address]
        for ends in self._ends():
            guards += [end - at for end, at in zip(ends, [*digits, rest - width + 1], strict=True)]
        return Copy(slot, exists, Vector(address, simplest_guards(guards), [[]] * width))

    def _ends(self) -> Iterator[list[Index]]:
        """Limits on each digit, and within a span. The last tile of a static extent has less."""
        indexing, strides = self.indexing, [level.stride for level in self.levels]
        whole = [*(level.repeats - 1 for level in reversed(self.levels)), self.length - 1]
        yield [Index.of(end) for end in whole]
        for dim, size, number in zip(
            indexing.dims, indexing.tile, indexing.tile_numbers, strict=True
        ):
            if (
                not is_symbolic(dim.extent)
                and number.extent > 1
                and dim.extent % size
                and any(dim in x.dims for x, _ in self.reads)
            ):
                offsets = _offsets(indexing, self.reads, {dim.position: dim.extent % size})
                ends = [x.max(initial=0) for x in _digits(offsets - self.first, strides)]
                is_last = Index.of(number) // (number.extent - 1)
                yield [a - is_last * (a - int(b)) for a, b in zip(whole, ends, strict=True)]


def has_footprint(indexing: ThreadIndexing, reads: Sequence[Read]) -> bool:
    """Whether what they read has the same shape for every tile."""
    parts = (indexing.within_tile(address) for address, _ in reads)
    corners = {part and part[0] for part in parts}
    return len(corners) == 1 and None not in corners


def footprint_of(
    indexing: ThreadIndexing, element_bytes: int, reads: tuple[Read, ...]
) -> Footprint | None:
    """None unless it lies on a lattice, and the loads use most of it."""
    if not has_footprint(indexing, reads) or not (offsets := _offsets(indexing, reads, {})).size:
        return None
    for gap in _GAPS:
        if lattice := _lattice(offsets, gap // element_bytes):
            return Footprint(indexing, element_bytes, reads, int(offsets[0]), *lattice)
    return None


def _lattice(offsets: Array, gap: int) -> tuple[int, tuple[Level, ...]] | None:
    """The length and the levels of spans that end where neighbours are over `gap` apart."""
    starts, ends = _groups(offsets, np.diff(offsets) > gap)
    length, levels = int((ends - starts).max()) + 1, list[Level]()
    while len(starts) > 1:
        stride = int(starts[1] - starts[0])
        starts, ends = _groups(starts, np.diff(starts) != stride)
        levels.append(Level(stride, int((ends - starts).max()) // stride + 1))

    limits = [*(level.repeats for level in reversed(levels)), length]
    digits = _digits(offsets - offsets[0], [level.stride for level in levels])
    fits = all(each.max() < limit for each, limit in zip(digits, limits, strict=True))
    is_used = len(offsets) > MOSTLY_USED * np.prod(limits)
    return (length, tuple(levels)) if fits and is_used else None


def _parts(indexing: ThreadIndexing, address: Index) -> tuple[Index, Index]:
    parts = indexing.within_tile(address)
    assert parts, "a footprint has the same shape for every tile"
    return parts


def _offsets(indexing: ThreadIndexing, reads: Sequence[Read], sizes: dict[int, int]) -> Array:
    """All that a tile may read, sorted, from its corner. It is cut short to `sizes`."""
    shape = [sizes.get(position, size) for position, size in enumerate(indexing.tile)]
    point = dict(zip(indexing.step_dims, np.indices(shape, sparse=True), strict=True))
    found = []
    for address, guards in reads:
        _, offset = _parts(indexing, address)
        holds = np.ones((), np.bool_)
        for corner, guard in filter(None, map(indexing.within_tile, guards)):
            holds = holds & (guard.evaluate(point) >= -corner.limits[1])
        values, holds = np.broadcast_arrays(offset.evaluate(point), holds)
        found.append(values[holds])
    return np.unique(np.concatenate(found))


def _groups(numbers: Array, breaks: Array) -> tuple[Array, Array]:
    """The first and the last of each group, given between which neighbours there is a break."""
    return numbers[np.append(True, breaks)], numbers[np.append(breaks, True)]


def _digits(number: Index | Array, units: Sequence[int]) -> list[Any]:
    """Slowest first, and then what is left. The units are fastest first."""
    digits: list[Any] = []
    for unit in reversed(units):
        digits.append(number // unit)
        number = number % unit
    return [*digits, number]
