"""Distances between all pairs of rows, and their gradients."""

import torch
from torch import Tensor

from .table import aten, decomposition


def _norm(gaps: Tensor, p: float) -> Tensor:
    if p == 0:
        return gaps.abs().ceil().clamp(max=1).sum(-1)
    return torch.linalg.vector_norm(gaps, p, -1) if gaps.shape[-1] else gaps.sum(-1)


def _slopes(gaps: Tensor, p: float, grad: Tensor, norms: Tensor) -> Tensor:
    """Of each norm by each element of its gap, times the norm's gradient."""
    grad, norms = grad.unsqueeze(-1), norms.unsqueeze(-1)
    if p in (0, 1):
        return gaps.sign() * grad * p
    if p == torch.inf:
        return gaps.sign() * grad * (gaps.abs() == norms)
    slopes = gaps / norms if p == 2 else gaps.sign() * (gaps.abs() / norms) ** (p - 1)
    return torch.where((norms == 0) | (gaps == 0), 0, slopes * grad)


def _gaps(left: Tensor, right: Tensor) -> Tensor:
    return left.unsqueeze(-2) - right.unsqueeze(-3)


@decomposition(aten._cdist_forward)
def _between(left: Tensor, right: Tensor, p: float, mode: int | None) -> Tensor:
    is_large = max(left.shape[-2], right.shape[-2]) > 25
    if p == 2 and left.shape[-1] and (mode == 1 or (not mode and is_large)):
        return aten._euclidean_dist(left, right)
    gaps = _gaps(left, right)  # Here, eager's maximum skips NaN.
    return _norm(torch.where(gaps.isnan(), 0, gaps) if p == torch.inf else gaps, p)


@decomposition(aten._cdist_backward)
def _between_backward(grad: Tensor, left: Tensor, right: Tensor, p: float, norms: Tensor) -> Tensor:
    return _slopes(_gaps(left, right), p, grad, norms).sum(-2)


def _pairs(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The two rows of each pair above the diagonal, and the gap between them."""
    first, second = torch.triu_indices(len(rows), len(rows), 1, device=rows.device).unbind()
    return first, second, rows.index_select(0, first) - rows.index_select(0, second)


@decomposition(aten._pdist_forward)
def _within(rows: Tensor, p: float = 2) -> Tensor:
    return _norm(_pairs(rows)[2], p)


@decomposition(aten._pdist_backward)
def _within_backward(grad: Tensor, rows: Tensor, p: float, norms: Tensor) -> Tensor:
    first, second, gaps = _pairs(rows)
    slopes = _slopes(gaps, p, grad, norms)
    return torch.zeros_like(rows).index_add(0, first, slopes).index_add(0, second, -slopes)
