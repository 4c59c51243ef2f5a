"""Split-K: summing the K of a matrix product in parts, which zeros make equal."""

from collections.abc import Iterator
from dataclasses import replace

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import linearize
from ..products import Contraction, digits_of
from ..stage import Stage, Store, size_of
from ..terms import (
    Apply,
    BufferRef,
    Load,
    Reduce,
    Term,
    choose,
    constant,
    rewrite,
    simplest_guards,
    substituted,
)

EXTENSIONS = "arith.extf", "arith.extsi", "arith.extui"


def split_k(
    stage: Stage, form: Contraction, parts: int, k: int, numbers: Iterator[int]
) -> tuple[Stage, Stage]:
    """A stage that sums parts of length `k` side by side, and one that adds those up, in order."""
    part, within = Dim(len(stage.dims), parts), Dim(len(stage.dims) + 1, k)
    place = Index.of(part) * k + Index.of(within)
    digits = digits_of(place, form.k)
    kept = part, *form.batch, *form.m, *form.n
    address = linearize([*map(Index.of, kept)], [dim.extent for dim in kept])
    stores, totals = [], dict[Term, Term]()
    for total in (product.total for product in form.products):
        [element], inside = total.elements, size_of(form.k) - 1 - place
        sides = tuple(masked(x, inside) for x in substituted(element.operands, digits))
        operands = *total.initial, element.rebuilt(sides, {})
        partial = Reduce(total.type, operands, (within,), total.combiner, 0)
        stores.append(Store(BufferRef(next(numbers), size_of(kept), "scratch"), address, partial))
        operands = *total.initial, Load(total.type, (), stores[-1].buffer, address, ())
        totals[total] = Reduce(total.type, operands, (part,), total.combiner, 0)
    first = Stage((*kept, within), tuple(stores))
    second = replace(stage.replacing(totals), dims=(*stage.parallel, part))
    return first.renumbered(first.dims), second.renumbered(second.dims)


def masked(operand: Term, condition: Index) -> Term:
    """0 where the condition is negative. The other operand is too, since 0 times NaN is not 0."""
    if condition.is_never_negative:
        return operand
    if isinstance(operand, Apply) and operand.name in EXTENSIONS:
        return operand.rebuilt((masked(operand.operands[0], condition),), {})

    def guarded(term: Term, operands: tuple[Term, ...]) -> Term:
        if not isinstance(term, Load) or term.dims.isdisjoint(condition.dims):
            return term.rebuilt(operands, {})
        guards = simplest_guards([*term.guards, condition])
        return Load(term.type, operands, term.buffer, term.address, guards)

    return choose(condition, rewrite([operand], guarded)[0], constant(operand.type, 0))
