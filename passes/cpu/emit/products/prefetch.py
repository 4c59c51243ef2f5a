"""Fetches what a product is about to need from far away, while it works on what it has.

Otherwise a thread would first wait for memory and then leave it idle. Most of that is the right
operand: each iteration of the micro-kernel's loop asks for one step of its next block, so a few
tiles of rows cover all of it. No address can fault.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from .....dialects.algebra.index import Dim, Index
from .....dialects.algebra.size import hint
from .....dialects.panel import Axis, Blocking
from .....dialects.support.elements import element_bytes
from .....dialects.support.mlir import ir
from .....dialects.support.ops import create
from ....kernel_ir.stage import Store
from ....kernel_ir.terms import Load
from ...schedule.operands import accessed_type
from .ranges import Place

_READ_INTO_L2 = {"rw": 0, "hint": 2, "cache": 1}
_MOST_TILES = 32
"""A block that serves more tiles of rows is worth waiting for, and the cache has better uses."""
_FORESEEN = 1024
"""The processor follows a panel or a row of more elements by itself, if each is read only once."""


def prefetch_next_block(
    load: Load, dims: Sequence[Dim], blocking: Blocking, iteration: Place
) -> None:
    """Its share of that, for one iteration of the micro-kernel's loop."""
    (batch, rows, columns, steps), k = iteration, blocking.block[1]
    height = min(_usual_task(blocking)[Axis.M], dims[Axis.M].at_hints.extent)
    tiles = ceil(height / blocking.tile[0])
    run = max(k * blocking.tile[1], blocking.block[0])
    if tiles > _MOST_TILES or (tiles == 1 and run > _FORESEEN):
        return
    column, first = _next_block(iteration, dims, blocking)
    # The first few tiles of rows number their iterations through. Each takes `count` steps.
    count, iterations = ceil(steps.length / tiles), k // steps.length
    tile = rows.start // blocking.tile[0] % ceil(steps.length / count)
    number = tile * iterations + steps.start % k // steps.length
    for step in range(count):
        later = replace(columns, start=column), replace(steps, start=first + number * count + step)
        prefetch_lines(load, dims, (batch, rows, *later), Axis.N)


def prefetch_next_rows(
    load: Load, dims: Sequence[Dim], blocking: Blocking, iteration: Place
) -> None:
    """Of a left operand that is read in place. Each tile of columns fetches one of them."""
    (batch, rows, columns, steps), (height, width) = iteration, blocking.tile
    row = replace(rows, start=rows.start + height + columns.start // width % height)
    prefetch_lines(load, dims, (batch, row, columns, steps.first), Axis.K)


def prefetch_passing_operand(
    load: Load, dims: Sequence[Dim], blocking: Blocking, place: Place
) -> None:
    """Of a left operand that passes by few columns, as keys and values do. For one tile of rows."""
    (batch, rows, columns, k), (height, _), depth = place, blocking.tile, blocking.block[1]
    if load.operands or load.buffer.pitch or load.buffer.role == "scratch":
        return
    if load.address.slope(dims[Axis.K]) == 1:
        for row in replace(rows, start=rows.start + 2 * height, end=None).parts(1):
            prefetch_lines(load, dims, (batch, row, columns, k), Axis.K)
    elif load.address.slope(dims[Axis.M]) == 1 and depth < hint(dims[Axis.K].extent):
        whole = replace(rows, start=Index.of(0), length=dims[Axis.M].at_hints.extent, end=None)
        share = ceil(depth / ceil(whole.length / height))
        start = k.start + depth + rows.start // height * share
        for step in replace(k, start=start, length=share, end=None).parts(1):
            prefetch_lines(load, dims, (batch, whole, columns, step), Axis.M)


def prefetch_lines(access: Load | Store, dims: Sequence[Dim], place: Place, along: Axis) -> None:
    """Those along one side of a place, from its corner."""
    function, corner = place[0].function, {d: x.start for d, x in zip(dims, place, strict=True)}
    size, i32 = element_bytes(accessed_type(access)), function.builder.i32
    attributes = {name: ir.IntegerAttr.get(i32, value) for name, value in _READ_INTO_L2.items()}
    for part in place[along].unrolled(function.cpu.line_bytes // size):
        address = access.address.substitute(corner | {dims[along]: part.start + part.length - 1})
        pointer = function.builder.advance(function.pointer(access.buffer), address, size)
        create("llvm.intr.prefetch", [pointer], **attributes)


def _usual_task(blocking: Blocking) -> list[int]:
    return [max(hint(size), 1) for size in blocking.task]


def _next_block(place: Place, dims: Sequence[Dim], blocking: Blocking) -> tuple[Index, Index]:
    """The same column of it, and its first step. Tasks follow one another down the rows."""
    _, row, column, step = (each.start for each in place)
    (width, k), (_, height, task) = blocking.block, _usual_task(blocking)
    dims = [dim.at_hints for dim in dims]
    across, down = ceil(task / width), ceil(dims[Axis.K].extent / k)
    number = step // k * across + column % task // width + 1  # Among the task's blocks.
    row_task = row // height + number // (across * down)
    onwards = row_task // ceil(dims[Axis.M].extent / height)  # 1 after these columns' last task.
    start = (column // task + onwards) * task + number % across * width
    return start + column % task % width, number // across % down * k
