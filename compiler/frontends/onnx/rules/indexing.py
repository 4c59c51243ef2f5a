"""Gathers and scatters. Indices that are known at compile time become views where they can."""

from collections.abc import Sequence

import numpy as np

from .....dialects.algebra.size import is_symbolic
from .....dialects.support.constants import Array
from .....errors import CompileError
from .....passes.importing import tensors
from .....passes.importing.extents import Span, require_at_least
from ..formulas import whether_less
from ..node import Node, rule
from ..tensor import (
    INDEX,
    Operand,
    Tensor,
    apply,
    built,
    concatenate,
    constant,
    iota,
    stack,
    where,
)

_MAX_RUNS = 4
"""Past this many pieces, a concat of slices costs more than a gather."""
_COMBINERS = {"none": None, "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


def gather(x: Tensor, axes: Sequence[int], indices: Tensor, batches: int = 0) -> Tensor:
    return built(tensors.gather(x.value, axes, indices.value, batches))


def take(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    return gather(x, [axis], indices.unsqueeze(-1))


def with_spare(x: Tensor, axis: int, fill: Operand = 0) -> Tensor:
    """One longer, so that there is something to take even if it was empty."""
    return x.pad(fill, [0] * x.rank, [int(at == axis) for at in range(x.rank)])


def select(x: Tensor, axis: int, positions: Array) -> Tensor:
    """`take` for a list of positions that is known."""
    if is_symbolic(x.shape[axis]):
        x = x.slice(axis, range(positions.max(initial=-1) + 1))
    extent, count = x.shape[axis], len(positions)
    repeats = count // max(extent, 1)
    if repeats > 1 and np.array_equal(positions, np.arange(extent).repeat(repeats)):
        return repeat(x, axis, repeats)
    runs = _runs(positions.tolist())
    if not 0 < len(runs) <= _MAX_RUNS:
        return take(x, axis, constant(positions, INDEX))
    pieces = [
        x.slice(axis, range(start, start + step * length, step))
        if step
        else repeat(x.slice(axis, range(start, start + 1)), axis, length)
        for start, step, length in runs
    ]
    return concatenate(pieces, axis)


def _runs(positions: Sequence[int]) -> list[tuple[int, int, int]]:
    """The start, step and length of each stretch that is evenly spaced."""
    runs: list[tuple[int, int, int]] = []
    for position in positions:
        start, step, length = runs[-1] if runs else (0, 0, 0)
        if length == 1 or (length and position == start + step * length):
            runs[-1] = start, (position - start) // length, length + 1
        else:
            runs.append((position, 1, 1))
    return runs


def repeat(x: Tensor, axis: int, count: int) -> Tensor:
    before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = x.unsqueeze(axis + 1).broadcast_to((*before, extent, count, *after))
    return spread.reshape(*before, extent * count, *after)


def _wrapped(indices: Tensor, extents: int | Sequence[int]) -> Tensor:
    """Negative indices count from the end."""
    return where(indices < 0, indices + np.asarray(extents), indices)


def checked(indices: Tensor, extents: int | Sequence[int]) -> Tensor:
    """In ONNX an index out of range is an error, where StableHLO would clamp or drop it."""
    wrapped = _wrapped(indices, extents)
    is_inside = (wrapped >= 0) & (wrapped < np.asarray(extents))
    all_inside = is_inside.reduce("minimum", range(indices.rank))
    tensors.check(all_inside.value, f"an index is out of range for size {extents}")
    return wrapped


def _coordinates(indices: Tensor, x: Tensor, axis: int) -> Tensor:
    """For each index along one axis, the whole position in `x` that it stands for."""
    chosen = checked(indices, x.shape[axis])
    own = [chosen if at == axis else iota(indices.shape, at, indices.dtype) for at in range(x.rank)]
    return stack(own, -1)


def take_along(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    return gather(x, range(x.rank), _coordinates(indices, x, axis))


def _from_the_ends(x: Tensor, axis: int, positions: Array) -> Tensor:
    """`select` along a symbolic extent, where a negative position counts from the back."""
    front, back = int(positions.max(initial=-1)) + 1, -int(positions.min(initial=0))
    require_at_least(x.shape[axis], max(front, back), "so that a Gather's indices are in range")
    spans = Span(0, front), Span(x.shape[axis] - back, back)
    ends = concatenate([x.slice(axis, span) for span in spans if span.count] or [x], axis)
    return select(ends, axis, positions % max(front + back, 1))


@rule("Gather")
def _gather(node: Node) -> Tensor:
    x, indices = node.inputs
    axis = x.axis(node.attribute("axis"))
    extent = x.shape[axis]
    if indices.size == 1 and node.value(1).symbolic is not None and not node.is_known(1):
        [position] = node.sizes(1)
        chosen = x.slice(axis, Span(position + extent * whether_less(position, 0), 1))
        return chosen.with_axis(axis, *indices.shape)
    if not node.is_known(1):
        return take(x, axis, checked(indices, extent))
    positions = node.known(1).reshape(-1).astype(INDEX)
    if is_symbolic(extent):
        return _from_the_ends(x, axis, positions).with_axis(axis, *indices.shape)
    if np.any((positions < -extent) | (positions >= extent)):
        raise CompileError(f"an index is out of range for size {extent}")
    return select(x, axis, positions % extent).with_axis(axis, *indices.shape)


@rule("GatherElements")
def _gather_elements(node: Node) -> Tensor:
    return take_along(node[0], node[0].axis(node.attribute("axis")), node[1])


@rule("GatherND")
def _gather_nd(node: Node) -> Tensor:
    (x, indices), batches = node.inputs, node.attribute("batch_dims", 0)
    axes = range(batches, batches + indices.shape[-1])
    return gather(x, axes, checked(indices, [x.shape[axis] for axis in axes]), batches)


@rule("ai.onnx.ml.ArrayFeatureExtractor")
def _features(node: Node) -> Tensor:
    x = node[0].unsqueeze(0) if node[0].rank == 1 else node[0]
    return take(x, x.rank - 1, checked(node[1].reshape(-1), x.shape[-1]))


@rule("OneHot")
def _one_hot(node: Node) -> Tensor:
    indices, [depth] = node[0].astype(INDEX), node.extents(1, "the depth")
    depth = depth if is_symbolic(depth) else int(depth)
    axis = indices.axis(node.attribute("axis"), added=1)
    classes = iota([depth], 0).along(axis, indices.rank + 1)
    is_hot = _wrapped(indices, depth).unsqueeze(axis).equals(classes)
    return where(is_hot, node[2].at(0, 1), node[2].at(0, 0))


@rule("ReverseSequence")
def _reverse_sequence(node: Node) -> Tensor:
    x, time = node[0], node.attribute("time_axis")
    lengths, steps = node[1].along(node.attribute("batch_axis"), x.rank), iota(x.shape, time)
    return take_along(x, time, where(steps < lengths, lengths - 1 - steps, steps))


def scatter(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    combiner: str | None = None,
    is_unique: bool = False,
) -> Tensor:
    """The last dimension of `indices` holds a position in the first dimensions of `x`."""
    if updates.size == 0:
        return x
    axes, window = range(indices.shape[-1]), range(indices.rank - 1, updates.rank)
    given = indices.value, updates.value, window, combiner, is_unique
    return built(tensors.scatter(x.value, axes, *given))


def _reduced(node: Node, x: Tensor, positions: Tensor, updates: Tensor) -> Tensor:
    if node.attribute("reduction") != "mean":
        return scatter(x, positions, updates, node.choice("reduction", _COMBINERS, "none"))
    wide = x.widened().dtype if x.is_float else np.dtype(f"{x.dtype.kind}8")
    sums = scatter(x.astype(wide), positions, updates.astype(wide), "add")
    one, indexed = constant(1, INDEX), x.shape[: positions.shape[-1]]
    counts = scatter(
        one.broadcast_to(indexed), positions, one.broadcast_to(positions.shape[:-1]), "add"
    )
    means = sums / (counts := counts.astype(wide).along(0, x.rank))
    return (means if x.is_float else where(means * counts > sums, means - 1, means)).astype(x.dtype)


@rule("Scatter", "ScatterElements")
def _scatter_elements(node: Node) -> Tensor:
    x, indices, updates = node.inputs
    positions = _coordinates(indices, x, x.axis(node.attribute("axis")))
    return _reduced(node, x, positions, updates)


@rule("ScatterND")
def _scatter_nd(node: Node) -> Tensor:
    x, indices, updates = node.inputs
    positions = checked(indices, x.shape[: indices.shape[-1]])
    return _reduced(node, x, positions, updates)


@rule("TensorScatter")
def _tensor_scatter(node: Node) -> Tensor:
    cache, update = node[0], node[1]
    axis = cache.axis(node.attribute("axis"))
    *outer, rows = (iota(update.shape[: axis + 1], at) for at in range(axis + 1))
    if node.has(2):
        rows += node[2].along(0, axis + 1)
    if node.choice("mode", {"linear": False, "circular": True}):
        rows = apply("remainder", rows, cache.shape[axis])
    return scatter(cache, stack([*outer, checked(rows, cache.shape[axis])], -1), update)
