"""Weight-only products, and PT2E's ops, which spell quantization out on plain integers.

Each rounds as eager's kernel does. `narrow-products` finds the integer products between them.
"""

from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # Defines the ops.
from torch import Tensor

from .table import aten, decomposition

ops = torch.ops.quantized_decomposed


@decomposition(aten._weight_int8pack_mm)
def _weight_only_product(x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    return (x.float() @ codes.float().t() * scales.float()).to(x.dtype)


def _codes(x: Tensor, least: Any, most: Any, dtype: torch.dtype) -> Tensor:
    return x.clamp(least, most).to(dtype)


def _dequantized(codes: Tensor, scales: Tensor, zeros: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Eager would compute in f64 if the scales are, though its observers find them in f32."""
    if dtype != torch.float32 or codes.itemsize > 2 or scales.itemsize < 4:
        return ((codes if zeros is None else codes - zeros) * scales).to(dtype)
    if zeros is None:
        return codes.float() * scales.float()
    wraps = torch.promote_types(codes.dtype, zeros.dtype).itemsize < 4
    return ((codes - zeros).float() if wraps else codes.float() - zeros.float()) * scales.float()


@decomposition(*(getattr(ops.quantize_per_tensor, x) for x in ("default", "tensor", "tensor2")))
def _quantize(x: Tensor, scale: Any, zero: Any, *kind: Any) -> Tensor:
    inverse = 1 / (scale.double() if isinstance(scale, Tensor) else scale)
    zero, inverse, least, most = (_number(each) for each in (zero, inverse, *kind[:2]))
    return _codes((x.float() * inverse).round() + zero, least, most, kind[2])


@decomposition(*(getattr(ops.dequantize_per_tensor, x) for x in ("default", "tensor", "tensor2")))
def _dequantize(codes: Tensor, scale: Any, zero: Any, *_: Any, out_dtype: Any = None) -> Tensor:
    centred = codes.to(dtype := out_dtype or torch.float32) - _number(zero, dtype)
    wide = torch.promote_types(dtype, torch.float32)
    return (centred.to(wide) * _number(scale, wide)).to(dtype)


def _number(given: Any, dtype: torch.dtype = torch.float32) -> Any:
    return given.reshape(()).to(dtype) if isinstance(given, Tensor) else given


def _along(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    return parameter.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


@decomposition(ops.quantize_per_channel)
def _quantize_channels(x: Tensor, scales: Tensor, zeros: Tensor, axis: int, *kind: Any) -> Tensor:
    scales, zeros = _along(scales, x, axis), _along(zeros, x, axis)
    return _codes((x.float() * (1.0 / scales)).round() + zeros, *kind)


@decomposition(ops.dequantize_per_channel)
def _dequantize_channels(
    codes: Tensor, scales: Tensor, zeros: Tensor | None, axis: int, *_: Any, out_dtype: Any = None
) -> Tensor:
    zeros = None if zeros is None else _along(zeros, codes, axis)
    return _dequantized(codes, _along(scales, codes, axis), zeros, out_dtype or torch.float32)


@decomposition(ops.quantize_per_token)
def _quantize_tokens(x: Tensor, scales: Tensor, zeros: Tensor, *kind: Any) -> Tensor:
    return _codes((x * (1.0 / scales) + zeros).round(), *kind)


@decomposition(ops.dequantize_per_token)
def _dequantize_tokens(codes: Tensor, scales: Tensor, zeros: Tensor, *rest: Any) -> Tensor:
    return _dequantized(codes, scales, zeros, rest[-1])


def _in_groups(x: Tensor, scales: Tensor, zeros: Tensor | None, size: int) -> Any:
    """Rows stay apart, so that a product sees which scales change along K."""
    if size > x.shape[-1] and scales.shape[-1] == 1:
        size = x.shape[-1]
    groups = x.unflatten(-1, (-1, size))

    def column(parameter: Tensor) -> Tensor:
        return parameter.reshape(*groups.shape[:-1], 1) if parameter.numel() != 1 else parameter

    return groups, column(scales), None if zeros is None else column(zeros)


@decomposition(ops.quantize_per_channel_group)
def _quantize_groups(x: Tensor, scales: Tensor, zeros: Tensor, *rest: Any) -> Tensor:
    *kind, size = rest
    return _quantize_tokens(*_in_groups(x, scales, zeros, size), *kind).reshape(x.shape)


@decomposition(ops.dequantize_per_channel_group)
def _dequantize_groups(codes: Tensor, scales: Tensor, zeros: Tensor | None, *rest: Any) -> Tensor:
    *_, size, dtype = rest
    groups, scales, zeros = _in_groups(codes, scales, zeros, size)
    return _dequantized(groups, scales, zeros, dtype).reshape(codes.shape)


def _extremes(x: Tensor, *axes: int) -> tuple[Tensor, Tensor]:
    """Zero always has a code."""
    return x.amin(axes, keepdim=True).clamp(max=0), x.amax(axes, keepdim=True).clamp(min=0)


def _parameters(scale: Tensor, zero: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The way through the codes' type shows that a zero point fits it."""
    return scale.double(), (zero if dtype.is_floating_point else zero.to(dtype)).long()


@decomposition(ops.choose_qparams.tensor)
def _choose(x: Tensor, least: int, most: int, eps: float, dtype: torch.dtype) -> Any:
    low, high = _extremes(x.reshape(-1), 0)
    scale = ((high - low) / (most - least)).float().clamp(min=eps)
    return _parameters(scale, (least - (low / scale).round()).clamp(least, most), dtype)


@decomposition(ops.choose_qparams_symmetric.tensor)
def _choose_symmetric(x: Tensor, least: int, most: int, eps: float, dtype: torch.dtype) -> Any:
    scale = (x.abs().amax().reshape(1) / ((most - least) / 2)).float().clamp(min=eps)
    return _parameters(scale, torch.full_like(scale, 128 * (dtype == torch.uint8)), dtype)


@decomposition(ops.choose_qparams_per_token)
def _choose_for_tokens(x: Tensor, dtype: torch.dtype) -> Any:
    if dtype != torch.int8:
        return NotImplemented
    largest = x.abs().amax(-1, keepdim=True)
    scale = (largest.float() if x.dtype == torch.float16 else largest).clamp(min=1e-5) / 127
    return _parameters(scale, torch.zeros_like(scale), dtype)


@decomposition(ops.choose_qparams_per_token_asymmetric)
def _choose_asymmetric_for_tokens(x: Tensor, _: torch.dtype) -> Any:
    low, high = _extremes(x, -1)
    scale = ((high - low) / 255).clamp(min=torch.finfo(torch.float32).eps)
    low, high = low / scale, high / scale
    zero = torch.where((low - 128) + (high + 127) > 0, -128 - low, 127 - high)
    return _parameters(scale, zero.clamp(-128, 127).round(), torch.int8)
