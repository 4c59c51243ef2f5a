"""Makes it safe for updates and loops to overwrite their operands, with a copy where it is not.

An operand may be overwritten if it lies in a buffer that is ours to spend, and whatever else reads
it has finished first. That is certain when those readers lead nowhere but into the overwriting op,
as in `x[i] += 1`. The copy of a tensor that is computed anyway fuses with that work, and is free.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.layout import PINNED, copy, layout_attribute, result_layouts, set_result_layouts
from ...dialects.support.attributes import to_attribute
from ...dialects.support.elements import CARRIED
from ...dialects.support.entry import (
    ARGUMENTS,
    DONATED,
    LAYOUT,
    RESULTS,
    UNSIGNED,
    entry_function,
    set_signature_attributes,
    signature_attributes,
)
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, defining_op, name_of, shape_of, terminator_of, users_of
from ...dialects.support.outlined import OUTLINED
from ..analysis.donations import callers_donations, may_fail
from ..analysis.graph import LOOP, is_call, is_update
from ..analysis.last_uses import LastUses
from ..analysis.layouts import signature_layouts
from ..support.base import Pass

_Successors = dict[ir.Value, ir.Value]
"""For each tensor that nothing needs once it is overwritten, the result that it then becomes."""


@dataclass(frozen=True)
class ProtectOperands(Pass):
    """Copies each tensor that an update or a loop would overwrite while it is still needed."""

    name = "protect-operands"

    def run(self, module: ir.Module) -> None:
        function = entry_function(module)
        overwrites = list(_overwrites(body_of(function)))
        if not overwrites:
            return
        successors: _Successors = {}
        last_uses = LastUses(body_of(function))
        for op, position in overwrites:
            base = op.operands[position]
            if len(users_of(base)) == 1 or (is_update(op) and last_uses.all_lead_to(op, base)):
                successors[base] = op.results[position]
        spent = _spend_arguments(function, successors)
        for op, position in overwrites:
            base = op.operands[position]
            is_last = base in successors and successors[base] == op.results[position]
            with ir.InsertionPoint(op), op.location:
                if not (is_last and (base in spent or _is_own_buffer(base))):
                    op.operands[position] = _pinned_copy(base)
                elif len(users_of(base)) > 1:  # A copy keeps the readers out of an update's kernel.
                    piece = op.operands[1]
                    op.operands[1] = copy(piece, MemoryLayout.dense(shape_of(piece)))
            if is_update(op) and (source := defining_op(op.operands[0])):
                set_result_layouts(op, [result_layouts(source)[op.operands[0].result_number]])
            elif name_of(op) == LOOP:
                pairs = [*op.attributes.get("updates", []), (position, position)]
                op.attributes["updates"] = to_attribute(pairs)


def _overwrites(block: ir.Block) -> Iterator[tuple[ir.OpView, int]]:
    """Each op with the position of an operand that becomes its result of the same position."""
    for op in block:
        if is_update(op) or (name_of(op) == LOOP and "updates" not in op.attributes):
            yield from ((op, n) for n, result in enumerate(op.results) if 0 not in shape_of(result))


def _is_own_buffer(value: ir.Value) -> bool:
    op = defining_op(value)
    is_lone_copy = op is not None and PINNED in op.attributes and len(users_of(value)) == 1
    return op is not None and (is_update(op) or is_call(op) or is_lone_copy)


def _pinned_copy(value: ir.Value) -> ir.Value:
    own = copy(value, MemoryLayout.dense(shape_of(value)))
    own.owner.attributes[PINNED] = ir.UnitAttr.get()
    return own


def _spend_arguments(function: ir.OpView, successors: _Successors) -> set[ir.Value]:
    """The donated arguments that can be overwritten, because a result like each then holds it."""
    block, spent, callers = body_of(function), set(), callers_donations(function)
    arguments, results = (signature_attributes(function, side) for side in (ARGUMENTS, RESULTS))
    given, wanted = (signature_layouts(function, side) for side in (ARGUMENTS, RESULTS))
    # A value that is returned again is copied for the later places.
    places = {value: n for n, value in reversed(list(enumerate(terminator_of(block).operands)))}
    for donor, (entry, layout) in enumerate(zip(arguments, given, strict=True)):
        versions = [block.arguments[donor]]
        while versions[-1] in successors:
            versions.append(successors[versions[-1]])
        if DONATED not in entry or len(versions) == 1 or versions[-1] not in places:
            continue
        place, first = places[versions[-1]], versions[1].owner
        alike = all(entry.get(key) == results[place].get(key) for key in (UNSIGNED, CARRIED))
        is_dense = layout == MemoryLayout.dense(shape_of(versions[0]))
        keeps_layout = is_dense or all(is_update(value.owner) for value in versions[1:])
        fits = layout and layout.is_injective and wanted[place] in (None, layout) and keeps_layout
        # A loop that fails on one of its trips has written by then.
        fits = fits and not (
            versions[0] in callers and any(may_fail(v.owner) for v in versions[1:])
        )
        if layout and alike and fits and (place == donor or OUTLINED not in function.attributes):
            spent.add(versions[0])
            results[place][LAYOUT] = layout_attribute(layout)
            if is_update(first):
                set_result_layouts(first, [layout])
    set_signature_attributes(function, RESULTS, results)
    return spent
