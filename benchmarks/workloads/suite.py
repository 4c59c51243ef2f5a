"""The layout suite as JAX functions. Every argument and result is row-major.

`JAX_PLATFORMS=cpu python -m ongrain.benchmarks.workloads.suite` rewrites the StableHLO files.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from . import WORKLOADS

f32, f16, bf16, u8, i8 = jnp.float32, jnp.float16, jnp.bfloat16, jnp.uint8, jnp.int8

FUNCTIONS = {}
"""For each workload's name, its function and its arguments' types."""


def workload(*specs):
    def register(function):
        arguments = [jax.ShapeDtypeStruct(shape, dtype) for dtype, *shape in specs]
        FUNCTIONS[function.__name__] = jax.jit(function), arguments
        return function

    return register


def relu(x):
    return jnp.maximum(x, 0)


def standardize(x, axes):
    centered = x - x.mean(axes, keepdims=True)
    return centered * lax.rsqrt((centered * centered).mean(axes, keepdims=True) + 1e-5)


def rotate_half(x):
    half = x.shape[-1] // 2
    return jnp.concatenate([-x[..., half:], x[..., :half]], -1)


def conv(x, w):
    numbers = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=numbers)


# Movement: elementwise work whose operands run in different directions.


@workload((f32, 8, 320, 64, 64), (f32, 64, 64, 8, 320))
def mixed_layout_add(a, b):
    """An add of layouts {3,2,1,0} and {1,0,2,3}, as in a Stable Diffusion residual."""
    return a + b.transpose(2, 3, 0, 1)


@workload(*[(f32, 256, 256, 256)] * 3)
def three_directions(a, b, c):
    return a + b.transpose(0, 2, 1) + c.transpose(2, 1, 0)


@workload((f32, 4096, 4096))
def two_consumers(x):
    return jnp.exp(x), x.T * 2


@workload((u8, 128, 224, 224, 3))
def image_preprocess(x):
    mean, std = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    return ((x.astype(f32) / 255 - mean) / std).astype(f16).transpose(0, 3, 1, 2)


@workload((f32, 32, 3, 448, 448))
def planar_to_packed(x):
    return x.transpose(0, 2, 3, 1)


@workload((f16, 8, 256, 128, 128))
def pixel_shuffle(x):
    height, width = x.shape[2:]
    tiles = x.reshape(8, -1, 2, 2, height, width).transpose(0, 1, 4, 2, 5, 3)
    return tiles.reshape(8, -1, 2 * height, 2 * width)


@workload((f32, 3001, 4099))
def odd_transpose(x):
    return x.T


@workload((i8, 8192, 8192))
def byte_transpose(x):
    return x.T


# Concat: joins that must cost nothing.


@workload((f32, 4096, 1024), (f32, 4096, 1539), (f32, 4096, 1021))
def concat_producers(a, b, c):
    return jnp.concatenate([a + a, b + b, c + c], 1)


@workload(*[(f32, 8192, 24)] * 64)
def concat_64(*xs):
    return jnp.concatenate([jnp.tanh(x) for x in xs], 1)


@workload((f32, 2048, 4000), (f32, 520, 4000), (f32, 4000, 504))
def concat_transposed(a, b, c):
    return jnp.concatenate([a.T, b.T, c], 1)


@workload(*[(f32, 4096, 1024)] * 3)
def interleave(r, g, b):
    return jnp.stack([r * 2, g + 1, -b], -1)


@workload(*[(f32, 32, 546, h, w) for h, w in [(20, 10), (10, 10), (5, 5), (3, 3), (3, 3)]])
def detector_heads(*maps):
    """SSD class heads with SpaghettiNet's 1200, 600, 150, 54 and 54 anchors."""
    rows = [m.transpose(0, 2, 3, 1).reshape(m.shape[0], -1, 91) for m in maps]
    return jax.nn.sigmoid(jnp.concatenate(rows, 1))


@workload(*[(f16, 128, 116, 28, 28)] * 2)
def channel_shuffle(a, b):
    batch, half = a.shape[:2]
    joined = jnp.concatenate([a, b], 1).reshape(batch, 2, half, 28, 28)
    mixed = joined.transpose(0, 2, 1, 3, 4).reshape(batch, 2 * half, 28, 28)
    return mixed[:, :half], mixed[:, half:]


@workload((bf16, 4, 2048, 32, 128), (bf16, 2048, 128), (bf16, 2048, 128))
def rope_heads(x, cos, sin):
    turned = x * cos[None, :, None, :] + rotate_half(x) * sin[None, :, None, :]
    return turned.transpose(0, 2, 1, 3)


# Reduction: statistics beside a change of layout.


@workload((f16, 16, 64, 64, 320), (f16, 320), (f16, 320))
def groupnorm_silu(x, scale, bias):
    groups = x.astype(f32).reshape(*x.shape[:3], 32, -1)
    y = standardize(groups, (1, 2, 4)).reshape(x.shape) * scale.astype(f32) + bias.astype(f32)
    return (y * lax.logistic(y)).astype(f16).transpose(0, 3, 1, 2)


@workload((f32, 4096, 4096))
def transpose_softmax(x):
    return jax.nn.softmax(x.T, axis=-1)


@workload((f16, 64, 56, 56, 96), (f16, 96), (f16, 96))
def swin_windows(x, scale, bias):
    y = standardize(x.astype(f32), (3,)) * scale.astype(f32) + bias.astype(f32)
    shifted = jnp.roll(y.astype(f16), (-3, -3), (1, 2))
    windows = shifted.reshape(-1, 8, 7, 8, 7, x.shape[3]).transpose(0, 1, 3, 2, 4, 5)
    return windows.reshape(-1, 49, x.shape[3])


@workload((f32, 4096, 4096))
def cast_transpose_amax(x):
    return x.astype(bf16), x.astype(bf16).T, jnp.abs(x).max()


# Contraction: layout work around matrix products and convolutions.


@workload(
    *[(f32, 8, 55, 55, 96), (f32, 1, 1, 96, 16)],
    *[(f32, 1, 1, 16, 64), (f32, 64), (f32, 3, 3, 16, 64), (f32, 64)],
)
def fire_module(x, squeeze, w1, b1, w3, b3):
    narrow = relu(conv(x, squeeze))
    return jnp.concatenate([relu(conv(narrow, w1) + b1), relu(conv(narrow, w3) + b3)], 3)


@workload((f16, 16384, 256), *[(f16, 256, 256)] * 3)
def mlp_chain(x, w1, w2, w3):
    return relu(relu(relu(x @ w1) @ w2) @ w3)


@workload((f16, 16, 4096), (u8, 4096, 2048), (f16, 4096, 32))
def int4_product(x, packed, scales):
    """Weights of 4 bits, two to a byte, with one scale for each 128."""
    weights = jnp.stack([packed & 15, packed >> 4], -1).reshape(*scales.shape, 128).astype(f16) - 8
    return x @ (weights * scales[..., None]).reshape(-1, x.shape[1]).T


@workload(*[(f32, 3136, 256), (f32, 256, 64), (f32, 64, 64), (f32, 64, 256)])
def bottleneck(x, w1, w2, w3):
    return relu(relu(relu(x @ w1) @ w2) @ w3 + x)


@workload(
    *[(f32, 128, 2048), (f32, 2048), (f32, 2048, 2048), (f32, 2048, 512), (f32, 2048, 512)],
    *[(f32, 2048, 2048), (f32, 128, 64), (f32, 128, 64)],
)
def llama_attention(x, scale, wq, wk, wv, wo, cos, sin):
    """One attention layer with Llama 3.2 1B's sizes, on 128 tokens."""
    h = x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * scale
    q = (h @ wq).reshape(-1, 8, 4, 64).transpose(1, 2, 0, 3)
    k, v = ((h @ w).reshape(-1, 8, 64).transpose(1, 0, 2) for w in (wk, wv))
    q, k = (t * cos + rotate_half(t) * sin for t in (q, k))
    scores = jnp.einsum("hgqd,hkd->hgqk", q, k) / 8
    causal = jnp.where(jnp.tri(x.shape[0], dtype=bool), scores, -jnp.inf)
    mixed = jnp.einsum("hgqk,hkd->qhgd", jax.nn.softmax(causal), v)
    return x + mixed.reshape(-1, 2048) @ wo


if __name__ == "__main__":
    for name, (function, arguments) in FUNCTIONS.items():
        WORKLOADS[name].path.write_text(function.lower(*arguments).as_text(debug_info=False))
