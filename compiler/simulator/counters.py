"""What a launch did to memory, and how it is counted.

Every count of distinct things here is made the same way: put the addresses of each group (a warp,
a block) in a row, sort the rows, and count where neighbours differ. `IDLE` stands for a lane that
takes no part, and sorts first.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .lanes import WARP, Array, spread

IDLE = -1
SECTOR = 32
DRAM_UNIT = 64
BANKS = 32
BANK_WIDTH = 4
_MOST_EXAMPLES = 4
"""For each space and kind of access."""


class Request(NamedTuple):
    """One access by one warp, kept to show who touches what."""

    space: str
    kind: str
    buffer: str
    width: int
    offsets: tuple[int, ...] = ()
    """For each lane, from a 256-byte boundary; `IDLE` for one that takes no part."""


@dataclass(frozen=True)
class Counters:
    """The counters of one launch. docs/simulator.md defines them."""

    name: str
    global_bytes: int
    global_requests: int
    load_efficiency: float
    store_efficiency: float
    dram_bytes: int
    dram_efficiency: float
    shared_wavefronts: int
    bank_conflicts: int
    instructions: int
    bytes_per_lane: float
    """The mean width of an active lane's global access; 0 if there was none."""
    mma_instructions: int = 0
    """The part of `instructions` that runs on tensor cores."""
    examples: tuple[Request, ...] = field(default=(), compare=False, repr=False)
    """The first request of each kind and width to each buffer, and the first to conflict."""

    def on_grain(self, threshold: float = 0.8) -> bool:
        """Whether the three efficiencies reach the threshold and shared memory is not the limit."""
        worst = min(self.load_efficiency, self.store_efficiency, self.dram_efficiency)
        shared_keeps_up = 128 * self.shared_wavefronts <= 4 * self.global_bytes
        return worst >= threshold and (self.bank_conflicts == 0 or shared_keeps_up)


@dataclass
class Usage:
    """How many sectors, units or wavefronts were used, and how few would have done."""

    fewest: int = 0
    used: int = 0

    def add(self, fewest: int, used: int, times: int) -> None:
        self.fewest += fewest * times
        self.used += used * times

    @property
    def efficiency(self) -> float:
        return self.fewest / self.used if self.used else 1.0


@dataclass
class Tally:
    """Running totals. `times` is the number of blocks that each row of addresses stands for."""

    global_bytes: int = 0
    global_requests: int = 0
    lanes: int = 0
    lane_bytes: int = 0
    warp_instructions: int = 0
    warp_mmas: int = 0
    sectors: dict[str, Usage] = field(default_factory=lambda: {"load": Usage(), "store": Usage()})
    dram_units: Usage = field(default_factory=Usage)
    wavefronts: Usage = field(default_factory=Usage)
    examples: dict[tuple[str, str], dict[object, Request]] = field(default_factory=dict)

    def keep_example(self, request: Request, offsets: Array, conflicts: bool = False) -> None:
        kept, key = self.examples.setdefault(request[:2], {}), (request, conflicts)
        if key not in kept and len(kept) < _MOST_EXAMPLES:
            warps = offsets.reshape(-1, WARP)
            fullest = warps[np.count_nonzero(warps != IDLE, axis=1).argmax()]
            kept[key] = request._replace(offsets=tuple(fullest.tolist()))

    def count_global(self, kind: str, offsets: Array, width: int, times: int) -> None:
        warps = np.sort(offsets.reshape(-1, WARP), axis=1)
        distinct_bytes = _run_starts(warps).sum(axis=1, dtype=np.uint8).astype(np.int32) * width
        touched = int(np.count_nonzero(_run_starts(warps // SECTOR)))
        self.sectors[kind].add(_units(distinct_bytes, SECTOR), touched, times)
        self.global_bytes += int(distinct_bytes.sum()) * times
        self.global_requests += int(np.count_nonzero(distinct_bytes)) * times
        lanes = int(np.count_nonzero(offsets != IDLE)) * times
        self.lanes += lanes
        self.lane_bytes += lanes * width

    def count_shared(self, kind: str, addresses: Array, width: int, times: int) -> None:
        for_one_block = _cached_wavefronts if len(addresses) == 1 else _wavefronts
        fewest, used = for_one_block(addresses.astype(np.int32).tobytes(), width)
        self.wavefronts.add(fewest, used, times)
        self.keep_example(Request("shared", kind, "", width), addresses, conflicts=used > fewest)

    def counters(self, name: str, scale: float) -> Counters:
        return Counters(
            name=name,
            global_bytes=round(scale * self.global_bytes),
            global_requests=round(scale * self.global_requests),
            load_efficiency=self.sectors["load"].efficiency,
            store_efficiency=self.sectors["store"].efficiency,
            dram_bytes=round(scale * DRAM_UNIT * self.dram_units.used),
            dram_efficiency=self.dram_units.efficiency,
            shared_wavefronts=round(scale * self.wavefronts.used),
            bank_conflicts=round(scale * (self.wavefronts.used - self.wavefronts.fewest)),
            instructions=round(scale * WARP * self.warp_instructions),
            bytes_per_lane=self.lane_bytes / self.lanes if self.lanes else 0.0,
            mma_instructions=round(scale * WARP * self.warp_mmas),
            examples=tuple(each for kept in self.examples.values() for each in kept.values()),
        )


class Footprint:
    """The bytes of one buffer that each block of a batch loads, or stores."""

    _COMPACT_ABOVE = 1 << 21

    def __init__(self) -> None:
        self._offsets: dict[int, list[Array]] = {}
        """By access width, with a row for each block, or one row for all."""
        self._room = self._COMPACT_ABOVE

    def add(self, offsets: Array, width: int) -> None:
        self._offsets.setdefault(width, []).append(offsets)
        self._room -= offsets.size
        if self._room < 0:
            self._offsets = {w: [_distinct(log)] for w, log in self._offsets.items()}
            self._room = self._COMPACT_ABOVE + sum(log[0].size for log in self._offsets.values())

    def count(self, dram_units: Usage, blocks: int) -> None:
        if len(self._offsets) == 1:
            ((width, log),) = self._offsets.items()
            starts = _sorted_rows(log)
            distinct_bytes = _run_starts(starts).sum(axis=1) * width
        else:
            starts, distinct_bytes = self._cover()
        touched = int(np.count_nonzero(_run_starts(starts // DRAM_UNIT)))
        dram_units.add(_units(distinct_bytes, DRAM_UNIT), touched, blocks // len(starts))

    def _cover(self) -> tuple[Array, Array]:
        """Sorted starts and bytes covered, where accesses of several widths may overlap."""
        tagged = _sorted_rows(
            [
                np.where(offsets == IDLE, IDLE, offsets.astype(np.int64) << 8 | width)
                for width, log in self._offsets.items()
                for offsets in log
            ]
        )
        starts = tagged >> 8
        ends = np.where(starts == IDLE, 0, starts + (tagged & 0xFF))
        reach = np.maximum.accumulate(ends, axis=1)
        return starts, np.minimum(np.diff(reach, prepend=0), reach - starts).sum(axis=1)


def _run_starts(rows: Array) -> Array:
    """Marks the first of each run of equal values in sorted rows, idle lanes apart."""
    flat = rows.reshape(-1)
    starts = np.empty(rows.shape, np.bool_)
    np.not_equal(flat[1:], flat[:-1], out=starts.reshape(-1)[1:])
    starts[:, 0] = rows[:, 0] != IDLE
    return starts


def _units(byte_counts: Array, unit: int) -> int:
    return int(((byte_counts + (unit - 1)) // unit).sum())


def _sorted_rows(log: list[Array]) -> Array:
    height = max(map(len, log))
    rows = np.concatenate([spread(part, (height, part.shape[1])) for part in log], axis=1)
    rows.sort(axis=1)
    return rows


def _distinct(log: list[Array]) -> Array:
    rows = _sorted_rows(log)
    starts = _run_starts(rows)
    counts = starts.sum(axis=1, keepdims=True)
    result = np.full((len(rows), counts.max()), IDLE, rows.dtype)
    result[np.arange(result.shape[1]) < counts] = rows[starts]
    return result


def _wavefronts(addresses: bytes, width: int) -> tuple[int, int]:
    """The fewest wavefronts that the width allows, and those needed.

    Wide accesses are served in phases of 128 bytes' worth of lanes. A phase takes as many
    wavefronts as its busiest bank has distinct words. An aligned access of several words is one
    word of a proportionally wider bank.
    """
    word = max(width, BANK_WIDTH)
    banks = BANKS * BANK_WIDTH // word
    phases = np.sort(np.frombuffer(addresses, np.int32).reshape(-1, banks) // word, axis=1)
    slots = np.arange(len(phases))[:, None] * banks + phases % banks
    words = np.bincount(slots[_run_starts(phases)], minlength=phases.size)
    busiest = words.reshape(phases.shape).max(axis=1)
    return int(np.count_nonzero(busiest)), int(busiest.sum())


_cached_wavefronts = lru_cache(maxsize=4096)(_wavefronts)
