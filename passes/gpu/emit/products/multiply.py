"""One step of a matrix product in one thread: fragments of both operands, added to the sums."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

from .....dialects.algebra.fragments import MMA_BYTES, MMA_K_BYTES, k_registers
from .....dialects.algebra.tile_layout import TileLayout
from .....dialects.support.mlir import ir
from .....dialects.support.ops import create
from ....emit.builder import Builder
from ..packing import WORD_BYTES, fields_of, pack, struct_of


@dataclass(frozen=True)
class Fragments:
    layout: TileLayout
    element: Callable[[int], ir.Value]
    """By register. It is read from shared memory when it is first asked for."""

    @property
    def k(self) -> int:
        return k_registers(self.layout)

    @property
    def lines(self) -> int:
        """How many rows, or columns, the thread holds."""
        return self.layout.register.size // self.k

    def at(self, line: int, k: int) -> ir.Value:
        return self.element(line * self.k + k)


def multiply(
    builder: Builder,
    mma: tuple[str, ...],
    left: Fragments,
    right: Fragments,
    sums: list[ir.Value],
    along: range,
) -> list[ir.Value]:
    """Over that part of K. `sums` are by register, in the layout that `sum_layout` gives."""
    sums, ks = list(sums), [k for k in range(left.k) if left.layout.register(k) in along]
    if mma:
        _on_tensor_cores(builder, mma, left, right, sums, ks)
        return sums
    for k, row, column in product(ks, range(left.lines), range(right.lines)):
        a, b, register = left.at(row, k), right.at(column, k), row * right.lines + column
        if isinstance(a.type, ir.IntegerType):
            sums[register] = builder.arith("addi", sums[register], builder.arith("muli", a, b))
        else:
            sums[register] = create("llvm.intr.fma", [a, b, sums[register]], [a.type]).result
    return sums


def _on_tensor_cores(
    builder: Builder,
    mma: tuple[str, ...],
    left: Fragments,
    right: Fragments,
    sums: list[ir.Value],
    ks: list[int],
) -> None:
    """An instruction takes two words of K, of two rows and of one column, in each thread."""
    per_word = WORD_BYTES // MMA_BYTES[mma[0]]

    def word(operand: Fragments, line: int, number: int) -> ir.Value:
        elements = [operand.at(line, number * per_word + n) for n in range(per_word)]
        return _operand(builder, mma[0], elements)

    attributes, type = _mma_attributes(mma), struct_of([sums[0].type] * 4)
    for first in (k // per_word for k in ks if k % (2 * per_word) == 0):
        columns = [[word(right, line, first + n) for n in (0, 1)] for line in range(right.lines)]
        for row in range(0, left.lines, 2):
            rows = [word(left, row + below, first + n) for n in (0, 1) for below in (0, 1)]
            for number, column in enumerate(columns):
                places = [
                    2 * ((row + below) * right.lines + number) + n
                    for below in (0, 1)
                    for n in (0, 1)
                ]
                operands = [*rows, *column, *(sums[place] for place in places)]
                result = create("nvvm.mma.sync", operands, [type], **attributes).result
                values = fields_of(builder, result, sums[0].type, 4)
                for place, value in zip(places, values, strict=True):
                    sums[place] = value


def _operand(builder: Builder, kind: str, elements: list[ir.Value]) -> ir.Value:
    if kind == "tf32":  # Left to itself, the instruction would cut the bits off.
        return builder.intrinsic("llvm.nvvm.f2tf32.rna", elements, builder.i32)
    [word] = pack(builder, elements, builder.i32)
    if kind == "f16":
        return builder.op("llvm.bitcast", [word], ir.VectorType.get([2], elements[0].type))
    return word


def _mma_attributes(mma: tuple[str, ...]) -> dict[str, ir.Attribute]:
    texts = {
        "layoutA": "#nvvm.mma_layout<row>",
        "layoutB": "#nvvm.mma_layout<col>",
        "multiplicandAPtxType": f"#nvvm.mma_type<{mma[0]}>",
        "multiplicandBPtxType": f"#nvvm.mma_type<{mma[1]}>",
        "shape": f"#nvvm.shape<m = 16, n = 8, k = {MMA_K_BYTES // MMA_BYTES[mma[0]]}>",
        "operandSegmentSizes": "array<i32: 4, 2, 4>",
    }
    if MMA_BYTES[mma[0]] == 1:
        texts["intOverflowBehavior"] = "#nvvm.mma_int_overflow<wrapped>"
    return {name: ir.Attribute.parse(text) for name, text in texts.items()}
