"""Making work that was traced apart share one iteration space.

Any one-to-one map between two spaces of the same size is correct. The useful one makes two reads
of a buffer the same read, and it is found by listing both spaces in that buffer's memory order.
That puts a transposed sibling on the tile of its input, and a row's statistics on its row.
"""

from collections.abc import Iterable, Sequence

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import delinearize, linearize
from ....dialects.algebra.size import hint
from ..stage import Stage, memory_order, size_of
from ..terms import Load
from ..trace import Refusal
from .interleaved import LONGEST_PERIOD

_Pair = tuple[Index, Index]
"""The addresses at which two spaces read one buffer."""


def share_rows(stage: Stage) -> Stage:
    """Gives all reductions the same dimensions: if possible, those that they are broadcast along.

    A softmax then has one row dimension, which its block reads, reduces twice, and writes.
    No reduction may be nested in another.
    """
    scopes = list(dict.fromkeys(term.over for term in stage.reductions))
    if not scopes:
        return stage
    if len({size_of(scope) for scope in scopes}) > 1:
        raise Refusal("it reduces rows of another length than its consumer")
    if stage.is_sequential:
        if len({term.siblings[0] for term in stage.reductions}) > 1:
            raise Refusal("a reduction that must run in order cannot share its loop")
        return stage

    rows = frozenset().union(*(term.dims for term in stage.reductions))
    along = tuple(dim for dim in stage.parallel if dim not in rows)
    shared = along if size_of(along) == size_of(scopes[0]) else scopes[0]
    values: dict[Dim, Index] = {}
    for scope in scopes:
        if scope != shared:
            pair = _common_read(_reading(stage.loads, scope), _reading(stage.loads, shared))
            values |= match_dims(scope, shared, pair)
    return stage.renumbered([dim for dim in stage.dims if dim not in values], values)


def share_space(kept: Stage, other: Stage) -> Stage | None:
    """One stage that does the work of both, if they then read the same memory."""
    if other.reduced and not kept.reduced:
        kept, other = other, kept
    if kept.size != other.size or kept.is_sequential or other.is_sequential:
        return None
    if any(store.order for store in kept.stores + other.stores):
        return None
    if other.reduced and size_of(other.reduced) != size_of(kept.reduced):
        return None
    pair = _common_read(other.loads, kept.loads)
    if pair is None:
        return None
    if other.reduced:
        values = match_dims(other.parallel, kept.parallel, pair)
        values |= match_dims(other.reduced, kept.reduced, pair)
    else:
        values = match_dims(other.dims, kept.dims, pair)
    moved = other.substitute(values, kept.dims)
    if not any(_are_neighbours(mine, theirs) for mine in moved.loads for theirs in kept.loads):
        return None
    return Stage(kept.dims, kept.stores + moved.stores)


def _are_neighbours(first: Load, second: Load) -> bool:
    """The same elements, or those beside them."""
    gap = first.address - second.address if first.buffer == second.buffer else None
    return gap is not None and gap.is_constant and abs(hint(gap.constant)) < LONGEST_PERIOD


def _reading(loads: Iterable[Load], dims: Sequence[Dim]) -> list[Load]:
    return [load for load in loads if not load.address.dims.isdisjoint(dims)]


def _common_read(sources: Sequence[Load], targets: Sequence[Load]) -> _Pair | None:
    """Of the largest buffer that both read."""
    addresses = {load.buffer: load.address for load in reversed(targets)}
    common = [load for load in sources if load.buffer in addresses]
    largest = max(common, key=lambda load: hint(load.buffer.elements), default=None)
    return (largest.address, addresses[largest.buffer]) if largest else None


def match_dims(
    source: Sequence[Dim], target: Sequence[Dim], pair: _Pair | None
) -> dict[Dim, Index]:
    """The source's variables in terms of the target's, both taken in the order of an address."""
    source_address, target_address = pair or (Index.of(0), Index.of(0))
    source, target = memory_order(source, source_address), memory_order(target, target_address)
    point = [_forwards(Index.of(dim), dim, target_address) for dim in target]
    position = linearize(point, [dim.extent for dim in target])
    digits = delinearize(position, [dim.extent for dim in source])
    return {d: _forwards(digit, d, source_address) for d, digit in zip(source, digits, strict=True)}


def _forwards(index: Index, dim: Dim, address: Index) -> Index:
    return dim.extent - 1 - index if hint(address.slope(dim)) < 0 else index
