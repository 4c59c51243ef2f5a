"""A stage of products as a batch of plain matrices: (batch, M, N, K).

Each kind of dimension is flattened into one, so a convolution's pixels are rows like any others,
and its addresses divide by the width of the image. Those divisions leave the inner loops again
when a coordinate is written as a block, a step and a lane.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import takewhile
from math import prod

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import Shape, dims_of
from ....dialects.algebra.size import Size, ceil_div, hint, is_symbolic
from ....dialects.panel import SCALED, Axis
from ....dialects.support.elements import element_bytes
from ....dialects.targets.processors import Processor
from ...kernel_ir.products import Contraction, Product, flattened
from ...kernel_ir.stage import Stage, Store, memory_order, size_of
from ...kernel_ir.terms import Apply, Load, Term, postorder, substituted

UNROLLED = 7
"""The most steps of K that the micro-kernel takes in one iteration of its loop."""


@dataclass(frozen=True)
class Matrices:
    stage: Stage
    """Its dimensions are the four, even where they have one element."""
    k_extents: Shape = ()
    """Of the dimensions that make up K, fastest first."""
    hinted: frozenset[int] = frozenset()
    """The axes whose extents are only hints. A blocking must suit any other."""

    @cached_property
    def at_hints(self) -> Matrices:
        """Of K's dimensions it keeps those that are faster than any symbolic one."""
        if not self.stage.has_sizes:
            return self
        stage, runs = self.stage.at_hints, list(takewhile(_is_static, self.k_extents))
        if len(runs) < len(self.k_extents):
            runs.append(ceil_div(stage.dims[Axis.K].extent, prod(runs)))
        hinted = frozenset(axis for axis in Axis if is_symbolic(self.extents[axis]))
        return Matrices(stage, tuple(runs), hinted)

    @cached_property
    def extents(self) -> Shape:
        return tuple(dim.extent for dim in self.stage.dims)

    @cached_property
    def products(self) -> list[Product]:
        found = []
        for total in self.stage.reductions:
            order = -1 if has_right_first(total.elements[0], self.stage.dims) else 1
            found.append(Product(total, *total.elements[0].operands[::order]))
        return found

    def only(self, product: Product) -> Matrices:
        """Without the other products and the epilogue."""
        store = Store(self.stage.stores[0].buffer, Index.of(0), product.total)
        return replace(self, stage=Stage(self.stage.dims, (store,)))

    @property
    def element_bytes(self) -> int:
        """Of the sums, and so of the operands."""
        return element_bytes(self.stage.reductions[0].type)

    def lanes(self, cpu: Processor) -> int:
        return cpu.vector_bytes // self.element_bytes


def has_right_first(multiplication: Term, dims: Sequence[Dim]) -> bool:
    first, second = multiplication.operands
    return dims[Axis.N] in first.dims or dims[Axis.M] in second.dims


def is_scaled(operand: Term) -> bool:
    return isinstance(operand, Apply) and operand.name == SCALED


def varies_within(term: Term, k: Dim, run: int) -> bool:
    which, step = Dim(len(Axis), ceil_div(k.extent, run)), Dim(len(Axis) + 1, run)
    return step in substituted([term], {k: Index.of(which) * run + Index.of(step)})[0].dims


def _is_static(extent: Size) -> bool:
    return not is_symbolic(extent)


def as_matrices(stage: Stage, contraction: Contraction, transposed: bool, steps: int) -> Matrices:
    """With the rows and the columns exchanged, if `transposed`.

    The fastest dimension of K is one that has whole groups of so many steps, if any has.
    """
    sides = (contraction.m, contraction.n)[:: -1 if transposed else 1]
    k = list(_in_reading_order(contraction))
    for fastest in [dim for dim in k if dim.extent % steps == 0][-1:]:
        k = [*(dim for dim in k if dim != fastest), fastest]
    kinds = contraction.batch, *sides, k
    dims = dims_of(map(size_of, kinds))
    return Matrices(
        stage.substitute(flattened(kinds, dims), dims), tuple(dim.extent for dim in reversed(k))
    )


def _in_reading_order(contraction: Contraction) -> Sequence[Dim]:
    """Constants can be laid out in any order, so the largest other load decides."""
    operands = [operand for each in contraction.products for operand in (each.left, each.right)]
    loads = [term for term in postorder(operands) if isinstance(term, Load)]
    read = max(loads, key=lambda x: (not x.buffer.is_constant, hint(size_of(x.dims))), default=None)
    if read is None:
        return contraction.k
    *slower, fastest = memory_order(contraction.k, read.address)
    reach = abs(hint(read.address.slope(fastest))) * min(hint(fastest.extent), UNROLLED)
    steps = (abs(hint(read.address.slope(dim))) for dim in (*contraction.m, *contraction.n))
    if slower and any(0 < step < reach for step in steps):
        # A window slides along it. LLVM would keep the elements that recur, and spill the sums.
        return *slower[:-1], fastest, slower[-1]
    return *slower, fastest


def is_weight(address: Index, dims: Sequence[Dim], elements: Size) -> bool:
    """Whether a constant that is read so is a matrix, with no element in it many times over."""
    is_matrix = dims[Axis.K] in address.dims and len(address.dims - {dims[Axis.BATCH]}) == 2
    if not is_matrix or address.sizes or is_symbolic(count := size_of(address.dims)):
        return False
    return count <= 2 * elements * steps_per_element(address, dims[Axis.K])


@lru_cache(maxsize=1 << 10)
def steps_per_element(address: Index, k: Dim) -> int:
    """How many neighbouring steps share one, as they do a scale, or a byte of 4-bit codes."""
    divisors = {x.divisor for x in address.divisions() if k.extent % x.divisor == 0}
    for steps in sorted(divisors, reverse=True):
        group, step = Dim(len(Axis), k.extent // steps), Dim(len(Axis) + 1, steps)
        if step not in address.substitute({k: Index.of(group) * steps + Index.of(step)}).dims:
            return steps
    return 1


def is_packed_ahead(term: Term, dims: Sequence[Dim]) -> bool:
    """Whether it is a load that `pack-constants` is going to turn into one from panels."""
    return (
        isinstance(term, Load)
        and term.buffer.is_constant
        and not (term.guards or term.operands)
        and is_weight(term.address, dims, term.buffer.elements)
    )
