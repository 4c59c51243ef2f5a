"""The MLIR that rules are written in."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

import torch

from .....dialects.support.elements import dtype_of
from .....dialects.support.mlir import ir
from .....dialects.support.ops import add_block, create, shape_of, tensor_type
from .....passes.importing.stablehlo.ops import array, broadcast, build, convert, splat
from .....passes.support.signature import signless
from ..specs import element_name

Body = Callable[..., Sequence[ir.Value]]


def element_type(dtype: torch.dtype) -> ir.Type:
    return ir.Type.parse(element_name(dtype))


def element_of(value: ir.Value) -> ir.Type:
    return value.type.element_type


def is_float(value: ir.Value) -> bool:
    return isinstance(element_of(value), ir.FloatType)


def full(number: Any, shape: Sequence[int], element: ir.Type) -> ir.Value:
    """An integer that does not fit wraps around, as in eager mode."""
    if isinstance(element, ir.FloatType):
        return splat(float(number), shape, element)
    if element.width == 1:
        return splat(bool(number), shape, element)
    half = 1 << element.width - 1
    return splat((int(number) + half) % (2 * half) - half, shape, element)


def like(number: Any, value: ir.Value) -> ir.Value:
    return full(number, shape_of(value), element_of(value))


def extreme(element: ir.Type, largest: bool) -> float:
    dtype = getattr(torch, dtype_of(element).name)
    if dtype.is_floating_point:
        return inf if largest else -inf
    if dtype == torch.bool:
        return largest
    return int(torch.iinfo(dtype).max if largest else torch.iinfo(dtype).min)


def expand(value: Any, shape: Sequence[int], element: ir.Type | None = None) -> ir.Value:
    """A number or a tensor, converted, and broadcast by NumPy's rules."""
    if not isinstance(value, ir.Value):
        return full(value, shape, element)
    value, own = convert(value, element or element_of(value)), shape_of(value)
    if own == tuple(shape):
        return value
    return broadcast(value, shape, range(len(shape) - len(own), len(shape)))


def reshape(value: ir.Value, shape: Sequence[int]) -> ir.Value:
    return value if shape_of(value) == tuple(shape) else build("reshape", [value], shape)


def transpose(value: ir.Value, order: Sequence[int]) -> ir.Value:
    if list(order) == sorted(order):
        return value
    shape = [shape_of(value)[axis] for axis in order]
    return build("transpose", [value], shape, permutation=array(order))


def narrow(value: ir.Value, axis: int, taken: range) -> ir.Value:
    ranges = [taken if at == axis else range(n) for at, n in enumerate(shape_of(value))]
    shape = tuple(map(len, ranges))
    if shape == shape_of(value):
        return value
    if 0 in shape:
        return full(0, shape, element_of(value))
    columns = zip(*((each.start, each.stop, each.step) for each in ranges), strict=True)
    names = "start_indices", "limit_indices", "strides"
    return build("slice", [value], shape, **dict(zip(names, map(array, columns), strict=True)))


def iota(shape: Sequence[int], axis: int, element: ir.Type | None = None) -> ir.Value:
    return build("iota", [], shape, element or element_type(torch.int64), iota_dimension=axis)


def apply(name: str, *operands: ir.Value) -> ir.Value:
    """An elementwise op, of StableHLO unless it names its dialect."""
    return create(
        name if "." in name else f"stablehlo.{name}", operands, [operands[-1].type]
    ).result


def compare(direction: str, left: ir.Value, right: Any) -> ir.Value:
    operands = [left, expand(right, shape_of(left), element_of(left))]
    how = ir.Attribute.parse(f"#stablehlo<comparison_direction {direction}>")
    boolean = element_type(torch.bool)
    return build("compare", operands, shape_of(left), boolean, comparison_direction=how)


def is_nan(value: ir.Value) -> ir.Value:
    return compare("NE", value, value)


def with_body(op: ir.OpView, elements: Sequence[ir.Type], body: Body) -> list[ir.Value]:
    """Fills the region of a reduce, a scatter or a sort, and returns the op's results."""
    block = add_block(op, [tensor_type((), element) for element in elements])
    with ir.InsertionPoint(block):
        create("stablehlo.return", body(*block.arguments))
    return list(op.results)


def map_scalars(inputs: Sequence[ir.Value], element: ir.Type, body: Body) -> ir.Value:
    """A linalg.generic from a body on signless scalars. The inputs have one shape."""
    shape = shape_of(inputs[0])
    result = signless(tensor_type(shape, element))
    identity = ir.AffineMapAttr.get(ir.AffineMap.get_identity(len(shape)))
    op = create(
        "linalg.generic",
        [*inputs, create("tensor.empty", [], [result]).result],
        [result],
        regions=1,
        indexing_maps=[identity] * (len(inputs) + 1),
        iterator_types=[ir.Attribute.parse("#linalg.iterator_type<parallel>")] * len(shape),
        operandSegmentSizes=ir.DenseI32ArrayAttr.get([len(inputs), 1]),
    )
    block = add_block(op, [element_of(operand) for operand in op.operands])
    with ir.InsertionPoint(block):
        create("linalg.yield", body(*list(block.arguments)[:-1]))
    return convert(op.result, element)


def checked(value: ir.Value, condition: ir.Value, message: str) -> ir.Value:
    """The same integers, in a program that fails unless the condition holds for each."""

    def check(element: ir.Value, holds: ir.Value) -> list[ir.Value]:
        create("cf.assert", [holds], msg=message)
        return [element]

    bits = convert(value, signless(value.type).element_type)
    return map_scalars([bits, condition], element_of(value), check)
