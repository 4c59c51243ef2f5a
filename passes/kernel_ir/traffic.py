"""What a stage asks of memory when it is cut into tiles of a given size, at the hints."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from math import ceil

from ...dialects.algebra.index import Dim
from ...dialects.algebra.size import hint
from ...dialects.targets import DRAM_UNIT_BYTES, SECTOR_BYTES
from .accesses import Access, Run, Tile, accesses_of, with_siblings
from .stage import Stage
from .terms import BufferRef, Load, Reduce, Term, postorder

_CACHED = 0.3
"""What it costs another block to read a byte again, beside reading it from DRAM."""
_NEARBY = 0.1
"""The same for a load that is only shifted from another, as a window's taps are."""
_LONG_RUN_BYTES = 256
_SHORT_LOAD_LOSS, _SHORT_STORE_LOSS = 0.2, 0.7
"""What the shortest runs lose beyond the bytes that they waste."""


class MemoryTraffic:
    def __init__(self, stage: Stage, stages_footprints: bool = False) -> None:
        """With `stages_footprints`, neighbouring loads are taken to be fetched together."""
        self.stage, self.accesses = stage, accesses_of(stage)
        if stages_footprints:
            self.accesses = [with_siblings(access, self.accesses) for access in self.accesses]
        self.bytes = sum(access.bytes for access in self.accesses)
        self.loops = _count_loops(stage)
        """Of the terms that vary along a row: how many reduction loops compute each, if any do."""
        self._repeats = {access: _repeated_along(stage, access) for access in self.accesses}
        self._from_dram = _from_dram(self.accesses)
        firsts = {(a.origin.buffer, a.address.variable_part): a for a in reversed(self.accesses)}
        self._shifted = set(self.accesses).difference(firsts.values())
        taps = Counter[BufferRef]()
        for access in self.accesses:
            taps[access.origin.buffer] += access.bytes // access.element_bytes
        tapped = (access.origin.buffer for access in self._shifted)
        self._overlapped = {buffer for buffer in tapped if taps[buffer] >= hint(buffer.elements)}
        """The buffers of which one tap skips only what others use."""

    def passes(self, tile: Tile) -> Counter[Term]:
        """As `loops`, but empty if a block has its rows in one tile."""
        if self.stage.partial or all(tile[dim] == dim.extent for dim in self.stage.reduced):
            return Counter()
        return self.loops

    def moved(self, access: Access, tile: Tile) -> int:
        """The bytes that all blocks together ask for."""
        moved = access.bytes
        for dim in self._repeats[access]:
            moved *= -(-dim.at_hints.extent // tile[dim])
        if isinstance(load := access.origin, Load) and self.loops[load] > 1:
            moved *= self.passes(tile).get(load, 1)
        return moved

    def traffic(self, tile: Tile, least_store: float = 0) -> float:
        """Bytes, weighted by what they cost. Each store counts for at least `least_store`."""
        total = 0.0
        for access, first in self._from_dram.items():
            moved = self.moved(access, tile)
            again = _NEARBY if access in self._shifted else _CACHED
            weight = max(moved, least_store) if access.is_store else first + (moved - first) * again
            total += weight / _speed(access.run(tile), access.bytes, access.is_store)
        return total

    def held_bytes(self, tile: Tile) -> int:
        """What a block has in registers once its loads have arrived. Of many, few are alive."""
        return sum(sorted(a.bytes_in(tile) for a in self.accesses if not a.is_store)[-4:])

    def worst_efficiency(self, tile: Tile, covered: Tile | None = None) -> float:
        """Of the guarantee's three, if the lanes make the most of the tile.

        `covered` is all that a block covers, if that is known to be more.
        """
        loads, stores = ([a for a in self.accesses if a.is_store == kind] for kind in (False, True))
        return min(
            self._efficiency(loads, tile, SECTOR_BYTES),
            self._efficiency(stores, tile, SECTOR_BYTES),
            self._efficiency(self.accesses, covered or tile, DRAM_UNIT_BYTES),
        )

    def _efficiency(self, accesses: Sequence[Access], tile: Tile, unit: int) -> float:
        fewest = touched = 0.0
        for access in accesses:
            held, use = access.bytes_in(tile), _use(access.run(tile), unit)
            if access.origin.buffer in self._overlapped and not access.offsets:
                step = min(access.steps.values(), default=access.element_bytes)
                used = min(1, access.width * access.element_bytes / min(step, unit))
                use *= used if unit == SECTOR_BYTES else 1
            elif access.skips:  # What the graph itself scatters is beyond any tile's help.
                best = access.run({dim: dim.at_hints.extent for dim in self.stage.dims})
                use /= _use(best, unit) if best.bytes < access.bytes else 1
            units, times = ceil(held / unit), self.moved(access, tile) / held
            fewest += units * times
            touched += max(units, held / unit / use) * times
        return fewest / touched if touched else 1


def _count_loops(stage: Stage) -> Counter[Term]:
    loops = [[x for term in level for x in term.operands] for level in stage.reduction_levels]
    loops.append([store.value for store in stage.stores])
    return Counter(
        term
        for roots in loops
        for term in postorder(roots, stop=lambda term: isinstance(term, Reduce))
        if not term.dims.isdisjoint(stage.reduced)
    )


def _repeated_along(stage: Stage, access: Access) -> list[Dim]:
    """The dimensions along which each tile does an access over again."""
    if isinstance(access.origin, Load):
        return [dim for dim in stage.dims if dim not in access.varies_along]
    return list(stage.reduced) if stage.partial and not stage.spans_rows(access.origin) else []


def _from_dram(accesses: Sequence[Access]) -> dict[Access, int]:
    """The bytes that no cache can supply. A buffer is fetched once for each direction."""
    fetched, first = Counter[object](), {}
    for access in accesses:
        buffer = access.origin.buffer
        key = buffer, *access.direction[:1]
        first[access] = min(
            access.bytes, hint(buffer.elements) * access.element_bytes - fetched[key]
        )
        fetched[key] += first[access]
    return first


def _use(run: Run, unit: int) -> float:
    """The share that runs want of the sectors, or the units of DRAM, that they touch."""
    alignment = min(run.alignment, unit)
    return run.bytes / (ceil(run.bytes / alignment) * alignment + unit - alignment)


@lru_cache(maxsize=1 << 12)
def _speed(run: Run, total_bytes: int, is_store: bool) -> float:
    """Short runs are slow even if they waste nothing. Longer is always a little better."""
    if run.bytes >= total_bytes:
        return 1
    shortness = max(0, 1 - run.bytes / _LONG_RUN_BYTES) ** 2
    loss = (_SHORT_STORE_LOSS if is_store else _SHORT_LOAD_LOSS) * shortness
    return _use(run, DRAM_UNIT_BYTES) * (1 - loss) * run.bytes / (run.bytes + 1)
