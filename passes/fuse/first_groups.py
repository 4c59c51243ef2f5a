"""The first groups: those fusions that are always a gain, and need no pricing.

An op joins its consumers if they are in one group and want each of its elements once, at the same
point. That recomputes nothing and adds no direction, and it settles most of a graph in linear time.
"""

from collections import Counter

from ...dialects.algebra.index_map import IndexMap
from ...dialects.layout import COMBINE
from ...dialects.support.elements import element_bytes
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, defining_op, name_of, shape_of
from ..analysis.graph import CONCAT, COPY, GENERIC, OperandRead, is_constant, is_reduction
from ..analysis.reshapes import is_non_aligned
from .nests import multiplies
from .partition import Group, Partition

_MOST_READS = 500
"""Within the limit on a kernel's parameters."""
_WIDENING = {"arith.extsi", "arith.extui", "arith.addi", "arith.subi", "arith.constant"}
_WIDENING |= {"linalg.yield"}


def epilogues(partition: Partition) -> set[ir.OpView]:
    """Reductions, and the work that could be done on their results as they are stored."""
    found: set[ir.OpView] = set()
    for op, reads in partition.reads.items():
        follows = any(read.is_one_to_one and defining_op(read.source) in found for read in reads)
        if is_reduction(op) or (follows and name_of(op) != CONCAT):
            found.add(op)
    return found


def first_groups(partition: Partition, mode: str) -> list[Group]:
    uses: dict[ir.OpView | None, list[tuple[ir.OpView, OperandRead]]] = {}
    for op, reads in partition.reads.items():
        for read in reads:
            uses.setdefault(defining_op(read.source), []).append((op, read))
    wants_reduction = epilogues(partition)
    group_of: dict[ir.OpView, Group] = {}
    closed: set[Group] = set()  # To reductions, because they hold one already, or a concat.
    read_count: Counter[Group] = Counter()
    # Ops that are computed at the same point have the same op here.
    anchor: dict[ir.OpView, ir.OpView] = {}

    widenings = _widenings(partition)
    repeated: dict[ir.OpView, list[Group]] = {}

    def is_free_to_repeat(op: ir.OpView) -> bool:
        users = (user for user, _ in uses[op] if user not in repeated)
        if op in widenings:
            unpacks = all(is_constant(read.source) for read in partition.reads[op])
            return unpacks or all(multiplies(user, partition) for user in users)
        return _is_padding(op, partition, uses[op])

    def home(op: ir.OpView) -> Group | None:
        if any(user in repeated for user, _ in uses[op]):
            return None
        consumer, read = uses[op][0]
        group, kind, into = group_of[consumer], name_of(op), name_of(consumer)
        points = {(anchor[user], other.map) for user, other in uses[op]}
        several = len(uses[op]) > 1 and any(name_of(user) == CONCAT for user, _ in uses[op])
        if len(points) > 1 or several or not read.is_one_to_one or kind == CONCAT:
            return None
        # A scatter that goes row by row has no use for vectors along its rows, so that is priced.
        if read.source in partition.barriers or COMBINE in consumer.attributes:
            return None
        if read.map and any(map(is_non_aligned, read.map.results)):
            return None
        if COPY in (kind, into) and (mode == "block" or (kind == COPY and into != CONCAT)):
            return None
        full = read_count[group] + len(partition.reads[op]) - 1 > _MOST_READS
        return None if full or (op in wants_reduction and group in closed) else group

    for op in reversed(partition.reads):
        is_returned = not partition.returned.isdisjoint(op.results)
        if op not in uses and not is_returned:
            continue
        anchor[op] = op
        if mode != "off" and not is_returned and is_free_to_repeat(op):
            users = (user for user, _ in uses[op])
            repeated[op] = [x for user in users for x in repeated.get(user) or [group_of[user]]]
            for each in repeated[op]:
                each.work.add(op)
                read_count[each] += len(partition.reads[op]) - 1
            continue
        if mode != "off" and not is_returned and (group := home(op)):
            consumer, read = uses[op][0]
            same_point = read.map == IndexMap.identity(shape_of(read.source))
            if same_point and name_of(consumer) != CONCAT and not is_reduction(op):
                anchor[op] = anchor[consumer]
            group.work.add(op)
            read_count[group] -= 1
        else:
            used = {read.source for _, read in uses.get(op, ())} | partition.returned
            results = [result for result in op.results if result in used]
            group = Group({op}, results, partition.positions[op])
        group_of[op] = group
        read_count[group] += len(partition.reads[op])
        if is_reduction(op) or name_of(op) == CONCAT:
            closed.add(group)
    return list(dict.fromkeys(group_of.values()))


def _widenings(partition: Partition) -> set[ir.OpView]:
    """The ops that widen integers, or take a zero point from those that were widened.

    A product does them itself. It then reads fewer bytes, and knows that its operands are small.
    So does whatever unpacks stored weights.
    """
    found: set[ir.OpView] = set()
    for op, reads in partition.reads.items():
        if name_of(op) == GENERIC and reads and not is_reduction(op):
            size = element_bytes(op.result.type.element_type)
            wide = (x.source for x in reads if element_bytes(x.source.type.element_type) >= size)
            if {*map(name_of, body_of(op))} <= _WIDENING and {*map(defining_op, wide)} <= found:
                found.add(op)
    return found


def _is_padding(
    op: ir.OpView, partition: Partition, uses: list[tuple[ir.OpView, OperandRead]]
) -> bool:
    """Whether it is one constant, and only ever a piece. Each concat then has it for nothing."""
    is_splat = name_of(op) == GENERIC and not partition.reads[op] and not is_reduction(op)
    is_splat = is_splat and {*map(name_of, body_of(op))} <= {"arith.constant", "linalg.yield"}
    return is_splat and all(name_of(user) == CONCAT for user, _ in uses)
