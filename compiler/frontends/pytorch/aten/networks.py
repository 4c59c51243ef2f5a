"""Layers whose decomposition in PyTorch is missing, or hides a form that compiles better."""

from typing import Any

import torch
from torch import Tensor

from .table import aten, decomposition, is_empty


def widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


@decomposition(aten.relu)
def _relu(tensor: Tensor) -> Tensor:
    return torch.maximum(tensor, tensor.new_zeros(()))


@decomposition(aten._softmax_backward_data)
def _softmax_backward(grad: Tensor, output: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    """PyTorch's multiplies the bracket out, and so takes one infinity from another."""
    grad, output = widened(grad), widened(output)
    return (output * (grad - (grad * output).sum(dim, keepdim=True))).to(dtype)


def softmax_parts(scores: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The softmax, or zeros in a row that is all masked; and the logarithm of its divisor."""
    peak = scores.amax(dim, keepdim=True)
    powers = (scores - peak).exp()
    total = powers.sum(dim, keepdim=True)
    is_masked = peak == -torch.inf
    return torch.where(is_masked, 0, powers / total), torch.where(is_masked, 0, peak + total.log())


@decomposition(aten._safe_softmax)
def _safe_softmax(tensor: Tensor, dim: int, dtype: torch.dtype | None = None) -> Any:
    if is_empty(tensor):
        return NotImplemented
    tensor = tensor.to(dtype or tensor.dtype)
    return softmax_parts(widened(tensor), dim)[0].to(tensor.dtype)
