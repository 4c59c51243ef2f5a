"""A function's work, divided into the groups that will be its kernels.

An op may be in several groups, each of which recomputes it. A value that some group reads from
memory is the result of exactly one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.layout import BARRIER, FOR_PRODUCTS
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, defining_op, terminator_of
from ..analysis.donations import callers_donations, may_fail
from ..analysis.graph import OperandRead, is_call, is_update, is_work, reads_of
from ..schedule.kernel import KernelPlan, describe_kernel
from ..schedule.scheduler import Scheduler
from ..schedule.work import Form, form_of, work_of

_BARRIERS = {
    FOR_PRODUCTS: "a product would read its source off grain, many times over",
    BARRIER: "an optimization barrier lies between them",
}
_MOST_DELAYS = 64


@dataclass(eq=False)
class Group:
    work: set[ir.OpView]
    results: list[ir.Value]
    position: float
    """Groups run in this order."""
    reason: str = "it computes a result"
    kernel: KernelPlan | None = None
    """Its description, once one has been needed."""
    takes_no_kernel: bool = False
    """A concat whose pieces other groups write in place, or a custom call."""

    @property
    def is_for_products(self) -> bool:
        return any(FOR_PRODUCTS in value.owner.attributes for value in self.results)


class Partition:
    def __init__(self, function: ir.OpView) -> None:
        block = body_of(function)
        self.positions: dict[ir.OpView, float] = {op: n for n, op in enumerate(block)}
        self.reads: dict[ir.OpView, list[OperandRead]] = {
            op: list(reads_of(op)) for op in block if is_work(op)
        }
        self.returned = set(terminator_of(block).operands)
        """What is seen from outside, by the caller or a custom call. Each is a whole buffer."""
        self.returned.update(op.result for op in self.reads if is_update(op))
        self.barriers = {
            op.result: why
            for op in self.reads
            for mark, why in _BARRIERS.items()
            if mark in op.attributes
        }
        """The copies that must be in memory before they are read, and why."""
        self._held_back = {
            self.positions[op]: max((self.positions[x.owner], self.barriers[x]) for x in awaited)
            for op, reads in self.reads.items()
            if (awaited := [read.source for read in reads if read.source in self.barriers])
        }
        """The last barrier that each op reads. Both go by position, which outlasts a bypass."""
        checks = filter(may_fail, block) if callers_donations(function) else ()
        self._checks = [self.positions[op] for op in checks]
        self.producers: dict[ir.Value, Group] = {}
        self._forms: dict[ir.OpView, Form] = {}
        self._inputs: dict[Group, list[ir.Value]] = {}
        self._readers: dict[ir.Value, dict[Group, None]] = {}
        self.calls: dict[Group, ir.OpView] = {}
        """They read and produce values, which keeps other groups in order, but never fuse."""
        for op in filter(is_call, block):
            call = Group({op}, list(op.results), self.positions[op], takes_no_kernel=True)
            self.replace([], [call])
            self.calls[call] = op
            self.returned.update(self.inputs(call), call.results)

    @property
    def groups(self) -> list[Group]:
        """All but the calls, in order."""
        groups = (group for group in self._inputs if group not in self.calls)
        return sorted(groups, key=lambda group: group.position)

    @property
    def steps(self) -> list[Group]:
        """The groups and the calls, in order."""
        return sorted([*self.groups, *self.calls], key=lambda group: group.position)

    def add_op(self, op: ir.OpView, position: float) -> None:
        self.positions[op], self.reads[op] = position, list(reads_of(op))

    def ordered(self, ops: Iterable[ir.OpView]) -> list[ir.OpView]:
        return sorted(ops, key=self.positions.__getitem__)

    def describe(
        self, group: Group, layout_of: Callable[[ir.Value], MemoryLayout], scheduler: Scheduler
    ) -> KernelPlan:
        """What a group would be as a kernel with these layouts. Raises Refusal."""
        forms = [self._form(op) for op in self.ordered(group.work)]
        return describe_kernel(work_of(group.work, forms, group.results), layout_of, scheduler)

    def _form(self, op: ir.OpView) -> Form:
        if (form := self._forms.get(op)) is None:
            form = self._forms[op] = form_of(op)
        return form

    def inputs(self, group: Group) -> list[ir.Value]:
        return self._inputs[group]

    def readers(self, values: Iterable[ir.Value]) -> list[Group]:
        found = {group: None for value in values for group in self._readers.get(value, ())}
        return sorted(found, key=lambda group: group.position)

    def barrier_between(self, first: Group, second: Group) -> str | None:
        if any(first.position < check < second.position for check in self._checks):
            return "a check between them protects a donated argument"
        position, why = max(self._held_back.get(self.positions[op], (-1, "")) for op in second.work)
        return why if position >= first.position else None

    def bypass(self, group: Group) -> None:
        """Drops a group that is one copy. Its source takes the place of its result."""
        [copy], readers = group.work, self.readers(group.results)
        self.replace([group, *readers], [])
        if copy.result in self.returned:
            self.returned.add(copy.source)
        works = {reader: list(reader.work) for reader in readers}
        with self.refiling(set[ir.OpView]().union(*works.values())):
            copy.result.replace_all_uses_with(copy.source)
        for reader, work in works.items():
            reader.work, reader.kernel = set(work), None
        self.replace([], readers)

    @contextmanager
    def refiling(self, ops: Iterable[ir.OpView]) -> Iterator[None]:
        """An op's hash follows its operands, so it must be in no table while they change."""
        filed = [(op, self.positions.pop(op)) for op in self.ordered(ops)]
        for op, _ in filed:
            self.reads.pop(op, None)
            self._forms.pop(op, None)
        yield
        for op, position in filed:
            self.add_op(op, position)

    def replace(self, old: Iterable[Group], new: Iterable[Group]) -> None:
        for group in old:
            for value in self._inputs.pop(group):
                del self._readers[value][group]
            for value in group.results:
                del self.producers[value]
        for group in new:
            self._inputs[group] = self._read_from_memory(group)
            for value in self._inputs[group]:
                self._readers.setdefault(value, {})[group] = None
            self.producers |= dict.fromkeys(group.results, group)

    def _read_from_memory(self, group: Group) -> list[ir.Value]:
        ops = self.ordered(group.work)
        sources = (read.source for op in ops for read in self.reads.get(op) or reads_of(op))
        return list(dict.fromkeys(x for x in sources if defining_op(x) not in group.work))

    def delays(self, old: Sequence[Group], new: Sequence[Group]) -> dict[Group, float] | None:
        """Where groups would have to run, to follow their writers after this replacement.

        None if a call would move, or very many groups, as they do without end around a cycle.
        """
        inputs = {group: set(self._read_from_memory(group)) for group in new}
        later, pending = dict[Group, float](), list(new)
        for group in pending:
            readers = [x for x in self.readers(group.results) if x not in old]
            readers += (x for x in new if not inputs[x].isdisjoint(group.results))
            position = later.get(group, group.position)
            for reader in (x for x in readers if later.get(x, x.position) <= position):
                if reader in self.calls or len(pending) > _MOST_DELAYS:
                    return None
                later[reader] = position + 1
                pending.append(reader)
        return later
