"""Reductions, and the ops that are made of them."""

import numpy as np

from ...arrays import Array
from ..case import Case, integers, normal, tensor


def sums(element: str, shape: tuple[int, int], axis: int, scale: int) -> Case:
    x = integers((shape[0] * scale, shape[1]), element, -9, 9)
    body = f"""
        %zero = stablehlo.constant dense<0.0> : tensor<{element}>
        %y = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [{axis}]
          : ($x, tensor<{element}>) -> $y"""
    return Case(body, {"x": x}, {"y": x.sum(axis, np.float64).astype(x.dtype)})


def argmax(scale: int) -> Case:
    """With many ties, which the first must win."""
    x = integers((21 * scale, 301), "f32", -60, 60)
    places = tensor(x.shape, "i32")
    f32, i32, i1 = "tensor<f32>", "tensor<i32>", "tensor<i1>"
    body = f"""
        %places = stablehlo.iota dim = 1 : {places}
        %least = stablehlo.constant dense<0xFF800000> : {f32}
        %zero = stablehlo.constant dense<0> : {i32}
        %most, %at = stablehlo.reduce(%x init: %least), (%places init: %zero)
          across dimensions = [1] : ($x, {places}, {f32}, {i32}) -> ($most, $at)
          reducer(%a: {f32}, %b: {f32}) (%i: {i32}, %j: {i32}) {{
          %above = stablehlo.compare GT, %a, %b : ({f32}, {f32}) -> {i1}
          %tied = stablehlo.compare EQ, %a, %b : ({f32}, {f32}) -> {i1}
          %first = stablehlo.minimum %i, %j : {i32}
          %better = stablehlo.select %above, %i, %j : {i1}, {i32}
          %place = stablehlo.select %tied, %first, %better : {i1}, {i32}
          %value = stablehlo.maximum %a, %b : {f32}
          stablehlo.return %value, %place : {f32}, {i32}
        }}"""
    return Case(body, {"x": x}, {"most": x.max(1), "at": x.argmax(1).astype(np.int32)})


def softmax(shape: tuple[int, int], scale: int) -> Case:
    x = normal((shape[0] * scale, shape[1]))
    return Case(_softmax_of("%x", len(x)), {"x": x}, {"y": _softmax(x)}, ulps=64)


def masked_softmax(scale: int) -> Case:
    """A row that is all masked is uniform, unless its maximum is rounded otherwise than it is."""
    x = normal((12 * scale, 33))
    mask = np.triu(np.full_like(x, np.finfo(np.float32).min), -1)
    body = f"""
        %masked = stablehlo.add %x, %mask : $x
        %factor = stablehlo.constant dense<0.17677> : $x
        %scores = stablehlo.multiply %masked, %factor : $x
        {_softmax_of("%scores", len(x)).strip()}"""
    y = _softmax((x + mask) * np.float32(0.17677))
    return Case(body, {"x": x, "mask": mask}, {"y": y}, ulps=64)


def _softmax_of(scores: str, rows: int) -> str:
    row = tensor([rows], "f32")
    across = f"across dimensions = [1] : ($x, tensor<f32>) -> {row}"
    return f"""
        %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
        %zero = stablehlo.constant dense<0.0> : tensor<f32>
        %most = stablehlo.reduce({scores} init: %least) applies stablehlo.maximum {across}
        %mosts = stablehlo.broadcast_in_dim %most, dims = [0] : ({row}) -> $x
        %shifted = stablehlo.subtract {scores}, %mosts : $x
        %powers = stablehlo.exponential %shifted : $x
        %total = stablehlo.reduce(%powers init: %zero) applies stablehlo.add {across}
        %totals = stablehlo.broadcast_in_dim %total, dims = [0] : ({row}) -> $x
        %y = stablehlo.divide %powers, %totals : $x"""


def _softmax(x: Array) -> Array:
    powers: Array = np.exp(x - x.max(1, keepdims=True), dtype=np.float64)
    powers /= powers.sum(1, keepdims=True)
    return powers.astype(np.float32)


def pooling(scale: int) -> Case:
    x = integers((scale, 21, 17, 24), "f32", -999, 999)
    body = """
        %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
        %y = "stablehlo.reduce_window"(%x, %least) ({
          ^bb0(%a: tensor<f32>, %b: tensor<f32>):
          %most = stablehlo.maximum %a, %b : tensor<f32>
          stablehlo.return %most : tensor<f32>
        }) {window_dimensions = array<i64: 1, 3, 2, 1>, window_strides = array<i64: 1, 2, 2, 1>}
          : ($x, tensor<f32>) -> $y"""
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 2), (1, 2))
    return Case(body, {"x": x}, {"y": np.ascontiguousarray(windows[:, ::2, ::2].max((4, 5)))})
