"""Lowers tile kernels to the gpu dialect. A kernel's stages share its grid, one after another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

from ..dialects.diagnostics import error_at
from ..dialects.index import Dim, Index
from ..dialects.index_map import delinearize
from ..dialects.mlir import ir
from ..dialects.ops import add_block, body_of, create
from ..dialects.targets import VECTOR_BYTES
from .base import Pass
from .codegen.builder import Builder
from .codegen.exchange import SHARED_SYMBOL
from .codegen.kernels import lower_kernels, overlapping
from .codegen.stage import StageEmitter

_MOST_BLOCKS = (1 << 31) - 1


@dataclass(frozen=True)
class LowerToGpu(Pass):
    """Lowers each tile kernel to a gpu.module with the code of one thread."""

    name = "lower-to-gpu"

    def run(self, module: ir.Module) -> None:
        lower_kernels(module, _emit_module)


def _emit_module(kernel: ir.OpView, name: str) -> None:
    stages = list(body_of(kernel))
    if sum(stage.blocks for stage in stages) > _MOST_BLOCKS:
        raise error_at(kernel, "this needs more blocks than a GPU has", "use smaller tensors")
    with ir.InsertionPoint(add_block(create("gpu.module", regions=1, sym_name=name))):
        if kernel.shared_bytes.value:
            _declare_shared_memory()
        with ir.InsertionPoint(body := _declare_function(kernel, name)):
            pointers = dict(zip(body_of(kernel).arguments, body.arguments, strict=True))
            builder = Builder(index_bits=32)
            ids = _hardware_id(builder, "gpu.block_id"), _hardware_id(builder, "gpu.thread_id")
            _dispatch(builder, stages, *ids, kernel.threads.value, pointers)
            create("gpu.return")


def _declare_shared_memory() -> None:
    create(
        "llvm.mlir.global",
        regions=1,
        sym_name=SHARED_SYMBOL,
        global_type=ir.TypeAttr.get(ir.Type.parse("!llvm.array<0 x i8>")),
        linkage=ir.Attribute.parse("#llvm.linkage<external>"),
        addr_space=ir.Attribute.parse("3 : i32"),
        alignment=VECTOR_BYTES,
    )


def _declare_function(kernel: ir.OpView, name: str) -> ir.Block:
    unit, promises = ir.UnitAttr.get(), []
    for position, overlaps in enumerate(overlapping(kernel)):
        promise = {"llvm.align": VECTOR_BYTES}
        if not overlaps:
            promise["llvm.noalias"] = unit
            if position < len(kernel.operands):
                promise["llvm.readonly"] = unit
        promises.append(promise)
    types = [ir.Type.parse("!llvm.ptr<1>")] * len(promises)
    function = create(
        "gpu.func",
        regions=1,
        sym_name=name,
        function_type=ir.TypeAttr.get(ir.FunctionType.get(types, [])),
        arg_attrs=promises,
        known_block_size=ir.DenseI32ArrayAttr.get([kernel.threads.value, 1, 1]),
        kernel=unit,
    )
    return add_block(function, types)


def _hardware_id(builder: Builder, name: str) -> ir.Value:
    index = builder.op(name, (), ir.IndexType.get(), dimension=ir.Attribute.parse("#gpu<dim x>"))
    return builder.op("arith.index_castui", [index], builder.i32)


def _dispatch(
    builder: Builder,
    stages: Sequence[ir.OpView],
    block: ir.Value,
    thread: ir.Value,
    threads: int,
    pointers: Mapping[ir.Value, ir.Value],
) -> list[ir.Value]:
    """Finds a block's stage by binary search. `block` counts from the first of these stages."""
    if len(stages) > 1:
        first, second = stages[: len(stages) // 2], stages[len(stages) // 2 :]
        beyond = builder.arith("subi", block, sum(stage.blocks for stage in first))
        return builder.branch(
            builder.at_least(beyond, 0),
            lambda: _dispatch(builder, second, beyond, thread, threads, pointers),
            lambda: _dispatch(builder, first, block, thread, threads, pointers),
        )
    emitter = StageEmitter(builder, stages[0], threads, pointers)
    counts = [counter.extent for counter in emitter.block_counters]
    number = Dim(-1, prod(counts))
    builder.variables |= {number: block, emitter.frame.thread: thread}
    for counter, index in zip(
        emitter.block_counters, delinearize(Index.of(number), counts), strict=True
    ):
        builder.variables[counter] = builder.index(index)
    return emitter.emit()
