"""The workloads in NumPy, each beside the error that it is allowed."""

import numpy as np

f16, f32, f64 = np.float16, np.float32, np.float64

REFERENCES = {}
"""By name: the function, and for each result None if its bits are fixed, or else (rtol, atol)."""

F32, F16 = (1e-6, 0), (2**-10, 1e-5)
F32_SUM = 1e-5, 1e-5
BF16_SUM = 2**-7, 2**-5
"""Either product may be rounded to bf16 or not, and they reach 16."""


def within(*tolerances):
    def register(function):
        REFERENCES[function.__name__] = function, tolerances
        return function

    return register


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def standardized(x, axes):
    x = x.astype(f64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


@within(None)
def mixed_layout_add(a, b):
    return [a + np.einsum("hwnc->nchw", b)]


@within(None)
def three_directions(a, b, c):
    return [a + b.swapaxes(1, 2) + c.T]


@within(F32, None)
def two_consumers(x):
    return np.exp(x.astype(f64)), 2 * x.T


@within(F16)
def image_preprocess(x):
    mean, deviation = f32([0.485, 0.456, 0.406]), f32([0.229, 0.224, 0.225])
    return [np.moveaxis((x / f32(255) - mean) / deviation, 3, 1)]


@within(None)
def planar_to_packed(x):
    return [np.moveaxis(x, 1, 3)]


@within(None)
def pixel_shuffle(x):
    y = np.empty((8, x.shape[1] // 4, 2 * x.shape[2], 256), x.dtype)
    for row, column in np.ndindex(2, 2):
        y[:, :, row::2, column::2] = x[:, 2 * row + column :: 4]
    return [y]


@within(None)
def odd_transpose(x):
    return [x.T]


@within(None)
def byte_transpose(x):
    return [x.T]


@within(None)
def concat_producers(*pieces):
    return [2 * np.hstack(pieces)]


@within(F32)
def concat_64(*pieces):
    return [np.tanh(np.hstack(pieces).astype(f64))]


@within(None)
def concat_transposed(a, b, c):
    return [np.hstack([a.T, b.T, c])]


@within(None)
def interleave(r, g, b):
    return [np.dstack([2 * r, g + 1, -b])]


@within(F32)
def detector_heads(*maps):
    rows = [np.moveaxis(m, 1, 3).reshape(len(m), -1, 91) for m in maps]
    return [sigmoid(np.hstack(rows, dtype=f64))]


@within(None, None)
def channel_shuffle(a, b):
    mixed = np.empty((len(a), 2 * a.shape[1], 28, 28), a.dtype)
    mixed[:, 0::2], mixed[:, 1::2] = a, b
    return np.split(mixed, 2, axis=1)


@within(BF16_SUM)
def rope_heads(x, cos, sin):
    heads, half = x.astype(f32).swapaxes(1, 2), x.shape[3] // 2
    turned = np.roll(heads, half, axis=3) * np.repeat(f32([-1, 1]), half)
    return [heads * cos.astype(f32) + turned * sin.astype(f32)]


@within(F16)
def groupnorm_silu(x, scale, bias):
    y = (
        standardized(x.reshape(16, -1, 32, x.shape[3] // 32), (1, 3)).reshape(x.shape) * scale
        + bias
    )
    return [np.moveaxis(y * sigmoid(y), 3, 1)]


@within((1e-5, 0))
def transpose_softmax(x):
    powers = np.exp(x.astype(f64))
    return [(powers / powers.sum(0)).T]


@within(F16)
def swin_windows(x, scale, bias):
    y = np.roll(standardized(x, 3) * scale + bias, (-3, -3), (1, 2))
    corners = [(7 * row, 7 * column) for row, column in np.ndindex(8, 8)]
    windows = np.stack([y[:, top : top + 7, left : left + 7] for top, left in corners], 1)
    return [windows.reshape(-1, 49, x.shape[3])]


@within(None, None, None)
def cast_transpose_amax(x):
    narrow = x.astype("bfloat16")
    return narrow, narrow.T, np.asarray(np.abs(x).max())


def relu(x):
    return np.maximum(x, 0)


def same_conv(x, w):
    (rows, columns, *_), (_, height, width, _) = w.shape, x.shape
    padded = np.pad(x.astype(f64), [(0, 0), (rows // 2,) * 2, (columns // 2,) * 2, (0, 0)])
    taps = np.ndindex(rows, columns)
    return sum(padded[:, i : i + height, j : j + width] @ w[i, j] for i, j in taps)


@within(F32_SUM)
def fire_module(x, squeeze, w1, b1, w3, b3):
    narrow = relu(same_conv(x, squeeze))
    return [relu(np.concatenate([same_conv(narrow, w1) + b1, same_conv(narrow, w3) + b3], 3))]


@within((2**-9, 2**-8))
def mlp_chain(x, *weights):
    for w in weights:
        x = relu(x.astype(f32) @ w.astype(f32)).astype(f16)
    return [x.astype(f32)]


@within((2**-10, 2**-10))
def int4_product(x, packed, scales):
    nibbles = np.stack([packed & 15, packed >> 4], -1).reshape(*scales.shape, 128).astype(f16) - 8
    return [x.astype(f64) @ (nibbles * scales[..., None]).reshape(len(packed), -1).T.astype(f64)]


@within(F32_SUM)
def bottleneck(x, w1, w2, w3):
    return [relu(relu(relu(x.astype(f64) @ w1) @ w2) @ w3 + x)]


@within((1e-4, 1e-4))
def llama_attention(x, scale, wq, wk, wv, wo, cos, sin):
    def rotated(t):
        return t * cos + np.concatenate([-t[..., 32:], t[..., :32]], -1) * sin

    x = x.astype(f64)
    h = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * scale
    q = rotated((h @ wq).reshape(-1, 8, 4, 64).transpose(1, 2, 0, 3))
    k, v = ((h @ w).reshape(-1, 8, 1, 64).transpose(1, 2, 0, 3) for w in (wk, wv))
    scores = np.where(np.tri(len(x), dtype=bool), q @ rotated(k).swapaxes(2, 3) / 8, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    mixed = weights / weights.sum(-1, keepdims=True) @ v
    return [x + mixed.transpose(2, 0, 1, 3).reshape(-1, 2048) @ wo]
