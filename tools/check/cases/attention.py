"""Attention, which is one kernel."""

import numpy as np

from ...arrays import Array
from ..case import Case, normal, tensor

_SLACK = {"f16": 4e-3, "bf16": 3e-2}
"""The weights are rounded to the type, and the values are about 1."""


def attention(element: str, extents: tuple[int, int, int, int], mask: str, scale: int) -> Case:
    """Of so many heads, queries, keys and channels. `mask` is "causal", "given" or "none"."""
    heads, queries, keys, width = extents[0] * scale, *extents[1:]
    lengths = {"q": queries, "k": keys, "v": keys}
    inputs = {x: normal((heads, lengths[x], width), element, n) for n, x in enumerate(lengths)}
    allowed = np.tri(queries, keys, keys - queries, np.bool_) | (mask == "none")
    y = np.stack([_attended(q, k, v, allowed) for q, k, v in zip(*inputs.values(), strict=True)])
    given = {"mask": allowed} if mask == "given" else {}
    body = attention_body(element, (heads, queries, keys, width), mask)
    return Case(body, inputs | given, {"y": y}, 1, _SLACK[element])


def attention_body(element: str, extents: tuple[int, int, int, int], mask: str) -> str:
    """From %q, %k, %v and perhaps %mask, to %y."""
    heads, queries, keys, width = extents
    shape = heads, queries, keys
    scores, places, flags = (tensor(shape, each) for each in ("f32", "i32", "i1"))
    rows, weights = tensor(shape[:2], "f32"), tensor(shape, element)
    masks = {
        "none": f"%allowed = stablehlo.constant dense<true> : {flags}",
        "given": f"%allowed = stablehlo.broadcast_in_dim %mask, dims = [1, 2] : ($mask) -> {flags}",
        "causal": f"""
            %query = stablehlo.iota dim = 1 : {places}
            %key = stablehlo.iota dim = 2 : {places}
            %past = stablehlo.constant dense<{keys - queries}> : {places}
            %last = stablehlo.add %query, %past : {places}
            %allowed = stablehlo.compare LE, %key, %last : ({places}, {places}) -> {flags}""",
    }
    return f"""
        %dots = stablehlo.dot_general %q, %k, batching_dims = [0] x [0],
          contracting_dims = [2] x [2] : ($q, $k) -> {scores}
        %factor = stablehlo.constant dense<{width**-0.5:.9e}> : {scores}
        %scaled = stablehlo.multiply %dots, %factor : {scores}
        {masks[mask].strip()}
        %never = stablehlo.constant dense<0xFF800000> : {scores}
        %scores = stablehlo.select %allowed, %scaled, %never : {flags}, {scores}
        %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
        %peak = stablehlo.reduce(%scores init: %least) applies stablehlo.maximum
          across dimensions = [2] : ({scores}, tensor<f32>) -> {rows}
        %peaks = stablehlo.broadcast_in_dim %peak, dims = [0, 1] : ({rows}) -> {scores}
        %lowered = stablehlo.subtract %scores, %peaks : {scores}
        %powers = stablehlo.exponential %lowered : {scores}
        %zero = stablehlo.constant dense<0.0> : tensor<f32>
        %sum = stablehlo.reduce(%powers init: %zero) applies stablehlo.add
          across dimensions = [2] : ({scores}, tensor<f32>) -> {rows}
        %sums = stablehlo.broadcast_in_dim %sum, dims = [0, 1] : ({rows}) -> {scores}
        %shares = stablehlo.divide %powers, %sums : {scores}
        %weights = stablehlo.convert %shares : ({scores}) -> {weights}
        %y = stablehlo.dot_general %weights, %v, batching_dims = [0] x [0],
          contracting_dims = [2] x [1] : ({weights}, $v) -> $y"""


def _attended(q: Array, k: Array, v: Array, allowed: Array) -> Array:
    scores = q.astype(np.float32) @ k.astype(np.float32).T * q.shape[1] ** -0.5
    powers = np.exp(scores - scores.max(1, keepdims=True)) * allowed
    y: Array = (powers / powers.sum(1, keepdims=True) @ v.astype(np.float32)).astype(q.dtype)
    return y
