"""carry-narrow-types: 8-bit floats, and all that is narrower, become bytes.

Moving or selecting one is then moving an i8. Any other op opens its operands, to f32 or to i8,
computes there, and closes its result again. So no later pass and no back end meets these types,
and the caller still does: the signature notes what each tensor's bytes carry.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np

from ...dialects.support.constants import constant_array, dense_attribute
from ...dialects.support.diagnostics import error_at
from ...dialects.support.elements import CARRIED, dtype_of, integer, is_narrow
from ...dialects.support.entry import (
    ARGUMENTS,
    RESULTS,
    entry_function,
    set_signature_attributes,
    signature_attributes,
)
from ...dialects.support.mlir import ir
from ...dialects.support.ops import attributes_of, body_of, defining_op, name_of, users_of
from ..arithmetic.arith import INTEGER_PREDICATES, scalar_type, with_element
from ..arithmetic.compound import EXPANSIONS, TYPE_DEPENDENT, as_if_of_type
from ..arithmetic.halves import integer_to_single, to_single
from ..arithmetic.legalize_arithmetic import refuse_unsupported
from ..arithmetic.scalar import (
    Scalar,
    apply_rule,
    apply_rules,
    is_half,
    ops_in,
)
from ..arithmetic.small_floats import format_of
from ..support.base import Pass
from ..support.signature import signature_types, update_signature
from .normalize import Normalize

_UNCHANGED = ("arith.constant", "arith.select")
_WIDENING = ("arith.extf", "arith.extsi", "arith.extui")
_FLOAT_CASTS = ("arith.extf", "arith.truncf", "arith.convertf")
_INTEGER_CASTS = ("arith.extsi", "arith.extui", "arith.trunci")
_INTEGER_TO_FLOAT = ("arith.sitofp", "arith.uitofp")
_READ_AS_SIGNED = ("si", "sitofp", "index_cast", "absi", "powi")


@dataclass(frozen=True)
class CarryNarrowTypes(Pass):
    """Stores 8-bit floats and narrower types as bytes, and computes on them in f32 or i8."""

    name: ClassVar[str] = "carry-narrow-types"

    def run(self, module: ir.Module) -> None:
        function = entry_function(module)
        if not _narrow_values(function):
            return
        Normalize().run(module)
        apply_rules(function.operation, {"math.sincos": EXPANSIONS["math.sincos"]})
        for value in _narrow_values(function):
            _cast_before_reduction(value)
        _note_in_signature(function)
        carried = {value: scalar_type(value.type) for value in _narrow_values(function)}
        ops = [
            (op, [carried.get(value) for value in (*op.operands, *op.results)])
            for op in ops_in(function.operation)
        ]
        for op, kinds in ops:
            if op.name == "arith.constant" and kinds[0]:
                op.attributes["value"] = _as_bytes(op)
        for value in carried:
            value.set_type(with_element(value.type, integer(8)))
        update_signature(function)
        for op, kinds in ops:
            if any(kinds):
                _rewrite(op, kinds)
        Normalize().run(module)


def _narrow_values(function: ir.OpView) -> list[ir.Value]:
    narrow = cache(lambda kind: is_narrow(scalar_type(kind)))
    values: list[ir.Value] = []
    for op in (function.operation, *ops_in(function.operation)):
        values += [x for region in op.regions for block in region for x in block.arguments]
        values += op.results
    return [value for value in values if narrow(value.type)]


def _cast_before_reduction(value: ir.Value) -> None:
    """A product reads each element many times. It should see a type that it has instructions for.

    The cast is then an op of its own, which `fuse` may still put in the product's kernel.
    """
    users = users_of(value)
    if defining_op(value) or len(users) != 1 or name_of(users[0]) not in _WIDENING:
        return
    generic, [cast] = value.owner.owner, users
    if name_of(generic) != "linalg.generic" or not _is_product(generic):
        return
    if value.arg_number >= len(generic.operands) - len(generic.results):
        return
    wide = cast.result.type
    between = integer(8) if isinstance(wide, ir.IntegerType) else ir.BF16Type.get()
    between = wide if is_half(wide) else between
    if between.width > wide.width:
        return
    with ir.InsertionPoint(generic), cast.location:
        source = Scalar(generic.operands[value.arg_number])
        generic.operands[value.arg_number] = source.apply(name_of(cast), to=between).value
    value.set_type(between)
    if between == wide:
        cast.result.replace_all_uses_with(value)
        cast.erase()


def _is_product(generic: ir.OpView) -> bool:
    reduces = len(generic.attributes["iterator_types"]) > generic.results[0].type.rank
    return reduces and any(name_of(op).startswith("arith.mul") for op in body_of(generic))


def _note_in_signature(function: ir.OpView) -> None:
    for side in ARGUMENTS, RESULTS:
        entries = signature_attributes(function, side)
        for entry, tensor in zip(entries, signature_types(function, side), strict=True):
            if is_narrow(tensor.element_type):
                entry[CARRIED] = ir.TypeAttr.get(tensor.element_type)
        set_signature_attributes(function, side, entries)


def _as_bytes(constant: ir.Operation) -> ir.Attribute:
    kind = constant.result.type
    if isinstance(kind, ir.RankedTensorType):
        return dense_attribute(constant_array(constant.opview), integer(8))
    number = np.array([constant.attributes["value"].value]).astype(dtype_of(kind))
    return dense_attribute(number, integer(8)).get_splat_value()


def _rewrite(op: ir.Operation, kinds: list[ir.Type | None]) -> None:
    """`kinds` has the narrow type that each operand, and then each result, had."""
    if op.name == "layout.call" or op.name.endswith("_extended"):
        kind = next(filter(None, kinds))
        raise error_at(op, f"this op cannot take {kind}", "convert it to a type of 8 bits or more")
    if op.name.startswith(("arith.", "math.")) and op.name not in _UNCHANGED:
        refuse_unsupported(op)
        apply_rule(op, lambda op, *operands: _compute(op, operands, kinds))


def _compute(op: ir.Operation, operands: Sequence[Scalar], kinds: list[ir.Type | None]) -> Scalar:
    result = kinds[-1]
    if op.name == "arith.bitcast":
        return operands[0]
    pairs = zip(operands, kinds, strict=False)
    opened = [_open(x, kind, _is_signed(op)) if kind else x for x, kind in pairs]
    wide = ir.F32Type.get() if isinstance(result, ir.FloatType) else scalar_type(op.result.type)
    if op.name in _FLOAT_CASTS:
        value = to_single(opened[0]).to_float(wide)
    elif op.name in _INTEGER_TO_FLOAT and result:
        value = integer_to_single(op, opened[0], result)
    elif op.name in TYPE_DEPENDENT:
        value = as_if_of_type(op, opened[0], kinds[0])
    elif op.name in _INTEGER_CASTS and opened[0].element == wide:
        value = opened[0]
    else:
        attributes = attributes_of(op)
        value = opened[0].apply(op.name, *opened[1:], to=wide, **attributes)
    if isinstance(result, ir.FloatType):
        return format_of(dtype_of(result)).encode(value)
    return _close_integer(op.name, value, result.width) if result else value


def _is_signed(op: ir.Operation) -> bool:
    if op.name == "arith.cmpi":
        return INTEGER_PREDICATES[int(op.attributes["predicate"].value)].startswith("s")
    return bool(op.name.endswith(_READ_AS_SIGNED))


def _open(byte: Scalar, kind: ir.Type, signed: bool) -> Scalar:
    if isinstance(kind, ir.FloatType):
        return format_of(dtype_of(kind)).decode(byte)
    spare: int = 8 - kind.width
    return (byte << spare).apply("arith.shrsi" if signed else "arith.shrui", spare)


def _close_integer(name: str, value: Scalar, width: int) -> Scalar:
    """Corrects the ops whose results depend on the width by more than wrapping around."""
    match name:
        case "arith.fptosi":
            limit = 1 << (width - 1)
            value = value.apply("arith.maxsi", -limit).apply("arith.minsi", limit - 1)
        case "arith.fptoui":
            value = value.apply("arith.minui", (1 << width) - 1)
        case "math.ctlz":
            value -= 8 - width
        case "math.cttz":
            value = value.apply("arith.minui", width)
    return value & ((1 << width) - 1)
