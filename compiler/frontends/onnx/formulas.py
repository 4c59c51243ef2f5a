"""The arithmetic that exporters do on shapes, where those are symbolic.

A small tensor that follows from shapes alone has a formula for each element: a size, or a `Ratio`
for a float. A truth value is a size too, which is 0 or 1. So `Where(Equal(shape, -1), 1, shape)` is
`shape` if no size can be -1, and a formula that holds at every size otherwise.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ....dialects.algebra.size import (
    Size,
    Undecided,
    is_at_least,
    is_symbolic,
    largest,
    smallest,
)
from ....dialects.support.constants import Array
from ....passes.importing.extents import current, require_at_least
from .node import Node, Value
from .ratios import Ratio, toward_zero
from .tensor import BOOL, INDEX, DType, is_float, limits

_MOST_ELEMENTS = 64
_MOVES = {
    **dict.fromkeys(("Expand", "Flatten", "Gather", "GatherElements", "Reshape", "Slice"), (0,)),
    **dict.fromkeys(("Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"), (0,)),
    **dict.fromkeys(("ScatterElements", "ScatterND"), (0, 2)),
    "Concat": range(_MOST_ELEMENTS),
}
"""With the inputs whose elements they move."""


def whether_less(first: Size, second: Size) -> Size:
    """1 or 0."""
    if is_at_least(first, second):
        return 0
    return smallest(largest(second - first, 0), 1)


def whether_equal(first: Size, second: Size) -> Size:
    return 1 - whether_less(first, second) - whether_less(second, first)


def _quotient(size: Size, divisor: Size) -> Size:
    if is_at_least(-1, divisor):
        return -toward_zero(size, -divisor)
    return toward_zero(size, _positive(divisor))


def _positive(divisor: Size) -> Size:
    if not is_at_least(divisor, 0):
        raise Undecided(divisor)
    require_at_least(divisor, 1, "since the model divides by it")
    return divisor


_ON_SIZES: dict[str, Callable[..., Size]] = {
    "Abs": abs,
    "Add": operator.add,
    "And": smallest,
    "Div": _quotient,
    "Equal": whether_equal,
    "Greater": lambda a, b: whether_less(b, a),
    "GreaterOrEqual": lambda a, b: 1 - whether_less(a, b),
    "Less": whether_less,
    "LessOrEqual": lambda a, b: 1 - whether_less(b, a),
    "Max": lambda *sizes: reduce(largest, sizes),
    "Min": lambda *sizes: reduce(smallest, sizes),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": lambda a: 1 - a,
    "Or": largest,
    "Relu": lambda a: largest(a, 0),
    "Sub": operator.sub,
    "Where": lambda condition, a, b: b + condition * (a - b),
    "Xor": lambda a, b: abs(a - b),
}
_ON_RATIOS: dict[str, Callable[..., Ratio]] = {
    "Add": operator.add,
    "Ceil": Ratio.ceil,
    "Div": operator.truediv,
    "Floor": Ratio.floor,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Sub": operator.sub,
}
_REDUCTIONS = {
    "ReduceMax": largest,
    "ReduceMin": smallest,
    "ReduceProd": operator.mul,
    "ReduceSum": operator.add,
}


def formulas_of(node: Node) -> list[Array] | None:
    """For each of its results, or None if the program must compute them as it does any data."""
    values = [*filter(None, node.values), *node.results]
    if not all(map(_is_small, values)):
        return None
    try:
        found = _moved(node) if node.proto.op_type in _MOVES else [_computed(node)]
        if found[0] is None:
            return None
        pairs = zip(found, node.results, strict=True)
        return [np.asarray(each, object).reshape(result.tensor.shape) for each, result in pairs]
    except (Undecided, ArithmeticError, ValueError):  # No ratio is infinite or NaN.
        return None


def _is_small(value: Value) -> bool:
    if isinstance(value.content, list) or any(map(is_symbolic, value.tensor.shape)):
        return False
    return value.tensor.size <= _MOST_ELEMENTS


def _moved(node: Node) -> list[Any]:
    """The reference evaluator moves each element's number."""
    if node.proto.op_type.startswith("Scatter"):
        is_plain = node.attribute("reduction", "none") == "none"
        if not is_plain or node.proto.input[0] == node.proto.input[1]:
            return [None]
    elements, feeds = list[Any](), {}
    for position, (name, value) in enumerate(zip(node.proto.input, node.values, strict=True)):
        if value and position in _MOVES[node.proto.op_type]:
            feeds[name] = len(elements) + np.arange(value.tensor.size).reshape(value.tensor.shape)
            elements += value.formulas().flat
        elif value:
            feeds[name] = value.evaluate()
    table = np.array(elements, object)
    return [table[numbers] for numbers in node.run_reference(feeds)]


def _computed(node: Node) -> Any:
    name, dtype = node.proto.op_type, node.results[0].tensor.dtype
    operands = [value.formulas() for value in node.values if value]
    if name == "Cast":
        return _each(lambda x: _cast(x, node[0].dtype, dtype), operands)
    if node.attribute("axis") is not None:  # Broadcasting before opset 7.
        return None
    if is_float(dtype) and name in _ON_RATIOS:
        return _each(lambda *x: _ON_RATIOS[name](*map(Ratio.of, x)).held_in(dtype), operands)
    if any(x.is_float for x in node.inputs):
        return None
    if name in _REDUCTIONS and node.results[0].tensor.size == 1 and operands[0].size:
        return _fitted(reduce(_REDUCTIONS[name], operands[0].flat), dtype)
    if name == "Range":
        start, _, step = (each.item() for each in operands)
        return [start + step * n for n in range(node.results[0].tensor.size)]
    operation = _integer_operation(node)
    return operation and _each(lambda *x: _fitted(operation(*current(x)), dtype), operands)


def _integer_operation(node: Node) -> Callable[..., Size] | None:
    match node.proto.op_type:
        case "Mod" if node.attribute("fmod"):
            return lambda a, b: a - _quotient(a, b) * b
        case "Mod":
            return lambda a, b: a % _positive(b)
        case "Clip" if node.has(1):
            return lambda x, low, *high: reduce(smallest, high, largest(x, low))
        case "Clip" if node.has(2):
            return smallest
    return _ON_SIZES.get(node.proto.op_type)


def _each(function: Callable[..., Any], operands: list[Array]) -> Any:
    return np.frompyfunc(function, len(operands), 1)(*operands)


def _cast(element: Any, source: DType, dtype: DType) -> Size | Ratio:
    if source == dtype:
        return element  # type: ignore[no-any-return]
    if is_float(dtype):
        return Ratio.of(element).exact().held_in(dtype)
    if dtype == BOOL:
        return smallest(abs(Ratio.of(element).exact().top), 1)
    return _fitted(Ratio.of(element).truncated() if is_float(source) else element, dtype)


def _fitted(size: Size, dtype: DType) -> Size:
    """A formula does not wrap around. Sizes are kept to int32, but not to narrower types."""
    if dtype in (BOOL, INDEX):
        return size
    low, high = limits(dtype)
    if dtype == np.int32:
        require_at_least(high, size, "since the model holds it in an int32")
        require_at_least(size, low, "since the model holds it in an int32")
    if (dtype != np.int32 or not is_symbolic(size)) and not low <= size <= high:
        raise OverflowError
    return size
