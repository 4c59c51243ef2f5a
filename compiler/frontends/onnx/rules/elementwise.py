"""Arithmetic, logic, casts and activations."""

from collections.abc import Callable
from functools import partial

import ml_dtypes
import numpy as np

from .....dialects.support.elements import element_type
from .....errors import CompileError
from .....passes.importing import tensors
from ..node import RULES, Node, rule
from ..tensor import INDEX, DType, Operand, Tensor, apply, built, chain, clip, constant, where

_POWER_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)
_CARRIES = {"down": 0, "nearest": 1 << 51, "up": (1 << 52) - 1}
_CHLO = ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh")
_UNARY_OPS = {
    **{name: name.lower() for name in ("Ceil", "Floor", "Not", "Sqrt", "Tan", "Tanh")},
    **{name: f"chlo.{name.lower()}" for name in _CHLO},
    "BitwiseNot": "not",
    "Cos": "cosine",
    "Erf": "math.erf",  # CHLO's is 3 ULP off near 1, where a GELU needs it most.
    "Exp": "exponential",
    "Expm1": "exponential_minus_one",
    "Log1p": "log_plus_one",
    "Neg": "negate",
    "Round": "round_nearest_even",
    "Sigmoid": "logistic",
    "Sin": "sine",
}


def softplus(x: Tensor) -> Tensor:
    return apply("maximum", x, 0) + apply("log_plus_one", apply("exponential", -abs(x)))


def _power(x: Tensor, y: Tensor) -> Tensor:
    common = x.widened().dtype if x.is_float else np.dtype("f8" if y.is_float else "i8")
    return apply("power", x.astype(common), y.astype(common)).astype(x.dtype)


UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    **{op_type: partial(apply, name) for op_type, name in _UNARY_OPS.items()},
    "Abs": abs,
    "IsNaN": lambda x: x.differs(x),
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: apply("maximum", x, 0),
    "Sign": lambda x: apply("minimum", x, 1) if x.dtype.kind == "u" else apply("sign", x),
    "Softplus": softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
}
ACTIVATIONS: dict[str, Callable[[float, float, Tensor], Tensor]] = {
    "Elu": lambda alpha, _, x: where(x < 0, alpha * apply("exponential_minus_one", x), x),
    "HardSigmoid": lambda alpha, beta, x: clip(alpha * x + beta, 0, 1),
    "LeakyRelu": lambda alpha, _, x: where(x < 0, alpha * x, x),
    "ThresholdedRelu": lambda alpha, _, x: where(x > alpha, x, 0),
}
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    **{name: partial(apply, name.lower()) for name in ("Add", "And", "Or", "Xor")},
    **{f"Bitwise{name}": partial(apply, name.lower()) for name in ("And", "Or", "Xor")},
    "Div": lambda x, y: x / y,
    "Equal": lambda x, y: x.equals(y),
    "Greater": lambda x, y: x > y,
    "GreaterOrEqual": lambda x, y: x >= y,
    "Less": lambda x, y: x < y,
    "LessOrEqual": lambda x, y: x <= y,
    "Mul": lambda x, y: x * y,
    "Sub": lambda x, y: x - y,
}


@rule(*UNARY)
def _unary(node: Node) -> Tensor:
    return UNARY[node.proto.op_type](node[0])


@rule(*ACTIVATIONS)
def _activation(node: Node) -> Tensor:
    return ACTIVATIONS[node.proto.op_type](node.attribute("alpha"), node.attribute("beta"), node[0])


def _operands(node: Node) -> tuple[Tensor, Tensor]:
    """Before opset 7, an attribute could say where the second operand's dimensions start."""
    x, y = node.inputs
    node.ignore("broadcast")
    axis = node.attribute("axis")
    return x, y if axis is None else y.along(x.axis(axis), x.rank)


@rule(*_BINARY)
def _binary(node: Node) -> Tensor:
    return _BINARY[node.proto.op_type](*_operands(node))


RULES["Max"] = lambda node: chain("maximum", node.inputs)
RULES["Min"] = lambda node: chain("minimum", node.inputs)
RULES["Sum"] = lambda node: chain("add", node.inputs)
RULES["Mean"] = lambda node: chain("add", node.inputs) / len(node.inputs)
RULES["Where"] = lambda node: where(*node.inputs)


@rule("BitCast")
def _bit_cast(node: Node) -> Tensor:
    x = node[0].astype(np.uint8) if node[0].dtype == bool else node[0]
    element = element_type(node.dtype("to"))
    if element.width != element_type(x.dtype).width:
        raise CompileError(f"{x.dtype} and {node.dtype('to')} differ in width")
    return built(tensors.bitcast(x.value, element))


@rule("Pow")
def _pow(node: Node) -> Tensor:
    x, y = _operands(node)
    if y.size == 1 and y.rank <= x.rank and node.is_known(1):
        exponent = node.known(1).item()
        if exponent in (1, 2, 3):  # As in a layer norm or a GELU.
            return chain("multiply", [x] * int(exponent))
    return _power(x, y)


@rule("Mod")
def _mod(node: Node) -> Tensor:
    x, y = node.inputs
    rest = apply("remainder", x, y)
    if node.attribute("fmod"):
        return rest
    floored = where(rest.differs(0) & ((rest < 0) ^ (y < 0)), rest + y, rest)
    return where(rest.equals(0), apply("sign", y) * 0, floored) if x.is_float else floored


@rule("BitShift")
def _bit_shift(node: Node) -> Tensor:
    right = "shift_right_logical" if node[0].dtype.kind == "u" else "shift_right_arithmetic"
    return apply(node.choice("direction", {"LEFT": "shift_left", "RIGHT": right}), *node.inputs)


@rule("IsInf")
def _is_inf(node: Node) -> Tensor:
    x = node[0].widened()
    ends = {"detect_positive": np.inf, "detect_negative": -np.inf}
    tests = [x.equals(end) for name, end in ends.items() if node.attribute(name)]
    return chain("or", tests) if tests else constant(False).broadcast_to(x.shape)


@rule("Clip")
def _clip(node: Node) -> Tensor:
    x = node[0]
    for position, name, limit in (1, "min", "maximum"), (2, "max", "minimum"):
        bound: Operand | None = node.optional(position) or node.attribute(name)
        x = x if bound is None else apply(limit, x, bound)
    return x


@rule("PRelu")
def _prelu(node: Node) -> Tensor:
    x, slope = node.inputs
    if node.version < 7 and slope.rank == 1:  # It was one slope for each channel.
        slope = slope.along(1, x.rank)
    return where(x < 0, slope * x, x)


@rule("Selu")
def _selu(node: Node) -> Tensor:
    gamma: float = node.attribute("gamma")
    return gamma * ACTIVATIONS["Elu"](node.attribute("alpha"), 0, node[0])


@rule("ai.onnx.ml.Binarizer")
def _binarizer(node: Node) -> Tensor:
    threshold: float = node.attribute("threshold")
    return (node[0] > threshold).astype(node[0].dtype)


def _as_power_of_two(x: Tensor, carry: int, saturate: bool) -> Tensor:
    """Its exponent in f64, after `carry` is added to the fraction, as a byte of float8_e8m0fnu."""
    bits = built(tensors.bitcast(abs(x.astype(np.float64)).value, element_type(INDEX)))
    code = apply("shift_right_logical", bits + carry, 52) - (1023 - 127)
    is_inside = (abs(x.astype(np.float64)) >= 2.0**-127) & (abs(x.astype(np.float64)) <= 2.0**127)
    code = where(x.equals(x) if saturate else is_inside, clip(code, 0, 254), 255).astype(np.uint8)
    return built(tensors.bitcast(code.value, element_type(_POWER_OF_TWO)))


def cast(x: Tensor, dtype: DType, saturate: bool, carry: int = _CARRIES["up"]) -> Tensor:
    if dtype == _POWER_OF_TWO != x.dtype:
        return _as_power_of_two(x, carry, saturate)
    if saturate and dtype.name.startswith("float8") and dtype != x.dtype:
        greatest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
        x = clip(x.widened() if x.is_float else x.astype(np.float32), -greatest, greatest)
    if x.is_float and "int" in dtype.name and dtype.itemsize < 4:
        x = x.astype(np.int32)  # Out of range, ONNX's tests and its runtime wrap around.
    return x.astype(dtype)


@rule("Cast")
def _cast(node: Node) -> Tensor:
    carry = node.choice("round_mode", _CARRIES, "up")
    return cast(node[0], node.dtype("to"), node.attribute("saturate", True), carry)
