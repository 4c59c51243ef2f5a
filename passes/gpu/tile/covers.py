"""Covers: the aligned pieces of memory in which a thread's neighbouring elements lie.

Where a row may start anywhere, no vector is provably aligned, and each element would be an access
of its own. A thread instead reads the pieces that its run straddles, shifts them by the run's skew,
and picks from its registers. Eight halves from address 11 take two reads of 16 bytes:

    pieces     8  9 10 11 12 13 14 15 | 16 17 18 19 20 21 22 23
    shifted             0  1  2  3  4    5  6  7                    by a skew of 3

A run may serve several loads, as it does the taps of a window or the planes of a mosaic. The memory
may be a dense buffer, or a footprint in shared memory.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from math import gcd

from ....dialects.algebra.index import Index
from ....dialects.algebra.linear_layout import ceil_log2
from ....dialects.algebra.size import Size, ceil_div, hint, is_at_least, limits
from ....dialects.targets import REGISTER_BYTES, VECTOR_BYTES
from ...kernel_ir.terms import simplest_guards
from .vectors import Guards, Places, Vector, displaced, find_vectors, implied_by_both, never

MOSTLY_USED = 2 / 3
"""Reading more than is wanted of a sparser run would hide its gaps, and save nothing."""
LONGEST_COVER = 512
"""In bytes. It is read all at once, into half of the most registers that a thread can have."""


@dataclass(frozen=True)
class Cover:
    pieces: list[Vector[Guards]]
    """No register has their elements as they come."""
    skew: Index
    """In elements, from the start of the first piece."""
    picks: dict[int, tuple[int, Guards]]
    """For each register: its element's place after the shift, and the guards that no piece has."""
    tail: tuple[tuple[Index, Guards], ...]
    """The elements of the memory's last piece, if that may be cut short and be one of these."""


@dataclass(frozen=True)
class Reads:
    vectors: list[Vector[Guards]]
    covers: list[Cover]

    @property
    def holders(self) -> Iterator[list[int]]:
        """For each element that is read, the registers that get it."""
        for vector in self.vectors:
            yield from vector.registers
        for cover in self.covers:
            by_place: dict[int, list[int]] = {}
            for register, (place, _) in cover.picks.items():
                by_place.setdefault(place, []).append(register)
            yield from by_place.values()

    @property
    def instructions(self) -> list[Vector[Guards]]:
        pieces = (piece for cover in self.covers for piece in cover.pieces)
        return [vector for vector in (*self.vectors, *pieces) if not never(vector.context)]


def find_reads(
    places: Places, element_bytes: int, elements: Size, addresses: Sequence[Index] = ()
) -> Reads:
    """From a memory of so many elements. A run is covered if that takes no more instructions.

    If the loads' `addresses` have long rows, what one lane leaves of an aligned piece the next
    takes. So it is read whole, even where a roll's seam tears a thread's run in two.
    """
    rest, covers, whole = dict(places), [], VECTOR_BYTES // element_bytes
    in_rows = any(
        x.slope(d) in (1, -1) and hint(d.extent) > whole for x in addresses for d in x.dims
    )
    for run in _runs(places, whole):
        plain = find_vectors(run, element_bytes)
        alignment = displaced(plain[0].address)[0].alignment
        fills = in_rows and alignment > 0 and alignment % whole == 0
        if (len(plain) > 1 or fills) and (cover := _cover(run, element_bytes, elements, fills)):
            is_wider = len(cover.pieces[0].registers) > min(len(x.registers) for x in plain)
            if len(cover.pieces) < len(plain) + is_wider:
                covers.append(cover)
                for register in run:
                    del rest[register]
    return Reads(find_vectors(rest, element_bytes), covers)


def _runs(places: Places, reach: int) -> Iterator[Places]:
    """The registers whose addresses are at most so far from the next, in every thread."""
    families: dict[Index, dict[int, int]] = {}
    for register, (address, guards) in places.items():
        if not never(guards):
            base, displacement = displaced(address)
            families.setdefault(base, {})[register] = displacement
    for family in families.values():
        run, last = dict[int, tuple[Index, Guards]](), 0
        for register in sorted(family, key=family.__getitem__):
            if run and family[register] - last > reach:
                yield run
                run = {}
            run[register], last = places[register], family[register]
        yield run


def _cover(run: Places, size: int, elements: Size, fills: bool) -> Cover | None:
    addresses = list(dict.fromkeys(address for address, _ in run.values()))
    first, last = addresses[0], addresses[-1]
    length = last.constant - first.constant + 1
    if len(addresses) <= MOSTLY_USED * length or length * size > LONGEST_COVER:
        return None
    wanted = VECTOR_BYTES if fills else max(1 << ceil_log2(length * size), REGISTER_BYTES)
    width = min(wanted, VECTOR_BYTES) // size
    base, displacement = displaced(first)
    known = gcd(base.alignment, width)
    origin = first - displacement % known
    count = ceil_div(last.constant - origin.constant + 1 + width - known, width)
    # A small skew may need a piece less. The last is then the one before it again.
    starts = [origin // width * width + n * width for n in range(count - 1)]
    starts.append(last // width * width)

    every = list(dict.fromkeys(guards for _, guards in run.values()))
    shared = reduce(implied_by_both, every)
    end = elements // width * width
    is_short_of_it = is_at_least(elements - width - 1, last.bounds[1])
    beyond = range(0 if is_short_of_it else min(limits(elements - end)[1], width - 1))
    tail = tuple(
        (Index.of(end + n), simplest_guards([Index.of(elements - 1 - end - n)])) for n in beyond
    )

    def guards_of(start: Index) -> Guards:
        """Between two elements that may be read, all may."""
        above = [start] if len(every) > 1 else []
        below = [end - width - start] if len(every) > 1 or tail else []
        return simplest_guards([*shared, *above, *below])

    pieces = [Vector(start, guards_of(start), [[]] * width) for start in starts]
    picks = {
        r: (address.constant - origin.constant, tuple(x for x in own if tail or x not in shared))
        for r, (address, own) in run.items()
    }
    return Cover(pieces, origin % width, picks, tail)
