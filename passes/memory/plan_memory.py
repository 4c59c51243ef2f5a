"""Gives every buffer its place: an argument, a result, a constant, or an offset in one arena.

Each kernel and call gets the attribute `buffers`: a space, a position and a size in bytes for each
operand and result. The pieces of a join share its storage, and so do the versions of a tensor that
is updated. A result takes a donated argument's memory where that is safe, and temporaries whose
live ranges do not overlap share the arena's bytes. On a GPU they may also reuse a result that has
yet to be written. `verify-memory` checks all of it.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from ...dialects.algebra.size import Size, hint, is_at_least
from ...dialects.support.attributes import to_attribute
from ...dialects.support.diagnostics import error_at
from ...dialects.support.elements import CARRIED, element_bytes
from ...dialects.support.entry import (
    ARGUMENTS,
    DONATED,
    RESULTS,
    REUSES,
    TEMP_BYTES,
    UNSIGNED,
    Side,
    entry_function,
    set_signature_attributes,
    signature_attributes,
    target_of,
)
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, name_of, nested_ops, shape_of, terminator_of
from ...dialects.support.outlined import OUTLINED
from ...dialects.tile import (
    indices_of,
    layout_name,
    offsets_of,
    overreaches,
    reached_buffers,
    stage_of,
    updates_of,
)
from ..analysis.donations import callers_donations, may_fail
from ..analysis.graph import (
    BIND,
    HOST_OPS,
    JOIN,
    VIEW,
    is_call,
    is_stored_constant,
    is_work,
    through_views,
)
from ..analysis.layouts import Layouts, signature_layouts
from ..support.base import Pass
from .arena import LiveRange, lay_out, reuse_outputs

_IN_EVERY_THREAD = "tile.convert", "tile.accumulate", "tile.reduce"


@dataclass(eq=False)
class _Storage:
    """The memory of a tensor, with that of its pieces and its earlier versions."""

    size: Size
    space: str = "arena"
    position: Size = 0
    first: int = -1
    """The first kernel that touches it, if any does."""
    last: int = -1


_Storages = dict[ir.Value, _Storage]


@dataclass(frozen=True)
class PlanMemory(Pass):
    """Places every buffer, with the temporaries in one arena by liveness."""

    name = "plan-memory"

    def run(self, module: ir.Module) -> None:
        function = entry_function(module)
        block = body_of(function)
        for op in block:
            if is_work(op) or name_of(op) == "layout.fusion":
                raise error_at(op, "this op is in no tiled kernel", "run tile first")
        kernels = [op for op in block if name_of(op) in ("tile.kernel", *HOST_OPS)]
        storages = _storages(block, Layouts(function))
        uses = [[storages[value] for value in (*op.operands, *op.results)] for op in kernels]
        for step, used in enumerate(uses):
            for storage in used:
                storage.first, storage.last = step if storage.first < 0 else storage.first, step
        _reuse_donations(function, storages, kernels)

        temporaries = [s for s in dict.fromkeys(storages.values()) if s.space == "arena"]
        temporaries = [storage for storage in temporaries if storage.first >= 0]
        outputs = _reusable_outputs(block, storages) if target_of(module).reuses_outputs else []
        end = _place_temporaries(temporaries, outputs)
        function.attributes[TEMP_BYTES] = to_attribute(end)
        for kernel, used in zip(kernels, uses, strict=True):
            kernel.attributes["buffers"] = to_attribute(
                [[s.space, s.position, s.size] for s in used]
            )


def _storages(block: ir.Block, layouts: Layouts) -> _Storages:
    def new(value: ir.Value, space: str = "arena", position: int = 0) -> _Storage:
        size = layouts[value].footprint * element_bytes(value.type.element_type)
        return _Storage(size, space, position)

    constants = [op.result for op in block if is_stored_constant(op)]
    pinned = {
        "output": terminator_of(block).operands,
        "constant": constants,
        "input": block.arguments,
    }
    storages = {
        value: new(value, space, position)
        for space, values in pinned.items()
        for position, value in enumerate(values)
    }
    for op in reversed(list(block)):
        if name_of(op) in ("tile.kernel", JOIN, *HOST_OPS, "tensor.empty"):
            storages |= {result: new(result) for result in op.results if result not in storages}
        if name_of(op) == JOIN:
            storages |= dict.fromkeys(op.operands, storages[op.result])
        for base, result in updates_of(op):
            if base in storages:
                home = storages[base]
                storages[result].space, storages[result].position = home.space, home.position
            storages[base] = storages[result]
    views = (op.result for op in block if name_of(op) == VIEW)  # Only calls read these.
    return storages | {view: storages[through_views(view)[0]] for view in views}


def _reusable_outputs(block: ir.Block, storages: _Storages) -> list[_Storage]:
    """The results that a temporary may reuse. Gaps in one are the caller's own memory."""
    if any(name_of(op) == BIND for op in block):  # They are made only once their sizes are found.
        return []
    results = {
        storages[value]: prod(shape_of(value)) * element_bytes(value.type.element_type)
        for value in terminator_of(block).operands
    }
    return [s for s, size in results.items() if s.space == "output" and s.size == size]


def _place_temporaries(temporaries: list[_Storage], outputs: list[_Storage]) -> Size:
    """Returns the size of the arena. None reuses a result unless that makes it smaller."""
    live_ranges = [LiveRange(storage.size, storage.first, storage.last) for storage in temporaries]

    def plan(reused: dict[int, int]) -> tuple[Size, list[Size], dict[int, int]]:
        left = [
            live._replace(size=0) if n in reused else live for n, live in enumerate(live_ranges)
        ]
        offsets, end = lay_out(left)
        return end, offsets, reused

    plans = [plan({})]
    idle = [LiveRange(output.size, 0, output.first - 1) for output in outputs]
    if reused := reuse_outputs(live_ranges, idle):
        plans.append(plan(reused))
    size, offsets, reused = min(plans, key=lambda plan: hint(plan[0]))
    for storage, offset in zip(temporaries, offsets, strict=True):
        storage.position = offset
    for number, room in reused.items():
        temporaries[number].space, temporaries[number].position = "output", outputs[room].position
    return size


def _reuse_donations(function: ir.OpView, storages: _Storages, kernels: list[ir.OpView]) -> None:
    """A result takes a donated argument like it, if no write can then overtake a read.

    First come those that a kernel can overwrite as it reads them, which no earlier result could
    take. Then each result, from the earliest, takes the donor that has been dead the longest.
    A result that is written before a check takes none of the caller's.
    """
    block = body_of(function)
    returned = [storages[value] for value in terminator_of(block).operands]
    entries = signature_attributes(function, ARGUMENTS)
    donated = {storages[x] for x, e in zip(block.arguments, entries, strict=True) if DONATED in e}
    donated.difference_update(returned)
    given = zip((storages[x] for x in block.arguments), _kinds(function, ARGUMENTS), strict=True)
    donors = {storage: kind for storage, kind in given if storage in donated}
    takers = dict(zip(returned, _kinds(function, RESULTS), strict=True))
    checks = (step for step, op in enumerate(kernels) if may_fail(op))
    unchecked = max(checks, default=-1) if callers_donations(function) else -1
    takers = {
        s: kind
        for s, kind in takers.items()
        if s.space == "output" and s.size != 0 and not 0 <= s.first <= unchecked
    }

    def give(donor: _Storage, taker: _Storage) -> None:
        taker.space, taker.position = "input", donor.position
        del donors[donor], takers[taker]

    for step in sorted({s.last for s in donors} & {s.first for s in takers}):
        for donor, taker in _overwritable(kernels[step], storages):
            are_free = donor in donors and taker in takers
            if are_free and donors[donor] == takers[taker] and donor.last == taker.first:
                give(donor, taker)
    queues = defaultdict[object, deque[_Storage]](deque)
    for donor in sorted(donors, key=lambda storage: storage.last):
        queues[donors[donor]].append(donor)
    for taker in sorted(takers, key=lambda storage: storage.first):
        if (queue := queues[takers[taker]]) and queue[0].last < taker.first:
            give(queue.popleft(), taker)

    results = signature_attributes(function, RESULTS)
    for storage, entry in zip(returned, results, strict=True):
        if storage.space == "input" and storage.size != 0:
            entry[REUSES] = to_attribute(storage.position)
    set_signature_attributes(function, RESULTS, results)


def _kinds(function: ir.OpView, side: Side) -> list[object]:
    """Equal for an argument and a result that the caller would see as the same kind of array."""
    signature = function.attributes["function_type"].value
    types = signature.inputs if side == ARGUMENTS else signature.results
    signs = [(UNSIGNED in e, e.get(CARRIED)) for e in signature_attributes(function, side)]
    # A loop's next trip must find each part of its state where this one did.
    places = [n if OUTLINED in function.attributes else None for n in range(len(signs))]
    return list(zip(types, signature_layouts(function, side), signs, places, strict=True))


def _overwritable(kernel: ir.OpView, storages: _Storages) -> Iterator[tuple[_Storage, _Storage]]:
    """What a kernel reads and what it writes, wherever the two could be the same memory.

    That takes a single store, and loads that all come before it and mirror it.
    """
    if is_call(kernel):
        return
    buffers = [storages[value] for value in (*kernel.operands, *kernel.results)]
    patterns = defaultdict[_Storage, set[object]](set)
    readers = defaultdict[object, list[_Storage]](list)
    last_read, stores = dict[_Storage, int](), defaultdict[_Storage, list[tuple[int, object]]](list)
    for time, op in enumerate(nested_ops(kernel)):
        if name_of(op) == "tile.load":
            pattern = None if overreaches(op) else _pattern(op, op.result)
            for source in buffers[reached_buffers(op)]:
                patterns[source].add(pattern)
                readers[pattern].append(source)
                last_read[source] = time
        elif name_of(op) == "tile.store":
            stores[buffers[op.buffer.arg_number]].append((time, _pattern(op, op.value)))
    for target, [(time, pattern), *others] in stores.items():
        for source in readers[pattern] if pattern and not others else ():
            if patterns[source] == {pattern} and last_read[source] < time:
                yield source, target


def _pattern(access: ir.OpView, tile: ir.Value) -> object:
    """Equal for accesses in which each address is one thread's, and the same one's. Else None."""
    stage = stage_of(access)
    [address] = indices_of(access, "address", stage.space)
    is_indirect = bool(offsets_of(access)) or "table" in access.attributes
    is_broadcast = not is_at_least(prod(dim.extent for dim in address.dims), prod(stage.space))
    # A thread that holds a second copy never stores it, and loads it only for these ops' sake.
    is_replicated = not all(stage.tile_layouts[layout_name(tile)].thread.images)
    is_read_twice = is_replicated and any(
        name_of(op) in _IN_EVERY_THREAD or offsets_of(op) for op in nested_ops(stage)
    )
    if is_indirect or is_broadcast or is_read_twice or any(address.divisions()):
        return None
    return body_of(stage), address, layout_name(tile)
