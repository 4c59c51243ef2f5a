"""Reductions of rows into the groups that data assigns them to."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._meta_registrations import meta_embedding_bag, meta_embedding_bag_forward_only

from ..specs import Unsupported
from .networks import widened
from .ordering import owners
from .table import aten, decomposition

_SUM, _MEAN, _MAX = range(3)


def _spread(index: Tensor, dim: int, source: Tensor) -> Tensor:
    """One index for each slice, as one for each element."""
    if not source.ndim:
        return index.reshape(())
    return index.reshape(-1, *[1] * (source.ndim - 1 - dim % source.ndim)).expand(source.shape)


@decomposition(aten.index_reduce)
def _index_reduce(
    base: Tensor, dim: int, index: Tensor, source: Tensor, *how: str, **own: Any
) -> Any:
    return base.scatter_reduce(dim, _spread(index, dim, source).long(), source, *how, **own)


@decomposition(aten.scatter_reduce.two)
def _scatter_mean(
    base: Tensor, dim: int, index: Tensor, source: Tensor, _: str, include_self: bool = True
) -> Tensor:
    sums = base.scatter_reduce(dim, index, source, "sum", include_self=include_self)
    counts = torch.full_like(base, include_self, dtype=torch.int64)
    counts = counts.scatter_add(dim, index, torch.ones_like(index, dtype=torch.int64)).clamp(min=1)
    return sums.div(counts, rounding_mode=None if base.is_floating_point() else "floor")


@decomposition(aten.scatter.reduce, aten.scatter.value_reduce)
def _older_scatter(base: Tensor, dim: int, index: Tensor, source: Any, reduce: str) -> Tensor:
    source = source if torch.is_tensor(source) else base.new_full(index.shape, source)
    return base.scatter_reduce(dim, index, source, {"add": "sum", "multiply": "prod"}[reduce])


@decomposition(aten.segment_reduce)
def _segments(
    data: Tensor,
    how: str,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    """What lies before the first segment or after the last goes to two more, which are dropped."""
    if lengths is not None:
        if not unsafe:
            fits = (lengths >= 0).all() & (lengths.sum(-1) == data.shape[axis]).all()
            aten._assert_async.msg(fits, "lengths must not be negative, and must cover the axis")
        offsets = torch.nn.functional.pad(lengths.cumsum(-1), (1, 0))
    assert offsets is not None
    axis, trailing = offsets.ndim - 1, [1] * (data.ndim - offsets.ndim)
    groups = owners(offsets, data.shape[axis]).reshape(*data.shape[: axis + 1], *trailing)
    combiner = {"max": "amax", "min": "amin", "mean": "sum"}.get(how, how)
    neutral = {"amax": -torch.inf, "amin": torch.inf, "prod": 1, "sum": 0}[combiner]
    shape = *data.shape[:axis], offsets.shape[-1] + 1, *data.shape[axis + 1 :]
    totals = data.new_full(shape, neutral if initial is None else initial)
    totals = totals.scatter_reduce(axis, groups.expand(data.shape), data, combiner)
    totals = totals.narrow(axis, 1, shape[axis] - 2)
    if how != "mean":
        return totals
    counts = offsets.diff().reshape(*totals.shape[: axis + 1], *trailing)
    return totals / (counts if initial is None else counts.clamp(min=1))


def _bags(indices: Tensor, offsets: Tensor) -> Tensor:
    return owners(offsets[1:], len(indices))


def _embedding_bag(
    like: Any,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _: bool = False,
    mode: int = _SUM,
    __: bool = False,
    weights: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> Any:
    """With the result come each index's bag, the bags' sizes, and which row gave each maximum."""
    blanks = like(table, indices, offsets, False, mode, False, weights, has_last_offset, padding)
    count, width = blanks[0].shape
    if not count:
        raise Unsupported("it has no bags")
    is_sound = (offsets[0] == 0) & (offsets[-1] <= len(indices)) & (offsets.diff() >= 0).all()
    aten._assert_async.msg(is_sound, "offsets must rise from 0 to at most the number of indices")
    bags, rows = _bags(indices, offsets), widened(table.index_select(0, indices))
    is_kept = (indices != padding) & (bags < count)
    targets = torch.where(is_kept, bags, count)  # One more bag takes the rest.
    sizes = bags.new_zeros(count + 1).index_add(0, targets, torch.ones_like(bags))
    totals, winners = rows.new_zeros(count + 1, width), torch.zeros_like(blanks[3])
    if mode == _MAX:
        totals, winners = _largest(rows, indices, targets, totals)
    else:
        totals = totals.index_add(0, targets, rows if weights is None else rows * weights[:, None])
        totals = totals / sizes.clamp(min=1)[:, None] if mode == _MEAN else totals
    found = totals, bags.clamp(max=count - 1), sizes, winners
    return tuple(x[: len(blank)].to(blank.dtype) for x, blank in zip(found, blanks, strict=True))


def _largest(rows: Tensor, indices: Tensor, bags: Tensor, zeros: Tensor) -> tuple[Tensor, Tensor]:
    """The first of a bag's largest elements, and its index. Only a NaN that comes first counts."""
    if not len(rows):
        return zeros, zeros.long()
    places, bags = torch.arange(len(rows), device=rows.device)[:, None], _spread(bags, 0, rows)

    def first(wanted: Tensor) -> Tensor:
        nowhere = torch.full_like(zeros, len(rows), dtype=torch.int64)
        return nowhere.scatter_reduce(0, bags, torch.where(wanted, places, len(rows)), "amin")

    is_first = first(torch.ones_like(rows, dtype=torch.bool)).gather(0, bags) == places
    keys = torch.where(rows.isnan(), torch.where(is_first, torch.inf, -torch.inf), rows)
    peaks = zeros.scatter_reduce(0, bags, keys, "amax", include_self=False)
    place = first(keys == peaks.gather(0, bags))
    is_filled, place = place < len(rows), place.clamp(max=len(rows) - 1)
    return torch.where(is_filled, rows.gather(0, place), 0), torch.where(
        is_filled, indices[place], 0
    )


decomposition(aten._embedding_bag)(partial(_embedding_bag, meta_embedding_bag))
decomposition(aten._embedding_bag_forward_only)(
    partial(_embedding_bag, meta_embedding_bag_forward_only)
)


@decomposition(aten._embedding_bag_backward)
def _bag_backward(grad: Tensor, indices: Tensor, offsets: Tensor, *rest: Any) -> Any:
    _, sizes, winners, count, scales_by_frequency, mode, is_sparse, weights, *padding = rest
    if is_sparse or scales_by_frequency:  # For the latter, eager's kernels disagree.
        return NotImplemented
    zeros = widened(grad.new_zeros(count, grad.shape[1]))
    if mode == _MAX:
        shares = torch.where(sizes[: len(grad), None] > 0, widened(grad), 0)
        return zeros.scatter_add(0, winners.long(), shares).to(grad.dtype)
    bags, rows = _rows_of_bags(grad, indices, offsets, *padding)
    if mode == _MEAN:
        rows = rows / sizes[bags].clamp(min=1)[:, None]
    shares = rows if weights is None else rows * weights[:, None]
    return zeros.index_add(0, indices, shares).to(grad.dtype)


@decomposition(aten._embedding_bag_per_sample_weights_backward)
def _weights_backward(
    grad: Tensor, table: Tensor, indices: Tensor, offsets: Tensor, *rest: Any
) -> Any:
    _, rows = _rows_of_bags(grad, indices, offsets, *rest[2:])
    return (rows * table.index_select(0, indices)).sum(1).to(grad.dtype)


def _rows_of_bags(
    grad: Tensor, indices: Tensor, offsets: Tensor, padding: int = -1
) -> tuple[Tensor, Tensor]:
    """Each index's bag, and that bag's gradient, or zeros if the index is in none."""
    bags = _bags(indices, offsets)
    is_kept, bags = (indices != padding) & (bags < len(grad)), bags.clamp(max=len(grad) - 1)
    return bags, torch.where(is_kept[:, None], widened(grad).index_select(0, bags), 0)
