"""What ONNX Runtime's quantizers write: its QOperator form, and tables in blocks.

An operand of a QLinear op is three inputs: its codes, its scale and its zero point.
"""

from collections.abc import Sequence

import numpy as np

from .....errors import CompileError
from ..node import Node
from ..schemas import runtime_rule
from ..tensor import Tensor, agree, concatenate, constant, where
from .indexing import checked, select, take
from .runtime_layers import total, unpacked

_UNARY = "x x_scale x_zero? y_scale y_zero?"
_BINARY = "a a_scale a_zero? b b_scale b_zero? y_scale y_zero?"
_WINDOW = {
    **dict.fromkeys(("kernel_shape", "pads", "strides"), list[int]),
    **{"auto_pad": "NOTSET", "ceil_mode": 0, "count_include_pad": 0},
}


def _operand(node: Node, first: int) -> Tensor:
    parameters = node[first + 1], node.optional(first + 2)
    return node.standard("DequantizeLinear", node[first], *parameters)[0]


def _result(node: Node, y: Tensor, scale: int, like: int = 0) -> Tensor:
    zero = node.optional(scale + 1) or constant(0, node[like].dtype)
    return node.standard("QuantizeLinear", y, node[scale], zero)[0]


@runtime_rule("QLinearAdd", _BINARY)
def _add(node: Node) -> Tensor:
    return _result(node, _operand(node, 0) + _operand(node, 3), 6)


@runtime_rule("QLinearMul", _BINARY)
def _multiply(node: Node) -> Tensor:
    return _result(node, _operand(node, 0) * _operand(node, 3), 6)


@runtime_rule("QLinearWhere", f"condition {_BINARY}")
def _where(node: Node) -> Tensor:
    return _result(node, where(node[0], _operand(node, 1), _operand(node, 4)), 7, like=1)


@runtime_rule("QLinearSigmoid", _UNARY)
def _sigmoid(node: Node) -> Tensor:
    return _result(node, node.standard("Sigmoid", _operand(node, 0))[0], 3)


@runtime_rule("QLinearLeakyRelu", _UNARY, alpha=0.01)
def _leaky_relu(node: Node) -> Tensor:
    [y] = node.standard("LeakyRelu", _operand(node, 0), **node.attributes("alpha"))
    return _result(node, y, 3)


@runtime_rule("QLinearSoftmax", _UNARY, axis=-1, opset=int)
def _softmax(node: Node) -> Tensor:
    """Before opset 13, a softmax is over its axis and all that follow."""
    x = _operand(node, 0)
    axis = x.axis(node.attribute("axis"))
    rows = x.reshape(*x.shape[:axis], -1) if node.attribute("opset", 13) < 13 else x
    return _result(node, node.standard("Softmax", rows, axis=axis)[0].reshape(*x.shape), 3)


def _pooled(node: Node, op_type: str, *settings: str) -> Tensor:
    channels = -1 if node.attribute("channels_last") else 1
    x = _operand(node, 0).move_axis(channels, 1)
    [y] = node.standard(op_type, x, **node.attributes(*settings))
    return _result(node, y.move_axis(1, channels), 3)


@runtime_rule("QLinearGlobalAveragePool", _UNARY, channels_last=0)
def _global_pool(node: Node) -> Tensor:
    return _pooled(node, "GlobalAveragePool")


@runtime_rule("QLinearAveragePool", _UNARY, "com.microsoft", channels_last=0, **_WINDOW)
def _pool(node: Node) -> Tensor:
    return _pooled(node, "AveragePool", *_WINDOW)


@runtime_rule("QLinearConcat", "y_scale y_zero operands*", axis=int)
def _concat(node: Node) -> Tensor:
    pieces = [_result(node, _operand(node, n), 0) for n in range(2, len(node.values), 3)]
    return concatenate(pieces, node[2].axis(node.attribute("axis")))


@runtime_rule(
    "QGemm", "a a_scale a_zero b b_scale b_zero c? y_scale? y_zero?", alpha=1.0, transA=0, transB=0
)
def _gemm(node: Node) -> Tensor:
    a, b = (
        node[position].transpose(1, 0) if node.attribute(flag) else node[position]
        for position, flag in ((0, "transA"), (3, "transB"))
    )
    sums = total(node.standard("MatMulInteger", a, b, node[2], node[5])[0], node.optional(6))
    scale: Tensor = node[1] * node[4] * node.attribute("alpha")
    if not node.has(7):
        return sums.astype(np.float32) * scale
    y, zero = sums.astype(np.float32) * (scale / node[7]), node.optional(8)
    one = constant(1, np.float32)
    return node.standard("QuantizeLinear", y, one, zero or constant(0, a.dtype))[0]


@runtime_rule(
    "GatherBlockQuantized",
    "data indices scales zero_points?",
    gather_axis=0,
    quantize_axis=1,
    block_size=128,
    bits=4,
)
def _gather_blocks(node: Node) -> Tensor:
    """Only what is gathered is dequantized. Bytes hold several codes along the last axis."""
    data, scales, block = node[0], node[2], node.attribute("block_size")
    axis, along = (data.axis(node.attribute(name)) for name in ("gather_axis", "quantize_axis"))
    is_packed = data.dtype == np.uint8
    bits = node.choice("bits", {2: 2, 4: 4, 8: 8} if is_packed else {4: 4})
    shape = [*data.shape[:-1], data.shape[-1] * (8 // bits if is_packed else 1)]
    _check_blocks(shape, scales, along, block)
    indices = checked(node[1].reshape(-1), shape[axis])

    def gathered(position: int, extent: int, step: int) -> Tensor:
        table, excess = _in_bytes(node, position)
        places = indices / step if axis == along else indices
        if table.dtype != np.uint8:
            rows = take(table, axis, places)
        elif axis == data.rank - 1:
            rows = take(unpacked(table, bits), axis, places)
        else:
            rows = unpacked(take(table, axis, places), bits).slice(data.rank - 1, range(extent))
        return (rows - excess if excess else rows).astype(np.float32)

    def of_each_code(position: int) -> Tensor:
        rows = gathered(position, scales.shape[-1], block)
        return rows if axis == along else select(rows, along, np.arange(shape[along]) // block)

    zeros = of_each_code(3) if node.has(3) else 2 ** (bits - 1) * is_packed
    y = (gathered(0, shape[-1], 1) - zeros) * of_each_code(2)
    return y.astype(scales.dtype).with_axis(axis, *node[1].shape)


def _in_bytes(node: Node, position: int) -> tuple[Tensor, int]:
    """Constants of a 4-bit type would take a byte each. Also, what this adds to each code."""
    table = node[position]
    if table.dtype.name not in ("int4", "uint4") or not node.is_known(position):
        return table, 0
    excess = 8 * (table.dtype.name == "int4")
    codes = (node.known(position).astype(np.int8) + excess).view(np.uint8)
    codes = np.pad(codes, [(0, 0)] * (table.rank - 1) + [(0, table.shape[-1] % 2)])
    return constant(codes[..., ::2] | codes[..., 1::2] << 4), excess


def _check_blocks(shape: Sequence[int], scales: Tensor, along: int, block: int) -> None:
    if block < 1:
        raise CompileError(f"block_size={block} is not positive")
    wanted = tuple(-(-n // block) if axis == along else n for axis, n in enumerate(shape))
    if scales.rank != len(wanted) or not all(map(agree, scales.shape, wanted)):
        raise CompileError(f"its scales have shape {scales.shape}, and not {wanted}")
