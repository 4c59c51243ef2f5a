"""Padding the K of a matrix product with zeros, and split-K: summing it in parts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import linearize
from ....dialects.algebra.linear_layout import ceil_log2
from ....dialects.algebra.size import hint, is_symbolic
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


def in_whole_runs(k: tuple[Dim, ...], step: int) -> tuple[Dim, ...]:
    """K with its fastest odd dimension padded, by as much as a third more steps allow, or one more.

    Rows of a window of 7 become rows of 8. No vector of K then runs over from one into the next.
    """
    odd = [dim for dim in k[1:] if not is_symbolic(dim.extent) and dim.extent.bit_count() > 1]
    steps = ceil(hint(size_of(k)) / step)
    for dim in odd[-1:]:
        for bits in range(ceil_log2(dim.extent), 0, -1):
            padded = Dim(dim.position, dim.extent + -dim.extent % (1 << bits))
            dims = tuple(padded if each == dim else each for each in k)
            if hint(size_of(dims)) <= step * (steps + max(1, steps // 3)):
                return dims
    return k


def padded_to(operand: Term, dims: Sequence[Dim], longer: Sequence[Dim]) -> Term:
    """With zeros, where one of the dimensions has grown."""
    for old, new in zip(dims, longer, strict=True):
        if old != new:
            [moved] = substituted([operand], {old: Index.of(new)})
            operand = masked(moved, old.extent - 1 - Index.of(new))
    return operand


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
