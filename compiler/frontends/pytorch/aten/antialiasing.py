"""`interpolate` with `antialias`: where it shrinks an axis, its kernel widens by as much."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .networks import widened
from .resizing import Axis, along, axes_of, in_fixed_point, known
from .table import aten, decomposition

Table = NDArray[Any]


def _cubic(d: Table) -> Table:
    return np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - d / 2) * d - 4) * d + 2)


_KERNELS: dict[str, tuple[int, Callable[[Table], Table]]] = {
    "bilinear": (1, lambda d: 1 - d),
    "bicubic": (2, _cubic),
    "lanczos": (3, lambda d: np.sinc(d) * np.sinc(d / 3)),
}
"""Each with its radius."""


def _taps(name: str, axis: Axis, real: Any) -> tuple[Table, Table, Table]:
    """[tap, new pixel]: the old pixel, its weight, and whether the tap is used."""
    (radius, kernel), step = _KERNELS[name], axis.step(real)
    stretch = max(step, real(1))
    reach, centres = (
        real(radius * stretch),
        (float(step) * (np.arange(axis.new) + 0.5)).astype(real),
    )
    first = ((centres - reach).astype(np.float64) + 0.5).astype(np.int64).clip(0)
    stop = ((centres + reach).astype(np.float64) + 0.5).astype(np.int64).clip(None, axis.old)
    pixels = first + np.arange(min(2 * ceil(reach) + 1, max((stop - first).max(), 1)))[:, None]
    distances = abs(pixels - centres.astype(np.float64) + 0.5) / float(stretch)
    weights = np.where((pixels < stop) & (distances < radius), kernel(distances), 0)
    totals = weights.sum(0)
    return pixels.clip(0, axis.old - 1), weights / np.where(totals, totals, 1), pixels < stop


def _changed(name: str, axes: Sequence[Axis], dtype: torch.dtype) -> list[tuple[int, Any]]:
    """The dimensions that change, the last first, each with its taps."""
    real = np.float64 if dtype in (torch.float64, torch.uint8) else np.float32
    pairs = reversed(list(enumerate(axes, 2)))
    return [(dim, _taps(name, axis, real)) for dim, axis in pairs if axis.old != axis.new]


def _weighed(terms: Tensor, dim: int, weights: Table, is_used: Table) -> Tensor:
    """The terms have a tap in `dim`, and a new pixel in the next dimension."""
    factors, mask = (
        along(x.ravel(), dim + 1, terms, t).unflatten(0, x.shape)
        for x, t in [(weights, terms.dtype), (is_used, torch.bool)]
    )
    return torch.where(mask, terms * factors, 0)


def _resize(name: str, image: Tensor, sizes: Sequence[int], *settings: Any) -> Tensor:
    total = widened(image) if image.is_floating_point() else image
    for dim, (pixels, *shares) in _changed(
        name, axes_of(name, image.shape, sizes, settings), image.dtype
    ):
        if image.is_floating_point():
            taps = aten._unsafe_index(total, [*[None] * dim, known(pixels, image.device)])
            total = _weighed(taps, dim, *shares).sum(dim)
        else:
            total = in_fixed_point(total, dim, pixels, shares[0])
    return total.to(image.dtype)


def _resize_backward(
    name: str, grad: Tensor, sizes: Sequence[int], shape: Sequence[int], *settings: Any
) -> Tensor:
    total = widened(grad)
    for dim, (pixels, *shares) in _changed(name, axes_of(name, shape, sizes, settings), grad.dtype):
        terms = _weighed(total.unsqueeze(dim), dim, *shares).flatten(dim, dim + 1)
        zeros = total.new_zeros(*total.shape[:dim], shape[dim], *total.shape[dim + 1 :])
        total = zeros.index_add(dim, known(pixels.ravel(), grad.device), terms)
    return total.to(grad.dtype)


for _name in _KERNELS:
    if hasattr(aten, _op := f"_upsample_{_name}2d_aa"):  # PyTorch 2.11 lacks Lanczos.
        decomposition(getattr(aten, _op))(partial(_resize, _name))
        decomposition(getattr(aten, f"{_op}_backward"))(partial(_resize_backward, _name))
