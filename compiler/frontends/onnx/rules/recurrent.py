"""RNN, GRU and LSTM. The inputs' share of the gates is one product, before the loop over steps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from .....errors import CompileError
from ..node import Node, rule
from ..tensor import Tensor, clip, constant, iota, stack, where
from .control import scan
from .elementwise import ACTIVATIONS, UNARY
from .products import matmul

Activation = Callable[[Tensor], Tensor]
_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_PARAMETERS = {
    "Elu": [1.0],
    "HardSigmoid": [0.2, 0.5],
    "LeakyRelu": [0.01],
    "ThresholdedRelu": [1.0],
}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@dataclass(frozen=True)
class _Cell:
    """One direction's step, from the input's share of the gates and the states to new states."""

    node: Node
    direction: int
    activations: Sequence[Activation]

    def rnn(self, gates: Tensor, hidden: Tensor) -> list[Tensor]:
        return [self.activations[0](self._clipped(gates + self._recur(hidden, 0, 1)))]

    def gru(self, gates: Tensor, hidden: Tensor) -> list[Tensor]:
        (f, g), size = self.activations, hidden.shape[1]
        first, candidate = gates.split(1, [2 * size, size])
        update, reset = f(self._clipped(first + self._recur(hidden, 0, 2))).split(1, [size] * 2)
        if self.node.attribute("linear_before_reset"):
            candidate += reset * self._recur(hidden, 2, 3)
        else:
            candidate += self._recur(reset * hidden, 2, 3)
        return [(1 - update) * g(self._clipped(candidate)) + update * hidden]

    def lstm(self, gates: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
        (f, g, h), size = self.activations, hidden.shape[1]
        *controls, candidate = (gates + self._recur(hidden, 0, 4)).split(1, [size] * 4)

        def gate(which: int, cell: Tensor) -> Tensor:
            control = controls[which]
            if self.node.has(7):
                peepholes = self.node[7].at(0, self.direction).reshape(3, size)
                control += peepholes.at(0, which) * cell
            return f(self._clipped(control))

        admit = gate(0, cell)
        keep = 1 - admit if self.node.attribute("input_forget") else gate(2, cell)
        cell = keep * cell + admit * g(self._clipped(candidate))
        return [gate(1, cell) * h(cell), cell]

    def _recur(self, hidden: Tensor, first: int, end: int) -> Tensor:
        """The state's share of some of the gates."""
        rows = range(first * hidden.shape[1], end * hidden.shape[1])
        share = matmul(hidden, self.node[2].at(0, self.direction).slice(0, rows).transpose(1, 0))
        return share + self.bias(1).slice(0, rows) if self.node.has(3) else share

    def bias(self, half: int) -> Tensor:
        return self.node[3].with_axis(1, 2, -1).at(0, self.direction).at(0, half)

    def _clipped(self, x: Tensor) -> Tensor:
        limit = self.node.attribute("clip")
        return x if limit is None else clip(x, -limit, limit)


def _activations(node: Node) -> Iterator[Activation]:
    """Those that have parameters take them in turn from two lists."""
    lists = [iter(node.attribute(f"activation_{name}", [])) for name in ("alpha", "beta")]
    for name in node.attribute("activations", _DEFAULTS[node.proto.op_type] * 2):
        if name in _PARAMETERS:
            given = [next(a, b) for a, b in zip(lists, _PARAMETERS[name], strict=False)]
            yield partial(ACTIVATIONS[name], given[0], given[-1])
        elif name in UNARY:
            yield UNARY[name]
        else:
            raise CompileError(f"the activation {name} is not supported")


def _run(cell: _Cell, x: Tensor, states: list[Tensor], backward: bool) -> list[Tensor]:
    """The hidden state at every step, and then the last states."""
    node, advance = cell.node, getattr(cell, cell.node.proto.op_type.lower())
    gates = matmul(x, node[1].at(0, cell.direction).transpose(1, 0))
    inputs = [gates + cell.bias(0) if node.has(3) else gates]
    if node.has(4):
        inputs.append((iota(x.shape[:2], 0, node[4].dtype) < node[4]).unsqueeze(2))

    def step(*tensors: Tensor) -> list[Tensor]:
        old, (gates, *is_live) = tensors[: len(states)], tensors[len(states) :]
        new = advance(gates, *old)
        if not is_live:
            return [*new, new[0]]
        kept = [where(is_live[0], *pair) for pair in zip(new, old, strict=True)]
        return [*kept, where(is_live[0], new[0], 0)]

    *last, outputs = scan(step, states, [each.flip(0) if backward else each for each in inputs])
    return [outputs.flip(0) if backward else outputs, *last]


@rule(*_DEFAULTS)
def _recurrent(node: Node) -> tuple[Tensor, ...]:
    node.ignore("hidden_size", "output_sequence")
    name, batch_first = node.proto.op_type, node.attribute("layout", 0)
    x, activations = node[0].move_axis(batch_first, 0), _activations(node)
    zeros = constant(0, x.dtype).broadcast_to((x.shape[1], node[2].shape[2]))
    runs = []
    for direction, backward in enumerate(node.choice("direction", _DIRECTIONS)):
        cell = _Cell(node, direction, [next(activations) for _ in _DEFAULTS[name]])
        states = [
            node[position].at(batch_first, direction) if node.has(position) else zeros
            for position in ((5, 6) if name == "LSTM" else (5,))
        ]
        runs.append(_run(cell, x, states, backward))
    outputs, *last = zip(*runs, strict=True)
    y = stack(outputs, 1)
    return y.move_axis(2, 0) if batch_first else y, *(stack(each, batch_first) for each in last)
