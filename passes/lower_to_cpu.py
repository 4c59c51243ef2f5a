"""Lowers tile kernels to plain loops: a nest for each stage, with one tile in its body."""

from dataclasses import dataclass

from ..dialects.diagnostics import error_at
from ..dialects.mlir import ir
from ..dialects.ops import add_block, body_of, create
from .base import Pass
from .codegen.builder import Builder
from .codegen.kernels import lower_kernels
from .codegen.parameters import Parameters
from .codegen.stage import StageEmitter


@dataclass(frozen=True)
class LowerToCpu(Pass):
    """Lowers each tile kernel to a module with a function of plain loops."""

    name = "lower-to-cpu"

    def run(self, module: ir.Module) -> None:
        lower_kernels(module, _emit_module)


def _emit_module(kernel: ir.OpView, name: str) -> None:
    if kernel.threads.value != 1:
        raise error_at(kernel, "this kernel was tiled for a GPU", "tile it with --target=cpu")
    pointer = ir.Type.parse("!llvm.ptr")
    with ir.InsertionPoint(add_block(create("builtin.module", regions=1, sym_name=name))):
        signature = ir.TypeAttr.get(ir.FunctionType.get([pointer], []))
        function = create("func.func", regions=1, sym_name=name, function_type=signature)
    with ir.InsertionPoint(body := add_block(function, [pointer])):
        builder = Builder(index_bits=64)
        parameters = Parameters(builder, kernel, list(body.arguments), array_of=pointer)
        for stage in body_of(kernel):
            _emit_loops(builder, StageEmitter(builder, stage, 1, parameters))
        create("func.return")


def _emit_loops(builder: Builder, emitter: StageEmitter) -> None:
    builder.loops(emitter.block_counters, [], lambda _: emitter.emit())
