"""Small sliding windows, as of pooling and depthwise convolution, written out tap by tap.

As a reduction, a 3 x 3 window would be shared among threads, and its padding tested lane by lane.
Written out, it is elementwise work on nine shifted loads: lanes follow the channels or the row,
vectors stay whole, and a thread loads once what its neighbouring results have in common.
"""

from collections.abc import Iterable
from itertools import product

from ....dialects.algebra.index import Index
from ....dialects.algebra.size import hint, is_symbolic
from ..combiners import is_sum
from ..products import without_zero_padding
from ..stage import Stage, size_of
from ..terms import Apply, Coordinate, Load, Reduce, Term, apply, postorder, substituted

_MOST_LOADS = 128


def slides(loads: Iterable[Load]) -> bool:
    """Whether one of them reads windows that overlap."""
    return any(hint(size_of(x.address.dims)) > hint(x.buffer.elements) for x in loads)


def folds_prefixes(stage: Stage) -> bool:
    """Whether it folds rows only up to each result's own place, as a block of a scan does."""
    inner = _folded(stage)
    tests = (x.operands[0] for x in inner if isinstance(x, Apply) and x.name == "arith.select")
    places = (postorder([test]) for test in tests if test.dims.difference(stage.reduced))
    return any(
        isinstance(x, Coordinate) and x.dims & {*stage.reduced} for each in places for x in each
    )


def shares_taps(stage: Stage) -> bool:
    """Whether neighbouring results fold the same elements, so that writing them out saves loads."""
    return slides(x for x in _folded(stage) if isinstance(x, Load)) or folds_prefixes(stage)


def written_out(stage: Stage, masked_loads_give_zero: bool = True) -> Stage | None:
    """The same work with no reduction, if that is small."""
    if len(stage.reduction_levels) != 1 or any(map(stage.spans_rows, stage.stores)):
        return None
    inner = _folded(stage)
    loads = [term for term in inner if isinstance(term, Load)]
    taps = size_of(stage.reduced)
    if is_symbolic(taps) or max(len(loads), len(inner) / 8) * taps > _MOST_LOADS:
        return None
    if masked_loads_give_zero:
        stage = stage.rewritten(lambda term, new: without_zero_padding(term.rebuilt(new, {})))
    totals: dict[Term, Term] = {}
    for fold in dict.fromkeys(term.siblings[0] for term in stage.reductions):
        carried = list(fold.initial)
        for point in product(*(range(dim.extent) for dim in fold.over)):
            tap = dict(zip(fold.over, map(Index.of, point), strict=True))
            carried = _with_tap(fold, carried, substituted(fold.elements, tap))
        totals |= zip(fold.siblings, carried, strict=True)
    return stage.replacing(totals).renumbered(stage.parallel)


def _folded(stage: Stage) -> list[Term]:
    return postorder(element for term in stage.reductions for element in term.elements)


def _with_tap(fold: Reduce, carried: list[Term], elements: list[Term]) -> list[Term]:
    match elements:
        case [Apply(name="arith.mulf", operands=operands)] if is_sum(fold):
            return [apply("math.fma", *operands, *carried)]
    return fold.combiner([*carried, *elements])
