"""The CPU's cost model: how long a stage takes with a given tile.

A tile is what one thread works through while it has it in cache. Each access pays for its runs in
the tile, and for each run an overhead, which stands for the lines and pages that are used only in
part. Arithmetic pays by the vector, at every point where it is repeated. The two mostly overlap.

The model is plain numbers, so that equal stages, such as those of repeated layers, share a search.
Its figures rank plans, and are never reported as timings.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import log2, prod, sqrt
from typing import NamedTuple

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.size import hint
from ....dialects.support.elements import element_bytes
from ....dialects.support.mlir import ir
from ....dialects.targets import Target
from ....dialects.targets.instructions import (
    CPU_DIVISION_AS_FLOATS,
    CPU_DIVISION_OF_I64,
    CPU_LIBRARY_CALL,
    CPU_POLYNOMIAL,
    CPU_VECTOR,
    INTEGER_DIVISIONS,
)
from ....dialects.targets.processors import Processor
from ...kernel_ir.accesses import Access
from ...kernel_ir.stage import Stage, size_of
from ...kernel_ir.terms import Apply, Coordinate, Load, Reduce, Term, postorder, simplest_guards
from ...kernel_ir.traffic import MemoryTraffic
from .crowding import crowded_accesses, crowded_load

Sizes = tuple[int, ...]
"""One for each of a stage's dimensions."""

WORTH_THREADS = 12e-6
"""The seconds of work that merit two threads. Twice as many threads take four times as much."""
FEW_GATHERS = 4
"""With so many, no arithmetic repays putting vectors together, and the code is scalar."""
_LOAD_OVERHEAD, _STORE_OVERHEAD = 96, 320
"""In bytes."""
_FAR_LOAD_OVERHEAD, _STREAM_OVERHEAD = 320, 160
"""From DRAM, a run takes time to start. Whole lines that are streamed there are never fetched."""
_TILE_INSTRUCTIONS, _ROW_INSTRUCTIONS, _TRANSPOSE_INSTRUCTIONS = 200, 20, 6
"""To start a tile, to finish a row's fold, and to take one vector through a transpose."""
_EDGE_VECTORS, _EDGE_INSTRUCTIONS = 4, 8
"""In a row's first and last box, and to test and blend each."""
_IN_L2, _IN_L3 = 0.2, 0.45
"""What a byte costs from these caches, beside one from DRAM."""
_LARGEST_IN_L2S, _CROWDED_IN_L1S = 8, 3
"""A tile's footprint is at most so many caches. The second is for a copy to crowded rows."""
_OPEN_ROWS = 128
"""A walk along crowded rows leaves a line unfinished in each row that it writes."""
_SHORT_ROW = 64
_FREE_GAP_BYTES = 32
"""A run goes on across a gap of up to this."""


def instructions_of(term: Term, cpu: Processor) -> float:
    """For one element."""
    if isinstance(term, Reduce):
        results = term.combiner.results
        return sum(instructions_of(part, cpu) for part in postorder(results)) / len(results)
    size = element_bytes(term.type)
    share = max(size, 4 * isinstance(term.type, ir.FloatType)) / cpu.vector_bytes
    if not isinstance(term, Apply):
        divisions = sum(1 for index in term.indices for _ in index.divisions())
        return (isinstance(term, Load | Coordinate) + divisions + len(term.indices) / 4) * share
    if term.name in CPU_POLYNOMIAL and (size <= 4 or term.name == "math.exp"):
        return CPU_POLYNOMIAL[term.name] * share
    if term.name in INTEGER_DIVISIONS and term.operands[1].operands:
        return CPU_DIVISION_AS_FLOATS if size <= 4 else CPU_DIVISION_OF_I64
    if term.name not in CPU_VECTOR and term.name.startswith(("math.", "arith.remf")):
        return CPU_LIBRARY_CALL
    return CPU_VECTOR.get(term.name, 1) * share


def vector_instructions(terms: Iterable[Term], cpu: Processor) -> float:
    """For as many elements as a register has of 32 bits."""
    return sum(instructions_of(term, cpu) for term in terms) * cpu.vector_bytes / 4


def byte_weight(size: int, cpu: Processor) -> float:
    """What a byte of a buffer of this size costs, beside one from DRAM."""
    return _IN_L2 if size <= cpu.l2_bytes / 2 else _IN_L3 if size <= cpu.shared_cache / 4 else 1


def lead_of(access: Access, dims: Sequence[Dim], cpu: Processor) -> Dim | None:
    """The dimension along which an access fills a vector, once it has taken in any short ones."""
    length, lead = access.element_bytes, None
    for dim, step in access.steps.items():
        if dim in dims:
            if length >= cpu.vector_bytes or step > length * (1 if lead else 4):
                break
            length, lead = step * hint(dim.extent), dim
    return lead


def crosses(access: Access, leader: Access, dims: Sequence[Dim], cpu: Processor) -> bool:
    """Whether the leader's vectors would each take their elements from as many of its runs."""
    lead, own = (lead_of(each, dims, cpu) for each in (leader, access))
    if lead is None or own in (None, lead) or access.offsets:
        return False
    run = access.steps[own] * hint(own.extent)
    if own == next(iter(leader.steps)) and run >= cpu.vector_bytes:  # Its elements are only wider.
        return False
    return access.steps.get(lead, 0) >= cpu.vector_bytes and run >= 4 * access.element_bytes


def leading_access(stage: Stage, accesses: Sequence[Access]) -> Access:
    """The one that vectors follow: the largest store, or if those are rows' totals, a load."""
    stores = [a for a in accesses if a.is_store and not a.address.dims.isdisjoint(stage.reduced)]
    others = [a for a in accesses if a.is_store != bool(stage.reduced)]
    return max(stores or others or accesses, key=lambda a: hint(size_of(a.dims & {*stage.dims})))


def usual_guards(stage: Stage) -> tuple[Index, ...]:
    """Those that hold at most points, as padding's do."""
    ranges = ((guard, *guard.at_hints.bounds) for load in stage.loads for guard in load.guards)
    return simplest_guards(guard for guard, low, high in ranges if high > -2 * low)


class Flow(NamedTuple):
    """An access, as far as memory can tell."""

    steps: tuple[tuple[int, int], ...]
    """The position of each dimension of its direction, fastest first, and the step in bytes."""
    dims: tuple[int, ...]
    element_bytes: int
    overhead: int
    weight: float
    """What a byte costs, beside one from DRAM."""
    loops: int
    """How often it is read, if a tile does not hold whole rows."""

    def runs(self, tile: Sizes) -> tuple[int, int]:
        """How many there are in a tile, and the bytes of each."""
        count, length = prod([tile[dim] for dim in self.dims]), self.element_bytes
        for dim, step in self.steps:
            if step > length + _FREE_GAP_BYTES:
                break
            count, length = count // tile[dim], length + (tile[dim] - 1) * step
        return count, length


@dataclass(frozen=True)
class CpuModel:
    extents: Sizes
    reduced: tuple[int, ...]
    ordered: tuple[int, ...]
    whole: tuple[int, ...]
    """A short padded row beside the lanes. Cut, most of its boxes would test for its ends."""
    longest: Sizes
    largest: int
    """Bounds on a tile's sides, and on the bytes of its footprint."""
    flows: tuple[Flow, ...]
    instructions: tuple[float, float]
    """For one point, if a tile holds whole rows, and if not."""
    folds: int
    walks_down: bool
    """Whether it folds across the runs of its loads, as the sum of a matrix's columns does."""
    is_partial: bool
    is_sequential: bool
    share: float
    """How much of the machine the stage has, beside the others in its kernel."""
    target: Target

    @staticmethod
    def of(stage: Stage, target: Target, share: float) -> CpuModel:
        memory, cpu = MemoryTraffic(stage), target.cpu
        accesses, loops = memory.accesses, memory.loops
        lead = lead_of(leader := leading_access(stage, accesses), stage.dims, cpu)
        walks_down = bool(stage.reduced) and lead in stage.parallel
        gathers = [access.gathered for access in accesses if access.gathered]
        is_scalar = len(gathers) >= FEW_GATHERS and any(lead in dims for dims in gathers)
        lead = None if is_scalar else lead
        moving = sum(_moving(access, leader, lead, stage, cpu) for access in accesses)
        moving += sum(_at_edges(access, leader, cpu) for access in accesses if not stage.reduced)
        once = [_repeats(term, lead, stage) * instructions_of(term, cpu) for term in stage.terms]
        # A scatter's rows of one element leave nothing to fill vectors either.
        if is_scalar or (stage.ordered and lead is None):
            once = [count * cpu.vector_bytes / 4 for count in once]
        counts = zip(stage.terms, once, strict=True)
        again = sum(count * (loops[term] - 1) for term, count in counts if loops[term])
        flows = {_lines(access): _flow(access, loops, cpu) for access in accesses}
        longest, largest = _bounds(stage, memory.bytes, cpu)
        return CpuModel(
            extents=tuple(dim.extent for dim in stage.dims),
            reduced=tuple(dim.position for dim in stage.reduced),
            ordered=tuple(dim.position for dim in stage.ordered),
            whole=_short_padded_row(stage, leader, lead),
            longest=longest,
            largest=largest,
            flows=tuple(flows.values()),
            instructions=(moving + sum(once) + min(again, 1), moving + sum(once) + again),
            folds=len(stage.reductions),
            walks_down=walks_down,
            is_partial=stage.partial,
            is_sequential=stage.is_sequential,
            share=share,
            target=target,
        )

    def counts(self, tile: Sizes) -> list[int]:
        return [-(-extent // size) for extent, size in zip(self.extents, tile, strict=True)]

    def tasks(self, tile: Sizes) -> int:
        looped = () if self.is_partial else self.reduced + self.ordered
        return prod(count for dim, count in enumerate(self.counts(tile)) if dim not in looped)

    def footprint(self, tile: Sizes) -> int:
        return sum(prod(flow.runs(tile)) for flow in self.flows)

    def traffic(self, tile: Sizes, tiles: float) -> float:
        """In bytes from DRAM, or their worth."""
        total, is_looped = 0.0, self._is_looped(tile)
        for flow in self.flows:
            count, length = flow.runs(tile)
            overhead = _STORE_OVERHEAD if self.walks_down else flow.overhead
            total += count * (length + overhead) * flow.weight * (flow.loops if is_looped else 1)
        return total * tiles

    def work(self, tile: Sizes, spills: bool = True) -> float:
        """The seconds that one thread would take."""
        target, tiles = self.target, prod(self.counts(tile))
        rows = prod(size for dim, size in enumerate(tile) if dim not in self.reduced)
        instructions = prod(tile) * self.instructions[self._is_looped(tile)] + _TILE_INSTRUCTIONS
        finish = rows if self.walks_down else min(rows * _ROW_INSTRUCTIONS, prod(tile))
        instructions += self.folds * finish
        # A tile that spills from its cache is fetched again from the next.
        room = target.cpu.l1_bytes if self.walks_down else target.cpu.l2_bytes / 3
        spill = max(1, spills * self.footprint(tile) / room)
        times = (
            self.traffic(tile, tiles) * (1 + 0.1 * log2(spill)) / target.bytes_per_second,
            instructions * tiles / target.instructions_per_second,
        )
        return (max(times) + 0.4 * min(times)) * target.compute_units

    def threads(self, tile: Sizes, work: float) -> tuple[float, float]:
        """How many its kernel would keep busy on average, and how many its work would merit."""
        merited = max(
            1, min(self.target.compute_units, 2 * sqrt(work / self.share / WORTH_THREADS))
        )
        tasks = self.tasks(tile) / self.share
        # Real machines have any number of threads, so several tasks for each even them out.
        return min(max(1, tasks), merited / (1 + (merited - 1) / tasks / 4)), merited

    def _is_looped(self, tile: Sizes) -> bool:
        return not self.is_partial and any(tile[dim] < self.extents[dim] for dim in self.reduced)


def _bounds(stage: Stage, moved: int, cpu: Processor) -> tuple[Sizes, int]:
    """On a tile's sides and footprint. A copy in the caches must keep its crowded rows near."""
    sides, largest = {dim: dim.extent for dim in stage.dims}, _LARGEST_IN_L2S * cpu.l2_bytes
    if stage.is_copy and moved <= cpu.shared_cache:
        if walked := crowded_load(stage, sides):
            sides[walked.direction[0]] = _OPEN_ROWS
        elif crowded_accesses(stage, sides):
            largest = _CROWDED_IN_L1S * cpu.l1_bytes
    return tuple(sides.values()), largest


def _short_padded_row(stage: Stage, leader: Access, lead: Dim | None) -> tuple[int, ...]:
    padded = frozenset[Dim]().union(*(guard.dims for guard in usual_guards(stage)))
    rows = [dim for dim in leader.direction if dim in padded]
    if stage.reduced or stage.ordered or lead is None or rows[:1] == [*leader.direction][:1]:
        return ()
    return tuple(dim.position for dim in rows[:1] if dim.extent <= _SHORT_ROW)


def _lines(access: Access) -> object:
    """Equal for those that fetch the same, as the neighbouring reads of a stencil do."""
    return access.origin.buffer, *access.steps.items(), _piece(access)


def _piece(access: Access) -> object:
    """Its guards, unless they only keep it off an edge."""
    is_most = 2 * access.bytes > size_of(access.dims) * access.element_bytes
    return () if is_most else access.guards


def _repeats(term: Term, lead: Dim | None, stage: Stage) -> float:
    """The share of the points at which a term is computed. The innermost loop hoists the rest."""
    if stage.reduced and not isinstance(term, Reduce) and term.dims.isdisjoint(stage.reduced):
        return 1 / size_of(stage.reduced)
    if lead is None or lead in term.dims or isinstance(term, Reduce):
        return 1
    return min(1, 8 / lead.extent) if term.dims else 0


def _moving(
    access: Access, leader: Access, lead: Dim | None, stage: Stage, cpu: Processor
) -> float:
    """An access's instructions for one point, beyond those of a plain vector load."""
    vectors = access.element_bytes / cpu.vector_bytes
    if lead is None:
        return 2
    if lead in access.gathered:
        return 4
    if crosses(access, leader, stage.dims, cpu):
        return _TRANSPOSE_INSTRUCTIONS * vectors * size_of(access.dims) / stage.size
    if lead not in access.dims:
        return 0
    step = access.steps.get(lead, 0)
    if step > access.element_bytes:
        return 2 if step >= cpu.vector_bytes else _TRANSPOSE_INSTRUCTIONS * vectors
    return vectors * access.is_store


def _at_edges(access: Access, leader: Access, cpu: Processor) -> float:
    """The same, of the boxes that hold either end of a padded row, if lanes run along it."""
    row, lanes = next(iter(leader.direction), None), cpu.vector_bytes // 4
    if row is None or not any(row in guard.dims for guard in access.guards) or _piece(access):
        return 0
    return _EDGE_INSTRUCTIONS * min(-(-row.extent // lanes), _EDGE_VECTORS) / row.extent


def _overhead(access: Access, cpu: Processor, is_in_dram: bool) -> int:
    if not access.is_store:
        return _FAR_LOAD_OVERHEAD if is_in_dram else _LOAD_OVERHEAD
    line = cpu.line_bytes
    has_whole_lines = all(step < line or step % line == 0 for step in access.steps.values())
    return _STREAM_OVERHEAD if is_in_dram and cpu.streams and has_whole_lines else _STORE_OVERHEAD


def _flow(access: Access, loops: Counter[Term], cpu: Processor) -> Flow:
    weight = byte_weight(access.origin.buffer.elements * access.element_bytes, cpu)
    overhead = _overhead(access, cpu, is_in_dram=weight == 1)
    weight *= access.bytes / (size_of(access.dims) * access.element_bytes)
    return Flow(
        steps=tuple((dim.position, step) for dim, step in access.steps.items()),
        dims=tuple(sorted(dim.position for dim in access.dims)),
        element_bytes=access.element_bytes,
        overhead=overhead,
        weight=weight,
        loops=max(1, loops[access.origin]) if isinstance(access.origin, Load) else 1,
    )
