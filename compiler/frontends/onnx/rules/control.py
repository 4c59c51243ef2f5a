"""Scan, and the loops on which it, Loop and the recurrent ops are built."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from .....dialects.algebra.index_map import Shape
from .....dialects.algebra.size import Size, hint, symbols_in
from .....dialects.support.mlir import ir
from .....dialects.support.sizes import current_symbols
from .....errors import CompileError
from .....passes.importing import tensors
from .....passes.importing.extents import require_alike
from .....passes.importing.found_sizes import find_size
from .....passes.support import regions
from ..node import CONTROL_FLOW, Node, Result, Value, rule
from ..tensor import (
    INDEX,
    Body,
    DType,
    Tensor,
    agree,
    all_built,
    as_tensor,
    built,
    constant,
    iota,
    on_values,
    stack,
    values_of,
)
from .indexing import take

Step = Callable[[Value, list[Value]], list[Value]]
"""From an iteration's number and the states to the next states, then that iteration's outputs."""


def literal(number: int, dtype: DType) -> Value:
    return Value(constant(number, dtype), np.array(number, dtype))


def varying(tensor: Tensor) -> Value:
    return Value(tensor, sources=frozenset([CONTROL_FLOW]))


def is_found_since(known: set[str], shape: Shape) -> bool:
    """Whether a size is one of a body's own, which means nothing outside it."""
    return not (current_symbols().found.keys() - known).isdisjoint(map(str, symbols_in(shape)))


def unroll(step: Step, count: int, states: list[Value]) -> list[Value]:
    collected = []
    for number in range(count):
        results = step(literal(number, INDEX), states)
        states = results[: len(states)]
        collected.append([result.tensor for result in results[len(states) :]])
    return [*states, *(varying(stack(column)) for column in zip(*collected, strict=True))]


def loop(
    step: Step, count: Size, states: list[Value], goes_on: Callable[..., Tensor]
) -> list[Value]:
    """The number of trips, the states, and the outputs.

    Each iteration's outputs are written into a buffer of `count` rows, which is a state too.
    """
    start, kept, known = constant(0, INDEX), len(states), set(current_symbols().found)

    def outputs() -> list[ir.Value]:
        results = step(varying(start), [varying(state.tensor) for state in states])
        return values_of(each.tensor for each in results[kept:])

    # Only for their types. The draft is erased, or its checks of indices would run.
    with regions.drafted(outputs, "scf.yield") as (_, values):
        rows = [(each.shape, each.dtype) for each in map(Tensor, values)]
    if any(is_found_since(known, shape) for shape, _ in rows):
        starts = goes_on(start, *(state.tensor for state in states))
        rows = _first_rows(rows, outputs, starts, known)
    buffers = [constant(0, dtype).broadcast_to((count, *shape)) for shape, dtype in rows]
    if count == 0:
        return [varying(start), *states, *map(varying, buffers)]

    def body(number: Tensor, *carried: Tensor) -> Sequence[Tensor]:
        results = [v.tensor for v in step(varying(number), list(map(varying, carried[:kept])))]
        for row, (shape, _) in zip(results[kept:], rows, strict=True):
            require_alike([shape, row.shape], "since a loop stacks its outputs")
        written = [
            built(tensors.update_slice(buffer.value, row.unsqueeze(0).value, {0: number.value}))
            for buffer, row in zip(carried[kept:], results[kept:], strict=True)
        ]
        return [number + 1, *results[:kept], *written]

    carried = values_of([start, *(state.tensor for state in states), *buffers])
    results = tensors.while_loop(carried, on_values(lambda *c: [goes_on(*c)]), on_values(body))
    return list(map(varying, all_built(results)))


def _first_rows(
    rows: list[tuple[Shape, DType]], outputs: regions.Body, starts: Tensor, known: set[str]
) -> list[tuple[Shape, DType]]:
    """Where data decides the outputs' shapes, the first trip tells them, if there is one."""

    def extents() -> list[ir.Value]:
        return values_of(as_tensor(n, INDEX) for row in outputs() for n in Tensor(row).shape)

    def zeros() -> list[ir.Value]:
        return values_of(constant(0, INDEX) for shape, _ in rows for _ in shape)

    def outside(extent: Size, number: ir.Value) -> Size:
        if not is_found_since(known, (extent,)):
            return extent
        return find_size(number, "length", "an extent of a loop's first output", hint(extent))

    told = iter(tensors.branch(starts.value, extents, zeros))
    return [(tuple(map(outside, shape, told)), dtype) for shape, dtype in rows]


def counted_loop(step: Step, count: Size, states: list[Value]) -> list[Value]:
    return loop(step, count, states, lambda number, *_: number < count)[1:]


def scan(body: Body, states: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    """`body` takes the states and a row of each input, and gives new states and rows of outputs."""

    def step(number: Value, carried: list[Value]) -> list[Value]:
        rows = [take(x, 0, number.tensor) if number.sources else x.at(0, 0) for x in inputs]
        return list(map(varying, body(*(each.tensor for each in carried), *rows)))

    if not all(agree(inputs[0].shape[0], x.shape[0]) for x in inputs):
        raise CompileError("the inputs that it scans are not all of one length")
    count = inputs[0].shape[0]
    results = (unroll if count == 1 else counted_loop)(step, count, list(map(varying, states)))
    return [result.tensor for result in results]


@rule("Scan")
def _scan(node: Node) -> tuple[Result, ...]:
    body, kept = node.attribute("body"), len(node.inputs) - node.attribute("num_scan_inputs")

    def step(*tensors: Tensor) -> list[Tensor]:
        *given, trip = tensors
        return [result.tensor for result in node.call(body, list(map(varying, given)), trip)]

    def numbered(states: Sequence[Tensor], inputs: list[Tensor]) -> list[Tensor]:
        return scan(step, states, [*inputs, iota(inputs[0].shape[:1], 0)])

    def sample(*rows: Tensor) -> list[Tensor]:
        pairs = zip(rows[kept:], node.attribute("directions", [0] * len(rows)), strict=False)
        return numbered(rows[:kept], [x.flip(0) if backward else x for x, backward in pairs])

    if node.version < 9:  # Everything had a batch dimension.
        node.refuse("sequence_lens")
        return tuple(map(varying, scan(sample, [], node.inputs)))
    scanned = [
        x.move_axis(axis, 0).flip(0) if backward else x.move_axis(axis, 0)
        for x, axis, backward in _ways(node, "input", node.inputs[kept:])
    ]
    results = numbered(node.inputs[:kept], scanned)
    stacked = [
        (y.flip(0) if backward else y).move_axis(0, axis)
        for y, axis, backward in _ways(node, "output", results[kept:])
    ]
    return tuple(map(varying, [*results[:kept], *stacked]))


def _ways(node: Node, side: str, tensors: Sequence[Tensor]) -> Iterator[tuple[Tensor, int, int]]:
    """Each tensor with the axis along which it is scanned, and whether that is backward."""
    axes = node.attribute(f"scan_{side}_axes", [0] * len(tensors))
    directions = node.attribute(f"scan_{side}_directions", [0] * len(tensors))
    return zip(tensors, axes, directions, strict=True)
