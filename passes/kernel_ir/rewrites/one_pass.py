"""Sums that wait for another reduction of the same row, restated so that they need not.

A row that does not fit on the chip is read once for each reduction that needs an earlier one's
result. Two identities remove that wait. For any m that is the same along the row,

    sum(exp(x - m))   =  exp(M - m) * sum(exp(x - M))          where M is the largest x
    sum((x - m)**2)   =  sum((x - u)**2) + n * (u - m)**2      where u is the mean of the n x's

and the right-hand sums can be kept up as M or u moves, and merged from parts, with no cancellation.
"""

from collections.abc import Callable

from ....dialects.support.mlir import ir
from ..combiners import combiner_of, is_sum
from ..stage import Stage
from ..terms import Apply, Combiner, Parameter, Reduce, Term, apply, compare, constant, postorder


def in_one_pass(stage: Stage) -> Stage:
    def step(old: Term, operands: tuple[Term, ...]) -> Term:
        term = old.rebuilt(operands, {})
        if isinstance(term, Reduce) and is_sum(term):
            match _unrounded(unwidened(term.elements[0])):
                case Apply(name="math.exp", operands=[difference]):
                    return _restate(term, difference, "arith.maximumf", _sum_of_exponentials)
                case Apply(name="arith.mulf", operands=[difference, again]) if difference is again:
                    return _restate(term, difference, "arith.addf", _sum_of_squares)
        return term

    return stage.rewritten(step)


def _restate(
    total: Reduce, difference: Term, statistic: str, rule: Callable[[Reduce, Term, Term], Term]
) -> Term:
    """Only where m comes from that statistic of x, so that NaNs come out where they would."""
    if not (isinstance(difference, Apply) and difference.name == "arith.subf"):
        return total
    x, m = difference.operands
    sources = (
        unwidened(term.elements[0])
        for term in postorder([m])
        if isinstance(term, Reduce) and term.combiner == combiner_of(statistic, term.type)
    )
    if m.dims.isdisjoint(total.over) and unwidened(x) in sources:
        return rule(total, widened(x, total.type), widened(m, total.type))
    return total


def _sum_of_exponentials(total: Reduce, x: Term, m: Term) -> Term:
    top, sum_, other_top, other_sum = _parameters(total.type, 4)
    one = constant(total.type, 1)
    gap = apply(
        "arith.subf",
        apply("arith.minimumf", top, other_top),
        apply("arith.maximumf", top, other_top),
    )
    # Equal infinities have no difference, and need no rescaling.
    scale = apply("arith.select", compare("oeq", top, other_top), one, apply("math.exp", gap))
    mine = compare("ogt", top, other_top)
    kept, scaled = (
        apply("arith.select", mine, *pair) for pair in ((sum_, other_sum), (other_sum, sum_))
    )
    merged = apply("arith.maximumf", top, other_top), _add(kept, _multiply(scaled, scale))
    initial = constant(total.type, float("-inf")), constant(total.type, 0)
    largest, rest = _fold(total, (*initial, x, one), merged)
    return _multiply(apply("math.exp", apply("arith.subf", largest, m)), rest)


def _sum_of_squares(total: Reduce, x: Term, m: Term) -> Term:
    count, mean, squares, other_count, other_mean, other_squares = _parameters(total.type, 6)
    zero, one = constant(total.type, 0), constant(total.type, 1)
    nothing = constant(total.type, -0.0)  # Unlike +0.0, LLVM knows that adding it changes nothing.
    both = _add(count, other_count)
    gap = apply("arith.subf", other_mean, mean)
    shift = _multiply(gap, apply("arith.divf", other_count, apply("arith.maximumf", both, one)))
    between = _multiply(_multiply(shift, count), gap)
    merged = both, _add(mean, shift), _add(_add(squares, other_squares), between)
    count, mean, squares = _fold(total, (zero, zero, zero, one, x, nothing), merged)
    offset = apply("arith.subf", mean, m)
    return _add(squares, _multiply(_multiply(offset, offset), count))


def _fold(like: Reduce, operands: tuple[Term, ...], merged: tuple[Term, ...]) -> list[Term]:
    combiner = Combiner(merged, reorderable=True)
    return [Reduce(like.type, operands, like.over, combiner, n) for n in range(len(merged))]


def _parameters(type: ir.Type, count: int) -> list[Term]:
    return [Parameter(type, (), position) for position in range(count)]


def unwidened(term: Term) -> Term:
    return term.operands[0] if isinstance(term, Apply) and term.name == "arith.extf" else term


def _unrounded(term: Term) -> Term:
    return term.operands[0] if isinstance(term, Apply) and term.name == "arith.truncf" else term


def widened(term: Term, type: ir.Type) -> Term:
    return term if term.type == type else Apply(type, (term,), "arith.extf", ())


def _add(left: Term, right: Term) -> Term:
    return apply("arith.addf", left, right)


def _multiply(left: Term, right: Term) -> Term:
    return apply("arith.mulf", left, right)
