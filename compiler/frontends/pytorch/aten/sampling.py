"""`grid_sample`. PyTorch's decomposition reads the first pixel in place of one outside the image,
and weighs it by 0, which spreads an infinity or a NaN there all round the border.
"""

from functools import reduce
from itertools import product

import torch
from torch import Tensor

from .networks import widened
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
        return torch.where(positions > 0, positions.clamp(max=extent - 1), 0)  # NaN counts as 0.

    if mode == _BICUBIC:
        left = positions.floor()
        return [(padded(left + n), w) for n, w in enumerate(cubic_weights(positions - left), -1)]
    positions = padded(positions)
    if mode == _NEAREST:
        return [(positions.round(), 1.0)]
    left = positions.floor()
    return [(left, 1 - (positions - left)), (left + 1, positions - left)]


@decomposition(aten.grid_sampler_2d)
def _sample(image: Tensor, grid: Tensor, mode: int, padding: int, aligns_corners: bool) -> Tensor:
    height, width = image.shape[2:]
    columns, rows = (
        _taps(widened(grid)[:, None, ..., axis], extent, mode, padding, aligns_corners)
        for axis, extent in enumerate([width, height])
    )
    samples, channels = (torch.arange(n, device=image.device) for n in image.shape[:2])
    leading = samples[:, None, None, None], channels[:, None, None]

    def read(y: Tensor, x: Tensor) -> Tensor:
        is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        pixel = (torch.where(is_inside, each, 0).long() for each in (y, x))
        return torch.where(is_inside, widened(aten._unsafe_index(image, [*leading, *pixel])), 0)

    terms = (read(y, x) * (up * across) for (y, up), (x, across) in product(rows, columns))
    return reduce(torch.add, terms).to(image.dtype)
