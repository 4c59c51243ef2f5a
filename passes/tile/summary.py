"""What the report says of a kernel. It is noted while the kernel still holds its source's ops."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Any

from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.layout import result_layouts
from ...dialects.support.diagnostics import layer_of, place_of, source_ops
from ...dialects.support.elements import tensor_bytes
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, name_of, terminator_of
from ..analysis.concat_marks import concat_numbers
from ..analysis.graph import CONCAT, COPY, GENERIC, JOIN, UPDATE, VIEW, is_placeholder
from ..kernel_ir.stage import Stage
from .arithmetic import multiply_adds

_WORK = GENERIC, CONCAT, UPDATE
_SPLIT = "a reduction is split among blocks to fill the machine, and the next launch takes it up"


def computing_sources(ops: Iterable[ir.OpView]) -> set[ir.Attribute]:
    """The source's ops that became more than views."""
    work = (op for op in ops if name_of(op) in _WORK and not _is_splat(op))
    return {source.attr for op in work for source in source_ops(op.location)}


def summarize(
    fusion: ir.OpView, stages: Sequence[Stage], computing: Set[ir.Attribute]
) -> dict[str, Any]:
    """`computing` is `computing_sources` of the whole function."""
    body = body_of(fusion)
    sources = _sources(body, computing)
    is_split = any(store.buffer.role == "scratch" for stage in stages for store in stage.stores)
    summary = {
        "ops": [source.name_str for source in sources.values()] or [COPY],
        "locations": [place_of(source) for source in sources.values()] or [""],
        "layers": [layer_of(source.child_loc) for source in sources.values()] or [""],
        "multiply_adds": multiply_adds(stages),
        "reason": _SPLIT if is_split else fusion.attributes["reason"],
    }
    if all(stage.moves_only for stage in stages):
        summary["move"] = _verb(fusion)
    if not is_split:
        written = dict(zip(terminator_of(body).operands, result_layouts(fusion), strict=True))
        fates = [fate for op in body for fate in concat_fates(op, written)]
        summary["concats"] = [*fates, *_copies(body)]
    return summary


def _sources(body: ir.Block, computing: Set[ir.Attribute]) -> dict[ir.Attribute, ir.NameLoc]:
    """A copy has the location of the op that wanted it, but does none of that op's work.

    Nor need a view or a splat: ops that make equal ones share the first's, as two convolutions do
    the view of their input, or the zeros of their padding.
    """
    shown = (op for op in body if name_of(op) in (*_WORK, VIEW))
    sources = {source.attr: source for op in shown for source in source_ops(op.location)}
    views = {x.attr for op in body if name_of(op) == VIEW for x in source_ops(op.location)}
    own = computing_sources(body) | views - computing
    return {key: source for key, source in sources.items() if key in own} or sources


def _is_splat(op: ir.OpView) -> bool:
    return (
        name_of(op) == GENERIC
        and all(map(is_placeholder, op.operands))
        and all(name_of(inner) in ("arith.constant", "linalg.yield") for inner in body_of(op))
    )


def _verb(fusion: ir.OpView) -> str:
    """What a kernel that only moves data does to its inputs."""
    ops = list(body_of(fusion))
    if any(number is not None for op in ops for number in concat_numbers(op)):
        return "concatenates"
    for name, verb in (UPDATE, "inserts"), (CONCAT, "pads or updates"), (VIEW, "rearranges"):
        if name in map(name_of, ops):
            return verb
    return "copies"


def concat_fates(op: ir.OpView, written: dict[ir.Value, MemoryLayout]) -> Iterator[dict[str, Any]]:
    """What became of the source's concats that went into an op. `written` is what is in memory."""
    name = name_of(op)
    if name not in (CONCAT, JOIN, VIEW):
        return
    layout = written.get(op.result)
    lowering = {JOIN: "strided writes", CONCAT: "one kernel" if layout else "read in place"}
    for position, number in enumerate(concat_numbers(op)):
        if number is not None:
            fate = "view" if name == VIEW else "flattened" if position else lowering[name]
            yield {
                "concat": number,
                "lowering": fate,
                "strides": layout.at_hints.strides if layout else (),
            }


def _copies(body: ir.Block) -> Iterator[dict[str, Any]]:
    """The bytes that go from memory to memory unchanged, by the last concat on their way."""
    flows = defaultdict[ir.Value, Counter[int | None]](Counter)
    *ops, end = body
    for value in end.operands:
        flows[value][None] += tensor_bytes(value.type)
    for op in reversed(ops):
        if name_of(op) in (CONCAT, COPY, VIEW):
            own = next((number for number in concat_numbers(op) if number is not None), None)
            whole = tensor_bytes(op.result.type)
            for owner, count in flows[op.result].items():
                for operand in op.operands:
                    part = tensor_bytes(operand.type) if name_of(op) == CONCAT else whole
                    flows[operand][own if owner is None else owner] += count * part // max(whole, 1)
    copied = Counter[int | None]()
    for argument in body.arguments:
        copied.update(flows[argument])
    return ({"concat": key, "copied": count} for key, count in copied.items() if key is not None)
