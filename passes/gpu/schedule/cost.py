"""The cost model: how long a stage takes with a given tile.

Time is bytes over efficiency, or instructions, or waiting for memory, whichever is the most. A tile
that breaks the guarantee pays a penalty on top, so that fusion steers clear of it too.

The figures rank plans. They come from data sheets and others' measurements, not from timings.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from math import ceil, gcd, log2, prod

from ....dialects.algebra.index import Dim
from ....dialects.algebra.linear_layout import ceil_log2
from ....dialects.targets import (
    BANK_BYTES,
    BYTES_IN_FLIGHT,
    FULL_GRID,
    LARGE_KERNEL_BYTES,
    LINE_BYTES,
    ON_GRAIN,
    ON_GRAIN_IF_MISALIGNED,
    REGISTER_BYTES,
    SECTOR_BYTES,
    SHARED_BYTES,
    SMALL_KERNEL_BYTES,
    VECTOR_BYTES,
    WARP_SIZE,
    Target,
)
from ....dialects.targets.instructions import GPU_INDEX_DIVISION, gpu_instructions
from ...kernel_ir.accesses import (
    Access,
    Tile,
    accesses_of,
    is_contraction,
    mixes_directions,
    widest_element,
)
from ...kernel_ir.rewrites.interleaved import columns_of, converts_to_pick
from ...kernel_ir.stage import Stage, size_of
from ...kernel_ir.terms import Apply, Load, Parameter, Reduce, Term, postorder
from ...kernel_ir.traffic import MemoryTraffic
from ...schedule.tiling import Tiling

# What one thread may hold, and a block.
_ELEMENTS, _ACCUMULATORS, _POINTERS, _DATA_BYTES, _CODE = 64, 32, 16, 384, 2500
USUAL_THREADS, MOST_THREADS = 256, 512

_THREAD_STATE_BYTES = 100
"""The registers that a thread takes beside its data."""

_FOOTPRINT_BYTES = SHARED_BYTES * 3 // 4
"""The rest is for the padding of its rows."""

_FROM_L1 = 0.12
"""What it costs a block to read a byte again, beside reading it from DRAM."""
_ADDRESSING = 40
"""The instructions by which a thread finds its elements."""


@dataclass(frozen=True, kw_only=True)
class InTurns(Tiling):
    """A block does neighbouring tiles one after another, and so uses all of the units between."""

    covered: Tile


def penalty(efficiency_gap: float) -> float:
    """The factor on the time of a tile that breaks the guarantee."""
    return 1.25 + 2 * efficiency_gap if efficiency_gap else 1


def roofline(*seconds: float, exposed: float = 0.1) -> float:
    """The time of arithmetic, traffic and waiting together. A share of the lesser is exposed."""
    slowest, *others = sorted(seconds, reverse=True)
    return slowest + exposed * sum(others)


def tile_count(dims: Iterable[Dim], tile: Tile) -> int:
    """At the hints."""
    return prod(ceil(dim.at_hints.extent / tile[dim]) for dim in dims)


def instructions_of(term: Term) -> int:
    if isinstance(term, Apply):
        return gpu_instructions(term.name)
    if isinstance(term, Parameter):
        return 0
    return 1 + sum(GPU_INDEX_DIVISION for index in term.indices for _ in index.divisions())


def _instructions(stage: Stage) -> dict[Term, int]:
    """Loads that are only shifted from one another work out their address once."""
    firsts = {(x.buffer, x.address.variable_part): x for x in reversed(stage.loads)}
    shifted = {load for load in stage.loads if not load.guards}.difference(firsts.values())
    return {term: 1 if term in shifted else instructions_of(term) for term in stage.terms}


def _most_elements(stage: Stage, accesses: Sequence[Access]) -> int:
    """In a loop, each access that lies a symbolic stride from the last keeps a pointer."""
    strided = (x for x in accesses if x.address.sizes and not x.dims.isdisjoint(stage.reduced))
    return min([_ELEMENTS, *(_POINTERS * access.widest_at_any_size for access in strided)])


def _thin_columns(stage: Stage) -> list[list[Access]]:
    """The families of loads that share out long rows. Only a footprint puts them on grain."""
    families, whole = dict[Hashable, list[Access]](), {x: x.at_hints.extent for x in stage.dims}
    for x in accesses_of(stage):
        if not x.is_store and x.steps and x.run(whole).bytes < SECTOR_BYTES:
            families.setdefault((x.origin.buffer, x.address.variable_part), []).append(x)
    return [
        family
        for family in families.values()
        if LINE_BYTES < len(family) * family[0].run(whole).bytes <= max(family[0].steps.values())
    ]


def _on_counts(fold: Reduce) -> list[Term]:
    """Its combiner's arithmetic on counts of elements. Within a thread those are constants."""
    results = fold.combiner.results

    def sources(term: Term) -> set[int]:
        return {x.position % len(results) for x in postorder([term]) if isinstance(x, Parameter)}

    pairs = enumerate(zip(results, fold.elements, strict=False))
    counts = {n for n, (x, element) in pairs if not element.dims and sources(x) == {n}}
    return [x for x in postorder(results) if x.operands and sources(x) <= counts]


class CostModel:
    def __init__(self, stage: Stage, target: Target, share: float, load: int = 1) -> None:
        """`share` is how much of the machine the stage has, beside the others in its kernel.

        A thread may hold `load` times its usual elements.
        """
        self.stage, self.target, self.share = stage, target, share
        self.memory = MemoryTraffic(stage, stages_footprints=True)
        accesses = self.memory.accesses
        self._thin_columns = _thin_columns(stage)
        self._picks = converts_to_pick(stage)
        self._columns = columns_of(stage)
        self._converts = self._picks or mixes_directions(accesses)
        self._contracts = is_contraction(accesses, stage)
        self._vector = VECTOR_BYTES // widest_element(accesses)
        self._lead = set(max(accesses, key=lambda access: access.bytes).direction[:1])
        self._lanes_follow_rows = not self._lead.isdisjoint(stage.reduced)
        self._streams = any(not a.is_store and a.dims.issuperset(stage.dims) for a in accesses)
        self._instructions = _instructions(stage)
        self._points = tile_count(stage.dims, dict.fromkeys(stage.dims, 1))
        self._most_elements = load * _most_elements(stage, accesses)
        self._code = max(1, sum(self._instructions.values()))

    def blocks(self, tile: Tile) -> int:
        dims = self.stage.dims if self.stage.partial else self.stage.parallel
        return tile_count(dims, tile)

    def threads(self, tile: Tile) -> int:
        """How many a tile should have. It may be more than a block can."""
        elements, vector = prod(tile.values()), self._vector
        if self._converts and elements * VECTOR_BYTES // vector > SHARED_BYTES:
            return 2 * MOST_THREADS
        if any(len(xs) * xs[0].bytes_in(tile) > _FOOTPRINT_BYTES for xs in self._thin_columns):
            return 2 * MOST_THREADS
        if self._picks:
            rows = prod(tile[dim] for dim in self.stage.parallel if dim not in self._columns)
            return max(WARP_SIZE, 1 << ceil_log2(ceil(rows / self._rows_each())))
        most = max(vector, min(self._most_elements, _CODE // self._code))
        if self._contracts:
            folded = vector if self._lanes_follow_rows else 1
            most = min(most, max(1, _ACCUMULATORS * folded // len(self.stage.reductions)))
        needed = max(elements / most, self.memory.held_bytes(tile) / _DATA_BYTES)
        wanted = min(USUAL_THREADS, elements / (vector * (4 if self._converts else 1)))
        return max(WARP_SIZE, 1 << ceil_log2(ceil(max(needed, wanted))))

    def _rows_each(self) -> int:
        """For a thread that picks. They make whole words if they can, to spare shared memory."""
        row = size_of(self.stage.reduced)
        in_a_word = max(1, self._vector * BANK_BYTES // VECTOR_BYTES)
        whole = in_a_word // gcd(row, in_a_word)
        each = _ELEMENTS // 2 // max(row, size_of(self._columns))
        return max(each, whole if whole * row <= _ELEMENTS else 1)

    def price(self, tile: Tile, covered: Tile | None = None) -> Tiling:
        """`covered` is all that a block does, if it takes turns."""
        stage, target, elements = self.stage, self.target, prod(tile.values())
        threads, blocks = min(self.threads(tile), MOST_THREADS), self.blocks(covered or tile)
        tiles, traffic = tile_count(stage.dims, tile), self.memory.traffic(tile)
        if covered:  # DRAM sees all of a block's tiles, the cache each one.
            traffic = (3 * self.memory.traffic(covered) + traffic) / 4
        rounds = tiles // blocks * max(self.memory.passes(tile).values(), default=1)
        slots = tiles * max(elements, threads)

        sms, resident = target.compute_units * self.share, self._resident(tile, threads)
        busy, waves = min(1, blocks / sms), max(1, blocks / (sms * resident))
        instructions = blocks * max(threads, 128) * _ADDRESSING * (rounds / 4 + 1)
        instructions += sum(self._work(term, tile, threads, slots) for term in stage.terms)
        seconds = roofline(
            traffic / target.bytes_per_second / min(1, 1.5 * busy),
            instructions / target.instructions_per_second / busy,
            waves * rounds * target.latency_seconds * self.share,
        )
        seconds += _FROM_L1 * self._rereads(tile, threads) / target.bytes_per_second
        # Few resident blocks leave memory idle while they compute, and so does the last wave.
        seconds *= (1 + 0.25 / min(resident, 6) + 0.125 * (resident < 2)) * (1 + 0.1 / waves)
        # Of equals, take the one with shorter code, fewer idle lanes and larger blocks.
        seconds *= 1 + elements / threads / 2000 + (1 - self._points / slots) / 10 + 2 / threads
        efficiency_gap = self._efficiency_gap(tile, covered, min(resident, max(1, blocks / sms)))
        figures = tile, threads, seconds * penalty(efficiency_gap), blocks, efficiency_gap
        return InTurns(*figures, covered=covered) if covered else Tiling(*figures)

    def _resident(self, tile: Tile, threads: int) -> int:
        if threads > USUAL_THREADS:  # ptxas gives each thread as many registers all the same.
            return 1
        held = self.memory.held_bytes(tile) + threads * _THREAD_STATE_BYTES
        return max(1, self.target.resident_blocks(threads, held / REGISTER_BYTES))

    def _work(self, term: Term, tile: Tile, threads: int, slots: int) -> float:
        """A term's instructions, in all threads. `slots` counts the points, idle ones included."""
        rows = prod(tile[dim] for dim in self.stage.parallel)
        is_along_rows = isinstance(term, Reduce) or term in self.memory.loops
        if self._picks and is_along_rows and not isinstance(term, Load):
            return 0  # In a thread's own registers, a pick is only a name.
        if isinstance(term, Reduce):
            results, sharing = term.combiner.results, self._threads_per_row(tile, threads)
            across = 2 * self.blocks(tile) * max(threads, rows * sharing) * log2(2 * sharing)
            work = sum(map(instructions_of, postorder(results))) / len(results) * (slots + across)
            if self.stage.has_sizes:  # Padding a tile to a power of two would magnify these.
                work -= sum(map(instructions_of, _on_counts(term))) / len(results) * slots
            return work
        if self.stage.reduced and term not in self.memory.loops:
            return self._instructions[term] * self.blocks(tile) * max(threads, rows)
        return self._instructions[term] * self.memory.passes(tile).get(term, 1) * slots

    def _threads_per_row(self, tile: Tile, threads: int) -> float:
        """About how many must combine their results for each."""
        row = prod(tile[dim] for dim in self.stage.reduced)
        even_share = threads / prod(tile[dim] for dim in self.stage.parallel)
        if self._lanes_follow_rows:
            most, usual = row / self._vector, max(WARP_SIZE, even_share)
        else:
            most, usual = row, even_share * self._vector
        # A contraction's registers go to reuse, which leaves its rows to threads.
        return max(1, min(threads, most, most if self._contracts else usual))

    def _rereads(self, tile: Tile, threads: int) -> float:
        """The bytes of broadcasts that a block's threads load again for lack of registers."""
        spare, total = max(1, prod(tile.values()) / threads / self._vector), 0.0
        for access in self.memory.accesses:
            if not access.is_store and access.dims & self._lead:
                copies = prod(size for dim, size in tile.items() if dim not in access.varies_along)
                total += self.memory.moved(access, tile) * (copies / min(copies, spare) - 1)
        return total

    def _efficiency_gap(self, tile: Tile, covered: Tile | None, running: float) -> float:
        """`running` is how many blocks an SM has at a time."""
        whole_kernel = self.memory.bytes / self.share
        # The stages of a split reduction are small, but belong to something large.
        is_part = any(load.buffer.role == "scratch" for load in self.stage.loads)
        if whole_kernel < SMALL_KERNEL_BYTES and not is_part:
            return 0
        held = self.memory.held_bytes(tile)
        is_idle = self._streams and running * held < BYTES_IN_FLIGHT
        starved = whole_kernel >= LARGE_KERNEL_BYTES and (
            is_idle or self.blocks(covered or tile) < FULL_GRID * self.share
        )
        # Only rows that start anywhere gain from turns.
        floor = ON_GRAIN_IF_MISALIGNED if covered else ON_GRAIN
        return max(0.125 if starved else 0, floor - self.memory.worst_efficiency(tile, covered))
