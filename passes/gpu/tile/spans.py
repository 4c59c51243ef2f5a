"""The contiguous spans that a tile stores, gathered in shared memory and written in whole sectors.

Threads leave their elements there in any layout. The block then writes the middle of each span in
aligned pieces of 16 bytes, and the few elements before and after it together, one to a lane. For
halves, 16 to a sector, a span of 64 that starts at address 11 is written so:

    edges    11 .. 15                      64 .. 74
    middle            16 .. 31 .. 47 .. 63

The middle has the same length wherever the span starts, so no count depends on its address.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd, prod
from typing import NamedTuple

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import delinearize
from ....dialects.algebra.linear_layout import ceil_log2
from ....dialects.algebra.size import Size, hint, is_at_least, is_symbolic, known_divisor, limits
from ....dialects.algebra.tile_layout import TileLayout
from ....dialects.targets import BANK_ROW_BYTES, SECTOR_BYTES, VECTOR_BYTES
from ...kernel_ir.terms import simplest_guards
from .covers import Reads, find_reads
from .thread_indexing import ThreadIndexing
from .vectors import Guards, Places, Vector, find_vectors, never

_QUARTER_WARP = BANK_ROW_BYTES // VECTOR_BYTES
"""So many lanes read pieces at a time. Within one span they have no bank conflict."""
_LONG_SPAN_BYTES = 192
"""With edges of single bytes, such a middle ends at pieces: a sector more, but half the edges."""


class Flush(NamedTuple):
    """For each value of `slot`, a thread fills registers from shared memory, and stores them."""

    slot: Dim
    reads: Reads
    write: Vector[Guards]
    is_head: Index | None = None
    """Of an edge. Where this is negative, a second set of registers has the elements."""


@dataclass(frozen=True)
class Spans:
    indexing: ThreadIndexing
    element_bytes: int
    address: Index
    along: tuple[Dim, ...]
    across: tuple[Dim, ...]
    """The dimensions within a span, and those that tell spans apart. Slowest first."""
    wraps: tuple[Index, Size] | None
    """The address jumps wherever this index reaches a multiple of this number."""
    padding: int = 0
    """Pieces between one span and the next in shared memory, to spread them over the banks."""

    @property
    def width(self) -> int:
        return VECTOR_BYTES // self.element_bytes

    @cached_property
    def length(self) -> int:
        return prod(self._sizes(self.along))

    @cached_property
    def pitch(self) -> int:
        return (-(-self.length // self.width) + self.padding) * self.width

    @property
    def elements(self) -> int:
        """In shared memory."""
        return prod(self._sizes(self.across)) * self.pitch

    @property
    def are_aligned(self) -> bool:
        """Whether whole vectors would cover them, with no gathering."""
        start = self._address_at(Index.of(Dim(-1, self.elements // self.pitch)), Index())[0]
        lengths = (length for length, _ in self._lengths())
        period = self.wraps[1] if self.wraps else 0
        return known_divisor(start.alignment, period, *lengths) % self.width == 0

    @property
    def fields(self) -> dict[str, int]:
        """As the `staged` of a tile.store has them."""
        return {"length": self.length}

    def arrangements(self) -> Iterator[Spans]:
        """The same with other pitches. Rows of whole sectors may be kept apart, as spans are."""
        yield from (replace(self, padding=n) for n in range(_QUARTER_WARP if self.across else 1))
        *slower, row = self.along
        if slower and row.extent * self.element_bytes % SECTOR_BYTES == 0:
            yield replace(self, along=(row,), across=(*self.across, *slower), padding=1)

    def places(self, layout: TileLayout) -> Places:
        """Where in shared memory each register goes. What lies past the space's edge goes too."""
        indexing, place = self.indexing, Index()
        for dims, stride in (self.along, 1), (self.across, self.pitch):
            for dim, size in zip(dims[::-1], self._sizes(dims)[::-1], strict=True):
                place += Index.of(indexing.step_dims[dim.position]) * stride
                stride *= size
        lengths = {
            axis: prod(self._sizes([indexing.dims[n] for n in axis])) for axis in layout.axes
        }
        # Past a span's end there is room for the rest of a vector.
        if (whole := tuple(dim.position for dim in self.along)) in lengths:
            lengths[whole] = -(-self.length // self.width) * self.width
        ignored = [dim.position for dim in indexing.dims if dim not in self.along + self.across]
        places = {}
        for register, steps in indexing.steps(layout).items():
            distances = indexing.places(layout)[register]
            guards = [lengths[axis] - 1 - distance for axis, distance in distances.items()]
            guards += indexing.first_copy(layout, register, ignored)
            places[register] = place.substitute(steps), simplest_guards(guards)
        return places

    @cached_property
    def flushes(self) -> list[Flush]:
        flushes = []
        for length, applies in self._lengths():
            if is_symbolic(length):
                flushes.append(self._one_by_one(length, applies))
                continue
            if self.wraps:
                index, period = self.wraps
                room = period - length - index.substitute(self.indexing.corner) % period
                flushes.append(self._one_by_one(length, [*applies, -1 - room]))
                applies = [*applies, room]
            flushes += self._in_pieces(length, applies)
        return [flush for flush in flushes if not never(flush.write.context)]

    def _lengths(self) -> Iterator[tuple[Size, list[Index]]]:
        """Each that spans have, with the conditions on the tile. The last may be cut short."""
        dim, [size, *_] = self.along[0], self._sizes(self.along)
        after = dim.extent // size - 1 - Index.of(self.indexing.tile_numbers[dim.position])
        yield self.length, [after]
        if dim.extent % size != 0:
            yield self.length // size * (dim.extent % size), [-1 - after]

    def _in_pieces(self, length: int, applies: list[Index]) -> Iterator[Flush]:
        first = self._address_at(Index.of(Dim(-1, self.elements // self.pitch)), Index())[0]
        unit = gcd(first.alignment, length, self.width)
        is_long = unit * self.element_bytes == 1 and length >= _LONG_SPAN_BYTES
        bound = self.width if is_long else SECTOR_BYTES // self.element_bytes
        middle = length if unit == self.width else max(0, length // bound - 1) * bound
        for count, width in (middle // self.width, self.width), ((length - middle) // unit, unit):
            if not count:
                continue
            is_whole = width == self.width
            each = -(-count // _QUARTER_WARP) * _QUARTER_WARP if is_whole else 1 << ceil_log2(count)
            slot, span, step = self._slots(each)
            start, guards = self._address_at(span, Index())
            head = start * -1 % bound if 0 < middle < length else Index()
            step *= width
            # For an edge, the quotient is 0 before the middle and 1 after it.
            place = step + (head if is_whole else ((step - head) // (2 * bound) + 1) * middle)
            guards += [*applies, (count - 1) * width - step]
            is_head = None if is_whole or head.is_constant else head - 1 - step
            yield self._flush(
                slot, span * self.pitch + place, start + place, guards, width, is_head
            )

    def _one_by_one(self, length: Size, applies: list[Index]) -> Flush:
        slot, span, step = self._slots(self.length if is_symbolic(length) else length)
        address, guards = self._address_at(span, step)
        guards.append(length - 1 - step)
        return self._flush(slot, span * self.pitch + step, address, guards + applies, 1)

    def _flush(
        self,
        slot: Dim,
        source: Index,
        target: Index,
        conditions: list[Index],
        width: int,
        is_head: Index | None = None,
    ) -> Flush:
        """The two edges of a span are read apart, since they could meet in a bank."""
        guards = simplest_guards(conditions)
        sides = [guards] if is_head is None else [(*guards, is_head), (*guards, -1 - is_head)]
        places = dict(enumerate((source + n, side) for side in sides for n in range(width)))
        write = Vector(target, guards, [[n] for n in range(width)])
        if is_head is None:
            return Flush(slot, find_reads(places, self.element_bytes, self.elements), write)
        return Flush(slot, Reads(find_vectors(places, self.element_bytes), []), write, is_head)

    def _slots(self, each: int) -> tuple[Dim, Index, Index]:
        """A variable with so many values for each span; the span, and which of those it is."""
        slot = self.indexing.slots(self.elements // self.pitch * each)
        return slot, Index.of(slot) // each, Index.of(slot) % each

    def _address_at(self, span: Index, step: Index) -> tuple[Index, list[Index]]:
        """So far along a span's fastest dimension; and the conditions for there to be that span."""
        point, sizes = dict(self.indexing.corner), self._sizes(self.across)
        point[self.along[-1]] += step
        for dim, digit in zip(self.across, delinearize(span, sizes), strict=True):
            point[dim] += digit
        edges = [dim.extent - 1 - point[dim] for dim in self.across]
        return self.address.substitute(point), [prod(sizes) - 1 - span, *edges]

    def _sizes(self, dims: tuple[Dim, ...] | list[Dim]) -> list[int]:
        return [_held_along(self.indexing, dim) for dim in dims]


def _held_along(indexing: ThreadIndexing, dim: Dim) -> int:
    """A product's tile may be larger than its matrix."""
    return min(indexing.tile[dim.position], limits(dim.extent)[1])


def spans_of(indexing: ThreadIndexing, element_bytes: int, address: Index) -> Spans | None:
    """None if they would be shorter than two sectors, or mostly broken by jumps."""
    ignored = indexing.ignored(address)
    sizes = {dim: _held_along(indexing, dim) for dim in sorted(address.dims)}
    dims = [dim for dim, size in sizes.items() if size > 1 and dim.position not in ignored]
    along, length, wraps = list[Dim](), 1, set[tuple[Index, Size]]()
    for dim in sorted(dims, key=lambda dim: abs(hint(address.slope(dim)))):
        jumps = {(x.operand, x.divisor) for x in address.divisions() if dim in x.operand.dims}
        if address.slope(dim) != length or (along and (jumps or wraps)):
            break
        along.insert(0, dim)
        length, wraps = length * sizes[dim], jumps
        if sizes[dim] != dim.extent:
            break
    if length * element_bytes < 2 * SECTOR_BYTES or len(wraps) > 1:
        return None
    for x, period in wraps:
        if x.variable_part != Index.of(along[0]) or not is_at_least(period, length):
            return None
    across = tuple(dim for dim in dims if dim not in along)
    return Spans(indexing, element_bytes, address, tuple(along), across, next(iter(wraps), None))
