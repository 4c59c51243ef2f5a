"""Choosing how a CPU multiplies: which side takes the vectors, what is packed, and the tasks.

Each operand is read in place or packed. Packing costs once for each task that needs the operand, so
a prologue is priced as often as it would be recomputed. A stage's sums are never shared among
tasks, so no result depends on the threads. The figures rank plans, and are no timings.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from math import ceil, lcm, prod
from typing import NamedTuple

from ....dialects.panel import Axis, Blocking
from ....dialects.support.elements import element_bytes
from ....dialects.support.mlir import ir
from ....dialects.targets import Target
from ...kernel_ir.products import contraction_of, without_idle_guards
from ...kernel_ir.stage import Stage, Store, size_of
from ...kernel_ir.terms import Load, Term, postorder
from ...schedule.tiling import Tiling
from .blocks import FMA_LATENCY, FMAS_PER_CYCLE, block_columns, block_k, register_tile, round_up
from .cost import byte_weight
from .dots import dot_for, in_words, with_word_loads
from .matrices import Matrices, as_matrices, is_packed_ahead
from .operands import OperandCosts, Packing, accessed_type, far_loads, far_results, is_wide
from .scaled import in_scaled_words

CYCLES_PER_SECOND = 3e9
FAR_BYTES_PER_CYCLE = 32
"""What it costs to fetch an operand again from the last-level cache, part of it being hidden."""
MOST_TASKS = 256

_LOADS_PER_CYCLE = 2
_TILE_CYCLES, _RUN_CYCLES, _STREAM_CYCLES, _TASK_CYCLES, _WAKING_CYCLES = 20, 2, 40, 300, 6000
"""To start a tile, a run along K, a stream from memory, a task, and the other threads."""
_BARE_STREAM_BYTES = 1024
"""What could be read while a stream starts, if there is no other tile to prefetch it in."""
_LEAST_TASK_CYCLES = 12_000
_BROADCAST_WEIGHTS = 1.1
"""Constants are better on the right: they are prefetched, and packed alike for any rows."""
_LEAST_SIDE = 48
"""Of a task along a symbolic axis. Many thinner ones would each fetch the other operand."""
_LEAST_REUSE = 4
"""With so many rows and columns, a plain reduction is not even priced."""

_Task = tuple[int, int, int]
"""Its matrices, rows and columns."""


@dataclass(frozen=True, kw_only=True)
class CpuProductTiling(Tiling):
    matrices: Matrices
    blocking: Blocking
    packings: Mapping[Term, Packing]
    """For the operands that are not read in place."""

    @property
    def has_weights(self) -> bool:
        """Whether an operand is a constant, which is packed at compile time."""
        stage = self.matrices.stage
        return any(is_packed_ahead(load, stage.dims) for load in stage.loads)

    @property
    def is_clear_winner(self) -> bool:
        """Whether a plain reduction could not keep up. It can if each element is used once."""
        _, rows, columns, _ = self.matrices.at_hints.extents
        return min(rows, columns) >= _LEAST_REUSE or self.has_weights


def best_blocking(stage: Stage, target: Target) -> CpuProductTiling | None:
    """None unless the stage is products of matrices, of one K and a type that has vectors."""
    stage = without_idle_guards(stage)
    contraction = contraction_of(stage)
    if contraction is None or not (contraction.m or contraction.n):
        return None
    kinds = {(total.type, total.over) for total in stage.reductions}
    if len(kinds) > 1 or not _has_vectors(stage.reductions[0].type):
        return None
    lanes_along = {False: contraction.n, True: contraction.m}
    dot, models = dot_for(stage, target.cpu), []
    for transposed in (way for way, dims in lanes_along.items() if dims):
        matrices = as_matrices(stage, contraction, transposed, dot.steps if dot else 1)
        words = in_words(matrices, dot) if dot else in_scaled_words(matrices, target.cpu)
        models.append(ProductModel(words or matrices, target))
    return min((model.best(stage) for model in models), key=lambda tiling: tiling.seconds)


def _as_priced(matrices: Matrices) -> Matrices:
    return with_word_loads(matrices).at_hints


def _priced_operands(matrices: Matrices) -> dict[Term, Term]:
    """What the model sees of each. It is found alone, since the hints may make two products one."""
    priced: dict[Term, Term] = {}
    for product in matrices.products:
        [seen] = _as_priced(matrices.only(product)).products
        priced |= {product.left: seen.left, product.right: seen.right}
    return priced


def _has_vectors(type: ir.Type) -> bool:
    is_integer = isinstance(type, ir.IntegerType) and type.width >= 8
    return is_integer or isinstance(type, ir.F32Type | ir.F64Type)


def parallel_cycles(task_cycles: float, tasks: int, target: Target) -> float:
    """The threads are not known yet, so tasks should share out well among two as well as many."""
    if tasks == 1:
        return task_cycles
    many = target.compute_units
    rounds = sum((ceil(tasks / threads) + 0.25) * threads / many for threads in (2, many)) / 2
    return (task_cycles + _TASK_CYCLES) * rounds + _WAKING_CYCLES


class _Operand(NamedTuple):
    term: Term
    axis: Axis
    in_place: float
    """The cycles for each element, over all its uses."""
    packing: Packing
    bytes: int
    wide_loads: int


class _Plan(NamedTuple):
    cycles: float
    """On the whole machine."""
    task: _Task
    packed: list[_Operand]


class ProductModel:
    """Of one choice of rows and columns."""

    def __init__(self, matrices: Matrices, target: Target, deepest: int | None = None) -> None:
        self._exact, self._priced = matrices, _priced_operands(matrices)
        matrices = _as_priced(matrices)
        self._matrices, self._target, self._cpu = matrices, target, target.cpu
        self._batch, self._rows, self._columns, self._k = matrices.extents
        self.tile, costs = register_tile(matrices, self._cpu), OperandCosts(matrices, self._cpu)
        sides = (((x.left, Axis.M), (x.right, Axis.N)) for x in matrices.products)
        distinct = dict.fromkeys(side for both in sides for side in both)
        wide = {axis for term, axis in distinct if self._wide_loads(term, axis)}
        self._block_k, self._runs = block_k(matrices, self.tile[0], wide, deepest)
        self.block_columns = block_columns(matrices, self.tile[1], self._block_k, self._cpu)
        self._operands = [self._operand(*side, costs) for side in distinct]
        self._far_results = len(far_results(matrices.stage, self._cpu))

        epilogue, self._transposes = min((costs.epilogue(way), way) for way in (False, True))
        self._computing = self._micro_kernel_cycles() + epilogue * prod(matrices.extents[:-1])
        self._fetching, rate = traffic_cycles(matrices.stage, target), _bytes_per_cycle(target)
        self._stream_cycles = (
            _STREAM_CYCLES if self._rows > self.tile[0] else _BARE_STREAM_BYTES / rate
        )

    def best(self, stage: Stage) -> CpuProductTiling:
        """The candidates differ in their tasks alone, and by a factor of two or more."""
        tasks = list(dict.fromkeys(self._tasks()))
        plans = map(self._plan, [*filter(self._suits_few_rows, tasks)] or tasks)
        best, *others = sorted(plans, key=lambda plan: plan.cycles)
        runners_up: list[_Plan] = []
        for axis in Axis.N, Axis.M:
            unlike = (p for p in others if not 0.6 < p.task[axis] / best.task[axis] < 1.7)
            runners_up += islice((plan for plan in unlike if plan not in runners_up), 1)
        tilings = tuple(self._tiling(stage, plan) for plan in runners_up)
        return replace(self._tiling(stage, best), runners_up=tilings)

    def with_columns(self, columns: int) -> CpuProductTiling:
        """For tasks that take so many columns of one matrix, and all its rows."""
        unit = lcm(self.tile[0], self._matrices.lanes(self._cpu) if self._transposes else 1)
        plan = self._plan((1, round_up(self._rows, unit), columns))
        tiling = self._tiling(self._exact.stage, plan)
        task = 1, round_up(self._exact.extents[Axis.M], unit), columns
        return replace(tiling, blocking=replace(tiling.blocking, task=task))

    def _tiling(self, stage: Stage, plan: _Plan) -> CpuProductTiling:
        block = min(plan.task[Axis.N], self.block_columns), self._block_k
        packings = {operand.term: operand.packing for operand in plan.packed}
        return CpuProductTiling(
            dict.fromkeys(stage.dims, 1),
            threads=1,
            seconds=plan.cycles / CYCLES_PER_SECOND,
            matrices=self._exact,
            blocking=Blocking(plan.task, block, self.tile, self._runs, self._transposes),
            packings={own: packings[x] for own, x in self._priced.items() if x in packings},
        )

    def _wide_loads(self, term: Term, axis: Axis) -> int:
        dims = self._matrices.stage.dims
        return sum(is_wide(load, dims) for load in far_loads(term, axis, dims, self._cpu))

    def _operand(self, term: Term, axis: Axis, costs: OperandCosts) -> _Operand:
        uses = ceil(self._matrices.extents[axis.other] / self.tile[axis.other - 1])
        return _Operand(
            term,
            axis,
            in_place=uses * costs.in_place(term, axis, is_reread=uses > 1),
            packing=costs.packing(term, axis, self.tile[axis - 1], self._runs[0]),
            bytes=sum(_footprints(x for x in postorder([term]) if isinstance(x, Load))),
            wide_loads=self._wide_loads(term, axis),
        )

    def _micro_kernel_cycles(self) -> float:
        matrices, lanes = self._matrices, self._matrices.lanes(self._cpu)
        blocks, runs = (ceil(self._k / size) for size in (self._block_k, self._runs[0]))
        starts = blocks * _TILE_CYCLES + (runs - blocks) * _RUN_CYCLES
        cycles = sum(
            down * across * (self._k * _step_cycles(rows, ceil(columns / lanes)) + starts)
            for rows, down in _cut(self._rows, self.tile[0])
            for columns, across in _cut(self._columns, self.tile[1])
        )
        lefts = postorder(product.left for product in matrices.products)
        if any(is_packed_ahead(term, matrices.stage.dims) for term in lefts):
            cycles *= _BROADCAST_WEIGHTS
        return self._batch * len(matrices.products) * cycles

    def _tasks(self) -> Iterator[_Task]:
        """The batch is cut first, which repeats nothing."""
        merited = int(max(self._computing, self._fetching) / _LEAST_TASK_CYCLES)
        if Axis.M in self._matrices.hinted:
            # Some candidates must cut the columns, however little work the hint stands for.
            merited = max(merited, self._target.compute_units * self._batch)
        for power in range(min(MOST_TASKS, max(1, merited)).bit_length()):
            wanted = 2**power
            matrices = ceil(self._batch / wanted)
            halvings = (ceil(wanted / self._batch) - 1).bit_length()  # Of each matrix.
            for of_rows in range(halvings + 1):
                columns = self._task_columns(ceil(self._columns / 2 ** (halvings - of_rows)))
                rows = ceil(self._rows / 2**of_rows)
                yield matrices, self._task_rows(rows, columns), columns
                if rows > self._packable_rows:
                    yield matrices, self._task_rows(self._packable_rows // 2, columns), columns

    def _suits_few_rows(self, task: _Task) -> bool:
        """A call may bring one task's rows, and then only the columns are there to share out."""
        if Axis.M not in self._matrices.hinted or Axis.N in self._matrices.hinted:
            return True
        wanted = min(self._target.compute_units, self._columns // _LEAST_SIDE)
        return ceil(self._batch / task[Axis.BATCH]) * ceil(self._columns / task[Axis.N]) >= wanted

    @property
    def _packable_rows(self) -> int:
        return self._cpu.l2_bytes // self._block_k // self._matrices.element_bytes

    def _task_columns(self, wanted: int) -> int:
        is_hinted = Axis.N in self._matrices.hinted
        columns = round_up(max(wanted, _LEAST_SIDE * is_hinted), self.tile[1])
        is_blocked = self.block_columns < columns and (is_hinted or columns < self._columns)
        return round_up(columns, self.block_columns) if is_blocked else columns

    def _task_rows(self, wanted: int, columns: int) -> int:
        hinted = self._matrices.hinted
        wanted = max(wanted, _LEAST_SIDE * (Axis.M in hinted))
        if self._transposes or self._block_k < self._k or Axis.K in hinted:  # All sums are held.
            wanted = min(wanted, ceil(self._cpu.l2_bytes / columns / self._matrices.element_bytes))
        unit = lcm(self.tile[0], self._matrices.lanes(self._cpu) if self._transposes else 1)
        rows = round_up(wanted, unit)
        return rows if Axis.M in hinted else min(rows, round_up(self._rows, self.tile[0]))

    def _plan(self, task: _Task) -> _Plan:
        extents = self._matrices.extents
        counts = [ceil(extent / part) for extent, part in zip(extents, task, strict=False)]
        blocks = ceil(self._columns / min(task[Axis.N], self.block_columns))
        streams = self._far_results * self._batch * self._rows * (blocks - 1)
        cycles, packed = self._computing + streams * _STREAM_CYCLES, []
        for operand in self._operands:
            packing = counts[operand.axis.other] * operand.packing.cycles
            by_tile = operand.packing.along_k > 1 and task[Axis.N] <= self.block_columns
            fits = operand.axis is Axis.N or by_tile or task[Axis.M] <= self._packable_rows
            if is_packed := fits and packing < operand.in_place:
                packed.append(operand)
            elements = self._batch * extents[operand.axis] * self._k
            cycles += elements * (packing if is_packed else operand.in_place)
            cycles += self._refetching(operand, is_packed, counts, blocks)
        # The micro-kernel fetches ahead, but not for a left operand that is packed all at once.
        waits = any(operand.axis is Axis.M and operand.wide_loads for operand in packed)
        cycles = max(cycles, self._fetching) + min(cycles, self._fetching) * (1 if waits else 0.5)
        share = prod(min(1, part / extent) for extent, part in zip(extents, task, strict=False))
        return _Plan(parallel_cycles(cycles * share, prod(counts), self._target), task, packed)

    def _refetching(
        self, operand: _Operand, is_packed: bool, counts: list[int], blocks: int
    ) -> float:
        """The cycles that go to reading an operand more than once, or in short runs."""
        matrices, down, across = counts
        if operand.axis is Axis.N:  # A thread's next task has the same columns.
            fetches, held, streams = down, operand.bytes / across, down * blocks
        else:  # Its streams are not prefetched, and count for more.
            fetches, streams = across if is_packed else blocks, 4 * down * across
            held = operand.bytes / (down if blocks > across else 1)
        rate = FAR_BYTES_PER_CYCLE * (4 if held / matrices <= self._cpu.l2_bytes / 2 else 1)
        streams *= operand.wide_loads * self._batch * self._k
        return operand.bytes * (fetches - 1) / rate + streams * self._stream_cycles


def _step_cycles(rows: int, vectors: int) -> float:
    return max(rows * vectors / FMAS_PER_CYCLE, (rows + vectors) / _LOADS_PER_CYCLE, FMA_LATENCY)


def _cut(extent: int, size: int) -> list[tuple[int, int]]:
    """The sizes of the parts, each with their number."""
    return [part for part in ((size, extent // size), (extent % size, 1)) if all(part)]


def _footprints(accesses: Iterable[Load | Store]) -> Iterable[int]:
    """In bytes, for each buffer."""
    sizes: dict[object, int] = {}
    for access in accesses:
        size, buffer = element_bytes(accessed_type(access)), access.buffer
        reached = sizes.get(buffer, 0) + size * size_of(access.address.dims)
        sizes[buffer] = min(reached, size * buffer.elements)
    return sizes.values()


def traffic_cycles(stage: Stage, target: Target) -> float:
    """What one core takes to fetch and store its buffers."""
    sizes = _footprints([*stage.loads, *stage.stores])
    return sum(size * byte_weight(size, target.cpu) for size in sizes) / _bytes_per_cycle(target)


def _bytes_per_cycle(target: Target) -> float:
    return target.bytes_per_second / target.compute_units / CYCLES_PER_SECOND
