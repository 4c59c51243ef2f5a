"""What ONNX Runtime's optimizer and quantizer fuse, taken apart again into the standard's ops."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .....dialects.algebra.size import is_symbolic
from ..node import Node, Result
from ..schemas import runtime_rule
from ..tensor import Tensor, apply, chain, constant, iota, where
from .indexing import checked, take
from .products import matmul

_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}
"""With their parameters."""
_INT8_ACCURACY = 4


def total(*terms: Tensor | None) -> Tensor:
    """Of those that are there."""
    return chain("add", filter(None, terms))


@runtime_rule("Gelu", "x")
@runtime_rule("BiasGelu", "x bias")
@runtime_rule("FastGelu", "x bias?")
def _gelu(node: Node) -> Tensor:
    form = "tanh" if node.proto.op_type == "FastGelu" else "none"
    return node.standard("Gelu", total(*node.inputs), approximate=form)[0]


@runtime_rule("QuickGelu", "x", alpha=1.702)
def _quick_gelu(node: Node) -> Tensor:
    return node[0] * apply("logistic", node[0] * node.attribute("alpha"))


@runtime_rule("SimplifiedLayerNormalization", "x scale", "", axis=-1, epsilon=1e-5, stash_type=1)
def _rms_norm(node: Node) -> tuple[Tensor, Tensor]:
    node.ignore("stash_type")
    x = node[0].widened()
    axes = range(x.axis(node.attribute("axis")), x.rank)
    factor = apply("rsqrt", (x * x).mean(axes) + node.attribute("epsilon"))
    return (x * factor * node[1].astype(x.dtype)).astype(node[1].dtype), factor


@runtime_rule("SkipLayerNormalization", "x skip gamma beta? bias?", epsilon=1e-12)
def _skip_norm(node: Node) -> tuple[Tensor, ...]:
    x, epsilon = total(node[0], node.optional(4), node[1]), node.attribute("epsilon")
    affine = node[2], node.optional(3)
    return *node.standard("LayerNormalization", x, *affine, outputs=3, epsilon=epsilon), x


@runtime_rule("SkipSimplifiedLayerNormalization", "x skip gamma bias?", epsilon=1e-12)
def _skip_rms_norm(node: Node) -> tuple[Tensor, ...]:
    x, epsilon = total(node[0], node.optional(3), node[1]), node.attribute("epsilon")
    y, factor = node.standard(
        "SimplifiedLayerNormalization", x, node[2], outputs=2, epsilon=epsilon
    )
    return y, constant(0, factor.dtype).broadcast_to(factor.shape), factor, x


@runtime_rule(
    "EmbedLayerNormalization",
    "ids segment_ids? words positions segments? gamma beta mask? position_ids?",
    epsilon=1e-12,
    mask_index_type=1,
)
def _embeddings(node: Node) -> tuple[Tensor, ...]:
    """Its second result is the length of each sentence."""
    node.ignore("mask_index_type")
    ids, epsilon = node[0], node.attribute("epsilon")
    length = ids.shape[1]
    first = iota([length], 0) if is_symbolic(length) else np.arange(length)
    places = node.value(8) if node.has(8) else first
    lookups = [(node[2], ids), (node[3], places), *([(node[4], node[1])] if node.has(1) else [])]
    x = total(*(node.standard("Gather", *lookup)[0] for lookup in lookups))
    [y] = node.standard("LayerNormalization", x, node[5], node[6], epsilon=epsilon)
    mask = node.optional(7) or constant(0, np.int32).broadcast_to(ids.shape)
    return y, mask.equals(1).astype(np.int32).sum([1]).reshape(-1), x


@runtime_rule("FusedMatMul", "a b", alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0)
def _fused_matmul(node: Node) -> Tensor:
    def factor(x: Tensor, side: str) -> Tensor:
        moves, swaps = node.attribute(f"transBatch{side}"), node.attribute(f"trans{side}")
        x = x.move_axis(0, -2) if moves else x
        return x.move_axis(-1, -2) if swaps and x.rank > 1 else x

    y, alpha = matmul(factor(node[0], "A"), factor(node[1], "B")), node.attribute("alpha")
    return y if alpha == 1 else y * alpha


def _activated(node: Node, x: Tensor, numbers: Sequence[Any]) -> Tensor:
    name = node.attribute("activation")
    if not name:
        return x
    names = node.choice("activation", _ACTIVATIONS)
    if name == "Clip":
        return node.standard(name, x, *(np.array(bound, x.dtype) for bound in numbers))[0]
    return node.standard(name, x, **dict(zip(names, numbers, strict=False)))[0]


@runtime_rule("FusedGemm", "a b c?", activation=str)
def _fused_gemm(node: Node) -> Tensor:
    settings = node.attributes("alpha", "beta", "transA", "transB")
    alpha, beta, gamma = node.attributes(
        *(f"activation_{n}" for n in ("alpha", "beta", "gamma"))
    ).values()
    [y] = node.standard("Gemm", *node.inputs, **settings)
    return _activated(node, y, [alpha, beta if gamma is None else gamma])


@runtime_rule("FusedConv", "x w bias? z?", activation=str, activation_params=list[float])
def _fused_conv(node: Node) -> Tensor:
    settings = node.attributes("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")
    [y] = node.standard("Conv", node[0], node[1], node.optional(2), **settings)
    return _activated(node, total(y, node.optional(3)), node.attribute("activation_params", ()))


@runtime_rule("QuantizeLinear", "x scale zero?", axis=1)
@runtime_rule("DequantizeLinear", "x scale zero?", axis=1)
def _quantization(node: Node) -> Result:
    return node.standard(node.proto.op_type, *node.inputs, **node.attributes("axis"))[0]


@runtime_rule("MatMulIntegerToFloat", "a b a_scale b_scale a_zero? b_zero? bias?")
def _integer_matmul(node: Node) -> Tensor:
    [sums] = node.standard("MatMulInteger", node[0], node[1], node.optional(4), node.optional(5))
    return total(sums.astype(node[2].dtype) * (node[2] * node[3]), node.optional(6))


@runtime_rule("DynamicQuantizeMatMul", "a b b_scale b_zero? bias?")
def _dynamic_matmul(node: Node) -> Tensor:
    a, scale, zero = node.standard("DynamicQuantizeLinear", node[0], outputs=3)
    [sums] = node.standard("MatMulInteger", a, node[1], zero, node.optional(3))
    return total(sums.astype(scale.dtype) * (scale * node[2]), node.optional(4))


def unpacked(packed: Tensor, bits: int) -> Tensor:
    """The numbers in the bytes along the last axis, from the low bits up."""
    places = iota([8 // bits], 0, np.dtype(np.int32)) * bits
    fields = apply("shift_right_logical", packed.astype(np.int32).unsqueeze(-1), places)
    codes = apply("and", fields, 2**bits - 1)
    return codes.reshape(*packed.shape[:-1], packed.shape[-1] * (8 // bits))


@runtime_rule(
    "MatMulNBits",
    "a b scales zero_points? g_idx? bias?",
    K=int,
    N=int,
    bits=4,
    block_size=int,
    accuracy_level=0,
)
def _block_matmul(node: Node) -> Tensor:
    node.choice("weight_prepacked", {0: None}, 0)
    depth, columns, block = node.attributes("K", "N", "block_size").values()
    bits, scales = node.choice("bits", {2: 2, 4: 4, 8: 8}), node[2].reshape(columns, -1, 1)
    zeros = node.optional(3) or constant(2 ** (bits - 1), scales.dtype)
    if node.has(3):
        zeros = (zeros if zeros.is_float else unpacked(zeros, bits)).reshape(columns, -1)
        zeros = zeros.slice(1, range(scales.shape[1])).unsqueeze(-1).astype(scales.dtype)
    codes = unpacked(node[1], bits).reshape(columns, -1, block).astype(scales.dtype)
    if node.has(4):  # It names the block whose scale each step of K has.
        groups = checked(node[4].slice(0, range(depth)), scales.shape[1])
        codes = codes.reshape(columns, -1, 1).slice(1, range(depth))
        scales, zeros = (take(x, 1, groups) if x.rank else x for x in (scales, zeros))
    weights = ((codes - zeros) * scales).reshape(columns, -1).slice(1, range(depth))
    has_blocks = bits <= 4 and not (depth % block or node.has(4))
    in_bytes = node.attribute("accuracy_level") == _INT8_ACCURACY and has_blocks
    x = _rounded_to_bytes(node[0], block) if in_bytes and node[0].dtype == np.float32 else node[0]
    return total(matmul(x, weights.transpose(1, 0)), node.optional(5))


def _rounded_to_bytes(x: Tensor, block: int) -> Tensor:
    """Each block along the last axis has a scale of its own."""
    blocks = x.with_axis(x.rank - 1, x.shape[-1] // block, block)
    largest = abs(blocks).max([x.rank])
    factor = where(largest > 0, 127 / largest, 0)
    codes = apply("round_nearest_even", blocks * factor).astype(np.int8)
    return (codes.astype(x.dtype) * (largest / 127)).reshape(*x.shape)
