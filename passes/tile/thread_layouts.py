"""Choosing who holds what: one layout for each direction in which a stage touches memory.

A layout deals out the bits of the tile in its direction's order: a vector's to registers, the
next to lanes, then warps, then the rest to registers again. Those spare registers are what there
is to choose. They go first to the other directions' vectors, so that each thread flips a small
square and shared memory is accessed 16 bytes at a time from both sides; and to dimensions along
which some load is a broadcast, so that it is loaded once.

Broadcasts are small, and are loaded in whichever layout needs them, unless a count of sectors shows
that they are off grain there.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import chain, groupby, pairwise, zip_longest
from math import prod

from ...dialects.index import Dim
from ...dialects.linear_layout import LinearLayout, ceil_log2
from ...dialects.targets import (
    BANK_BYTES,
    BANK_ROW_BYTES,
    DRAM_UNIT_BYTES,
    SECTOR_BYTES,
    VECTOR_BYTES,
    WARP_SIZE,
)
from ...dialects.tile_layout import Axis, TileLayout, axis_bits
from ..analysis.accesses import Access, Tile, accesses_of, is_contraction, widest_element
from ..analysis.cost import SHARED_BYTES
from ..analysis.frame import find_vectors, frame_of
from ..analysis.stage import Stage, Store
from ..analysis.terms import Load

_LINE_BYTES = BANK_ROW_BYTES
_LONG_ROW_BYTES = 512
_WORTH_COUNTING = 1 << 18
_TOLERABLE_WASTE = 0.08
_FEW = 8
"""An extent this small fits in one thread's registers."""


class Style(Enum):
    FLAT = auto()
    """Odd extents run on into the next dimension, so that no lane idles."""
    PADDED = auto()
    """Odd extents are padded, so that every conversion is linear and has no bank conflict."""
    PLAIN = auto()
    """One layout, with one element a lane, whatever the directions."""


@dataclass(frozen=True)
class Assignment:
    style: Style
    layouts: list[TileLayout]
    """The first is where reductions are done."""
    of_access: dict[Load | Store, int]
    """Loads that are not here can be done in any layout."""


@dataclass
class _Direction:
    order: list[Dim]
    """Every dimension of the tile, fastest first."""
    members: list[Access] = field(default_factory=list)
    reduces: bool = False
    vector: int = 0
    """In elements. 0 until it has been worked out."""

    @property
    def element_bytes(self) -> int:
        return widest_element(self.members) if self.members else VECTOR_BYTES


def assign_thread_layouts(stage: Stage, tile: Tile, threads: int, style: Style) -> Assignment:
    return _Designer(stage, tile, threads, style).assign()


class _Designer:
    def __init__(self, stage: Stage, tile: Tile, threads: int, style: Style) -> None:
        self.stage, self.tile, self.threads, self.style = stage, tile, threads, style
        self.shape = tuple(tile[dim] for dim in stage.dims)
        self.frame = frame_of(tuple(dim.extent for dim in stage.dims), self.shape, threads)
        self.dims = [dim for dim in stage.dims if tile[dim] > 1]
        self.accesses = sorted(accesses_of(stage), key=self._rank)
        self.broadcasts = [a for a in self.accesses if not a.varies_along.issuperset(self.dims)]
        self.free = set(self.broadcasts)
        """Those that are done in whichever layout has or needs their values."""
        widest = max(access.element_bytes for access in self.accesses)
        self.may_convert = prod(self.shape) * widest <= SHARED_BYTES
        guards = [guard for access in self.accesses for guard in access.guards]
        tested = {dim for guard in guards if len(guard.dims) == 1 for dim in guard.dims}
        self.pieces = [d for d in self.dims if d in tested and tile[d] == d.extent <= _FEW]

    def _rank(self, access: Access) -> tuple[bool, int]:
        """Elementwise work follows its largest store, and a reduction its largest load."""
        held = prod(self.tile[dim] for dim in access.dims) * access.element_bytes
        return access.is_store == bool(self.stage.reduced), -held

    def assign(self) -> Assignment:
        plain = self.style is Style.PLAIN
        directions = self._directions(only_one=plain or not self.may_convert)
        if plain:
            return self._assignment(directions, [self._layout(d, []) for d in directions])
        layouts = self._layouts(directions)
        if self.may_convert and sum(access.bytes for access in self.accesses) >= _WORTH_COUNTING:
            layouts = self._repair(directions, layouts)
        return self._assignment(directions, layouts)

    def _assignment(self, directions: list[_Direction], layouts: list[TileLayout]) -> Assignment:
        distinct = list(dict.fromkeys(layouts))
        of_access: dict[Load | Store, int] = dict.fromkeys(self.stage.stores, 0)
        for direction, layout in zip(directions, layouts, strict=True):
            pinned = (access.origin for access in direction.members if access not in self.free)
            of_access |= dict.fromkeys(pinned, distinct.index(layout))
        return Assignment(self.style, distinct, of_access)

    def _layouts(self, directions: list[_Direction]) -> list[TileLayout]:
        for direction in directions:
            direction.vector = direction.vector or self._widest_vector(direction)
        return [self._layout(d, self._wishes(d, directions)) for d in directions]

    def _repair(self, directions: list[_Direction], layouts: list[TileLayout]) -> list[TileLayout]:
        """Counts sectors, and gives a direction of its own to any access that wastes too many."""
        counted, contracts = {}, is_contraction(self.accesses, self.stage)
        for access in self.accesses:
            homes = [n for n, direction in enumerate(directions) if access in direction.members]
            if access in self.free:
                homes = [0] if access.is_store else list(range(len(layouts)))
            counted[access] = [self._sectors(access, layouts[home]) for home in homes]
        for access, counts in counted.items():
            peers = sum(counted[a][0][0] for a in self.accesses if a.is_store == access.is_store)
            waste = max(touched - fewest for fewest, touched in counts)
            # A product reads its operands many times over, and mostly from the cache.
            if waste <= _TOLERABLE_WASTE * peers or (contracts and not access.is_store):
                continue
            own = _Direction(self._order(access), [access])
            fewest, touched = self._sectors(access, self._layouts([own])[0])
            if waste - (touched - fewest) > _TOLERABLE_WASTE * peers:
                self._move(access, own, directions)
        directions[1:] = [direction for direction in directions[1:] if direction.members]
        return self._layouts(directions)

    def _move(self, access: Access, own: _Direction, directions: list[_Direction]) -> None:
        self.free.discard(access)
        for direction in directions:
            if access in direction.members:
                direction.members.remove(access)
                direction.vector = 0
        same = (d for d in directions[1:] if (d.order, d.vector) == (own.order, own.vector))
        if alike := next(same, None):
            alike.members.append(access)
        else:
            directions.append(own)

    def _sectors(self, access: Access, layout: TileLayout) -> tuple[float, float]:
        """The fewest that an access's requests could touch, and those that they do, in a tile."""
        frame = self.frame
        places = {
            r: frame.store(layout, r, access.address)
            if access.is_store
            else frame.access(layout, r, access.address, access.guards)
            for r in frame.places(layout)
        }
        vectors = find_vectors(places, access.element_bytes, access.offset_multiple)
        return frame.sectors(vectors, access.element_bytes)

    def _directions(self, only_one: bool) -> list[_Direction]:
        first = self.accesses[0]
        directions = [_Direction(self._order(first), [first], bool(self.stage.reduced))]
        if not only_one and not self._can_reduce_in(directions[0]):
            directions = [_Direction(directions[0].order, [], True)]
            directions.append(_Direction(directions[0].order, [first]))
        for access in self.accesses[1:]:
            serving = (d for d in directions if d.members and self._serves(d.order, access))
            if only_one:
                directions[0].members.append(access)
            elif direction := next(serving, None):
                direction.members.append(access)
            elif access not in self.broadcasts:
                directions.append(_Direction(self._order(access), [access]))
        return directions

    def _order(self, leader: Access) -> list[Dim]:
        """The leader's direction, but with a concat's pieces last if the runs stay long."""
        every = chain(leader.direction, *(a.direction for a in self.accesses), self.dims[::-1])
        order = [dim for dim in dict.fromkeys(every) if dim in self.dims]
        apart = sorted(order, key=lambda dim: dim in self.pieces)
        return apart if self._serves(apart, leader) else order

    def _serves(self, order: Sequence[Dim], access: Access) -> bool:
        """Whether lanes that walk the tile in this order keep an access coalesced."""
        run = access.run(self.tile, order)
        # A piece of a concat has its neighbours in the same tile, so whole sectors will do.
        aligned = SECTOR_BYTES if access.varies_along.intersection(self.pieces) else DRAM_UNIT_BYTES
        enough = _LINE_BYTES if run.alignment % SECTOR_BYTES else aligned
        return run.bytes >= min(enough, access.run(self.tile).bytes)

    def _can_reduce_in(self, direction: _Direction) -> bool:
        """Rows must have axes of their own. Short ones are loaded as a flat run, and converted."""
        axes, flat = self._axes(direction), self._axes(replace(direction, reduces=False))
        if axes[:1] == flat[:1] or direction.members[0] in self.broadcasts:
            return True
        run = prod(self.shape[dim] for dim in axes[0]) * direction.element_bytes
        return run >= _LINE_BYTES or run % SECTOR_BYTES == 0

    def _axes(self, direction: _Direction) -> list[Axis]:
        """Fastest first."""
        axes: list[Axis] = [(dim.position,) for dim in direction.order[:1]]
        for previous, dim in pairwise(direction.order):
            size = prod(self.shape[position] for position in axes[-1])
            merges = size.bit_count() > 1 and self._runs_on(direction, size, previous, dim)
            axes.append((dim.position, *axes.pop()) if merges else (dim.position,))
        return axes

    def _runs_on(self, direction: _Direction, size: int, previous: Dim, dim: Dim) -> bool:
        """Whether an axis whose size is no power of two should take in the next dimension."""
        reduced = self.stage.reduced if direction.reduces else ()
        # Whole lines, times a few, need no merging: the few go to registers.
        even = size & -size
        if self.style is Style.PADDED or (
            even * direction.element_bytes >= _LINE_BYTES and size < even * _FEW
        ):
            return False
        if self.tile[previous] < previous.extent or (previous in reduced) != (dim in reduced):
            return False
        if dim in self.pieces and dim in direction.order[-len(self.pieces) :]:
            return False
        return size * direction.element_bytes < _LONG_ROW_BYTES or all(
            access.steps.get(dim, 0) == access.steps.get(previous, 0) * previous.extent
            for access in direction.members
            if access not in self.broadcasts
        )

    def _widest_vector(self, direction: _Direction) -> int:
        """The most elements that every member provably moves in one access."""
        leading = [a for a in direction.members if a.varies_along.intersection(direction.order[:1])]
        if not leading or any(direction.order[0] in access.gathered for access in leading):
            return 1
        width = min(VECTOR_BYTES // direction.element_bytes, 1 << ceil_log2(prod(self.shape)))
        # Narrower vectors are worth it if they leave a thread room for a short odd axis.
        sizes = [prod(self.shape[dim] for dim in axis) for axis in self._axes(direction)]
        if len(sizes) > 1 and sizes[-1] < _FEW and sizes[-1].bit_count() > 1:
            room = (1 << sum(map(ceil_log2, sizes[:-1]))) // self.threads
            width = min(width, max(room, BANK_BYTES // direction.element_bytes, 1))
        while width > 1:
            trial = self._layout(replace(direction, vector=width), [])
            if all(self._moves_whole_vectors(access, trial, width) for access in leading):
                return width
            width //= 2
        return 1

    def _moves_whole_vectors(self, access: Access, layout: TileLayout, width: int) -> bool:
        places = self.frame.places(layout)
        for _, registers in groupby(places, key=lambda register: register // width):
            found = {
                r: self.frame.access(layout, r, access.address, access.guards) for r in registers
            }
            if len(find_vectors(found, access.element_bytes, access.offset_multiple)) > 1:
                return False
        return True

    def _wishes(self, direction: _Direction, directions: list[_Direction]) -> list[int]:
        """The bits that spare registers should hold, the most useful first."""
        axes = self._axes(direction)
        bits = axis_bits(self.shape, axes)
        walk = [bit for axis in axes for bit in bits[axis]]
        sector, line = (
            walk[: ceil_log2(size // direction.element_bytes) if direction.members else 0]
            for size in (SECTOR_BYTES, _LINE_BYTES)
        )

        def along(dims: Sequence[Dim]) -> list[int]:
            positions = [dim.position for dim in dims]
            chosen = sorted(
                (a for a in axes if a[-1] in positions), key=lambda a: positions.index(a[-1])
            )
            return [bit for axis in chosen for bit in bits[axis]]

        def rivals() -> Iterator[list[int]]:
            for other in directions:
                if other is not direction:
                    yield along(other.order)[: ceil_log2(other.vector)]
            for access in self.broadcasts:
                if not access.is_store:
                    ignored = [dim for dim in direction.order if dim not in access.varies_along]
                    yield [bit for bit in along(ignored) if bit not in line][:3]

        padding = []
        for axis in axes:
            size = prod(self.shape[dim] for dim in axis)
            odd = size // (size & -size)
            top = bits[axis][-ceil_log2(odd) if odd < _FEW else -2 :] if odd > 1 else []
            if set(top).isdisjoint(sector if odd < _FEW else line):
                padding += reversed(top)
        apart = [dim for dim in self.pieces if (dim.position,) in axes]
        pieces = [bit for bit in along(apart) if bit not in sector]
        turns = [bit for turn in zip_longest(*rivals()) for bit in turn if bit and bit not in line]
        in_a_warp = walk[: ceil_log2(direction.vector * WARP_SIZE) if direction.members else 0]
        rows = [b for b in along(self.stage.reduced) if direction.reduces and b not in in_a_warp]
        return [*pieces, *padding, *turns, *reversed(rows)]

    def _layout(self, direction: _Direction, wishes: list[int]) -> TileLayout:
        axes = self._axes(direction)
        bits = axis_bits(self.shape, axes)
        walk = [bit for axis in axes for bit in bits[axis]]
        thread_bits, lane_bits = ceil_log2(self.threads), ceil_log2(WARP_SIZE)
        vector = walk[: ceil_log2(direction.vector or 1)]
        count = max(len(vector), len(walk) - thread_bits)
        registers = list(dict.fromkeys([*vector, *wishes, *reversed(walk)]))[:count]
        threads = [bit for bit in walk if bit not in registers]
        threads += [0] * (thread_bits - len(threads))
        parts = registers, threads[:lane_bits], threads[lane_bits:]
        return TileLayout(self.shape, tuple(sorted(axes)), *(LinearLayout(tuple(p)) for p in parts))
