"""The loops around the micro-kernel, as `cpu/schedule/blocks.py` draws them.

Every panel becomes a buffer in the thread's scratch memory. A pack or a hand-over is then a store
to it, and the operand a load. The sums pass through scratch memory too, on their way from the
micro-kernel to the epilogue, which keeps the one free of the other's registers.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from .....dialects.algebra.index import Index
from .....dialects.algebra.memory_layout import Factor, MemoryLayout
from .....dialects.algebra.size import ceil_div, hint, is_at_least, is_symbolic
from .....dialects.panel import (
    ACROSS,
    PACK,
    TAKE,
    Axis,
    blocking_of,
    panel_address,
    panel_layout,
)
from .....dialects.support.attributes import from_attribute
from .....dialects.support.mlir import ir
from ....kernel_ir.accesses import accesses_of
from ....kernel_ir.products import Product
from ....kernel_ir.stage import Stage, Store
from ....kernel_ir.terms import Apply, Load, Term, apply, constant, postorder
from ...panels.marks import skewed
from ...panels.reading import read_matrices
from ...schedule.cost import vector_instructions
from ...schedule.matrices import is_scaled
from ...schedule.operands import far_loads, far_results
from ..function import KernelFunction
from .handed import Handed, reload
from .micro_kernel import lanes_at, multiply
from .prefetch import (
    prefetch_lines,
    prefetch_next_block,
    prefetch_next_rows,
    prefetch_passing_operand,
)
from .ranges import LoopRange, Place, where
from .scaled import multiply_scaled
from .skipping import LiveBlocks, every_block

_EPILOGUE_VECTORS = 2
_COSTLY = 20
"""The instructions for a vector of an epilogue with an exponential."""
_STEPS_AHEAD = 16


def _is_in_panels(operand: Term) -> bool:
    return isinstance(operand, Load) and operand.buffer.role == "scratch" and not operand.guards


@dataclass(frozen=True)
class _Pack:
    store: Store
    lanes: tuple[int, ...]
    by_tile: bool
    """Whether it holds only one tile of a task's rows."""


class ProductEmitter:
    """Of one product's stage."""

    def __init__(
        self, function: KernelFunction, op: ir.OpView, handed: Handed, is_nested: bool = False
    ) -> None:
        self._function, self._blocking = function, blocking_of(op)
        self._is_nested, self._goes_across = is_nested, ACROSS in op.attributes
        matrices = read_matrices(op)
        self._dims, self._lanes = matrices.stage.dims, matrices.lanes(function.cpu)
        takes = (x for x in matrices.stage.terms if isinstance(x, Apply) and x.name == TAKE)
        self._taken: dict[Term, Term] = {take: handed.taken(take, self._dims) for take in takes}
        self.task_counts = [
            1 if is_symbolic(size) else ceil_div(extent, size)
            for extent, size in zip(op.space, self._blocking.task, strict=False)
        ]
        self._packs: dict[Axis, dict[Term, _Pack]] = {Axis.M: {}, Axis.N: {}}
        self._far_rights = {
            each.total: far_loads(each.right, Axis.N, self._dims, function.cpu)
            for each in matrices.products
        }
        self.has_far_right_operand = any(self._far_rights.values())
        lefts = postorder(each.left for each in matrices.products) if is_nested else ()
        self._passing = [term for term in lefts if isinstance(term, Load)]
        self._sums: dict[Term, Load] = {}
        self._products = [self._in_panels(product) for product in matrices.products]
        epilogue = matrices.stage.replacing({**self._sums, **self._taken})
        self._far_results = (
            [] if self._blocking.transposes else far_results(matrices.stage, function.cpu)
        )
        self._stores = [*map(handed.anew, epilogue.stores)]

    def _staged(self, value: Term, layout: MemoryLayout) -> Store:
        buffer = self._function.scratch(layout.span, value.type)
        return Store(buffer, panel_address(layout, [*map(Index.of, self._dims)]), value)

    def _in_panels(self, product: Product) -> Product:
        self._sums[product.total] = reload(self._staged(product.total, self._sums_layout()))
        left, right = self._operand(product.left, Axis.M), self._operand(product.right, Axis.N)
        return Product(product.total, left, right)

    def _operand(self, term: Term, across: Axis) -> Term:
        if not isinstance(term, Apply) or term.name != PACK:
            return self._taken.get(term, term)
        attributes, packs = dict(term.attributes), self._packs[across]
        layout = panel_layout(attributes)
        if term not in packs:
            store = self._staged(term.operands[0], layout)
            by_tile = (
                across is Axis.M and layout.padded_shape[across] != self._blocking.task[across]
            )
            packs[term] = _Pack(store, from_attribute(attributes["lanes"]), by_tile)
        return reload(packs[term].store)

    def _sums_layout(self) -> MemoryLayout:
        """A tile's, unless a task must hold them all: to transpose them, or for more of K."""
        (_, rows, columns), (height, width) = self._blocking.task, self._blocking.tile
        if self._blocking.transposes:
            return MemoryLayout.strided((1, rows, columns, 1), (0, skewed(columns), 1, 0))
        is_one_block = is_at_least(self._blocking.block[1], self._dims[Axis.K].extent)
        if is_one_block and not self._goes_across:
            rows, columns = height, width
        down = Factor(rows // height, height * columns), Factor(height, width)
        along = Factor(columns // width, height * width), Factor(width, 1)
        return MemoryLayout(((Factor(1, 0),), down, along, (Factor(1, 0),)))

    def ranges(self, task: Sequence[Index]) -> list[LoopRange]:
        """A task's matrices, rows and columns."""
        return [
            whole if is_symbolic(size) else whole.part(number * size, size, whole.length)
            for number, size, whole in zip(
                task, self._blocking.task, map(self._whole, Axis), strict=False
            )
        ]

    def _whole(self, axis: Axis) -> LoopRange:
        return LoopRange(self._function, Index.of(0), self._dims[axis].extent)

    def emit(
        self,
        task: Sequence[Index],
        live_rows: LiveBlocks | None = None,
        live_k: LiveBlocks | None = None,
    ) -> None:
        """The blocks of `live_k` are its own."""
        blocking, whole = self._blocking, self._whole(Axis.K)
        batches, rows, columns = self.ranges(task)
        live_k = live_k or every_block(whole.length, blocking.block[1])
        for batch in batches.parts(1):
            for k in whole.blocks(blocking.block[1]):
                with where(self._function, *live_k.overlaps(k)):
                    self._block_of_k((batch, rows, columns, k), live_rows, live_k)
            if blocking.transposes:
                self._finish_transposed((batch, rows, columns, whole.first))

    @contextmanager
    def summing(self, matrix: Index) -> Iterator[None]:
        """Of a product that goes across: its sums start from 0, and are finished afterwards."""
        place = *self._all_of(matrix), self._whole(Axis.K).first
        lanes = {Axis.M: 1, Axis.N: self._blocking.tile[1]}
        zeros = [Store(x.buffer, x.address, constant(x.type, 0)) for x in self._sums.values()]
        self._move(zeros, place, lanes)
        yield
        if self._blocking.transposes:
            self._finish_transposed(place)
        else:
            self._move(self._stores, place, lanes)

    def add_block(self, matrix: Index, k: LoopRange, live_rows: LiveBlocks) -> None:
        """To those sums."""
        self._block_of_k((*self._all_of(matrix), k), live_rows, None)

    def _all_of(self, matrix: Index) -> list[LoopRange]:
        return self.ranges([matrix, Index.of(0), Index.of(0)])

    def _block_of_k(
        self, place: Place, live_rows: LiveBlocks | None, live_k: LiveBlocks | None
    ) -> None:
        """Without `live_k`, it neither starts the sums nor finishes them."""
        (batch, rows, columns, k), blocking = place, self._blocking
        self._pack(Axis.M, (batch, rows, columns.first, k), by_tile=False)
        for block in columns.blocks(blocking.block[0]):
            self._pack(Axis.N, (batch, rows.first, block, k), by_tile=False)
            for some_rows in rows.blocks(blocking.tile[0]):
                with where(self._function, *live_rows.overlaps(some_rows) if live_rows else ()):
                    for load in self._passing:
                        prefetch_passing_operand(
                            load, self._dims, blocking, (batch, some_rows, block, k)
                        )
                    self._pack(Axis.M, (batch, some_rows, block.first, k), by_tile=True)
                    for some_columns in block.blocks(blocking.tile[1]):
                        self._tile((batch, some_rows, some_columns, k), live_k)

    def _pack(self, across: Axis, place: Place, by_tile: bool) -> None:
        for pack in self._packs[across].values():
            if pack.by_tile != by_tile:
                continue
            if pack.lanes[Axis.K] > 1:
                self._move([pack.store], place, {x: pack.lanes[x] for x in (across, Axis.K)})
                continue
            # The micro-kernel has prefetched the right operand, but not the left.
            far = far_loads(pack.store.value, Axis.M, self._dims, self._function.cpu)
            for step in place[Axis.K].parts(1):
                for load in far:
                    later = replace(step, start=step.start + _STEPS_AHEAD)
                    prefetch_lines(load, self._dims, (*place[:-1], later), Axis.M)
                self._move(
                    [pack.store], (*place[:-1], step), {Axis.K: 1, across: pack.lanes[across]}
                )

    def _tile(self, place: Place, live: LiveBlocks | None) -> None:
        (batch, rows, columns, k), (height, width) = place, self._blocking.tile
        beyond_k = k.start - live.last * live.size if live else Index.of(-1)
        if live and self._far_results:
            with where(self._function, beyond_k):  # In the last block of K.
                self._prefetch_results(place)
        # Past the end, a panel holds numbers that do no harm, and their sums go nowhere.
        are_panels = all(_is_in_panels(product.right) for product in self._products)
        for some_rows in rows.parts(height):
            padded = columns.padded_parts(width, self._lanes if self._is_nested else width)
            for some_columns in padded if are_panels else columns.parts(width):
                for product in self._products:
                    self._accumulate(product, (batch, some_rows, some_columns, k), live)
        if live and not self._blocking.transposes:
            with where(self._function, beyond_k):
                self._finish((batch, rows, columns, k.first))

    def _finish(self, place: Place) -> None:
        """A costly epilogue waits for its own results, unless several vectors go abreast."""
        stage, cpu = Stage(self._dims, tuple(self._stores)), self._function.cpu
        varying = (term for term in stage.terms if self._dims[Axis.N] in term.dims)
        is_costly = vector_instructions(varying, cpu) > _COSTLY
        outside = (x.address for x in accesses_of(stage) if x.origin.buffer.role != "scratch")
        divided = {dim for x in outside for each in x.divisions() for dim in each.operand.dims}
        rows = 2 if is_costly and self._dims[Axis.M] not in divided else 1
        width = min(self._blocking.tile[1], _EPILOGUE_VECTORS * self._lanes)
        abreast = width if is_costly and self._dims[Axis.N] not in divided else self._lanes
        self._move(self._stores, place, {Axis.M: rows, Axis.N: width}, abreast)

    def _prefetch_results(self, place: Place) -> None:
        batch, rows, columns, k = place
        for row in rows.parts(1):
            for access in self._far_results:
                prefetch_lines(access, self._dims, (batch, row, columns, k), Axis.N)

    def _accumulate(self, product: Product, place: Place, live: LiveBlocks | None) -> None:
        k, total, held = place[Axis.K], product.total, self._sums[product.total]
        is_cut = k.length < hint(self._dims[Axis.K].extent)
        far_rows = far_loads(product.left, Axis.K, self._dims, self._function.cpu)

        def look_ahead(iteration: Place) -> None:
            for load in self._far_rights[total]:
                prefetch_next_block(load, self._dims, self._blocking, iteration)
            for load in far_rows if is_cut else ():
                prefetch_next_rows(load, self._dims, self._blocking, iteration)

        runs = self._blocking.runs
        self._function.free_vector_registers()
        if is_scaled(product.left):
            sums = multiply_scaled(self._dims, product, place, runs, look_ahead)
        else:
            sums = multiply(self._dims, product, place, runs, look_ahead, self._is_nested)

        def store(value: Term) -> None:
            for at, vector in sums:
                lanes = lanes_at(self._dims, at, {total: vector})
                lanes.store(Store(held.buffer, held.address, value))

        addition = "arith.addi" if isinstance(total.type, ir.IntegerType) else "arith.addf"
        if not live:
            return store(apply(addition, held, total))
        # The first block of K starts the sums, and the others add to them.
        since_first = k.start - live.first * live.size
        with where(self._function, since_first * -1):
            store(total)
        if not k.start.is_constant:
            with where(self._function, since_first - 1):
                store(apply(addition, held, total))

    def _finish_transposed(self, place: Place) -> None:
        self._move(self._stores, place, dict.fromkeys((Axis.N, Axis.M), self._lanes))

    def _move(
        self, stores: Sequence[Store], place: Place, lanes: dict[Axis, int], abreast: int = 0
    ) -> None:
        """Does the stores over two dimensions, the outer one first, a box of lanes at a time."""
        (outer, height), (inner, width) = lanes.items()
        for first in place[outer].parts(height):
            for second in place[inner].parts(width):
                for vector in second.unrolled(abreast or self._lanes):
                    box = [{outer: first, inner: vector}.get(axis, place[axis]) for axis in Axis]
                    evaluator = lanes_at(self._dims, box)
                    for store in stores:
                        evaluator.store(store)
