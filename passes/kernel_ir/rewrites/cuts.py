"""Cutting a stage where the pieces of a concat meet, so that each part runs only its own piece.

The parts are written by different blocks, so a cut is worth making only where both sides are left
with long runs. Thin pieces stay together, and their block writes whole lines.
"""

from collections.abc import Iterator
from math import gcd

from ....dialects.algebra.index import Dim
from ....dialects.algebra.size import Size, hint, known_divisor
from ....dialects.support.elements import element_bytes
from ....dialects.targets import DRAM_UNIT_BYTES, LINE_BYTES
from ..stage import Stage, Store

_CROWD = 16


def is_wide(run_bytes: int, alignment: int) -> bool:
    """Whether runs of this length are on grain when nothing near them is written with them."""
    return run_bytes >= (2 if alignment % DRAM_UNIT_BYTES == 0 else 8) * DRAM_UNIT_BYTES


def cut_at_pieces(whole: Stage, however_thin: bool = False) -> Iterator[Stage]:
    """Halves a stage of one store, again and again."""
    pending = [whole]
    while pending:
        stage = pending.pop()
        [store] = stage.stores
        free = set(stage.parallel).difference(stage.ordered)
        boundaries = [cut for cut in dict.fromkeys(stage.boundaries()) if cut[0] in free]
        cuts = [
            cut
            for cut in boundaries
            if however_thin or _is_worth_cutting(store, *cut, len(boundaries))
        ]
        if not cuts:
            yield stage
            continue
        dim, place = min(cuts, key=lambda cut: _awkwardness(store, *cut))
        halves = stage.restricted(dim, place, dim.extent), stage.restricted(dim, 0, place)
        pending += [half.split_at_divisions() for half in halves]


def _is_worth_cutting(store: Store, dim: Dim, place: Size, boundaries: int) -> bool:
    step = abs(hint(store.address.slope(dim))) * element_bytes(store.value.type)
    shorter = min(hint(place), hint(dim.extent - place))
    if is_wide(shorter * step, _alignment(store, dim, place)):
        return True
    # Each element is tested against every piece in its stage, so many pieces must accept less.
    is_crowded = boundaries >= (_CROWD if shorter * step >= LINE_BYTES else 3 * _CROWD)
    return is_crowded and 3 * shorter >= hint(dim.extent)


def _awkwardness(store: Store, dim: Dim, place: Size) -> tuple[int, float]:
    """The best cut is on a line, and near the middle."""
    units = gcd(_alignment(store, dim, place), LINE_BYTES) // DRAM_UNIT_BYTES
    return -units, abs(hint(place) / dim.at_hints.extent - 0.5)


def _alignment(store: Store, dim: Dim, place: Size) -> int:
    """In bytes, of the addresses at which the runs after a cut begin."""
    step = store.address.slope(dim)
    slower = (scale for _, scale in store.address.terms if abs(hint(scale)) > abs(hint(step)))
    first = store.address.constant + place * step
    return known_divisor(first, *slower) * element_bytes(store.value.type)
