"""Divides a shaped graph between compiled programs and eager mode.

Work is done in numbered steps: eager ops in the even ones, and one program in each odd one. An
eager op runs as early as its operands and its order allow. A compiled op runs as late as it can,
next to the consumers that it may fuse with.

A view has no step. Each program that needs it takes it anew from its base, and so does eager mode.
So a view that is returned aliases its base, and has eager's strides and offset.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import getitem

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from .functions import lowering_of
from .shaped import has_known_operands, is_random, spec_of
from .specs import Spec, Unsupported

aten = torch.ops.aten

_COLLECTIVES = (
    "_c10d_functional",
    "_c10d_functional_autograd",
    "_dtensor",
    "c10d",
    "c10d_functional",
)
_TRANSFORMS = aten._fft_c2c.default, aten._fft_c2r.default, aten._fft_r2c.default
"""As matrix products they take 1.6 to 8 times as long as in MKL."""


@dataclass(frozen=True)
class Region:
    """What one program computes."""

    nodes: list[Node]
    inputs: list[Node]
    outputs: list[Node]
    updates: dict[Node, Node]
    """For each of the graph's inputs that it overwrites, the new value."""
    aliases: dict[Node, Node]
    """New values that later steps read from the inputs that they overwrote."""


class Partition:
    def __init__(self, graph: Graph, uses_libraries: bool = False) -> None:
        """Needs an MLIR context. `uses_libraries` leaves to eager mode what it does faster."""
        self._uses_libraries = uses_libraries
        self._nodes = [node for node in graph.nodes if node.op == "call_function"]
        self._output = graph.output_node()
        self.device = _main_device(graph)
        self.refusals: dict[Node, Unsupported] = {}
        """The ops that run in eager mode against the user's expectation."""
        self._eager: set[Node] = set()
        self._steps: dict[Node, int] = {}
        for node in self._nodes:
            if self._is_eager(node):
                self._eager.add(node)
        self._schedule_early()
        self._schedule_late()
        self._in_place = [node for node in self._nodes if self._can_write_back(node)]

    def schedule(self) -> Iterator[Node | Region]:
        """Eager ops and programs, in order. Views that eager mode needs are left to the caller."""
        work: dict[int, list[Node]] = {}
        for node, step in self._steps.items():
            if node not in self._in_place:
                work.setdefault(step, []).append(node)
        for step, nodes in sorted(work.items()):
            if step % 2:
                yield self._region(step, nodes)
            else:
                yield from nodes

    def _is_eager(self, node: Node) -> bool:
        if node.target is getitem:
            return node.args[0] in self._eager
        if self._uses_libraries and node.target in _TRANSFORMS:
            return True
        if not isinstance(lowering := lowering_of(node), Unsupported):
            return _devices(node) - {self.device} != set()
        is_transfer = len(_devices(node, *node.all_input_nodes)) > 1
        is_routine = is_random(node) or is_transfer or _is_view(node) or _is_write_back(node)
        if has_known_operands(node) and not (is_routine or _is_collective(node)):
            self.refusals[node] = lowering
        return True

    def _floats(self, node: Node) -> bool:
        return _is_view(node) and node not in self._eager

    def _base(self, node: Node) -> Node:
        while self._floats(node):
            node = node.all_input_nodes[0]
        return node

    def _consumers(self, node: Node, through_eager: bool = False) -> Iterator[Node]:
        """Those of the node and of its views."""
        for user in node.users:
            if self._floats(user) or (through_eager and _is_view(user)):
                yield from self._consumers(user, through_eager)
            else:
                yield user

    def _schedule_early(self) -> None:
        last_eager = 0
        for node in self._nodes:
            if self._floats(node):
                continue
            ready = max(
                (self._steps.get(self._base(n), 0) for n in node.all_input_nodes), default=0
            )
            if node not in self._eager:
                self._steps[node] = ready | 1
            elif node.target is getitem or _is_wait(node):  # No program runs during a collective.
                self._steps[node] = ready + ready % 2
            else:
                self._steps[node] = last_eager = max(last_eager, ready + ready % 2)

    def _schedule_late(self) -> None:
        last = max(self._steps.values(), default=0)
        for node in filter(_is_write_back, self._nodes):
            self._steps[node] = last + last % 2
        compiled = [node for node in self._steps if node not in self._eager]
        final = max(map(self._steps.__getitem__, compiled), default=1)
        for node in reversed(compiled):
            deadlines = [self._steps.get(user, final) for user in self._consumers(node)]
            self._steps[node] = min([final, *deadlines]) - 1 | 1
        for node in compiled:
            if node.target is getitem:
                self._steps[node] = self._steps[node.args[0]]

    def _can_write_back(self, node: Node) -> bool:
        """Whether the program that computes an input's new value may put it there itself."""
        if not _is_write_back(node):
            return False
        target, value = node.args[:2]
        step, old, new = self._steps.get(self._base(value), 0), spec_of(target), spec_of(value)
        if not (step % 2 and isinstance(old, Spec)) or old.may_overlap or node.users:
            return False
        if target.meta["val"].is_neg() or old.dtype.is_complex:  # A flag may change its signs.
            return False
        readers = set(self._consumers(target, through_eager=True)) - {node, self._output}
        # A view that eager mode takes is an argument of its own, which the program must not write.
        views = filter(_is_view, self._consumers(target))
        aliased = {each for view in views for each in self._consumers(view, through_eager=True)}
        is_alike = (old.shape, old.dtype, old.device) == (new.shape, new.dtype, new.device)
        return is_alike and all(
            self._steps[reader] < step if reader in aliased else self._steps[reader] <= step
            for reader in readers
        )

    def _region(self, step: int, work: list[Node]) -> Region:
        updates = {
            node.args[0]: node.args[1]
            for node in self._in_place
            if self._steps[self._base(node.args[1])] == step
        }
        members, pending = set(work), [*work, *updates.values()]
        inputs = dict.fromkeys(updates)
        while pending:
            members.add(node := pending.pop())
            for operand in node.all_input_nodes:
                if operand not in members and self._floats(operand):
                    pending.append(operand)
                elif operand not in members:
                    inputs[operand] = None
        outputs, aliases = [], {}
        homes = {value: target for target, value in updates.items()}
        for node in work:
            outside = set(self._consumers(node)).difference(members, self._in_place)
            if not outside or spec_of(node) is None:
                continue
            is_returned = self._output in self._consumers(node, through_eager=True)
            if node in homes and spec_of(node) == spec_of(homes[node]) and not is_returned:
                aliases[node] = homes[node]
            else:
                outputs.append(node)
        return Region(sorted(members), sorted(inputs), outputs, updates, aliases)


def _is_view(node: Node) -> bool:
    if node.target is getitem:
        return _is_view(node.args[0])
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def _is_collective(node: Node) -> bool:
    """It is torch.distributed's to run, in the graph's order, which every process shares."""
    return getattr(node.target, "namespace", "") in _COLLECTIVES


def _is_wait(node: Node) -> bool:
    return _is_collective(node) and node.target.__name__.startswith("wait_tensor")


def _is_write_back(node: Node) -> bool:
    """A functional graph ends by copying into the inputs that the function changed."""
    return node.target is aten.copy_.default and node.args[0].op == "placeholder"


def _devices(*nodes: Node) -> set[torch.device]:
    leaves = tree_leaves([spec_of(node) for node in nodes])
    return {leaf.device for leaf in leaves if isinstance(leaf, Spec)}


def _main_device(graph: Graph) -> torch.device:
    gpus = (device for device in _devices(*graph.nodes) if device.type == "cuda")
    return min(gpus, key=str, default=torch.device("cpu"))
