"""`interpolate` and its gradient, from tables of the pixels that each new pixel is made of.

The tables follow eager's kernels down to their roundings, since one ULP in a position can pick
another pixel. They follow their shortcuts too. Most kernels copy an axis whose extent stays the
same, though its scale is 1.2, and some take a scale of 2.1 for 2. Which ones do depends on the
device, the sizes and the layout, and a gradient's kernel need not agree with its forward one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._python_dispatch import _disable_current_modes

from .table import aten, decomposition, prims

RESIZES = {
    **{f"upsample_nearest{rank}d": "nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": "nearest-exact" for rank in (1, 2, 3)},
    **{f"upsample_{name}d": "linear" for name in ("linear1", "bilinear2", "trilinear3")},
    "upsample_bicubic2d": "cubic",
}
"""The ops of `interpolate`, with their modes."""

_CUBIC = -0.75
"""The slope of the cubic kernel at a distance of one pixel."""


@dataclass(frozen=True)
class Axis:
    old: int
    new: int
    scale: float | None
    aligns_corners: bool

    def step(self, real: Any) -> Any:
        """In old pixels, from one new pixel to the next."""
        if self.aligns_corners:
            return real(self.old - 1) / real(self.new - 1) if self.new > 1 else real(0)
        return real(1 / self.scale) if self.scale and self.scale > 0 else real(self.old) / self.new

    def exact_repeats(self, mode: str) -> int | None:
        """By a power of 2, no rounding shows. So it needs no table, and may be symbolic."""
        if "nearest" not in mode or statically_known_true(self.new >= 1 << 23):
            return None
        fits = (n for n in (1, 2, 4, 8, 16, 32) if statically_known_true(self.new == n * self.old))
        return next((n for n in fits if self.scale in (None, n)), None)

    def positions(self, real: Any, shift: float = 0.5) -> NDArray[Any]:
        """Those of the new pixels' centres, rounded once, as by a fused multiply and add."""
        shift *= not self.aligns_corners
        found: NDArray[Any] = (np.arange(self.new) + shift) * float(self.step(real)) - shift
        return found.astype(real)


@dataclass(frozen=True)
class _Taps:
    """Both tables are [tap, new pixel]. A single tap has no weights."""

    pixels: NDArray[Any]
    weights: NDArray[Any] | None = None

    def repeats(self, old: int) -> int | None:
        """How many times over the taps copy each old pixel, if that is all that they do."""
        times = self.pixels.shape[1] // old
        is_plain = np.array_equal(self.pixels, [np.arange(old).repeat(times)])
        return times if is_plain else None


def _nearest(axis: Axis, is_exact: bool, is_general: bool, real: Any) -> _Taps:
    """The CPU's general kernel works in the image's precision, and the others in f32."""
    if not is_exact:
        found = axis.positions(real if is_general else np.float32, shift=0)
    elif is_general:
        found = axis.positions(real).astype(np.float64) + 0.5
    else:
        found = (np.arange(axis.new) + 0.5) * float(axis.step(np.float32))
    return _Taps(found.astype(np.float32).astype(np.int64).clip(0, axis.old - 1)[None])


def cubic_weights(fraction: Any) -> list[Any]:
    """Those of four pixels in a row, for a point that is so far from the second to the third."""
    near = [((_CUBIC + 2) * gap - (_CUBIC + 3)) * gap * gap + 1 for gap in (fraction, 1 - fraction)]
    far = [(((gap - 5) * gap + 8) * gap - 4) * _CUBIC for gap in (1 + fraction, 2 - fraction)]
    return [far[0], *near, far[1]]


def cubic_slopes(fraction: Any) -> list[Any]:
    """The derivatives of those weights."""
    near = [(3 * (_CUBIC + 2) * gap - 2 * (_CUBIC + 3)) * gap for gap in (fraction, 1 - fraction)]
    far = [((3 * gap - 10) * gap + 8) * _CUBIC for gap in (1 + fraction, 2 - fraction)]
    return [far[0], near[0], -near[1], -far[1]]


def _blended(axis: Axis, is_cubic: bool, real: Any) -> _Taps:
    positions = axis.positions(real) if is_cubic else axis.positions(real).clip(0)
    left = np.floor(positions.astype(np.float32)).clip(None, axis.old - 1)
    fractions = (positions - left).clip(0, 1).astype(np.float64)
    weights = np.array(cubic_weights(fractions) if is_cubic else [1 - fractions, fractions])
    offsets = np.arange(len(weights))[:, None] - is_cubic
    return _Taps((left.astype(np.int64) + offsets).clip(0, axis.old - 1), weights)


def _tables(mode: str, axes: Sequence[Axis], image: Tensor, is_gradient: bool) -> list[_Taps]:
    real = np.float64 if image.dtype == torch.float64 else np.float32
    is_general = image.is_cpu and not is_gradient and not _suits_channel_kernel(image, axes)
    is_same = all(axis.old == axis.new for axis in axes)

    def takes_shortcut(axis: Axis) -> bool:
        match mode, image.is_cpu:
            case "nearest", True:
                return not is_general and axis.new in (axis.old, 2 * axis.old)
            case "linear", True:
                return axis.new == axis.old
            case "cubic", True:
                return is_gradient and is_same
            case "nearest" | "nearest-exact", False:
                return axis.new == axis.old and len(axes) == 2
            case "linear" | "cubic", False:
                return is_same
        return False

    def table(axis: Axis) -> _Taps:
        if takes_shortcut(axis):
            return _Taps(np.arange(axis.old).repeat(axis.new // axis.old)[None])
        if "nearest" in mode:
            return _nearest(axis, mode == "nearest-exact", is_general, real)
        return _blended(axis, mode == "cubic", real)

    return list(map(table, axes))


def _suits_channel_kernel(image: Tensor, axes: Sequence[Axis]) -> bool:
    """Whether the CPU takes its kernel that is vectorized over channels."""
    if len(axes) == 1:
        return False
    layout = torch.channels_last if len(axes) == 2 else torch.channels_last_3d
    is_small = len(axes) == 2 and axes[0].new + axes[1].new <= 128
    return is_small or (image.is_contiguous(memory_format=layout) and image.shape[1] > 3)


def axes_of(mode: str, old: Sequence[int], new: Sequence[int], settings: Sequence[Any]) -> Any:
    aligns_corners, *scales = (False, *settings) if "nearest" in mode else settings
    scales += [None] * (len(new) - len(scales))
    return [Axis(*each, aligns_corners) for each in zip(old[2:], new, scales, strict=True)]


def known(table: NDArray[Any], device: torch.device) -> Tensor:
    with _disable_current_modes():
        held = torch.from_numpy(np.ascontiguousarray(table))
    return held if device.type == "cpu" else prims.device_put(held, device)


def along(row: NDArray[Any], dim: int, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A constant that broadcasts along one dimension."""
    table = known(row, like.device).to(dtype or torch.int64)
    return table.reshape(-1, *[1] * (like.ndim - 1 - dim))


def _resize(mode: str, image: Tensor, sizes: Sequence[int], *settings: Any) -> Tensor:
    axes = axes_of(mode, image.shape, sizes, settings)
    if not image.is_floating_point() and "nearest" not in mode:
        return _resize_bytes(mode == "cubic", image, axes)
    if not all(repeats := [axis.exact_repeats(mode) for axis in axes]):
        tables = _tables(mode, axes, image, is_gradient=False)
        repeats = [taps.repeats(axis.old) for taps, axis in zip(tables, axes, strict=True)]
    if all(repeats):
        for dim, times in enumerate(repeats, 2):  # An index map, where a table is a gather.
            image = image.repeat_interleave(times, dim)
        return image
    wide = torch.promote_types(image.dtype, torch.float32)

    def blend(*chosen: Tensor) -> Tensor:
        """Along the axes for which no pixel is chosen yet."""
        if len(chosen) == len(tables):
            return aten._unsafe_index(image, [None, None, *chosen])
        taps, dim = tables[len(chosen)], 2 + len(chosen)
        parts = [blend(*chosen, along(row, dim, image)) for row in taps.pixels]
        if taps.weights is None:
            return parts[0]
        weights = (along(row, dim, image, wide) for row in taps.weights)
        return reduce(torch.add, map(torch.mul, parts, weights))

    return blend().to(image.dtype)


def _resize_bytes(is_cubic: bool, image: Tensor, axes: Sequence[Axis]) -> Tensor:
    """Columns and then rows, each rounded to bytes."""
    for dim, axis in reversed(list(enumerate(axes, 2))):
        if axis.old == axis.new:
            continue
        taps = _blended(axis, is_cubic, np.float64)
        weights = np.array(taps.weights)
        for tap in range(1, len(weights)):  # Taps past an edge are one with that on the edge.
            moved = weights[tap - 1] * (taps.pixels[tap] == taps.pixels[tap - 1])
            weights[tap - 1 : tap + 1] += -moved, moved
        image = in_fixed_point(image, dim, taps.pixels, weights)
    return image


def in_fixed_point(image: Tensor, dim: int, pixels: NDArray[Any], weights: NDArray[Any]) -> Tensor:
    """Bytes, blended along one dimension with weights of 16 bits."""
    bits = sum(int(0.5 + weights.max() * 2**count) < 2**15 for count in range(1, 23))
    whole = np.trunc(weights * 2**bits + np.copysign(0.5, weights))
    total = sum(
        aten._unsafe_index(image, [*[None] * dim, known(row, image.device)])
        * along(factors, dim, image, torch.int32)
        for row, factors in zip(pixels, whole, strict=True)
    )
    return torch.clamp(total + 2 ** (bits - 1) >> bits, 0, 255).to(image.dtype)


def _resize_backward(
    mode: str, grad: Tensor, sizes: Sequence[int], shape: Sequence[int], *settings: Any
) -> Tensor:
    axes = axes_of(mode, shape, sizes, settings)
    total = grad.to(torch.promote_types(grad.dtype, torch.float32))
    for dim, axis in enumerate(axes, 2):
        if not (times := axis.exact_repeats(mode)):
            taps = _tables(mode, axes, grad, is_gradient=True)[dim - 2]
            times = taps.repeats(axis.old)
        if times:
            total = total.unflatten(dim, (axis.old, times)).sum(dim + 1)
            continue
        if taps.weights is not None:
            total = torch.cat(
                [total * along(w, dim, total, total.dtype) for w in taps.weights], dim
            )
        zeros = total.new_zeros(*total.shape[:dim], shape[dim], *total.shape[dim + 1 :])
        total = zeros.index_add(dim, known(taps.pixels.ravel(), grad.device), total)
    return total.to(grad.dtype)


for _name, _mode in RESIZES.items():
    decomposition(getattr(aten, _name))(partial(_resize, _mode))
    decomposition(getattr(aten, f"{_name}_backward"))(partial(_resize_backward, _mode))
