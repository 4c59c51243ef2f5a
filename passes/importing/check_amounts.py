"""The integers that say where elements go: pads, dilations, sizes, offsets and axes.

Upstream's verifiers leave some of them unchecked, and its passes add and multiply them in 64 bits,
where -2^63 also stands for "dynamic". So they are bounded here, before any pass sees them.
"""

import re
from collections.abc import Callable, Iterator
from ctypes import c_int64

from ...dialects.support.diagnostics import error_at
from ...dialects.support.limits import MAX_TENSOR_BYTES
from ...dialects.support.mlir import ir
from ...dialects.support.ops import defining_op, name_of
from .rewriting import known_array

_MAX_AMOUNT = MAX_TENSOR_BYTES
"""No tensor has more elements."""
_MAX_REACH = 1 << 62
_DYNAMIC = ir.ShapedType.get_dynamic_size()
_DIALECTS = ("stablehlo.", "chlo.", "tosa.", "tensor.")
_DATA = ("stablehlo.constant", "stablehlo.custom_call", "chlo.constant", "tosa.const")
_STEPS = ("strides", "window_strides", "static_strides")
"""A long step only means that no second one is taken."""
_GAPS = re.compile("dilation|interior")
_AMOUNT_OPERANDS = {
    "stablehlo.dynamic_conv": slice(2, None),
    "stablehlo.dynamic_pad": slice(2, None),
    "stablehlo.real_dynamic_slice": slice(1, 3),
    "tensor.pad": slice(1, None),
}


def check_amounts(op: ir.OpView) -> None:
    name = name_of(op)
    if not name.startswith(_DIALECTS) or name in _DATA:
        return
    for key in op.attributes:
        if "." not in key and key not in _STEPS:
            _check_numbers(op, key, list(_listed(op.attributes[key])))
    if name in _AMOUNT_OPERANDS:
        for operand in list(op.operands)[_AMOUNT_OPERANDS[name]]:
            _check_numbers(op, "a constant operand", _constant_numbers(operand))
    if check := _CHECKS.get(name):
        check(op)


def _check_numbers(op: ir.OpView, what: str, numbers: list[int]) -> None:
    for number in numbers:
        is_mark = number == _DYNAMIC and what.startswith("static_")
        if abs(number) > _MAX_AMOUNT and not is_mark:
            message = f"{number}, in {what}, is more than any tensor has elements"
            raise error_at(op, message, f"keep amounts within {_MAX_AMOUNT:,} of zero")
    if numbers and _GAPS.search(what):
        extents = (n for x in op.operands for n in getattr(x.type, "shape", ()))
        if max(numbers) * max(extents, default=0) > _MAX_REACH:
            raise error_at(op, f"with this {what}, a size overflows 64 bits", "make it smaller")


def _listed(attribute: ir.Attribute) -> Iterator[int]:
    if isinstance(attribute, ir.DenseI64ArrayAttr):
        yield from attribute
    elif isinstance(attribute, ir.DenseIntElementsAttr):
        yield from (c_int64(number).value for number in attribute)  # An index comes unsigned.
    elif isinstance(attribute, ir.ArrayAttr):
        for item in attribute:
            yield from [item.value] if isinstance(item, ir.IntegerAttr) else _listed(item)


def _constant_numbers(value: ir.Value) -> list[int]:
    if isinstance(value.type, ir.RankedTensorType):
        return [] if (known := known_array(value)) is None else list(map(int, known.flat))
    op = defining_op(value)
    return [op.attributes["value"].value] if op and name_of(op) == "arith.constant" else []


def _check_marks(op: ir.OpView) -> None:
    """Each -2^63 among the static amounts stands for an operand, which must not be one itself."""
    lists = (op.attributes[key] for key in op.attributes if key.startswith("static_"))
    marks = sum(number == _DYNAMIC for numbers in lists for number in numbers)
    operands = [value for value in op.operands if isinstance(value.type, ir.IndexType)]
    if marks != len(operands) or any(_DYNAMIC in _constant_numbers(x) for x in operands):
        message = f"{_DYNAMIC} cannot be an amount, for MLIR marks dynamic ones with it"
        raise error_at(op, message, f"keep amounts within {_MAX_AMOUNT:,} of zero")


def _check_steps(op: ir.OpView) -> None:
    if min(_constant_numbers(op.operands[3]), default=1) < 1:
        raise error_at(op, "a slice's strides must be positive", "reverse it to go backwards")


def _check_starts(op: ir.OpView) -> None:
    """Upstream's verifier lets -1 pass."""
    starts = defining_op(op.operands[1])
    if starts is not None and min(_listed(starts.attributes.get("values")), default=0) < 0:
        raise error_at(op, "a slice cannot start before its operand", "count from the front")


def _check_index_select(op: ir.OpView) -> None:
    source, indices = (operand.type for operand in op.operands)
    if source.has_rank and indices.has_rank:
        _check_axis(op, op.attributes["dim"].value, range(-source.rank, source.rank))
        batches = min(source.rank - 1, indices.rank)
        _check_axis(op, op.attributes["batch_dims"].value, range(-indices.rank, batches + 1))


def _check_groups(op: ir.OpView) -> None:
    """Upstream's verifier looks at the low 32 bits."""
    axes = list(_listed(op.attributes["reassociation"]))
    for axis in axes:
        _check_axis(op, axis, range(len(axes)))


def _check_axis(op: ir.OpView, axis: int, allowed: range) -> None:
    if axis not in allowed:
        hint = f"give one from {allowed.start} to {allowed.stop - 1}"
        raise error_at(op, f"dimension {axis} is out of range", hint)


_CHECKS: dict[str, Callable[[ir.OpView], None]] = {
    "stablehlo.real_dynamic_slice": _check_steps,
    "stablehlo.torch_index_select": _check_index_select,
    "tensor.collapse_shape": _check_groups,
    "tensor.expand_shape": _check_groups,
    "tensor.extract_slice": _check_marks,
    "tensor.insert_slice": _check_marks,
    "tensor.pad": _check_marks,
    "tosa.slice": _check_starts,
}
