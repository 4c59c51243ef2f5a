"""Quantized tensors become their storage integers, with the scales as explicit arithmetic.

TOSA's ops already hold their zero points and rescales. StableHLO defines each of its own as
dequantize, compute in floats, quantize, which is built here as its specification rounds it:

    dequantize(q) = (q - zero) * scale
    quantize(x)   = round_nearest_even(clamp(x / scale + zero))

`narrow-products` later finds the integer products in that. Sizes may still be unknown here.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ...dialects.support.constants import Array, constant_array, dense_attribute
from ...dialects.support.diagnostics import error_at
from ...dialects.support.elements import DTYPES, dtype_of, integer
from ...dialects.support.mlir import ir, quant
from ...dialects.support.ops import body_of, create, name_of, nested_ops, shape_of, types_of
from ..support.signature import update_signature
from .rewriting import dialect_of
from .stablehlo.tuples import members
from .tensors import apply, constant, element_of, expand, full

Uniform: TypeAlias = quant.UniformQuantizedType | quant.UniformQuantizedPerAxisType
Uniforms: TypeAlias = list[Uniform | None]
"""For each of some values, its type's parameters if it was quantized."""

_ON_CODES = (
    "bitcast_convert broadcast_in_dim case custom_call dynamic_broadcast_in_dim dynamic_reshape"
    " get_dimension_size get_tuple_element if optimization_barrier reshape return transpose tuple"
    " while"
)
"""Their types say all that happens to the scales."""
_SELECTING = (
    "clamp concatenate dynamic_gather dynamic_pad dynamic_slice dynamic_update_slice gather maximum"
    " minimum pad real_dynamic_slice reverse select slice"
)
"""They can work on codes too, if all are of one type."""


def lower_quantized_types(function: ir.OpView) -> None:
    ops = list(nested_ops(function))
    blocks = (block for op in (function, *ops) for region in op.regions for block in region)
    values = [
        *(x for block in blocks for x in block.arguments),
        *(x for y in ops for x in y.results),
    ]
    stored = {kind: new for kind in set(types_of(values)) if (new := _stored(kind)) != kind}
    if not stored:
        return
    found = [list(map(_uniforms, (op.operands, op.results, _body_arguments(op)))) for op in ops]
    for value in values:
        value.set_type(stored.get(value.type, value.type))
    for op, (operands, results, arguments) in zip(ops, found, strict=True):
        if any((*operands, *results)):
            with ir.InsertionPoint(op), op.location:
                _lower(op, operands, results, arguments)
    update_signature(function)


def _uniform(kind: ir.Type) -> Uniform | None:
    element = getattr(kind, "element_type", None)
    if not isinstance(element, Uniform):
        return None
    return element if {str(_storage(element)), str(element.expressed_type)} <= {*DTYPES} else None


def _uniforms(values: Sequence[ir.Value]) -> Uniforms:
    return list(map(_uniform, types_of(values)))


def _body_arguments(op: ir.OpView) -> Sequence[ir.Value]:
    return list(body_of(op).arguments) if op.regions and op.regions[0].blocks else []


def _storage(kind: Uniform) -> ir.Type:
    is_unsigned = isinstance(kind.storage_type, ir.IntegerType) and not kind.is_signed
    return (
        ir.IntegerType.get_unsigned(kind.storage_type.width) if is_unsigned else kind.storage_type
    )


def _stored(kind: ir.Type) -> ir.Type:
    if isinstance(kind, ir.TupleType):
        return ir.TupleType.get_tuple(list(map(_stored, members(kind))))
    uniform = _uniform(kind)
    return _holding(kind, _storage(uniform)) if uniform else kind


def _holding(tensor: ir.ShapedType, element: ir.Type) -> ir.Type:
    if not isinstance(tensor, ir.RankedTensorType):
        return ir.UnrankedTensorType.get(element)
    return ir.RankedTensorType.get(tensor.shape, element, tensor.encoding)


def _lower(op: ir.OpView, operands: Uniforms, results: Uniforms, arguments: Uniforms) -> None:
    name, given = name_of(op).partition(".")[2], [x for x in (*operands, *results) if x]
    if name_of(op) in ("stablehlo.constant", "tosa.const"):
        return _retype_constant(op, "value" if name == "constant" else "values")
    if dialect_of(op) in ("tosa", "func"):
        return None
    is_ranked = all(not isinstance(x, ir.UnrankedTensorType) for x in types_of(op.results))
    if dialect_of(op) != "stablehlo" or not is_ranked:
        raise _refusal(op)
    if name in _ON_CODES.split() or (name in _SELECTING.split() and len(set(given)) == 1):
        return None
    if not all(isinstance(kind.storage_type, ir.IntegerType) for kind in given):
        raise _refusal(op)
    if not op.regions:
        return _in_floats(op, operands, results[0])
    if name in ("reduce", "reduce_window"):  # The body may sum in a wider type.
        for position, (own, wanted) in enumerate(zip(operands, arguments, strict=True)):
            if own and wanted and own != wanted:
                op.operands[position] = _quantized(_dequantized(op.operands[position], own), wanted)
    elif name != "map" and not set(given) <= set(arguments):
        raise _refusal(op)
    return None


def _refusal(op: ir.OpView) -> Exception:
    hint = "apply it to floats, between stablehlo.uniform_dequantize and uniform_quantize"
    return error_at(op, f"{name_of(op)} is not supported on these quantized types", hint)


def _retype_constant(op: ir.OpView, key: str) -> None:
    """The attribute has signless integers, even for an unsigned type."""
    stored, data = op.result.type, op.attributes[key]
    if data.type == stored:
        return
    if data.type != _holding(stored, integer(stored.element_type.width)):
        hint = "give its value as a tensor of the storage type"
        raise error_at(op, f"a quantized constant cannot hold a {data.type}", hint)
    bits = create("arith.constant", [], [data.type], value=data)
    op.attributes[key] = dense_attribute(constant_array(bits), stored.element_type)
    bits.erase()


def _in_floats(op: ir.OpView, operands: Uniforms, result: Uniform | None) -> None:
    floats = [_dequantized(x, y) if y else x for x, y in zip(op.operands, operands, strict=True)]
    if name_of(op) in ("stablehlo.uniform_quantize", "stablehlo.uniform_dequantize"):
        [value] = floats
    elif len(op.results) == 1:
        copy = op.operation.clone()
        for position, operand in enumerate(floats):
            copy.operands[position] = operand
        if "compare_type" in copy.attributes:
            del copy.attributes["compare_type"]
        value = copy.result
        if result:
            value.set_type(_holding(value.type, result.expressed_type))
    else:
        raise _refusal(op)
    value = _quantized(value, result) if result else value
    op.result.replace_all_uses_with(_converted(value, element_of(op.result), op.result.type))
    op.erase()


def _dequantized(codes: ir.Value, kind: Uniform) -> ir.Value:
    scales, zeros = _parameters(codes, kind)
    if zeros.any():
        exact = ir.F32Type.get() if element_of(codes).width <= 16 else integer(64)
        zero = _converted(_constant(zeros, element_of(codes)), exact)
        codes = _broadcasting("subtract", _converted(codes, exact), zero)
    floats = kind.expressed_type
    return _broadcasting("multiply", _converted(codes, floats), _constant(scales, floats))


def _quantized(x: ir.Value, kind: Uniform) -> ir.Value:
    scales, zeros = _parameters(x, kind)
    x = _converted(x, floats := kind.expressed_type)
    limits = ("maximum", kind.storage_type_min), ("minimum", kind.storage_type_max)
    for name, numbers in ("divide", scales), ("add", zeros), *limits:
        x = _broadcasting(name, x, _constant(numbers, floats))
    return _converted(create("stablehlo.round_nearest_even", [x], [x.type]).result, _storage(kind))


def _parameters(x: ir.Value, kind: Uniform) -> tuple[Array, Array]:
    """The scales and the zero points, in shapes that broadcast to the tensor's."""
    if isinstance(kind, quant.UniformQuantizedType):
        return np.array(kind.scale), np.array(kind.zero_point)
    shape = -1, *[1] * (x.type.rank - 1 - kind.quantized_dimension)
    return np.reshape(kind.scales, shape), np.reshape(kind.zero_points, shape)


def _constant(numbers: Array | int, element: ir.Type) -> ir.Value:
    with np.errstate(over="ignore"):
        data = np.asarray(numbers).astype(dtype_of(element))
    return constant(data, element) if data.ndim else full(data.item(), (), element)


def _converted(x: ir.Value, element: ir.Type, like: ir.Type | None = None) -> ir.Value:
    kind = _holding(like or x.type, element)
    return x if x.type == kind else create("stablehlo.convert", [x], [kind]).result


def _broadcasting(name: str, x: ir.Value, parameter: ir.Value) -> ir.Value:
    if x.type.has_static_shape:
        return apply(name, x, expand(parameter, shape_of(x)))
    return create(f"chlo.broadcast_{name}", [x, parameter], [x.type]).result
