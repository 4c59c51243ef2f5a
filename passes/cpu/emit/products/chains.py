"""The tasks of a kernel's products. Each runs the stages of one chain, one after another."""

from collections.abc import Sequence
from math import prod

from .....dialects.algebra.index import Index
from .....dialects.algebra.index_map import delinearize, dims_of
from .....dialects.panel import ACROSS, HAND_OVER, TAKE, Axis, blocking_of, is_chained, is_product
from .....dialects.support.mlir import ir
from .....dialects.support.ops import body_of, name_of, nested_ops
from ...panels.reading import read_wanted
from ..function import KernelFunction
from .between import BetweenEmitter
from .handed import Handed
from .loops import ProductEmitter
from .skipping import live_blocks


def emit_products(function: KernelFunction, kernel: ir.OpView) -> None:
    """Adds the tasks of those of a kernel's stages that are products."""
    chains: list[list[ir.OpView]] = []
    is_open = False
    for stage in filter(is_chained, body_of(kernel)):
        names = set(map(name_of, nested_ops(stage)))
        if not is_open and TAKE not in names:
            chains.append([])
        chains[-1].append(stage)
        is_open = HAND_OVER in names
    for chain in chains:
        _emit_chain(function, chain)


def _emit_chain(function: KernelFunction, stages: Sequence[ir.OpView]) -> None:
    """Each task runs these one after another."""
    handed = Handed(function)
    if not all(map(is_product, stages)):
        return _emit_nest(function, handed, stages)
    emitters = [ProductEmitter(function, stage, handed) for stage in stages]
    counts = emitters[0].task_counts
    # A thread's tasks are neighbours. They share their rows, unless the right operand is large.
    inner = Axis.M if emitters[0].has_far_right_operand else Axis.N
    order = Axis.BATCH, inner.other, inner

    def run(task: Index) -> None:
        numbers = delinearize(task, [counts[axis] for axis in order])
        for emitter in emitters:
            emitter.emit([numbers[order.index(axis)] for axis in sorted(order)])

    function.tasks(prod(counts), run)


def _emit_nest(function: KernelFunction, handed: Handed, stages: Sequence[ir.OpView]) -> None:
    """A chain of first products, the stage between, and last products."""
    place = [*map(is_product, stages)].index(False)
    op, blocking = stages[place], blocking_of(stages[place + 1])
    firsts = [ProductEmitter(function, x, handed, is_nested=True) for x in stages[:place]]
    between, wanted = BetweenEmitter(function, op, handed, blocking), read_wanted(op)
    lasts = [ProductEmitter(function, x, handed, is_nested=True) for x in stages[place + 1 :]]
    across = lasts.pop() if ACROSS in stages[-1].attributes else None
    counts = firsts[0].task_counts

    def run(task: Sequence[Index]) -> None:
        batch, _, rows = firsts[0].ranges(task)
        live = live_blocks(wanted, dims_of(op.space), batch, rows, blocking.block[1])
        for first in firsts:
            first.emit(task, live_rows=live)
        between.emit(batch, rows, live)
        for last in lasts:
            last.emit(task, live_k=live)
        if across:
            across.add_block(task[Axis.BATCH], rows, live)

    def run_all_rows(matrix: Index, product: ProductEmitter) -> None:
        with product.summing(matrix):
            function.repeat(counts[Axis.N], lambda number: run([matrix, Index.of(0), number]))

    if across:
        function.tasks(counts[Axis.BATCH], lambda matrix: run_all_rows(matrix, across))
    else:
        function.tasks(prod(counts), lambda number: run(delinearize(number, counts)))
