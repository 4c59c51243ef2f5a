"""Recognizing a stage as a product of a product, with reductions of its rows between the two.

    first[row, middle]   = sum over k of left[row, k] * right[k, middle]
    total[row]           = any fold over middle, of first and of earlier totals
    last[row, column]    = sum over middle of weight(first, totals) * value[middle, column]

Attention is one, with a softmax's maximum and sum as its totals. So is a norm between two linear
layers. A row of the result needs only the same row of `first`, which so need never be in memory.

Tracing gives each reduction its own variables, and so each fold its own copy of `first`. Once all
run over one `middle`, the copies are one term. If they are not, the stage is something else.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...dialects.algebra.index import Dim, Index
from ...dialects.algebra.index_map import dims_of
from ...dialects.algebra.size import hint, is_at_least
from .combiners import combiner_of
from .products import digits_of, is_sum_of_products, without_idle_guards
from .rewrites.comparisons import with_tests
from .stage import Stage, size_of
from .terms import Apply, Reduce, Term, constant_value, postorder

_ENOUGH_ROWS = 64
"""With so many along one dimension, the others are left to the batch, and no address divides."""


class NestedDims(NamedTuple):
    batch: Dim
    rows: Dim
    columns: Dim
    middle: Dim
    k: Dim


@dataclass(frozen=True)
class NestedProducts:
    stage: Stage
    """It has all five dimensions, even where they have one element."""
    first: Reduce
    last: Reduce

    @property
    def dims(self) -> NestedDims:
        return NestedDims(*self.stage.dims)

    @property
    def totals(self) -> list[Reduce]:
        return [total for total in self.stage.reductions if total not in (self.first, self.last)]

    @property
    def weight(self) -> Term:
        return next(x for x in self.last.elements[0].operands if _reduces(x))

    def normalized_last(self) -> "NestedProducts":
        """With a softmax's division after the last product, where it has few elements.

        Only weights of at most 1 are left undivided, so that the sums grow no more than `middle`.
        """
        weight, steps, middle = self.weight, list[tuple[Term, int]](), self.dims.middle
        while (position := _linear_in(weight, middle)) is not None:
            steps.append((weight, position))
            weight = weight.operands[position]
        # With no `middle` at all, the total that it would divide by is 0.
        is_never_empty = any(is_at_least(middle.extent, n) for n in (1, self.dims.rows.extent))
        if not (steps and is_never_empty and _is_at_most_one(weight)):
            return self
        operands = [weight if x is self.weight else x for x in self.last.elements[0].operands]
        element = self.last.elements[0].rebuilt(tuple(operands), {})
        result = last = self.last.rebuilt((*self.last.initial, element), {})
        for step, position in reversed(steps):
            before, after = step.operands[:position], step.operands[position + 1 :]
            result = step.rebuilt((*before, result, *after), {})
        assert isinstance(last, Reduce)
        return NestedProducts(self.stage.replacing({self.last: result}), self.first, last)


def _linear_in(term: Term, middle: Dim) -> int | None:
    """The place of its one operand that varies along `middle`, if it scales that or zeroes it."""
    varying = [position for position, x in enumerate(term.operands) if middle in x.dims]
    match term, varying:
        case (Apply(name="arith.mulf"), [position]) | (Apply(name="arith.divf"), [0 as position]):
            return position
        case Apply(name="arith.select"), [1 | 2 as position]:
            return position if constant_value(term.operands[3 - position]) == 0 else None
    return None


def _is_at_most_one(term: Term) -> bool:
    match term:
        case Apply(name="math.exp", operands=[Apply(name="arith.subf", operands=[x, peak])]):
            maximum = combiner_of("arith.maximumf", x.type)
            return isinstance(peak, Reduce) and (peak.combiner, peak.elements) == (maximum, (x,))
    return False


def is_nested(stage: Stage) -> bool:
    """Whether one of its reductions is taken at each step of another."""
    return any(not total.dims.isdisjoint(stage.reduced) for total in stage.reductions)


def nested_products(stage: Stage) -> NestedProducts | None:
    if stage.is_sequential or stage.ordered or any(store.offsets for store in stage.stores):
        return None
    stage = without_idle_guards(stage)
    if (kinds := _kinds(stage)) is None:
        return None
    dims, values = dims_of(size_of(kind[0]) for kind in kinds), dict[Dim, Index]()
    for dim, kind in zip(dims, kinds, strict=True):
        for scope in kind:
            values |= digits_of(Index.of(dim), scope)
    whole, named = with_tests(stage.substitute(values, dims)), NestedDims(*dims)
    firsts = [total for total in whole.reductions if named.middle in total.dims]
    lasts = [total for total in whole.reductions if named.columns in total.dims]
    return NestedProducts(whole, *firsts, *lasts) if len(firsts) == len(lasts) == 1 else None


def _kinds(stage: Stage) -> list[list[Sequence[Dim]]] | None:
    """For each of the five dimensions, the tuples of old ones that become it."""
    reduced = frozenset(stage.reduced)
    inner = [total for total in stage.reductions if not total.dims.isdisjoint(reduced)]
    outer = [total for total in stage.reductions if total not in inner]
    lasts = {total: value for total in outer if (value := _value_of(total, reduced))}
    scopes = [list(dict.fromkeys(total.over for total in each)) for each in (outer, inner)]
    if len(lasts) != 1 or len(outer) < 2 or any(len({*map(size_of, x)}) != 1 for x in scopes):
        return None
    [(last, value)] = lasts.items()
    rights = [_right_of(total, reduced) for total in inner]
    if not all(rights) or any(last in postorder(total.operands) for total in outer):
        return None
    weights = [operand for operand in last.elements[0].operands if operand is not value]
    shared = frozenset().union(*(x.dims for x in (*weights, *outer) if x is not last))
    fixed = value.dims.union(*(right.dims for right in rights if right))
    rows = [dim for dim in stage.parallel if dim in shared and dim not in fixed]
    columns = [dim for dim in stage.parallel if dim not in shared]
    if not rows or value.dims.isdisjoint(columns):
        return None
    if (longest := max(rows, key=lambda dim: hint(dim.extent))).at_hints.extent >= _ENOUGH_ROWS:
        rows = [longest]
    batch = [dim for dim in stage.parallel if dim not in (*rows, *columns)]
    return [[batch], [rows], [columns], [*scopes[0]], [*scopes[1]]]


def _value_of(total: Reduce, reduced: frozenset[Dim]) -> Term | None:
    """Of a product with one operand that reduces: the other, if that has columns of its own."""
    if is_sum_of_products(total):
        for weight, value in total.elements[0].operands, total.elements[0].operands[::-1]:
            if _reduces(weight) and not _reduces(value) and value.dims - weight.dims - reduced:
                return value
    return None


def _right_of(total: Reduce, reduced: frozenset[Dim]) -> Term | None:
    """Of an inner product: the one operand that varies along the scope around it."""
    if not is_sum_of_products(total) or _reduces(total.elements[0]):
        return None
    around = reduced.difference(total.over)
    rights = [x for x in total.elements[0].operands if not x.dims.isdisjoint(around)]
    return rights[0] if len(rights) == 1 else None


def _reduces(term: Term) -> bool:
    return any(isinstance(part, Reduce) for part in postorder([term]))
