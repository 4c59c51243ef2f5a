"""Fetches the next block of a large right factor while the micro-kernel works on this one.

Otherwise a thread would first wait for memory and then leave it idle. Each turn of the
micro-kernel's loop asks for one step of the next block, so a few tiles of rows cover all of it.
"""

from collections.abc import Sequence
from math import ceil

from ...dialects.index import Dim, Index
from ...dialects.mlir import ir
from ...dialects.ops import create
from ...dialects.panel import Axis, Blocking
from ..analysis.factors import element_of
from ..analysis.stage import Store
from ..analysis.terms import Load
from ..codegen.memory import Memory
from .spans import Place, Span

_READ_INTO_L2 = {"rw": 0, "hint": 2, "cache": 1}


def prefetch(load: Load, dims: Sequence[Dim], blocking: Blocking, place: Place) -> None:
    """The depth of `place` is one turn of the loop."""
    (batch, rows, columns, steps), function = place, place[0].function
    tiles = ceil(min(blocking.task[Axis.ROW], dims[Axis.ROW].extent) / blocking.tile[0])
    if tiles < 2:  # It only streams, which the processor foresees.
        return
    column, depth = _next_block(place, dims, blocking)
    turns, count = blocking.block[1] // steps.length, ceil(steps.length / tiles)
    turn = rows.start // blocking.tile[0] % ceil(steps.length / count) * turns
    turn += steps.start % blocking.block[1] // steps.length
    for step in range(count):
        later = (
            Span(function, column, columns.length),
            Span(function, depth + turn * count + step, 1),
        )
        prefetch_row(load, dims, (batch, rows, *later))


def prefetch_row(access: Load | Store, dims: Sequence[Dim], place: Place) -> None:
    """The lines of a place's first row. No address can fault."""
    (batch, rows, columns, depth), function = place, place[0].function
    memory, i32 = Memory(function.builder, element_of(access)), function.builder.i32
    attributes = {name: ir.IntegerAttr.get(i32, value) for name, value in _READ_INTO_L2.items()}
    for part in columns.unrolled(function.cpu.line_bytes // memory.size):
        point = batch.start, rows.start, part.start + (part.length - 1), depth.start
        address = access.address.substitute(dict(zip(dims, point, strict=True)))
        pointer = memory.advance(function.pointer(access.buffer), address)
        create("llvm.intr.prefetch", [pointer], **attributes)


def _next_block(place: Place, dims: Sequence[Dim], blocking: Blocking) -> tuple[Index, Index]:
    """The same column of it, and its first step. Tasks follow one another down the rows."""
    _, row, column, step = (span.start for span in place)
    (width, depth), (_, height, task) = blocking.block, blocking.task
    across, down = ceil(task / width), ceil(dims[Axis.DEPTH].extent / depth)
    number = step // depth * across + column % task // width + 1
    onwards = (row // height + number // (across * down)) // ceil(dims[Axis.ROW].extent / height)
    start = (column // task + onwards) * task + number % across * width
    return start + column % task % width, number // across % down * depth
