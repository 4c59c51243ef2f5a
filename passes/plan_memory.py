"""Gives every buffer its place: an argument, a result, a constant, or an offset in one arena.

Each kernel and call gets the attribute `buffers`: a space, a position and a size in bytes for each
operand and result. Temporaries whose lives do not overlap share the arena's bytes.
"""

from dataclasses import dataclass

from ..dialects.attributes import to_attribute
from ..dialects.diagnostics import error_at
from ..dialects.elements import element_bytes
from ..dialects.entry import (
    ARGUMENTS,
    DONATED,
    RESULTS,
    REUSES,
    TEMP_BYTES,
    UNSIGNED,
    entry_function,
    set_signature_attributes,
    signature_attributes,
)
from ..dialects.mlir import ir
from ..dialects.ops import body_of, name_of, nested_ops, terminator_of
from .analysis.graph import CALL, VIEW, is_call, is_stored_constant, is_work, through_views
from .analysis.layouts import Layouts
from .base import Pass

_ALIGNMENT = 256


@dataclass(eq=False)
class _Storage:
    """The memory of a tensor, or of all the pieces of a join."""

    size: int
    space: str = "arena"
    position: int = 0
    first: int | None = None
    """The first kernel that touches it."""
    last: int = -1


@dataclass(frozen=True)
class PlanMemory(Pass):
    """Places every buffer, with the temporaries in one arena by liveness."""

    name = "plan-memory"

    def run(self, module: ir.Module) -> None:
        function = entry_function(module)
        layouts, block = Layouts(function), body_of(function)
        for op in block:
            if is_work(op) or name_of(op) == "layout.fusion":
                raise error_at(op, "this op is in no tiled kernel", "run tile first")
        kernels = [op for op in block if name_of(op) in ("tile.kernel", CALL)]
        storages = _storages(block, layouts)
        for step, kernel in enumerate(kernels):
            for storage in (storages[value] for value in (*kernel.operands, *kernel.results)):
                storage.first = step if storage.first is None else storage.first
                storage.last = step
        _reuse_donations(function, layouts, storages, kernels)
        temporaries = [s for s in dict.fromkeys(storages.values()) if s.space == "arena"]
        function.attributes[TEMP_BYTES] = to_attribute(_pack(temporaries))
        for kernel in kernels:
            used = (storages[value] for value in (*kernel.operands, *kernel.results))
            kernel.attributes["buffers"] = to_attribute(
                [[s.space, s.position, s.size] for s in used]
            )


def _storages(block: ir.Block, layouts: Layouts) -> dict[ir.Value, _Storage]:
    def new(value: ir.Value, space: str = "arena", position: int = 0) -> _Storage:
        return _Storage(
            layouts[value].span * element_bytes(value.type.element_type), space, position
        )

    constants = [op.result for op in block if is_stored_constant(op)]
    pinned = {
        "input": block.arguments,
        "constant": constants,
        "output": terminator_of(block).operands,
    }
    storages = {
        value: new(value, space, position)
        for space, values in pinned.items()
        for position, value in enumerate(values)
    }
    for op in reversed(list(block)):
        if name_of(op) in ("tile.kernel", "layout.join", CALL, "tensor.empty"):
            storages |= {result: new(result) for result in op.results if result not in storages}
        if name_of(op) == "layout.join":
            storages |= dict.fromkeys(op.operands, storages[op.result])
    views = (op.result for op in block if name_of(op) == VIEW)  # Only calls read these.
    return storages | {view: storages[through_views(view)[0]] for view in views}


def _pack(temporaries: list[_Storage]) -> int:
    """The largest first, each in the lowest gap among those alive with it. Returns the size."""
    placed: list[_Storage] = []
    for storage in sorted(temporaries, key=lambda storage: -storage.size):
        rivals = [
            other
            for other in placed
            if (other.first or 0) <= storage.last and (storage.first or 0) <= other.last
        ]
        for rival in sorted(rivals, key=lambda rival: rival.position):
            if storage.position + storage.size <= rival.position:
                break
            end = rival.position + rival.size
            storage.position = max(storage.position, -(-end // _ALIGNMENT) * _ALIGNMENT)
        placed.append(storage)
    return max((storage.position + storage.size for storage in placed), default=0)


def _reuse_donations(
    function: ir.OpView,
    layouts: Layouts,
    storages: dict[ir.Value, _Storage],
    kernels: list[ir.OpView],
) -> None:
    """A result takes a donated argument like it, if no write can then overtake a read."""
    block = body_of(function)
    arguments, results = (signature_attributes(function, side) for side in (ARGUMENTS, RESULTS))
    donors = [(n, value) for n, value in enumerate(block.arguments) if DONATED in arguments[n]]
    for result, attributes in zip(terminator_of(block).operands, results, strict=True):
        storage = storages[result]
        for position, donor in donors:
            alike = (donor.type, layouts[donor].strides) == (result.type, layouts[result].strides)
            alike &= (UNSIGNED in arguments[position]) == (UNSIGNED in attributes)
            if not alike or storage.first is None:
                continue
            last = storages[donor].last
            if last < storage.first or (
                last == storage.first and _updates_in_place(kernels[last], donor, result)
            ):
                storage.space, storage.position = "input", position
                attributes[REUSES] = to_attribute(position)
                donors.remove((position, donor))
                break
    set_signature_attributes(function, RESULTS, results)


def _updates_in_place(kernel: ir.OpView, donor: ir.Value, result: ir.Value) -> bool:
    """Whether each element is read only by the thread that then overwrites it."""
    if is_call(kernel):
        return False
    body = body_of(kernel)
    buffers = dict(zip((*kernel.operands, *kernel.results), body.arguments, strict=True))
    stage, *others = body
    if others or stage.reduced_dims or result not in buffers:
        return False
    ops = list(nested_ops(stage))
    loads = [op for op in ops if name_of(op) == "tile.load" and op.operands[0] == buffers[donor]]
    [store] = [op for op in ops if name_of(op) == "tile.store" and op.operands[1] == buffers[result]]
    return all(
        len(load.operands) == 1
        and load.attributes["address"] == store.address
        and load.result.type == store.operands[0].type
        for load in loads
    )
