"""`grid_sample`. PyTorch's decomposition reads the first pixel in place of one outside the image,
and weighs it by 0, which spreads an infinity or a NaN there all round the border.
"""

from functools import reduce
from itertools import product, starmap
from operator import and_, mul
from typing import Any

import torch
from torch import Tensor

from .networks import widened
from .ordering import places_along
from .resizing import cubic_weights
from .table import aten, decomposition

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _taps(
    places: Tensor, extent: int, mode: int, padding: int, aligns_corners: bool
) -> list[tuple[Tensor, Tensor | float]]:
    """Pixels and their weights, for places that run from -1 to 1 across the image."""
    low, span = (0.0, extent - 1) if aligns_corners else (-0.5, extent)
    positions = (places + 1) * (span / 2) + low

    def padded(positions: Tensor) -> Tensor:
        if padding == _REFLECTION and span:
            lap = (positions - low).abs().fmod(2 * span)
            positions = torch.minimum(lap, 2 * span - lap) + low
        if padding == _ZEROS:
            return positions
        for_nan = extent - 1 if places.is_cpu and places.ndim == 5 else 0
        return torch.where(positions.isnan(), for_nan, positions.clamp(0, extent - 1))

    if mode == _BICUBIC:
        left = positions.floor()
        return [(padded(left + n), w) for n, w in enumerate(cubic_weights(positions - left), -1)]
    positions = padded(positions)
    if mode == _NEAREST:
        return [(positions.round(), 1.0)]
    left = positions.floor()
    return [(left, 1 - (positions - left)), (left + 1, positions - left)]


@decomposition(aten.grid_sampler_2d, aten.grid_sampler_3d)
def _sample(image: Tensor, grid: Tensor, mode: int, padding: int, aligns_corners: bool) -> Tensor:
    extents = image.shape[2:]
    axes = [
        _taps(widened(grid)[:, None, ..., -axis], extent, mode, padding, aligns_corners)
        for axis, extent in enumerate(extents, 1)
    ]
    leading = places_along(image, 0), places_along(image, 1)

    def term(*taps: tuple[Tensor, Any]) -> Tensor:
        point, weights = zip(*taps, strict=True)
        flags = ((at >= 0) & (at < extent) for at, extent in zip(point, extents, strict=True))
        is_inside, weight = reduce(and_, flags), reduce(mul, weights)
        pixel = (torch.where(is_inside, at, 0).long() for at in point)
        found = widened(aten._unsafe_index(image, [*leading, *pixel]))
        if image.is_cpu and len(extents) == 2:  # That kernel weighs what is outside, as a zero.
            return torch.where(is_inside, found, 0) * weight
        return torch.where(is_inside, found * weight, 0)

    return reduce(torch.add, starmap(term, product(*axes))).to(image.dtype)
