"""Which of a stage's accesses go by aligned pieces, and not straight to or from registers."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from ....dialects.algebra.tile_layout import TileLayout
from ....dialects.targets import BANK_BYTES, ON_GRAIN, REQUEST_BYTES, SHARED_BYTES
from ...kernel_ir.accesses import Access
from ...kernel_ir.stage import Store
from ...kernel_ir.terms import BufferRef, Term
from .covers import find_reads
from .footprints import Footprint, footprint_of
from .spans import Spans, spans_of
from .thread_indexing import ThreadIndexing
from .vectors import Guards, Places, Requests, Vector, find_vectors

InShared = TypeVar("InShared", Footprint, Spans)

_TOLERABLE_WASTE = 0.1
"""For one buffer, as a share of all the sectors that a stage must load, or must store."""


@dataclass(frozen=True)
class Routes:
    covered: Collection[Term | Store] = ()
    """The loads that may read covers."""
    footprints: Mapping[BufferRef, Footprint] = field(default_factory=dict)
    spans: Mapping[Term | Store, Spans] = field(default_factory=dict)


def may_be_covered(access: Access, stageable: Collection[BufferRef]) -> bool:
    """Whether it is a load that may read more than it wants."""
    buffer = access.origin.buffer
    return buffer in stageable and buffer.is_dense and not (access.is_store or access.offsets)


class Router:
    def __init__(
        self,
        indexing: ThreadIndexing,
        accesses: Sequence[Access],
        stageable: Collection[BufferRef] = (),
    ) -> None:
        """The accesses to other buffers go directly, unless they are only shifted."""
        self.indexing, self.accesses = indexing, accesses
        self._loads = [access for access in accesses if may_be_covered(access, stageable)]
        self.covered = {*self._loads, *(access for access in accesses if access.is_shifted)}
        self._spans = {
            access: spans
            for access in accesses
            if access.is_store and access.origin.buffer in stageable
            if (spans := spans_of(indexing, access.element_bytes, access.address))
            if spans.elements * access.element_bytes <= SHARED_BYTES
        }
        self.gathered = {
            access: spans
            for access, spans in self._spans.items()
            if access.element_bytes < BANK_BYTES and not spans.are_aligned
        }
        """The stores that are staged in any layout: a narrow element a lane is too little."""

    def _places(self, access: Access, layout: TileLayout) -> Places:
        indexing, address = self.indexing, access.address
        if access in self.gathered:
            return self.gathered[access].places(layout)
        if access.is_store:
            return {r: indexing.store(layout, r, address) for r in indexing.places(layout)}
        return indexing.loaded(layout, address, access.guards)

    def can_pick(self, access: Access) -> bool:
        """Whether a load may come from a footprint, and so need not be coalesced."""
        return access in self._loads and self.indexing.within_tile(access.address) is not None

    def sectors(self, access: Access, layout: TileLayout) -> tuple[float, float]:
        """The fewest that an access's requests could touch, and those that they do, in a tile."""
        vectors = self._instructions([(access, layout)])
        fewest, touched = self.indexing.sectors(vectors, access.element_bytes)
        return fewest, fewest if access in self.gathered else touched

    def routes(
        self, layouts: Mapping[Access, TileLayout], moves_only: bool, picks_singly: bool
    ) -> Routes:
        """Given each access's layout. Those that would be off grain in it are staged.

        `picks_singly` does without covers in a footprint whose elements meet in no bank. Those of
        neighbouring lanes overlap, and so may.
        """
        families: dict[BufferRef, list[Access]] = {}
        for access in self.accesses if self._loads or self._spans else ():
            families.setdefault(access.origin.buffer, []).append(access)
        requests = {
            buffer: self.indexing.requests(
                self._instructions([(x, layouts[x]) for x in family]), family[0].element_bytes
            )
            for buffer, family in families.items()
        }
        footprints, spans = {}, dict(self.gathered)
        covered = {access.origin for access in self.covered}
        for buffer, family in families.items():
            first, own = family[0], requests[buffer]
            peers = [x for b, x in requests.items() if families[b][0].is_store == first.is_store]
            if not _is_worth_staging(own, peers, moves_only and first.element_bytes < BANK_BYTES):
                continue
            spans |= {access: self._spans[access] for access in family if access in self._spans}
            if set(family).issubset(self._loads) and (found := self._footprint(family, layouts)):
                footprints[buffer] = found
                if picks_singly and not self._conflicts(first, layouts[first], found):
                    covered -= {access.origin for access in family}
        return Routes(
            covered, footprints, {a.origin: self._arranged(x, layouts[a]) for a, x in spans.items()}
        )

    def _instructions(self, family: Sequence[tuple[Access, TileLayout]]) -> list[Vector[Guards]]:
        every = (place for each in family for place in self._places(*each).values())
        first, places = family[0][0], dict(enumerate(every))
        if first in self.covered:
            return find_reads(
                places, first.element_bytes, first.origin.buffer.elements, [first.address]
            ).instructions
        return find_vectors(places, first.element_bytes, first.offset_multiple)

    def _footprint(
        self, family: Sequence[Access], layouts: Mapping[Access, TileLayout]
    ) -> Footprint | None:
        first, reads = family[0], tuple((x.address, x.guards) for x in family)
        found = footprint_of(self.indexing, first.element_bytes, reads)
        conflicts = partial(self._conflicts, first, layouts[first])
        return found and _best_arranged(found.arrangements(), conflicts)

    def _conflicts(self, load: Access, layout: TileLayout, footprint: Footprint) -> float:
        places = footprint.places(layout, load.address, load.guards)
        picks = find_reads(places, load.element_bytes, footprint.elements).instructions
        return self.indexing.conflicts(picks, load.element_bytes)

    def _arranged(self, spans: Spans, layout: TileLayout) -> Spans:
        def conflicts(spans: Spans) -> float:
            size, count = spans.element_bytes, self.indexing.conflicts
            writes = count(find_vectors(spans.places(layout), size), size)
            return writes + sum(count(x.reads.instructions, size, x.slot) for x in spans.flushes)

        return _best_arranged(spans.arrangements(), conflicts) or spans


def _is_worth_staging(own: Requests, peers: Sequence[Requests], is_narrow_move: bool) -> bool:
    """By one buffer's requests, and those of all the stage's loads, or all its stores."""
    spare_requests, spare_sectors = own.made - own.bytes / REQUEST_BYTES, own.touched - own.fewest
    if is_narrow_move and spare_requests > _TOLERABLE_WASTE * sum(x.made for x in peers):
        return True
    matters = spare_sectors > _TOLERABLE_WASTE * sum(x.fewest for x in peers)
    return matters and own.fewest < ON_GRAIN * own.touched


def _best_arranged(
    copies: Iterable[InShared], count: Callable[[InShared], float]
) -> InShared | None:
    """The first with no bank conflict, or else the fewest, of those that fit."""
    conflicts = {}
    for copy in copies:
        if copy.elements * copy.element_bytes <= SHARED_BYTES:
            conflicts[copy] = count(copy)
            if not conflicts[copy]:
                break
    return min(conflicts, key=conflicts.__getitem__, default=None)
