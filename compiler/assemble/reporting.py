"""Gathers what the passes noted in the IR into a report."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from typing import Any

from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.algebra.size import hint
from ...dialects.layout import result_layouts
from ...dialects.support.attributes import from_attribute
from ...dialects.support.entry import CONCATS, tensor_labels
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, defining_op, name_of
from ...dialects.targets import SMALL_KERNEL_BYTES
from ...passes.analysis.graph import BIND, JOIN
from ...passes.tile.exceptions import label_of
from ...passes.tile.summary import concat_fates
from ..executable import Executable
from ..report import (
    ConcatReport,
    CopyReport,
    KernelReport,
    Occupancy,
    Prediction,
    Report,
    SizeReport,
)
from ..report.findings import LOWERINGS
from .tensors import Tensors, expression

_Notes = dict[str, Any]
_NAMED_TENSORS = 3


def gather_report(
    function: ir.OpView, launched: Sequence[ir.OpView], executable: Executable
) -> Report:
    """Where the function calls others, the program's launches and arena are not only its own."""
    launches = {op: _at_hints(from_attribute(op.attributes["report"])) for op in launched}
    labels_of = cache(tensor_labels)
    copies = [
        CopyReport(
            op.kernel.value,
            launches[op]["bytes"],
            _cause(op, launches, labels_of(op.parent.opview)),
        )
        for op in launched
        if "move" in launches[op]
    ]
    tensors = Tensors(function, launches)
    kernels = [_kernel(op, launches[op], tensors) for op in launched]
    concats = list(_concats(function, launches))
    least = _least_bytes(launches, tensors)
    arena = executable.arena_bytes
    sizes = [SizeReport(**asdict(symbol)) for symbol in executable.symbols]
    needs = [f"{size} >= 0: {reason}" for size, reason in executable.constraints]
    return Report(
        kernels,
        hint(arena),
        copies,
        concats,
        tensors.reports,
        least,
        sizes,
        needs,
        expression(arena),
    )


def _at_hints(notes: Any) -> Any:
    if isinstance(notes, dict):
        return {name: _at_hints(note) for name, note in notes.items()}
    return tuple(map(_at_hints, notes)) if isinstance(notes, tuple) else hint(notes)


def _least_bytes(launches: Mapping[ir.OpView, _Notes], tensors: Tensors) -> int:
    """Of an input that several kernels read, it counts the most that one of them needs."""
    needed, written = defaultdict[int, int](int), dict[int, int]()
    for op, notes in launches.items():
        for value, count in zip((*op.operands, *op.results), notes["least_bytes"], strict=True):
            for number in tensors.numbers([value]):
                needed[number] = max(needed[number], count)
                if value in list(op.results):
                    written[number] = count
    return sum(
        written.get(number, tensor.bytes) if tensor.role == "result" else needed[number]
        for number, tensor in enumerate(tensors.reports)
        if tensor.role != "temporary"
    )


def _kernel(launch: ir.OpView, notes: _Notes, tensors: Tensors) -> KernelReport:
    predicted = Prediction(**notes["predicted"]) if "predicted" in notes else None
    least = sum(notes["least_bytes"])
    is_guaranteed = notes["bytes"] >= SMALL_KERNEL_BYTES and not notes["exceptions"]
    return KernelReport(
        name=launch.kernel.value,
        ops=list(notes["ops"]),
        reason=notes["reason"],
        moves_only="move" in notes,
        exceptions=list(notes["exceptions"]),
        bytes=notes["bytes"],
        predicted=predicted,
        modelled=Occupancy(**notes["modelled"]) if "modelled" in notes else None,
        locations=list(notes["locations"]),
        layers=list(notes["layers"]),
        reads=tensors.numbers(launch.operands),
        writes=tensors.numbers(launch.results),
        least_bytes=least,
        distance=round(predicted.dram_bytes / least, 2) if predicted and least else None,
        misses=list(notes.get("misses", ())) if is_guaranteed else [],
        multiply_adds=notes["multiply_adds"],
        multiply_add_expression=expression(
            from_attribute(launch.attributes["report"]["multiply_adds"])
        ),
        multiply_add_rate=notes["multiply_add_rate"],
    )


def _cause(
    launch: ir.OpView, launches: Mapping[ir.OpView, _Notes], labels: Mapping[ir.Value, str]
) -> str:
    """What a copy moves, and why no kernel with arithmetic does that on the way."""

    def listed(tensors: Iterable[ir.Value]) -> str:
        names = [label_of(tensor, labels) for tensor in tensors]
        if len(names) > _NAMED_TENSORS:
            return f"{len(names)} tensors"
        return " and ".join(names)

    notes, targets = launches[launch], listed(launch.results)
    if not launch.operands:
        what = f"fills {targets}"
    else:
        what = f"{notes['move']} {listed(launch.operands)} into {targets}"
    before = [launches[op] for op in map(defining_op, launch.operands) if op in launches]
    if not all(result in labels for result in launch.results):
        return f"{what} ({notes['reason']})"
    if before:
        return f"{what} (of the kernel before it: {before[0]['reason']})"
    return f"{what} (there is no arithmetic to fuse it with)"


def _through_phases(function: ir.OpView) -> Iterator[ir.OpView]:
    for op in body_of(function):
        yield op
        if name_of(op) == BIND:
            yield from _through_phases(ir.SymbolTable(function.parent)[op.callee.value])


def _concats(function: ir.OpView, launches: Mapping[ir.OpView, _Notes]) -> Iterator[ConcatReport]:
    attributes = function.operation.parent.attributes
    fates = defaultdict[int, list[_Notes]](list)
    for op in _through_phases(function):
        if op in launches:
            notes = list(launches[op].get("concats", ()))
            # A kernel that only moves data is charged to a concat that it copies.
            copied = [note for note in notes if "copied" in note] if "move" in launches[op] else []
            notes += [{"concat": note["concat"], "launches": 1} for note in copied[:1]]
        else:
            written = {op.result: result_layouts(op)[0]} if name_of(op) == JOIN else {}
            notes = list(concat_fates(op, written))
        for note in notes:
            fates[note["concat"]].append(note)
    listed = from_attribute(attributes[CONCATS]) if CONCATS in attributes else ()
    for number, concat in enumerate(listed):
        yield _concat(_at_hints(concat), list(map(_at_hints, fates[number])))


def _concat(concat: _Notes, notes: list[_Notes]) -> ConcatReport:
    shape, axis = concat["shape"], concat["axis"]
    fates = [note for note in notes if "lowering" in note] + [{"lowering": "folded"}]
    fate = min(fates, key=lambda fate: LOWERINGS.index(fate["lowering"]))
    strides = fate.get("strides") or MemoryLayout.dense(shape).strides
    others = (strides[dim] for dim, extent in enumerate(shape) if extent > 1 and dim != axis)
    return ConcatReport(
        location=concat["location"],
        shape=list(shape),
        axis=axis,
        outermost=all(stride <= strides[axis] for stride in others),
        operands=concat["operands"],
        bytes=concat["bytes"],
        lowering=fate["lowering"],
        launches_saved=1 - sum(note.get("launches", 0) for note in notes),
        bytes_saved=2 * (concat["bytes"] - sum(note.get("copied", 0) for note in notes)),
    )
