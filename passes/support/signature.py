"""The types in the entry function's signature, and the layouts that a source declares there."""

import re
from collections.abc import Sequence

from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.algebra.size import is_at_least
from ...dialects.layout import layout_attribute, layout_from
from ...dialects.support.diagnostics import error_at
from ...dialects.support.elements import integer
from ...dialects.support.entry import (
    ARGUMENTS,
    AUTO,
    LAYOUT,
    NAME,
    RESULTS,
    Side,
    set_signature_attributes,
    signature_attributes,
)
from ...dialects.support.limits import MAX_SPAN
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, tensor_type, terminator_of, type_shape
from ...dialects.support.verification import require

_LAYOUT_MODE = "mhlo.layout_mode"


def signature_types(function: ir.OpView, side: Side) -> list[ir.Type]:
    signature = function.attributes["function_type"].value
    return list(signature.inputs if side == ARGUMENTS else signature.results)


def update_signature(function: ir.OpView) -> None:
    """Makes the function's type that of its block's arguments and of what it returns."""
    block = body_of(function)
    sides = (block.arguments, terminator_of(block).operands)
    signature = ir.FunctionType.get(*([value.type for value in side] for side in sides))
    function.attributes["function_type"] = ir.TypeAttr.get(signature)


def is_unsigned(kind: ir.Type) -> bool:
    element = kind.element_type if isinstance(kind, ir.ShapedType) else kind
    return isinstance(element, ir.IntegerType) and bool(element.is_unsigned)


def signless(tensor: ir.RankedTensorType) -> ir.RankedTensorType:
    if not is_unsigned(tensor):
        return tensor
    return tensor_type(type_shape(tensor), integer(tensor.element_type.width))


def is_dynamic(kind: ir.Type) -> bool:
    """Whether it has a size that is neither static nor named."""
    return isinstance(kind, ir.ShapedType) and not (kind.has_static_shape or is_named(kind))


def is_named(kind: ir.Type) -> bool:
    """Whether it is a tensor that names its symbolic sizes."""
    return isinstance(kind, ir.RankedTensorType) and kind.encoding is not None


def ordered_layout(shape: Sequence[int], order: str | Sequence[int]) -> MemoryLayout:
    """From dimensions listed minor to major, perhaps as "{1,0,2}". Raises ValueError."""
    if isinstance(order, str):
        listed = re.fullmatch(r"[{(\[]?([\d\s,]*)[})\]]?", order.strip())
        if not listed:
            raise ValueError("is not a list of dimensions")
        order = [int(axis) for axis in re.findall(r"\d+", listed[1])]
    complete = sorted(order) == list(range(len(shape)))
    require(complete, f"does not list each of {len(shape)} dimensions once")
    return MemoryLayout.dense(shape, order)


def example_order(rank: int) -> str:
    """The way out of a wrong layout."""
    row_major = ",".join(map(str, reversed(range(rank))))
    return f"list the dimensions from fastest to slowest: row-major is {{{row_major}}}"


def adopt_layout_modes(function: ir.OpView) -> None:
    """Turns XLA's layout strings into layouts. A tensor's must wait until its shape is known."""
    for side in (ARGUMENTS, RESULTS):
        entries = signature_attributes(function, side)
        for entry, tensor in zip(entries, signature_types(function, side), strict=True):
            if is_dynamic(tensor):
                continue
            declared = entry.get(LAYOUT, entry.pop(_LAYOUT_MODE, None))
            try:
                if declared is not None and (layout := _adopt(declared, type_shape(tensor), side)):
                    entry[LAYOUT] = layout
                else:
                    entry.pop(LAYOUT, None)
            except (ValueError, TypeError) as problem:
                message = (
                    f"{declared}, the layout of {entry.get(NAME, tensor)}, is wrong: {problem}"
                )
                raise error_at(function, message, example_order(tensor.rank)) from None
        set_signature_attributes(function, side, entries)


def _adopt(declared: ir.Attribute, shape: Sequence[int], side: Side) -> ir.Attribute | None:
    if not isinstance(declared, ir.StringAttr):
        layout = layout_from(declared, tuple(shape))
        fits = not is_at_least(layout.offset + layout.span, MAX_SPAN + 1)
        require(fits, "it spans more memory than a machine can address")
        require(side == ARGUMENTS or layout.is_injective, "its elements overlap")
        return declared
    if declared.value == AUTO and side == RESULTS:
        return declared
    if declared.value in (AUTO, "default"):
        return None
    return layout_attribute(ordered_layout(shape, declared.value))
