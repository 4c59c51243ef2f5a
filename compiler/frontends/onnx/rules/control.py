"""If, Loop and Scan. What is known at compile time is decided here, so shapes may depend on it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
import onnx

from .....dialects.algebra.index_map import Shape
from .....dialects.algebra.size import Size, Undecided, is_at_least, is_symbolic, largest
from .....dialects.support.mlir import ir
from .....errors import CompileError
from .....passes.importing import tensors
from .....passes.importing.extents import current
from .....passes.support.regions import drafted
from ..node import CONTROL_FLOW, DependsOnData, Node, Result, Value, rule
from ..tensor import (
    BOOL,
    INDEX,
    Body,
    DType,
    Tensor,
    agree,
    all_built,
    built,
    constant,
    on_values,
    stack,
    values_of,
)
from .indexing import take

_MAX_UNROLLED = 16
"""In a loop that is unrolled, shapes may depend on the number of the iteration."""
Step = Callable[[Value, list[Value]], list[Value]]
"""From an iteration's number and the states to the next states, then that iteration's outputs."""


def _literal(number: int, dtype: DType) -> Value:
    return Value(constant(number, dtype), np.array(number, dtype))


def _varying(tensor: Tensor) -> Value:
    return Value(tensor, sources=frozenset([CONTROL_FLOW]))


@rule("If")
def _if(node: Node) -> tuple[Result, ...]:
    branches = node.attribute("then_branch"), node.attribute("else_branch")
    if node.is_known(0):
        return tuple(node.call(branches[not node.known(0).item()], []))

    condition, converted = node.value(0), list[list[Value]]()
    refusal = (
        DependsOnData(sorted(condition.sources))
        if condition.sources
        else Undecided(*current(condition.sizes))
    )

    def convert(branch: onnx.GraphProto) -> list[ir.Value]:
        converted.append(results := node.call(branch, []))
        pairs = zip(converted[0], results, strict=True)
        # What one branch requires is required of every call, and must leave room for the other.
        if node.is_known(0) or not all(
            _may_match(a.tensor.shape, b.tensor.shape) for a, b in pairs
        ):
            raise refusal
        return values_of(result.tensor for result in results)

    then, otherwise = (partial(convert, branch) for branch in branches)
    results = all_built(tensors.branch(node[0].reshape().value, then, otherwise))
    if any(value.sources for value in chain([condition], *converted)):
        return tuple(map(_varying, results))
    sizes = condition.sizes.union(*(value.sizes for value in chain(*converted)))
    return tuple(Value(result, sizes=sizes) for result in results)


def _may_match(first: Shape, second: Shape) -> bool:
    """Whether they differ only in unrelated symbols. `past + new` is not meant to match `new`."""
    return len(first) == len(second) and all(
        a == b
        or (is_symbolic(a) and is_symbolic(b) and not is_at_least(a, b) and not is_at_least(b, a))
        for a, b in zip(first, second, strict=True)
    )


def _unroll(step: Step, count: int, states: list[Value]) -> list[Value]:
    collected = []
    for number in range(count):
        results = step(_literal(number, INDEX), states)
        states = results[: len(states)]
        collected.append([result.tensor for result in results[len(states) :]])
    return [*states, *(_varying(stack(column)) for column in zip(*collected, strict=True))]


def _loop(
    step: Step, count: Size | None, states: list[Value], goes_on: Callable[..., Tensor]
) -> list[Value]:
    """Each iteration's outputs are written into a buffer of `count` rows, which is a state too."""
    start, kept = constant(0, INDEX), len(states)

    def outputs() -> list[ir.Value]:
        results = step(_varying(start), [_varying(state.tensor) for state in states])
        return values_of(each.tensor for each in results[kept:])

    # Only for their types. The draft is erased, or its checks of indices would run.
    with drafted(outputs, "scf.yield") as (_, values):
        rows = [(each.shape, each.dtype) for each in map(Tensor, values)]
    if rows and count is None:
        raise CompileError("the size of its stacked outputs depends on when it stops")
    length = 0 if count is None else count
    buffers = [constant(0, dtype).broadcast_to((length, *shape)) for shape, dtype in rows]
    if count == 0:
        return [*states, *map(_varying, buffers)]

    def body(number: Tensor, *carried: Tensor) -> Sequence[Tensor]:
        results = [v.tensor for v in step(_varying(number), list(map(_varying, carried[:kept])))]
        written = [
            built(tensors.update_slice(buffer.value, row.unsqueeze(0).value, {0: number.value}))
            for buffer, row in zip(carried[kept:], results[kept:], strict=True)
        ]
        return [number + 1, *results[:kept], *written]

    carried = values_of([start, *(state.tensor for state in states), *buffers])
    results = tensors.while_loop(carried, on_values(lambda *c: [goes_on(*c)]), on_values(body))
    return list(map(_varying, all_built(results)[1:]))


def _counted_loop(step: Step, count: Size, states: list[Value]) -> list[Value]:
    return _loop(step, count, states, lambda number, *_: number < count)


def scan(body: Body, states: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    """`body` takes the states and a row of each input, and gives new states and rows of outputs."""

    def step(number: Value, carried: list[Value]) -> list[Value]:
        rows = [take(x, 0, number.tensor) if number.sources else x.at(0, 0) for x in inputs]
        return list(map(_varying, body(*(each.tensor for each in carried), *rows)))

    if not all(agree(inputs[0].shape[0], x.shape[0]) for x in inputs):
        raise CompileError("the inputs that it scans are not all of one length")
    count = inputs[0].shape[0]
    results = (_unroll if count == 1 else _counted_loop)(step, count, list(map(_varying, states)))
    return [result.tensor for result in results]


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
    return not node.has(1) or (body.output[0].name in copies and bool(node.known(1).item()))


@rule("Loop")
def _loop_rule(node: Node) -> tuple[Result, ...]:
    body, true = node.attribute("body"), _literal(True, BOOL)
    states = [node.value(position) for position in range(2, len(node.values))]
    has_outputs = len(body.output) > 1 + len(states)
    is_fixed = all(node.is_known(position) for position in (0, 1) if node.has(position))
    if node.has(0) and (is_fixed or has_outputs) and _never_stops_early(node):
        count = largest(node.sizes(0)[0], 0)
        has_sequence = any(isinstance(state.content, list) for state in states)
        is_short = not is_symbolic(count) and 0 < count <= _MAX_UNROLLED
        repeat = _unroll if is_short or has_sequence else _counted_loop
        return tuple(repeat(lambda n, s: node.call(body, [n, true, *s])[1:], count, states))

    def goes_on(number: Tensor, condition: Tensor, *_: Tensor) -> Tensor:
        wanted = condition.reshape() if node.has(1) else true.tensor
        return wanted & (number < node[0].reshape()) if node.has(0) else wanted

    states.insert(0, node.value(1) if node.has(1) else true)
    return tuple(_loop(lambda n, s: node.call(body, [n, *s]), None, states, goes_on)[1:])


@rule("Scan")
def _scan(node: Node) -> tuple[Result, ...]:
    body, kept = node.attribute("body"), len(node.inputs) - node.attribute("num_scan_inputs")

    def step(*tensors: Tensor) -> list[Tensor]:
        return [result.tensor for result in node.call(body, list(map(_varying, tensors)))]

    def sample(*rows: Tensor) -> list[Tensor]:
        pairs = zip(rows[kept:], node.attribute("directions", [0] * len(rows)), strict=False)
        return scan(step, rows[:kept], [x.flip(0) if backward else x for x, backward in pairs])

    if node.version < 9:  # Everything had a batch dimension.
        node.refuse("sequence_lens")
        return tuple(map(_varying, scan(sample, [], node.inputs)))
    scanned = [
        x.move_axis(axis, 0).flip(0) if backward else x.move_axis(axis, 0)
        for x, axis, backward in _ways(node, "input", node.inputs[kept:])
    ]
    results = scan(step, node.inputs[:kept], scanned)
    stacked = [
        (y.flip(0) if backward else y).move_axis(0, axis)
        for y, axis, backward in _ways(node, "output", results[kept:])
    ]
    return tuple(map(_varying, [*results[:kept], *stacked]))


def _ways(node: Node, side: str, tensors: Sequence[Tensor]) -> Iterator[tuple[Tensor, int, int]]:
    """Each tensor with the axis along which it is scanned, and whether that is backward."""
    axes = node.attribute(f"scan_{side}_axes", [0] * len(tensors))
    directions = node.attribute(f"scan_{side}_directions", [0] * len(tensors))
    return zip(tensors, axes, directions, strict=True)
