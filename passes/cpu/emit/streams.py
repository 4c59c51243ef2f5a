"""Streaming stores, which write lines to memory without first reading them.

They need aligned addresses, and a caller's array or a row of odd length may start anywhere. So a
step writes a chunk into scratch memory, and each run of it is then copied out: whole vectors where
they are aligned, and words at either end. One line must never get both kinds of store, which costs
hundreds of nanoseconds. Only an end in the middle of a word leaves its line to ordinary stores,
and the run on its other side does the same.
"""

from ....dialects.support.elements import integer
from ....dialects.support.mlir import ir
from ....dialects.support.ops import add_block, create
from .function import KernelFunction

_WORD = 4
SHORTEST_RUN_BYTES = 256


def stream(
    function: KernelFunction, target: ir.Value, source: ir.Value, size: int, element_bytes: int
) -> None:
    """Copies `size` bytes, which must be more than two lines."""
    builder, vector = function.builder, function.cpu.vector_bytes
    address = builder.op("llvm.ptrtoint", [target], builder.i64)
    ahead, beyond = builder.arith("muli", address, -1), builder.arith("addi", address, size)
    end = builder.constant(size, builder.i64)

    def copy(start: ir.Value, stop: ir.Value, width: int, streams: bool) -> None:
        words = width // _WORD
        type = ir.VectorType.get([words], builder.i32) if words > 1 else integer(8 * width)
        flags = {"nontemporal": ir.UnitAttr.get()} if streams else {}
        loop = create("scf.for", [start, stop, builder.constant(width, builder.i64)], regions=1)
        with builder.inside(block := add_block(loop, [builder.i64])):
            here, there = (builder.advance(base, block.arguments[0]) for base in (source, target))
            data = create("llvm.load", [here], [type], alignment=1).result
            create("llvm.store", [data, there], alignment=width, **flags)
            create("scf.yield")

    def ragged(distance: ir.Value) -> ir.Value:
        """The bytes to the line's edge, if they are no whole words."""
        zero = builder.constant(0, builder.i64)
        is_whole = builder.compare("eq", builder.arith("andi", distance, _WORD - 1), zero)
        edge = builder.arith("andi", distance, function.cpu.line_bytes - 1)
        return builder.op("arith.select", [is_whole, zero, edge], builder.i64)

    start, stop = builder.constant(0, builder.i64), end
    if element_bytes < _WORD:
        start, stop = ragged(ahead), builder.arith("subi", end, ragged(beyond))
        copy(builder.constant(0, builder.i64), start, 1, streams=False)
        copy(stop, end, 1, streams=False)
    head = builder.arith("maxsi", builder.arith("andi", ahead, vector - 1), start)
    tail = builder.arith("subi", end, builder.arith("andi", beyond, vector - 1))
    tail = builder.arith("minsi", tail, stop)
    copy(start, head, _WORD, streams=True)
    copy(head, tail, vector, streams=True)
    copy(tail, stop, _WORD, streams=True)
