"""The fuse pass: divides a function into kernels, and settles how each concat is lowered."""

from dataclasses import dataclass

from ...dialects.diagnostics import error_at
from ...dialects.entry import FUSION, FUSION_MODES, entry_function, target_of
from ...dialects.mlir import ir
from ...errors import CompileError
from ..analysis.graph import require_normal_form
from ..analysis.layouts import Layouts
from ..base import Pass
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
        require_normal_form(function)
        chunk_wide_concats(function, target)
        partition, layouts = Partition(function), Layouts(function)
        _require_operands_in_place(partition, layouts)
        partition.replace([], first_groups(partition, mode))
        planner = Planner(partition, layouts, target, mode)
        if mode == "off":
            for group in partition.groups:
                group.reason = "fusion is off"
        else:
            planner.fuse_producers()
        join_in_place(partition, layouts)
        if mode != "off":
            planner.fuse_siblings()
        outline(function, partition, layouts, plain=mode == "blind")


def _require_operands_in_place(partition: Partition, layouts: Layouts) -> None:
    for call in partition.calls.values():
        if not all(map(layouts.fills, call.operands, call.required_layouts)):
            message = "an operand is not in the layout that this call requires"
            raise error_at(call, message, "run assign-layouts first")
