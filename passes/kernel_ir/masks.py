"""Finding where the first products of a nest are not wanted, because a mask rules them out.

A mask is any term that does not depend on the product, and that a term which does takes in: the
condition of a select, or something that is added. Given its ruling value, false or true or -inf,
a few terms after it have known values too:

    x = select(false, score, -inf)  is -inf,   x - max  is -inf,   exp  is 0,   0 / sum  is 0

If every fold then takes in its identity and every weight is 0, the place adds to no result.
The steps assume that their other operands are finite, as docs/numerics.md says.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from math import inf

from ...dialects.support.elements import integer
from ...dialects.support.mlir import ir
from .combiners import combiner_of
from .nested import NestedProducts
from .terms import Apply, Reduce, Term, Test, apply, compare, constant, constant_value, postorder

_IDENTITIES = {"arith.addf": 0, "arith.maximumf": -inf, "arith.maxnumf": -inf}


def wanted_where(nest: NestedProducts) -> Term | None:
    """A condition that fails only where the first products have no effect. None without a mask."""
    roots = [*nest.weights, *(x for total in nest.totals for x in total.elements)]
    terms = postorder(roots, stop=lambda term: isinstance(term, Reduce))
    conditions = [
        _differs(mask, value)
        for mask, value in dict.fromkeys(_masks(nest, terms))
        if _rules_out(nest, _consequences(terms, mask, value))
    ]
    return reduce(lambda a, b: apply("arith.andi", a, b), conditions) if conditions else None


def _masks(nest: NestedProducts, terms: Sequence[Term]) -> Iterator[tuple[Term, float]]:
    reducing = set[Term]()
    for term in terms:
        if isinstance(term, Reduce) or not reducing.isdisjoint(term.operands):
            reducing.add(term)
        if term in reducing and isinstance(term, Apply):
            for mask in (x for x in term.operands if x not in reducing):
                if nest.dims.middle in mask.dims and isinstance(mask.type, ir.FloatType):
                    yield mask, -inf
                elif nest.dims.middle in mask.dims and mask.type == integer(1):
                    yield from ((mask, 0), (mask, 1))


def _consequences(terms: Sequence[Term], mask: Term, value: float) -> dict[Term, float]:
    known = {mask: value}
    for term in terms:
        if isinstance(term, Apply) and term is not mask:
            own = constant_value(term)
            own = _value(term.name, [*map(known.get, term.operands)]) if own is None else own
            known |= {} if own is None else {term: own}
    return known


def _value(name: str, operands: Sequence[float | None]) -> float | None:
    x, y, z = [*operands, None, None, None][:3]
    match name.partition(".")[2]:
        case "select" if x is not None or y == z:
            return y if x else z
        case "extf" | "truncf" if x in (0, -inf):
            return x
        case "exp" | "exp2" if x == -inf:
            return 0
        case "addf" if -inf in (x, y) and inf not in (x, y):
            return -inf
        case "addf" | "subf" if x == y == 0:
            return 0
        case "negf" if x == 0:
            return 0
        case "subf" if x == -inf != y:
            return -inf
        case "mulf" if 0 in (x, y) and not {x, y} & {inf, -inf}:
            return 0
        case "divf" if x == 0 != y:
            return 0
        case "mulf" | "divf" if x == -inf and y is not None and 0 < y < inf:
            return -inf
    return None


def _rules_out(nest: NestedProducts, known: dict[Term, float]) -> bool:
    def ignores(total: Reduce) -> bool:
        return any(
            total.combiner == combiner_of(name, total.type) and known.get(total.elements[0]) == x
            for name, x in _IDENTITIES.items()
        )

    return all(known.get(x) == 0 for x in nest.weights) and all(map(ignores, nest.totals))


def _differs(mask: Term, value: float) -> Term:
    if isinstance(mask.type, ir.FloatType):
        return compare("une", mask, constant(mask.type, value))
    if value and isinstance(mask, Test):
        return Test(mask.type, (), -1 - mask.condition)
    return apply("arith.xori", mask, constant(mask.type, -1)) if value else mask
