"""Losses whose decomposition in PyTorch counts terms that eager mode leaves out."""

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


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return (Tensor.clone, Tensor.mean, Tensor.sum)[reduction](losses)


@decomposition(aten.multi_margin_loss)
def multi_margin(
    scores: Tensor,
    target: Tensor,
    power: int = 1,
    margin: float = 1,
    weights: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    """Only a positive shortfall counts, so not one that is NaN."""
    rows, right = torch.atleast_2d(scores), target.reshape(-1, 1)
    shortfalls = margin - rows.gather(1, right) + rows
    counts = (shortfalls > 0) & (torch.arange(rows.shape[1], device=rows.device) != right)
    terms = shortfalls**power if weights is None else shortfalls**power * weights.view(-1)[right]
    return _reduced(torch.where(counts, terms, 0).mean(1).reshape(target.shape), reduction)


@decomposition(aten.multilabel_margin_loss_forward)
def multilabel_margin(scores: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """A row's labels end at its first negative one."""
    rows, labels = torch.atleast_2d(scores, target)
    is_label = (labels < 0).cumsum(1) == 0
    classes = torch.arange(rows.shape[1], device=rows.device)
    is_right = ((labels[..., None] == classes) & is_label[..., None]).any(1)
    shortfalls = 1 - rows.gather(1, labels * is_label)[..., None] + rows[:, None]
    counts = (shortfalls > 0) & is_label[..., None] & ~is_right[:, None]
    losses = torch.where(counts, shortfalls, 0).sum((1, 2)) / rows.shape[1]
    marks = is_right.to(scores.dtype).reshape(target.shape)
    return _reduced(losses.reshape(scores.shape[:-1]), reduction), marks
