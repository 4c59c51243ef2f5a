"""Non-aligned reshapes: those that cut across a tensor's dimensions, such as 6x10 to 4x15.

Such a reshape is free only from the one order in which its source is flat. From any other, a step
along any dimension of the view jumps in memory, and no tile of the view can follow the grain.
"""

from itertools import permutations

from ...dialects.algebra.index import Index
from ...dialects.algebra.index_map import IndexMap, Shape
from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.algebra.size import hint
from .layouts import dense_in, layout_order

_MOST_AXES = 4


def aligning_layout(layout: MemoryLayout, shape: Shape, view: IndexMap) -> MemoryLayout | None:
    """A layout in which a view would read its source in longer runs than it does in this one."""
    address = layout.address(view.results)
    if not is_non_aligned(address):
        return None
    order = layout_order(layout)
    cut = [axis for axis in order if is_non_aligned(view.results[axis])][:_MOST_AXES]
    others = [axis for axis in order if axis not in cut]
    rest = others[: order.index(cut[0])] if cut else []
    orders = (
        (*kept, *first, *(axis for axis in others if axis not in kept))
        for kept in (rest, [])
        for first in permutations(cut)
    )
    best = min((dense_in(o, shape) for o in orders), key=lambda x: _jumps(x.address(view.results)))
    return best if _jumps(best.address(view.results)) < _jumps(address) else None


def is_non_aligned(index: Index) -> bool:
    """Whether it divides a sum of several variables or digits."""
    return any(len(division.operand.terms) > 1 for division in index.divisions())


def _jumps(address: Index) -> tuple[int, int]:
    """The shortest step that it can take, and how many divisions it needs."""
    steps = (abs(hint(address.slope(dim))) for dim in address.dims)
    return min(filter(None, steps), default=0), len(list(address.divisions()))
