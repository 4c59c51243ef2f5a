"""Vectors: the registers that one instruction moves, and the requests that a warp's make.

Vectors are found, not assumed. Each register's address is an index in the numbers of the tile and
of the thread. Registers whose addresses differ by consecutive constants, under the same guards,
move as one, if the coefficients prove that the first is aligned for every thread of every block.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import gcd
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.size import constant_part, hint, largest
from ....dialects.targets import (
    BANK_BYTES,
    BANK_ROW_BYTES,
    REGISTER_BYTES,
    SECTOR_BYTES,
    VECTOR_BYTES,
    WARP_SIZE,
)

Array = NDArray[Any]
Guards = tuple[Index, ...]
Places = Mapping[int, tuple[Index, Guards]]
"""For each register: its address, and when it may be touched."""
Context = TypeVar("Context", bound=Hashable)

NEVER: Guards = (Index.of(-1),)
IDLE = -1
"""The address of a lane or an element that a guard switches off."""


def never(guards: Guards) -> bool:
    return any(guard.is_always_negative for guard in guards)


def displaced(address: Index) -> tuple[Index, int]:
    """As a base and a plain number. Addresses of one base are a known distance apart."""
    displacement = constant_part(address.constant)
    return address - displacement, displacement


def registers_of(vectors: Iterable["Vector[Guards]"], element_bytes: int) -> int:
    """How many a thread needs to hold them all."""
    made = (vector for vector in vectors if not never(vector.context))
    return sum(-(-len(vector.registers) * element_bytes // REGISTER_BYTES) for vector in made)


def implied_by_both(first: Guards, second: Guards) -> Guards:
    limits = {guard.variable_part: guard.constant for guard in second}
    return tuple(
        part + largest(guard.constant, limits[part])
        for guard in first
        if (part := guard.variable_part) in limits
    )


@dataclass(frozen=True)
class Vector(Generic[Context]):
    address: Index
    context: Context
    """What its elements have in common, such as their guards."""
    registers: list[list[int]]
    """For each element, the registers that have its address."""


def find_vectors(
    accesses: Mapping[int, tuple[Index, Context]],
    element_bytes: int,
    multiple: int = 0,
) -> list[Vector[Context]]:
    """Covers the registers with the widest aligned vectors there are.

    Something unknown, a multiple of `multiple`, may be added to the addresses.
    """
    families: dict[tuple[Index, Context], dict[int, list[int]]] = {}
    for register, (address, context) in accesses.items():
        base, displacement = displaced(address)
        families.setdefault((base, context), {}).setdefault(displacement, []).append(register)
    vectors = []
    for (base, context), family in families.items():
        full = gcd(VECTOR_BYTES // element_bytes, multiple)
        for start in sorted(family):
            if start not in family:
                continue
            width = full
            while (base + start).alignment % width or any(
                start + step not in family for step in range(width)
            ):
                width //= 2
            registers = [family.pop(start + step) for step in range(width)]
            vectors.append(Vector(base + start, context, registers))
    return vectors


class Points:
    """Evaluates indices on arrays, at the hints. Each part that code repeats is evaluated once."""

    def __init__(self, values: dict[Dim, Array]) -> None:
        self._values = {dim.at_hints: array for dim, array in values.items()}
        self._parts: dict[Index, Array] = {}
        self.shape = np.broadcast_shapes(*(array.shape for array in values.values()))

    def __call__(self, index: Index) -> Array:
        part = index.variable_part
        if part not in self._parts:
            self._parts[part] = np.asarray(part.at_hints.evaluate(self._values))
        return self._parts[part] + hint(index.constant)

    def where(self, guards: Sequence[Index], index: Index) -> Array:
        """The index at each point at which no guard is negative."""
        values = self(index)
        for guard in guards:
            values = np.where(self(guard) >= 0, values, IDLE)
        return np.broadcast_to(values, self.shape)


class Requests(NamedTuple):
    bytes: float
    made: float
    fewest: float
    """The sectors that would hold those bytes."""
    touched: float


def count_requests(
    vectors: Sequence[Vector[Guards]], element_bytes: int, points: Points, weights: Array
) -> Requests:
    """The points have a row of threads for each of some tiles, which count by their weights."""
    totals = np.zeros(len(Requests._fields))
    for width, addresses in by_width(vectors, element_bytes, points):
        warps = np.sort(addresses.reshape(*addresses.shape[:2], -1, WARP_SIZE))
        moved = distinct(warps) * width
        counts = moved, moved > 0, -(-moved // SECTOR_BYTES), distinct(warps // SECTOR_BYTES)
        totals += np.sum(counts, axis=(1, 3)) @ weights
    return Requests(*totals.tolist())


def count_wavefronts(
    vectors: Sequence[Vector[Guards]],
    element_bytes: int,
    points: Points,
    weights: Array,
    flips: Array | int = 0,
) -> tuple[float, float]:
    """The passes through the banks, and how many are conflicts. Threads XOR `flips` into addresses.

    Lanes are served a row of banks at a time, until the busiest bank is done.
    """
    totals = np.zeros(2)
    for width, plain in by_width(vectors, element_bytes, points):
        addresses = np.where(plain == IDLE, IDLE, plain ^ flips)
        word = max(width, BANK_BYTES)
        banks = BANK_ROW_BYTES // word
        served = np.sort(addresses.reshape(-1, banks) // word)
        slots = served % banks + banks * np.arange(len(served))[:, None]
        demands = np.bincount(slots[firsts(served)], minlength=served.size)
        passes = demands.reshape(len(plain), len(weights), -1, banks).max(axis=-1)
        totals += np.sum([passes, passes - (passes > 0)], axis=(1, 3)) @ weights
    return totals[0], totals[1]


def by_width(
    vectors: Sequence[Vector[Guards]], element_bytes: int, points: Points
) -> Iterator[tuple[int, Array]]:
    """Each width in bytes, with the byte addresses of those vectors at every point."""
    groups: dict[int, list[Array]] = {}
    for vector in vectors:
        addresses = points.where(vector.context, vector.address * element_bytes)
        groups.setdefault(len(vector.registers) * element_bytes, []).append(addresses)
    for width, group in groups.items():
        yield width, np.stack(group)


def firsts(rows: Array) -> Array:
    """Marks the first of each address in sorted rows."""
    marks = np.empty(rows.shape, np.bool_)
    marks[..., 0], marks[..., 1:] = rows[..., 0] != IDLE, rows[..., 1:] != rows[..., :-1]
    return marks


def distinct(rows: Array) -> Array:
    counts: Array = np.count_nonzero(firsts(rows), axis=-1)
    return counts
