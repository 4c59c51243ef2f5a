"""Choosing the layouts of the buffers between kernels, all at once.

A buffer is free unless the signature, a custom call or the source pins it. The pieces of a join
are windows of one buffer. Each free buffer has a few candidates: the layout that it has, and those
that its kernels prefer. A candidate makes the kernel on its other side state preferences of its
own, so that a change of direction can move along a chain to the place where it is cheapest.

Each kernel's modelled time is then a function of the choices for its buffers, and `search`
minimizes the sum. A kernel that only copies costs nothing if its two sides agree, since it goes.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from math import inf

from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.layout import PINNED, piece_layouts
from ...dialects.support.elements import tensor_bytes
from ...dialects.support.entry import RESULTS
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, defining_op, name_of, shape_of, terminator_of
from ..analysis.graph import COPY, is_update, through_views
from ..analysis.layouts import Layouts, dense_in, layout_order, signature_layouts
from ..kernel_ir.trace import Refusal
from ..schedule.kernel import KernelPlan
from ..schedule.scheduler import Scheduler
from ..support.minimize import Cost, Setting, minimize
from .concats import has_wide_pieces
from .partition import Group, Partition
from .preferences import least_seconds, preferred_orders

_MOST_CANDIDATES = 4
_BUDGET = 400
"""In terms of the kernels described. Each takes a millisecond or two."""
_INERTIA = 1.001
"""A gain of less than this is below what the model can tell."""

_Placement = tuple[tuple[ir.Value, MemoryLayout], ...]


class BufferLayouts:
    def __init__(
        self,
        function: ir.OpView,
        partition: Partition,
        layouts: Layouts,
        scheduler: Scheduler,
        mode: str,
    ) -> None:
        self.function, self.partition, self.layouts = function, partition, layouts
        self.scheduler, self.mode = scheduler, mode
        self._described: dict[tuple[Group, _Placement], KernelPlan | None] = {}
        self._budget = _BUDGET + scheduler.layout_effort * len(partition.reads)
        self._joins = {
            g.results[0]: g.results[0].owner for g in partition.groups if g.takes_no_kernel
        }
        self._wholes: dict[ir.Value, ir.Value] = {}
        """For each piece of a join, the outermost one."""
        for joined, concat in reversed(self._joins.items()):
            self._wholes |= dict.fromkeys(concat.operands, self._whole(joined))

    def settle(self, copies_only: bool = False) -> None:
        """Improves the layouts of the free buffers, or of those on either side of a mere copy."""
        groups = [group for group in self.partition.groups if not group.takes_no_kernel]
        self._described |= {(g, self._placement(g)): g.kernel for g in groups if g.kernel}
        for joined in self._joins.keys() - self._wholes.keys():
            self._place(joined, self.layouts[joined])

        budget = self._budget  # The search will count again what finding candidates describes.
        candidates = self._candidates(groups, self._free_buffers(copies_only))
        numbers = {buffer: number for number, buffer in enumerate(candidates)}
        costs = []
        for group in groups:
            if own := {b: candidates[b] for b in self._buffers(group) if b in candidates}:
                price, effort = partial(self._price, group, own), _effort(self._describe(group))
                costs.append(Cost(tuple(numbers[buffer] for buffer in own), price, effort))
        choices = minimize([len(each) for each in candidates.values()], costs, budget)
        for buffer, choice in zip(candidates, choices, strict=True):
            self._place(buffer, candidates[buffer][choice])

        for group in groups:
            group.kernel = self._described.get((group, self._placement(group)))
        for group in groups:
            # A product's copy may yet be wanted, once its other operand has been transposed.
            if self._is_pointless(group) and not (copies_only and group.is_for_products):
                self.partition.bypass(group)

    def _candidates(
        self, groups: Sequence[Group], free: Iterable[ir.Value]
    ) -> dict[ir.Value, list[MemoryLayout]]:
        """For each buffer that has a choice, its present layout and then the others."""
        found = {buffer: [self.layouts[buffer]] for buffer in free}
        users: dict[ir.Value, list[Group]] = {buffer: [] for buffer in found}
        for group in groups:
            for buffer in found.keys() & self._buffers(group):
                users[buffer].append(group)
        asked = [group for group in groups if not found.keys().isdisjoint(self._buffers(group))]
        # The kernels with the most to gain go first, in case the budget runs out.
        asked.sort(key=self._slack, reverse=True)
        pending = deque[tuple[Group, _Placement]]((group, ()) for group in asked)
        reserve = max(0, self._budget // 2)
        while pending and self._budget > reserve:
            group, trial = pending.popleft()
            for buffer, layout in self._preferences(group, trial):
                if buffer in found and self._is_worth_trying(buffer, layout, found[buffer]):
                    found[buffer].append(layout)
                    for user in users[buffer]:
                        pending.appendleft((user, ((buffer, layout),)))
        return {buffer: layouts for buffer, layouts in found.items() if len(layouts) > 1}

    def _free_buffers(self, copies_only: bool) -> Iterator[ir.Value]:
        partition, returned = self.partition, terminator_of(body_of(self.function)).operands
        declared = zip(returned, signature_layouts(self.function, RESULTS), strict=True)
        pinned = {value for value, layout in declared if layout}
        pinned.update(v for call in partition.calls for v in partition.inputs(call))
        pinned.update(op.result for op in partition.reads if is_update(op))
        # However small its buffers are, a copy that goes saves a launch.
        copies = (g for g in partition.groups if not (copies_only and g.is_for_products))
        copied = {v for g in copies if self._removable_copy(g) for v in self._buffers(g)}
        for value in (value for group in partition.groups for value in group.results):
            is_bound = value in pinned or value in self._wholes or PINNED in value.owner.attributes
            matters = not copies_only and tensor_bytes(value.type) >= self.scheduler.tiny_bytes
            if not is_bound and (matters or value in copied):
                yield value

    def _preferences(self, group: Group, trial: _Placement) -> list[tuple[ir.Value, MemoryLayout]]:
        """What a kernel would like, if some of its buffers had other layouts."""
        present = [(buffer, self.layouts[buffer]) for buffer, _ in trial]
        for buffer, layout in trial:
            self._place(buffer, layout)
        kernel = self._describe(group)
        orders = (
            list(preferred_orders(kernel, group.results, self.layouts, self.scheduler))
            if kernel
            else []
        )
        for buffer, layout in present:
            self._place(buffer, layout)
        wholes = ((self._whole(tensor), order) for tensor, order in dict.fromkeys(orders))
        return [(whole, dense_in(order, shape_of(whole))) for whole, order in wholes]

    def _is_worth_trying(
        self, buffer: ir.Value, layout: MemoryLayout, others: Sequence[MemoryLayout]
    ) -> bool:
        if len(others) == _MOST_CANDIDATES or layout_order(layout) in map(layout_order, others):
            return False
        self._place(buffer, layout)
        joins = (join for value, join in self._joins.items() if self._whole(value) == buffer)
        is_on_grain = all(has_wide_pieces(join, self.layouts) for join in joins)
        self._place(buffer, others[0])
        return is_on_grain

    def _price(
        self, group: Group, candidates: dict[ir.Value, list[MemoryLayout]], setting: Setting
    ) -> float:
        for (buffer, layouts), choice in zip(candidates.items(), setting, strict=True):
            self._place(buffer, layouts[choice])
        if self._is_pointless(group):
            return 0
        kernel = self._describe(group)
        if not any(setting):
            return kernel.seconds if kernel else inf
        is_allowed = kernel and not (self.mode == "block" and kernel.converts_and_computes)
        return kernel.seconds * _INERTIA if kernel and is_allowed else inf

    def _slack(self, group: Group) -> float:
        """The most that other layouts could save in this kernel."""
        kernel = self._describe(group)
        tensors = [] if self._removable_copy(group) else [v for v, _ in self._placement(group)]
        return kernel.seconds - least_seconds(tensors, self.scheduler.target) if kernel else 0

    def _describe(self, group: Group) -> KernelPlan | None:
        """With the layouts as they are. None if it is refused."""
        key = group, self._placement(group)
        if key not in self._described:
            try:
                kernel = self.partition.describe(group, self.layouts.__getitem__, self.scheduler)
            except Refusal:
                kernel = None
            self._described[key] = kernel
            self._budget -= _effort(kernel)
        return self._described[key]

    def _removable_copy(self, group: Group) -> ir.OpView | None:
        """The group's only op, if it is a copy whose source could stand in for it."""
        partition, copy = self.partition, group.results[0].owner
        if group.work != {copy} or name_of(copy) != COPY or PINNED in copy.attributes:
            return None
        source, _ = through_views(copy.source)
        later = [op for reader in partition.readers(group.results) for op in reader.work]
        is_overwritten = any(is_update(op) and op.operands[0] == source for op in later)
        if copy.result in self._wholes or is_overwritten or defining_op(source) in set(later):
            return None
        is_temporary = source in partition.producers and source not in partition.returned
        can_be_returned = source == copy.source and is_temporary and source not in self._wholes
        return copy if can_be_returned or copy.result not in partition.returned else None

    def _is_pointless(self, group: Group) -> bool:
        copy = self._removable_copy(group)
        return copy is not None and self.layouts.fills(copy.source, self.layouts[copy.result])

    def _place(self, buffer: ir.Value, layout: MemoryLayout) -> None:
        """Sets a buffer's layout, and those of the windows in it."""
        pending = [(buffer, layout)]
        for value, window in pending:
            self.layouts[value] = window
            if (concat := self._joins.get(value)) is not None:
                pending += zip(concat.operands, piece_layouts(concat, window), strict=True)

    def _placement(self, group: Group) -> _Placement:
        tensors = *self.partition.inputs(group), *group.results
        return tuple((tensor, self.layouts[tensor]) for tensor in tensors)

    def _buffers(self, group: Group) -> list[ir.Value]:
        tensors = *self.partition.inputs(group), *group.results
        return list(dict.fromkeys(map(self._whole, tensors)))

    def _whole(self, value: ir.Value) -> ir.Value:
        return self._wholes.get(value, value)


def _effort(kernel: KernelPlan | None) -> int:
    """Pieces that share a table are one term, but each of them has to be traced."""
    if kernel is None:
        return 1
    terms = sum(len(stage.terms) + len(stage.stores) for stage, _ in kernel.stages)
    return max(terms, len(kernel.inputs))
