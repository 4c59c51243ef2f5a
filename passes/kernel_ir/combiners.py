"""Telling a reduction's combiner from the work that feeds it.

The body of a product is `acc + a * b`. Its elements are `a * b`, its combiner is one addition,
and since that is associative, threads can share the sum. A body that is not known to be
reorderable is run in order by one thread, which is right for any.
"""

from collections.abc import Sequence

from ...dialects.algebra.index import Dim
from ...dialects.algebra.size import is_at_least
from ...dialects.support.mlir import ir
from .stage import Stage, size_of
from .terms import (
    Apply,
    Combiner,
    Parameter,
    Reduce,
    Term,
    apply,
    constant,
    constant_value,
    postorder,
    rewrite,
)

_IDENTITIES = {"addf": 0, "addi": 0, "xori": 0, "mulf": 1, "muli": 1}
_IDEMPOTENT = {"andi", "ori", "maximumf", "minimumf", "maxnumf", "minnumf"}
_IDEMPOTENT |= {"maxsi", "minsi", "maxui", "minui"}
_LONG = 1024


def is_associative(op_name: str) -> bool:
    kind = op_name.removeprefix("arith.")
    return kind in _IDENTITIES or kind in _IDEMPOTENT


def fold(
    over: tuple[Dim, ...],
    initial: Sequence[Term],
    updates: Sequence[Term],
    promised: tuple[Combiner, Sequence[Term]] | None,
) -> list[Term] | None:
    """The results of a reduction whose `updates` read the accumulators as parameters.

    The source may have `promised` that a combiner can take some elements in any order. None
    stands for a reduction that reads memory where its accumulators say, which is a loop.
    """
    carried: set[Term] = set()
    for term in postorder(updates):
        if isinstance(term, Parameter) or not carried.isdisjoint(term.operands):
            carried.add(term)
    steps = [_associative_step(update, place, carried) for place, update in enumerate(updates)]
    if over and all(steps):
        pairs = zip(initial, steps, strict=True)
        return [_fold_one(over, first, *step) for first, step in pairs if step]

    combiner, elements = promised or _in_order(updates, carried)
    if not is_closed(combiner):
        return None
    operands = (*initial, *elements)
    if not over:
        return combiner(operands)
    return [Reduce(first.type, operands, over, combiner, i) for i, first in enumerate(initial)]


def is_closed(combiner: Combiner) -> bool:
    """Whether it is arithmetic on its parameters alone."""
    return all(isinstance(term, Apply | Parameter) for term in postorder(combiner.results))


def _in_order(updates: Sequence[Term], carried: set[Term]) -> tuple[Combiner, list[Term]]:
    """The elements are all that the updates use and that no accumulator affects."""
    reached = postorder(updates, stop=lambda term: term not in carried)
    elements = [term for term in reached if term not in carried and constant_value(term) is None]
    parameters = {x: Parameter(x.type, (), n) for n, x in enumerate(elements, len(updates))}
    results = rewrite(updates, lambda x, operands: parameters.get(x) or x.rebuilt(operands, {}))
    return Combiner(tuple(results), reorderable=False), elements


def _associative_step(update: Term, place: int, carried: set[Term]) -> tuple[Apply, Term] | None:
    """The op and the element, if an update is one associative op on its own accumulator."""
    if isinstance(update, Apply) and is_associative(update.name):
        for accumulator, element in (update.operands, update.operands[::-1]):
            if accumulator is Parameter(update.type, (), place) and element not in carried:
                return update, element
    return None


def _fold_one(over: tuple[Dim, ...], first: Term, step: Apply, element: Term) -> Term:
    """Every thread starts from the first value, so one that would count twice is applied last."""
    identity = _IDENTITIES.get(step.name.removeprefix("arith."))
    combiner = combiner_of(step.name, first.type)
    if identity is None or constant_value(first) == identity:
        return Reduce(first.type, (first, element), over, combiner, 0)
    total = Reduce(first.type, (constant(first.type, identity), element), over, combiner, 0)
    return apply(step.name, first, total)


def is_sum(term: Term) -> bool:
    """Of floats. Such a reduction starts from 0."""
    return isinstance(term, Reduce) and term.combiner == combiner_of("arith.addf", term.type)


def depends_on_order(total: Reduce) -> bool:
    """Whether two schedules could round it differently."""
    steps = (term.name for term in postorder(total.combiner.results) if isinstance(term, Apply))
    return total.combiner.reorderable and not {"arith.addf", "arith.mulf"}.isdisjoint(steps)


def with_wide_sums(stage: Stage) -> Stage:
    """Long f32 sums in f64, for a lone thread: adding in order, it would lose the later terms."""
    if is_at_least(_LONG, size_of(stage.reduced)):
        return stage
    wide = ir.F64Type.get()

    def step(old: Term, operands: tuple[Term, ...]) -> Term:
        if not (is_sum(old) and isinstance(old.type, ir.F32Type)):
            return old.rebuilt(operands, {})
        widened = tuple(Apply(wide, (operand,), "arith.extf", ()) for operand in operands)
        total = Reduce(wide, widened, stage.reduced, combiner_of("arith.addf", wide), 0)
        return Apply(old.type, (total,), "arith.truncf", ())

    return stage.rewritten(step)


def combiner_of(op_name: str, type: ir.Type) -> Combiner:
    step = apply(op_name, Parameter(type, (), 0), Parameter(type, (), 1))
    return Combiner((step,), reorderable=True)
