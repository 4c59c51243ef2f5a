"""Pooling, as a reduction over a view of sliding windows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import torch
from torch.nn.functional import pad

from .....dialects.support.mlir import ir
from .....dialects.support.ops import shape_of
from .....passes.importing.tensors import (
    Slide,
    apply,
    combining,
    compare,
    extreme,
    iota,
    is_nan,
    reduce_window,
    reshape,
)
from .table import Op, aten, decomposition, rule

Numbers = Sequence[int]


@dataclass(frozen=True)
class _Slide:
    """How windows move along one axis."""

    rounds_up: bool
    extent: int
    size: int
    stride: int
    padding: int
    dilation: int

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def count(self) -> int:
        """A last window that rounding adds must not start in the padding."""
        room = 2 * self.padding - self.reach + (self.stride - 1) * self.rounds_up
        return (self.extent + min(room, self.padding - 1)) // self.stride + 1

    @property
    def after(self) -> int:
        """How far the last window ends past the image."""
        return (self.count - 1) * self.stride + self.reach - self.padding - self.extent

    def starts(self, device: torch.device) -> torch.Tensor:
        return torch.arange(self.count, device=device) * self.stride - self.padding


def _slides(rank: int, shape: Numbers, rounds_up: bool, *window: Numbers) -> list[_Slide]:
    """From sizes, strides, padding and dilations. One number may stand for every axis."""
    columns = [list(each or window[0]) for each in window]
    rows = zip(shape[-rank:], *(c * (rank // len(c)) for c in columns), strict=True)
    return [_Slide(rounds_up, *row) for row in rows]


def _windows(image: torch.Tensor, slides: Sequence[_Slide]) -> torch.Tensor:
    """[..., window..., place in the window...]."""
    edges = [edge for slide in reversed(slides) for edge in (slide.padding, slide.after)]
    windows = pad(image, edges)
    for axis, slide in enumerate(slides, image.ndim - len(slides)):
        windows = windows.unfold(axis, slide.reach, slide.stride)
    return windows


def _along(row: torch.Tensor, axis: int, rank: int) -> torch.Tensor:
    return row.reshape(-1, *[1] * (rank - 1 - axis))


def _max_pool(rank: int, op: Op, image: ir.Value, *settings: Any) -> list[ir.Value]:
    """The position is that of the last NaN, or else of the first of the largest elements."""
    *window, rounds_up = settings
    shape, leading = shape_of(image), len(op.shape) - rank
    slides = [Slide()] * leading + [
        Slide(each.size, each.stride, each.dilation, each.padding, each.after)
        for each in _slides(rank, shape, rounds_up, *window)
    ]

    def choose(left: ir.Value, left_at: ir.Value, right: ir.Value, right_at: ir.Value) -> Any:
        is_first = apply("and", compare("EQ", left, right), compare("LT", left_at, right_at))
        is_last = apply("or", compare("EQ", right, right), compare("GT", left_at, right_at))
        wins = apply("or", compare("GT", left, right), is_first)
        wins = apply("or", wins, apply("and", is_nan(left), is_last))
        return [apply("select", wins, left, right), apply("select", wins, left_at, right_at)]

    least, area = extreme(op.element, largest=False), prod(shape[leading:])
    positions = reshape(iota((*shape[:leading], area), leading), shape)
    return [
        reduce_window([image], [least], slides, combining("maximum"))[0],
        reduce_window([image, positions], [least, area], slides, choose)[1],
    ]


def max_pool_backward(
    rank: int, grad: torch.Tensor, image: torch.Tensor, *rest: Any
) -> torch.Tensor:
    zeros, positions = torch.zeros_like(image).flatten(-rank), rest[-1].flatten(-rank)
    return zeros.scatter_add(-1, positions, grad.flatten(-rank)).reshape(image.shape)


def _divisor(
    slides: Sequence[_Slide], device: torch.device, counts_padding: bool, fixed: int | None
) -> Any:
    counts: Any = 1
    for axis, slide in enumerate(slides):
        margin = slide.padding * counts_padding
        if margin == slide.padding and (not slide.rounds_up or slide.after <= margin):
            counts = counts * slide.size
        else:
            starts = slide.starts(device)
            row = (starts + slide.size).clamp(max=slide.extent + margin) - starts.clamp(min=-margin)
            counts = counts * _along(row, axis, len(slides))
    return fixed or counts


def _average_pool(
    rank: int,
    image: torch.Tensor,
    sizes: Numbers,
    strides: Numbers = (),
    padding: Numbers = (0,),
    rounds_up: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Any:
    if not image.is_floating_point():
        return NotImplemented
    slides = _slides(rank, image.shape, rounds_up, sizes, strides, padding, [1])
    wide = torch.promote_types(image.dtype, torch.float32)
    # A window may be far wider than the image, as a way to pool all of it.
    taps = (slice(x.padding + x.extent if isinstance(x.extent, int) else None) for x in slides)
    sums = _windows(image, slides)[(..., *taps)].sum(list(range(-rank, 0)), dtype=wide)
    return (sums / _divisor(slides, image.device, counts_padding, divisor)).to(image.dtype)


def _average_pool_backward(
    rank: int, grad: torch.Tensor, image: torch.Tensor, *settings: Any
) -> torch.Tensor:
    """Spreads each window's share over it, by a transposed convolution with ones."""
    sizes, strides, padding, rounds_up, *counting = settings
    slides = _slides(rank, image.shape, rounds_up, sizes, strides, padding, [1])
    shares = (grad / _divisor(slides, grad.device, *counting)).reshape(-1, 1, *grad.shape[-rank:])
    ones = grad.new_ones(1, 1, *(slide.size for slide in slides))
    steps = [slide.stride for slide in slides]
    spread = aten.convolution(shares, ones, None, steps, [0], [1], True, [0], 1)
    edges = [-edge for slide in reversed(slides) for edge in (slide.padding, slide.after)]
    return pad(spread, edges).reshape(image.shape)


_POOLS: dict[str, Callable[..., Any]] = {
    "max_pool{}d_with_indices_backward": max_pool_backward,
    "avg_pool{}d": _average_pool,
    "avg_pool{}d_backward": _average_pool_backward,
}
for _rank in 2, 3:
    rule(getattr(aten, f"max_pool{_rank}d_with_indices"))(partial(_max_pool, _rank))
    for _name, _function in _POOLS.items():
        decomposition(getattr(aten, _name.format(_rank)))(partial(_function, _rank))
