"""Ops that only move data, which become views and concats; and those that make tensors."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import onnx

from .....dialects.algebra.size import Size, ceil_div, is_symbolic, largest, smallest
from .....dialects.support.constants import Array
from .....errors import CompileError
from .....passes.importing.extents import (
    Span,
    any_symbolic,
    common_shape,
    current,
    require_at_least,
)
from ..finding import has_data
from ..formulas import whether_less
from ..node import RULES, Node, Result, rule
from ..ratios import Ratio
from ..tensor import (
    BOOL,
    Tensor,
    agree,
    concatenate,
    constant,
    exact_quotient,
    iota,
    require_positive,
    stack,
    where,
)
from . import by_data
from .indexing import select

RULES["Identity"] = lambda node: node.value(0)
RULES["Size"] = lambda node: np.array(node[0].size, object)
RULES["Concat"] = lambda node: concatenate(node.inputs, node[0].axis(node.attribute("axis", 1)))
RULES["Transpose"] = lambda node: node[0].transpose(
    *node.attribute("perm", range(node[0].rank)[::-1])
)


@rule("Shape")
def _shape(node: Node) -> Array:
    return np.array(node[0].shape[node.attribute("start") : node.attribute("end")], object)


@rule("Reshape")
def _reshape(node: Node) -> Tensor:
    x, shape = node[0], node.amounts(1, "shape")
    if has_data(*shape):
        return by_data.reshaped(node, x, shape)
    if node.attribute("allowzero"):
        return x.reshape(*shape)
    y = x.reshape(*(x.shape[axis] if extent == 0 else extent for axis, extent in enumerate(shape)))
    for axis, extent in enumerate(current(shape)):
        if is_symbolic(extent) and x.shape[axis : axis + 1] != (extent,):
            require_positive(extent, "since a Reshape takes 0 for its input's own size")
    return y


@rule("Flatten")
def _flatten(node: Node) -> Tensor:
    x, axis = node[0], node.attribute("axis")
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))


@rule("Squeeze")
def _squeeze(node: Node) -> Tensor:
    x = node[0]
    listed = node.numbers("axes", 1)
    if listed is None:
        listed = [axis for axis, extent in enumerate(x.shape) if 1 <= extent <= 1]
    axes = {x.axis(axis) for axis in listed}
    if not all(agree(x.shape[axis], 1) for axis in axes):
        raise CompileError(f"the axes {listed} of {x.shape} are not all of size 1")
    return x.reshape(*(extent for axis, extent in enumerate(x.shape) if axis not in axes))


@rule("Unsqueeze")
def _unsqueeze(node: Node) -> Tensor:
    x, axes = node[0], node.numbers("axes", 1)
    shape = list(x.shape)
    for axis in sorted(x.axis(axis, added=len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return x.reshape(*shape)


@rule("Expand")
def _expand(node: Node) -> Tensor:
    return node[0].broadcast_to(common_shape([node[0].shape, by_data.expansion(node)]))


@rule("Tile")
def _tile(node: Node) -> Tensor:
    x = node[0]
    pairs = list(zip(node.extents(1, "a count"), x.shape, strict=True))
    spaced = x.reshape(*(n for extent in x.shape for n in (1, extent)))
    return spaced.broadcast_to([n for pair in pairs for n in pair]).reshape(*map(prod, pairs))


@rule("Slice")
def _slice(node: Node) -> Tensor:
    x, starts, ends = node[0], node.amounts(1, "starts"), node.amounts(2, "ends")
    axes = node.numbers("axes", 3, range(len(starts)))
    steps = node.amounts(4, "steps", [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if has_data(start, end, step):
            x = by_data.sliced(node, x, x.axis(axis), start, end, step)
        else:
            x = _sliced(x, x.axis(axis), start, end, int(step))
    return x


def _sliced(x: Tensor, axis: int, start: Size, end: Size, step: int) -> Tensor:
    extent, start, end = current((x.shape[axis], start, end))

    def place(position: Size, low: Size, high: Size) -> Size:
        if is_symbolic(extent) and not is_symbolic(position) and abs(position) >= by_data.NO_END[0]:
            return high if position > 0 else low
        return smallest(largest(position + extent * whether_less(position, 0), low), high)

    if step > 0:
        first = place(start, 0, extent)
        count = ceil_div(largest(place(end, 0, extent) - first, 0), step)
        return x.slice(axis, Span(first, count, step))
    # Unlike Python, ONNX starts a backward slice at 0 if the start lies before it.
    first = smallest(place(start, 0, extent), extent - 1)
    last = -1 if end in by_data.NO_END else place(end, -1, extent - 1)
    count = ceil_div(largest(first - last, 0), -step)
    lowest = first + (count - 1) * step
    return x.slice(axis, Span(smallest(lowest, extent), count, -step)).flip(axis)


def _even_sizes(extent: int, size: int) -> list[int]:
    return [min(size, extent - start) for start in range(0, extent, size)]


@rule("Split")
def _split(node: Node) -> tuple[Tensor, ...]:
    x, count = node[0], node.attribute("num_outputs", len(node.proto.output))
    axis = x.axis(node.attribute("axis", 0))
    extent = x.shape[axis]
    if sizes := node.amounts(1, "split"):
        return tuple(x.split(axis, [node.find(n, usual=extent // len(sizes)) for n in sizes]))
    if is_symbolic(extent) and node.version < 18:
        return tuple(x.split(axis, [exact_quotient(extent, count, "to split it evenly")] * count))
    ends = [smallest(n * ceil_div(extent, count), extent) for n in range(count)] + [extent]
    return tuple(x.split(axis, [end - start for start, end in pairwise(ends)]))


@rule("Pad")
def _pad(node: Node) -> Tensor:
    x, pads = node[0], node.amounts(1, "paddings" if node.version == 1 else "pads")
    axes = [x.axis(axis) for axis in node.numbers("axes", 3, range(x.rank))]
    fill = node.attribute("value", 0)
    fill = node[2] if node.has(2) and node[2].size != 0 else fill
    mode = node.choice("mode", {name: name for name in ("constant", "edge", "reflect", "wrap")})
    low, high = [0] * x.rank, [0] * x.rank
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if has_data(before, after):
            x = by_data.padded(node, x, axis, before, after, fill if mode == "constant" else mode)
            continue
        # A negative pad crops: first the data, and then the padding on the other side.
        extent = x.shape[axis]
        if not is_symbolic(size := before + extent + after) and size < 0:
            raise CompileError(f"its pads remove more than all of dimension {axis}")
        require_at_least(size, 0, "since it is what a Pad leaves")
        start = smallest(largest(-before, 0), extent)
        x = x.slice(axis, Span(start, largest(extent + smallest(after, 0) - start, 0)))
        low[axis] = smallest(largest(before, 0), size)
        high[axis] = size - low[axis] - x.shape[axis]
    if mode == "constant":
        return x.pad(fill, low, high)
    for axis in axes:
        x = _continued(x, axis, low[axis], high[axis], mode)
    return x


def _continued(x: Tensor, axis: int, low: Size, high: Size, mode: Any) -> Tensor:
    """Padded with its own elements. A symbolic extent is mirrored or wrapped at most once."""
    extent, low, high = current((x.shape[axis], low, high))
    if low == high == 0:
        return x
    if not any_symbolic([extent, low, high]):
        return select(x, axis, np.pad(np.arange(extent), (low, high), mode))

    def edge(count: Size, is_low: bool) -> list[Tensor]:
        if count == 0:
            return []
        if mode == "wrap":
            return [x.slice(axis, Span(extent - count if is_low else 0, count))]
        if mode == "reflect":
            return [x.slice(axis, Span(1 if is_low else extent - 1 - count, count)).flip(axis)]
        last = x.slice(axis, Span(0 if is_low else extent - 1, 1))
        return [last.broadcast_to((*x.shape[:axis], count, *x.shape[axis + 1 :]))]

    return concatenate([*edge(low, True), x, *edge(high, False)], axis)


@rule("DepthToSpace")
def _depth_to_space(node: Node) -> Tensor:
    (n, c, h, w), b = node[0].shape, node.attribute("blocksize")
    c = exact_quotient(c, b * b, "to make whole blocks")
    if node.choice("mode", {"DCR": True, "CRD": False}, "DCR"):
        blocks = node[0].reshape(n, b, b, c, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = node[0].reshape(n, c, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(n, c, h * b, w * b)


@rule("SpaceToDepth")
def _space_to_depth(node: Node) -> Tensor:
    (n, c, h, w), b = node[0].shape, node.attribute("blocksize")
    order = node.choice("mode", {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}, "DCR")
    h, w = (exact_quotient(extent, b, "to make whole blocks") for extent in (h, w))
    blocks = node[0].reshape(n, c, h, b, w, b).transpose(*order)
    return blocks.reshape(n, c * b * b, h, w)


def _diagonals(shape: Sequence[int]) -> Tensor:
    return iota(shape, 1) - iota(shape, 0)


@rule("Trilu")
def _trilu(node: Node) -> Tensor:
    x, k = node[0], node.optional(1) or 0
    diagonals = _diagonals(x.shape[-2:])
    return where(diagonals >= k if node.attribute("upper") else diagonals <= k, x, 0)


@rule("EyeLike")
def _eye_like(node: Node) -> Tensor:
    ones = _diagonals(node[0].shape).equals(node.attribute("k"))
    return ones.astype(node.dtype("dtype", node[0].dtype))


@rule("ConstantOfShape")
def _constant_of_shape(node: Node) -> Tensor:
    stored = node.attribute("value")
    fill = np.float32(0) if stored is None else onnx.numpy_helper.to_array(stored)
    return constant(fill).reshape().broadcast_to(node.extents(0))


def _range_length(node: Node) -> Size:
    if not all(node.value(position).has_formulas for position in range(3)):
        return by_data.range_length(node)
    start, limit, delta = (node.value(position).formulas().item() for position in range(3))
    if any(isinstance(each, Ratio) for each in (start, limit, delta)):
        count = ((Ratio.of(limit) - Ratio.of(start)) / Ratio.of(delta)).ceil().truncated()
    elif node[0].is_float or delta < 0:
        count = -((start - limit) // delta)
    else:
        count = ceil_div(limit - start, delta)
    return largest(count if is_symbolic(count) else int(count), 0)


@rule("Range")
def _range(node: Node) -> Tensor:
    node.ignore("stash_type")
    count = _range_length(node)
    first, step = node[0].widened().reshape(), node[2].widened().reshape()
    return (iota([count], 0).astype(first.dtype) * step + first).astype(node[0].dtype)


def _sequence(node: Node) -> list[Tensor]:
    if isinstance(content := node.value(0).content, Tensor):
        raise CompileError("its first input is not a sequence")
    return list(content)


RULES["SequenceConstruct"] = lambda node: node.inputs
RULES["SequenceAt"] = lambda node: _sequence(node)[node.known(1).item()]
RULES["SequenceLength"] = lambda node: np.array(len(_sequence(node)), np.int64)
RULES["OptionalHasElement"] = lambda node: np.array(node.has(0), BOOL)
RULES["OptionalGetElement"] = lambda node: node.value(0)


@rule("SequenceEmpty")
def _sequence_empty(node: Node) -> Result:
    node.ignore("dtype")
    return []


@rule("SequenceInsert")
def _sequence_insert(node: Node) -> Result:
    items = _sequence(node)
    items.insert(node.known(2).item() if node.has(2) else len(items), node[1])
    return items


@rule("SequenceErase")
def _sequence_erase(node: Node) -> Result:
    items = _sequence(node)
    del items[node.known(1).item() if node.has(1) else -1]
    return items


@rule("SplitToSequence")
def _split_to_sequence(node: Node) -> Result:
    x, keeps = node[0], node.attribute("keepdims") or node.has(1)
    axis, sizes = (
        x.axis(node.attribute("axis")),
        node.value(1).formulas().tolist() if node.has(1) else 1,
    )
    pieces = x.split(axis, sizes if isinstance(sizes, list) else _even_sizes(x.shape[axis], sizes))
    return pieces if keeps else [piece.with_axis(axis) for piece in pieces]


@rule("ConcatFromSequence")
def _concat_from_sequence(node: Node) -> Tensor:
    items, axis = _sequence(node), node.attribute("axis")
    if node.attribute("new_axis"):
        return stack(items, axis)
    return concatenate(items, items[0].axis(axis))
