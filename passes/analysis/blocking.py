"""Choosing how a CPU multiplies: the tile in registers, the blocks in cache, and the tasks.

    task    some rows and columns of a few matrices, for one thread
      for each block of the depth:      pack the left factor, if it is packed
        for each block of the columns:  pack the right one; it stays in the second-level cache
          for each tile of rows:        they stay in the first
            for each tile of columns:   the micro-kernel, and after the last depth the epilogue

Either side of a product may take the vectors, and each factor is read in place or packed, whichever
the model prices lower. A sum is never shared among tasks, so no result depends on the threads.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import ceil, lcm, prod

from ...dialects.elements import element_bytes
from ...dialects.mlir import ir
from ...dialects.panel import Axis, Blocking
from ...dialects.processors import Processor
from ...dialects.targets import Target
from .cost import Tiling
from .factors import FactorCosts, Packing, far_loads, far_results, is_wide
from .matrices import Matrices, as_matrices, is_packed_ahead
from .products import contraction_of, without_idle_guards
from .stage import Stage, size_of
from .terms import Load, Term, postorder

CYCLES_PER_SECOND = 3e9
FMAS_PER_CYCLE = _LOADS_PER_CYCLE = 2
_FMA_LATENCY = 4
FAR_BYTES_PER_CYCLE = 32
"""What it costs to fetch a factor again from the last-level cache, part of it being hidden."""
_TILE_CYCLES, _RUN_CYCLES, _STREAM_CYCLES, _TASK_CYCLES, _WAKING_CYCLES = 20, 5, 40, 300, 6000
"""To start a tile, a run in depth, a stream from memory, a task, and the other threads."""
_LEAST_TASK_CYCLES, MOST_TASKS = 12_000, 256

_BROADCAST_WEIGHTS = 1.1
"""Constants are better on the right: they are prefetched, and packed alike for any rows."""
_LEAST_REUSE = 4
_DEPTH_BYTES = 4096
"""Of one row in a block. Deep blocks spare the sums their trips through memory."""
_STREAMS = 8
"""How many rows of a wide matrix are read side by side, where each element is used only once."""
_MOST_ROWS = 8
"""In a tile. Each may need a register for its address."""


@dataclass(frozen=True, kw_only=True)
class ProductTiling(Tiling):
    matrices: Matrices
    blocking: Blocking
    packings: Mapping[Term, Packing]
    """For the factors that are not read in place."""

    @property
    def is_unrivalled(self) -> bool:
        """Whether a plain reduction could not keep up. It can if each element is used once."""
        stage, (_, rows, columns, _) = self.matrices.stage, self.matrices.extents
        weights = (load for load in stage.loads if is_packed_ahead(load, stage.dims))
        return min(rows, columns) >= _LEAST_REUSE or any(weights)


def best_blocking(stage: Stage, target: Target) -> ProductTiling | None:
    """None if the stage is not matrices' products, such as a depthwise convolution's."""
    stage = without_idle_guards(stage)
    contraction = contraction_of(stage)
    if contraction is None or not (contraction.rows or contraction.columns):
        return None
    if any(total.over != stage.reduced or not _has_kernel(total) for total in stage.reductions):
        return None
    if len({total.type for total in stage.reductions}) > 1:
        return None
    lanes_along = {False: contraction.columns, True: contraction.rows}
    models = (
        _Model(as_matrices(stage, contraction, transposed), target)
        for transposed, dims in lanes_along.items()
        if dims
    )
    return min((model.best(stage) for model in models), key=lambda tiling: tiling.seconds)


def _has_kernel(total: Term) -> bool:
    is_integer = isinstance(total.type, ir.IntegerType) and total.type.width >= 8
    return is_integer or isinstance(total.type, ir.F32Type | ir.F64Type)


def panel_width(cpu: Processor, element_bytes: int) -> int:
    """In columns. Six rows of so many vectors, and one step of each factor, fill the registers."""
    return cpu.registers // 8 * cpu.vector_bytes // element_bytes


def _step_cycles(rows: int, vectors: int) -> float:
    return max(rows * vectors / FMAS_PER_CYCLE, (rows + vectors) / _LOADS_PER_CYCLE, _FMA_LATENCY)


def _register_tile(rows: int, columns: int, lanes: int, cpu: Processor) -> tuple[int, int]:
    """With few rows it is wider, to keep enough independent sums."""
    vectors = cpu.registers // 8
    while 2 * vectors * rows <= _FMA_LATENCY * FMAS_PER_CYCLE:
        vectors *= 2
    vectors = min(vectors, 1 << (ceil(columns / lanes) - 1).bit_length())
    spare = 1 if cpu.has_fma else 2
    most = max(1, (cpu.registers - vectors - spare) // vectors)
    return min(rows, most, _MOST_ROWS), vectors * lanes


def _depth_block(matrices: Matrices, most: int) -> tuple[int, int]:
    """Its size, and the run within it. Blocks are about equal, and do not straddle runs."""
    depth, run = matrices.extents[Axis.DEPTH], matrices.run
    if depth <= most:
        return depth, run
    if run == depth:
        size = round_up(ceil(depth / ceil(depth / most)), min(most, 16))
        return size, size
    run = max(part for part in range(1, min(run, most) + 1) if run % part == 0)
    runs = depth // run
    return run * ceil(runs / ceil(runs / (most // run))), run


def block_columns(matrices: Matrices, tile_width: int, depth: int, cpu: Processor) -> int:
    """The most that a block of this depth may have."""
    column_bytes = depth * matrices.element_bytes * len(matrices.products)
    return max(1, cpu.l2_bytes // 2 // column_bytes // tile_width) * tile_width


def round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def _cut(extent: int, size: int) -> list[tuple[int, int]]:
    """The sizes of the parts, each with their number."""
    return [part for part in ((size, extent // size), (extent % size, 1)) if all(part)]


class _Model:
    def __init__(self, matrices: Matrices, target: Target) -> None:
        self._matrices, self._target, self._cpu = matrices, target, target.cpu
        self._batch, self._rows, self._columns, self._depth = matrices.extents
        costs = FactorCosts(matrices, target.cpu)
        self._lanes = costs.lanes
        self._tile = _register_tile(self._rows, self._columns, costs.lanes, target.cpu)
        self._factors = dict.fromkeys(
            side for x in matrices.products for side in ((x.left, Axis.ROW), (x.right, Axis.COLUMN))
        )
        self._wide_loads = Counter(
            axis
            for factor, axis in self._factors
            for load in far_loads(factor, axis, matrices.stage.dims, target.cpu)
            if is_wide(load, matrices.stage.dims)
        )
        self._far_results = len(far_results(matrices.stage, target.cpu))
        self._block_depth, self._run = _depth_block(matrices, self._most_depth())
        self._block_columns = block_columns(matrices, self._tile[1], self._block_depth, target.cpu)
        epilogue, self._turns = min((costs.epilogue(turns), turns) for turns in (False, True))
        results = self._batch * self._rows * self._columns
        self._fixed_cycles = self._micro_kernel_cycles() + epilogue * results
        lefts = postorder(product.left for product in matrices.products)
        if any(is_packed_ahead(term, matrices.stage.dims) for term in lefts):
            self._fixed_cycles *= _BROADCAST_WEIGHTS

        rate = target.bytes_per_second / target.processors / CYCLES_PER_SECOND
        self._fetching_cycles = _bytes_moved(matrices.stage) / rate
        self._in_place: dict[tuple[Term, Axis], float] = {}
        self._packings: dict[Term, Packing] = {}
        self._footprints = {factor: _bytes_read([factor]) for factor, _ in self._factors}
        for factor, axis in self._factors:
            other = (
                self._columns / self._tile[1] if axis is Axis.ROW else self._rows / self._tile[0]
            )
            self._in_place[factor, axis] = ceil(other) * costs.in_place(factor, axis, other > 1)
            self._packings[factor] = costs.packing(factor, axis, self._tile[axis - 1], self._run)

    def best(self, stage: Stage) -> ProductTiling:
        plans = ((self._plan(task), task) for task in dict.fromkeys(self._tasks()))
        (cycles, packed), task = min(plans, key=lambda plan: plan[0][0])
        block = min(task[2], self._block_columns), self._block_depth
        return ProductTiling(
            dict.fromkeys(stage.dims, 1),
            threads=1,
            seconds=cycles / CYCLES_PER_SECOND,
            matrices=self._matrices,
            blocking=Blocking(task, block, self._tile, self._run, self._turns),
            packings={factor: self._packings[factor] for factor in packed},
        )

    def _most_depth(self) -> int:
        """Wide matrices are best read in long runs, so in shallow blocks, unless rows are many."""
        if not self._wide_loads[Axis.COLUMN]:
            return _DEPTH_BYTES // self._matrices.element_bytes
        if self._rows <= self._tile[0]:
            return _STREAMS
        return max(32, min(256, _STREAMS << (self._rows.bit_length() - 1) // 2))

    def _micro_kernel_cycles(self) -> float:
        blocks, runs = (ceil(self._depth / size) for size in (self._block_depth, self._run))
        starts = blocks * _TILE_CYCLES + (runs - blocks) * _RUN_CYCLES
        cycles = sum(
            count * across * (self._depth * step + starts)
            for rows, count in _cut(self._rows, self._tile[0])
            for columns, across in _cut(self._columns, self._tile[1])
            for step in [_step_cycles(rows, ceil(columns / self._lanes))]
        )
        return self._batch * len(self._matrices.products) * cycles

    def _tasks(self) -> Iterator[tuple[int, int, int]]:
        work = max(self._fixed_cycles, self._fetching_cycles)
        most = min(MOST_TASKS, max(1, int(work / _LEAST_TASK_CYCLES)))
        for power in range(most.bit_length()):
            matrices = ceil(self._batch / (1 << power))
            rest = (((1 << power) - 1) // self._batch).bit_length()
            for cuts in range(rest + 1):
                yield matrices, *self._task_of(1 << cuts, 1 << rest - cuts)

    def _task_of(self, row_parts: int, column_parts: int) -> tuple[int, int]:
        columns = round_up(ceil(self._columns / column_parts), self._tile[1])
        if self._block_columns < columns < self._columns:
            columns = round_up(columns, self._block_columns)
        rows = ceil(self._rows / row_parts)
        if self._turns or self._block_depth < self._depth:  # All of its sums are held.
            rows = min(rows, ceil(self._cpu.l2_bytes / columns / self._matrices.element_bytes))
        unit = lcm(self._tile[0], self._lanes if self._turns else 1)
        return min(round_up(rows, unit), round_up(self._rows, self._tile[0])), columns

    def _plan(self, task: tuple[int, int, int]) -> tuple[float, list[Term]]:
        """The cycles on the whole machine, and the factors that are packed."""
        extents, size = self._matrices.extents, self._matrices.element_bytes
        counts = [ceil(extent / part) for extent, part in zip(extents, task, strict=False)]
        cycles, packed = self._fixed_cycles + prod(counts) * _TASK_CYCLES, []
        blocks = ceil(self._columns / min(task[2], self._block_columns))
        # The left factor's streams are not prefetched, and cost more.
        streams = (
            self._wide_loads[Axis.COLUMN] * blocks + 4 * self._wide_loads[Axis.ROW] * counts[2]
        )
        streams *= counts[Axis.ROW] * self._depth
        streams += self._far_results * self._rows * (blocks - 1)
        cycles += self._batch * streams * _STREAM_CYCLES
        for (factor, axis), in_place in self._in_place.items():
            repeats = counts[Axis.COLUMN if axis is Axis.ROW else Axis.ROW]
            packing, fetches = repeats * self._packings[factor].cycles, repeats
            fits = axis is Axis.COLUMN or task[1] * self._block_depth * size <= self._cpu.l2_bytes
            if is_packed := fits and packing < in_place:
                packed.append(factor)
            elif axis is Axis.ROW:
                fetches = blocks
            elements = self._batch * extents[axis] * self._depth
            cycles += elements * (packing if is_packed else in_place)
            footprint = self._footprints[factor]
            # A thread's next task has the same columns, or else all the columns fit in its cache.
            part = counts[axis] if axis is Axis.COLUMN or blocks > counts[Axis.COLUMN] else 1
            is_near = footprint / counts[Axis.BATCH] / part <= self._cpu.l2_bytes / 2
            cycles += footprint * (fetches - 1) / FAR_BYTES_PER_CYCLE / (4 if is_near else 1)
        cycles = max(cycles, self._fetching_cycles) + min(cycles, self._fetching_cycles) / 2
        share = prod(min(1, part / extent) for extent, part in zip(extents, task, strict=False))
        return parallel_cycles(cycles * share, prod(counts), self._target), packed


def _bytes_read(terms: Iterable[Term]) -> int:
    loads = (term for term in postorder(terms) if isinstance(term, Load))
    sizes = {
        x.buffer: min(x.buffer.elements, size_of(x.dims)) * element_bytes(x.type) for x in loads
    }
    return sum(sizes.values())


def _bytes_moved(stage: Stage) -> int:
    written = (size_of(s.address.dims) * element_bytes(s.value.type) for s in stage.stores)
    return sum(written) + _bytes_read(stage.loads)


def parallel_cycles(task_cycles: float, tasks: int, target: Target) -> float:
    """The threads are not known yet, so tasks should share out well among two as well as many."""
    many = target.processors
    turns = sum((ceil(tasks / threads) + 0.25) * threads / many for threads in (2, many)) / 2
    return task_cycles * turns + _WAKING_CYCLES if tasks > 1 else task_cycles
