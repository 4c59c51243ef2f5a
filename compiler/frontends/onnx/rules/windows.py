"""Convolutions and pools, over dimensions [batch, channel, spatial...]."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from math import prod

import numpy as np

from .....dialects.algebra.size import Size, Undecided, is_at_least, is_symbolic, largest, smallest
from .....dialects.support.constants import Array
from .....dialects.support.elements import element_type
from .....errors import CompileError
from .....passes.importing import tensors
from .....passes.importing.extents import Span, require_at_least
from .....passes.importing.tensors import Slide
from ..node import Node, rule
from ..tensor import (
    INDEX,
    DType,
    Tensor,
    agree,
    all_built,
    apply,
    as_tensor,
    built,
    chain,
    constant,
    identity,
    iota,
    limits,
    on_values,
    stack,
    where,
)
from .indexing import checked, scatter


def pooled(x: Tensor, name: str, slides: Sequence[Slide]) -> Tensor:
    """By a binary op of StableHLO."""
    start = identity(name, x.dtype)
    return built(tensors.reduce_window([x.value], [start], slides, tensors.combining(name))[0])


def _places(slide: Slide, count: int) -> Array:
    """[window, tap]: where each tap lies in the input."""
    starts = np.arange(count) * slide.stride - slide.before
    return np.add.outer(starts, np.arange(slide.size) * slide.dilation)


def _rounded_up(slide: Slide, extent: int) -> Slide:
    """With padding for one more window, unless that would start in the padding."""
    if is_symbolic(extent):
        return replace(slide, after=smallest(slide.after + slide.stride, slide.reach) - 1)
    count = slide.count(extent + slide.stride - 1)
    count -= (count - 1) * slide.stride >= slide.before + extent
    needed = (count - 1) * slide.stride + slide.reach - slide.before - extent
    return replace(slide, after=max(needed, 0))


def first_maximum(a: Tensor, i: Tensor, b: Tensor, j: Tensor) -> list[Tensor]:
    """Combines values with their places. As in NumPy, NaN is the greatest."""
    ahead = (a > b) | (a.differs(a) & b.equals(b))
    level = a.equals(b) | (a.differs(a) & b.differs(b))
    keeps = ahead | (level & (i < j))
    return [where(keeps, a, b), where(keeps, i, j)]


def declared_slides(node: Node, sizes: Sequence[int]) -> list[Slide]:
    declared = node.attribute("kernel_shape", sizes)
    if not all(map(agree, declared, sizes)):
        raise CompileError(f"its kernel_shape is {declared}, and its weights' is {list(sizes)}")
    rank, sizes = len(sizes), declared
    strides, dilations = (node.attribute(name) or [1] * rank for name in ("strides", "dilations"))
    pads = node.attribute("pads") or [0] * 2 * rank
    columns = zip(sizes, strides, dilations, pads[:rank], pads[rank:], strict=True)
    return [Slide(*column) for column in columns]


def _halves(total: int, more_after: bool) -> dict[str, int]:
    before = total // 2 if more_after else total - total // 2
    return {"before": before, "after": total - before}


def _auto_pad(node: Node) -> str:
    modes = {name: name for name in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")}
    return str(node.choice("auto_pad", modes | {"": "NOTSET"}, "NOTSET"))


def _slides(node: Node, sizes: Sequence[int]) -> list[Slide]:
    slides, mode = declared_slides(node, sizes), _auto_pad(node)
    if not mode.startswith("SAME"):
        return slides
    padded = []
    for slide, extent in zip(slides, node[0].shape[2:], strict=True):
        total = (extent - 1) // slide.stride * slide.stride + slide.reach - extent
        padded.append(replace(slide, **_halves(largest(total, 0), mode == "SAME_UPPER")))
    return padded


def _fitting(x: Tensor, slides: list[Slide]) -> list[Slide]:
    """ONNX has no empty convolution or pool, and exporters' formulas for their sizes assume so."""
    for slide, extent in zip(slides, x.shape[2:], strict=False):
        require_at_least(slide.count(extent), 1, "since it counts the places where a window fits")
    return slides


def _convolution(
    x: Tensor,
    weights: Tensor,
    slides: Sequence[Slide],
    spread: Sequence[int],
    groups: int,
    dtype: DType,
) -> Tensor:
    element = element_type(dtype)
    return built(tensors.convolution(x.value, weights.value, slides, groups, element, spread))


def convolve(node: Node, x: Tensor, weights: Tensor, dtype: DType) -> Tensor:
    slides = _fitting(x, _slides(node, weights.shape[2:]))
    return _convolution(x, weights, slides, (), node.attribute("group"), dtype)


def with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y + bias.along(1, y.rank) if bias else y


@rule("Conv")
def _conv(node: Node) -> Tensor:
    return with_bias(convolve(node, node[0], node[1], node[0].dtype), node.optional(2))


@rule("ConvTranspose")
def _conv_transpose(node: Node) -> Tensor:
    """A convolution of the input, spread out by the strides, with the kernel reversed."""
    x, weights, groups = node[0], node[1], node.attribute("group")
    sizes, mode = weights.shape[2:], _auto_pad(node)
    declared, wanted = declared_slides(node, sizes), node.attribute("output_shape")
    extras = node.attribute("output_padding", [0] * len(sizes))
    _fitting(x, [Slide()] * len(sizes))
    slides = []
    for axis, (slide, extent, extra) in enumerate(zip(declared, x.shape[2:], extras, strict=True)):
        if wanted or mode.startswith("SAME"):
            whole = (extent - 1) * slide.stride + slide.reach + extra
            cut = whole - (wanted[axis - len(sizes)] if wanted else extent * slide.stride)
            edges = _halves(cut, mode == "SAME_UPPER") if cut > 0 else {"before": 0, "after": cut}
            slide = replace(slide, **edges)
        before, after = slide.reach - 1 - slide.before, slide.reach - 1 - slide.after + extra
        slides.append(replace(slide, stride=1, before=before, after=after))
    grouped = weights.with_axis(0, groups, -1).move_axis(2, 1)
    kernel = grouped.reshape(-1, *grouped.shape[2:]).flip(*range(2, x.rank))
    y = _convolution(x, kernel, slides, [s.stride for s in declared], groups, x.dtype)
    return with_bias(y, node.optional(2))


def _pool(node: Node) -> tuple[list[Slide], list[Slide]]:
    """The window over all dimensions, and the spatial slides before they are rounded up."""
    slides = moved = _slides(node, node.attribute("kernel_shape"))
    if node.attribute("ceil_mode"):
        moved = [_rounded_up(s, n) for s, n in zip(slides, node[0].shape[2:], strict=True)]
    return [Slide(), Slide(), *_fitting(node[0], moved)], slides


@rule("MaxPool")
def _max_pool(node: Node) -> tuple[Tensor, ...]:
    x, (window, _), by_columns = node[0], _pool(node), node.attribute("storage_order")
    if not node.wants(1):
        return (pooled(x, "maximum", window),)
    order = [0, 1, *range(2, x.rank)[:: -1 if by_columns else 1]]
    places = iota([x.size], 0).reshape(*(x.shape[axis] for axis in order)).transpose(*order)
    starts, body = [limits(x.dtype)[0], limits(INDEX)[1]], on_values(first_maximum)
    return tuple(all_built(tensors.reduce_window([x.value, places.value], starts, window, body)))


@rule("MaxUnpool")
def _max_unpool(node: Node) -> Tensor:
    x = node[0]
    pairs = zip(declared_slides(node, node.attribute("kernel_shape")), x.shape[2:], strict=True)
    sizes = [(n - 1) * slide.stride + slide.size - slide.before - slide.after for slide, n in pairs]
    shape = node.sizes(2) if node.has(2) else [*x.shape[:2], *sizes]
    places = checked(node[1].reshape(-1, 1), prod(shape))
    zeros = constant(0, x.dtype).broadcast_to([prod(shape)])
    return scatter(zeros, places, x.reshape(-1)).reshape(*shape)


def _taps_within(slide: Slide, count: Size, low: Size, high: Size) -> Tensor:
    """For each window, how many of its taps lie from `low` up to `high`."""
    starts = iota([count], 0) * slide.stride - slide.before
    skipped = apply("maximum", low - starts + (slide.dilation - 1), 0) / slide.dilation
    reached = apply("minimum", (high - starts + (slide.dilation - 1)) / slide.dilation, slide.size)
    return reached - skipped


@rule("AveragePool")
def _average_pool(node: Node) -> Tensor:
    x, (window, slides) = node[0].widened(), _pool(node)
    total, with_padding = pooled(x, "add", window), node.attribute("count_include_pad")
    taps, divisors = [], []
    for axis, slide in enumerate(slides, 2):
        extent, count = x.shape[axis], total.shape[axis]
        low, high = (-slide.before, extent + slide.after) if with_padding else (0, extent)
        if is_symbolic(extent):
            is_whole = low == -slide.before and is_at_least(high, extent + window[axis].after)
            if not is_whole and with_padding and slide.dilation > 1:
                raise Undecided(extent)
            taps.append(np.array([slide.size if is_whole else 1]))
            divisors += (
                [] if is_whole else [_taps_within(slide, count, low, high).along(axis, x.rank)]
            )
            continue
        places = _places(slide, count)
        if with_padding and slide.dilation > 1 and places.max() >= high:
            # Without dilations we follow ONNX Runtime and PyTorch, which do not count them.
            raise CompileError("runtimes disagree on whether to count the taps past its padding")
        inside = ((low <= places) & (places < high)).sum(axis=1)
        taps.append(inside if len(set(inside)) > 1 else inside[:1])
    counts: Array = reduce(np.multiply.outer, taps)
    divisor = chain(
        "multiply", [as_tensor(counts, x.dtype), *(n.astype(x.dtype) for n in divisors)]
    )
    return (total / divisor).astype(node[0].dtype)


@rule("LpPool", "GlobalLpPool")
def _lp_pool(node: Node) -> Tensor:
    x, p = node[0].widened(), node.attribute("p")
    powers = x * x if p == 2 else apply("power", abs(x), p)
    is_global = node.proto.op_type == "GlobalLpPool"
    total = powers.sum(range(2, x.rank)) if is_global else pooled(powers, "add", _pool(node)[0])
    return apply("power", total, 1 / p).astype(node[0].dtype)


@rule("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: Node) -> Tensor:
    x, axes = node[0], range(2, node[0].rank)
    return x.max(axes) if node.proto.op_type == "GlobalMaxPool" else x.mean(axes)


@rule("LRN")
def _lrn(node: Node) -> Tensor:
    x, size = node[0].widened(), node.attribute("size")
    squares = pooled(x * x, "add", tensors.window_along(x.rank, 1, size, (size - 1) // 2))
    base = squares * (node.attribute("alpha") / size) + node.attribute("bias")
    return (x / apply("power", base, node.attribute("beta"))).astype(node[0].dtype)


@rule("Col2Im")
def _col2im(node: Node) -> Tensor:
    x, image, block = node[0], node.sizes(1), node.known(2).tolist()
    slides = declared_slides(node, block)
    counts = [slide.count(extent) for slide, extent in zip(slides, image, strict=True)]
    shape = (*counts, *block)
    places = [
        iota(shape, axis) * slide.stride + iota(shape, len(block) + axis) * slide.dilation
        for axis, slide in enumerate(slides)
    ]
    patches = x.reshape(-1, prod(block), prod(counts)).transpose(2, 1, 0).reshape(*shape, -1)
    padded = [s.before + n + s.after for s, n in zip(slides, image, strict=True)]
    zeros = constant(0, x.dtype).broadcast_to((*padded, patches.shape[-1]))
    y = scatter(zeros, stack(places, -1), patches, "add")
    for axis, (slide, extent) in enumerate(zip(slides, image, strict=True)):
        y = y.slice(axis, Span(slide.before, extent))
    return y.move_axis(-1, 0).with_axis(0, x.shape[0], -1)
