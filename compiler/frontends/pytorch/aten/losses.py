"""Losses whose decomposition in PyTorch lets a NaN through that eager mode never computes."""

import torch
from torch import Tensor

from .networks import widened
from .table import aten, decomposition

_MEAN = 1
"""As a `reduction`."""


@decomposition(aten.nll_loss_backward, aten.nll_loss2d_backward)
def _nll_backward(
    grad: Tensor,
    scores: Tensor,
    target: Tensor,
    weights: Tensor | None,
    reduction: int,
    ignored: int,
    total_weight: Tensor,
) -> Tensor:
    """Every class but the target gets 0, even where the target's gradient is not finite."""
    dim, is_counted = min(1, scores.ndim - 1), target != ignored
    slope = -widened(grad) / total_weight if reduction == _MEAN else -widened(grad)
    if weights is not None:
        slope = slope * weights[torch.where(is_counted, target, 0).long()]
    classes = torch.arange(scores.shape[dim], device=scores.device)
    classes = classes.reshape(-1, *[1] * (scores.ndim - 1 - dim))
    slope, target = (each.expand(target.shape).unsqueeze(dim) for each in (slope, target))
    is_target = (classes == target) & (target != ignored)
    return torch.where(is_target, slope, 0).to(scores.dtype).reshape(scores.shape)
