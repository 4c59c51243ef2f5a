"""Reductions, and what is built on them: softmax, normalizations, running sums and top-k."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from .....errors import CompileError
from .....passes.importing import tensors
from .....passes.importing.extents import Span
from ..node import Node, rule
from ..tensor import (
    INDEX,
    Tensor,
    agree,
    all_built,
    apply,
    fold,
    identity,
    iota,
    limits,
    on_values,
    where,
)
from .windows import first_maximum, pooled


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    peak = x.max(axes)
    shift = where(abs(peak) < np.inf, peak, 0)
    return apply("log", apply("exponential", x - shift).sum(axes)) + shift


_REDUCTIONS: dict[str, Callable[[Tensor, Sequence[int]], Tensor]] = {
    "ReduceL1": lambda x, axes: abs(x).sum(axes),
    "ReduceL2": lambda x, axes: apply("sqrt", (x * x).sum(axes)),
    "ReduceLogSum": lambda x, axes: apply("log", x.sum(axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": Tensor.max,
    "ReduceMean": Tensor.mean,
    "ReduceMin": lambda x, axes: x.reduce("minimum", axes),
    "ReduceProd": lambda x, axes: x.reduce("multiply", axes),
    "ReduceSum": Tensor.sum,
    "ReduceSumSquare": lambda x, axes: (x * x).sum(axes),
}
_IN_FLOATS = ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp")


def _finish(node: Node, result: Tensor, axes: Sequence[int]) -> Tensor:
    if node.attribute("keepdims"):
        return result
    return result.reshape(*(extent for at, extent in enumerate(result.shape) if at not in axes))


def _axes(node: Node) -> list[int]:
    default = () if node.attribute("noop_with_empty_axes") else range(node[0].rank)
    return sorted({node[0].axis(axis) for axis in node.numbers("axes", 1) or default})


@rule(*_REDUCTIONS)
def _reduce(node: Node) -> Tensor:
    x, name, axes = node[0], node.proto.op_type, _axes(node)
    wide = x.astype(np.float64) if name in _IN_FLOATS and not x.is_float else x.widened()
    return _finish(node, _REDUCTIONS[name](wide, axes).astype(x.dtype), axes)


def arg_max(x: Tensor, axis: int, least: bool = False, last: bool = False) -> Tensor:
    if least:
        x = -x if x.is_float else ~x
    places = iota(x.shape, axis)
    starts = [limits(x.dtype)[0], limits(INDEX)[1]]
    _, place = fold([x, -places if last else places], starts, [axis], first_maximum)
    return -place if last else place


@rule("ArgMax", "ArgMin")
def _arg_extreme(node: Node) -> Tensor:
    axis, least = node[0].axis(node.attribute("axis")), node.proto.op_type == "ArgMin"
    places = arg_max(node[0], axis, least, node.attribute("select_last_index"))
    return _finish(node, places, [axis])


def _log_of_sum(terms: Tensor, axes: Sequence[int]) -> Tensor:
    """A softmax's largest term is 1. Adding tiny terms to that would lose all of the logarithm."""
    is_one = terms.equals(1)
    ones, rest = is_one.astype(terms.dtype).sum(axes), where(is_one, 0, terms).sum(axes)
    return where(ones > 0, apply("log_plus_one", rest + (ones - 1)), apply("log", rest))


@rule("Log")
def _log(node: Node) -> Tensor:
    total = node.producer(0, "ReduceSum")
    if total and total.producer(0, "Exp"):  # A log-softmax, spelled out.
        logarithm = _log_of_sum(total[0].widened(), _axes(total))
        return logarithm.astype(node[0].dtype).reshape(*node[0].shape)
    return apply("log", node[0])


def _as_half(x: Tensor) -> Tensor:
    """Rounded, unless it overflows. ONNX allows f16 one ULP, so its roundings must be followed."""
    return where(x > float(np.finfo(np.float16).max), x, x.astype(np.float16).astype(x.dtype))


@rule("Softmax", "LogSoftmax", "Hardmax")
def _softmax(node: Node) -> Tensor:
    x, axis = node[0].widened(), node[0].axis(node.attribute("axis"))
    if node.version < 13:  # It took all the dimensions from the axis on together.
        x = x.reshape(*x.shape[:axis], prod(x.shape[axis:]))
    if node.proto.op_type == "Hardmax":
        result = iota(x.shape, axis).equals(arg_max(x, axis))
    elif node.proto.op_type == "LogSoftmax":
        shifted = x - x.max([axis])
        result = shifted - _log_of_sum(apply("exponential", shifted), [axis])
    else:
        step = _as_half if node[0].dtype == np.float16 else lambda value: value
        powers = step(apply("exponential", step(x - x.max([axis]))))
        result = powers / step(powers.sum([axis]))
    return result.astype(node[0].dtype).reshape(*node[0].shape)


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The standard's bodies take the variance as E[x²] - E[x]², which cancels."""
    mean = x.mean(axes)
    centred = x - mean
    return mean, (centred * centred).mean(axes)


def _standardize(node: Node, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    node.ignore("stash_type")
    mean, variance = _moments(x.widened(), axes)
    scale = apply("rsqrt", variance + node.attribute("epsilon"))
    return ((x.widened() - mean) * scale).astype(x.dtype), mean, scale


@rule("LayerNormalization")
def _layer_normalization(node: Node) -> tuple[Tensor, ...]:
    x, stash = node[0], node.dtype("stash_type")
    y, mean, scale = _standardize(node, x, range(x.axis(node.attribute("axis")), x.rank))
    y *= node[1]
    return y + node[2] if node.has(2) else y, mean.astype(stash), scale.astype(stash)


@rule("InstanceNormalization", "GroupNormalization")
def _group_normalization(node: Node) -> Tensor:
    x, scale, bias = node.inputs
    if node.version != 18 and not agree(x.shape[1], scale.size):
        raise CompileError(f"it has {scale.size} scales for {x.shape[1]} channels")
    groups = x.reshape(x.shape[0], node.attribute("num_groups", x.shape[1]), -1)
    # A scale is for each channel, or in opset 18 for each group.
    y = _standardize(node, groups, [2])[0].reshape(x.shape[0], scale.size, -1)
    return (y * scale.along(1, 3) + bias.along(1, 3)).reshape(*x.shape)


@rule("BatchNormalization")
def _batch_normalization(node: Node) -> tuple[Tensor, ...]:
    node.ignore("is_test", "spatial")
    x, momentum = node[0].widened(), node.attribute("momentum")
    scale, bias, mean, variance = (p.astype(x.dtype).along(1, x.rank) for p in node.inputs[1:])
    running = []
    if node.attribute("training_mode"):
        old = mean, variance
        mean, variance = _moments(x, [0, *range(2, x.rank)])
        for before, now in zip(old, (mean, variance), strict=True):
            updated = before * momentum + now * (1 - momentum)
            running.append(updated.reshape(-1).astype(node[3].dtype))
    factor = scale / apply("sqrt", variance + node.attribute("epsilon"))
    return ((x - mean) * factor + bias).astype(node[0].dtype), *running


@rule("LpNormalization")
def _lp_normalization(node: Node) -> Tensor:
    x, name = node[0].widened(), node.choice("p", {1: "ReduceL1", 2: "ReduceL2"})
    norm = _REDUCTIONS[name](x, [node.attribute("axis")])
    return where(norm.equals(0), 0, x / norm).astype(node[0].dtype)


@rule("CumSum", "CumProd")
def _running(node: Node) -> Tensor:
    x, name = node[0], "add" if node.proto.op_type == "CumSum" else "multiply"
    axis, backward = x.axis(node.known(1).item()), node.attribute("reverse")
    extent, exclusive = x.shape[axis], node.attribute("exclusive")
    if x.size == 0:
        return x
    if exclusive:
        shift, none = [int(at == axis) for at in range(x.rank)], [0] * x.rank
        x = x.pad(identity(name, x.dtype), *((none, shift) if backward else (shift, none)))
        x = x.slice(axis, Span(int(backward), extent))
    before = 0 if backward else extent - 1
    return pooled(x, name, tensors.window_along(x.rank, axis, extent, before))


@rule("TopK")
def _top_k(node: Node) -> tuple[Tensor, ...]:
    node.ignore("sorted")
    x, largest = node[0], node.attribute("largest", True)
    axis = x.axis(node.attribute("axis"))
    [k] = node.extents(1, "the k") if node.has(1) else [node.attribute("k")]

    def precedes(a: Tensor, b: Tensor, *_: Tensor) -> list[Tensor]:
        return [a > b if largest else b > a]  # A sort takes NaN as the largest.

    ordered = all_built(
        tensors.sort([x.value, iota(x.shape, axis).value], axis, on_values(precedes))
    )
    return tuple(each.slice(axis, Span(0, k)) for each in ordered)
