"""If, Loop and Scan. What is known at compile time is decided here, so shapes may depend on it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
import onnx

from .....dialects.algebra.index_map import Shape
from .....dialects.algebra.size import (
    Size,
    Undecided,
    hint,
    is_at_least,
    is_symbolic,
    largest,
    symbols_in,
)
from .....dialects.support.mlir import ir
from .....dialects.support.ops import create, terminator_of
from .....dialects.support.sizes import current_symbols
from .....errors import CompileError
from .....passes.importing import tensors
from .....passes.importing.extents import Span, current
from .....passes.support.regions import drafted
from ..finding import has_data
from ..node import CONTROL_FLOW, DependsOnData, Node, Result, Value, rule
from ..tensor import (
    BOOL,
    INDEX,
    Body,
    DType,
    Tensor,
    agree,
    all_built,
    apply,
    as_tensor,
    built,
    constant,
    iota,
    on_values,
    stack,
    values_of,
)
from .indexing import take, with_spare

_MAX_UNROLLED = 16
"""In a loop that is unrolled, shapes may depend on the number of the iteration."""
_MAX_RESERVED = 4096
"""Rows for the outputs of a loop that may stop early."""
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
    known, test = set(current_symbols().found), node[0].reshape().value

    def convert(branch: onnx.GraphProto) -> list[ir.Value]:
        converted.append(results := node.call(branch, []))
        return values_of(result.tensor for result in results)

    then, otherwise = (drafted(partial(convert, x), "stablehlo.return") for x in branches)
    with then as (first, _), otherwise as (second, _):
        pairs = [(a.tensor.shape, b.tensor.shape) for a, b in zip(*converted, strict=True)]
        is_alike = all(_may_match(*x) and not _is_found_since(known, x[0] + x[1]) for x in pairs)
        # What one branch requires is required of every call, and must leave room for the other.
        # So a model that an input switches between two shapes is compiled for each by itself.
        is_switch = not is_alike and condition.sources and condition.node is None
        if node.is_known(0) or is_switch or any(len(a) != len(b) for a, b in pairs):
            sources = sorted(condition.sources)
            raise DependsOnData(sources) if sources else Undecided(*current(condition.sizes))
        for block, shapes in zip((first, second), zip(*pairs, strict=True), strict=True):
            if not is_alike:
                _yield_extents(block, shapes)
        results = all_built(tensors.branch(test, first, second))
    if not is_alike:
        return _in_found_shapes(node, pairs, results)
    if any(value.sources for value in chain([condition], *converted)):
        return tuple(map(_varying, results))
    sizes = condition.sizes.union(*(value.sizes for value in chain(*converted)))
    return tuple(Value(result, sizes=sizes) for result in results)


def _yield_extents(block: ir.Block, shapes: Sequence[Shape]) -> None:
    terminator_of(block).erase()
    with ir.InsertionPoint(block):
        create("stablehlo.return", values_of(as_tensor(n, INDEX) for n in chain(*shapes)))


def _in_found_shapes(
    node: Node, pairs: Sequence[tuple[Shape, Shape]], extents: Sequence[Tensor]
) -> tuple[Value, ...]:
    """The branch is taken again, now that it has told its results' shapes."""
    told = iter(extents)
    shapes = [
        [
            a if a == b else node.find(n, usual=max(hint(a), hint(b)))
            for a, b, n in zip(*pair, told, strict=False)
        ]
        for pair in pairs
    ]

    def convert(name: str) -> list[ir.Value]:
        results = [result.tensor for result in node.call(node.attribute(name), [])]
        for at, shape in enumerate(shapes):
            for axis, extent in enumerate(current(shape)):
                if results[at].shape[axis] != extent:  # A slice would ask it of both branches.
                    results[at] = take(with_spare(results[at], axis), axis, iota([extent], 0))
        return values_of(results)

    then, otherwise = (partial(convert, name) for name in ("then_branch", "else_branch"))
    return tuple(map(_varying, all_built(tensors.branch(node[0].reshape().value, then, otherwise))))


def _may_match(first: Shape, second: Shape) -> bool:
    """Whether they differ only in unrelated symbols. `past + new` is not meant to match `new`."""
    return len(first) == len(second) and all(
        a == b
        or (is_symbolic(a) and is_symbolic(b) and not is_at_least(a, b) and not is_at_least(b, a))
        for a, b in zip(first, second, strict=True)
    )


def _is_found_since(known: set[str], shape: Shape) -> bool:
    """Whether a size is one of a body's own, which means nothing outside it."""
    return not (current_symbols().found.keys() - known).isdisjoint(map(str, symbols_in(shape)))


def _unroll(step: Step, count: int, states: list[Value]) -> list[Value]:
    collected = []
    for number in range(count):
        results = step(_literal(number, INDEX), states)
        states = results[: len(states)]
        collected.append([result.tensor for result in results[len(states) :]])
    return [*states, *(_varying(stack(column)) for column in zip(*collected, strict=True))]


def _loop(
    step: Step, count: Size, states: list[Value], goes_on: Callable[..., Tensor]
) -> list[Value]:
    """The number of trips, the states, and the outputs.

    Each iteration's outputs are written into a buffer of `count` rows, which is a state too.
    """
    start, kept, known = constant(0, INDEX), len(states), set(current_symbols().found)

    def outputs() -> list[ir.Value]:
        results = step(_varying(start), [_varying(state.tensor) for state in states])
        return values_of(each.tensor for each in results[kept:])

    # Only for their types. The draft is erased, or its checks of indices would run.
    with drafted(outputs, "scf.yield") as (_, values):
        rows = [(each.shape, each.dtype) for each in map(Tensor, values)]
    if any(_is_found_since(known, shape) for shape, _ in rows):
        raise CompileError("data decides the shape of an output that it stacks")
    buffers = [constant(0, dtype).broadcast_to((count, *shape)) for shape, dtype in rows]
    if count == 0:
        return [_varying(start), *states, *map(_varying, buffers)]

    def body(number: Tensor, *carried: Tensor) -> Sequence[Tensor]:
        results = [v.tensor for v in step(_varying(number), list(map(_varying, carried[:kept])))]
        written = [
            built(tensors.update_slice(buffer.value, row.unsqueeze(0).value, {0: number.value}))
            for buffer, row in zip(carried[kept:], results[kept:], strict=True)
        ]
        return [number + 1, *results[:kept], *written]

    carried = values_of([start, *(state.tensor for state in states), *buffers])
    results = tensors.while_loop(carried, on_values(lambda *c: [goes_on(*c)]), on_values(body))
    return list(map(_varying, all_built(results)))


def _counted_loop(step: Step, count: Size, states: list[Value]) -> list[Value]:
    return _loop(step, count, states, lambda number, *_: number < count)[1:]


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
    if not node.has(1):
        return True
    return body.output[0].name in copies and node.is_known(1) and bool(node.known(1).item())


@rule("Loop")
def _loop_rule(node: Node) -> tuple[Result, ...]:
    body, true = node.attribute("body"), _literal(True, BOOL)
    states = [node.value(position) for position in range(2, len(node.values))]
    has_outputs = len(body.output) > 1 + len(states)
    is_fixed = all(node.is_known(position) for position in (0, 1) if node.has(position))
    if node.has(0) and (is_fixed or has_outputs) and _never_stops_early(node):
        [most] = node.amounts(0)
        count = node.find(apply("maximum", most, 0)) if has_data(most) else largest(most, 0)
        has_sequence = any(isinstance(state.content, list) for state in states)
        is_short = not is_symbolic(count) and 0 < count <= _MAX_UNROLLED
        repeat = _unroll if is_short or has_sequence else _counted_loop
        return tuple(
            repeat(lambda n, s: node.call(body, [n, true, *s], n.tensor)[1:], count, states)
        )

    def goes_on(number: Tensor, condition: Tensor, *_: Tensor) -> Tensor:
        wanted = condition.reshape() if node.has(1) else true.tensor
        return wanted & (number < node[0].reshape()) if node.has(0) else wanted

    states.insert(0, node.value(1) if node.has(1) else true)
    kept = len(states)

    def step(number: Value, carried: list[Value]) -> list[Value]:
        return node.call(body, [number, *carried], number.tensor)

    [most] = node.amounts(0) if node.has(0) and has_outputs else [None]
    if most is not None and not has_data(most) and hint(most) <= _MAX_RESERVED:
        trips, *results = _loop(step, room := largest(most, 0), states, goes_on)
        taken = Span(0, node.find(trips.tensor, "the number of trips", room))
        return *results[1:kept], *(_varying(y.tensor.slice(0, taken)) for y in results[kept:])
    trips, *results = _loop(lambda n, s: step(n, s)[:kept], 1, states, goes_on)
    if has_outputs:  # It runs again, now that there is room for them.
        results = _counted_loop(step, node.find(trips.tensor, "the number of trips"), states)
    return tuple(results[1:])


@rule("Scan")
def _scan(node: Node) -> tuple[Result, ...]:
    body, kept = node.attribute("body"), len(node.inputs) - node.attribute("num_scan_inputs")

    def step(*tensors: Tensor) -> list[Tensor]:
        *given, trip = tensors
        return [result.tensor for result in node.call(body, list(map(_varying, given)), trip)]

    def numbered(states: Sequence[Tensor], inputs: list[Tensor]) -> list[Tensor]:
        return scan(step, states, [*inputs, iota(inputs[0].shape[:1], 0)])

    def sample(*rows: Tensor) -> list[Tensor]:
        pairs = zip(rows[kept:], node.attribute("directions", [0] * len(rows)), strict=False)
        return numbered(rows[:kept], [x.flip(0) if backward else x for x, backward in pairs])

    if node.version < 9:  # Everything had a batch dimension.
        node.refuse("sequence_lens")
        return tuple(map(_varying, scan(sample, [], node.inputs)))
    scanned = [
        x.move_axis(axis, 0).flip(0) if backward else x.move_axis(axis, 0)
        for x, axis, backward in _ways(node, "input", node.inputs[kept:])
    ]
    results = numbered(node.inputs[:kept], scanned)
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
