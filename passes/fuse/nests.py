"""The groups that could be one kernel of nested products.

No two of them fuse alone, since a product would be repeated for each fold of its rows. So they are
offered all at once: a product, everything that its result passes through, and the next product.
"""

from ...dialects.support.mlir import ir
from ..analysis.graph import is_reduction
from .partition import Group, Partition

_MOST_GROUPS = 16


def nest_from(first: Group, partition: Partition) -> list[Group] | None:
    """In order. Only the last has results that are wanted outside."""
    members, products, folds = [first], 0, 0
    while len(members) <= _MOST_GROUPS:
        reductions = [op for op in members[-1].work if is_reduction(op)]
        own = sum(multiplies(op, partition) for op in reductions)
        products, folds = products + own, folds + len(reductions) - own
        results = [value for group in members for value in group.results]
        readers = [group for group in partition.readers(results) if group not in members]
        if products > 2 or not products or members[-1].takes_no_kernel:
            return None
        if products == 2 and partition.readers(members[-1].results) == readers:
            return members if folds and _is_closed(members, partition) else None
        if not readers or not partition.returned.isdisjoint(results):
            return None
        members.append(readers[0])
    return None


def multiplies(op: ir.OpView, partition: Partition) -> bool:
    """Whether it may be a product. Only its stage can tell for sure."""
    return is_reduction(op) and len(partition.reads[op]) > 1


def _is_closed(members: list[Group], partition: Partition) -> bool:
    inside = [value for group in members[:-1] for value in group.results]
    return set(partition.readers(inside)) <= set(members)
