"""A nest as a block runs it: loops over `middle`, for one dimension of columns.

Each loop is a pass, which computes the first products afresh, a tile at a step, and folds them.
With a running maximum there is one. Otherwise there is one for each level of folds.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from .....dialects.algebra.fragments import WGMMA_SIDE
from .....dialects.algebra.index import Dim, Index
from .....dialects.algebra.size import hint, is_at_least
from .....dialects.support.mlir import ir
from .....dialects.targets import Target
from ....kernel_ir.masks import wanted_where
from ....kernel_ir.nested import NestedProducts
from ....kernel_ir.products import Product
from ....kernel_ir.rewrites.running_maximum import Exponential, waits, with_running_maximum
from ....kernel_ir.stage import Stage
from ....kernel_ir.terms import Load, Reduce, Term, Test, apply, constant_value, postorder
from ..products.flattening import Multiplication, by_multiply_adds, multiplication_of

_LONGEST_K = 512
"""A tile holds all of a first product's."""


class NestTile(NamedTuple):
    rows: int
    middle: int
    columns: int
    batch: int = 1
    """Each of these matrices has warps of its own."""


@dataclass(frozen=True)
class NestForm:
    nest: NestedProducts
    target: Target
    exponential: Exponential | None
    """Of the sums that are carried along with a running maximum, if any are."""
    wanted: Term | None
    """Where this is false, no fold takes anything in."""
    part: tuple[Index, int] | None = None
    """If a block takes only a part of `middle`: which, and how long each is."""
    by_warpgroups: bool = False
    """Whether its products take `wgmma`."""

    @property
    def columns(self) -> Dim:
        return self.nest.columns[0]

    @cached_property
    def firsts(self) -> dict[Product, Multiplication]:
        return {x: self._multiplication(x) for x in self.nest.firsts}

    @cached_property
    def lasts(self) -> dict[Product, Multiplication]:
        """Only tensor cores leave their sums as tensor cores take them."""
        lasts = {x: self._multiplication(x) for x in self.nest.lasts}
        is_uniform = len({each.instruction for each in lasts.values()}) == 1
        if is_uniform and all(each.instruction.mma for each in self.firsts.values()):
            return lasts
        return {last: by_multiply_adds(last) for last in lasts}

    def _multiplication(self, product: Product) -> Multiplication:
        usual = multiplication_of(product, self.target)
        return replace(
            usual, instruction=replace(usual.instruction, by_warpgroups=self.by_warpgroups)
        )

    @property
    def suits_warpgroups(self) -> bool:
        """Only halves may be transposed, or stay in registers."""
        instructions = [x.instruction for x in (*self.firsts.values(), *self.lasts.values())]
        _, *sides = self.nest.dims
        return (
            bool(self.target.warpgroup_products_per_second)
            and all(each.mma and each.operand_bytes == 2 for each in instructions)
            and min(hint(dim.extent) for dim in sides) >= WGMMA_SIDE
            and hint(self.columns.extent) > WGMMA_SIDE // 2
        )

    @cached_property
    def passes(self) -> list[list[Reduce]]:
        """The totals and the last products of each."""
        firsts = {first.total for first in self.firsts}
        levels = [
            [x for x in level if x not in firsts] for level in self.nest.stage.reduction_levels
        ]
        levels = [level for level in levels if level]
        return [[fold for level in levels for fold in level]] if self.exponential else levels

    def is_rescaled(self, fold: Reduce) -> bool:
        return bool(self.exponential) and waits(fold.elements[0], self.nest.dims.middle)

    @cached_property
    def peak(self) -> Reduce | None:
        """The running maximum."""
        taken = postorder(x.elements[0] for x in self.passes[0] if self.is_rescaled(x))
        return next((total for total in self.nest.totals if total in taken), None)

    def between(self, folds: list[Reduce]) -> list[Term]:
        """What a pass works out from the first products, up to the weights. It includes those."""
        weights = {last.total: each.operands[0] for last, each in self.lasts.items()}
        roots = [
            x for fold in folds for x in ([weights[fold]] if fold in weights else fold.elements)
        ]
        return postorder(roots, stop=lambda term: isinstance(term, Reduce))

    def is_matrix(self, term: Term) -> bool:
        """Whether it loads as much as a product's operand does, as a mask that is an argument."""
        batch, rows, middle = self.nest.dims
        if not isinstance(term, Load) or term.operands or not term.address.dims >= {rows, middle}:
            return False
        low, high = term.address.substitute({batch: Index.of(0)}).at_hints.bounds
        return high - low > 2 * hint(rows.extent + middle.extent)


def forms_of(nest: NestedProducts, target: Target) -> list[NestForm] | None:
    """One for each dimension of columns. None if a block cannot run them."""
    forms = []
    for own in _by_columns(nest):
        stage, exponential = with_running_maximum(own.stage, own.dims.middle) or (own.stage, None)
        form = NestForm(NestedProducts(stage), target, exponential, wanted_where(own))
        forms.append(replace(form, wanted=_with_empty_rows(form)))
    return forms if all(map(_can_run, forms)) else None


def _with_empty_rows(form: NestForm) -> Term | None:
    """Where the mask leaves a row nothing, its totals may make the weights NaN, and not 0.

    Then the first step is wanted, unless the mask explains all that a running maximum left inside.
    """
    if not form.wanted:
        return None
    tests = (x.elements[0] for x in form.nest.totals if x.type == form.wanted.type)
    if len(form.passes) == 1 and set(tests).issubset(postorder([form.wanted])):
        return form.wanted
    is_first = Test(form.wanted.type, (), Index.of(form.nest.dims.middle) * -1)
    return apply("arith.ori", form.wanted, is_first)


def _by_columns(nest: NestedProducts) -> Iterator[NestedProducts]:
    for columns in nest.columns:
        stores = nest.stores_along(columns) + nest.row_stores * (columns == nest.columns[0])
        own = replace(nest.stage, stores=stores)
        dims = (*nest.dims, columns, *(dim for dim in own.reduced if dim not in nest.dims))
        yield NestedProducts(Stage(dims, stores))


def _can_run(form: NestForm) -> bool:
    products = *form.firsts, *form.lasts
    return (
        all(isinstance(x.total.type, ir.F32Type | ir.F64Type) for x in products)
        and all(is_at_least(_LONGEST_K, first.total.over[0].extent) for first in form.firsts)
        and all(
            len({x.instruction for x in each.values()}) == 1 for each in (form.firsts, form.lasts)
        )
        and all(constant_value(x) is not None for total in form.nest.totals for x in total.initial)
        and not any(form.nest.dims.rows in last.right.dims for last in form.lasts)
    )
