"""A thread's arithmetic on symbolic sizes.

What depends on the sizes alone is worked out once, where a stage starts. That includes the
reciprocal of each divisor, since a GPU has no instruction that divides integers. With w bits and
m = (2**w - 1) // d, the upper half of x * m is x // d or one less, and the remainder tells which.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ....dialects.algebra.index import Atom, Dim, Index, Quotient
from ....dialects.algebra.size import Size, is_symbolic, smallest
from ....dialects.support.elements import integer
from ....dialects.support.mlir import ir
from ....dialects.support.ops import create
from ...emit.builder import Builder, unsigned_division

_WITHIN_A_TILE = 1 << 24
"""Terms below this add up in 32 bits."""


class ThreadBuilder(Builder):
    def __init__(self) -> None:
        super().__init__(index_bits=32)
        self._start: ir.InsertionPoint
        self._early: dict[Any, ir.Value]

    def start_here(self) -> None:
        """Sizes go here from now on, before an op that only marks the place."""
        self._start, self._early = ir.InsertionPoint(create("llvm.mlir.poison", (), [self.i1])), {}

    def size(self, size: Size) -> ir.Value:
        if not is_symbolic(size):
            return super().size(size)
        if size not in self._early:
            with self._at_the_start():
                self._early[size] = super().size(size)
        return self._early[size]

    @contextmanager
    def _at_the_start(self) -> Iterator[None]:
        known, self._known = self._known, self._early
        with self._start:
            yield
        self._known = known

    def _sum(self, index: Index, type: ir.Type | None) -> ir.Value:
        """Only the tile's corner takes 64 bits, if the strides within it are static."""
        is_unbounded = is_symbolic(index.bounds[1] - index.bounds[0])
        near = Index(x for x in index.terms if max(map(abs, Index([x]).limits)) < _WITHIN_A_TILE)
        if not (is_unbounded and near.terms and self.type_for(*index.bounds) == self.i64):
            return super()._sum(index, type)
        parts = self.index(index - near, self.i64), self.index(near, self.i64)
        return self.resize(self.arith("addi", *parts), type or self.i64)

    def _atom(self, atom: Atom) -> ir.Value:
        if isinstance(atom, Dim) or not is_symbolic(atom.divisor):
            return super()._atom(atom)
        moved, divisor, shift = unsigned_division(atom)
        type = self.type_for(*moved.bounds)
        # Any divisor above all operands gives the same as another.
        quotient, remainder = self._divide(
            self.index(moved, type), smallest(divisor, 1 << 31) if type == self.i32 else divisor
        )
        if not isinstance(atom, Quotient):
            return remainder
        return self.arith("subi", quotient, shift) if shift != 0 else quotient

    def _divide(self, operand: ir.Value, size: Size) -> tuple[ir.Value, ir.Value]:
        type, wide = operand.type, integer(2 * operand.type.width)
        with self._at_the_start():
            divisor = self.resize(self.size(size), type)
            reciprocal = self.arith("divui", self.constant(-1, type), divisor)
        product = self.arith("muli", self.resize(operand, wide), self.resize(reciprocal, wide))
        estimate = self.resize(self.arith("shrui", product, type.width), type)
        rest = self.arith("subi", operand, self.arith("muli", estimate, divisor))
        is_short = self.resize(self.compare("uge", rest, divisor), type)
        remainder = self.arith("minui", rest, self.arith("subi", rest, divisor))
        return self.arith("addi", estimate, is_short), remainder
