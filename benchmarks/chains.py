"""Chains of f32 products, as users of NumPy, oneDNN and ONNX Runtime would write them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .peers.onnx_runtime import open_session
from .workloads import WORKLOADS


@dataclass(frozen=True)
class Chain:
    source: str
    shapes: Sequence[tuple[int, ...]]
    weights: Sequence[int]
    """The positions of the arguments that may be constants."""
    flops: int
    """Of its products."""
    in_numpy: Callable[..., Any]
    in_torch: Callable[..., Any] | None
    """It gets each matrix of weights as a function that multiplies by it, from the right."""
    onnx_nodes: str
    """They take the arguments as a0, a1 and so on, and give y."""

    def in_onednn(self, arrays: Sequence[Any], threads: int) -> Callable[[], Any]:
        """With the weights packed once."""
        import torch

        from .peers.onednn import linear

        operands = [
            linear(x, threads, len(arrays[0]))
            if position in self.weights and x.ndim == 2
            else torch.from_numpy(x)
            for position, x in enumerate(arrays)
        ]
        assert self.in_torch
        return partial(self.in_torch, *operands)

    def in_onnx_runtime(self, arrays: Sequence[Any], threads: int) -> Callable[[], Any]:
        """With the weights as initializers, which it packs once."""
        import onnx

        feed = {f"a{n}": array for n, array in enumerate(arrays) if n not in self.weights}
        inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in feed.items())
        header = '<ir_version: 9, opset_import: ["" : 20]>'
        graph = f"chain ({inputs}) => (float{list(arrays[0].shape)} y) {{ {self.onnx_nodes} }}"
        model = onnx.parser.parse_model(f"{header} {graph}")
        for position in self.weights:
            weight = onnx.numpy_helper.from_array(arrays[position], f"a{position}")
            model.graph.initializer.append(weight)
        session = open_session(model.SerializeToString(), threads)
        return lambda: session.run(None, feed)[0]


def _resized(workload: str, extents: Mapping[int, int]) -> str:
    text, pattern = WORKLOADS[workload].path.read_text(), "|".join(map(str, extents))
    return re.sub(rf"(?<!\d)({pattern})(?!\d)", lambda old: str(extents[int(old[0])]), text)


def _bottleneck(pixels: int, width: int) -> Chain:
    def in_numpy(x: Any, w1: Any, w2: Any, w3: Any) -> Any:
        return np.maximum(np.maximum(np.maximum(x @ w1, 0) @ w2, 0) @ w3 + x, 0)

    def in_torch(x: Any, w1: Any, w2: Any, w3: Any) -> Any:
        return w3(w2(w1(x, "relu"), "relu")).add_(x).relu_()

    nodes = """p = MatMul(a0, a1)  h = Relu(p)  q = MatMul(h, a2)  g = Relu(q)
        r = MatMul(g, a3)  s = Add(r, a0)  y = Relu(s)"""
    shapes = (pixels, 4 * width), (4 * width, width), (width, width), (width, 4 * width)
    flops = 2 * pixels * sum(rows * columns for rows, columns in shapes[1:])
    source = _resized("bottleneck", {3136: pixels, 256: 4 * width, 64: width})
    return Chain(source, shapes, (1, 2, 3), flops, in_numpy, in_torch, nodes)


def _planes(pixels: int, channels: int) -> Chain:
    """Three 1x1 convolutions with channels first. A library packs the activations of each."""

    def in_numpy(x: Any, w1: Any, w2: Any, w3: Any) -> Any:
        return w3 @ np.maximum(w2 @ np.maximum(w1 @ x, 0), 0)

    data, weights = f"tensor<{channels}x{pixels}xf32>", f"tensor<{channels}x{channels}xf32>"
    types = f"({weights}, {data}) -> {data}"
    arguments = f"%x: {data}, %u: {weights}, %v: {weights}, %w: {weights}"
    source = f"""func.func @main({arguments}) -> {data} {{
      %zero = stablehlo.constant dense<0.0> : {data}
      %0 = stablehlo.dot %u, %x : {types}
      %1 = stablehlo.maximum %0, %zero : {data}
      %2 = stablehlo.dot %v, %1 : {types}
      %3 = stablehlo.maximum %2, %zero : {data}
      %4 = stablehlo.dot %w, %3 : {types}
      return %4 : {data} }}"""
    nodes = "p = MatMul(a1, a0)  h = Relu(p)  q = MatMul(a2, h)  g = Relu(q)  y = MatMul(a3, g)"
    shapes = (channels, pixels), *[(channels, channels)] * 3
    return Chain(source, shapes, (1, 2, 3), 6 * pixels * channels**2, in_numpy, None, nodes)


def _attention_in_numpy(x: Any, scale: Any, *weights_and_angles: Any) -> Any:
    (wq, wk, wv, wo, cos, sin), tokens = weights_and_angles, len(x)
    h = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * scale
    q = (h @ wq).reshape(tokens, 8, 4, 64).transpose(1, 2, 0, 3)
    k, v = ((h @ w).reshape(tokens, 8, 1, 64).transpose(1, 2, 0, 3) for w in (wk, wv))
    q, k = (t * cos + np.concatenate([-t[..., 32:], t[..., :32]], -1) * sin for t in (q, k))
    scores = np.where(np.tri(tokens, dtype=bool), q @ k.swapaxes(2, 3) / 8, -np.inf)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    mixed = powers / powers.sum(-1, keepdims=True) @ v
    return x + mixed.transpose(2, 0, 1, 3).reshape(tokens, 2048) @ wo


def _attention_nodes(tokens: int) -> str:
    def heads(name: str, weights: str, group: int) -> str:
        return f"""{name}0 = MatMul(h, {weights})
            {name}_shape = Constant<value_ints = [{tokens}, 8, {group}, 64]>()
            {name}1 = Reshape({name}0, {name}_shape)
            {name} = Transpose<perm = [1, 2, 0, 3]>({name}1)"""

    def rotated(t: str) -> str:
        return f"""{t}_low, {t}_high = Split<axis = -1, num_outputs = 2>({t})  {t}2 = Neg({t}_high)
            {t}3 = Concat<axis = -1>({t}2, {t}_low)  {t}4 = Mul({t}, a6)  {t}5 = Mul({t}3, a7)
            {t}_rotated = Add({t}4, {t}5)"""

    return f"""two = Constant<value_float = 2.0>()  last = Constant<value_ints = [-1]>()
        squares = Pow(a0, two)  mean = ReduceMean(squares, last)
        epsilon = Constant<value_float = 0.00001>()  variance = Add(mean, epsilon)
        norm = Sqrt(variance)  unit = Div(a0, norm)  h = Mul(unit, a1)
        {heads("q", "a2", 4)} {heads("k", "a3", 1)} {heads("v", "a4", 1)}
        {rotated("q")} {rotated("k")}
        keys = Transpose<perm = [0, 1, 3, 2]>(k_rotated)  dots = MatMul(q_rotated, keys)
        eight = Constant<value_float = 8.0>()  scores = Div(dots, eight)
        square = Constant<value_ints = [{tokens}, {tokens}]>()  one = Constant<value_int = 1>()
        lowest = ConstantOfShape<value = float[1] {{-1e30}}>(square)  mask = Trilu(lowest, one)
        causal = Add(scores, mask)  shares = Softmax(causal)  mixed = MatMul(shares, v)
        by_token = Transpose<perm = [2, 0, 1, 3]>(mixed)
        flat = Constant<value_ints = [{tokens}, 2048]>()  joined = Reshape(by_token, flat)
        update = MatMul(joined, a5)  y = Add(a0, update)"""


def _attention_in_torch(x: Any, scale: Any, *weights_and_angles: Any) -> Any:
    import torch

    wq, wk, wv, wo, cos, sin = weights_and_angles
    h = torch.rms_norm(x, scale.shape, scale, 1e-5)
    q, k, v = (w(h).view(1, len(x), -1, 64).transpose(1, 2) for w in (wq, wk, wv))
    q, k = (t * cos + torch.cat([-t[..., 32:], t[..., :32]], -1) * sin for t in (q, k))
    attend = torch.nn.functional.scaled_dot_product_attention
    mixed = attend(q, k, v, is_causal=True, enable_gqa=True)
    return x + wo(mixed.transpose(1, 2).reshape(x.shape))


def attention(tokens: int) -> Chain:
    matrices = [(2048, columns) for columns in (2048, 512, 512, 2048)]
    shapes = (tokens, 2048), (2048,), *matrices, (tokens, 64), (tokens, 64)
    flops = 2 * tokens * (sum(rows * columns for rows, columns in matrices) + 2 * tokens * 2048)
    peers = _attention_in_numpy, _attention_in_torch, _attention_nodes(tokens)
    return Chain(_resized("llama_attention", {128: tokens}), shapes, range(1, 6), flops, *peers)


_PLANES = (256, 64), (128, 32768), (32, 32768), (16, 200000)
RESNET_BLOCKS = (3136, 64), (784, 128), (196, 256), (49, 512)
"""The pixels and the inner channels at each of ResNet-50's resolutions."""
CHAINS = {
    **{f"bottleneck {pixels}": _bottleneck(pixels, width) for pixels, width in RESNET_BLOCKS},
    **{f"llama_attention {tokens}": attention(tokens) for tokens in (16, 128, 512)},
    **{f"planes {n}x{pixels}": _planes(pixels, n) for n, pixels in _PLANES},
}
