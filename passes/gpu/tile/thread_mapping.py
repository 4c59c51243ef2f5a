"""Mapping the bits of a tile to registers, lanes and warps, for one direction.

Bits go in the direction's order: a vector's to registers, the next to lanes, then warps, then the
rest to registers again. Those spare registers are what there is to choose. They go to the other
directions' vectors, so that each thread flips a small square and shared memory is accessed 16 bytes
at a time from both sides; and to dimensions along which a load is a broadcast, so that it is
loaded once.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import groupby, pairwise, zip_longest
from math import gcd, prod

from ....dialects.algebra.index import Dim
from ....dialects.algebra.linear_layout import LinearLayout, ceil_log2
from ....dialects.algebra.size import is_at_least
from ....dialects.algebra.tile_layout import Axis, TileLayout, axis_bits
from ....dialects.targets import BANK_BYTES, LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES, WARP_SIZE
from ...kernel_ir.accesses import Access, Tile, widest_element
from ...kernel_ir.rewrites.interleaved import columns_of, converts_to_pick
from ...kernel_ir.rewrites.runs import permuted_dims
from ...kernel_ir.stage import FEW_PIECES, Stage
from ...kernel_ir.terms import BufferRef
from .routing import Router
from .thread_indexing import thread_indexing
from .vectors import displaced, find_vectors

_LONG_ROW_BYTES = 512


class Distribution(Enum):
    FLAT = auto()
    """Odd extents run on into the next dimension, so that no lane idles."""
    PADDED = auto()
    """Odd extents are padded, so that every conversion is linear and has no bank conflict."""
    THIN = auto()
    """As `FLAT`, with a word a lane, and rows run on even if their columns are reordered."""
    BY_ROWS = auto()
    """A thread holds a whole row of the last dimension, so that each pick is only a name."""
    PLAIN = auto()
    """One layout, with one element a lane, whatever the directions."""


@dataclass
class Direction:
    order: list[Dim]
    """Every dimension of the tile, fastest first."""
    members: list[Access] = field(default_factory=list)
    reduces: bool = False
    vector: int = 0
    """In elements. 0 until it has been worked out."""

    @property
    def element_bytes(self) -> int:
        return widest_element(self.members) if self.members else VECTOR_BYTES


class ThreadMapper:
    def __init__(
        self,
        stage: Stage,
        accesses: Sequence[Access],
        tile: Tile,
        threads: int,
        distribution: Distribution,
        stageable: Collection[BufferRef],
    ) -> None:
        self.stage, self.tile, self.threads, self.distribution = stage, tile, threads, distribution
        self.shape = tuple(tile[dim] for dim in stage.dims)
        self.indexing = thread_indexing(
            tuple(dim.extent for dim in stage.dims), self.shape, threads
        )
        self.router = Router(self.indexing, accesses, stageable)
        self.dims = [dim for dim in stage.dims if tile[dim] > 1]
        self.broadcasts = [a for a in accesses if not a.varies_along.issuperset(self.dims)]
        guards = [guard for access in accesses for guard in access.guards]
        tested = {dim for guard in guards if len(guard.dims) == 1 for dim in guard.dims}
        self.pieces = [d for d in self.dims if d in tested and tile[d] == d.extent <= FEW_PIECES]
        """The short dimensions that pick among a concat's pieces."""
        self.permuted = permuted_dims(stage)
        self.held_whole = [*stage.reduced, *columns_of(stage)] if converts_to_pick(stage) else []
        """Those that a thread must have all of, for its picks to be only names."""

    def layouts(self, directions: Sequence[Direction]) -> list[TileLayout]:
        """One for each direction, which suits the conversions between them."""
        if self.distribution is Distribution.PLAIN:
            return [self._layout(direction, []) for direction in directions]
        for direction in directions:
            direction.vector = direction.vector or self._widest_vector(direction)
        return [self._layout(d, self._preferred_bits(d, directions)) for d in directions]

    def axes(self, direction: Direction) -> list[Axis]:
        """Fastest first."""
        axes: list[Axis] = [(dim.position,) for dim in direction.order[:1]]
        for previous, dim in pairwise(direction.order):
            size = prod(self.shape[position] for position in axes[-1])
            merges = size.bit_count() > 1 and self._runs_on(direction, size, previous, dim)
            axes.append((dim.position, *axes.pop()) if merges else (dim.position,))
        return axes

    def _runs_on(self, direction: Direction, size: int, previous: Dim, dim: Dim) -> bool:
        """Whether an axis whose size is no power of two should take in the next dimension."""
        reduced = self.stage.reduced if direction.reduces else ()
        # Whole lines, times a few, need no merging: the few go to registers.
        even = size & -size
        if self.distribution is Distribution.PADDED or (
            even * direction.element_bytes >= LINE_BYTES and size < even * FEW_PIECES
        ):
            return False
        is_permuted = previous in self.permuted and self.distribution is not Distribution.THIN
        if is_permuted or self.distribution is Distribution.BY_ROWS:
            return False
        if self.tile[previous] != previous.extent or (previous in reduced) != (dim in reduced):
            return False
        if dim in self.pieces and dim in direction.order[-len(self.pieces) :]:
            return False
        return size * direction.element_bytes < _LONG_ROW_BYTES or all(
            access.steps.get(dim, 0) == access.steps.get(previous, 0) * previous.extent
            for access in direction.members
            if access not in self.broadcasts
        )

    def _widest_vector(self, direction: Direction) -> int:
        """The most elements that every member provably moves in one access."""
        leading = [a for a in direction.members if a.varies_along.intersection(direction.order[:1])]
        if not leading or any(direction.order[0] in access.gathered for access in leading):
            return 1
        width = min(VECTOR_BYTES // direction.element_bytes, 1 << ceil_log2(prod(self.shape)))
        if self.distribution is Distribution.THIN:
            width = min(width, max(1, BANK_BYTES // direction.element_bytes))
        # Narrower vectors are worth it if they leave a thread room for a short odd axis.
        sizes = [prod(self.shape[dim] for dim in axis) for axis in self.axes(direction)]
        if len(sizes) > 1 and sizes[-1] < FEW_PIECES and sizes[-1].bit_count() > 1:
            room = (1 << sum(map(ceil_log2, sizes[:-1]))) // self.threads
            width = min(width, max(room, BANK_BYTES // direction.element_bytes, 1))
        while width > 1:
            trial = self._layout(replace(direction, vector=width), [])
            if all(self._moves_whole_vectors(access, trial, width) for access in leading):
                return width
            width //= 2
        return 1

    def _moves_whole_vectors(self, access: Access, layout: TileLayout, width: int) -> bool:
        """A cover will do, if it leaves no gap before the next lane's."""
        if width * (size := access.element_bytes) <= BANK_BYTES and self.router.can_pick(access):
            return True  # Lanes that pick a word's worth each are still a bank apart.
        spans = self.router.gathered.get(access)
        places = (
            spans.places(layout)
            if spans
            else self.indexing.loaded(layout, access.address, access.guards)
        )
        for _, registers in groupby(places, key=lambda register: register // width):
            run = {register: places[register] for register in registers}
            if len(find_vectors(run, size, access.offset_multiple)) > 1:
                addresses = [address for address, _ in run.values()]
                steps = [address - addresses[0] for address in addresses]
                is_short = all(
                    x.is_constant and is_at_least(VECTOR_BYTES - 1, abs(x.constant) * size)
                    for x in steps
                )
                is_torn = access.is_shifted and width * size == VECTOR_BYTES
                pieces = len({displaced(address)[0] for address in addresses})
                if not (access in self.router.covered and (is_short or (is_torn and pieces == 2))):
                    return False
        return True

    def _layout(self, direction: Direction, preferred: list[int]) -> TileLayout:
        walk = self._bits_along(direction, direction.order)
        thread_bits, lane_bits = ceil_log2(self.threads), ceil_log2(WARP_SIZE)
        vector = walk[: ceil_log2(direction.vector or 1)]
        count = max(len(vector), len(walk) - thread_bits)
        registers = list(dict.fromkeys([*vector, *preferred, *reversed(walk)]))[:count]
        threads = [bit for bit in walk if bit not in registers]
        threads += [0] * (thread_bits - len(threads))
        if self._has_odd_rows(direction):
            threads.append(threads.pop(0))
        parts = (
            LinearLayout(tuple(part))
            for part in (registers, threads[:lane_bits], threads[lane_bits:])
        )
        return TileLayout(self.shape, tuple(sorted(self.axes(direction))), *parts)

    def _has_odd_rows(self, direction: Direction) -> bool:
        """Whether each thread's rows end inside a word. A warp then takes every other share."""
        if self.distribution is not Distribution.BY_ROWS:
            return False
        row = self.tile[direction.order[0]]
        held = (direction.vector >> ceil_log2(row)) * row
        return held * direction.element_bytes % BANK_BYTES != 0

    def _preferred_bits(self, direction: Direction, directions: Sequence[Direction]) -> list[int]:
        """The bits that spare registers should hold, the most useful first."""
        sector, line = (self._first_bits(direction, size) for size in (SECTOR_BYTES, LINE_BYTES))
        in_a_warp = self._first_bits(
            direction, WARP_SIZE * direction.vector * direction.element_bytes
        )
        apart = [dim for dim in self.pieces if (dim.position,) in self.axes(direction)]
        rows = self._bits_along(direction, self.stage.reduced if direction.reduces else ())
        held = self._bits_along(direction, self.held_whole if direction.reduces else ())
        rounds = zip_longest(*self._claims(direction, directions, line))
        return [
            *reversed(held),
            *(bit for bit in self._bits_along(direction, apart) if bit not in sector),
            *self._padding(direction, sector, line),
            *(bit for turn in rounds for bit in turn if bit and bit not in line),
            *(bit for bit in reversed(rows) if bit not in in_a_warp),
        ]

    def _claims(
        self, direction: Direction, directions: Sequence[Direction], line: list[int]
    ) -> Iterator[list[int]]:
        """What each other direction, and each broadcast, would like. They take turns."""
        for other in directions:
            if other is not direction:
                yield self._bits_along(direction, other.order)[: ceil_log2(other.vector)]
                yield self._whole_vectors(direction, other)
        for access in self.broadcasts:
            if not access.is_store:
                ignored = [dim for dim in direction.order if dim not in access.varies_along]
                yield [bit for bit in self._bits_along(direction, ignored) if bit not in line][:3]

    def _whole_vectors(self, direction: Direction, other: Direction) -> list[int]:
        """A thread that holds rows of 3 takes as many neighbours as make up the other's vectors."""
        run = self.axes(other)[0] if other.order and not direction.members else ()
        if len(run) < 2 or other.order[0] not in self.stage.reduced:
            return []
        rows = other.vector // gcd(other.vector, self.shape[run[-1]])
        return self._bits_along(direction, other.order[1:])[: ceil_log2(rows)]

    def _padding(self, direction: Direction, sector: list[int], line: list[int]) -> Iterator[int]:
        """The top bits of padded axes. An empty register costs nothing, unlike an idle lane."""
        axes = self.axes(direction)
        bits = axis_bits(self.shape, axes)
        for axis in axes:
            size = prod(self.shape[dim] for dim in axis)
            if (odd := size // (size & -size)) > 1:
                top = bits[axis][-ceil_log2(odd) if odd < FEW_PIECES else -2 :]
                if set(top).isdisjoint(sector if odd < FEW_PIECES else line):
                    yield from reversed(top)

    def _bits_along(self, direction: Direction, dims: Sequence[Dim]) -> list[int]:
        """Of the axes that begin with these dimensions, in their order."""
        bits = {
            axis[-1]: bits for axis, bits in axis_bits(self.shape, self.axes(direction)).items()
        }
        return [bit for dim in dims for bit in bits.get(dim.position, ())]

    def _first_bits(self, direction: Direction, run_bytes: int) -> list[int]:
        """Those that must stay with vectors and lanes for accesses to have runs this long."""
        count = ceil_log2(run_bytes // direction.element_bytes) if direction.members else 0
        return self._bits_along(direction, direction.order)[:count]
