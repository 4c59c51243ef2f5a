"""Complex arguments and results, as the real tensors that their memory holds."""

from .....dialects.algebra.memory_layout import Factor, MemoryLayout
from .....dialects.layout import layout_attribute, layout_from
from .....dialects.support.elements import CARRIED
from .....dialects.support.entry import (
    ARGUMENTS,
    AUTO,
    LAYOUT,
    RESULTS,
    set_signature_attributes,
    signature_attributes,
)
from .....dialects.support.mlir import ir
from .....dialects.support.ops import body_of, shape_of, terminator_of
from ....support.signature import update_signature
from .parts import deinterleaved, interleaved, is_complex, joined, memory_type, parts_of


def split_signature(function: ir.OpView) -> None:
    block, end = body_of(function), terminator_of(body_of(function))
    if not any(map(is_complex, (*block.arguments, *end.operands))):
        return
    for side, values in (ARGUMENTS, block.arguments), (RESULTS, end.operands):
        entries = signature_attributes(function, side)
        for entry, value in zip(entries, values, strict=True):
            if is_complex(value):
                _describe(entry, value)
        set_signature_attributes(function, side, entries)
    for argument in list(filter(is_complex, block.arguments)):
        uses = [(use.owner, use.operand_number) for use in argument.uses]
        argument.set_type(memory_type(argument))
        with ir.InsertionPoint.at_block_begin(block), argument.location:
            whole = joined(deinterleaved(argument))
        for user, position in uses:
            user.operands[position] = whole
    for position, result in enumerate(list(end.operands)):
        if is_complex(result):
            with ir.InsertionPoint(end), result.location:
                end.operands[position] = interleaved(parts_of(result))
    update_signature(function)


def _describe(entry: dict[str, ir.Attribute], value: ir.Value) -> None:
    """A layout that is left to us is row-major, since the parts must stay side by side."""
    entry[CARRIED] = ir.TypeAttr.get(value.type.element_type)
    declared = entry.pop(LAYOUT, auto := ir.StringAttr.get(AUTO))
    if declared != auto:
        layout = layout_from(declared, shape_of(value))
        outer = (tuple(Factor(n, 2 * stride) for n, stride in dim) for dim in layout.dimensions)
        entry[LAYOUT] = layout_attribute(MemoryLayout((*outer, (Factor(2, 1),)), 2 * layout.offset))
