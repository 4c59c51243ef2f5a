"""A few tiles that stand for all of a stage's, at the hints.

Tiles differ most in whether the edge of the space cuts them short, so each combination of edges is
a stratum with its exact weight. So is each phase of a guard that repeats, as that of padding
between elements does. Within a stratum, tiles differ in alignment and in which other guards hold.
A Latin hypercube covers that: along every dimension, each equal share of the tiles gets one sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import ceil, gcd, lcm, prod

import numpy as np

from ....dialects.algebra.index import Dim, Remainder
from ....dialects.algebra.size import hint
from ..tile.thread_indexing import ThreadIndexing
from ..tile.vectors import Array, Guards

_MOST_PHASES = 16


@dataclass(frozen=True)
class Samples:
    numbers: dict[Dim, Array]
    """For each of the tile numbers, its value in each sample."""
    weights: Array
    """How many tiles each sample stands for."""


def sample_tiles(
    indexing: ThreadIndexing, varying: Sequence[int], wanted: int, guards: Guards = ()
) -> Samples:
    """About that many of the tiles along the `varying` dimensions. The other numbers are 0."""
    random = np.random.default_rng(0)
    spans, periods = [], _periods(indexing, guards)
    for dim, extent, size in zip(indexing.dims, indexing.usual_space, indexing.tile, strict=True):
        whole = range(extent // size if dim.position in varying else 1)
        is_ragged = dim.position in varying and extent % size
        period = min(periods.get(dim, 1), len(whole))
        phases = [whole[phase::period] for phase in range(period)]
        spans.append([*phases, range(whole.stop, whole.stop + 1)] if is_ragged else phases)
    total = prod(indexing.usual_counts[position] for position in varying)
    points: list[Sequence[int]] = []
    weights: list[float] = []
    for stratum in product(*spans):
        size = prod(map(len, stratum))
        count = ceil(wanted * size / total)
        if size <= 2 * count:
            count = size
            points += product(*stratum)
        else:
            shares = (random.permutation(count) + random.random(count) for _ in stratum)
            columns = [
                s.start + x * len(s) // count * s.step for s, x in zip(stratum, shares, strict=True)
            ]
            points += zip(*columns, strict=True)
        weights += [size / count] * count
    numbers = np.array(points, np.int64).reshape(len(points), len(spans)).T
    return Samples(dict(zip(indexing.tile_numbers, numbers, strict=True)), np.array(weights))


def _periods(indexing: ThreadIndexing, guards: Guards) -> dict[Dim, int]:
    """After how many tiles the guards repeat, as far as the samples can follow them."""
    periods: dict[Dim, int] = {}
    for part in (x for guard in guards for x in guard.divisions() if isinstance(x, Remainder)):
        for dim in sorted(part.operand.dims):
            divisor = max(hint(part.divisor), 1)
            period = divisor // gcd(divisor, indexing.tile[dim.position])
            longer = periods | {dim: lcm(period, periods.get(dim, 1))}
            if prod(longer.values()) <= _MOST_PHASES:
                periods = longer
    return periods
