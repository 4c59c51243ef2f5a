"""Lowers tile kernels to plain loops: a nest for each stage, with one tile in its body."""

from dataclasses import dataclass
from itertools import filterfalse

from ..dialects.diagnostics import error_at
from ..dialects.mlir import ir
from ..dialects.ops import body_of
from ..dialects.panel import is_product
from .base import Pass
from .codegen.kernels import lower_kernels
from .codegen.parameters import Parameters
from .codegen.stage import StageEmitter
from .cpu.function import KernelFunction, kernel_function
from .panels.emit import emit_products


@dataclass(frozen=True)
class LowerToCpu(Pass):
    """Lowers each tile kernel to a module with a function of plain loops."""

    name = "lower-to-cpu"

    def run(self, module: ir.Module) -> None:
        lower_kernels(module, _emit_module)


def _emit_module(kernel: ir.OpView, name: str) -> dict[str, int]:
    if kernel.threads.value != 1:
        raise error_at(kernel, "this kernel was tiled for a GPU", "tile it with --target=cpu")
    with kernel_function(kernel, name) as function:
        emit_products(function, kernel)
        for stage in filterfalse(is_product, body_of(kernel)):
            _emit_stage(function, kernel, stage)
    return {"blocks": function.task_count, "shared_bytes": function.scratch_bytes}


def _emit_stage(function: KernelFunction, kernel: ir.OpView, stage: ir.OpView) -> None:
    builder, buffers = function.builder, function._buffers
    parameters = Parameters(builder, kernel, [buffers], array_of=buffers.type)
    emitter = StageEmitter(builder, stage, 1, parameters)
    function.tasks(1, lambda _: builder.loops(emitter.block_counters, [], lambda _: emitter.emit()))
