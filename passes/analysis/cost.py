"""The cost model: how long a stage takes with a given tile, and which tile is best.

Time is bytes over efficiency, or instructions, or waiting for memory, whichever is the most. A
tile grows from one element, always along the dimension that saves the most traffic. That lengthens
the shortest runs first, whatever their directions, and then widens the reuse of broadcasts. Of the
tiles on that path, the fastest wins: the last ones starve the GPU of blocks.

The figures rank plans. They come from data sheets and others' measurements, not from timings.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import ceil, log2, prod

from ...dialects.index import Dim
from ...dialects.linear_layout import ceil_log2
from ...dialects.targets import DRAM_UNIT_BYTES, VECTOR_BYTES, WARP_SIZE, Target
from .accesses import Access, Tile, accesses_of, mixes_directions
from .stage import Stage
from .terms import Apply, Load, Parameter, Reduce, Term, postorder

SHARED_BYTES = 64 * 1024
"""The most that a block uses, so that several fit on a processor."""

_THREADS, _MOST_THREADS = 256, 512
_ELEMENTS_PER_THREAD = 64
_DATA_BYTES_PER_THREAD = 256
_CODE_PER_THREAD = 2500
_REGISTER_FILE_BYTES, _THREAD_STATE_BYTES = 256 * 1024, 100
_THREADS_PER_PROCESSOR = 2048
_INSTRUCTIONS_PER_STEP = 40
_SMALL_BYTES, _LARGE_BYTES, FULL_GRID, _ON_GRAIN = 1 << 20, 4 << 20, 128, 0.8
_UNSOUND = 1.5
"""What it costs to break the guarantee: a kernel that is not small is on grain, and a large one
has a full grid."""
_CACHED = 0.3
"""What reading a byte again costs, beside reading it from DRAM."""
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


def best_tiling(stage: Stage, target: Target, share: float) -> Tiling:
    """`share` is how much of the machine the stage has, beside the others in its kernel."""
    model = _Model(stage, target, share)
    paths = [model.growth(dict.fromkeys(stage.dims, 1))]
    if max(model.sweeps.values(), default=0) > 1 and not (stage.is_sequential or stage.partial):
        paths.append(model.growth({d: d.extent if d in stage.reduced else 1 for d in stage.dims}))
    tilings = [model.tiling(tile) for path in paths for tile in path]
    return min(reversed(tilings), key=lambda tiling: tiling.seconds)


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

    def growth(self, tile: dict[Dim, int]) -> Iterator[Tile]:
        stage = self.stage
        while prod(tile.values()) == 1 or self._threads(tile) <= _MOST_THREADS:
            yield tile
            growable = stage.parallel if stage.is_sequential else stage.dims
            grown = [tile | {d: min(2 * tile[d], d.extent)} for d in growable if tile[d] < d.extent]
            if not grown:
                return
            traffic, size = self._traffic(tile), prod(tile.values())
            tile = max(
                reversed(grown),
                key=lambda new: (traffic - self._traffic(new)) / log2(prod(new.values()) / size),
            )

    def tiling(self, tile: Tile) -> Tiling:
        stage, target = self.stage, self.target
        threads = min(self._threads(tile), _MOST_THREADS)
        counts = {dim: ceil(dim.extent / tile[dim]) for dim in stage.dims}
        steps = 1 if stage.partial else prod(counts[dim] for dim in stage.reduced)
        blocks = prod(counts.values()) // steps
        passes = self._passes(tile)
        rounds = steps * max(passes.values(), default=1)

        rows = prod(tile[dim] for dim in stage.parallel)
        filled = stage.size / (blocks * steps * max(prod(tile.values()), threads))
        instructions = blocks * threads * _INSTRUCTIONS_PER_STEP * (rounds / 4 + 1)
        for term in stage.terms:
            if isinstance(term, Reduce):
                step = sum(map(instructions_of, postorder(term.combiner.results)))
                folds = stage.size / filled + blocks * threads * log2(threads)
                instructions += step * folds / len(term.combiner.results)
            elif term in self.sweeps or not stage.reduced:
                instructions += instructions_of(term) * passes.get(term, 1) * stage.size / filled
            else:
                instructions += instructions_of(term) * blocks * max(threads, rows)

        processors = target.processors * self.share
        held = self._held_bytes(tile) + threads * _THREAD_STATE_BYTES
        resident = max(1, min(_THREADS_PER_PROCESSOR // threads, _REGISTER_FILE_BYTES // held))
        busy = min(1, blocks / processors)
        memory = self._traffic(tile) / target.bytes_per_second / min(1, 1.5 * busy)
        arithmetic = instructions / target.instructions_per_second / busy
        waves = max(1, blocks / (processors * resident))
        waiting = waves * rounds * target.latency_seconds * self.share
        times = memory, arithmetic, waiting
        seconds = 0.9 * max(times) + 0.1 * sum(times)
        # Few resident blocks leave memory idle while they compute, and so does the last wave.
        seconds *= (1 + 0.25 / min(resident, 6)) * (1 + 0.1 / waves)
        starved = blocks < FULL_GRID * self.share and self.bytes >= _LARGE_BYTES * self.share
        is_sound = not (target.is_gpu and (starved or self._wastes(tile)))
        return Tiling(tile, threads, seconds * (1 if is_sound else _UNSOUND), blocks, is_sound)

    def _wastes(self, tile: Tile) -> bool:
        """Beyond what the graph itself scatters, which no tile could help."""
        whole = {dim: dim.extent for dim in self.stage.dims}
        touched = sum(a.bytes * _use(a, whole) / _use(a, tile) for a in self.accesses)
        return self.bytes >= _SMALL_BYTES * self.share and self.bytes < _ON_GRAIN * touched

    def _passes(self, tile: Tile) -> Counter[Term]:
        covered = all(tile[dim] == dim.extent for dim in self.stage.reduced)
        return Counter() if covered or self.stage.partial else self.sweeps

    def _traffic(self, tile: Tile) -> float:
        """Bytes, weighted by what they cost. A buffer comes from DRAM once for each direction."""
        passes, total = self._passes(tile), 0.0
        fetched: Counter[object] = Counter()
        for access in self.accesses:
            moved = first = access.bytes
            if isinstance(load := access.origin, Load):
                others = (dim for dim in self.stage.dims if dim not in access.varies_along)
                moved *= prod(ceil(dim.extent / tile[dim]) for dim in others) * passes.get(load, 1)
                key = load.buffer, *access.direction[:1]
                first = min(first, load.buffer.elements * access.element_bytes - fetched[key])
                fetched[key] += first
            elif self.stage.partial and not self.stage.spans_rows(load):
                moved = first = first * prod(ceil(d.extent / tile[d]) for d in self.stage.reduced)
            total += (first + (moved - first) * _CACHED) / _efficiency(access, tile)
        return total

    def _held_bytes(self, tile: Tile) -> int:
        """What a block has in registers once its loads have arrived."""
        loads = [access for access in self.accesses if not access.is_store]
        sizes = [prod(tile[dim] for dim in a.dims) * a.element_bytes for a in loads]
        return sum(sorted(sizes)[-4:])

    def _threads(self, tile: Tile) -> int:
        """How many threads a tile should have. It may be more than a block can."""
        elements = prod(tile.values())
        widest = max(access.element_bytes for access in self.accesses)
        if self.converts and elements * widest > SHARED_BYTES:
            return 2 * _MOST_THREADS
        vector = VECTOR_BYTES // widest
        most = max(vector, min(_ELEMENTS_PER_THREAD, _CODE_PER_THREAD // max(self.code, 1)))
        needed = max(elements / most, self._held_bytes(tile) / _DATA_BYTES_PER_THREAD)
        wanted = min(_THREADS, elements / (vector * (4 if self.converts else 1)))
        return max(WARP_SIZE, 1 << ceil_log2(ceil(max(needed, wanted))))


def _use(access: Access, tile: Tile) -> float:
    """The share of the units of DRAM that it touches which an access wants."""
    run = access.run(tile)
    if run.bytes >= access.bytes:
        return 1.0
    whole = ceil(run.bytes / run.alignment) * run.alignment
    return run.bytes / (whole + DRAM_UNIT_BYTES - run.alignment)


def _efficiency(access: Access, tile: Tile) -> float:
    """Short runs are slow even if they waste nothing. Longer is always a little better."""
    run = access.run(tile).bytes
    shortness = max(0, 1 - run / _LONG_RUN_BYTES) ** 2 if run < access.bytes else 0
    return _use(access, tile) * (1 - _SHORT_RUN_LOSS[access.is_store] * shortness) * run / (run + 1)
