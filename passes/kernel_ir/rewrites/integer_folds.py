"""Exact folds in the integers that a vector unit takes most cheaply."""

from ....dialects.support.elements import integer
from ....dialects.support.mlir import ir
from ..combiners import combiner_of
from ..stage import Stage
from ..terms import (
    Apply,
    Combiner,
    Coordinate,
    Parameter,
    Reduce,
    Term,
    apply,
    constant,
    constant_value,
    postorder,
    rewrite,
)

_EXTREMES = {"arith.maximumf": ("arith.maxsi", -1), "arith.minimumf": ("arith.minsi", 1)}
_NANS = {"f16": (1 << 10) - 1, "bf16": (1 << 7) - 1, "f32": (1 << 23) - 1}
"""How many there are of each sign."""
_ON_POSITIONS = "arith.select", "arith.minsi", "arith.maxsi", "arith.cmpi"


def with_integer_extremes(stage: Stage, widest: int) -> Stage:
    """Maxima and minima of floats of up to so many bits, as those of integers in the same order.

    With its magnitude flipped, a negative float's bits are in order, and the NaNs lie beyond both
    infinities. A step by their number wraps those at the losing end around to the winning one.
    """

    def step(old: Term, operands: tuple[Term, ...]) -> Term:
        is_narrow = isinstance(old, Reduce) and str(old.type) in _NANS and old.type.width <= widest
        for name, (on_keys, sign) in _EXTREMES.items() if is_narrow else ():
            if isinstance(old, Reduce) and old.combiner == combiner_of(name, old.type):
                bits = integer(old.type.width)
                turn = constant(bits, sign * _NANS[str(old.type)])
                keys = (_flipped(_cast("arith.bitcast", x, bits)) for x in operands)
                turned = tuple(apply("arith.addi", key, turn) for key in keys)
                total = Reduce(bits, turned, old.over, combiner_of(on_keys, bits), 0)
                return _cast("arith.bitcast", _flipped(apply("arith.subi", total, turn)), old.type)
        return old.rebuilt(operands, {})

    return stage.rewritten(step) if stage.reduced else stage


def _flipped(bits: Term) -> Term:
    signs = apply("arith.shrsi", bits, constant(bits.type, bits.type.width - 1))
    return apply("arith.xori", bits, apply("arith.shrui", signs, constant(bits.type, 1)))


def with_narrow_positions(stage: Stage) -> Stage:
    """The index of an argmax in 32 bits, so that its lanes line up with those of the values."""

    def step(old: Term, operands: tuple[Term, ...]) -> Term:
        new = old.rebuilt(operands, {})
        if not isinstance(new, Reduce) or not (narrow := _with_narrow_position(new)):
            return new
        return narrow if narrow.type == old.type else _cast("arith.extsi", narrow, old.type)

    return stage.rewritten(step) if stage.reduced else stage


def _with_narrow_position(total: Reduce) -> Reduce | None:
    """None unless its last result is a position, which the combiner only compares and picks."""
    count, i32, wide = len(total.initial), integer(32), integer(64)
    if not total.combiner.reorderable or count < 2 or total.initial[-1].type != wide:
        return None
    first, element = constant_value(total.initial[-1]), _as_coordinate(total.elements[-1])
    if first is None or not element or max(map(abs, (first, *element.index.limits))) >= 1 << 31:
        return None
    own = {Parameter(wide, (), n): Parameter(i32, (), n) for n in (count - 1, 2 * count - 1)}
    positions = set[Term](own)
    for term in postorder(total.combiner.results):
        if not positions.isdisjoint(term.operands):
            compared = term.operands[-2:]
            if getattr(term, "name", "") not in _ON_POSITIONS or not positions.issuperset(compared):
                return None
            positions |= {term} if term.type == wide else set()
    *others, last = total.combiner.results
    if last not in positions or not positions.isdisjoint(others):
        return None

    def step(old: Term, operands: tuple[Term, ...]) -> Term:
        if isinstance(old, Apply) and old in positions:
            return Apply(i32, operands, old.name, old.attributes)
        return own[old] if isinstance(old, Parameter) and old in own else old.rebuilt(operands, {})

    initial = *total.initial[:-1], constant(i32, first)
    elements = (
        *total.elements[:-1],
        _cast("arith.index_cast", Coordinate(ir.IndexType.get(), (), element.index), i32),
    )
    combiner = Combiner(tuple(rewrite(total.combiner.results, step)), reorderable=True)
    return Reduce(
        initial[total.position].type, initial + elements, total.over, combiner, total.position
    )


def _as_coordinate(term: Term) -> Coordinate | None:
    if isinstance(term, Apply) and term.name == "arith.index_cast":
        [term] = term.operands
    return term if isinstance(term, Coordinate) else None


def _cast(name: str, term: Term, to: ir.Type) -> Term:
    return Apply(to, (term,), name, ())
