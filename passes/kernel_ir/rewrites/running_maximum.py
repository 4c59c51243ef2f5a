"""The first identity of one_pass.py, for every sum that is linear in the exponentials.

    sum(exp(x - m) * g / d)  =  exp(M - m) / d * sum(exp(x - M) * g)       M is the largest x

Here m and d are the same along the row, and g waits for no fold of it. So the sum may be a product
with a matrix of values, and d a softmax's total. All such sums can share the maximum's one pass:
when it moves from M' to M, each is multiplied by exp(M' - M).

While M is -inf, 0 stands in for it, so the sums stay 0. What a row with nothing left then gives is
up to the factors in front, which are the source's own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import e, inf, log2
from typing import NamedTuple

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.size import is_at_least
from ....dialects.support.mlir import ir
from ...arithmetic.scalar import is_half
from ..combiners import combiner_of, is_sum
from ..products import is_sum_of_products
from ..stage import Stage
from ..terms import Apply, Reduce, Term, apply, choose, compare, constant, constant_value, postorder
from .one_pass import unwidened, widened

_MAXIMA = "arith.maximumf", "arith.maxnumf"


@dataclass(frozen=True)
class Exponential:
    is_binary: bool
    """Whether it goes by a power of 2, which is one instruction and good enough for 16 bits."""

    def __call__(self, x: Term, peak: Term) -> Term:
        is_empty = compare("oeq", peak, constant(peak.type, -inf))
        gap = apply("arith.subf", x, apply("arith.select", is_empty, constant(x.type, 0), peak))
        if self.is_binary:
            return apply("math.exp2", apply("arith.mulf", gap, constant(x.type, log2(e))))
        return apply("math.exp", gap)


class _Factors(NamedTuple):
    inside: Term
    outside: Callable[[Term], Term]
    """Gives the old sum from that of what is inside."""


def with_running_maximum(stage: Stage, along: Dim) -> tuple[Stage, Exponential] | None:
    """If every fold along the dimension that waits for another can be restated so.

    Then all that wait do so for one maximum, and only in that exponential.
    """
    folds = [fold for fold in stage.reductions if fold.over == (along,)]
    waiting = [fold for fold in folds if any(waits(x, along) for x in fold.operands)]
    if not waiting or not all(map(is_sum, waiting)) or len({x.type for x in waiting}) > 1:
        return None
    exponential = Exponential(all(map(_narrow_type, filter(is_sum_of_products, waiting))))
    for peak in folds:
        is_maximum = any(peak.combiner == combiner_of(name, peak.type) for name in _MAXIMA)
        if is_maximum and peak not in waiting and peak.type.width <= waiting[0].type.width:
            restater = _Restater(peak, waiting[0].type, exponential)
            if restated := restater.restated(stage, waiting):
                return restated, exponential
    return None


def waits(term: Term, along: Dim) -> bool:
    """Whether it needs the result of a fold along the dimension."""
    return any(isinstance(x, Reduce) and x.over == (along,) for x in postorder([term]))


def _narrow_type(product: Reduce) -> ir.Type | None:
    """The 16 bits to which a product's weights are rounded, if they are."""
    weights = (x for x in product.elements[0].operands if waits(x, product.over[0]))
    return next((unwidened(x).type for x in weights if is_half(unwidened(x).type)), None)


class _Restater:
    def __init__(self, peak: Reduce, type: ir.Type, exponential: Exponential) -> None:
        self.type, self.old_peak, [self.along] = type, peak, peak.over
        first, x = peak.operands
        value = constant_value(first)
        self.x, first = self._wide(x), self._wide(first) if value is None else constant(type, value)
        name = next(name for name in _MAXIMA if peak.combiner == combiner_of(name, peak.type))
        self.peak = Reduce(type, (first, self.x), peak.over, combiner_of(name, type), 0)
        self.power = exponential(self.x, self.peak)

    def restated(self, stage: Stage, waiting: list[Reduce]) -> Stage | None:
        left = set(waiting)

        def step(old: Term, operands: tuple[Term, ...]) -> Term:
            if old is self.old_peak:
                return _rounded(self.peak, old.type)
            term = old.rebuilt(operands, {})
            if isinstance(term, Reduce) and old in left and (total := self._sum(term)):
                left.remove(old)
                return total
            return term

        restated = stage.rewritten(step)
        return None if left else restated

    def _sum(self, total: Reduce) -> Term | None:
        zero, element = total.operands
        narrow = _narrow_type(total) if is_sum_of_products(total) else None
        if not (factors := self._factors(element, narrow)):
            return None
        result = factors.outside(total.rebuilt((zero, factors.inside), {}))
        if is_at_least(self.along.extent, 1):
            return result
        return choose(Index.of(self.along.extent - 1), result, zero)

    def _factors(self, term: Term, narrow: ir.Type | None = None) -> _Factors | None:
        """Roundings on the way go. If the term is a product, its weight gets a `narrow` one."""
        if not isinstance(term := _unrounded(term), Apply) or term.type.width > self.type.width:
            return None
        if term.name == "math.exp":
            if not (exponent := self._at_the_peak(term.operands[0])):
                return None
            factor = apply("math.exp", exponent)
            return _Factors(self.power, lambda total: apply("arith.mulf", total, factor))
        places = [
            n for n, x in enumerate(term.operands) if self.along in x.dims and waits(x, self.along)
        ]
        if len(places) != 1 or not _is_linear(term, place := places[0]):
            return None
        if not (inner := self._factors(term.operands[place])):
            return None
        inside, outside = inner

        def around(x: Term) -> Term:
            operands = (x if n == place else self._wide(y) for n, y in enumerate(term.operands))
            return apply(term.name, *operands)

        if all(self.along not in x.dims for n, x in enumerate(term.operands) if n != place):
            return _Factors(inside, lambda total: around(outside(total)))
        if any(waits(x, self.along) for n, x in enumerate(term.operands) if n != place):
            return None
        if term.name == "arith.select":
            outside = partial(self._if_any_is_kept, term.operands[0], place == 1, outside)
        return _Factors(around(widened(_rounded(inside, narrow), self.type)), outside)

    def _if_any_is_kept(
        self, condition: Term, keeps: bool, outside: Callable[[Term], Term], total: Term
    ) -> Term:
        """A select that zeroes a whole row zeroes its NaNs too, which are now in the factors."""
        combiner = combiner_of("arith.ori" if keeps else "arith.andi", condition.type)
        first, zero = constant(condition.type, 0 if keeps else -1), constant(self.type, 0)
        found = Reduce(condition.type, (first, condition), (self.along,), combiner, 0)
        return apply("arith.select", found, *(outside(total), zero)[:: 1 if keeps else -1])

    def _at_the_peak(self, exponent: Term) -> Term | None:
        """With M for x, if it is x less things that are the same along the row."""
        match _unrounded(exponent):
            case x if x is _unrounded(self.x):
                return self.peak
            case Apply(name="arith.subf", operands=[x, m]) if self.along not in m.dims:
                if m.type.width <= self.type.width and (rest := self._at_the_peak(x)):
                    return apply("arith.subf", rest, self._wide(m))
        return None

    def _wide(self, term: Term) -> Term:
        return widened(term, self.type) if isinstance(term.type, ir.FloatType) else term


def _is_linear(term: Apply, place: int) -> bool:
    """Whether it scales that operand, or zeroes it."""
    if term.name == "arith.select":
        return place > 0 and constant_value(term.operands[3 - place]) == 0
    return term.name == "arith.mulf" or (term.name, place) == ("arith.divf", 0)


def _unrounded(term: Term) -> Term:
    """Before any casts to and from 16 bits, even those that are done only where it fits."""
    match term:
        case Apply(name="arith.extf" | "arith.truncf", operands=[x]):
            narrower = min(term.type, x.type, key=lambda type: type.width)
            return _unrounded(x) if is_half(narrower) else term
        case Apply(name="arith.select", operands=[_, x, y]):
            return plain if (plain := _unrounded(x)) is _unrounded(y) else term
    return term


def _rounded(term: Term, type: ir.Type | None) -> Term:
    return term if type in (None, term.type) else Apply(type, (term,), "arith.truncf", ())
