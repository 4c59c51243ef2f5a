"""A comparison of coordinates as a test on one index, about which bounds can tell.

A causal mask comes as `key - query <= 0` in 64-bit integers. As the test `query - key >= 0` it
takes one narrow comparison, and a corner of a block shows whether it holds anywhere in it.
"""

from ....dialects.algebra.index import Index
from ....dialects.support.mlir import ir
from ...arithmetic.arith import INTEGER_PREDICATES
from ..stage import Stage
from ..terms import Apply, Coordinate, Term, Test, constant_value, simplest_condition

_SIGNS_AND_MARGINS = {"sge": (1, 0), "sgt": (1, 1), "sle": (-1, 0), "slt": (-1, 1)}


def with_tests(stage: Stage) -> Stage:
    indices: dict[Term, Index] = {}

    def step(old: Term, operands: tuple[Term, ...]) -> Term:
        known = [indices[x] for x in old.operands if x in indices]
        if isinstance(old, Apply | Coordinate) and len(known) == len(old.operands):
            if (condition := _condition(old, known)) is not None:
                return Test(old.type, (), simplest_condition(condition))
            if (index := _index(old, known)) is not None and _fits(index, old.type):
                indices[old] = index
        return old.rebuilt(operands, {})

    return stage.rewritten(step)


def _condition(term: Term, operands: list[Index]) -> Index | None:
    if not (isinstance(term, Apply) and term.name == "arith.cmpi"):
        return None
    predicate = INTEGER_PREDICATES[dict(term.attributes)["predicate"].value]
    if predicate not in _SIGNS_AND_MARGINS:
        return None
    sign, margin = _SIGNS_AND_MARGINS[predicate]
    return (operands[0] - operands[1]) * sign - margin


def _index(term: Apply | Coordinate, operands: list[Index]) -> Index | None:
    if isinstance(term, Coordinate):
        return term.index
    match term.name.removeprefix("arith."), operands:
        case "constant", [] if isinstance(value := constant_value(term), int):
            return Index.of(value)
        case "index_cast" | "extsi" | "trunci", [x]:
            return x
        case "addi", [x, y]:
            return x + y
        case "subi", [x, y]:
            return x - y
    return None


def _fits(index: Index, type: ir.Type) -> bool:
    """With room for the difference of two."""
    bits = 64 if isinstance(type, ir.IndexType) else type.width
    return bits > 1 and max(map(abs, index.limits)) < 1 << bits - 2
