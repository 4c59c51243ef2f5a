"""Loops over the parts of a dimension.

The last block of a dimension may be short, which only shortens a loop. The last tile or vector
needs code of its own, and gets exactly that: nothing is masked. Where the extent is symbolic, there
is code for each power of two that the rest may hold.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from .....dialects.algebra.index import Index
from .....dialects.algebra.size import Size, ceil_div, is_at_least, is_symbolic, largest
from .....dialects.support.mlir import ir
from .....dialects.support.ops import add_block, create, types_of
from ..function import KernelFunction, Values


@dataclass(frozen=True)
class LoopRange:
    """So many places from a start. Its generators yield inside the code that they create."""

    function: KernelFunction
    start: Index
    length: Size
    end: Size | None = None
    """Where it stops short, if it does in the last block."""

    @property
    def first(self) -> LoopRange:
        return LoopRange(self.function, self.start, 1)

    def part(self, start: Index, length: int, end: Size | None) -> LoopRange:
        if end is not None and start.is_constant and not is_symbolic(end):
            length = min(length, end - start.constant)
        is_cut = end is not None and not is_at_least(end, start.bounds[1] + length)
        return LoopRange(self.function, start, length, end if is_cut else None)

    def blocks(self, size: int) -> Iterator[LoopRange]:
        """One loop. The last block may be short, and an empty range has one that is empty."""
        if is_symbolic(self.length):
            with self._loop(largest(ceil_div(self.length, size), 1), size) as (start, _):
                yield self.part(start, size, self.length)
                create("scf.yield")
            return
        if size >= self.length:
            yield self
            return
        end = self.end
        if self.length % size:
            assert self.start.is_constant, "only a whole dimension has a ragged end"
            end = self.start.constant + self.length
        with self._loop(-(-self.length // size), size, slack=size - 1) as (start, _):
            yield self.part(start, size, end)
            create("scf.yield")

    def parts(self, size: int) -> Iterator[LoopRange]:
        """A loop over those of exactly this size, and then the rest."""
        if is_symbolic(self.length):
            for block in self.blocks(size):
                yield from block.parts(size)
            return
        if self.end is None and size >= self.length:
            yield self
            return
        if self.length >= size:
            with self._loop(self.length // size, size) as (start, _):
                yield LoopRange(self.function, start, size)
                create("scf.yield")
        if self.end is None:
            if rest := self.length % size:
                yield LoopRange(self.function, self.start + (self.length - rest), rest)
        elif is_symbolic(self.end):
            yield from self._powers_of_two(size, self.end)
        elif rest := self.end % size:
            assert self.length % size == 0, "a block holds whole parts"
            with where(self.function, self.start + (self.length - self.end)):
                yield LoopRange(self.function, Index.of(self.end - rest), rest)

    def _powers_of_two(self, size: int, end: Size) -> Iterator[LoopRange]:
        """What whole parts leave over, from the largest piece down."""
        function, builder, most = self.function, self.function.builder, min(size - 1, self.length)
        if not most:
            return
        count = builder.arith("minsi", builder.index(end - self.start, builder.i64), self.length)
        whole, rest = (builder.arith(name, count, size) for name in ("divui", "remui"))
        start = self.start + function.variable(whole, ceil_div(self.length, size)) * size
        for bit in reversed(range(most.bit_length())):
            length = 1 << bit
            above = builder.arith("shrui", rest, bit + 1)
            wanted = builder.arith("andi", rest, length)
            before = function.variable(above, (most - length) // (2 * length) + 1) * (2 * length)
            with where(function, function.variable(wanted, length + 1) - 1):
                yield LoopRange(function, start + before, length)

    @property
    def padded(self) -> LoopRange:
        """To its full length, if it is not known where it stops short."""
        return LoopRange(self.function, self.start, self.length) if is_symbolic(self.end) else self

    def padded_parts(self, size: int, least: int) -> Iterator[LoopRange]:
        """As `parts`. If it is not known where the last stops short, it has one of these sizes."""
        for part in self.blocks(size) if is_symbolic(self.end) else self.parts(size):
            if part.end is None or least >= part.length:
                yield part.padded
                continue
            beyond = part.end - 1 - least - part.start
            for condition, length in (beyond, part.length), (-1 - beyond, least):
                with where(self.function, condition):
                    yield LoopRange(self.function, part.start, length)

    def unrolled(self, size: int) -> list[LoopRange]:
        """As `parts`, with no loop. It must not stop short."""
        starts = range(0, self.length, size)
        return [
            LoopRange(self.function, self.start + n, min(size, self.length - n)) for n in starts
        ]

    def fold(
        self, size: int, body: Callable[[LoopRange, Values], Values], values: Values
    ) -> Values:
        """A loop that carries values, over parts whose size divides the range."""
        if size == self.length and not is_symbolic(self.end):
            return body(LoopRange(self.function, self.start, size), values)
        with self._loop(self.length // size, size, carried=values) as (start, op):
            carried = list(op.regions[0].blocks[0].arguments)[1:]
            create("scf.yield", body(LoopRange(self.function, start, size), carried))
        return list(op.results)

    @contextmanager
    def _loop(
        self, most: Size, size: int, slack: int = 0, carried: Sequence[ir.Value] = ()
    ) -> Iterator[tuple[Index, ir.OpView]]:
        builder = self.function.builder
        zero, one, count = (builder.constant(number, builder.i64) for number in (0, 1, most))
        if self.end is not None:
            left = builder.index((self.end + slack - self.start) // size, builder.i64)
            count = builder.arith("minsi", left, count)
        op = create("scf.for", [zero, count, one, *carried], types_of(carried), regions=1)
        with builder.inside(block := add_block(op, [builder.i64, *types_of(carried)])):
            yield self.start + self.function.variable(block.arguments[0], most) * size, op


Place = Sequence[LoopRange]
"""A range of each dimension: batch, M, N and K."""


@contextmanager
def where(function: KernelFunction, *conditions: Index) -> Iterator[None]:
    """What is built inside runs only if no index is negative."""
    if not (open := [condition for condition in conditions if not condition.is_never_negative]):
        yield
        return
    op = create("scf.if", [function.builder.holds(open)], regions=2)
    with function.builder.inside(add_block(op)):
        yield
        create("scf.yield")
