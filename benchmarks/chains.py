"""The suite's chains of f32 products, as a user of NumPy or of ONNX Runtime would write them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
    onnx_nodes: str
    """They take the arguments as a0, a1 and so on, and give y."""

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


def _bottleneck() -> Chain:
    def in_numpy(x: Any, w1: Any, w2: Any, w3: Any) -> Any:
        return np.maximum(np.maximum(np.maximum(x @ w1, 0) @ w2, 0) @ w3 + x, 0)

    nodes = """p = MatMul(a0, a1)  h = Relu(p)  q = MatMul(h, a2)  g = Relu(q)
        r = MatMul(g, a3)  s = Add(r, a0)  y = Relu(s)"""
    shapes = (3136, 256), (256, 64), (64, 64), (64, 256)
    flops = 2 * 3136 * sum(rows * columns for rows, columns in shapes[1:])
    source = WORKLOADS["bottleneck"].path.read_text()
    return Chain(source, shapes, (1, 2, 3), flops, in_numpy, nodes)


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


def attention(tokens: int) -> Chain:
    text = WORKLOADS["llama_attention"].path.read_text()
    source = re.sub(r"(?<!\d)128(?!\d)", str(tokens), text)
    matrices = [(2048, columns) for columns in (2048, 512, 512, 2048)]
    shapes = (tokens, 2048), (2048,), *matrices, (tokens, 64), (tokens, 64)
    flops = 2 * tokens * (sum(rows * columns for rows, columns in matrices) + 2 * tokens * 2048)
    return Chain(source, shapes, range(1, 6), flops, _attention_in_numpy, _attention_nodes(tokens))


CHAINS = {"bottleneck": _bottleneck()} | {
    f"llama_attention {tokens}": attention(tokens) for tokens in (16, 128, 512)
}
