"""`grid_sample`. PyTorch's decomposition reads the first pixel in place of one outside the image,
and weighs it by 0, which spreads an infinity or a NaN there all round the border.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from operator import and_, mul
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .networks import widened
from .ordering import places_along
from .resizing import cubic_slopes, cubic_weights
from .table import aten, decomposition

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


class _Tap(NamedTuple):
    pixel: Tensor
    weight: Any
    slope: Any
    """The weight's derivative by the place in the grid."""


def _taps(places: Tensor, extent: int, mode: int, padding: int, aligns_corners: bool) -> list[_Tap]:
    """For places that run from -1 to 1 across the image."""
    low, span = (0.0, extent - 1) if aligns_corners else (-0.5, extent)
    positions = (places + 1) * (span / 2) + low

    def padded(positions: Tensor) -> tuple[Tensor, Any]:
        """With their derivative."""
        slope: Any = span / 2
        if padding == _REFLECTION and span:
            lap = (positions - low).abs().fmod(2 * span)
            slope = torch.where((positions < low) == (lap < span), -slope, slope)
            positions = torch.minimum(lap, 2 * span - lap) + low
        if padding == _ZEROS:
            return positions, slope
        for_nan = extent - 1 if places.is_cpu and places.ndim == 5 else 0
        slope = ((positions > 0) & (positions < extent - 1)) * slope
        return torch.where(positions.isnan(), for_nan, positions.clamp(0, extent - 1)), slope

    if mode == _BICUBIC:
        left = positions.floor()
        pairs = zip(cubic_weights(positions - left), cubic_slopes(positions - left), strict=True)
        return [_Tap(padded(left + n)[0], w, d * (span / 2)) for n, (w, d) in enumerate(pairs, -1)]
    positions, slope = padded(positions)
    if mode == _NEAREST:
        return [_Tap(positions.round(), 1.0, 0.0)]
    left = positions.floor()
    return [_Tap(left, 1 - (positions - left), -slope), _Tap(left + 1, positions - left, slope)]


def _axes(image: Tensor, grid: Tensor, *settings: Any) -> list[list[_Tap]]:
    """The grid has them in reverse order."""
    pairs = enumerate(image.shape[2:], 1)
    return [_taps(widened(grid)[:, None, ..., -n], extent, *settings) for n, extent in pairs]


def _indices(image: Tensor, taps: Sequence[_Tap]) -> tuple[Tensor, list[Tensor]]:
    """Whether the pixel with these taps is inside, and its indices if so."""
    pairs, rank = zip(taps, image.shape[2:], strict=True), taps[0].pixel.ndim
    is_inside = reduce(and_, ((tap.pixel >= 0) & (tap.pixel < extent) for tap, extent in pairs))
    leading = [places_along(image, dim)[(..., *[None] * (rank - image.ndim))] for dim in (0, 1)]
    return is_inside, leading + [torch.where(is_inside, tap.pixel, 0).long() for tap in taps]


@decomposition(aten.grid_sampler_2d, aten.grid_sampler_3d)
def _sample(image: Tensor, grid: Tensor, *settings: Any) -> Tensor:
    terms = []
    for taps in product(*_axes(image, grid, *settings)):
        is_inside, indices = _indices(image, taps)
        found = widened(aten._unsafe_index(image, indices))
        weight = reduce(mul, (tap.weight for tap in taps))
        if image.is_cpu and len(taps) == 2:  # That kernel weighs what is outside, as a zero.
            terms.append(torch.where(is_inside, found, 0) * weight)
        else:
            terms.append(torch.where(is_inside, found * weight, 0))
    return reduce(torch.add, terms).to(image.dtype)


def _stacked(taps: Sequence[_Tap], axis: int, rank: int) -> _Tap:
    """An axis's taps, along one of `rank` more dimensions."""
    zeros, shape = (
        torch.zeros_like(taps[0].pixel),
        [len(taps) if n == axis else 1 for n in range(rank)],
    )
    columns = (torch.stack([zeros + x for x in column], -1) for column in zip(*taps, strict=True))
    return _Tap(*(column.unflatten(-1, shape) for column in columns))


@decomposition(aten.grid_sampler_2d_backward, aten.grid_sampler_3d_backward)
def _sample_backward(grad: Tensor, image: Tensor, grid: Tensor, *settings: Any) -> Any:
    rank, wanted = image.ndim - 2, settings[-1]
    taps = [_stacked(each, n, rank) for n, each in enumerate(_axes(image, grid, *settings[:-1]))]
    (is_inside, indices), weights = _indices(image, taps), [tap.weight for tap in taps]
    grad = widened(grad)[(..., *[None] * rank)]
    pull = torch.where(is_inside, aten._unsafe_index(image, indices) * grad, 0).sum(1, True)
    factors = ([*weights[:n], tap.slope, *weights[n + 1 :]] for n, tap in enumerate(taps))
    slopes = [reduce(mul, each, pull).flatten(-rank).sum(-1)[:, 0] for each in factors]
    shares = torch.where(is_inside, grad * reduce(mul, weights), 0).movedim(1, -1)
    pixels = [index[:, 0] for index in (indices[0], *indices[2:])]  # Channels go together.
    of_image = grad.new_zeros(image.movedim(1, -1).shape).index_put(pixels, shares, True)
    return of_image.movedim(-1, 1) if wanted[0] else None, torch.stack(slopes[::-1], -1)
