"""The steps of a nest's loop that a block, or one of its warps, can leave out.

A test on coordinates, as in a causal mask or a window, holds somewhere in a tile only if it does at
its best corner. That bounds the loop, so nothing is even fetched. Any other mask is worked out at
each step, and a warp that finds it all false skips the products.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .....dialects.algebra.index import Dim, Index
from .....dialects.algebra.size import ceil_div, hint, is_symbolic
from .....dialects.tile import STEP
from ....kernel_ir.terms import Apply, Term, Test, compare, constant_value, simplest_guards
from .form import NestForm, NestTile

_SAMPLES = 1 << 14


class Skips(NamedTuple):
    guards: tuple[Index, ...]
    """As on a tile.loop."""
    wanted: Term | None
    """The mask, unless the guards say all that it does."""


def find_skips(form: NestForm, tile: NestTile) -> Skips:
    dims, sizes = form.nest.dims, (tile.batch, tile.rows, tile.middle)
    counts = (ceil_div(dim.extent, size) for dim, size in zip(dims, sizes, strict=True))
    first, _, step = numbers = [*map(Dim, (0, 1, STEP), counts)]
    within = [*map(Dim, (-1, -2, -3), sizes)]
    point = {
        dim: Index.of(number) * offset.extent + Index.of(offset)
        for dim, number, offset in zip(dims, numbers, within, strict=True)
    }
    guards, is_exact = [], True
    for condition in _conjuncts(form.wanted) if form.wanted else ():
        if not isinstance(condition, Test) or not _is_linear(condition.condition, dims.middle):
            is_exact = False
            continue
        index = condition.condition.substitute(point)
        varying = Index(term for term in index.terms if not Index([term]).dims.isdisjoint(within))
        guards.append(index - varying + varying.bounds[1])
        is_exact &= varying.dims.issubset(within)
    if form.part:
        part, length = form.part
        part = part.substitute({dims.batch: Index.of(first) * tile.batch})
        passed = Index.of(step) - part * (length // tile.middle)
        guards += passed, length // tile.middle - 1 - passed
    return Skips(simplest_guards(guards), None if is_exact else form.wanted)


def share_left(guards: Sequence[Index]) -> float:
    """Of all blocks' steps, at the hints."""
    dims = sorted(frozenset().union(*(guard.dims for guard in guards)))
    most = round(_SAMPLES ** (1 / max(1, len(dims))))
    counts = [max(1, hint(dim.extent)) for dim in dims]
    axes = (np.linspace(0, count - 1, min(count, most)).round().astype(int) for count in counts)
    point = dict(zip((dim.at_hints for dim in dims), np.ix_(*axes), strict=True))
    holds = np.broadcast_arrays(True, *(guard.at_hints.evaluate(point) >= 0 for guard in guards))
    return float(np.mean(np.all(holds, axis=0)))


def _conjuncts(mask: Term) -> Iterator[Term]:
    """An added mask that is 0 where a test holds, and -inf elsewhere, is that test."""
    match mask:
        case Apply(name="arith.andi", operands=operands):
            yield from (part for operand in operands for part in _conjuncts(operand))
        case Apply(name="arith.cmpf", operands=[Apply(name="arith.select") as added, _]) if (
            mask is compare("une", added, added.operands[2])
        ):
            yield from _conjuncts(added.operands[0])
        case _ if not constant_value(mask):
            yield mask


def _is_linear(index: Index, dim: Dim) -> bool:
    is_divided = any(dim in division.operand.dims for division in index.divisions())
    return not (is_divided or is_symbolic(index.slope(dim)))
