"""A stage's loads and stores, and the direction in which each is contiguous."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, pairwise
from math import ceil, gcd, prod
from statistics import mode
from typing import NamedTuple

import numpy as np

from ...dialects.algebra.index import Atom, Dim, Index, Quotient
from ...dialects.algebra.size import hint, is_at_least, is_symbolic, known_divisor
from ...dialects.support.elements import element_bytes
from ...dialects.targets import DRAM_UNIT_BYTES, SECTOR_BYTES, VECTOR_BYTES
from .dynamic import multiple_of
from .stage import Stage, Store
from .terms import Load, Term, range_under

Tile = Mapping[Dim, int]
"""How many elements a tile holds along each dimension."""

_DENSE = 1.25
_SAMPLES = np.array([0, 7, 19, 31, 53, 101, 211, 409, 1021, 4093, 16381])


class Run(NamedTuple):
    """The stretches of memory that an access covers within a tile."""

    bytes: int
    alignment: int
    """Of their starts, in bytes, up to a unit of DRAM."""


@dataclass(frozen=True, eq=False)
class Access:
    origin: Load | Store
    element_bytes: int
    guards: tuple[Index, ...]
    offsets: tuple[Term, ...]
    width: int = 1
    """How many neighbouring elements it and its siblings read at each point, as one run."""
    _runs: dict[tuple[int, ...], Run] = field(default_factory=dict, init=False)

    @cached_property
    def gathered(self) -> frozenset[Dim]:
        """The dimensions along which data decides the address."""
        return frozenset().union(*(offset.dims for offset in self.offsets))

    @property
    def offset_multiple(self) -> int:
        """In elements, what any offset that data decides is a multiple of. 0 if there is none."""
        return gcd(*map(multiple_of, self.offsets))

    @property
    def address(self) -> Index:
        return self.origin.address

    @cached_property
    def is_store(self) -> bool:
        return isinstance(self.origin, Store)

    @cached_property
    def dims(self) -> frozenset[Dim]:
        return self.address.dims | self.gathered

    @cached_property
    def steps(self) -> dict[Dim, int]:
        """The bytes between neighbours along each dimension of its direction, fastest first.

        These and all other amounts here are at the hints.
        """
        dims = sorted(self.address.dims - self.gathered, reverse=True)
        steps = {dim: self._step(dim) for dim in dims}
        return dict(sorted(((d, s) for d, s in steps.items() if s), key=lambda item: item[1]))

    def _step(self, dim: Dim) -> int:
        """With divisions it is the commonest of a few steps or, if that is none, their mean."""
        address, dim = self.address.at_hints, dim.at_hints
        if not any(dim in division.operand.dims for division in address.divisions()):
            return abs(address.slope(dim)) * self.element_bytes
        point = {d: _SAMPLES * (d.position + 2) % (d.extent - (d == dim)) for d in address.dims}
        if dim.extent <= len(_SAMPLES):  # So few could all fall on the seam of a roll.
            point[dim] = np.arange(len(_SAMPLES)) % (dim.extent - 1)
        steps = abs(address.evaluate(point | {dim: point[dim] + 1}) - address.evaluate(point))
        usual = mode(sorted(steps.tolist())) or steps.mean()
        return ceil(float(usual) * self.element_bytes)

    @cached_property
    def direction(self) -> list[Dim]:
        return list(self.steps)

    @cached_property
    def bytes(self) -> int:
        """What it moves if each point of its own dimensions is visited once."""
        return prod(len(range_under(self.guards, dim)) for dim in self.dims) * self.element_bytes

    def bytes_in(self, tile: Tile) -> int:
        return prod(map(tile.__getitem__, self.dims)) * self.element_bytes

    @cached_property
    def varies_along(self) -> frozenset[Dim]:
        """Along any other dimension it is a broadcast."""
        return self.dims.union(*(guard.dims for guard in self.guards))

    @cached_property
    def skips(self) -> bool:
        """Whether it leaves out bytes that lie between those it wants."""
        low, high = self.address.at_hints.bounds
        return bool(self.offsets) or (high - low + 1) * self.element_bytes > self.bytes * _DENSE

    @cached_property
    def is_shifted(self) -> bool:
        """Whether it is a load that is only shifted off alignment, as in a roll or a slice.

        A thread can then load the two vectors that its elements straddle. The cache has the second.
        """
        width, lead = VECTOR_BYTES // self.element_bytes, self.direction[:1]
        is_whole = self.origin.buffer.is_dense and self.origin.buffer.elements % width == 0
        is_whole = is_whole and not is_symbolic(self.address.constant)
        if self.is_store or self.offsets or self.guards or not is_whole:
            return False
        if not lead or self.steps[lead[0]] != self.element_bytes:
            return False
        lowest = 0 if hint(self.address.slope(lead[0])) > 0 else width - 1
        start = self.address.substitute({lead[0]: Index.of(lead[0]) * width + lowest})
        return start.variable_part.alignment % width == 0 and start.constant % width != 0

    @cached_property
    def _has_vectors(self) -> bool:
        lead = self.direction[:1]
        is_guarded = any(not guard.dims.isdisjoint(lead) for guard in self.guards)
        return bool(lead) and self.steps[lead[0]] == self.element_bytes and not is_guarded

    def vector(self, tile: Tile) -> int:
        """About how many elements one instruction moves."""
        if not self._has_vectors:
            return 1
        length, alignment = self.run(tile)
        width = min(VECTOR_BYTES, length & -length, alignment) // self.element_bytes
        return max(1, min(width, self.widest_at_any_size))

    @cached_property
    def widest_at_any_size(self) -> int:
        """The elements of a vector that no symbolic stride, offset or extent can break up."""
        strides = (scale for _, scale in self.address.terms)
        extents = (dim.extent for dim in self.direction[:1])
        sizes = filter(is_symbolic, (self.address.constant, *strides, *extents))
        return known_divisor(VECTOR_BYTES, *sizes)

    def run(self, tile: Tile) -> Run:
        """Its runs within a tile."""
        key = tuple(map(tile.__getitem__, self.steps))
        if (run := self._runs.get(key)) is None:
            run = self._runs[key] = self.run_along(self.direction, tile)
        return run

    def run_along(self, order: Sequence[Dim], tile: Tile) -> Run:
        """The runs that are met when a tile is walked in some order."""
        length, walked = self.width * self.element_bytes, set[Dim]()
        for dim in order:
            if tile[dim] == 1 or dim not in self.varies_along:
                continue
            step = self.steps.get(dim, 0)
            if not step or (step > length and not self._may_cross(step, length, walked, tile)):
                break
            length += (tile[dim] - 1) * step
            walked.add(dim)
        alignment = self._first_alignment
        for dim, step in self.steps.items():
            if dim not in walked:
                alignment = gcd(alignment, self._jumps.get(dim, step))
            elif not is_at_least(tile[dim], dim.extent):
                alignment = gcd(alignment, step * tile[dim])
        return Run(length, alignment)

    @cached_property
    def _jumps(self) -> dict[Dim, int]:
        """In bytes, along the dimensions of which only a quotient counts, as with shared heads."""
        terms = self.address.at_hints.terms
        own = {d: [x for x in terms if d.at_hints in Index([x]).dims] for d in self.steps}
        return {
            dim: gcd(*(scale for _, scale in each)) * self.element_bytes
            for dim, each in own.items()
            if all(_is_divided(dim.at_hints, atom) for atom, _ in each)
        }

    def _may_cross(self, step: int, length: int, walked: set[Dim], tile: Tile) -> bool:
        """A gap within a sector is fetched anyway. It is no waste unless the access needs it."""
        if not self.skips or step > length + SECTOR_BYTES:
            return False
        shorter = (dim for dim, other in self.steps.items() if other < step)
        return all(dim in walked and is_at_least(tile[dim], dim.extent) for dim in shorter)

    @cached_property
    def _first_alignment(self) -> int:
        first = known_divisor(self.address.constant, self.offset_multiple) * self.element_bytes
        return gcd(DRAM_UNIT_BYTES, first)


def _is_divided(dim: Dim, atom: Atom) -> bool:
    """Whether the atom takes the dimension only through a quotient, if at all."""
    if isinstance(atom, Dim):
        return atom != dim
    return isinstance(atom, Quotient) or all(_is_divided(dim, x) for x, _ in atom.operand.terms)


def accesses_of(stage: Stage) -> list[Access]:
    """Stores first."""
    stores = [Access(s, element_bytes(s.value.type), (), s.offsets) for s in stage.stores]
    return stores + [Access(x, element_bytes(x.type), x.guards, x.operands) for x in stage.loads]


def with_siblings(access: Access, accesses: Sequence[Access]) -> Access:
    """As wide as the unbroken run of loads that it is one of, such as a pixel's channels."""
    buffer, start = access.origin.buffer, access.address.constant
    if access.is_store or access.offsets or not buffer.is_dense or is_symbolic(start):
        return access
    key = buffer, access.address.variable_part
    taken = {
        x.address.constant for x in accesses if (x.origin.buffer, x.address.variable_part) == key
    }
    ends = (next(n for n in count(start, step) if n not in taken) for step in (1, -1))
    return replace(access, width=next(ends) - next(ends) - 1)


def widest_element(accesses: Sequence[Access]) -> int:
    """In bytes. A scalar, such as the start of a slice, has no say in the width of vectors."""
    return max(accesses, key=lambda a: (bool(a.dims), a.element_bytes)).element_bytes


def is_contraction(accesses: Sequence[Access], stage: Stage) -> bool:
    """Whether a stage reduces, and every load is a broadcast, as in a product or a convolution."""
    folds = not all(term.combiner.picks for term in stage.reductions)
    return folds and not any(a.varies_along.issuperset(stage.dims) for a in accesses)


def mixes_directions(accesses: Sequence[Access]) -> bool:
    """Whether accesses that are no broadcasts part ways within their first unit of DRAM."""
    every = frozenset().union(*(access.varies_along for access in accesses))
    whole = [access for access in accesses if access.steps and access.varies_along == every]
    for first, second in pairwise(whole):
        for mine, theirs in zip(first.direction, second.direction, strict=False):
            if mine != theirs:
                return True
            if min(first.steps[mine], second.steps[mine]) * hint(mine.extent) >= DRAM_UNIT_BYTES:
                break
    return False
