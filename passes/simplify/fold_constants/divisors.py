"""A few constant divisors, such as one for each colour of an image, as literals.

A correctly rounded division is dear on a GPU, and most of it depends on the divisor alone. Where a
thread holds every channel, LLVM picks among the literals, and does that part at compile time.
"""

from collections.abc import Sequence
from functools import partial

from ....dialects.support.elements import dtype_of
from ..graph.generics import bare_loop
from ..graph.nodes import Constant, Node, Operation, Read, ScalarNode, View, postorder
from ..graph.replacing import Replacement
from ..graph.scalars import arith, is_below, literal, loop

_MOST_DIVISORS = 4


def inline_divisors(roots: Sequence[Node]) -> dict[Node, Replacement]:
    divisions = (x for x in postorder(roots) if isinstance(x, Operation) and x.name == "arith.divf")
    return {
        division: partial(_divided, division, divisor)
        for division in divisions
        if (divisor := _as_literals(division.operands[1]))
    }


def _divided(division: Operation, divisor: ScalarNode, new: dict[Node, Node]) -> Node:
    numerator = new[division.operands[0]]
    assert isinstance(numerator, ScalarNode)
    return arith("divf", numerator, divisor)


def _as_literals(divisor: ScalarNode) -> ScalarNode | None:
    """If it is an element of a short constant vector, along one of the loops."""
    if not isinstance(divisor, Read):
        return None
    tensor, point = divisor.tensor, divisor.coordinates
    if isinstance(tensor, View):
        point, tensor = tensor.map(point), tensor.source
    moving = [index for index in point if not index.is_constant]
    if not isinstance(tensor, Constant) or len(moving) != 1 or not (dim := bare_loop(moving[0])):
        return None
    if not dim.extent == tensor.array.size <= _MOST_DIVISORS:
        return None
    values = tensor.array.view(dtype_of(tensor.element)).flat
    *earlier, chosen = (literal(float(value), tensor.element) for value in values)
    for place, value in reversed(list(enumerate(earlier))):
        chosen = arith("select", is_below(loop(dim), place + 1), value, chosen)
    return chosen
