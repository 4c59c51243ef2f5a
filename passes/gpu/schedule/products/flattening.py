"""A contraction as matrices: a batch of (M x K) times (K x N).

Each kind of dimension is flattened to one, so that tiles are powers of two whatever the extents,
and a convolution's 55 x 55 pixels waste no more of a tile than 3025 rows do. Addresses then divide
to find their coordinates again. That is all there is to an implicit GEMM.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from .....dialects.algebra.fragments import Instruction
from .....dialects.algebra.index import Index
from .....dialects.algebra.index_map import dims_of
from .....dialects.algebra.size import Size
from .....dialects.support.elements import element_bytes, integer
from .....dialects.support.mlir import ir
from .....dialects.targets import Target
from ....kernel_ir.products import Contraction, Product, flattened, without_zero_padding
from ....kernel_ir.rewrites.split_k import EXTENSIONS, masked
from ....kernel_ir.stage import Stage, Store, size_of
from ....kernel_ir.terms import (
    Apply,
    BufferRef,
    Term,
    substituted,
)
from .eight_bit_floats import as_bytes


@dataclass(eq=False, repr=False)
class Sums(Term):
    """What a stage takes from a loop, such as the result of one of its products."""

    number: int
    point: tuple[Index, ...]

    @property
    def indices(self) -> tuple[Index, ...]:
        return self.point


@dataclass(frozen=True)
class Multiplication:
    """A product as the hardware does it: its operands are as narrow as the instruction takes."""

    instruction: Instruction
    operands: tuple[Term, Term]
    sum_type: ir.Type


def multiplication_of(product: Product, target: Target) -> Multiplication:
    total, wide = product.total.type, (product.left, product.right)
    (left, first), (right, second) = (_narrowed(operand, target) for operand in wide)
    if first and first == second and isinstance(total, ir.F32Type):
        return Multiplication(_mma(first, second, left), (left, right), total)
    if first.endswith("8") and second.endswith("8") and total.width <= 32:
        # Sums wrap, so narrower ones are the low bits of these.
        word = integer(32)
        return Multiplication(_mma(first, second, left), (left, right), word)
    return by_multiply_adds(product)


def by_multiply_adds(product: Product) -> Multiplication:
    total, (left, right) = (
        product.total.type,
        map(without_zero_padding, (product.left, product.right)),
    )
    return Multiplication(Instruction((), element_bytes(total)), (left, right), total)


def by_warpgroups(product: Product, target: Target) -> Multiplication | None:
    """The same by `wgmma`, if that can do it."""
    if isinstance(total := product.total.type, ir.F32Type):
        left, right = map(as_bytes, (product.left, product.right))
        if left and right:
            instruction = Instruction((left[1], right[1]), 1, by_warpgroups=True)
            return Multiplication(instruction, (left[0], right[0]), total)
    usual = multiplication_of(product, target)
    instruction = replace(usual.instruction, by_warpgroups=True)
    return replace(usual, instruction=instruction) if instruction.mma else None


def _mma(first: str, second: str, operand: Term) -> Instruction:
    return Instruction((first, second), element_bytes(operand.type))


def _narrowed(operand: Term, target: Target) -> tuple[Term, str]:
    """An operand before it was widened, and what `mma.sync` calls its type, if it takes that."""
    is_unsigned, operand = False, without_zero_padding(operand)
    if isinstance(operand, Apply) and operand.name in EXTENSIONS:
        is_unsigned = operand.name == "arith.extui"
        operand = without_zero_padding(operand.operands[0])
    names = {"f16": "f16", "bf16": "bf16", "i8": "u8" if is_unsigned else "s8"}
    if target.allows_tf32:
        names["f32"] = "tf32"
    return operand, names.get(str(operand.type), "")


def operand_stage(operand: Term, form: Contraction, side: int, k: Size) -> Stage:
    """One operand, over its batch, its M or N, and a K that is padded with zeros.

    It has a store, so that it is a stage, but that goes nowhere.
    """
    kinds = form.batch, form.kinds[1 + side], form.k
    dims = dims_of((size_of(kinds[0]), size_of(kinds[1]), k))
    [value] = substituted([operand], flattened(kinds, dims))
    value = without_zero_padding(masked(value, size_of(form.k) - 1 - Index.of(dims[2])))
    return Stage(dims, (Store(BufferRef(0, 0, "scratch"), Index.of(0), value),))


def epilogue_stage(stage: Stage, form: Contraction, sum_types: Sequence[ir.Type]) -> Stage:
    """What is done with the sums, over the batch, the rows and the columns."""
    kinds = form.kinds[:-1]
    dims = dims_of(map(size_of, kinds))
    sums: dict[Term, Term] = {}
    for number, (product, type) in enumerate(zip(form.products, sum_types, strict=True)):
        total, term = product.total, Sums(type, (), number, tuple(map(Index.of, dims)))
        sums[total] = term if type == total.type else Apply(total.type, (term,), "arith.trunci", ())
    return stage.replacing(sums).substitute(flattened(kinds, dims), dims)
