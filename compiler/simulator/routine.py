"""Turns a function's instructions into scheduled basic blocks of steps."""

from dataclasses import replace
from itertools import pairwise

from .batch import BasicBlock, Step
from .instructions import Decoder, Needs, decode, guard_registers
from .ordering import schedule
from .syntax import TYPES, BranchTargets, Function, Label, Operand, Register

_COLLECTIVE = ("bar", "barrier", "shfl", "vote", "mma", "wmma", "ldmatrix", "stmatrix")


def build_routine(function: Function, needs: Needs) -> list[BasicBlock]:
    ops = [Decoder(instruction, function, needs) for instruction in function.body or ()]
    jumps = {index: _targets(op) for index, op in enumerate(ops) if _is_branch(op)}
    steps = {index: decode(op) for index, op in enumerate(ops) if index not in jumps}
    guard_registers(ops, steps)
    starts = {0, len(ops), *(index + 1 for index in jumps)}.union(*jumps.values())
    starts.update(index for index, op in enumerate(ops) if op.gate)
    # Until they are scheduled, blocks go by the index of their first instruction.
    drafts = {
        start: _Draft(
            ops[start:end],
            [steps[n] for n in range(start, end) if n in steps],
            jumps.get(end - 1),
            end,
        )
        for start, end in pairwise(sorted(starts))
    }
    drafts[len(ops)] = _Draft([], [], [], len(ops))
    barriers = {start for start, draft in drafts.items() if draft.has_barrier}
    order = schedule({start: draft.successors for start, draft in drafts.items()}, barriers)
    _find_live_registers(drafts, order)

    earliest = {start: position for position, start in reversed(list(enumerate(order)))}
    latest = {start: position for position, start in enumerate(order)}

    def position(source: int, target: int) -> int:
        return earliest[target] if earliest[target] > earliest[source] else latest[target]

    blocks: dict[int, BasicBlock] = {}
    for start in sorted(earliest, key=earliest.__getitem__, reverse=True):
        draft = drafts[start]
        block = draft.finish(drafts)
        leaves = all(target in blocks and blocks[target].only_exits for target in draft.successors)
        blocks[start] = replace(
            block,
            targets=[position(start, target) for target in block.targets],
            otherwise=position(start, block.otherwise) if block.guard else 0,
            only_exits=not block.steps and leaves,
        )
    return [blocks[start] for start in order]


def _is_branch(op: Decoder) -> bool:
    if op.name == "exit":
        return op.function.is_kernel
    return op.instruction.opcode in ("bra", "bra.uni", "brx.idx", "brx.idx.uni", "ret", "ret.uni")


def _targets(op: Decoder) -> list[int]:
    labels: list[Operand] = op.operands({"bra": 1, "brx": 2}.get(op.name, 0))
    if op.name == "brx":
        labels = op.symbol(labels[1], BranchTargets).labels
    return [op.symbol(label, Label).position for label in labels]


class _Draft:
    """A basic block before its place and its live registers are known."""

    def __init__(
        self, ops: list[Decoder], steps: list[Step], targets: list[int] | None, end: int
    ) -> None:
        self.ops, self.steps = ops, steps
        self.has_barrier = any(op.name in _COLLECTIVE for op in ops)
        self.live: frozenset[Register] = frozenset()
        self.block = block = BasicBlock(
            gate=ops[0].gate if ops else None,
            cost=sum(op.cost for op in ops),
            last_line=ops[-1].instruction.line if ops else 0,
            targets=[end] if targets is None else targets,
            otherwise=end,
        )
        if ops and targets is not None:
            branch = ops[-1]
            if branch.instruction.guard is not None:
                block.guard = branch.source(branch.instruction.guard, TYPES["pred"])
            if branch.name == "brx":
                block.selector = branch.source(branch.instruction.operands[0], TYPES["u32"])
        self.successors = block.targets + ([end] if block.guard else [])
        self.reads: set[Register] = set()
        self.writes: set[Register] = set()
        for op in reversed(ops):
            self.reads.difference_update(op.writes)
            self.reads.update(op.reads)
            self.writes.update(op.writes)

    def live_after(self, drafts: dict[int, "_Draft"]) -> set[Register]:
        return set().union(*(drafts[target].live for target in self.successors))

    def finish(self, drafts: dict[int, "_Draft"]) -> BasicBlock:
        """Dropping each value after its last use lets the next one reuse memory that is cached."""
        live = self.live_after(drafts)
        dead = []
        for op in reversed(self.ops):
            dead.append([register for register in op.reads + op.writes if register not in live])
            live.difference_update(op.writes)
            live.update(op.reads)
        lines = [op.instruction.line for op in self.ops]
        steps = list(zip(self.steps, lines, reversed(dead), strict=False))
        return replace(self.block, steps=steps, live=self.live)


def _find_live_registers(drafts: dict[int, _Draft], order: list[int]) -> None:
    changed = True
    while changed:
        changed = False
        for draft in (drafts[start] for start in reversed(order)):
            live = frozenset(draft.live_after(drafts) - draft.writes | draft.reads)
            changed |= live != draft.live
            draft.live = live
