"""Ops that only move data, which become views and concats; and those that make tensors."""

from collections.abc import Sequence
from math import prod

import numpy as np
import onnx

from .....dialects.support.constants import Array
from .....errors import CompileError
from ..node import RULES, Node, Result, rule
from ..tensor import BOOL, Tensor, concatenate, constant, iota, stack, where
from .indexing import select

_NO_END = 2**31 - 1, 2**63 - 1
"""ONNX Runtime takes these for the far end of a backward slice too, and exporters rely on it."""

RULES["Identity"] = lambda node: node.value(0)
RULES["Size"] = lambda node: np.array(node[0].size, np.int64)
RULES["Concat"] = lambda node: concatenate(node.inputs, node[0].axis(node.attribute("axis", 1)))
RULES["Transpose"] = lambda node: node[0].transpose(
    *node.attribute("perm", range(node[0].rank)[::-1])
)


@rule("Shape")
def _shape(node: Node) -> Array:
    return np.array(node[0].shape[node.attribute("start") : node.attribute("end")], np.int64)


@rule("Reshape")
def _reshape(node: Node) -> Tensor:
    x, shape = node[0], node.numbers("shape", 1)
    if not node.attribute("allowzero"):
        shape = [extent or x.shape[axis] for axis, extent in enumerate(shape)]
    return x.reshape(*shape)


@rule("Flatten")
def _flatten(node: Node) -> Tensor:
    x, axis = node[0], node.attribute("axis")
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))


@rule("Squeeze")
def _squeeze(node: Node) -> Tensor:
    x = node[0]
    ones = [axis for axis, extent in enumerate(x.shape) if extent == 1]
    axes = {x.axis(axis) for axis in node.numbers("axes", 1, ones)}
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
    return node[0].broadcast_to(np.broadcast_shapes(node[0].shape, node.known(1).tolist()))


@rule("Tile")
def _tile(node: Node) -> Tensor:
    x = node[0]
    pairs = list(zip(node.known(1).tolist(), x.shape, strict=True))
    spaced = x.reshape(*(n for extent in x.shape for n in (1, extent)))
    return spaced.broadcast_to([n for pair in pairs for n in pair]).reshape(*map(prod, pairs))


@rule("Slice")
def _slice(node: Node) -> Tensor:
    x, starts, ends = node[0], node.numbers("starts", 1), node.numbers("ends", 2)
    axes = node.numbers("axes", 3, range(len(starts)))
    steps = node.numbers("steps", 4, [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        extent = x.shape[axis]
        if step < 0 and end in _NO_END:
            end = None
        # Unlike Python, ONNX starts a backward slice at 0 if the start lies before it.
        x = x.slice(x.axis(axis), range(extent)[max(start, -extent) : end : step])
    return x


def _even_sizes(extent: int, size: int) -> list[int]:
    return [min(size, extent - start) for start in range(0, extent, size)]


@rule("Split")
def _split(node: Node) -> tuple[Tensor, ...]:
    x, count = node[0], node.attribute("num_outputs", len(node.proto.output))
    axis = x.axis(node.attribute("axis", 0))
    even = _even_sizes(x.shape[axis], max(1, -(-x.shape[axis] // count)))
    return tuple(x.split(axis, node.numbers("split", 1) or even + [0] * (count - len(even))))


@rule("Pad")
def _pad(node: Node) -> Tensor:
    x, pads = node[0], node.numbers("paddings" if node.version == 1 else "pads", 1)
    axes = [x.axis(axis) for axis in node.numbers("axes", 3, range(x.rank))]
    fill = node.attribute("value", 0)
    mode = node.choice("mode", {name: name for name in ("constant", "edge", "reflect", "wrap")})
    low, high = [0] * x.rank, [0] * x.rank
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        # A negative pad crops: first the data, and then the padding on the other side.
        extent = x.shape[axis]
        if (size := before + extent + after) < 0:
            raise CompileError(f"its pads remove more than all of dimension {axis}")
        x = x.slice(axis, range(max(-before, 0), extent + min(after, 0)))
        low[axis] = min(max(before, 0), size)
        high[axis] = size - low[axis] - x.shape[axis]
    if mode == "constant":
        return x.pad(node[2] if node.has(2) and node[2].size else fill, low, high)
    for axis in axes:
        x = select(x, axis, np.pad(np.arange(x.shape[axis]), (low[axis], high[axis]), mode))
    return x


@rule("DepthToSpace")
def _depth_to_space(node: Node) -> Tensor:
    (n, c, h, w), b = node[0].shape, node.attribute("blocksize")
    if node.choice("mode", {"DCR": True, "CRD": False}, "DCR"):
        blocks = node[0].reshape(n, b, b, c // (b * b), h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = node[0].reshape(n, c // (b * b), b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(n, c // (b * b), h * b, w * b)


@rule("SpaceToDepth")
def _space_to_depth(node: Node) -> Tensor:
    (n, c, h, w), b = node[0].shape, node.attribute("blocksize")
    order = node.choice("mode", {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}, "DCR")
    blocks = node[0].reshape(n, c, h // b, b, w // b, b).transpose(*order)
    return blocks.reshape(n, c * b * b, h // b, w // b)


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
    return constant(fill).reshape().broadcast_to(node.known(0).tolist())


@rule("Range")
def _range(node: Node) -> Tensor:
    node.ignore("stash_type")
    start, limit, delta = (node.known(position).item() for position in range(3))
    count = max(0, -int((start - limit) // delta))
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
    axis, sizes = x.axis(node.attribute("axis")), node.known(1).tolist() if node.has(1) else 1
    pieces = x.split(axis, sizes if isinstance(sizes, list) else _even_sizes(x.shape[axis], sizes))
    return pieces if keeps else [piece.with_axis(axis) for piece in pieces]


@rule("ConcatFromSequence")
def _concat_from_sequence(node: Node) -> Tensor:
    items, axis = _sequence(node), node.attribute("axis")
    if node.attribute("new_axis"):
        return stack(items, axis)
    return concatenate(items, items[0].axis(axis))
