"""Pools whose windows are unequal, or unevenly spaced. Each is gathered along every axis."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .networks import widened
from .ordering import places_along
from .pooling import max_pool_backward
from .table import aten, decomposition

Numbers = Sequence[int]


def _bins(extent: int, count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Where each starts and stops, as columns."""
    bins = torch.arange(count, device=device).unsqueeze(1)
    return bins * extent // count, ((bins + 1) * extent + count - 1) // count


def _places_in_bins(extent: int, count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """[bin, place], as wide as the widest; and the bins' ends."""
    starts, stops = _bins(extent, count, device)
    width = max(-(-(n + 1) * extent // count) - n * extent // count for n in range(count))
    return starts + torch.arange(width, device=device), stops


def _largest(image: Tensor, places: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """From [..., window, place in it] for each axis. The position is as for `max_pool`."""
    rank, positions = len(places), image.new_zeros((), dtype=torch.int64)
    for axis, row in enumerate(places):
        shape = [1] * 2 * rank
        shape[axis], shape[rank + axis] = row.shape[-2:]
        positions = positions * image.shape[axis - rank] + row.reshape(*row.shape[:-2], *shape)
    planes, positions = image.flatten(-rank), positions.flatten(-rank)
    leading = (places_along(planes, dim)[(..., *[None] * rank)] for dim in range(planes.ndim - 1))
    windows = aten._unsafe_index(planes, [*leading, positions])
    peaks = windows.amax(-1)
    first = torch.where(windows == peaks.unsqueeze(-1), positions, planes.shape[-1]).amin(-1)
    last_nan = torch.where(windows.isnan(), positions, -1).amax(-1)
    return peaks, torch.where(last_nan < 0, first, last_nan)


def _adaptive_max(rank: int, image: Tensor, counts: Numbers) -> Any:
    pairs = list(zip(image.shape[-rank:], counts, strict=True))
    if 0 in counts:
        return NotImplemented
    if all(extent % count == 0 for extent, count in pairs):
        pool = getattr(aten, f"max_pool{rank}d_with_indices")
        return pool(image, [extent // count for extent, count in pairs])
    bins = (_places_in_bins(*pair, image.device) for pair in pairs)
    return _largest(image, [torch.minimum(places, stops - 1) for places, stops in bins])


def _fractional_max(
    rank: int, image: Tensor, sizes: Numbers, counts: Numbers, draws: Tensor
) -> Any:
    """Each plane has a random number for each axis, which in 2-D are in reverse order."""
    draws = draws.flip(-1) if rank == 2 else draws
    draws, places = draws.reshape(*image.shape[:-rank], rank, 1), []
    for axis, (size, count) in enumerate(zip(sizes, counts, strict=True)):
        room, draw = image.shape[axis - rank] - size, draws[..., axis, :]
        number = torch.arange(count, device=image.device)
        step = draw.new_full((), room) / draw.new_full((), max(count - 1, 1))
        starts = ((number + draw) * step).long() - (draw * step).long()
        starts = torch.where(number < count - 1, starts, room)
        places.append(starts.unsqueeze(-1) + torch.arange(size, device=image.device))
    return _largest(image, places)


@decomposition(aten._adaptive_avg_pool3d)
def _adaptive_average(image: Tensor, counts: Numbers) -> Any:
    if 0 in counts:
        return NotImplemented
    total = widened(image)
    for count in counts:  # Each turn pools the first axis, and moves it to the end.
        total = total.movedim(-3, -1)
        places, stops = _places_in_bins(total.shape[-1], count, image.device)
        windows = aten._unsafe_index(total, [*[None] * (total.ndim - 1), places.minimum(stops - 1)])
        total = torch.where(places < stops, windows, 0).sum(-1) / (stops[:, 0] - places[:, 0])
    return total.to(image.dtype)


def _adaptive_average_backward(rank: int, grad: Tensor, image: Tensor) -> Tensor:
    """By selection: a product with zeros and ones would spread an infinity over the whole image."""
    total = widened(grad)
    for extent in image.shape[-rank:]:
        total = total.movedim(-rank, -1).unsqueeze(-1)
        starts, stops = _bins(extent, total.shape[-2], grad.device)
        places = torch.arange(extent, device=grad.device)
        total = torch.where((places >= starts) & (places < stops), total / (stops - starts), 0).sum(
            -2
        )
    return total.to(grad.dtype)


_POOLS: dict[str, Callable[..., Any]] = {
    "_adaptive_avg_pool{}d_backward": _adaptive_average_backward,
    "adaptive_max_pool{}d": _adaptive_max,
    "adaptive_max_pool{}d_backward": max_pool_backward,
    "fractional_max_pool{}d": _fractional_max,
    "fractional_max_pool{}d_backward": max_pool_backward,
}
for _rank in 2, 3:
    for _name, _function in _POOLS.items():
        decomposition(getattr(aten, _name.format(_rank)))(partial(_function, _rank))
