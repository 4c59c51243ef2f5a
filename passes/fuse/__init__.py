"""The fuse pass: divides a function into kernels, and settles what lies between them.

That is the layout of each buffer that is free, and the lowering of each concat. Layouts are chosen
last, for the kernels as they will be. Only those around mere copies come earlier, because a copy
that has joined a sibling can no longer go.
"""

from dataclasses import dataclass

from ...dialects.layout import layout_attribute
from ...dialects.support.diagnostics import error_at
from ...dialects.support.entry import (
    FUSION,
    FUSION_MODES,
    LAYOUT,
    RESULTS,
    entry_function,
    set_signature_attributes,
    signature_attributes,
    target_of,
)
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, terminator_of
from ...errors import CompileError
from ..analysis.graph import require_normal_form
from ..analysis.layouts import Layouts, signature_layouts
from ..backend import backend_of
from ..support.base import Pass
from .buffer_layouts import BufferLayouts
from .concats import chunk_wide_concats, join_in_place
from .first_groups import first_groups
from .outline import outline
from .partition import Partition
from .planner import Planner


@dataclass(frozen=True)
class Fuse(Pass):
    """Forms a layout.fusion for each kernel.

    The mode is the module's if none is given. `tiled` converts layouts inside kernels; `block`
    keeps each change of direction in a kernel of its own; `blind` fuses into plain loops, whatever
    the directions; `off` gives each op a kernel.
    """

    name = "fuse"
    mode: str = ""

    def run(self, module: ir.Module) -> None:
        attributes = module.operation.attributes
        mode = self.mode or (attributes[FUSION].value if FUSION in attributes else "tiled")
        if mode not in FUSION_MODES:
            raise CompileError(
                f"unknown fusion mode {mode!r}", hint=f"use {', '.join(FUSION_MODES)}"
            )
        function, target = entry_function(module), target_of(module)
        backend = backend_of(target)
        require_normal_form(function)
        chunk_wide_concats(function, target)
        chooses_layouts = mode in ("tiled", "block")
        if chooses_layouts:
            backend.add_copies(function)
        partition, layouts = Partition(function), Layouts(function)
        _require_operands_in_place(partition, layouts)
        partition.replace([], first_groups(partition, mode))
        planner = Planner(partition, layouts, backend.scheduler, mode)
        if mode == "tiled":
            planner.fuse_nests()
        if mode == "off":
            for group in partition.groups:
                group.reason = "fusion is off"
        else:
            planner.fuse_producers()
        join_in_place(partition, layouts, target)
        if chooses_layouts:
            buffers = BufferLayouts(function, partition, layouts, backend.scheduler, mode)
            buffers.settle(copies_only=True)
            planner.fuse_siblings()
            buffers.settle()
        elif mode == "blind":
            planner.fuse_siblings()
        if mode != "off":
            planner.fuse_neighbours()
        _declare_chosen_layouts(function, layouts)
        outline(function, partition, layouts, plain=mode == "blind")


def _declare_chosen_layouts(function: ir.OpView, layouts: Layouts) -> None:
    entries, end = signature_attributes(function, RESULTS), terminator_of(body_of(function))
    for position, declared in enumerate(signature_layouts(function, RESULTS)):
        if declared is None:
            entries[position][LAYOUT] = layout_attribute(layouts[end.operands[position]])
    set_signature_attributes(function, RESULTS, entries)


def _require_operands_in_place(partition: Partition, layouts: Layouts) -> None:
    for call in partition.calls.values():
        if not all(map(layouts.fills, call.operands, call.required_layouts)):
            message = "an operand is not in the layout that this call requires"
            raise error_at(call, message, "run assign-layouts first")
