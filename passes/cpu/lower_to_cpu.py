"""Lowers tile kernels to functions of vector code, which run a range of tasks."""

from dataclasses import dataclass
from itertools import filterfalse
from typing import Any

from ...dialects.panel import is_chained
from ...dialects.support.diagnostics import error_at
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of
from ...dialects.targets import Target
from ..emit.kernels import Lowering, overlapping
from ..kernel_ir.reader import THREADED
from .emit.function import KernelFunction, kernel_function
from .emit.products.chains import emit_products
from .emit.stage import Tasks, emit_stage


@dataclass(frozen=True)
class LowerToCpu(Lowering):
    """Lowers each tile kernel to a module with a function of vector loops."""

    name = "lower-to-cpu"

    def emit(self, kernel: ir.OpView, name: str, target: Target) -> dict[str, Any]:
        if kernel.threads.value != 1:
            raise error_at(kernel, "this kernel was tiled for a GPU", "tile it with --target=cpu")
        with kernel_function(kernel, name) as function:
            emit_products(function, kernel)
            if THREADED in kernel.attributes:
                _emit_stages(function, kernel, function.tasks)
            elif not all(map(is_chained, body_of(kernel))):
                function.tasks(1, lambda _: _emit_stages(function, kernel, function.repeat))
        symbols = {"symbols": function.symbols} if function.symbols else {}
        return {"blocks": function.task_count, "shared_bytes": function.scratch_bytes, **symbols}


def _emit_stages(function: KernelFunction, kernel: ir.OpView, tasks: Tasks) -> None:
    is_in_place = any(overlapping(kernel))
    for stage in filterfalse(is_chained, body_of(kernel)):
        emit_stage(function, stage, is_in_place, tasks)
