"""The layout suite as PyTorch functions. A result may be a view, which its caller makes dense."""

import torch
from torch import Tensor
from torch.nn import functional


def rotate_half(x: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return torch.cat([-high, low], -1)


def conv(x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    """NHWC and HWIO, to NHWC."""
    y = functional.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), bias, padding="same")
    return y.permute(0, 2, 3, 1)


def mixed_layout_add(a: Tensor, b: Tensor) -> Tensor:
    return a + b.permute(2, 3, 0, 1)


def three_directions(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return a + b.permute(0, 2, 1) + c.permute(2, 1, 0)


def two_consumers(x: Tensor) -> tuple[Tensor, ...]:
    return x.exp(), x.T * 2


def image_preprocess(x: Tensor) -> Tensor:
    # A tensor made from a list is copied from the host, which a CUDA graph cannot record.
    channel = torch.arange(3, device=x.device)
    mean, std = (
        torch.where(channel == 0, red, torch.where(channel == 1, green, blue))
        for red, green, blue in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    )
    return ((x.float() / 255 - mean) / std).half().permute(0, 3, 1, 2)


def planar_to_packed(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1)


def pixel_shuffle(x: Tensor) -> Tensor:
    return functional.pixel_shuffle(x, 2)


def odd_transpose(x: Tensor) -> Tensor:
    return x.T


byte_transpose = odd_transpose


def concat_producers(*xs: Tensor) -> Tensor:
    return torch.cat([x + x for x in xs], 1)


def concat_64(*xs: Tensor) -> Tensor:
    return torch.cat([x.tanh() for x in xs], 1)


def concat_transposed(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return torch.cat([a.T, b.T, c], 1)


def interleave(r: Tensor, g: Tensor, b: Tensor) -> Tensor:
    return torch.stack([r * 2, g + 1, -b], -1)


def detector_heads(*maps: Tensor) -> Tensor:
    return torch.cat([m.permute(0, 2, 3, 1).reshape(32, -1, 91) for m in maps], 1).sigmoid()


def channel_shuffle(a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
    joined = torch.cat([a, b], 1).view(128, 2, 116, 28, 28)
    return tuple(joined.transpose(1, 2).reshape(128, 232, 28, 28).chunk(2, 1))


def rope_heads(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return (x * cos[:, None] + rotate_half(x) * sin[:, None]).transpose(1, 2)


def groupnorm_silu(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    y = functional.group_norm(x.permute(0, 3, 1, 2).float(), 32, scale.float(), bias.float())
    return functional.silu(y).half()


def transpose_softmax(x: Tensor) -> Tensor:
    return x.T.softmax(-1)


def swin_windows(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    y = functional.layer_norm(x.float(), [96], scale.float(), bias.float()).half()
    return y.roll((-3, -3), (1, 2)).view(64, 8, 7, 8, 7, 96).transpose(2, 3).reshape(4096, 49, 96)


def cast_transpose_amax(x: Tensor) -> tuple[Tensor, ...]:
    return x.bfloat16(), x.bfloat16().T, x.abs().max()


def fire_module(x: Tensor, squeeze: Tensor, *expands: Tensor) -> Tensor:
    narrow = conv(x, squeeze).relu()
    return torch.cat([conv(narrow, *expands[at : at + 2]).relu() for at in (0, 2)], 3)


def mlp_chain(x: Tensor, *weights: Tensor) -> Tensor:
    for w in weights:
        x = (x @ w).relu()
    return x


def int4_product(x: Tensor, packed: Tensor, scales: Tensor) -> Tensor:
    # Each half is cast alone, since the ONNX exporter gives a shift's result another type.
    weights = torch.stack([(packed & 15).half(), (packed >> 4).half()], -1).view(4096, 32, 128) - 8
    return x @ (weights * scales[..., None]).view(4096, 4096).T


def bottleneck(x: Tensor, w1: Tensor, w2: Tensor, w3: Tensor) -> Tensor:
    return (mlp_chain(x, w1, w2) @ w3 + x).relu()


def llama_attention(x: Tensor, scale: Tensor, *rest: Tensor) -> Tensor:
    *projections, wo, cos, sin = rest
    h = functional.rms_norm(x, [2048], scale, 1e-5)
    q, k, v = ((h @ w).view(1, 128, -1, 64).transpose(1, 2) for w in projections)
    q, k = (t * cos + rotate_half(t) * sin for t in (q, k))
    mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    return x + mixed.transpose(1, 2).reshape(128, 2048) @ wo
