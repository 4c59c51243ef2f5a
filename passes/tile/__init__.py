"""The tile pass: from a fusion of tensor ops to the work of one block on one tile."""

from dataclasses import dataclass
from math import prod

from ...dialects.attributes import to_attribute
from ...dialects.diagnostics import error_at
from ...dialects.entry import entry_function, target_of
from ...dialects.layout import result_layouts
from ...dialects.mlir import ir
from ...dialects.ops import add_block, body_of, create, name_of, terminator_of, types_of
from ...dialects.targets import Target
from ..analysis.cost import SHARED_BYTES, Tiling
from ..analysis.graph import is_work
from ..analysis.kernel import Kernel, describe_kernel
from ..analysis.layouts import Layouts
from ..analysis.stage import Stage
from ..analysis.trace import Refusal
from ..base import Pass
from .summary import summarize
from .thread_layouts import assign_thread_layouts
from .writer import StageWriter

_PLAIN_THREADS = 256


@dataclass(frozen=True)
class Tile(Pass):
    """Picks each kernel's tiles and layouts, and writes it as tile ops."""

    name = "tile"

    def run(self, module: ir.Module) -> None:
        function, target = entry_function(module), target_of(module)
        layouts = Layouts(function)
        for op in list(body_of(function)):
            if is_work(op):
                raise error_at(op, "this op is in no kernel", "run fuse and lower-concat first")
            if name_of(op) == "layout.fusion":
                with ir.InsertionPoint(op), op.location:
                    tiled = _tile(op, layouts, target)
                layouts.infer(tiled)
                for old, new in zip(op.results, tiled.results, strict=True):
                    old.replace_all_uses_with(new)
                op.erase()


def _tile(fusion: ir.OpView, layouts: Layouts, target: Target) -> ir.OpView:
    body = body_of(fusion)
    outside = dict(zip(body.arguments, fusion.operands, strict=True))
    results = list(zip(terminator_of(body).operands, result_layouts(fusion), strict=True))
    work = {op for op in body if is_work(op)}
    try:
        kernel = describe_kernel(work, results, lambda value: layouts[outside[value]], target)
    except Refusal as refusal:
        raise error_at(fusion, f"these ops cannot be one kernel: {refusal}") from None
    inputs = [outside[value] for value in kernel.inputs]

    if target.is_gpu and "plain" not in fusion.attributes:
        op = _write(fusion, inputs, kernel, [tiling for _, tiling in kernel.stages], plain=False)
        if op.shared_bytes.value <= SHARED_BYTES:
            return op
        op.erase()
    threads = _PLAIN_THREADS if target.is_gpu else 1
    tilings = [_plain_tiling(stage, threads) for stage, _ in kernel.stages]
    return _write(fusion, inputs, kernel, tilings, plain=True)


def _plain_tiling(stage: Stage, threads: int) -> Tiling:
    """An element a thread, along what is written. It can run any stage."""
    tile = dict.fromkeys(stage.dims, 1)
    for dim in reversed(stage.parallel if stage.is_sequential else stage.dims):
        tile[dim] = min(dim.extent, 1 << (threads // prod(tile.values())).bit_length() - 1)
    return Tiling(tile, threads, seconds=0)


def _write(
    fusion: ir.OpView, inputs: list[ir.Value], kernel: Kernel, tilings: list[Tiling], plain: bool
) -> ir.OpView:
    threads = max(tiling.threads for tiling in tilings)
    stages = [stage for stage, _ in kernel.stages]
    op = create(
        "tile.kernel",
        inputs,
        types_of(fusion.results),
        regions=1,
        layouts=fusion.attributes["layouts"],
        threads=threads,
        report=summarize(fusion, stages),
    )
    block = add_block(op, types_of([*inputs, *fusion.results]))
    buffers, shared_bytes = list(block.arguments), 0
    with ir.InsertionPoint(block):
        for stage, tiling in zip(stages, tilings, strict=True):
            assignment = assign_thread_layouts(stage, tiling.tile, threads, plain)
            writer = StageWriter(stage, assignment, buffers, buffers[len(inputs) :])
            writer.write()
            shared_bytes = max(shared_bytes, writer.shared_bytes)
    op.attributes["shared_bytes"] = to_attribute(shared_bytes)
    return op
