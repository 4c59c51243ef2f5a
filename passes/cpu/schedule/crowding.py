"""Crowded rows: those that lie a large power of two apart, and so share the sets of a cache.

A transpose works on many rows at once. Of rows 4 KiB apart, a cache keeps only as many lines as one
set has. So a copy that reads such rows walks along them, and finishes each line that it begins. One
that writes more of them at a time than a set holds goes by way of scratch memory.
"""

from math import prod

from ...kernel_ir.accesses import Access, Tile, accesses_of
from ...kernel_ir.stage import Stage

_WAYS = 8
_CROWDED_BYTES = 2048
"""Rows whose pitch is a multiple of this fall into one or two sets."""


def crowded_accesses(stage: Stage, tile: Tile) -> list[Access]:
    """Those with crowded rows that another access takes side by side."""
    steps = {a: [x for x in a.steps.items() if tile.get(x[0], 1) > 1] for a in accesses_of(stage)}
    fastest = {dim for each in steps.values() for dim, _ in each[:1]}
    return [
        access
        for access, each in steps.items()
        if any(dim in fastest and step % _CROWDED_BYTES == 0 for dim, step in each)
    ]


def overflows_a_set(access: Access, box: Tile) -> bool:
    rows = (box[dim] for dim, step in access.steps.items() if step % _CROWDED_BYTES == 0)
    return prod(rows) > _WAYS


def crowded_load(stage: Stage, tile: Tile) -> Access | None:
    """That of a copy, if it has more such rows than a set holds, and its store has none."""
    crowded = crowded_accesses(stage, tile) if stage.is_copy else []
    if len(crowded) != 1 or crowded[0].is_store:
        return None
    many = {dim: size for dim, size in tile.items() if size > _WAYS}
    return crowded[0] if crowded_accesses(stage, many) else None
