"""Choosing who holds what: one layout for each direction in which a stage touches memory.

Accesses share a direction if lanes that follow it keep them coalesced. Broadcasts are small, and
are loaded in whichever layout needs them. Those are rules of thumb, so in a large stage the sectors
are then counted, and an access that wastes too many gets a direction of its own.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from math import prod

from ....dialects.algebra.index import Dim
from ....dialects.algebra.linear_layout import ceil_log2
from ....dialects.algebra.tile_layout import TileLayout
from ....dialects.targets import DRAM_UNIT_BYTES, LINE_BYTES, SECTOR_BYTES, SHARED_BYTES
from ...kernel_ir.accesses import Access, Tile, accesses_of, is_contraction
from ...kernel_ir.rewrites.interleaved import converts_to_pick
from ...kernel_ir.stage import Stage, Store
from ...kernel_ir.terms import BufferRef, Term
from .routing import Routes
from .thread_mapping import Direction, Distribution, ThreadMapper

_WORTH_COUNTING = 1 << 18
_TOLERABLE_WASTE = 0.08


@dataclass(frozen=True)
class Assignment:
    distribution: Distribution
    layouts: list[TileLayout]
    """The first is where reductions are done."""
    of_access: dict[Term | Store, int]
    """Loads that are not here can be done in any layout."""
    routes: Routes = field(default_factory=Routes)


def assign_thread_layouts(
    stage: Stage,
    tile: Tile,
    threads: int,
    distribution: Distribution,
    stageable: Collection[BufferRef] = (),
) -> Assignment:
    """The accesses to `stageable` buffers may go by aligned pieces."""
    return _Designer(stage, tile, threads, distribution, stageable).assign()


class _Designer:
    def __init__(
        self,
        stage: Stage,
        tile: Tile,
        threads: int,
        distribution: Distribution,
        stageable: Collection[BufferRef],
    ) -> None:
        self.stage, self.tile, self.distribution = stage, tile, distribution
        self.accesses = sorted(accesses_of(stage), key=self._rank)
        self.mapper = ThreadMapper(stage, self.accesses, tile, threads, distribution, stageable)
        self.router = self.mapper.router
        self.free = set(self.mapper.broadcasts)
        """Those that are done in whichever layout has or needs their values."""

    def _rank(self, access: Access) -> tuple[bool, int]:
        """Elementwise work follows its largest store, and a reduction its largest load."""
        return access.is_store == bool(self.stage.reduced), -access.bytes_in(self.tile)

    def assign(self) -> Assignment:
        if self.distribution is Distribution.BY_ROWS:
            order = self.mapper.dims[::-1]
            held = (1 << sum(ceil_log2(self.tile[dim]) for dim in order)) // self.mapper.threads
            whole = [Direction(order, self.accesses, vector=held)]
            return self._assignment(whole, self.mapper.layouts(whole))
        widest = max(access.element_bytes for access in self.accesses)
        may_convert = (
            self.distribution is not Distribution.PLAIN
            and prod(self.tile.values()) * widest <= SHARED_BYTES
        )
        directions = self._directions(only_one=not may_convert)
        layouts = self.mapper.layouts(directions)
        if may_convert and sum(access.bytes for access in self.accesses) >= _WORTH_COUNTING:
            layouts = self._repair(directions, layouts)
        return self._assignment(directions, layouts)

    def _assignment(self, directions: list[Direction], layouts: list[TileLayout]) -> Assignment:
        distinct = list(dict.fromkeys(layouts))
        of_access: dict[Term | Store, int] = dict.fromkeys(self.stage.stores, 0)
        for direction, layout in zip(directions, layouts, strict=True):
            pinned = (access.origin for access in direction.members if access not in self.free)
            of_access |= dict.fromkeys(pinned, distinct.index(layout))
        homes = {access: distinct[of_access.get(access.origin, 0)] for access in self.accesses}
        is_plain = self.distribution is Distribution.PLAIN
        routes = self.router.routes(homes, self.stage.moves_only, picks_singly=is_plain)
        return Assignment(self.distribution, distinct, of_access, routes)

    def _repair(self, directions: list[Direction], layouts: list[TileLayout]) -> list[TileLayout]:
        """Counts sectors, and gives a direction of its own to any access that wastes too many."""
        counted, contracts = {}, is_contraction(self.accesses, self.stage)
        for access in self.accesses:
            homes = [n for n, direction in enumerate(directions) if access in direction.members]
            if access in self.free:
                homes = [0] if access.is_store else list(range(len(layouts)))
            counted[access] = [self.router.sectors(access, layouts[home]) for home in homes]
        for access, counts in counted.items():
            peers = sum(counted[a][0][0] for a in self.accesses if a.is_store == access.is_store)
            waste = max(touched - fewest for fewest, touched in counts)
            # A product reads its operands many times over, and mostly from the cache.
            if waste <= _TOLERABLE_WASTE * peers or (contracts and not access.is_store):
                continue
            own = Direction(self._order(access), [access])
            fewest, touched = self.router.sectors(access, self.mapper.layouts([own])[0])
            if waste - (touched - fewest) > _TOLERABLE_WASTE * peers:
                self._move(access, own, directions)
        directions[1:] = [direction for direction in directions[1:] if direction.members]
        return self.mapper.layouts(directions)

    def _move(self, access: Access, own: Direction, directions: list[Direction]) -> None:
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

    def _directions(self, only_one: bool) -> list[Direction]:
        first = self.accesses[0]
        directions = [Direction(self._order(first), [first], bool(self.stage.reduced))]
        if not only_one and converts_to_pick(self.stage):
            order = directions[0].order
            directions = [Direction(sorted(order, key=self.stage.reduced.__contains__), [], True)]
            directions.append(Direction(order, [first]))
        elif not only_one and not self._can_reduce_in(directions[0]):
            directions = [Direction(directions[0].order, [], True)]
            directions.append(Direction(directions[0].order, [first]))
        for access in self.accesses[1:]:
            serving = (d for d in directions if d.members and self._serves(d.order, access))
            if only_one:
                directions[0].members.append(access)
            elif direction := next(serving, None):
                direction.members.append(access)
            elif access not in self.mapper.broadcasts:
                directions.append(Direction(self._order(access), [access]))
        return directions

    def _order(self, leader: Access) -> list[Dim]:
        """The leader's direction, but with a concat's pieces last if the runs stay long."""
        every = chain(
            leader.direction, *(a.direction for a in self.accesses), self.mapper.dims[::-1]
        )
        order = [dim for dim in dict.fromkeys(every) if dim in self.mapper.dims]
        apart = sorted(order, key=lambda dim: dim in self.mapper.pieces)
        return apart if self._serves(apart, leader) else order

    def _serves(self, order: Sequence[Dim], access: Access) -> bool:
        """Whether lanes that walk the tile in this order keep an access coalesced."""
        run = access.run_along(order, self.tile)
        # A piece of a concat has its neighbours in the same tile, so whole sectors will do.
        is_piece = not access.varies_along.isdisjoint(self.mapper.pieces)
        aligned = SECTOR_BYTES if is_piece else DRAM_UNIT_BYTES
        enough = LINE_BYTES if run.alignment % SECTOR_BYTES else aligned
        return run.bytes >= min(enough, access.run(self.tile).bytes)

    def _can_reduce_in(self, direction: Direction) -> bool:
        """Rows must have axes of their own. Short ones are loaded as a flat run, and converted."""
        axes = self.mapper.axes(direction)
        flat = self.mapper.axes(replace(direction, reduces=False))
        if axes[:1] == flat[:1] or direction.members[0] in self.mapper.broadcasts:
            return True
        run = prod(self.mapper.shape[dim] for dim in axes[0]) * direction.element_bytes
        return run >= LINE_BYTES or run % SECTOR_BYTES == 0
