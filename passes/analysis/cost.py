"""The cost model: how long a stage takes with a given tile, and which tile is best.

Time is bytes over efficiency, or instructions, or waiting for memory, whichever is the most. A
tile grows from one element, always along the dimension that saves the most traffic. That lengthens
the shortest runs first, whatever their directions, and then widens the reuse of broadcasts. Of the
tiles on that path, the fastest wins: the last ones starve the GPU of blocks.

The figures rank plans. They come from data sheets and others' measurements, not from timings.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from math import ceil, log2, prod

from ...dialects.index import Dim
from ...dialects.linear_layout import ceil_log2
from ...dialects.targets import DRAM_UNIT_BYTES, SECTOR_BYTES, VECTOR_BYTES, WARP_SIZE, Target
from .accesses import (
    Access,
    Run,
    Tile,
    accesses_of,
    is_contraction,
    mixes_directions,
    widest_element,
)
from .stage import Stage, size_of
from .terms import Apply, Load, Parameter, Reduce, Term, postorder

SHARED_BYTES = 64 * 1024
"""The most that a block uses, so that several fit on a processor."""
RIVALS = 2

_THREADS, _MOST_THREADS = 256, 512
_ELEMENTS_PER_THREAD, _ACCUMULATORS = 64, 32
_DATA_BYTES_PER_THREAD = 384
_CODE_PER_THREAD = 2500
_REGISTER_FILE_BYTES, _THREAD_STATE_BYTES = 256 * 1024, 100
_THREADS_PER_PROCESSOR = 2048
_INSTRUCTIONS_PER_STEP = 40
SMALL_BYTES, _LARGE_BYTES, FULL_GRID, _ON_GRAIN = 1 << 20, 4 << 20, 128, 0.8
_UNSOUND, _STEEP, _STARVED = 0.25, 3, 0.125
"""What it costs to break the guarantee: a kernel that is not small is on grain, and a large one
has a full grid."""
_CACHED = 0.3
"""What it costs another block to read a byte again, beside reading it from DRAM."""
_FROM_L1 = 0.12
_LONG_RUN_BYTES = 256
_SHORT_RUN_LOSS = {False: 0.2, True: 0.7}
"""What the shortest runs lose beyond the bytes that they waste, for loads and for stores."""
_INSTRUCTIONS = {"arith.constant": 0, "arith.bitcast": 0, "arith.divf": 4, "arith.remf": 60}
_INSTRUCTIONS |= dict.fromkeys(("arith.divsi", "arith.divui", "arith.remsi", "arith.remui"), 20)
_INSTRUCTIONS |= dict.fromkeys(("math.absf", "math.absi", "math.floor", "math.ceil"), 1)
_INSTRUCTIONS |= dict.fromkeys(("math.exp", "math.sqrt", "math.rsqrt"), 10)
_INSTRUCTIONS |= dict.fromkeys(("math.sin", "math.cos", "math.tan", "math.powf"), 100)
_OTHER_MATH = 25


@dataclass(frozen=True)
class Tiling:
    tile: Tile
    threads: int
    seconds: float = 0
    blocks: int = 0
    is_sound: bool = True
    """Whether it fills the machine, with accesses that waste little of what they touch."""
    rivals: tuple[Tiling, ...] = ()
    """The next best."""


def best_tiling(stage: Stage, target: Target, share: float) -> Tiling:
    """`share` is how much of the machine the stage has, beside the others in its kernel."""
    model = _Model(stage, target, share)
    ones = dict.fromkeys(stage.dims, 1)
    paths = [model.growth(ones)]
    if stage.reduced and not (stage.is_sequential or stage.partial):
        paths.append(model.growth(ones | {dim: dim.extent for dim in stage.reduced}))
        paths.append(
            model.growth(ones, fewest_blocks=min(FULL_GRID * share, size_of(stage.parallel) / 8))
        )
    tiles = {tuple(tile.values()): tile for path in paths for tile in path}
    best, *others = sorted(map(model.tiling, tiles.values()), key=lambda tiling: tiling.seconds)
    return replace(best, rivals=tuple(others[:RIVALS]))


def instructions_of(term: Term) -> int:
    if isinstance(term, Apply):
        return _INSTRUCTIONS.get(term.name, _OTHER_MATH if term.name.startswith("math.") else 1)
    if isinstance(term, Parameter):
        return 0
    return 1 + sum(3 for index in term.indices for _ in index.divisions())


def reduction_levels(stage: Stage) -> list[list[Reduce]]:
    """The reductions that each pass over a row can do. Later ones need earlier ones' results."""
    depth: dict[Term, int] = {}
    sweeps: list[list[Reduce]] = []
    for term in stage.terms:
        depth[term] = max((depth[operand] for operand in term.operands), default=0)
        if isinstance(term, Reduce):
            if depth[term] == len(sweeps):
                sweeps.append([])
            sweeps[depth[term]].append(term)
            depth[term] += 1
    return sweeps


class _Model:
    def __init__(self, stage: Stage, target: Target, share: float) -> None:
        self.stage, self.target, self.share = stage, target, share
        self.accesses = accesses_of(stage)
        self.converts = mixes_directions(self.accesses)
        self.bytes = sum(access.bytes for access in self.accesses)
        self.whole = {dim: dim.extent for dim in stage.dims}
        self.widest = widest_element(self.accesses)
        self.lead = set(max(self.accesses, key=lambda access: access.bytes).direction[:1])
        self.repeats = {access: self._repeats(access) for access in self.accesses}
        self.contracts = is_contraction(self.accesses, stage)
        self.code = sum(map(instructions_of, stage.terms))

    @cached_property
    def sweeps(self) -> Counter[Term]:
        """How many passes compute each term, if a tile does not cover the reduced dimensions."""
        stage = self.stage
        passes = [[e for term in level for e in term.operands] for level in reduction_levels(stage)]
        passes.append([store.value for store in stage.stores])
        return Counter(
            term
            for roots in passes
            for term in postorder(roots, stop=lambda term: isinstance(term, Reduce))
            if not term.dims.isdisjoint(stage.reduced)
        )

    def growth(self, tile: dict[Dim, int], fewest_blocks: float = 0) -> Iterator[Tile]:
        stage = self.stage
        while prod(tile.values()) == 1 or self._threads(tile) <= _MOST_THREADS:
            yield tile
            growable = stage.parallel if stage.is_sequential else stage.dims
            grown = [tile | {dim: size} for dim in growable for size in _next_sizes(dim, tile[dim])]
            grown = [new for new in grown if self._blocks(new) >= fewest_blocks]
            if not grown:
                return
            # A reduction's few results count for more than their bytes: they too must be on grain.
            traffic = partial(self._traffic, least_store=self.bytes / 200)
            before, size = traffic(tile), prod(tile.values())
            gains = [(before - traffic(new)) / log2(prod(new.values()) / size) for new in grown]
            tile = grown[max(reversed(range(len(grown))), key=gains.__getitem__)]

    def tiling(self, tile: Tile) -> Tiling:
        stage, target = self.stage, self.target
        threads = min(self._threads(tile), _MOST_THREADS)
        blocks = self._blocks(tile)
        steps = prod(ceil(dim.extent / tile[dim]) for dim in stage.dims) // blocks
        passes = self._passes(tile)
        rounds = steps * max(passes.values(), default=1)

        rows = prod(tile[dim] for dim in stage.parallel)
        filled = stage.size / (blocks * steps * max(prod(tile.values()), threads))
        instructions = blocks * max(threads, 128) * _INSTRUCTIONS_PER_STEP * (rounds / 4 + 1)
        for term in stage.terms:
            if isinstance(term, Reduce):
                step = sum(map(instructions_of, postorder(term.combiner.results)))
                sharing = self._threads_per_row(tile, threads)
                folds = stage.size / filled + 2 * blocks * max(threads, rows * sharing) * log2(
                    2 * sharing
                )
                instructions += step * folds / len(term.combiner.results)
            elif term in self.sweeps or not stage.reduced:
                instructions += instructions_of(term) * passes.get(term, 1) * stage.size / filled
            else:
                instructions += instructions_of(term) * blocks * max(threads, rows)

        processors = target.processors * self.share
        held = self._held_bytes(tile) + threads * _THREAD_STATE_BYTES
        resident = max(
            1, min(_THREADS_PER_PROCESSOR // max(threads, 64), _REGISTER_FILE_BYTES // held)
        )
        if threads > _THREADS:  # ptxas gives each as many registers as a block of 256 would have.
            resident = 1
        busy = min(1, blocks / processors)
        memory = self._traffic(tile) / target.bytes_per_second / min(1, 1.5 * busy)
        arithmetic = instructions / target.instructions_per_second / busy
        waves = max(1, blocks / (processors * resident))
        waiting = waves * rounds * target.latency_seconds * self.share
        times = memory, arithmetic, waiting
        seconds = max(times) + 0.1 * (sum(times) - max(times))
        seconds += _FROM_L1 * self._rereads(tile, threads) / target.bytes_per_second
        # Few resident blocks leave memory idle while they compute, and so does the last wave.
        seconds *= (1 + 0.25 / min(resident, 6) + 0.125 * (resident < 2)) * (1 + 0.1 / waves)
        # Of equals, take the one with shorter code, fewer idle lanes and larger blocks.
        seconds *= 1 + prod(tile.values()) / threads / 2000 + (1 - filled) / 10 + 2 / threads
        is_large = self.bytes >= _LARGE_BYTES * self.share
        starved = is_large and blocks < FULL_GRID * self.share
        shortfall = max(_STARVED if starved else 0, self._shortfall(tile)) if target.is_gpu else 0
        seconds *= 1 + (_UNSOUND + 2 * shortfall + (_STEEP * shortfall) ** 4 if shortfall else 0)
        return Tiling(tile, threads, seconds, blocks, is_sound=not shortfall)

    def _threads_per_row(self, tile: Tile, threads: int) -> float:
        """About how many must combine their results for each."""
        stage, vector = self.stage, VECTOR_BYTES // self.widest
        row, rows = (prod(tile[dim] for dim in dims) for dims in (stage.reduced, stage.parallel))
        along_lanes = not self.lead.isdisjoint(stage.reduced)
        most = min(threads, row / vector if along_lanes else row)
        if self.contracts:  # Its registers go to reuse.
            return max(1, most)
        return max(
            1, min(most, max(WARP_SIZE, threads / rows) if along_lanes else threads * vector / rows)
        )

    def _rereads(self, tile: Tile, threads: int) -> float:
        """The bytes of broadcasts that a block's threads load again for lack of registers."""
        spare = prod(tile.values()) / threads / (VECTOR_BYTES // self.widest)
        total = 0.0
        for access in self.accesses:
            copies = prod(size for dim, size in tile.items() if dim not in access.varies_along)
            if not access.is_store and access.dims & self.lead:
                total += self._moved(access, tile) * (copies / min(copies, max(1, spare)) - 1)
        return total

    def _blocks(self, tile: Tile) -> int:
        dims = self.stage.dims if self.stage.partial else self.stage.parallel
        return prod(ceil(dim.extent / tile[dim]) for dim in dims)

    def _shortfall(self, tile: Tile) -> float:
        """How far the worst of the three efficiencies is below the guarantee's."""
        if self.bytes < SMALL_BYTES * self.share:
            return 0
        loads, stores = ([a for a in self.accesses if a.is_store == kind] for kind in (False, True))
        worst = 1.0
        for accesses, unit in (
            (loads, SECTOR_BYTES),
            (stores, SECTOR_BYTES),
            (self.accesses, DRAM_UNIT_BYTES),
        ):
            fewest = touched = 0.0
            for access in accesses:
                held = prod(tile[dim] for dim in access.dims) * access.element_bytes
                units, times = ceil(held / unit), self._moved(access, tile) / held
                run, best = access.run(tile), access.run(self.whole)
                # What the graph itself scatters is beyond any tile's help.
                use = _use(run, unit) / (
                    _use(best, unit) if access.skips and best.bytes < access.bytes else 1
                )
                fewest += units * times
                touched += max(units, held / unit / use) * times
            worst = min(worst, fewest / touched if touched else 1)
        return max(0, _ON_GRAIN - worst)

    def _passes(self, tile: Tile) -> Counter[Term]:
        if self.stage.partial or all(tile[dim] == dim.extent for dim in self.stage.reduced):
            return Counter()
        return self.sweeps

    def _moved(self, access: Access, tile: Tile) -> int:
        """The bytes that all blocks together ask for."""
        moved = access.bytes
        for dim in self.repeats[access]:
            moved *= -(-dim.extent // tile[dim])
        if isinstance(load := access.origin, Load) and self.sweeps[load] > 1:
            moved *= self._passes(tile).get(load, 1)
        return moved

    def _repeats(self, access: Access) -> list[Dim]:
        """The dimensions along which each tile does an access over again."""
        stage, origin = self.stage, access.origin
        if isinstance(origin, Load):
            return [dim for dim in stage.dims if dim not in access.varies_along]
        return list(stage.reduced) if stage.partial and not stage.spans_rows(origin) else []

    @cached_property
    def from_dram(self) -> dict[Access, int]:
        """The bytes that no cache can supply. A buffer is fetched once for each direction."""
        fetched, first = Counter[object](), {}
        for access in self.accesses:
            buffer = access.origin.buffer
            key = buffer, *access.direction[:1]
            first[access] = min(access.bytes, buffer.elements * access.element_bytes - fetched[key])
            fetched[key] += first[access]
        return first

    def _traffic(self, tile: Tile, least_store: float = 0) -> float:
        """Bytes, weighted by what they cost."""
        total = 0.0
        for access, first in self.from_dram.items():
            moved = self._moved(access, tile)
            weight = (
                max(moved, least_store) if access.is_store else first + (moved - first) * _CACHED
            )
            total += weight / _efficiency(access.run(tile), access.bytes, access.is_store)
        return total

    def _held_bytes(self, tile: Tile) -> int:
        """What a block has in registers once its loads have arrived."""
        loads = [access for access in self.accesses if not access.is_store]
        sizes = [prod(tile[dim] for dim in a.dims) * a.element_bytes for a in loads]
        return sum(sorted(sizes)[-4:])

    def _threads(self, tile: Tile) -> int:
        """How many threads a tile should have. It may be more than a block can."""
        elements = prod(tile.values())
        if self.converts and elements * self.widest > SHARED_BYTES:
            return 2 * _MOST_THREADS
        vector = VECTOR_BYTES // self.widest
        most = max(vector, min(_ELEMENTS_PER_THREAD, _CODE_PER_THREAD // max(self.code, 1)))
        if self.contracts:
            folded = 1 if self.lead.isdisjoint(self.stage.reduced) else vector
            most = min(most, max(1, _ACCUMULATORS * folded // len(self.stage.reductions)))
        needed = max(elements / most, self._held_bytes(tile) / _DATA_BYTES_PER_THREAD)
        wanted = min(_THREADS, elements / (vector * (4 if self.converts else 1)))
        return max(WARP_SIZE, 1 << ceil_log2(ceil(max(needed, wanted))))


def _next_sizes(dim: Dim, size: int) -> list[int]:
    """Twice as many elements, or all of them if they are near."""
    doubled = [2 * size] if 2 * size < dim.extent else []
    return doubled + ([dim.extent] if size < dim.extent < 4 * size else [])


def _use(run: Run, unit: int) -> float:
    """The share that runs want of the sectors, or the units of DRAM, that they touch."""
    alignment = min(run.alignment, unit)
    return run.bytes / (ceil(run.bytes / alignment) * alignment + unit - alignment)


@lru_cache(maxsize=1 << 12)
def _efficiency(run: Run, total_bytes: int, is_store: bool) -> float:
    """Short runs are slow even if they waste nothing. Longer is always a little better."""
    if run.bytes >= total_bytes:
        return 1
    loss = _SHORT_RUN_LOSS[is_store] * max(0, 1 - run.bytes / _LONG_RUN_BYTES) ** 2
    return _use(run, DRAM_UNIT_BYTES) * (1 - loss) * run.bytes / (run.bytes + 1)
