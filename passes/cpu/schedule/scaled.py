"""Products of bytes and 4-bit codes whose scales change from block to block along K.

The codes go through a dot instruction, and each block's sum is then scaled:

    sum over k of (a * s) * ((c - z) * t)   is   sum over blocks of s * t * (dot(a, c) - z * sum(a))
"""

from typing import NamedTuple

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.size import is_symbolic
from ....dialects.panel import SCALED, Axis
from ....dialects.support.elements import integer
from ....dialects.targets.dots import DOTS
from ....dialects.targets.processors import Processor
from ...kernel_ir.stage import Stage
from ...kernel_ir.terms import Apply, Term, constant, constant_value, substituted
from .dots import sum_of_dots, word_of
from .matrices import Matrices, varies_within

_BLOCKS = 32, 16
"""In steps of K. The pairs of no more than 32 can be added up in 16 bits."""


class _Codes(NamedTuple):
    codes: Term
    scale: Term
    zero: Term


def in_scaled_words(matrices: Matrices, cpu: Processor) -> Matrices | None:
    """None unless each product has such bytes on its left, and such codes on its right."""
    dots = (DOTS[name] for name in cpu.dots)
    dot = next((dot for dot in dots if dot.operands[1] == "i8"), None)
    stage, k = matrices.stage, matrices.stage.dims[Axis.K]
    found = {x.total: (_nibbles(x.right), _bytes(x.left)) for x in matrices.products}
    pairs = {total: (c, a) for total, (c, a) in found.items() if c and a}
    if not dot or len(pairs) < len(found) or is_symbolic(k.extent):
        return None
    shared = [term for pair in pairs.values() for x in pair for term in (x.scale, x.zero)]
    blocks = (n for n in _BLOCKS if k.extent % n == 0)
    block = next((n for n in blocks if not any(varies_within(x, k, n) for x in shared)), None)
    if not block:
        return None
    words = Dim(Axis.K, k.extent // dot.steps)

    def scaled(operand: _Codes) -> Term:
        parameters = substituted(operand[1:], {k: Index.of(words) * dot.steps})
        word = word_of(operand.codes, k, words, integer(32))
        return Apply(operand.scale.type, (word, *parameters), SCALED, ())

    sums: dict[Term, Term] = {
        x: sum_of_dots(x, dot, [*map(scaled, pair)], words) for x, pair in pairs.items()
    }
    extents = block // dot.steps, k.extent // block
    return Matrices(Stage((*stage.dims[:-1], words), stage.replacing(sums).stores), extents)


def _bytes(operand: Term) -> _Codes | None:
    match operand:
        case Apply(name="arith.mulf", operands=[Apply(name="arith.sitofp") as value, scale]):
            [codes] = value.operands
            is_narrow = codes.type == integer(8) and str(scale.type) == "f32"
            return _Codes(codes, scale, constant(scale.type, 0)) if is_narrow else None
    return None


def _nibbles(operand: Term) -> _Codes | None:
    if not (isinstance(operand, Apply) and operand.name == "arith.mulf"):
        return None
    (value, scale), zero = operand.operands, constant(operand.type, 0)
    if isinstance(value, Apply) and value.name == "arith.subf":
        value, zero = value.operands
    match value:
        case Apply(name="arith.uitofp", operands=[Apply(name="arith.andi") as codes]):
            is_narrow = codes.type == integer(8) and constant_value(codes.operands[1]) == 15
            return _Codes(codes, scale, zero) if is_narrow else None
    return None
