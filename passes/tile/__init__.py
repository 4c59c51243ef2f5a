"""The tile pass: from a fusion of tensor ops to the work of one block on one tile."""

from dataclasses import dataclass

from ...dialects.support.diagnostics import error_at
from ...dialects.support.entry import entry_function, target_of
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, name_of
from ..analysis.graph import is_work
from ..backend import backend_of
from ..support.base import Pass
from .tiler import Tiler


@dataclass(frozen=True)
class Tile(Pass):
    """Picks each kernel's tiles and layouts, and writes it as tile ops."""

    name = "tile"

    def run(self, module: ir.Module) -> None:
        function = entry_function(module)
        tiler = Tiler(function, backend_of(target_of(module)))
        for op in list(body_of(function)):
            if is_work(op):
                raise error_at(op, "this op is in no kernel", "run fuse and lower-concat first")
            if name_of(op) == "layout.fusion":
                with ir.InsertionPoint(op), op.location:
                    results = tiler.tile(op)
                for old, new in zip(op.results, results, strict=True):
                    old.replace_all_uses_with(new)
                op.erase()
