"""The micro-kernel for scaled codes, whose formula is in `cpu/schedule/scaled.py`.

A block of K is summed in integers, in registers, for one panel at a time. The sums of floats are
touched once in a block, and may as well be in memory.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product as pairs

from .....dialects.algebra.index import Dim
from .....dialects.support.mlir import ir
from ....kernel_ir.products import Product
from ....kernel_ir.terms import Term, constant_value
from ...schedule.blocks import panel_width
from ..function import Values
from ..shuffles import length_of, resized
from .dots import add_dot, dot_of, finished
from .micro_kernel import lanes_at, multiply_add, nested_loops
from .ranges import LoopRange, Place

_NIBBLES = 2
"""The steps that one load of the codes serves."""


def multiply_scaled(
    dims: Sequence[Dim],
    product: Product,
    place: Place,
    runs: Sequence[int],
    each_iteration: Callable[[Place], None],
) -> list[tuple[Place, ir.Value]]:
    """As `multiply`."""
    (batch, rows, columns, k), tile = place, _Tile(dims, product, place)

    def block(along: LoopRange, before: Values) -> Values:
        each_iteration((batch, rows, columns, along))
        return tile.add_block(along, before)

    sums = nested_loops(k, runs[:1], block, tile.zeros(product.total.type, len(tile.registers)))
    return [
        ((batch, row, vector, k.first), resized(k.function.builder, total, vector.length))
        for (row, vector), total in zip(tile.registers, sums, strict=True)
    ]


class _Tile:
    def __init__(self, dims: Sequence[Dim], product: Product, place: Place) -> None:
        self._dims, (self._batch, rows, columns, _) = dims, place
        self._function, self._builder = rows.function, rows.function.builder
        self._bytes, self._left_scale, _ = product.left.operands
        self._codes, self._right_scale, self._zero = product.right.operands
        dot, cpu = dot_of(product.total.elements[0]), self._function.cpu
        assert dot
        self._dot, self._lanes, self._rows = dot, cpu.vector_bytes // 4, rows.unrolled(1)
        self._panels = [x.unrolled(self._lanes) for x in columns.unrolled(panel_width(cpu, 4))]
        self.registers = [each for panel in self._panels for each in pairs(self._rows, panel)]

    def zeros(self, type: ir.Type, count: int) -> Values:
        return [resized(self._builder, self._builder.zero(type), self._lanes)] * count

    def add_block(self, along: LoopRange, sums: Values) -> Values:
        builder, before, after = self._builder, iter(sums), []
        has_zero = constant_value(self._zero) != 0
        row_sums = {row: self._sum_of_row(row, along) for row in self._rows if has_zero}
        for panel in self._panels:
            start = self.zeros(builder.i32, len(self._rows) * len(panel))
            dots = nested_loops(along, [_NIBBLES], partial(self._add_steps, panel), start)
            for (row, vector), dot in zip(pairs(self._rows, panel), dots, strict=True):
                at = partial(self._value, row, vector, along.first)
                total = self._as_floats(finished(self._function, self._dot, dot))
                if has_zero:
                    minus_zero = builder.op("arith.negf", [at(self._zero)], total.type)
                    total = multiply_add(builder, minus_zero, row_sums[row], total)
                scale = builder.arith("mulf", at(self._left_scale), at(self._right_scale))
                after.append(multiply_add(builder, total, scale, next(before)))
        return after

    def _add_steps(self, panel: list[LoopRange], along: LoopRange, sums: Values) -> Values:
        for step in along.unrolled(1):
            codes = [self._value(self._rows[0], vector, step, self._codes) for vector in panel]
            words = (self._value(row, panel[0].first, step, self._bytes) for row in self._rows)
            both = ((each, word) for word in words for each in codes)
            sums = [
                add_dot(self._function, self._dot, *x, y) for x, y in zip(both, sums, strict=True)
            ]
        return sums

    def _sum_of_row(self, row: LoopRange, along: LoopRange) -> ir.Value:
        """Of its bytes in a block, in every lane."""
        builder, place = self._builder, (self._batch, row, self._panels[0][0].first, along)
        words = lanes_at(self._dims, place).value(self._bytes)
        ones, zeros = (
            resized(builder, builder.constant(word, builder.i32), length_of(words))
            for word in (0x01010101, 0)
        )
        sums = finished(
            self._function, self._dot, add_dot(self._function, self._dot, ones, words, zeros)
        )
        total = builder.op("llvm.intr.vector.reduce.add", [sums], builder.i32)
        return self._as_floats(resized(builder, total, self._lanes))

    def _value(self, row: LoopRange, vector: LoopRange, step: LoopRange, term: Term) -> ir.Value:
        value = lanes_at(self._dims, (self._batch, row, vector, step)).value(term)
        return resized(self._builder, value, self._lanes)

    def _as_floats(self, integers: ir.Value) -> ir.Value:
        return self._builder.op(
            "arith.sitofp", [integers], ir.VectorType.get([self._lanes], self._zero.type)
        )
