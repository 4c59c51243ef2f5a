"""Loop, whose results may be as long as the number of its trips.

Memory is set aside before a loop starts. So one that may stop early gets room for its limit, if
that is small. Otherwise it runs once to count its trips, and again for its results. A state that
grows is kept at its final size, and each trip reads only as much as there is.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import onnx

from .....dialects.algebra.index_map import Shape
from .....dialects.algebra.size import LARGEST, Size, hint, is_at_least, is_symbolic, largest
from .....dialects.support.mlir import ir
from .....dialects.support.sizes import current_symbols
from .....errors import CompileError
from .....passes.importing import tensors
from .....passes.importing.extents import Span, current, require_at_least
from .....passes.support.regions import drafted
from ..finding import has_data
from ..node import Node, Result, Value, rule
from ..tensor import BOOL, INDEX, Tensor, agree, all_built, apply, constant, on_values, values_of
from .control import Step, is_found_since, literal, loop, unroll, varying

_MAX_UNROLLED = 16
"""In a loop that is unrolled, shapes may depend on the number of the iteration."""
_MAX_RESERVED = 4096
"""Rows for the outputs of a loop that may stop early."""
_FIRST_ROOM, _ROOM_FACTOR = 64, 4


def _is_true(stored: onnx.TensorProto) -> bool:
    return bool(stored.data_type == stored.BOOL and onnx.numpy_helper.to_array(stored).all())


def _never_stops_early(node: Node) -> bool:
    """Whether the condition starts true, and the body only passes that on, or a constant true."""
    body = node.attribute("body")
    copies = {body.input[1].name, *node.proto.input[1:2]}
    for inner in body.node:
        is_copy = inner.op_type in ("Identity", "Cast") and inner.input[0] in copies
        if is_copy or (inner.op_type == "Constant" and _is_true(inner.attribute[0].t)):
            copies.add(inner.output[0])
    if not node.has(1):
        return True
    return body.output[0].name in copies and node.is_known(1) and bool(node.known(1).item())


@dataclass(frozen=True)
class _Body:
    node: Node
    step: Step
    states: list[Value]

    @cached_property
    def growth(self) -> list[Shape]:
        """By how much a trip lengthens each state."""
        known = set(current_symbols().found)

        def following() -> list[ir.Value]:
            results = self.step(
                varying(constant(0, INDEX)), [varying(x.tensor) for x in self.states]
            )
            return values_of(each.tensor for each in results[: len(self.states)])

        with drafted(following, "scf.yield") as (_, values):
            pairs = [
                (old.tensor.shape, Tensor(new).shape)
                for old, new in zip(self.states, values, strict=True)
            ]
        growth = [
            tuple((b - a) * is_at_least(b, a) for a, b in zip(*x, strict=False)) for x in pairs
        ]
        if any(is_found_since(known, amounts) for amounts in growth):
            raise CompileError(
                "data decides by how much its state grows", hint="pad it to one size"
            )
        return growth

    @property
    def grows(self) -> bool:
        return any(amount != 0 for amounts in self.growth for amount in amounts)

    def after(self, trips: Size, states: Sequence[Value]) -> list[Value]:
        """The parts of the states that so many trips have filled."""
        parts = (
            tensors.leading_part(x.tensor.value, shape)
            for x, shape in zip(states, self._shapes(trips), strict=True)
        )
        return [varying(Tensor(part)) for part in parts] if self.grows else list(states)

    def run(self, room: Size, goes_on: Callable[..., Tensor]) -> list[Value]:
        """As `loop`. The states have room for so many trips, and there must be no more."""
        if room == 0 or not self.grows:
            return loop(self.step, room, self.states, goes_on)

        def padded(states: Sequence[Value], trips: Size) -> list[Value]:
            results = []
            for state, shape, whole in zip(
                states, self._shapes(trips), self._shapes(room), strict=False
            ):
                if not all(map(agree, state.tensor.shape, shape)):
                    raise CompileError("its state does not grow by the same amount in each trip")
                rest = [b - a for a, b in zip(shape, whole, strict=True)]
                results.append(varying(state.tensor.pad(0, [0] * len(rest), rest)))
            return results

        def step(number: Value, carried: list[Value]) -> list[Value]:
            done = self.node.find(number.tensor, "the number of trips", room // 2)
            require_at_least(room, done + 1, "so that a loop's state has room")
            results = self.step(number, self.after(done, carried))
            return [*padded(results, done + 1), *results[len(carried) :]]

        return loop(step, room, padded(self.states, 0), goes_on)

    def count_trips(self, goes_on: Callable[..., Tensor]) -> Tensor:
        """If the state grows, the loop starts again with more room whenever it has used all."""
        bare = replace(self, step=lambda n, states: self.step(n, states)[: len(states)])
        if not self.grows:
            return bare.run(1, goes_on)[0].tensor

        def attempt(_: Tensor, last: Tensor) -> list[Tensor]:
            room = self.node.find(limit := last * _ROOM_FACTOR, "the number of trips")
            trips = bare.run(room, lambda n, *states: goes_on(n, *states) & (n < limit))[0]
            return [trips.tensor, limit]

        first = values_of([constant(_FIRST_ROOM // _ROOM_FACTOR, INDEX)] * 2)
        is_full = on_values(lambda trips, room: [trips.equals(room)])
        return all_built(tensors.while_loop(first, is_full, on_values(attempt)))[0]

    def _shapes(self, trips: Size) -> list[Shape]:
        pairs = zip(self.states, self.growth, strict=True)
        return [
            current(n + more * trips for n, more in zip(x.tensor.shape, g, strict=True))
            for x, g in pairs
        ]


@rule("Loop")
def _loop(node: Node) -> tuple[Result, ...]:
    graph, true = node.attribute("body"), literal(True, BOOL)
    states = [node.value(position) for position in range(2, len(node.values))]
    has_outputs = len(graph.output) > 1 + len(states)
    most = node.amounts(0)[0] if node.has(0) else LARGEST

    def counted(count: Size) -> tuple[Result, ...]:
        body = _Body(node, lambda n, s: node.call(graph, [n, true, *s], n.tensor)[1:], states)
        has_sequence = any(isinstance(state.content, list) for state in states)
        if has_sequence or (not is_symbolic(count) and 0 < count <= _MAX_UNROLLED):
            return tuple(unroll(body.step, count, states))
        return tuple(body.run(count, lambda number, *_: number < count)[1:])

    def goes_on(number: Tensor, condition: Tensor, *_: Tensor) -> Tensor:
        wanted = condition.reshape() if node.has(1) else true.tensor
        return wanted & (number < node[0].reshape()) if node.has(0) else wanted

    is_counted = node.has(0) and _never_stops_early(node)
    if is_counted and not has_data(most):
        return counted(largest(most, 0))
    flagged = [node.value(1) if node.has(1) else true, *states]
    body = _Body(node, lambda n, s: node.call(graph, [n, *s], n.tensor), flagged)
    if not (has_outputs or body.grows):
        return tuple(body.run(1, goes_on)[2:])
    if is_counted:
        return counted(node.find(apply("maximum", most, 0), "the number of trips"))
    if has_data(most) or hint(most) > _MAX_RESERVED:
        return counted(node.find(body.count_trips(goes_on), "the number of trips"))
    trips, *results = body.run(room := largest(most, 0), goes_on)
    count = node.find(trips.tensor, "the number of trips", room)
    outputs = (varying(y.tensor.slice(0, Span(0, count))) for y in results[len(flagged) :])
    return *body.after(count, results[: len(flagged)])[1:], *outputs
