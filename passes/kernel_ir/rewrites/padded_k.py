"""Padding the K of a product inside, so that no step or vector runs from one window into the next.

Flattened, the 3 x 3 windows of 6 channels lie anyhow in steps of 32: each address takes divisions,
and no two are known to be neighbours. With zeros between groups, every step has the same shape.

    as it is             9 9 9 5 | 4 9 9 .
    rows of 3 as 4       3 . 3 . 3 . 3 . 3 . 3 . 3 . 3 . | 3 . 3 . and so on
    3 windows a step     9 9 9 . | 9 9 9 .
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from math import ceil

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.linear_layout import ceil_log2
from ....dialects.algebra.size import ceil_div, hint, is_symbolic
from ..products import digits_of
from ..stage import size_of
from ..terms import Substitution, Term, substituted
from .split_k import masked


@dataclass(frozen=True)
class PaddedK:
    dims: tuple[Dim, ...]
    """Slowest first."""
    old_dims: Substitution = field(default_factory=dict)
    """Those that were replaced, in terms of the new."""
    conditions: tuple[Index, ...] = ()
    """Where one is negative, both operands are 0."""

    def operand(self, term: Term) -> Term:
        return reduce(masked, self.conditions, substituted([term], self.old_dims)[0])


def paddings(k: tuple[Dim, ...], step: int) -> Iterator[PaddedK]:
    """Those that take at most a third more steps, or one more. The shortest groups come first."""
    steps = ceil(hint(size_of(k)) / step)
    most = step * (steps + max(1, steps // 3))
    for at in reversed(range(1, len(k))):
        size = size_of(k[at:])
        if is_symbolic(size) or size % step == 0:
            return
        if size.bit_count() == 1:
            continue
        lengths = (size + -size % (1 << bits) for bits in range(ceil_log2(size), 0, -1))
        alone = (_grouped(k, at, 1, length) for length in lengths if length > size)
        if not is_symbolic(extent := k[at - 1].extent) and 1 < step // size < extent:
            together = _grouped(k, at, step // size, step)
            yield from [together] * (hint(size_of(together.dims)) <= most)
        yield from [each for each in alone if hint(size_of(each.dims)) <= most][:1]


def _grouped(k: tuple[Dim, ...], at: int, count: int, length: int) -> PaddedK:
    """Groups of that length, which hold the dimensions from `at` on so many times."""
    *slower, across = k[:at]
    size, group = size_of(k[at:]), Dim(across.position, ceil_div(across.extent, count))
    within = Dim(k[at].position, length)
    place = Index.of(within)
    if count == 1:
        return PaddedK((*k[:at], within), digits_of(place, k[at:]), (size - 1 - place,))
    number = Index.of(group) * count + place // size
    conditions = count * size - 1 - place, across.extent - 1 - number
    old_dims = {across: number, **digits_of(place % size, k[at:])}
    return PaddedK((*slower, group, within), old_dims, conditions)
