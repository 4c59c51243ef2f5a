"""Quantization, which ONNX spells out on plain integers."""

import numpy as np

from .....errors import CompileError
from ..node import Node, rule
from ..tensor import DType, Tensor, apply, clip, is_float, limits
from .elementwise import cast
from .indexing import select
from .products import matmul
from .windows import convolve, with_bias

_SUMS = np.dtype(np.int32)


def _spread(node: Node, position: int) -> Tensor:
    """A scale or a zero point, which is for the tensor, for each slice along an axis, or block."""
    x, parameter = node[0], node[position]
    axis, block = node.attribute("axis", 1), node.attribute("block_size")
    if block:
        return select(parameter, x.axis(axis), np.arange(x.shape[axis]) // block)
    return parameter.reshape() if parameter.size == 1 else parameter.along(x.axis(axis), x.rank)


def _quantize(x: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    rounded = apply("round_nearest_even", x.widened())
    shifted = rounded + zero.astype(rounded.dtype) if zero else rounded
    return clip(shifted, *limits(dtype)).astype(dtype)


@rule("QuantizeLinear")
def _quantize_linear(node: Node) -> Tensor:
    scale, zero = _spread(node, 1), _spread(node, 2) if node.has(2) else None
    dtype = node.dtype("output_dtype", zero.dtype if zero else np.uint8)
    precision = node.dtype("precision", scale.dtype if scale.is_float else np.float32)
    saturate = node.attribute("saturate", True)
    x = (node[0].astype(precision).widened() / scale.astype(precision).widened()).astype(precision)
    if not is_float(dtype):
        return _quantize(x, zero, dtype)
    return cast(x + zero.astype(precision) if zero else x, dtype, saturate)


@rule("DequantizeLinear")
def _dequantize_linear(node: Node) -> Tensor:
    x, scale = node[0].astype(np.float32), _spread(node, 1)
    if node.has(2):
        x -= _spread(node, 2).astype(np.float32)
    return (x * scale.astype(np.float32)).astype(node.dtype("output_dtype", scale.dtype))


def _centred(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    return x.astype(_SUMS) - _along(zero, x, axis).astype(_SUMS) if zero else x.astype(_SUMS)


def _along(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    if parameter.size == 1:
        return parameter.reshape()
    return parameter.along(x.axis(axis), x.rank) if parameter.rank == 1 else parameter


@rule("MatMulInteger")
def _matmul_integer(node: Node) -> Tensor:
    return matmul(_centred(node[0], node.optional(2), -2), _centred(node[1], node.optional(3), -1))


@rule("ConvInteger")
def _conv_integer(node: Node) -> Tensor:
    x, weights = _centred(node[0], node.optional(2), 1), _centred(node[1], node.optional(3), 0)
    return convolve(node, x, weights, _SUMS)


def _requantize(node: Node, sums: Tensor, rows: int, columns: int) -> Tensor:
    a, b, y = (node[position].astype(np.float32) for position in (1, 4, 6))
    scale = _along(a, sums, rows) * _along(b, sums, columns) / _along(y, sums, rows)
    if node[7].is_float:
        raise CompileError("only integers are supported")
    return _quantize(sums.astype(np.float32) * scale, _along(node[7], sums, rows), node[7].dtype)


@rule("QLinearMatMul")
def _qlinear_matmul(node: Node) -> Tensor:
    sums = matmul(_centred(node[0], node[2], -2), _centred(node[3], node[5], -1))
    return _requantize(node, sums, -2, -1)


@rule("QLinearConv")
def _qlinear_conv(node: Node) -> Tensor:
    sums = convolve(node, _centred(node[0], node[2], 1), _centred(node[3], node[5], 0), _SUMS)
    return _requantize(node, with_bias(sums, node.optional(8)), 1, 1)
