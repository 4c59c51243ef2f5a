"""Convolutions and pools, over dimensions [batch, channel, spatial...]."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from .....dialects.support.constants import Array, dense_attribute
from .....dialects.support.elements import element_type
from .....dialects.support.mlir import ir, stablehlo
from .....errors import CompileError
from .....passes.importing.stablehlo.ops import array
from ..node import Node, rule
from ..tensor import (
    INDEX,
    Body,
    DType,
    Tensor,
    apply,
    constant,
    emit,
    emit_with_bodies,
    identity,
    iota,
    limits,
    stack,
    where,
)
from .indexing import scatter


@dataclass(frozen=True)
class Slide:
    """How a window moves along one dimension."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, extent: int) -> int:
        return (self.before + extent + self.after - self.reach) // self.stride + 1

    def places(self, count: int) -> Array:
        """[window, tap]: where each tap lies in the input."""
        starts = np.arange(count) * self.stride - self.before
        return np.add.outer(starts, np.arange(self.size) * self.dilation)

    def rounded_up(self, extent: int) -> Slide:
        """With padding for one more window, unless that would start in the padding."""
        count = self.count(extent + self.stride - 1)
        count -= (count - 1) * self.stride >= self.before + extent
        needed = (count - 1) * self.stride + self.reach - self.before - extent
        return replace(self, after=max(needed, 0))


@dataclass(frozen=True)
class Window:
    slides: Sequence[Slide]

    @staticmethod
    def along(rank: int, axis: int, size: int, before: int) -> Window:
        """One window for each element."""
        slide = Slide(size, before=before, after=size - 1 - before)
        return Window([slide if at == axis else Slide() for at in range(rank)])

    def column(self, name: str) -> ir.Attribute:
        return array(getattr(slide, name) for slide in self.slides)

    def padding(self) -> ir.Attribute:
        edges = np.array([(slide.before, slide.after) for slide in self.slides], INDEX)
        return dense_attribute(edges, element_type(INDEX))

    def counts(self, extents: Sequence[int]) -> list[int]:
        return [slide.count(n) for slide, n in zip(self.slides, extents, strict=True)]

    def fold(self, operands: Sequence[Tensor], starts: Sequence[Any], body: Body) -> list[Tensor]:
        return emit_with_bodies(
            "reduce_window",
            [*operands, *(constant(s, x.dtype) for s, x in zip(starts, operands, strict=True))],
            [(self.counts(x.shape), x.dtype) for x in operands],
            [((), x.dtype) for x in operands] * 2,
            body,
            window_dimensions=self.column("size"),
            window_strides=self.column("stride"),
            window_dilations=self.column("dilation"),
            padding=self.padding(),
        )

    def reduce(self, x: Tensor, name: str) -> Tensor:
        return self.fold([x], [identity(name, x.dtype)], lambda a, b: [apply(name, a, b)])[0]


def first_maximum(a: Tensor, i: Tensor, b: Tensor, j: Tensor) -> list[Tensor]:
    """Combines values with their places. As in NumPy, NaN is the greatest."""
    ahead = (a > b) | (a.differs(a) & b.equals(b))
    level = a.equals(b) | (a.differs(a) & b.differs(b))
    keeps = ahead | (level & (i < j))
    return [where(keeps, a, b), where(keeps, i, j)]


def _declared_slides(node: Node, sizes: Sequence[int]) -> list[Slide]:
    rank, sizes = len(sizes), node.attribute("kernel_shape", sizes)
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
    slides, mode = _declared_slides(node, sizes), _auto_pad(node)
    if not mode.startswith("SAME"):
        return slides
    padded = []
    for slide, extent in zip(slides, node[0].shape[2:], strict=True):
        total = (extent - 1) // slide.stride * slide.stride + slide.reach - extent
        padded.append(replace(slide, **_halves(max(total, 0), mode == "SAME_UPPER")))
    return padded


def _convolution(
    x: Tensor, weights: Tensor, window: Window, groups: int, spread: Sequence[int], dtype: DType
) -> Tensor:
    spatial = list(range(2, x.rank))
    extents = [(n - 1) * step + 1 for n, step in zip(x.shape[2:], spread, strict=True)]
    numbers = stablehlo.ConvDimensionNumbers.get(0, 1, spatial, 1, 0, spatial, 0, 1, spatial)
    return emit(
        "convolution",
        [x, weights],
        (x.shape[0], weights.shape[0], *window.counts(extents)),
        dtype,
        dimension_numbers=numbers,
        window_strides=window.column("stride"),
        padding=window.padding(),
        lhs_dilation=array(spread),
        rhs_dilation=window.column("dilation"),
        feature_group_count=groups,
        batch_group_count=1,
    )


def convolve(node: Node, x: Tensor, weights: Tensor, dtype: DType) -> Tensor:
    window = Window(_slides(node, weights.shape[2:]))
    return _convolution(x, weights, window, node.attribute("group"), [1] * (x.rank - 2), dtype)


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
    declared, wanted = _declared_slides(node, sizes), node.attribute("output_shape")
    extras = node.attribute("output_padding", [0] * len(sizes))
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
    y = _convolution(x, kernel, Window(slides), groups, [s.stride for s in declared], x.dtype)
    return with_bias(y, node.optional(2))


def _pool(node: Node) -> tuple[Window, list[Slide]]:
    """The window over all dimensions, and the spatial slides before they are rounded up."""
    slides = moved = _slides(node, node.attribute("kernel_shape"))
    if node.attribute("ceil_mode"):
        moved = [s.rounded_up(n) for s, n in zip(slides, node[0].shape[2:], strict=True)]
    return Window([Slide(), Slide(), *moved]), slides


@rule("MaxPool")
def _max_pool(node: Node) -> tuple[Tensor, ...]:
    x, (window, _), by_columns = node[0], _pool(node), node.attribute("storage_order")
    if not node.wants(1):
        return (window.reduce(x, "maximum"),)
    order = [0, 1, *range(2, x.rank)[:: -1 if by_columns else 1]]
    places = iota([x.size], 0).reshape(*(x.shape[axis] for axis in order)).transpose(*order)
    return tuple(window.fold([x, places], [limits(x.dtype)[0], limits(INDEX)[1]], first_maximum))


@rule("AveragePool")
def _average_pool(node: Node) -> Tensor:
    x, (window, slides) = node[0].widened(), _pool(node)
    total, with_padding = window.reduce(x, "add"), node.attribute("count_include_pad")
    taps = []
    for slide, extent, count in zip(slides, x.shape[2:], total.shape[2:], strict=True):
        low, high = (-slide.before, extent + slide.after) if with_padding else (0, extent)
        places = slide.places(count)
        if with_padding and slide.dilation > 1 and places.max() >= high:
            # Without dilations we follow ONNX Runtime and PyTorch, which do not count them.
            raise CompileError("runtimes disagree on whether to count the taps past its padding")
        inside = ((low <= places) & (places < high)).sum(axis=1)
        taps.append(inside if len(set(inside)) > 1 else inside[:1])
    counts: Array = reduce(np.multiply.outer, taps)
    return (total / counts).astype(node[0].dtype)


@rule("LpPool", "GlobalLpPool")
def _lp_pool(node: Node) -> Tensor:
    x, p = node[0].widened(), node.attribute("p")
    powers = x * x if p == 2 else apply("power", abs(x), p)
    is_global = node.proto.op_type == "GlobalLpPool"
    total = powers.sum(range(2, x.rank)) if is_global else _pool(node)[0].reduce(powers, "add")
    return apply("power", total, 1 / p).astype(node[0].dtype)


@rule("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: Node) -> Tensor:
    x, axes = node[0], range(2, node[0].rank)
    return x.max(axes) if node.proto.op_type == "GlobalMaxPool" else x.mean(axes)


@rule("LRN")
def _lrn(node: Node) -> Tensor:
    x, size = node[0].widened(), node.attribute("size")
    squares = Window.along(x.rank, 1, size, (size - 1) // 2).reduce(x * x, "add")
    base = squares * (node.attribute("alpha") / size) + node.attribute("bias")
    return (x / apply("power", base, node.attribute("beta"))).astype(node[0].dtype)


@rule("Col2Im")
def _col2im(node: Node) -> Tensor:
    x, image, block = node[0], node.known(1).tolist(), node.known(2).tolist()
    slides = _declared_slides(node, block)
    counts = Window(slides).counts(image)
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
        y = y.slice(axis, range(slide.before, slide.before + extent))
    return y.move_axis(-1, 0).with_axis(0, x.shape[0], -1)
