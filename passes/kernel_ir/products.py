"""Recognizing a stage as matrix products, whatever ops it came from.

A product is a sum of `left * right`. What makes it worth a schedule of its own is reuse: each
operand ignores some of the dimensions, so an element that is fetched once serves a whole row or
column of results. That sorts a stage's dimensions into four kinds:

    batch   both operands vary along them, or neither   a convolution's groups
    M       only the left operands do: the rows         its pixels
    N       only the right operands do: the columns     its filters
    K       the sums run over them                      its window and channels

An operand is any graph of terms, so views, padding and prologues are all in it, and the rest of the
stage is the epilogue. A stage may hold several products, as a gated layer does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import copysign

from ...dialects.algebra.index import Dim, Index
from ...dialects.algebra.index_map import delinearize
from ...dialects.algebra.size import hint, is_at_least
from ...dialects.support.mlir import ir
from .combiners import combiner_of
from .stage import Stage, memory_order
from .terms import (
    Apply,
    Load,
    Reduce,
    Substitution,
    Term,
    Test,
    constant_value,
    ends_under,
    simplest_guards,
)

_MULTIPLICATIONS = {"arith.mulf": "arith.addf", "arith.muli": "arith.addi"}


@dataclass(frozen=True)
class Product:
    total: Reduce
    """It starts from 0."""
    left: Term
    right: Term


@dataclass(frozen=True)
class Contraction:
    """Dimensions are in the stage's order. A depthwise convolution has no M or no N."""

    products: tuple[Product, ...]
    batch: tuple[Dim, ...]
    m: tuple[Dim, ...]
    n: tuple[Dim, ...]
    """The largest store runs along these sooner than along M."""
    k: tuple[Dim, ...]

    @property
    def kinds(self) -> tuple[tuple[Dim, ...], ...]:
        return self.batch, self.m, self.n, self.k


def contraction_of(stage: Stage) -> Contraction | None:
    """None unless all of the stage's reductions are products, and none needs another."""
    if len(stage.reduction_levels) != 1 or any(map(stage.spans_rows, stage.stores)):
        return None
    if stage.partial or not all(map(is_sum_of_products, stage.reductions)):
        return None
    parallel, products = frozenset(stage.parallel), list[Product]()
    lefts = rights = frozenset[Dim]()
    for total in stage.reductions:
        left, right = total.elements[0].operands
        crossed = left.dims & rights | right.dims & lefts
        if len(crossed) > len(left.dims & lefts | right.dims & rights):
            left, right = right, left
        products.append(Product(total, left, right))
        lefts, rights = lefts | left.dims & parallel, rights | right.dims & parallel

    rows, columns = lefts - rights, rights - lefts
    written = max(stage.stores, key=lambda store: hint(store.buffer.elements)).address
    if not rows.isdisjoint(memory_order(sorted(rows | columns), written)[-1:]):
        products = [Product(each.total, each.right, each.left) for each in products]
        rows, columns = columns, rows
    kinds = parallel - rows - columns, rows, columns
    batch, *sides = (tuple(dim for dim in stage.dims if dim in kind) for kind in kinds)
    return Contraction(tuple(products), batch, sides[0], sides[1], stage.reduced)


def is_sum_of_products(total: Reduce) -> bool:
    element = total.elements[0] if len(total.elements) == 1 else None
    return (
        isinstance(element, Apply)
        and element.name in _MULTIPLICATIONS
        and total.combiner == combiner_of(_MULTIPLICATIONS[element.name], total.type)
        and constant_value(total.initial[0]) == 0
        and not isinstance(total.type, ir.IndexType)
    )


def flattened(kinds: Sequence[Sequence[Dim]], dims: Sequence[Dim]) -> Substitution:
    """The dimensions of each kind, as digits of the one that takes their place."""
    digits = (digits_of(Index.of(dim), kind) for kind, dim in zip(kinds, dims, strict=True))
    return {old: digit for each in digits for old, digit in each.items()}


def digits_of(place: Index, dims: Sequence[Dim]) -> Substitution:
    return dict(zip(dims, delinearize(place, [dim.extent for dim in dims]), strict=True))


def without_idle_guards(stage: Stage) -> Stage:
    """Drops the guards that only spare a load, and keep no address in bounds.

    A product that is padded or concatenated has those on both operands, which would then seem to
    vary along both its rows and its columns.
    """

    def step(term: Term, operands: tuple[Term, ...]) -> Term:
        if not isinstance(term, Load) or term.operands or term.dims.isdisjoint(stage.reduced):
            return term.rebuilt(operands, {})
        kept = tuple(guard for guard in term.guards if not _is_idle(guard, term))
        return Load(term.type, (), term.buffer, term.address, kept)

    return stage.rewritten(step) if any(load.guards for load in stage.loads) else stage


def _is_idle(guard: Index, load: Load) -> bool:
    """Whether it limits one variable that matters nowhere else, and leaves it some value."""
    if len(guard.dims) != 1 or not guard.dims.isdisjoint(load.address.dims):
        return False
    [dim] = guard.dims
    alike = (other for other in load.guards if dim in other.dims)
    is_simple = all(other.terms in (((dim, 1),), ((dim, -1),)) for other in alike)
    start, stop = ends_under(load.guards, dim)
    return is_simple and is_at_least(stop, start + 1)


def without_zero_padding(operand: Term) -> Term:
    """A load gives 0 where its guards fail, so padding it with zeros needs no test."""
    tests, inner = [], operand
    while isinstance(inner, Apply) and inner.name == "arith.select":
        test, first, second = inner.operands
        if not isinstance(test, Test) or not any(map(is_zero, (first, second))):
            return operand
        holds = is_zero(second)
        tests.append(test.condition if holds else Index.of(-1) - test.condition)
        inner = first if holds else second
    is_masked = isinstance(inner, Load) and simplest_guards([*inner.guards, *tests]) == inner.guards
    return inner if is_masked else operand


def is_zero(term: Term) -> bool:
    value = constant_value(term)
    return value == 0 and copysign(1, value) > 0
