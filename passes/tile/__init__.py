"""The tile pass: from a fusion of tensor ops to the work of one block on one tile."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from ...dialects.attributes import to_attribute
from ...dialects.diagnostics import error_at
from ...dialects.entry import entry_function, target_of
from ...dialects.layout import layout_attribute, result_layouts
from ...dialects.memory_layout import MemoryLayout
from ...dialects.mlir import ir
from ...dialects.ops import (
    add_block,
    body_of,
    create,
    name_of,
    tensor_type,
    terminator_of,
    types_of,
)
from ...dialects.targets import Target
from ..analysis.combiners import with_wide_sums
from ..analysis.cost import SHARED_BYTES, Tiling
from ..analysis.graph import is_work
from ..analysis.kernel import describe_kernel
from ..analysis.layouts import Layouts
from ..analysis.phases import Phase
from ..analysis.stage import Stage
from ..analysis.terms import Buffer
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
                    results = _tile(op, layouts, target)
                for old, new in zip(op.results, results, strict=True):
                    layouts.infer(new.owner)
                    old.replace_all_uses_with(new)
                op.erase()


def _tile(fusion: ir.OpView, layouts: Layouts, target: Target) -> list[ir.Value]:
    """The fusion's results, as those of one or more tile kernels."""
    body = body_of(fusion)
    outside = dict(zip(body.arguments, fusion.operands, strict=True))
    results = list(zip(terminator_of(body).operands, result_layouts(fusion), strict=True))
    work = {op for op in body if is_work(op)}

    def write(plain: bool) -> _Launches:
        try:
            kernel = describe_kernel(
                work, results, lambda x: layouts[outside[x]], target, not plain
            )
        except Refusal as refusal:
            raise error_at(fusion, f"these ops cannot be one kernel: {refusal}") from None
        launches = _Launches(fusion, [outside[value] for value in kernel.inputs])
        for phases in kernel.launches:
            launches.add([_plain(stage, target) for stage, _ in phases] if plain else phases, plain)
        return launches

    launches = write(plain="plain" in fusion.attributes or not target.is_gpu)
    if any(op.shared_bytes.value > SHARED_BYTES for op in launches.ops):
        for op in reversed(launches.ops):
            op.erase()
        launches = write(plain=True)
    return [launches.values["result", position] for position in range(len(results))]


def _plain(stage: Stage, target: Target) -> Phase:
    """An element a thread, along what is written. It can run any stage."""
    threads, tile = _PLAIN_THREADS if target.is_gpu else 1, dict.fromkeys(stage.dims, 1)
    for dim in reversed(stage.parallel if stage.is_sequential else stage.dims):
        room = threads // prod(tile.values())
        tile[dim] = min(dim.extent, 1 << room.bit_length() - 1)
    return stage if target.is_gpu else with_wide_sums(stage), Tiling(tile, threads)


class _Launches:
    """The tile kernels that one fusion becomes, and the tensors between them."""

    def __init__(self, fusion: ir.OpView, inputs: list[ir.Value]) -> None:
        self.fusion = fusion
        self.ops: list[ir.OpView] = []
        self.values = {("input", position): value for position, value in enumerate(inputs)}

    def add(self, phases: Sequence[Phase], plain: bool) -> None:
        stages = [stage for stage, _ in phases]
        places, operands = dict[Buffer, int](), list[ir.Value]()
        for buffer in dict.fromkeys(load.buffer for stage in stages for load in stage.loads):
            places[buffer] = len(operands)
            operands += [self.values[b.role, b.position] for b in buffer.members or [buffer]]
        elements = {store.buffer: store.value.type for stage in stages for store in stage.stores}
        written = sorted(elements, key=lambda buffer: (buffer.role, buffer.position))
        places |= {buffer: len(operands) + n for n, buffer in enumerate(written)}
        types, layouts = zip(*(self._result(b, elements[b]) for b in written), strict=True)

        threads = max(tiling.threads for _, tiling in phases)
        op = create("tile.kernel", operands, types, regions=1, layouts=layouts, threads=threads)
        block, shared_bytes = add_block(op, [*types_of(operands), *types]), 0
        buffers = {buffer: block.arguments[place] for buffer, place in places.items()}
        with ir.InsertionPoint(block):
            for stage, tiling in phases:
                assignment = assign_thread_layouts(stage, tiling.tile, threads, plain)
                writer = StageWriter(stage, assignment, buffers)
                writer.write()
                shared_bytes = max(shared_bytes, writer.shared_bytes)
        op.attributes["shared_bytes"] = to_attribute(shared_bytes)
        op.attributes["report"] = to_attribute(summarize(self.fusion, op, stages))
        self.values |= {(b.role, b.position): x for b, x in zip(written, op.results, strict=True)}
        self.ops.append(op)

    def _result(self, buffer: Buffer, element: ir.Type) -> tuple[ir.Type, ir.Attribute]:
        if buffer.role == "result":
            fusion, position = self.fusion, buffer.position
            return fusion.results[position].type, fusion.attributes["layouts"][position]
        shape = [buffer.elements]
        return tensor_type(shape, element), layout_attribute(MemoryLayout.dense(shape))
