"""Layers whose decomposition in PyTorch is missing, or hides a form that compiles better."""

from typing import Any

import torch
from torch import Tensor
from torch._decomp import meta_table
from torch.nn import functional as F

from .table import aten, decomposition, is_empty


def widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _product(left: Tensor, right: Tensor) -> Tensor:
    """In f32 at least, though an operand in 16 bits is still multiplied as such."""
    return widened(left) @ widened(right)


@decomposition(aten.relu)
def _relu(tensor: Tensor) -> Tensor:
    return torch.maximum(tensor, tensor.new_zeros(()))


@decomposition(aten._softmax_backward_data)
def _softmax_backward(grad: Tensor, output: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    """PyTorch's multiplies the bracket out, and so takes one infinity from another."""
    grad, output = widened(grad), widened(output)
    return (output * (grad - (grad * output).sum(dim, keepdim=True))).to(dtype)


def _softmax_parts(scores: Tensor, dim: int) -> tuple[Tensor, Tensor]:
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
    return _softmax_parts(widened(tensor), dim)[0].to(tensor.dtype)


def _regrouped(tensor: Tensor, count: int) -> Tensor:
    batch, old, rows, width = tensor.shape
    return tensor.reshape(batch, count, old * rows // count, width)


class _Attention:
    """Heads that share keys are stacked along the rows, so that the keys are read once."""

    def __init__(
        self,
        query: Tensor,
        key: Tensor,
        is_causal: bool,
        mask: Tensor | None,
        scale: float | None,
        head_start: int = 0,
    ) -> None:
        """If it is causal, query n sees the keys up to n + `head_start`."""
        self._heads, self._groups = query.shape[1], key.shape[1]
        self.scale = query.shape[-1] ** -0.5 if scale is None else scale
        scores = self.by_head(_product(self.by_group(query), key.mT)) * self.scale
        if is_causal:
            pairs = torch.ones(scores.shape[-2:], dtype=torch.bool, device=query.device)
            scores = torch.where(pairs.tril(head_start), scores, -torch.inf)
        self.weights, self.log_sum = _softmax_parts(scores if mask is None else scores + mask, -1)

    def by_group(self, tensor: Tensor) -> Tensor:
        return _regrouped(tensor, self._groups)

    def by_head(self, tensor: Tensor) -> Tensor:
        return _regrouped(tensor, self._heads)

    def of(self, value: Tensor) -> Tensor:
        weights = self.by_group(self.weights).to(value.dtype)
        return self.by_head(_product(weights, value)).to(value.dtype)


@decomposition(aten._scaled_dot_product_flash_attention_for_cpu)
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _: float = 0,
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    attention = _Attention(query, key, is_causal, attn_mask, scale)
    return attention.of(value), attention.log_sum.squeeze(-1)


@decomposition(aten._scaled_dot_product_flash_attention_for_cpu_backward)
def _attention_backward(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor, *saved: Any, **options: Any
) -> tuple[Tensor, Tensor, Tensor]:
    output, _, _, is_causal = saved
    attention = _Attention(query, key, is_causal, options.get("attn_mask"), options.get("scale"))
    grad, output, weights = map(attention.by_group, (grad, output, attention.weights))
    through_sum = (widened(grad) * widened(output)).sum(-1, keepdim=True)
    of_scores = weights * (_product(grad, value.mT) - through_sum) * attention.scale
    return (
        attention.by_head(_product(of_scores, key)),
        _product(of_scores.mT, attention.by_group(query)),
        _product(weights.mT, grad),
    )


if aten._transformer_encoder_layer_fwd.default not in meta_table:
    # PyTorch 2.11 cannot tell the shape of its result.
    torch.library.register_fake(
        aten._transformer_encoder_layer_fwd.default, lambda x, *_, **__: x.new_empty(x.shape)
    )


@decomposition(aten._transformer_encoder_layer_fwd)
def _encoder_layer(x: Tensor, width: int, heads: int, *given: Any, **masks: Any) -> Any:
    """The fast path of nn.TransformerEncoderLayer. With a mask, it is left to PyTorch."""
    qkv, out, (uses_gelu, norms_first, eps) = given[:2], given[2:4], given[4:7]
    first_norm, second_norm, up, down = (given[n : n + 2] for n in range(7, 15, 2))
    if any(each is not None for each in (*given[15:], *masks.values())):
        return NotImplemented

    def attend(x: Tensor) -> Tensor:
        query, key, value = F.linear(x, *qkv).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = _Attention(query, key, False, None, None).of(value)
        return F.linear(mixed.transpose(1, 2).flatten(2), *out)

    def feed_forward(x: Tensor) -> Tensor:
        return F.linear((F.gelu if uses_gelu else F.relu)(F.linear(x, *up)), *down)

    for block, norm in (attend, first_norm), (feed_forward, second_norm):
        if norms_first:
            x = x + block(F.layer_norm(x, [width], *norm, eps))
        else:
            x = F.layer_norm(x + block(x), [width], *norm, eps)
    return x


def _gpu_attention(op: Any, aligns_ends: bool) -> None:
    """The fused kernels return more than their output, but only for their own backward pass."""
    names = [argument.name for argument in op._schema.arguments]

    @decomposition(op)
    def attend(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args, strict=False)) | kwargs
        if given.get("dropout_p"):
            return NotImplemented
        settings = given.get("is_causal", False), given.get("attn_bias"), given.get("scale")
        query, key = given["query"], given["key"]
        lengths = {"max_q": query.shape[2], "max_k": key.shape[2]}
        head_start = lengths["max_k"] - lengths["max_q"] if aligns_ends else 0
        output = _Attention(query, key, *settings, head_start).of(given["value"])
        return output, *(lengths.get(result.name) for result in op._schema.returns[1:])


for _kind in "flash", "efficient", "cudnn":
    # Flash attention's last query sees the last key. In the others the first sees only the first.
    _gpu_attention(
        getattr(aten, f"_scaled_dot_product_{_kind}_attention").default, _kind == "flash"
    )
