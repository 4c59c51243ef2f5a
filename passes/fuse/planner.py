"""Deciding which groups to fuse.

Every fusion asks one question: can the merged groups be described as kernels, and does the model
say that they are faster? A no comes with its reason, which stays on the group for the report.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from ...dialects.elements import tensor_bytes
from ...dialects.ops import defining_op, name_of
from ...dialects.targets import Target
from ..analysis.accesses import accesses_of, mixes_directions
from ..analysis.graph import CONCAT, is_reduction
from ..analysis.kernel import Kernel, describe_kernel
from ..analysis.layouts import Layouts
from ..analysis.trace import Refusal
from .concats import has_wide_pieces
from .first_groups import epilogues
from .partition import Group, Partition

_MOST_COPIES = 8
_MOST_OPS = 400
"""Pricing a fusion takes time in proportion to its ops."""


class Planner:
    def __init__(self, partition: Partition, layouts: Layouts, target: Target, mode: str) -> None:
        self.partition, self.layouts, self.target, self.mode = partition, layouts, target, mode
        self._epilogues = epilogues(partition)

    def fuse_producers(self) -> None:
        """From the results upwards, moves each group into all of its consumers or into none."""
        partition = self.partition
        for first in reversed(partition.groups):
            producer = partition.producers[first.results[0]]
            if not partition.returned.isdisjoint(producer.results):
                continue
            readers = partition.readers(producer.results)
            fused = [replace(r, work=r.work | producer.work, kernel=None) for r in readers]
            try:
                self._check_producer(producer, readers)
                self._adopt([producer, *readers], fused)
            except Refusal as refusal:
                producer.reason = f"not fused into its consumers: {refusal}"

    def fuse_siblings(self) -> None:
        """Joins groups that read the same tensor, or one that another must write anyway."""
        partition = self.partition
        read = {value: None for group in partition.groups for value in partition.inputs(group)}
        for value in sorted(read, key=lambda value: -tensor_bytes(value.type)):
            writer = [partition.producers[value]] if value in partition.producers else []
            groups = [
                group for group in (*writer, *partition.readers([value])) if not group.is_join
            ]
            if not any(partition.returned.intersection(g.results) for g in writer):
                groups = groups if len(groups) > 2 else groups[len(writer) :]
            for previous, second in pairwise(range(len(groups))):
                if both := self._fuse_pair(groups[previous], groups[second]):
                    groups[second] = both

    def _fuse_pair(self, first: Group, second: Group) -> Group | None:
        partition = self.partition
        first, second = sorted((first, second), key=lambda group: group.position)
        waiting = [g for g in partition.readers(first.results) if g is not second]
        awaited = {partition.producers.get(value) for value in partition.inputs(second)}
        if all(group.position > second.position for group in waiting):
            position = second.position
        elif all(g in (None, first) or g.position < first.position for g in awaited):
            position = first.position
        else:
            return None
        needed = [
            v
            for v in first.results
            if v in partition.returned or partition.readers([v]) != [second]
        ]
        both = Group(first.work | second.work, needed + second.results, position, second.reason)
        try:
            self._adopt([first, second], [both])
        except Refusal:
            return None
        return both

    def _check_producer(self, producer: Group, readers: Sequence[Group]) -> None:
        if len(readers) > _MOST_COPIES:
            raise Refusal(f"it has {len(readers)} of them")
        root = defining_op(producer.results[0])
        if name_of(root) == CONCAT and any(is_reduction(op) for r in readers for op in r.work):
            pieces = [defining_op(read.source) for read in self.partition.reads[root]]
            if self._epilogues.issuperset(pieces) and has_wide_pieces(root, self.layouts):
                raise Refusal("the kernels that compute its pieces can join them for free")

    def _adopt(self, old: Sequence[Group], new: Sequence[Group]) -> None:
        """Replaces groups by faster ones, or raises Refusal."""
        for group in new:
            if len(group.work) > _MOST_OPS:
                raise Refusal(f"the kernel would have more than {_MOST_OPS} ops")
            stages = [stage for stage, _ in self._kernel(group).stages]
            mixes = any(mixes_directions(accesses_of(stage)) for stage in stages)
            if self.mode == "block" and mixes and not all(stage.moves_only for stage in stages):
                raise Refusal("the kernel would mix directions, which fusion='block' forbids")
        before, after = (sum(self._kernel(g).seconds for g in groups) for groups in (old, new))
        if after > before:
            raise Refusal(f"the model says that would take {after / before:.2f} times as long")
        self.partition.replace(old, new)

    def _kernel(self, group: Group) -> Kernel:
        if group.kernel is None:
            results = [(value, self.layouts[value]) for value in group.results]
            layout_of = self.layouts.__getitem__
            group.kernel = describe_kernel(group.work, results, layout_of, self.target)
        return group.kernel
