"""The tile kernels that one fusion becomes, and the tensors between them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.algebra.size import hint
from ...dialects.layout import layout_attribute
from ...dialects.support.attributes import to_attribute
from ...dialects.support.elements import element_bytes, tensor_bytes
from ...dialects.support.mlir import ir
from ...dialects.support.ops import (
    add_block,
    body_of,
    create,
    defining_op,
    tensor_type,
    terminator_of,
    types_of,
)
from ...dialects.tile import updates_of
from ..analysis.graph import is_update
from ..analysis.layouts import Layouts
from ..kernel_ir.stage import Stage, size_of
from ..kernel_ir.terms import BufferRef
from .tiling import ScheduledStage, Tiling

WriteStage = Callable[[Stage, Tiling, int, Mapping[BufferRef, ir.Value]], int]
"""Writes a tile.stage for so many threads, and returns the shared memory that it takes."""


class LaunchWriter:
    def __init__(self, fusion: ir.OpView, inputs: list[ir.Value], layouts: Layouts) -> None:
        self._fusion, self.layouts = fusion, layouts
        self._values = {("input", position): value for position, value in enumerate(inputs)}
        body = body_of(fusion)
        for position, result in enumerate(terminator_of(body).operands):
            if (op := defining_op(result)) is not None and is_update(op):
                self._values["result", position] = fusion.operands[op.operands[0].arg_number]
        self.ops: list[ir.OpView] = []

    @property
    def results(self) -> list[ir.Value]:
        return [self._values["result", position] for position in range(len(self._fusion.results))]

    def keep(self, kernel: ir.OpView, scheduled: Sequence[ScheduledStage]) -> None:
        """Makes a kernel that was written for these stages the next launch."""
        pairs = zip(_written(scheduled), kernel.results, strict=True)
        self._values |= {(buffer.role, buffer.position): value for buffer, value in pairs}
        self.layouts.infer(kernel)
        self.ops.append(kernel)

    def write(self, scheduled: Sequence[ScheduledStage], write_stage: WriteStage) -> ir.OpView:
        """A tile.kernel that could be the next launch."""
        written, (operands, places, updates) = _written(scheduled), self._parameters(scheduled)
        types, layouts = zip(*(self._result(*item) for item in written.items()), strict=True)

        threads = max(tiling.threads for _, tiling in scheduled)
        op = create("tile.kernel", operands, types, regions=1, layouts=layouts, threads=threads)
        if updates:
            op.attributes["updates"] = to_attribute(updates)
        block = add_block(op, [*types_of(operands), *types])
        buffers = {buffer: block.arguments[place] for buffer, place in places.items()}
        with ir.InsertionPoint(block):
            shared_bytes = max([write_stage(*each, threads, buffers) for each in scheduled])
        op.attributes["shared_bytes"] = to_attribute(shared_bytes)
        moved = _moved_bytes(op, [stage for stage, _ in scheduled])
        report = {"bytes": moved, "stages": [_modelled(tiling) for _, tiling in scheduled]}
        op.attributes["report"] = to_attribute(report)
        return op

    def copy(self, scheduled: Sequence[ScheduledStage], model: ir.OpView) -> ir.OpView:
        """The same from the kernel of an equal fusion."""
        op = model.operation.clone()
        op.location = ir.Location.current
        for position, operand in enumerate(self._parameters(scheduled)[0]):
            op.operands[position] = operand
        return op.opview

    def _parameters(
        self, scheduled: Sequence[ScheduledStage]
    ) -> tuple[list[ir.Value], dict[BufferRef, int], list[tuple[int, int]]]:
        """A kernel's operands, each buffer's place among its block's arguments, and its updates."""
        loaded = {load.buffer for stage, _ in scheduled for load in stage.loads}
        places, operands = dict[BufferRef, int](), list[ir.Value]()
        for buffer in sorted(loaded, key=_order):
            places[buffer] = len(operands)
            operands += [self._values[b.role, b.position] for b in buffer.members or [buffer]]
        updates, written = [], _written(scheduled)
        for number, buffer in enumerate(written):
            # The rest of a result may be an update's base, or the work of an earlier launch.
            if (base := self._values.get((buffer.role, buffer.position))) is not None:
                updates.append((len(operands), number))
                operands.append(base)
        places |= {buffer: len(operands) + n for n, buffer in enumerate(written)}
        return operands, places, updates

    def _result(self, buffer: BufferRef, element: ir.Type) -> tuple[ir.Type, ir.Attribute]:
        if buffer.role == "result":
            fusion, position = self._fusion, buffer.position
            return fusion.results[position].type, fusion.attributes["layouts"][position]
        shape = [buffer.elements]
        return tensor_type(shape, element), layout_attribute(MemoryLayout.dense(shape))


def _written(scheduled: Sequence[ScheduledStage]) -> dict[BufferRef, ir.Type]:
    elements = {store.buffer: store.value.type for stage, _ in scheduled for store in stage.stores}
    return dict(sorted(elements.items(), key=lambda item: _order(item[0])))


def _modelled(tiling: Tiling) -> dict[str, Any]:
    """What the cost model made of a stage, to be set beside a measured time."""
    return {
        "extents": [hint(dim.extent) for dim in tiling.tile],
        "tile": list(tiling.tile.values()),
        "seconds": float(tiling.seconds),
        "efficiency_gap": float(tiling.efficiency_gap),
    }


def _moved_bytes(kernel: ir.OpView, stages: Sequence[Stage]) -> int:
    """Of a tensor that is updated, only the part that is written counts."""
    bases = {base for base, _ in updates_of(kernel)}
    written = (
        (size_of(store.address.dims) if store.buffer.role == "result" else store.buffer.elements)
        * element_bytes(store.value.type)
        for stage in stages
        for store in stage.stores
    )
    return hint(sum(written)) + sum(tensor_bytes(x.type) for x in kernel.operands if x not in bases)


def _order(buffer: BufferRef) -> tuple[str, int]:
    return buffer.role, buffer.position
