"""The state spaces, as a batch of blocks sees them.

A space turns the addresses of one instruction into `Place`s. On the way it checks bounds,
alignment, written-ness and races, and counts. Loads, stores and atomics then only index arrays.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from .counters import IDLE, Footprint, Request, Tally
from .global_races import GlobalHistory, Touch
from .lanes import (
    EVERY_LANE,
    UNSIGNED,
    WARP,
    Array,
    DType,
    Fault,
    Lane,
    active,
    first,
    restrict,
    spread,
    uniform,
    value_at,
    within,
)
from .layout import Segment
from .memory import SPACING, Extent, Memory, Region
from .races import AccessHistory, unordered

WORDS: dict[int, DType] = {**UNSIGNED, 16: np.dtype(np.complex128)}
"""For each access width, a type that NumPy moves in one piece."""

_COUNTED_AS = {"load": ("load",), "store": ("store",), "atomic": ("load", "store")}
_OUT_OF_BOUNDS = "out-of-bounds access"
_MISALIGNED = "misaligned access"
_RACE = "shared-memory race"
_UNWRITTEN = "read of unwritten memory"
_EARLY = "ahead of griddepcontrol.wait"

_LaneOf = Callable[[int], Lane]
"""From a position among the words that an access touches."""


class Access(NamedTuple):
    kind: str
    """One of "load", "store" and "atomic"."""
    space: str
    width: int
    by_warp: bool = False
    """Whether a lane loads on behalf of its whole warp, as in `ldmatrix`."""
    by: str = ""
    """What makes it, if that is no lane's load or store."""
    is_noncoherent: bool = False
    """Whether it is `ld.global.nc`, which no wait holds back."""

    def fault(self, lane: Lane, problem: str, where: str) -> Fault:
        access = f"{self.width}-byte {self.space} {self.kind}{self.by and ' by '}{self.by}"
        return Fault(lane, f"{problem}: {access} {where}")


class Place(NamedTuple):
    """The lanes of `mask` access `words[indices]`. Other lanes' indices may be anything."""

    words: Array
    indices: Array
    mask: Array
    clash: Callable[[Lane, int], Fault] | None = None
    """If some lanes store to one word: the fault of one whose value loses to another thread's."""

    def load(self) -> Array:
        return self.words.take(self.indices, mode="clip")

    def store(self, values: Array) -> None:
        indices, stored = active(self.mask, self.indices, values)
        self.words[indices] = stored
        if self.clash:
            bits = f"V{self.words.itemsize}"
            differs = self.load().view(bits) != values.view(bits)
            if (lost := restrict(self.mask, differs)) is not None:
                lane = first(lost)
                conflicting = within(self.mask, self.indices == value_at(self.indices, lane))
                raise self.clash(lane, int(np.nonzero(conflicting)[1][-1]))


class _Copy(NamedTuple):
    """The shared side of one `cp.async`, for the lanes that have not yet waited for it."""

    access: Access
    address: Array
    mask: Array
    group: Array


@dataclass(eq=False)
class LaunchBuffer:
    """A region during one launch."""

    name: str
    region: Region
    is_counted: bool = True
    extent: Extent | None = None
    """Where it lies in memory, if a parameter points to it."""

    @cached_property
    def is_written(self) -> bool:
        """Whether all of it was at the first access, so that nothing needs tracking."""
        return bool(self.region.written.all())

    def describe(self, offset: int) -> str:
        return f"at offset {offset} of {self.name} ({self.region.data.size} bytes)"


class Buffers:
    """All that a launch can reach by a global address: memory, and buffers of its own."""

    def __init__(self, memory: Memory, check_written: bool) -> None:
        self.check_written = check_written
        self._memory = memory
        self._own: dict[int, LaunchBuffer] = {}
        self._allocations: dict[Region, LaunchBuffer] = {}

    def add(self, buffer: LaunchBuffer) -> None:
        """Adds a buffer that lies outside memory, near a multiple of `SPACING`."""
        self._own[buffer.region.address // SPACING] = buffer

    def name_allocation(self, address: int, name: str) -> None:
        region = self._memory.region_before(address)
        if region and region.address == address:
            whole = Extent(address, region.data.size)
            self._allocations.setdefault(region, LaunchBuffer(name, region, extent=whole))

    def writable_extents(self) -> list[Extent]:
        buffers = [*self._own.values(), *self._allocations.values()]
        return [each.extent for each in buffers if each.extent and each.region.data.flags.writeable]

    def find(self, address: int) -> LaunchBuffer | None:
        """The buffer that holds the address or, failing that, one that it has just missed."""
        if own := self._own.get((address + SPACING // 2) // SPACING):
            return own
        for probe in (address, address + SPACING // 2):
            region = self._memory.region_before(probe)
            if region and address - region.address < region.data.size + SPACING // 2:
                if region not in self._allocations:
                    name = f"the allocation at {region.address:#x}"
                    self._allocations[region] = LaunchBuffer(name, region)
                return self._allocations[region]
        return None


class GlobalSpace:
    """Global memory, and the constants and kernel parameters, which are not counted."""

    def __init__(
        self, buffers: Buffers, history: GlobalHistory, tally: Tally, block_ids: Array, threads: int
    ) -> None:
        self._buffers, self._history, self._tally = buffers, history, tally
        self._blocks, self._threads = len(block_ids), threads
        self._block_ids, self._thread_ids = block_ids, np.arange(threads)[None]
        self.barriers = 0
        """How many any threads of the batch have passed."""
        self._footprints: dict[tuple[LaunchBuffer, str], Footprint] = defaultdict(Footprint)
        self.early_threads: Callable[[], Array] | None = None
        """In a dependent launch: those that are not yet ordered after the launch before."""

    def for_copy(self, thread: int, pieces: int) -> "GlobalSpace":
        """The same space, with a lane for each piece of one thread's bulk copy."""
        space = copy(self)
        space._threads, space._thread_ids = pieces, uniform(thread, np.int64)
        return space

    def locate(self, access: Access, address: Array, mask: Array) -> Iterator[Place]:
        parts = list(self._by_buffer(access, address, mask))
        self._count(access, address, parts)
        for part in parts:
            self._record(access, *part)
        return (self._place(access, *part) for part in parts)

    def load_prefixes(self, access: Access, address: Array, mask: Array, sizes: Array) -> Array:
        """The first `sizes` bytes of each word, then zeros. It counts as a load of whole words."""
        byte = access._replace(width=1)
        self._count(access, address, list(self._by_buffer(byte, address, mask)))
        data = np.zeros((*np.broadcast(address, mask, sizes).shape, access.width), np.uint8)
        for position in range(access.width):
            if (lanes := restrict(mask, sizes > position)) is None:
                break
            for part in self._by_buffer(byte, address + position, lanes):
                place = self._place(byte, *part)
                np.copyto(data[..., position], place.load(), where=place.mask)
        return data.view(WORDS[access.width])[..., 0]

    def count_dram(self) -> None:
        for footprint in self._footprints.values():
            footprint.count(self._tally.dram_units, self._blocks)

    def _count(
        self, access: Access, address: Array, parts: list[tuple[LaunchBuffer, Array, Array]]
    ) -> None:
        counted = []
        for buffer, offset, lanes in parts:
            # From a 256-byte boundary, and in 32 bits if they fit, for sorting them is the cost.
            fits = buffer.region.data.size < 1 << 30
            rebased: Array = offset.astype(np.int32 if fits else np.int64)
            rebased += buffer.region.address % 256
            _refuse(access, buffer, offset, lanes, rebased & (access.width - 1) != 0, _MISALIGNED)
            if self.early_threads and buffer.region.data.flags.writeable:
                early = self.early_threads()[:, self._thread_ids[0]]
                _refuse(access, buffer, offset, lanes, early, f"access {_EARLY}")
                if access.is_noncoherent:
                    _refuse(access, buffer, offset, lanes, lanes, f"ld.global.nc may run {_EARLY}")
            if buffer.is_counted:
                offsets = _idle_outside(lanes, rebased, self._threads)
                counted.append(lanes)
                request = Request("global", access.kind, buffer.name, access.width)
                self._tally.keep_example(request, offsets)
                for kind in _COUNTED_AS[access.kind]:
                    self._footprints[buffer, kind].add(offsets, access.width)
        if len(counted) > 1:  # Offsets into different buffers cannot be compared.
            offsets = _idle_outside(reduce(np.logical_or, counted), address, self._threads)
        for kind in _COUNTED_AS[access.kind] if counted else ():
            self._tally.count_global(kind, offsets, access.width, self._blocks // len(offsets))

    def _record(self, access: Access, buffer: LaunchBuffer, offset: Array, mask: Array) -> None:
        if buffer.extent is None or access.kind == "atomic":
            return
        who = self._block_ids, self._thread_ids, self.barriers
        touch = Touch(access.kind, access.width, offset, mask, *who)
        if race := self._history.record(buffer.extent, touch):
            lane = first(self._block_ids == race.block)[0], race.thread
            other = f"{race.other_kind} by thread {race.other_thread} of block {race.other_block}"
            where = f"{buffer.describe(value_at(offset, lane))}, with no barrier between it and the"
            raise access.fault(lane, "global-memory race", f"{where} {other}")

    def _by_buffer(
        self, access: Access, address: Array, mask: Array
    ) -> Iterator[tuple[LaunchBuffer, Array, Array]]:
        """Each buffer that the lanes reach, with the offsets into it and the lanes that do."""
        remaining: Array | None = mask
        while remaining is not None:
            lane = first(remaining)
            pointer = value_at(address, lane)
            buffer = self._buffers.find(pointer)
            if buffer is None:
                raise access.fault(lane, _OUT_OF_BOUNDS, f"at {pointer % 2**64:#x}")
            start, last = buffer.region.address, buffer.region.data.size - access.width
            if not 0 <= pointer - start <= last:
                raise access.fault(lane, _OUT_OF_BOUNDS, buffer.describe(pointer - start))
            offset = address - start
            outside = offset.view(np.uint64) > last
            others = restrict(remaining, outside)
            yield buffer, offset, remaining if others is None else within(remaining, ~outside)
            remaining = others

    def _place(self, access: Access, buffer: LaunchBuffer, offset: Array, mask: Array) -> Place:
        region, width = buffer.region, access.width
        index, skip = offset >> (width.bit_length() - 1), -region.address % width
        if access.kind != "store" and self._buffers.check_written and not buffer.is_written:
            unwritten = _unwritten(region.written[skip:], index, width)
            _refuse(access, buffer, offset, mask, unwritten, _UNWRITTEN)
        if access.kind != "load":
            if not region.data.flags.writeable:
                _refuse(access, buffer, offset, mask, EVERY_LANE, "write to read-only memory")
            if not buffer.is_written:
                _mark_written(region.written[skip:], index, mask, width)
        return Place(_words(region.data[skip:], width), index, mask)


class LocalSpace:
    """A row of bytes for each thread."""

    def __init__(self, segment: Segment, shape: tuple[int, int]) -> None:
        self._segment = segment
        self._data = np.zeros((*shape, segment.size), np.uint8)
        self._written = np.zeros(self._data.shape, np.bool_)
        self._rows = np.arange(shape[0] * shape[1]).reshape(shape) * segment.size

    def locate(self, access: Access, address: Array, mask: Array) -> Iterator[Place]:
        _check_address(access, self._segment, address, mask)
        index = (self._rows + address) // access.width
        if access.kind == "store":
            _mark_written(self._written, index, mask, access.width)
        else:
            unwritten = _unwritten(self._written, index, access.width)
            _refuse(access, self._segment, address, mask, unwritten, _UNWRITTEN)
        yield Place(_words(self._data, access.width), index, mask)

    def copy(self, source: int, target: int, size: int) -> None:
        """Passes an argument or a result. Undefined ones are legal, so all count as written."""
        self._data[..., target : target + size] = self._data[..., source : source + size]
        self._written[..., target : target + size] = True


class SharedSpace:
    """A row of bytes for each block. `word` is the width of the kernel's narrowest access."""

    def __init__(
        self, segment: Segment, word: int, tally: Tally, shape: tuple[int, int], is_checked: bool
    ) -> None:
        self._segment, self._word, self._tally = segment, word, tally
        self._is_checked = is_checked
        self._blocks, self._threads = shape
        self._data = np.zeros((self._blocks, segment.size), np.uint8)
        self._rows = np.arange(self._blocks)[:, None] * segment.size
        self._thread_ids = np.arange(self._threads, dtype=np.int16)[None]
        self.history = AccessHistory(segment.size // word)
        self._copies: list[_Copy] = []
        self._groups = uniform(0, np.int64)
        """How many groups of copies each thread has committed."""

    def locate(self, access: Access, address: Array, mask: Array) -> Iterator[Place]:
        address, mask = _one_row_if_alike(address), _one_row_if_alike(mask)
        self.check_address(access, address, mask)
        if not access.by:
            addresses = _idle_outside(mask, address, self._threads)
            times = self._blocks // len(addresses)
            self._tally.count_shared(access.kind, addresses, access.width, times)
        may_clash = self._is_checked and self._record(access, address, mask)
        shift = access.width.bit_length() - 1
        yield Place(
            _words(self._data, access.width),
            (self._rows >> shift) + (address >> shift),
            mask,
            partial(self._clash, access, address) if may_clash else None,
        )

    def check_address(self, access: Access, address: Array, mask: Array) -> None:
        _check_address(access, self._segment, address, mask)

    def holds(self, place: Place) -> bool:
        return np.may_share_memory(place.words, self._data)

    def start_copy(self, access: Access, address: Array, mask: Array, values: Array) -> None:
        """The values are stored at once, but any access to them before the wait is a fault."""
        address, mask = _one_row_if_alike(address), _one_row_if_alike(mask)
        for place in self.locate(access, address, mask):
            place.store(values)
        words, _ = self._touched(access, address, mask)
        self.history.in_flight.put(words, True)
        self._copies.append(_Copy(access, address, mask, self._groups))

    def commit_copies(self, mask: Array) -> None:
        self._groups = _one_row_if_alike(self._groups + mask)

    def wait_for_copies(self, mask: Array, pending_groups: int) -> None:
        copies, self._copies = self._copies, []
        for each in copies:
            is_due = _one_row_if_alike(within(mask, each.group < self._groups - pending_groups))
            if (landed := restrict(each.mask, is_due)) is not None:
                words, threads = self._touched(each.access, each.address, landed)
                self.history.in_flight.put(words, False)
                self.history.record("store", words, threads, by_warp=False)
            if (flying := restrict(each.mask, ~is_due)) is not None:
                self._copies.append(each._replace(mask=flying))

    def _touched(self, access: Access, address: Array, mask: Array) -> tuple[Array, Array]:
        """The history's words that an access touches, and the thread that touches each."""
        self.history.separate(max(len(address), len(mask)))
        start = (self._rows[: len(self.history.written)] + address) // self._word
        words, threads = active(mask, start, self._thread_ids)
        if (count := access.width // self._word) > 1:
            return (words + np.arange(count)[:, None]).ravel(), np.tile(threads, count)
        return words, threads

    def _record(self, access: Access, address: Array, mask: Array) -> bool:
        """Returns whether lanes of one warp store to one word, which races if they disagree."""
        history = self.history
        words, threads = self._touched(access, address, mask)

        def lane_of(at: int) -> Lane:
            return int(words[at]) // history.written.shape[1], int(threads[at])

        self._check_copies(access, address, words, lane_of)
        if race := history.record(access.kind, words, threads, access.by_warp):
            raise self._race(access, address, lane_of(race[0]), race[1])
        self._check_written(access, address, words, lane_of)
        if access.kind != "store":
            return False
        conflicting = history.conflicting(words, threads)
        if (strangers := (conflicting ^ threads) >= WARP).any():
            at = int(strangers.argmax())
            raise self._clash(access, address, lane_of(at), int(conflicting[at]))
        return bool((conflicting != threads).any())

    def _check_copies(self, access: Access, address: Array, words: Array, lane_of: _LaneOf) -> None:
        if self._copies and (flying := self.history.in_flight.take(words)).any():
            detail = ", which a cp.async that has not been waited for may still be writing"
            raise self._race(access, address, lane_of(int(flying.argmax())), detail)

    def _check_written(
        self, access: Access, address: Array, words: Array, lane_of: _LaneOf
    ) -> None:
        if access.kind == "store":
            self.history.written.put(words, True)
        elif not (written := self.history.written.take(words)).all():
            raise self._fault(access, address, lane_of(int(written.argmin())), _UNWRITTEN)

    def _clash(self, access: Access, address: Array, lane: Lane, other: int) -> Fault:
        return self._race(access, address, lane, unordered("store", f"thread {other}"))

    def _race(self, access: Access, address: Array, lane: Lane, detail: str) -> Fault:
        return self._fault(access, address, lane, _RACE, detail)

    def _fault(
        self, access: Access, address: Array, lane: Lane, problem: str, detail: str = ""
    ) -> Fault:
        return access.fault(lane, problem, self._segment.describe(value_at(address, lane)) + detail)


def _words(data: Array, width: int) -> Array:
    return data.reshape(-1)[: data.size - data.size % width].view(WORDS[width])


def _unwritten(written: Array, index: Array, width: int) -> Array:
    flags = _words(written, width).take(index, mode="clip")[..., None].view(np.bool_)
    return ~EVERY_LANE if flags.all() else ~np.logical_and.reduce(flags, axis=-1)


def _mark_written(written: Array, index: Array, mask: Array, width: int) -> None:
    _words(written, width)[active(mask, index)[0]] = np.ones(width, np.bool_).view(WORDS[width])


def _idle_outside(mask: Array, address: Array, threads: int) -> Array:
    """An address for every thread, with `IDLE` for those outside the mask."""
    if mask is not EVERY_LANE:
        address = address | (~mask).view(np.int8) * np.int8(IDLE)
    return spread(address, (len(address), threads))


def _one_row_if_alike(value: Array) -> Array:
    return value[:1] if len(value) > 1 and (value == value[0]).all() else value


def _check_address(access: Access, segment: Segment, address: Array, mask: Array) -> None:
    outside = ~segment.holds(address, access.width)
    _refuse(access, segment, address, mask, outside, _OUT_OF_BOUNDS)
    _refuse(access, segment, address, mask, address & (access.width - 1) != 0, _MISALIGNED)


def _refuse(
    access: Access,
    memory: LaunchBuffer | Segment,
    address: Array,
    mask: Array,
    wrong: Array,
    problem: str,
) -> None:
    if (lanes := restrict(mask, wrong)) is not None:
        lane = first(lanes)
        raise access.fault(lane, problem, memory.describe(value_at(address, lane)))
