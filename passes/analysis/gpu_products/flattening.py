"""A contraction as matrices: a batch of (rows x depth) times (depth x columns).

Each kind of dimension is flattened to one, so that tiles are powers of two whatever the extents,
and a convolution's 55 x 55 pixels waste no more of a tile than 3025 rows do. Addresses then divide
to find their coordinates again. That is all there is to an implicit GEMM.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ....dialects.elements import element_bytes
from ....dialects.fragments import Instruction
from ....dialects.index import Dim, Index
from ....dialects.index_map import dims_of, linearize
from ....dialects.mlir import ir
from ....dialects.targets import Target
from ..products import Contraction, Product, digits_of, flattened, without_zero_padding
from ..stage import Stage, Store, size_of
from ..terms import (
    Apply,
    Buffer,
    Load,
    Reduce,
    Term,
    choose,
    constant,
    rewrite,
    simplest_guards,
    substituted,
)

_EXTENSIONS = "arith.extf", "arith.extsi", "arith.extui"


@dataclass(eq=False, repr=False)
class Sums(Term):
    """In an epilogue, the result of one of the stage's products."""

    number: int
    point: tuple[Index, ...]

    @property
    def indices(self) -> tuple[Index, ...]:
        return self.point


@dataclass(frozen=True)
class Multiplication:
    """A product as the hardware does it: its factors are as narrow as the instruction takes."""

    instruction: Instruction
    factors: tuple[Term, Term]
    sum_type: ir.Type


def multiplication_of(product: Product, target: Target) -> Multiplication:
    total, wide = product.total.type, (product.left, product.right)
    (left, first), (right, second) = (_narrowed(factor, target) for factor in wide)
    if first and first == second and isinstance(total, ir.F32Type):
        return Multiplication(_mma(first, second, left), (left, right), total)
    if first.endswith("8") and second.endswith("8") and total.width <= 32:
        # Sums wrap, so narrower ones are the low bits of these.
        word = ir.IntegerType.get_signless(32)
        return Multiplication(_mma(first, second, left), (left, right), word)
    left, right = map(without_zero_padding, wide)
    return Multiplication(Instruction((), element_bytes(total)), (left, right), total)


def _mma(first: str, second: str, factor: Term) -> Instruction:
    return Instruction((first, second), element_bytes(factor.type))


def _narrowed(factor: Term, target: Target) -> tuple[Term, str]:
    """A factor before it was widened, and what `mma.sync` calls its type, if it takes that."""
    is_unsigned, factor = False, without_zero_padding(factor)
    if isinstance(factor, Apply) and factor.name in _EXTENSIONS:
        is_unsigned, factor = factor.name == "arith.extui", without_zero_padding(factor.operands[0])
    names = {"f16": "f16", "bf16": "bf16", "i8": "u8" if is_unsigned else "s8"}
    if target.allows_tf32:
        names["f32"] = "tf32"
    return factor, names.get(str(factor.type), "")


def factor_stage(factor: Term, form: Contraction, side: int, depth: int) -> Stage:
    """One factor, over its batch, its rows or columns, and a depth that is padded with zeros.

    It has a store, so that it is a stage, but that goes nowhere.
    """
    kinds = form.batch, form.kinds[1 + side], form.depth
    dims = dims_of((size_of(kinds[0]), size_of(kinds[1]), depth))
    [value] = substituted([factor], flattened(kinds, dims))
    value = without_zero_padding(_masked(value, size_of(form.depth) - 1 - Index.of(dims[2])))
    return Stage(dims, (Store(Buffer(0, 0, "scratch"), Index.of(0), value),))


def epilogue_stage(stage: Stage, form: Contraction, sum_types: Sequence[ir.Type]) -> Stage:
    """What is done with the sums, over the batch, the rows and the columns."""
    kinds = form.kinds[:-1]
    dims = dims_of(map(size_of, kinds))
    sums: dict[Term, Term] = {}
    for number, (product, type) in enumerate(zip(form.products, sum_types, strict=True)):
        total, term = product.total, Sums(type, (), number, tuple(map(Index.of, dims)))
        sums[total] = term if type == total.type else Apply(total.type, (term,), "arith.trunci", ())
    return stage.replacing(sums).substitute(flattened(kinds, dims), dims)


def split_depth(
    stage: Stage, form: Contraction, parts: int, depth: int, numbers: Iterator[int]
) -> tuple[Stage, Stage]:
    """A stage that sums parts of that depth side by side, and one that adds those up, in order."""
    part, within = Dim(len(stage.dims), parts), Dim(len(stage.dims) + 1, depth)
    place = Index.of(part) * depth + Index.of(within)
    digits = digits_of(place, form.depth)
    kept = part, *form.batch, *form.rows, *form.columns
    address = linearize([*map(Index.of, kept)], [dim.extent for dim in kept])
    stores, totals = [], dict[Term, Term]()
    for total in (product.total for product in form.products):
        [element], inside = total.elements, size_of(form.depth) - 1 - place
        factors = tuple(_masked(x, inside) for x in substituted(element.operands, digits))
        operands = *total.initial, element.rebuilt(factors, {})
        partial = Reduce(total.type, operands, (within,), total.combiner, 0)
        stores.append(Store(Buffer(next(numbers), size_of(kept), "scratch"), address, partial))
        operands = *total.initial, Load(total.type, (), stores[-1].buffer, address, ())
        totals[total] = Reduce(total.type, operands, (part,), total.combiner, 0)
    first = Stage((*kept, within), tuple(stores))
    second = replace(stage.replacing(totals), dims=(*stage.parallel, part))
    return first.renumbered(first.dims), second.renumbered(second.dims)


def _masked(factor: Term, condition: Index) -> Term:
    """0 where the condition is negative. The other factor is too, since 0 times NaN is not 0."""
    if condition.bounds[0] >= 0:
        return factor
    if isinstance(factor, Apply) and factor.name in _EXTENSIONS:
        return factor.rebuilt((_masked(factor.operands[0], condition),), {})

    def guarded(term: Term, operands: tuple[Term, ...]) -> Term:
        if not isinstance(term, Load) or term.dims.isdisjoint(condition.dims):
            return term.rebuilt(operands, {})
        guards = simplest_guards([*term.guards, condition])
        return Load(term.type, operands, term.buffer, term.address, guards)

    return choose(condition, rewrite([factor], guarded)[0], constant(factor.type, 0))
