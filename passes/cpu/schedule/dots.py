"""Products of narrow elements, several steps of K to an instruction.

Each operand becomes a term for a 32-bit word, which holds its elements at neighbouring steps:

    sum over k of a[k] * b[k]   becomes   sum over j of dot(word(a, j), word(b, j))

To all that follows, that is a product of 32-bit elements with a half or a quarter of the K. It is
packed, and constants are laid out, as for any other, and the weights stay in their own type.
"""

from collections.abc import Sequence

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.size import is_long
from ....dialects.panel import DOT, WORD, Axis
from ....dialects.support.attributes import to_attribute
from ....dialects.support.mlir import ir
from ....dialects.targets.dots import DOTS, IS_I7, Dot, Sums
from ....dialects.targets.processors import Processor
from ...kernel_ir.stage import Stage, size_of
from ...kernel_ir.terms import (
    Apply,
    Load,
    Reduce,
    Term,
    apply,
    constant,
    constant_value,
    postorder,
    substituted,
)
from .matrices import Matrices, is_packed_ahead

_HALF_BITS = 16
_EXTENSIONS = {"ui8": "arith.extui", "i8": "arith.extsi", "i7": "arith.extsi", "bf16": "arith.extf"}


def dot_for(stage: Stage, cpu: Processor) -> Dot | None:
    """The fastest that suits the operands of a stage of products, and a dimension of its K."""
    for dot in (DOTS[name] for name in cpu.dots):
        divides = any(dim.extent % dot.steps == 0 for dim in stage.reduced)
        if (
            divides
            and size_of(stage.reduced) != dot.steps
            and all(_in_order(x, dot) for x in stage.reductions)
        ):
            return dot
    return None


def in_words(matrices: Matrices, dot: Dot) -> Matrices:
    stage, (fastest, *slower) = matrices.stage, matrices.k_extents
    words = Dim(Axis.K, stage.dims[Axis.K].extent // dot.steps)
    stores = stage.replacing({x: _of_words(x, dot, words) for x in stage.reductions}).stores
    extents = tuple(filter(is_long, (fastest // dot.steps, *slower)))
    return Matrices(Stage((*stage.dims[:-1], words), stores), extents)


def with_word_loads(matrices: Matrices) -> Matrices:
    """For pricing and for code: a word whose parts lie side by side, or will, is one load."""
    dims = matrices.stage.dims

    def step(term: Term, parts: tuple[Term, ...]) -> Term:
        first = parts[0] if isinstance(term, Apply) and term.name == WORD else None
        if not isinstance(first, Load) or first.operands or first.buffer.pitch:
            return term.rebuilt(parts, {})
        count = len(parts)
        buffer = first.buffer._replace(elements=first.buffer.elements // count)
        if is_packed_ahead(first, dims):  # Only ever priced: `pack-constants` gives the address.
            return Load(term.type, (), buffer, first.address, ())
        beside = (
            Load(first.type, (), first.buffer, first.address + n, first.guards)
            for n in range(count)
        )
        if parts != tuple(beside) or first.address.alignment % count:
            return term.rebuilt(parts, {})
        return Load(term.type, (), buffer, first.address // count, first.guards)

    has_words = any(isinstance(x, Apply) and x.name == WORD for x in matrices.stage.terms)
    return Matrices(matrices.stage.rewritten(step), matrices.k_extents) if has_words else matrices


def _in_order(total: Reduce, dot: Dot) -> Sequence[Term]:
    """Its operands in the instruction's order and types, or none if they do not suit it."""
    operands = total.elements[0].operands
    if str(total.type) != ("f32" if "bf16" in dot.operands else "i32"):
        return ()
    if dot.sums is Sums.HALVES:  # It is for the short blocks of scaled codes.
        return ()
    if "i16" in dot.operands:
        return operands if all(map(_fits_half, operands)) else ()
    for pair in operands, operands[::-1]:
        narrow = [x for x in map(_narrow, pair, dot.operands) if x]
        if len(narrow) == 2:
            return narrow
    return ()


def _narrow(operand: Term, element: str) -> Term | None:
    if not (isinstance(operand, Apply) and operand.name == _EXTENSIONS[element]):
        return None
    [narrow] = operand.operands
    if element == "i7":
        return narrow if IS_I7 in dict(operand.attributes) else None
    return narrow if str(narrow.type) == element.lstrip("u") else None


def _of_words(total: Reduce, dot: Dot, words: Dim) -> Term:
    [k], operands = total.over, _in_order(total, dot)
    return sum_of_dots(total, dot, [word_of(x, k, words, total.type) for x in operands], words)


def sum_of_dots(total: Reduce, dot: Dot, operands: Sequence[Term], words: Dim) -> Term:
    element = Apply(total.type, tuple(operands), DOT, (("instruction", to_attribute(dot.name)),))
    return Reduce(total.type, (*total.initial, element), (words,), total.combiner, 0)


def word_of(operand: Term, k: Dim, words: Dim, type: ir.Type) -> Term:
    steps = k.extent // words.extent
    places = (Index.of(words) * steps + n for n in range(steps))
    return _word([substituted([operand], {k: place})[0] for place in places], type)


def _word(parts: Sequence[Term], type: ir.Type) -> Term:
    """Padding, flipped signs and nibbles are taken on whole words, so that loads stay whole."""
    first = parts[0]
    if first.type == type:  # They are computed in 32 bits, though they fit 16.
        low = apply("arith.andi", first, constant(type, (1 << _HALF_BITS) - 1))
        return apply("arith.ori", low, apply("arith.shli", parts[1], constant(type, _HALF_BITS)))
    if isinstance(first, Apply) and all(getattr(x, "name", "") == first.name for x in parts):
        columns = list(zip(*(part.operands for part in parts), strict=True))
        if first.name in ("arith.xori", "arith.andi"):
            return apply(first.name, *(_word(column, type) for column in columns))
        if first.name == "arith.shrui" and len(set(columns[1])) == 1:
            amount, ones = columns[1][0], constant(first.type, -1)
            wide = Apply(type, (amount,), "arith.extui", ())
            shifted = apply(first.name, _word(columns[0], type), wide)
            kept = Apply(type, (apply(first.name, ones, amount),) * len(parts), WORD, ())
            return apply("arith.andi", shifted, kept)
        if first.name == "arith.select" and len(set(columns[0])) == 1:
            return apply(first.name, columns[0][0], *(_word(x, type) for x in columns[1:]))
    return Apply(type, tuple(parts), WORD, ())


def _fits_half(operand: Term) -> bool:
    """As a byte does, less its zero point."""
    bounds: dict[Term, tuple[float, float]] = {}
    for term in postorder([operand]):
        bounds[term] = _bounds(term, [bounds[x] for x in term.operands])
    low, high = bounds[operand]
    return low >= -(1 << _HALF_BITS - 1) and high < 1 << _HALF_BITS - 1


def _bounds(term: Term, operands: list[tuple[float, float]]) -> tuple[float, float]:
    """Of an integer, read as signed."""
    limit = 1 << getattr(term.type, "width", 64) - 1
    low, high = whole = float(-limit), float(limit - 1)
    match term.name.removeprefix("arith.") if isinstance(term, Apply) else "", operands:
        case "constant", _:
            low = high = constant_value(term) or 0
        case "extsi", [x]:
            low, high = x
        case "extui", [x]:
            low, high = x if x[0] >= 0 else (0, (1 << term.operands[0].type.width) - 1)
        case "addi", [x, y]:
            low, high = x[0] + y[0], x[1] + y[1]
        case "subi", [x, y]:
            low, high = x[0] - y[1], x[1] - y[0]
        case "select", [_, x, y]:
            low, high = min(x[0], y[0]), max(x[1], y[1])
    return (low, high) if whole[0] <= low <= high <= whole[1] else whole
