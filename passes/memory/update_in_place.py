"""Finds the inserts that can be done in a donated argument's own memory, as in a KV cache.

A chain of inserts qualifies if it starts at a donated argument, each version but the last is read
only for the sake of the next, and the last is returned as the argument came. Each link becomes a
layout.update, which writes its piece and nothing else. Other inserts are left to `normalize`, which
makes them a pass over the whole tensor.
"""

from dataclasses import dataclass

from ...dialects.algebra.index_map import IndexMap, Shape
from ...dialects.algebra.size import is_at_least
from ...dialects.layout import AT_RUN_TIME, layout_attribute, view
from ...dialects.support.attributes import from_attribute
from ...dialects.support.elements import CARRIED, tensor_bytes
from ...dialects.support.entry import (
    ARGUMENTS,
    DONATED,
    LAYOUT,
    RESULTS,
    UNSIGNED,
    entry_function,
    set_signature_attributes,
    signature_attributes,
    target_of,
)
from ...dialects.support.mlir import ir
from ...dialects.support.ops import (
    DYNAMIC,
    body_of,
    create,
    name_of,
    shape_of,
    tensor_type,
    terminator_of,
)
from ...dialects.targets import Target
from ..analysis.graph import UPDATE
from ..analysis.last_uses import LastUses
from ..analysis.layouts import signature_layouts
from ..support.base import Pass

_SHORT_CHAIN = 8
"""So many launches are always worth it."""


@dataclass(frozen=True)
class UpdateInPlace(Pass):
    """Turns inserts into a donated argument into updates, which touch only their piece."""

    name = "update-in-place"

    def run(self, module: ir.Module) -> None:
        function = entry_function(module)
        block = body_of(function)
        arguments, results = (signature_attributes(function, s) for s in (ARGUMENTS, RESULTS))
        donors = [n for n, entry in enumerate(arguments) if DONATED in entry]
        last_uses = LastUses(block)
        chains = {n: c for n in donors if (c := _chain_from(block.arguments[n], last_uses))}
        if not chains:
            return
        given, wanted = (signature_layouts(function, side) for side in (ARGUMENTS, RESULTS))
        # A value that is returned again is copied for the later places.
        places = {value: n for n, value in reversed(list(enumerate(terminator_of(block).operands)))}
        for donor, chain in chains.items():
            layout, place = given[donor], places.get(chain[-1].result)
            if place is None or not (layout and layout.is_injective):
                continue
            alike = _marks(arguments[donor]) == _marks(results[place])
            if alike and wanted[place] in (None, layout) and _pays(chain, target_of(module)):
                results[place][LAYOUT] = layout_attribute(layout)
                for insert in chain:
                    _replace(insert, layout_attribute(layout))
        set_signature_attributes(function, RESULTS, results)


def _marks(entry: dict[str, ir.Attribute]) -> dict[str, ir.Attribute]:
    """Those that tell the caller's element type."""
    return {name: entry[name] for name in (UNSIGNED, CARRIED) if name in entry}


def _chain_from(value: ir.Value, last_uses: LastUses) -> list[ir.OpView]:
    """The inserts that are each the last to need the version before."""
    chain = []
    while True:
        users = (use.owner.opview for use in value.uses if use.operand_number == 1)
        match [op for op in users if _inserts_a_box(op)]:
            case [op] if last_uses.all_lead_to(op, value):
                chain.append(op)
                value = op.result
            case _:
                return chain


def _inserts_a_box(op: ir.OpView) -> bool:
    if name_of(op) != "tensor.insert_slice" or op.parent.name != "func.func":
        return False
    pairs = zip(_box(op), shape_of(op.result), strict=True)
    fits = all(size not in (0, DYNAMIC) and is_at_least(extent, size) for size, extent in pairs)
    return fits and all(stride == 1 for stride in op.attributes["static_strides"])


def _box(insert: ir.OpView) -> Shape:
    """The piece's shape. Its type may leave out sizes of 1."""
    piece = insert.operands[0]
    named = (
        n for n, mark in zip(shape_of(piece), piece.type.shape, strict=True) if mark == DYNAMIC
    )
    return tuple(next(named) if n == DYNAMIC else n for n in insert.attributes["static_sizes"])


def _pays(chain: list[ir.OpView], target: Target) -> bool:
    """Each update is a launch, so many of them can take longer than the pass that they avoid."""
    spared = tensor_bytes(chain[0].result.type) - sum(
        tensor_bytes(insert.operands[0].type) for insert in chain
    )
    extra_launches = max(0, len(chain) - _SHORT_CHAIN)
    return 2 * spared / target.bytes_per_second > extra_launches * target.launch_seconds


def _replace(insert: ir.OpView, layout: ir.Attribute) -> None:
    piece, base, *offsets = insert.operands
    starts, sizes = from_attribute(insert.attributes["static_offsets"]), _box(insert)
    corner = [AT_RUN_TIME if start == DYNAMIC else start for start in starts]
    with ir.InsertionPoint(insert), insert.location:
        if shape_of(piece) != sizes:
            piece = view(piece, IndexMap.reshape(shape_of(piece), sizes))
        boxed = [
            create("tensor.from_elements", [offset], [tensor_type((), offset.type)]).result
            for offset in offsets[: corner.count(AT_RUN_TIME)]
        ]
        update = create(UPDATE, [base, piece, *boxed], [base.type], corner=corner, layouts=[layout])
    insert.result.replace_all_uses_with(update.result)
    insert.erase()
