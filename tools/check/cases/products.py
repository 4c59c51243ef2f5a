"""Matrix products and convolutions."""

import numpy as np

from ...arrays import Array
from ..case import DTYPES, Case, Shape, integers, normal

_SUMS = {"f16": "f32", "bf16": "f32", "i8": "i32", "ui8": "i32", "f8E4M3FN": "f32"}
_LARGEST = {"f32": 4099, "f64": 1 << 30, "tf32": 2047, "f16": 2047, "bf16": 255, "i8": 127}
_LARGEST["f8E4M3FN"] = 15
"""The left operand takes every bit that it may, so that one which is rounded or cut short shows."""


def product(kind: str, equation: str, extents: dict[str, int], scale: int) -> Case:
    """An einsum over b, m, n and k, of whole numbers. `kind` is an element type, or tf32."""
    element, extents = kind.removeprefix("t"), extents | {"m": extents["m"] * scale}
    left, right, _ = equation.replace("->", ",").split(",")
    most = min(_LARGEST.get(kind, 255), _LARGEST["f64"] if kind == "f64" else 2**23 // extents["k"])
    a = integers([extents[dim] for dim in left], element, 0 if kind == "ui8" else -most, most)
    b = integers([extents[dim] for dim in right], element.removeprefix("u"), -2, 2, seed=1)
    y = np.einsum(equation, a.astype(np.float64), b.astype(np.float64), optimize=True)
    y = np.ascontiguousarray(y, DTYPES[_SUMS.get(element, element)])
    return Case(_dot(left, right), {"a": a, "b": b}, {"y": y}, options=_options(kind))


def linear_layer(kind: str, m: int, n: int, k: int) -> Case:
    """As networks have it, and on data like theirs: a tensor core's power depends on its bits."""
    element = kind.removeprefix("t")
    if kind == "i8":
        a, b = integers((m, k), kind, -127, 127), integers((n, k), kind, -127, 127, seed=1)
    else:
        a, b = normal((m, k), element), normal((n, k), element, seed=1)
    y = a.astype(np.float32) @ b.astype(np.float32).T
    y = y.astype({"i8": DTYPES["i32"], "f8E4M3FN": DTYPES["bf16"]}.get(kind, a.dtype))
    slack = 0 if kind == "i8" else (5e-3 if kind in ("tf32", "f8E4M3FN") else 5e-4) * k**0.5
    return Case(_dot("mk", "nk"), {"a": a, "b": b}, {"y": y}, 1, slack, _options(kind))


def rounding_to_tf32(left: str, scale: int) -> Case:
    """Each result is one element of the left operand, whose dimensions `left` names."""
    a = normal((72 * scale, 64))
    a.view(np.uint32)[...] |= 1  # No ties, which go either way.
    y = (a.view(np.uint32) + 0x1000 & 0xFFFFE000).view(np.float32)
    inputs = {"a": a if left == "mk" else a.T.copy(), "b": np.eye(64, dtype=np.float32)}
    return Case(_dot(left, "nk"), inputs, {"y": y}, options=_options("tf32"))


def _dot(left: str, right: str) -> str:
    def paired(dim: str) -> str:
        return f"[{left.index(dim)}] x [{right.index(dim)}]" if dim in left else "[] x []"

    dims = f"batching_dims = {paired('b')}, contracting_dims = {paired('k')}"
    return f"%y = stablehlo.dot_general %a, %b, {dims} : ($a, $b) -> $y"


def _options(kind: str) -> dict[str, str]:
    return {"precision": "tf32"} if kind == "tf32" else {}


def convolution(
    element: str, order: str, image: Shape, weights: Shape, stride: int, scale: int
) -> Case:
    """Padded by 1. `order` is the image's in memory, such as "b01f"; weights are "01io"."""
    x = integers((scale, *image), element, -30, 30)
    w = integers(weights, element, -2, 2, seed=1)
    groups = x.shape[3] // w.shape[2]
    y = _convolved(x, w, stride, groups).astype(DTYPES[_SUMS.get(element, element)])
    x, y = (np.ascontiguousarray(each.transpose([*map("b01f".index, order)])) for each in (x, y))
    dims = f"[{', '.join(order)}]"
    body = f"""
        %y = stablehlo.convolution(%x, %w) dim_numbers = {dims}x[0, 1, i, o]->{dims},
          window = {{stride = [{stride}, {stride}], pad = [[1, 1], [1, 1]]}}
          {{batch_group_count = 1 : i64, feature_group_count = {groups} : i64}} : ($x, $w) -> $y"""
    return Case(body, {"x": x, "w": w}, {"y": y})


def _convolved(x: Array, w: Array, stride: int, groups: int) -> Array:
    padded = np.pad(x.astype(np.float64), ((0, 0), (1, 1), (1, 1), (0, 0)))
    grouped = padded.reshape(*padded.shape[:3], groups, -1)
    windows = np.lib.stride_tricks.sliding_window_view(grouped, w.shape[:2], (1, 2))
    filters = w.astype(np.float64).reshape(*w.shape[:3], groups, -1)
    y: Array = np.einsum(
        "bhwgirs,rsigo->bhwgo", windows[:, ::stride, ::stride], filters, optimize=True
    )
    return y.reshape(*y.shape[:3], -1)
