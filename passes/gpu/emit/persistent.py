"""A kernel whose blocks stay on their SMs and take tile after tile, fed by a producer.

Such a block has one more warpgroup, which gives most of its registers to the others. One of its
threads copies the operands of each stage that has a ring. It runs ahead as far as the ring allows,
into the next tile while the consumers store this one.

Block b of G takes tiles b, b + G and so on, counting through all stages. So any grid is right, and
the runtime shortens it for a GPU with fewer SMs.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import gcd

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import delinearize
from ....dialects.algebra.size import (
    Size,
    ceil_div,
    is_at_least,
    is_symbolic,
    known_divisor,
    limits,
    smallest,
)
from ....dialects.algebra.symbols import Constraint
from ....dialects.support.mlir import ir
from ....dialects.support.ops import body_of, create, name_of, nested_ops
from ....dialects.support.sizes import current_symbols
from ....dialects.targets import SM_CONSUMERS, SM_REGISTERS, WARP_SIZE, WARPGROUP_SIZE, Target
from ....dialects.tile import counted_loops
from .block import shared_memory
from .parameters import Parameters
from .products.inline_ptx import fence_async_proxy, inline_ptx
from .products.main_loop import ProductStageEmitter
from .products.operands import Operand
from .products.ring import Ring
from .thread_builder import ThreadBuilder

_PRODUCER_REGISTERS, _REGISTER_UNIT = 40, 8
_MOST_TILES = (1 << 31) - (1 << 16)
"""So that a grid's step past the last stays in 32 bits."""
_BAND = 8
"""Rows of tiles that are taken together, so that a wave's operands stay in the L2 cache."""
_WITH_PRODUCER, _AMONG_CONSUMERS = range(2)
"""The numbers of two barriers."""


def resident_blocks(kernel: ir.OpView, target: Target) -> int:
    """Of one SM, whose registers they divide among them."""
    threads = kernel.threads.value
    by_memory = target.resident_blocks(threads, threads, kernel.shared_bytes.value)
    return max(1, min(SM_CONSUMERS // threads, by_memory))


def persistent_grid(kernel: ir.OpView, target: Target) -> Size:
    """The fewest blocks that take no more rounds than a full GPU would."""
    tiles = sum(stage.blocks for stage in body_of(kernel))
    most = resident_blocks(kernel, target) * target.compute_units
    if not is_symbolic(tiles):
        return ceil_div(tiles, max(1, ceil_div(tiles, most)))
    limit = Constraint(_MOST_TILES - tiles, "a launch has fewer than 2**31 tiles")
    if not is_at_least(limit.size, 0) and limit not in current_symbols().constraints:
        current_symbols().constraints.append(limit)
    return smallest(tiles, most)


class PersistentBlock:
    def __init__(
        self,
        builder: ThreadBuilder,
        kernel: ir.OpView,
        parameters: Parameters,
        ids: Sequence[ir.Value],
    ) -> None:
        """`ids` are the block's number, the thread's, and the size of the grid."""
        self._builder, self._parameters = builder, parameters
        self._stages, self._consumers = list(body_of(kernel)), kernel.threads.value
        self._block, self._thread, self._grid = ids

    def emit(self) -> None:
        builder = self._builder
        is_consumer = builder.compare("ult", self._thread, self._consumers)
        builder.branch(is_consumer, self._consume, self._produce)
        for op in list(nested_ops(ir.InsertionPoint.current.block.owner)):
            if name_of(op) == "gpu.barrier":  # The stages know of no producer.
                with ir.InsertionPoint(op):
                    _barrier(_AMONG_CONSUMERS, self._consumers)
                op.erase()

    def _consume(self) -> list[ir.Value]:
        builder, groups = self._builder, self._consumers // WARPGROUP_SIZE
        blocks, first = SM_CONSUMERS // self._consumers, self._block
        at_entry = SM_REGISTERS // (blocks * (groups + 1) * WARPGROUP_SIZE)
        spare = (at_entry - at_entry % _REGISTER_UNIT - _PRODUCER_REGISTERS) // groups
        registers = at_entry - at_entry % _REGISTER_UNIT + spare
        inline_ptx(builder, f"setmaxnreg.inc.sync.aligned.u32 {registers};")
        is_first_thread = builder.compare("eq", self._thread, 0)
        for stage in self._stages:
            emitter = self._emitter(stage)
            builder.variables[emitter.indexing.thread] = self._thread
            if ring := emitter.ring:
                self._only(is_first_thread, partial(ring.make_barriers, self._consumers))
                if stage != self._stages[0]:
                    fence_async_proxy(builder)  # TMA is about to overwrite what threads wrote.
                _barrier(_WITH_PRODUCER, self._consumers + WARP_SIZE)
            first = self._each_tile(emitter, first, partial(_consume_tile, emitter))
            if ring and stage != self._stages[-1]:
                _barrier(_WITH_PRODUCER, self._consumers + WARP_SIZE)
                self._only(is_first_thread, ring.end_barriers)
                create("gpu.barrier")
        return []

    def _produce(self) -> list[ir.Value]:
        builder, lane = self._builder, self._builder.arith("subi", self._thread, self._consumers)
        inline_ptx(builder, f"setmaxnreg.dec.sync.aligned.u32 {_PRODUCER_REGISTERS};")

        def in_first_warp() -> None:
            first = self._block
            for stage in self._stages:
                emitter = self._emitter(stage)
                if emitter.ring:
                    _barrier(_WITH_PRODUCER, self._consumers + WARP_SIZE)
                    tiles = partial(
                        self._each_tile, emitter, first, partial(_produce_tile, emitter)
                    )
                    self._only(builder.compare("eq", lane, 0), tiles)
                    if stage != self._stages[-1]:
                        _barrier(_WITH_PRODUCER, self._consumers + WARP_SIZE)
                first = self._rounds(stage, first)[1]

        self._only(builder.compare("ult", lane, WARP_SIZE), in_first_warp)
        return []

    def _emitter(self, stage: ir.OpView) -> ProductStageEmitter:
        self._builder.start_here()
        emitter = ProductStageEmitter(self._builder, stage, self._consumers, self._parameters)
        emitter.ring = Ring(self._builder, stage) if "ring" in stage.attributes else None
        return emitter

    def _only(self, condition: ir.Value, work: Callable[[], object]) -> None:
        def body() -> list[ir.Value]:
            work()
            return []

        self._builder.branch(condition, body, list)

    def _rounds(self, stage: ir.OpView, first: ir.Value) -> tuple[ir.Value, ir.Value]:
        """How many of a stage's tiles the block takes, and its first in the next stage."""
        arith, grid = self._builder.arith, self._grid
        tiles = self._builder.constant(stage.blocks, grid.type)
        rounds = arith(
            "divui", arith("addi", arith("subi", tiles, first), arith("subi", grid, 1)), grid
        )
        return rounds, arith("subi", arith("addi", first, arith("muli", rounds, grid)), tiles)

    def _each_tile(
        self, emitter: ProductStageEmitter, first: ir.Value, work: Callable[[], None]
    ) -> ir.Value:
        """Returns the block's first tile in the next stage."""
        builder, ring = self._builder, emitter.ring
        rounds, following = self._rounds(emitter.stage, first)
        round, number = (
            Dim(n, min(limits(emitter.stage.blocks)[1], _MOST_TILES)) for n in (-4, -1)
        )

        def one(position: list[ir.Value]) -> list[ir.Value]:
            passed = builder.arith("muli", builder.variables[round], self._grid)
            builder.variables[number] = builder.arith("addi", first, passed)
            tile = _in_bands(Index.of(number), emitter.block_counters, bool(ring))
            builder.variables |= {counter: builder.index(at) for counter, at in tile.items()}
            if ring:
                ring.position = position
            work()
            return ring.position if ring else []

        builder.loop(round, [builder.zero(rounds.type), rounds], ring.position if ring else [], one)
        return following


def _consume_tile(emitter: ProductStageEmitter) -> None:
    emitter.emit()
    emitter.block.release()


def _produce_tile(emitter: ProductStageEmitter) -> None:
    ring, shared = emitter.ring, shared_memory(emitter.builder)
    assert ring

    def step(operands: list[Operand], now: Index, _: list[ir.Value]) -> list[ir.Value]:
        ring.fill([box for each in operands for box in each.box_copies(shared, now, ring.slot)])
        return []

    for loop in counted_loops(emitter.stage):
        operands = [Operand(emitter, op) for op in body_of(loop) if name_of(op) == "tile.stage"]
        ring.steps(loop, [], partial(step, operands))


def _in_bands(number: Index, counters: Sequence[Dim], is_product: bool) -> dict[Dim, Index]:
    """A tile's number along each dimension. Those of a product go down a band, and then across."""
    counts = [counter.extent for counter in counters]
    if not is_product or [counter.position for counter in counters[-2:]] != [1, 2]:
        return dict(zip(counters, delinearize(number, counts), strict=True))
    band = gcd(known_divisor(counts[-2]), _BAND)
    *others, bands, column, row = delinearize(
        number, [*counts[:-2], counts[-2] // band, counts[-1], band]
    )
    return dict(zip(counters, [*others, bands * band + row, column], strict=True))


def _barrier(number: int, threads: int) -> None:
    i32 = ir.IntegerType.get_signless(32)
    operands = [
        create("arith.constant", (), [i32], value=ir.IntegerAttr.get(i32, n)).result
        for n in (number, threads)
    ]
    create("nvvm.barrier", operands, operandSegmentSizes=ir.DenseI32ArrayAttr.get([1, 1]))
