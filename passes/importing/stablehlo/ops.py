"""Building the StableHLO ops that rewrites are written in."""

from collections.abc import Iterable, Sequence
from typing import Any

from ....dialects.support.constants import constant_array
from ....dialects.support.mlir import ir
from ....dialects.support.ops import create, defining_op, name_of, shape_of, tensor_type
from ...support.signature import is_unsigned


def build(
    name: str,
    operands: Sequence[ir.Value],
    shape: Sequence[int],
    element: ir.Type | None = None,
    **attributes: Any,
) -> ir.Value:
    """By default the result's elements are of the first operand's type."""
    result = tensor_type(shape, element or operands[0].type.element_type)
    return create(f"stablehlo.{name}", operands, [result], **attributes).result


def array(numbers: Iterable[int]) -> ir.Attribute:
    return ir.DenseI64ArrayAttr.get(list(numbers))


def splat(number: float, shape: Sequence[int], element: ir.Type) -> ir.Value:
    scalar = ir.FloatAttr if isinstance(element, ir.FloatType) else ir.IntegerAttr
    value = ir.DenseElementsAttr.get_splat(tensor_type(shape, element), scalar.get(element, number))
    return build("constant", [], shape, element, value=value)


def broadcast(value: ir.Value, shape: Sequence[int], kept: Iterable[int] = ()) -> ir.Value:
    return build("broadcast_in_dim", [value], shape, broadcast_dimensions=array(kept))


def leading_part(tensor: ir.Value, shape: Sequence[int]) -> ir.Value:
    """The first elements along each axis."""
    if tuple(shape) == shape_of(tensor):
        return tensor
    starts, steps = array([0] * len(shape)), array([1] * len(shape))
    return build(
        "slice", [tensor], shape, start_indices=starts, limit_indices=array(shape), strides=steps
    )


def convert(value: ir.Value, element: ir.Type) -> ir.Value:
    if value.type.element_type == element:
        return value
    return build("convert", [value], shape_of(value), element)


def is_boolean(tensor: ir.Value) -> bool:
    return str(tensor.type.element_type) == "i1"


def saturated(starts: ir.Value) -> ir.Value:
    """Starts are read as signed 64-bit numbers, and the largest ui64s must not become negative."""
    shape, element = shape_of(starts), starts.type.element_type
    if not (is_unsigned(element) and element.width == 64):
        return starts
    return build("minimum", [starts, splat((1 << 63) - 1, shape, element)], shape)


def scalar_constant(value: ir.Value) -> float | None:
    """The number in a tensor of rank 0, if it is a constant."""
    op = defining_op(value)
    while op is not None and name_of(op) in ("stablehlo.broadcast_in_dim", "stablehlo.reshape"):
        op = defining_op(op.operands[0])
    is_known = op is not None and name_of(op) == "stablehlo.constant"
    return constant_array(op).item() if is_known else None
