"""PyTorch's fused attentions, written out in the plain ops that fuse as nested products.

The backward pass finds each weight again from its score and its row's log-sum-exp, and the sum
that a softmax's gradient needs from the output. So it has no fold over the scores.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._decomp import meta_table
from torch.nn import functional as F

from .networks import softmax_parts, widened
from .table import aten, decomposition

_PADDED_ROWS = 32
"""The efficient kernel's log-sum-exp has a multiple of so many."""


def _product(left: Tensor, right: Tensor) -> Tensor:
    """In f32 at least, though an operand in 16 bits is still multiplied as such."""
    return widened(left) @ widened(right)


def _regrouped(tensor: Tensor, count: int) -> Tensor:
    batch, old, rows, width = tensor.shape
    return tensor.reshape(batch, count, old * rows // count, width)


@dataclass
class _Attention:
    query: Tensor
    key: Tensor
    value: Tensor
    is_causal: bool = False
    mask: Tensor | None = None
    scale: float | None = None
    aligns_ends: bool = False
    """Whether causal attention's last query sees the last key, or its first only the first."""

    def forward(self) -> tuple[Tensor, Tensor]:
        """The output, and each row's log-sum-exp."""
        weights, log_sum = softmax_parts(self._scores(), -1)
        output = self._for_each_query(weights.to(self.value.dtype), self.value)
        return output.to(self.value.dtype), log_sum.squeeze(-1)

    def backward(self, grad: Tensor, output: Tensor, log_sum: Tensor) -> tuple[Tensor, ...]:
        """The gradients of the query, the key, the value and the scores."""
        weights = (self._scores() - log_sum.unsqueeze(-1)).exp()
        through_sum = (widened(grad) * widened(output)).sum(-1, keepdim=True)
        of_scores = weights * (self._for_each_query(grad, self.value.mT) - through_sum)
        rounded = of_scores.to(self.query.dtype)
        return (
            self._for_each_query(rounded, self.key) * self._factor,
            self._for_each_key(rounded, self.query) * self._factor,
            self._for_each_key(weights.to(grad.dtype), grad),
            of_scores,
        )

    @property
    def _factor(self) -> Any:
        return self.query.shape[-1] ** -0.5 if self.scale is None else self.scale

    def _scores(self) -> Tensor:
        scores = self._for_each_query(self.query, self.key.mT) * self._factor
        if self.is_causal:
            queries, keys = scores.shape[-2:]
            pairs = torch.ones(queries, keys, dtype=torch.bool, device=scores.device)
            seen = pairs.tril(keys - queries if self.aligns_ends else 0)
            scores = torch.where(seen, scores, -torch.inf)
        return scores if self.mask is None else scores + self.mask

    def _for_each_query(self, rows: Tensor, shared: Tensor) -> Tensor:
        """Heads that share keys are stacked along the rows, so that the keys are read once."""
        return _regrouped(_product(_regrouped(rows, shared.shape[1]), shared), rows.shape[1])

    def _for_each_key(self, weights: Tensor, rows: Tensor) -> Tensor:
        """Head by head, so that the queries that a mask leaves to a key are one range."""
        groups, by_head = self.key.shape[1], _product(weights.mT, rows)
        if groups == rows.shape[1]:  # A sum of one would still take a kernel.
            return by_head
        return by_head.unflatten(1, (groups, rows.shape[1] // groups)).sum(2)


_Rule = Callable[[_Attention, dict[str, Any]], Any]


def _fused(op: Any, aligns_ends: bool = False) -> Callable[[_Rule], _Rule]:
    """Registers a function of the attention, and of all the op's arguments by their names."""
    names = [argument.name for argument in op.default._schema.arguments]

    def register(function: _Rule) -> _Rule:
        @decomposition(op)
        def decompose(*args: Any, **kwargs: Any) -> Any:
            given: dict[str, Any] = dict(zip(names, args, strict=False)) | kwargs
            if given.get("dropout_p") or given.get("return_debug_mask"):
                return NotImplemented
            operands = given["query"], given["key"], given["value"]
            mask = given.get("attn_mask", given.get("attn_bias"))
            is_causal, scale = bool(given.get("is_causal")), given.get("scale")
            return function(_Attention(*operands, is_causal, mask, scale, aligns_ends), given)

        return function

    return register


def _gradients(attention: _Attention, given: dict[str, Any]) -> tuple[Tensor, ...]:
    grad = next(iter(given.values()))
    log_sum = given["logsumexp"].flatten(2).narrow(2, 0, grad.shape[2])
    return attention.backward(grad, given["out"], log_sum)


def _unused_seed(attention: _Attention, *shape: int) -> Tensor:
    """With no dropout, the backward op takes it and does not read it."""
    return attention.query.new_zeros(shape, dtype=torch.int64)


@_fused(aten._scaled_dot_product_flash_attention_for_cpu)
def _for_cpu(attention: _Attention, _: dict[str, Any]) -> Any:
    return attention.forward()


@_fused(aten._scaled_dot_product_flash_attention, aligns_ends=True)
def _flash(attention: _Attention, _: dict[str, Any]) -> Any:
    lengths = attention.query.shape[2], attention.key.shape[2]
    seeds = _unused_seed(attention, 2), _unused_seed(attention)
    return *attention.forward(), None, None, *lengths, *seeds, attention.query.new_zeros(0)


@_fused(aten._scaled_dot_product_efficient_attention)
def _efficient(attention: _Attention, given: dict[str, Any]) -> Any:
    output, log_sum = attention.forward()
    rows = log_sum.shape[2]
    padding = (rows + _PADDED_ROWS - 1) // _PADDED_ROWS * _PADDED_ROWS - rows
    log_sum = F.pad(log_sum, (0, padding), value=torch.inf)
    return output, log_sum, _unused_seed(attention), _unused_seed(attention)


@_fused(aten._scaled_dot_product_cudnn_attention)
def _cudnn(attention: _Attention, _: dict[str, Any]) -> Any:
    output, log_sum = attention.forward()
    lengths = attention.query.shape[2], attention.key.shape[2]
    seeds = _unused_seed(attention), _unused_seed(attention)
    return output, log_sum.unsqueeze(-1), None, None, *lengths, *seeds, None


@_fused(aten._scaled_dot_product_flash_attention_for_cpu_backward)
@_fused(aten._scaled_dot_product_flash_attention_backward, aligns_ends=True)
@_fused(aten._scaled_dot_product_cudnn_attention_backward)
def _backward(attention: _Attention, given: dict[str, Any]) -> Any:
    return _gradients(attention, given)[:3]


@_fused(aten._scaled_dot_product_efficient_attention_backward)
def _backward_with_bias(attention: _Attention, given: dict[str, Any]) -> Any:
    *gradients, of_scores = _gradients(attention, given)
    if attention.mask is None or not given["grad_input_mask"][3]:
        return *gradients, None
    return *gradients, of_scores.sum_to_size(attention.mask.shape)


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
        mixed = _Attention(query, key, value).forward()[0]
        return F.linear(mixed.transpose(1, 2).flatten(2), *out)

    def feed_forward(x: Tensor) -> Tensor:
        return F.linear((F.gelu if uses_gelu else F.relu)(F.linear(x, *up)), *down)

    for block, norm in (attend, first_norm), (feed_forward, second_norm):
        if norms_first:
            x = x + block(F.layer_norm(x, [width], *norm, eps))
        else:
            x = F.layer_norm(x + block(x), [width], *norm, eps)
    return x
