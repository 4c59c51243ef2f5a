"""ONNX Runtime's three attentions and its rotary embedding, as its kernels for a CPU define them.

Heads are [batch, head, place, feature], and scores are [batch, head, query, key].
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .....dialects.algebra.size import Size, is_at_least, is_symbolic, largest
from .....errors import CompileError
from .....passes.importing.extents import Span
from ..formulas import whether_equal
from ..node import Node
from ..schemas import runtime_rule
from ..tensor import (
    BOOL,
    INDEX,
    Tensor,
    agree,
    apply,
    as_tensor,
    concatenate,
    constant,
    iota,
    stack,
    where,
)
from .indexing import checked, scatter
from .products import matmul
from .runtime_layers import total

_LOWEST = float(np.finfo(np.float32).min)
_MASKING: dict[str, Any] = {
    "mask_filter_value": -10000.0,
    "num_heads": int,
    "scale": 0.0,
    "unidirectional": 0,
}


def _heads(x: Tensor, count: int) -> Tensor:
    return x.with_axis(2, count, -1).transpose(0, 2, 1, 3)


def _product(x: Tensor, shared: Tensor, dtype: np.dtype[np.generic]) -> Tensor:
    """Heads that share their keys or values are stacked along the rows."""
    batch, heads, rows, features = x.shape
    y = matmul(x.reshape(batch, shared.shape[1], -1, features), shared, dtype)
    return y.reshape(batch, heads, rows, -1)


def _scores(node: Node, query: Tensor, key: Tensor) -> Tensor:
    scale: float = node.attribute("scale") or int(query.shape[-1]) ** -0.5
    return _product(query, key.move_axis(-1, -2), query.widened().dtype) * scale


def _mixed(scores: Tensor, value: Tensor, sink: Tensor | None = None) -> Tensor:
    """[batch, query, feature]. A sink is one more score, which has no value."""
    peak = apply("maximum", scores.max([3]), sink) if sink else scores.max([3])
    powers = apply("exponential", scores - peak)
    divisor = total(powers.sum([3]), sink and apply("exponential", sink - peak))
    y = _product((powers / divisor).astype(value.dtype), value, value.dtype)
    return y.transpose(0, 2, 1, 3).reshape(y.shape[0], y.shape[2], -1)


def _is_kept(mask: Tensor, batch: int, keys: int) -> Tensor:
    """From a mask, or from each sentence's end, which the starts may follow."""
    if mask.rank in (2, 3):
        return (mask > 0).reshape(mask.shape[0], 1, -1, mask.shape[-1])
    has_starts = mask.shape == (2 * batch,)
    if not (has_starts or (mask.rank == 1 and agree(mask.size, batch))):
        raise CompileError(f"a mask of shape {mask.shape} is not supported")
    bounds, places = mask.reshape(-1, batch, 1, 1, 1), iota([keys], 0, mask.dtype)
    is_early = places < bounds.at(0, 0)
    return is_early & (places >= bounds.at(0, 1)) if has_starts else is_early


def _masked_attention(node: Node, heads: list[Tensor], past: int, mask: int, bias: int) -> Tensor:
    """`mask` and `bias` are the places of those inputs."""
    query, key, value = heads
    scores = _scores(node, query, key)
    penalty, fill = None, node.attribute("mask_filter_value")
    if node.has(mask):
        is_kept = _is_kept(node[mask], query.shape[0], key.shape[2])
        penalty = where(is_kept, constant(0, scores.dtype), fill)
    if node.attribute("unidirectional") and not is_at_least(1, query.shape[2]):
        if not agree(key.shape[2], past + query.shape[2]):
            raise CompileError("it is unidirectional, and has not one new key for each query")
        is_seen = iota(scores.shape[2:], 1) <= iota(scores.shape[2:], 0) + past
        penalty = where(is_seen, penalty or constant(0, scores.dtype), _LOWEST)
    return _mixed(
        total(scores, total(penalty, node[bias].widened()) if node.has(bias) else penalty), value
    )


@runtime_rule(
    "Attention",
    "x weights bias? mask_index? past? attention_bias?",
    qkv_hidden_sizes=list[int],
    **_MASKING,
)
def _attention(node: Node) -> tuple[Tensor, Tensor | list[Tensor]]:
    for name in "do_rotary", "past_present_share_buffer", "rotary_embedding_dim":
        node.choice(name, {0: None}, 0)
    packed = total(matmul(node[0], node[1]), node.optional(2))
    sizes = node.attribute("qkv_hidden_sizes") or [packed.shape[2] // 3] * 3
    query, *new = (_heads(x, node.attribute("num_heads")) for x in packed.split(2, sizes))
    past = node[4].shape[3] if node.has(4) else 0
    seen = [x if past == 0 else concatenate([node[4].at(0, n), x], 2) for n, x in enumerate(new)]
    y = _masked_attention(node, [query, *seen], past, mask=3, bias=5)
    return y, stack(seen) if node.wants(1) else []


@runtime_rule(
    "MultiHeadAttention",
    "query key? value? bias? key_padding_mask? attention_bias? past_key? past_value?",
    **_MASKING,
)
def _multi_head_attention(node: Node) -> tuple[Tensor, ...]:
    count, heads = node.attribute("num_heads"), list[Tensor]()
    for x in filter(None, map(node.optional, range(3))):
        if x.rank == 5:  # Packed, as [batch, place, head, which, feature].
            heads += [x.at(3, n).transpose(0, 2, 1, 3) for n in range(x.shape[3])]
        else:
            heads.append(_heads(x, count) if x.rank == 3 else x)
    if node.has(3):
        biases = node[3].split(0, [count * x.shape[3] for x in heads])
        is_cached = node.has(1) and node[1].rank == 4  # Such keys and values have theirs already.
        for n, bias in enumerate(biases[: 1 if is_cached else 3]):
            heads[n] += bias.reshape(count, 1, -1)
    past = node[6].shape[2] if node.has(6) else 0
    if past != 0:
        heads[1:] = [concatenate([node[n + 5], heads[n]], 2) for n in (1, 2)]
    return _masked_attention(node, heads, past, mask=4, bias=5), *heads[1:]


def _rotated(node: Node, x: Tensor, tables: list[Tensor], places: Tensor, pairs: int) -> Tensor:
    """`places` is [batch, place]. With `pairs`, neighbours turn together, and else the halves."""
    places = places.broadcast_to((x.shape[0], x.shape[2])).astype(INDEX)
    settings = {"interleaved": pairs, "rotary_embedding_dim": 2 * tables[0].shape[1]}
    return node.standard("RotaryEmbedding", x, *tables, places, **settings)[0]


def _places(ids: Tensor, count: int) -> Tensor:
    """A single one is that of the first token."""
    return ids.reshape() + iota([count], 0, ids.dtype) if ids.size == 1 else ids


@runtime_rule(
    "RotaryEmbedding", "x position_ids cos sin", interleaved=0, num_heads=0, rotary_embedding_dim=0
)
def _rotary_embedding(node: Node) -> Tensor:
    node.choice("scale", {1.0: None}, 1.0)
    node.choice("is_packed_batching", {0: None}, 0)
    x, half = node[0], node.attribute("rotary_embedding_dim") // 2 or node[2].shape[1]
    count = node.attribute("num_heads") or x.shape[-1] // (2 * half)
    heads = _heads(x, count) if x.rank == 3 else x
    tables = [node[n].slice(1, Span(0, half)) for n in (2, 3)]
    y = _rotated(
        node, heads, tables, _places(node[1], heads.shape[2]), node.attribute("interleaved")
    )
    return y.transpose(0, 2, 1, 3).reshape(*x.shape) if x.rank == 3 else y


def _either(flag: Size, yes: Callable[[], Tensor], no: Callable[[], Tensor]) -> Tensor:
    """The flag is 1 or 0, perhaps by the sizes."""
    if is_symbolic(flag):
        return where(as_tensor(flag, BOOL), yes(), no())
    return yes() if flag else no()


def _appended(past: Tensor | None, new: Tensor, starts: Tensor, length: int) -> Tensor:
    """A cache of `length` places: each sentence's past, then its new rows, then zeros."""
    batch, heads, _, features = new.shape
    cache = constant(0, new.dtype).broadcast_to((batch, heads, length, features))
    if past and past.size != 0:
        padded = past.pad(0, [0] * 4, [0, 0, length - past.shape[2], 0])
        cache = where(iota([length, 1], 0) < starts.along(0, 4), padded, 0)
    *outer, rows = (iota(new.shape[:3], axis) for axis in range(3))
    return scatter(cache, stack([*outer, checked(rows + starts.along(0, 3), length)], -1), new)


@runtime_rule(
    "GroupQueryAttention",
    "query key? value? past_key? past_value? seqlens_k total_sequence_length"
    " cos? sin? position_ids? attention_bias? head_sink?",
    causal=1,
    do_rotary=0,
    kv_num_heads=int,
    local_window_size=-1,
    num_heads=int,
    rotary_interleaved=0,
    scale=0.0,
    smooth_softmax=0,
    softcap=0.0,
)
def _group_query_attention(node: Node) -> tuple[Tensor, ...]:
    node.choice("qk_output", {0: None}, 0)
    counts = [node.attribute(name) for name in ("num_heads", "kv_num_heads", "kv_num_heads")]
    if node.has(1):
        query, key, value = (_heads(node[n], count) for n, count in enumerate(counts))
    else:
        query, key, value = _heads(node[0], sum(counts)).split(1, counts)
    count, [longest] = query.shape[2], node.sizes(6)
    ends = node[5].reshape(-1).astype(INDEX) + 1
    is_prompt = whether_equal(count, longest)  # Its sentences may be padded on the right.
    starts = _either(
        is_prompt, lambda: constant(0, INDEX).broadcast_to(ends.shape), lambda: ends - count
    )
    places = starts.unsqueeze(1) + iota([count], 0)
    pairs = node.attribute("rotary_interleaved")
    if node.attribute("do_rotary"):
        ids = places
        if node.has(9):
            ids = _either(
                is_prompt, lambda: _places(node[9].reshape(-1).at(0, 0), count), lambda: node[9]
            )
        query, key = (_rotated(node, x, [node[7], node[8]], ids, pairs) for x in (query, key))
    if node.has(3) and node.has(4) and not agree(node[3].shape[2], node[4].shape[2]):
        raise CompileError("its past keys and values differ in length")
    length = largest(longest, node[3].shape[2] if node.has(3) else 0)
    key, value = (_appended(node.optional(n), x, starts, length) for n, x in [(3, key), (4, value)])

    scores = _scores(node, query, key)
    if cap := node.attribute("softcap"):
        scores = apply("tanh", scores / cap) * cap
    if node.has(10):
        scores += node[10].widened().pad(0, [0] * 4, [0, 0, 0, length - node[10].shape[3]])
    keys, own = iota([length], 0), places.reshape(-1, 1, count, 1)
    is_seen = keys < ends.along(0, 4)
    if node.attribute("causal"):
        is_seen &= keys <= own
    if (window := node.attribute("local_window_size")) == 0:
        raise CompileError("its window is empty")
    if window > 0:  # A padded place, whose result is unspecified, takes the last real one's.
        is_seen &= keys > apply("minimum", own, ends.along(0, 4) - 1) - window
    sink = constant(0, scores.dtype) if node.attribute("smooth_softmax") == 1 else None
    sink = node[11].widened().along(0, 3) if node.has(11) else sink
    return _mixed(where(is_seen, scores, -np.inf), value, sink), key, value
