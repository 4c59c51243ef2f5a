"""narrow-products: a product of quantized operands becomes one of their bytes.

Scales that stay the same along K are taken out of the sum, which is then exact in i32:

    sum((a - y) * s * (b - z) * t)   is   s * t * sum((a - y) * (b - z))

For an instruction that multiplies bytes as they are, so are the zero points:

    sum((a - y) * (b - z))   is   sum(a * b) - y * sum(b - z) - z * sum(a)

Of the two sums that this adds, one is mostly of weights, and is folded.

Scales that change from block to block stay in the sum. `nibbles` prepares such products.
"""

from dataclasses import dataclass
from functools import partial, reduce
from math import prod
from typing import ClassVar

from ....dialects.algebra.index_map import Shape, dims_of
from ....dialects.algebra.size import is_at_least
from ....dialects.support.elements import integer
from ....dialects.targets.dots import DOTS, Dot
from ..graph.generics import accumulate, associative_step, elementwise, read
from ..graph.nodes import Constant, Node, Operation, Reduced, ScalarNode, TensorNode, postorder
from ..graph.replacing import rebuilt, replace_nodes
from ..graph.rewriting import GraphPass
from ..graph.scalars import arith, literal
from ..graph.views import is_zero, splat
from .nibbles import in_nibbles
from .quantized import Quantized, as_quantized, element_of, known_table, source_of, varies_along
from .shared_sums import own_loops, shared_sum
from .whole_words import has_whole_words, loop_to_pad, padded

_LONGEST_EXACT = (1 << 31) // 255**2
_FEW_WEIGHTS = 1 << 16
_KINDS = {("arith.addi", "arith.muli", "i32"), ("arith.addf", "arith.mulf", "f32")}


@dataclass(frozen=True)
class NarrowProducts(GraphPass):
    """Takes the scales, and perhaps the zero points, out of products of quantized operands."""

    name: ClassVar[str] = "narrow-products"
    instructions: tuple[str, ...] = ()
    """The dot instructions that are to take the products."""

    def rewrite(self, roots: list[Node]) -> list[Node]:
        dots = [dot for name, dot in DOTS.items() if name in self.instructions and dot.steps == 4]
        products = (x for x in postorder(roots) if isinstance(x, Reduced) and _term(x))
        return replace_nodes(roots, {x: partial(_narrowed, dots, x) for x in products})


def _term(total: Reduced) -> Operation | None:
    """The multiplication, if it is a sum of products from 0."""
    step = associative_step(recurrences := total.reduction.recurrences)
    if step and isinstance(term := step[1], Operation) and is_zero(recurrences[0].init):
        return term if (step[0].name, term.name, str(total.element)) in _KINDS else None
    return None


def _operands(total: Reduced, term: Operation) -> list[Quantized]:
    """Over all its loops. None unless it multiplies two whose parameters stay the same along K."""
    reduced = total.reduction.reduced
    # A sum of integers wraps in the same way, but one of floats must fit.
    if not (total.element == integer(32) or is_at_least(_LONGEST_EXACT, prod(reduced))):
        return []
    k = dims_of((*total.shape, *reduced))[len(total.shape) :]
    found = (as_quantized(operand, (*total.shape, *reduced)) for operand in term.operands)
    operands = [x for x in found if x and varies_along(x.zero, x.scale).isdisjoint(k)]
    return operands if len(operands) == 2 else []


def _narrowed(dots: list[Dot], old: Reduced, new: dict[Node, Node]) -> Node:
    total = rebuilt(old, new)
    if not (isinstance(total, Reduced) and (term := _term(total))):
        return total
    if not (operands := _operands(total, term)):
        return (dots and in_nibbles(total, term)) or total
    signs = _signs(dots, operands)
    are_integers = total.element == integer(32)
    if not _is_matrix_product(total, operands):
        return total if are_integers else _with_float_weights(total, term)
    if not (has_whole_words(total) or (signs and loop_to_pad(total, operands))):
        return total
    if signs:
        result = _of_bytes(*_in_signs(signs, *operands), total)
    elif are_integers:
        return total
    else:
        result = _sum(total, operands[0].centred, operands[1].centred, total.reduction.reduced)
    if not are_integers:
        scales = [element_of(operand.scale) for operand in operands if operand.scale]
        result = arith("sitofp", result, to=total.element)
        result = reduce(partial(arith, "mulf"), scales, result)
    return elementwise(total.shape, result)


def _signs(dots: list[Dot], operands: list[Quantized]) -> set[frozenset[str]]:
    """The pairs of byte types that some instruction would take."""
    kinds = {"ui8": "ui8", "i8": "i8"} | ({"i7": "i8"} if any(x.is_i7 for x in operands) else {})
    return {frozenset(kinds[x] for x in d.operands) for d in dots if kinds.keys() >= {*d.operands}}


def _is_matrix_product(total: Reduced, operands: list[Quantized]) -> bool:
    """In any other, such as a depthwise layer, floats are the faster."""
    first, second = (
        {x for x in varies_along(each.codes) if x.position < len(total.shape)} for each in operands
    )
    return first.isdisjoint(second) or bool(first - second and second - first)


def _with_float_weights(total: Reduced, term: Operation) -> TensorNode:
    """A depthwise layer has few. Dequantized at each use, they would take longer than the sums."""
    reduced, [recurrence] = total.reduction.reduced, total.reduction.recurrences

    def stored(operand: ScalarNode) -> ScalarNode:
        tensor = elementwise((*total.shape, *reduced), operand)
        is_few = is_at_least(_FEW_WEIGHTS, prod(dim.extent for dim in varies_along(tensor)))
        table = known_table(tensor) if is_few else None
        return table.as_scalar(operand.type) if table else operand

    return accumulate(reduced, "addf", recurrence.init, arith("mulf", *map(stored, term.operands)))


def _in_signs(signs: set[frozenset[str]], *operands: Quantized) -> tuple[Quantized, Quantized]:
    """A zero point on one side costs a sum of the other, which is free only of weights."""

    def cost_of_flip(operand: Quantized) -> tuple[bool, bool]:
        is_constant = isinstance(source_of(operand.codes)[0], Constant)
        return not operand.zero, is_constant != bool(operand.zero)

    first, second = sorted(operands, key=cost_of_flip)
    return first if {first.sign, second.sign} in signs else first.flipped, second


def _of_bytes(a: Quantized, b: Quantized, total: Reduced) -> ScalarNode:
    k = None if has_whole_words(total) else loop_to_pad(total, (a, b))
    left, right = (padded(x, k) if k else x for x in (a, b))
    result = _sum(total, left.factor, right.factor, left.codes.shape[len(total.shape) :])
    for one, other in (a, b), (b, a._replace(zero=None)):
        if one.zero:
            excess = arith("muli", one.widened(one.zero), _centred_sum(other, total))
            result = arith("subi", result, excess)
    return result


def _centred_sum(operand: Quantized, total: Reduced) -> ScalarNode:
    own, kept = own_loops(total, operand.codes, operand.zero)
    return shared_sum(total, kept, "addi", operand.through(own).centred)


def _sum(total: Reduced, a: ScalarNode, b: ScalarNode, reduced: Shape) -> ScalarNode:
    start = splat(total.shape, literal(0, a.type))
    return read(accumulate(reduced, "addi", start, arith("muli", a, b)))
