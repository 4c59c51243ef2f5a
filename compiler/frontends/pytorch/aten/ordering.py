"""What follows from an order: searches, ranks and histograms."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..specs import Unsupported
from .table import aten, decomposition


def places_along(tensor: Tensor, dim: int) -> Tensor:
    """Each element's coordinate, in a shape that broadcasts."""
    count, dim = tensor.shape[dim], dim % tensor.ndim
    return torch.arange(count, device=tensor.device).view(count, *[1] * (tensor.ndim - 1 - dim))


@decomposition(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def _search(
    bounds: Tensor,
    values: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Eager's own bisection, so that it agrees on NaN and on bounds that are not sorted."""
    dtype, count = torch.result_type(bounds, values), bounds.shape[-1]
    bounds = (bounds if sorter is None else bounds.gather(-1, sorter)).to(dtype)
    values = values.to(dtype) if torch.is_tensor(values) else bounds.new_full((), values)
    rows = [places_along(bounds, dim) for dim in range(bounds.ndim - 1)]
    start = torch.zeros_like(values, dtype=torch.int32, memory_format=torch.contiguous_format)
    end = start + count
    for _ in range(int(count).bit_length()):
        middle = start + (end - start >> 1)
        found = aten._unsafe_index(bounds, [*rows, middle.clamp(max=count - 1)])
        is_past = (found > values if right or side == "right" else found >= values) | (start == end)
        start, end = torch.where(is_past, start, middle + 1), torch.where(is_past, middle, end)
    return start if out_int32 else start.long()


@decomposition(aten.bucketize.Tensor, aten.bucketize.Scalar)
def _bucketize(values: Any, bounds: Tensor, **options: bool) -> Tensor:
    return torch.searchsorted(bounds, values, **options)


@decomposition(aten.kthvalue)
def _kth(tensor: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    """As a top-k from the nearer end, which need not sort the rest."""
    if not tensor.ndim:
        return tensor.clone(), tensor.new_zeros((), dtype=torch.int64)
    from_top = tensor.shape[dim] - k + 1
    nearest = tensor.topk(min(k, from_top), dim, largest=from_top < k)
    return tuple(each.narrow(dim, -1, 1) if keepdim else each.select(dim, -1) for each in nearest)


def _median(skips_nan: bool, tensor: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of the middle two. NaN sorts last, so the first one follows all the numbers."""
    if dim is None:
        if not tensor.numel():
            return tensor.new_full((), torch.nan) if tensor.is_floating_point() else NotImplemented
        return _median(skips_nan, tensor.flatten(), 0)[0]
    if not tensor.ndim:
        return tensor.kthvalue(1)
    count, numbers = tensor.shape[dim], (~tensor.isnan()).sum(dim, keepdim=True)
    rank = (numbers - 1).clamp(min=0) >> 1
    if not skips_nan:
        rank = torch.where(numbers < count, numbers, rank)
    found = (each.gather(dim, rank) for each in tensor.sort(dim=dim, stable=True))
    return tuple(each if keepdim else each.squeeze(dim) for each in found)


decomposition(aten.median, aten.median.dim)(partial(_median, False))
decomposition(aten.nanmedian, aten.nanmedian.dim)(partial(_median, True))


def owners(ends: Tensor, count: int) -> Tensor:
    """For each of so many places, the run that it lies in. Past the last, the number of runs."""
    places = torch.arange(count, device=ends.device).expand(*ends.shape[:-1], count)
    return torch.searchsorted(ends, places, right=True)


@decomposition(aten.repeat_interleave.Tensor)
def _repeated_places(repeats: Tensor, output_size: int | None = None) -> Tensor:
    if output_size is None:
        raise Unsupported("a size or a number in it depends on data")
    fits = (repeats >= 0).all() & (repeats.sum() == output_size)
    aten._assert_async.msg(fits, "repeats must not be negative, and must add up to output_size")
    ends = repeats.cumsum(0)
    if isinstance(ends.shape[0], int):
        return owners(ends, output_size).to(repeats.dtype)
    # A bisection must know how long it takes. So each run marks its end, and places count marks.
    marks = ends.new_zeros(output_size + 1).index_add(0, ends.clamp(0, output_size), ends * 0 + 1)
    return marks.cumsum(0)[:output_size].to(repeats.dtype)


@decomposition(aten.histc)
def _histogram(tensor: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Any:
    if tensor.dtype not in (torch.float32, torch.float64):
        return NotImplemented
    values, first, last = tensor.flatten(), tensor.new_full((), low), tensor.new_full((), high)
    if low == high and tensor.numel():
        first, last = values.amin(), values.amax()
    aten._assert_async.msg(first.isfinite() & last.isfinite(), "histc needs a finite range")
    first, last = first - (first == last).to(first.dtype), last + (first == last).to(first.dtype)
    is_inside = (values >= first) & (values <= last)
    places = torch.where(is_inside, (values - first) * bins / (last - first), 0).long()
    counts = places.new_zeros(bins).index_add(0, places.clamp(max=bins - 1), is_inside.long())
    return counts.to(tensor.dtype)
