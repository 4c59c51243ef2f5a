"""What the report will say of a kernel. It is noted while the kernel still holds its source's ops."""

from collections.abc import Iterator, Sequence
from typing import Any

from ...dialects.diagnostics import source_op_names
from ...dialects.elements import tensor_bytes
from ...dialects.mlir import ir
from ...dialects.ops import body_of, name_of, shape_of, terminator_of
from ..analysis.accesses import accesses_of
from ..analysis.graph import CONCAT, VIEW, is_work
from ..analysis.stage import Stage

_SPLIT = "a reduction is split among blocks to fill the GPU, and the next launch takes it up"


def summarize(fusion: ir.OpView, kernel: ir.OpView, stages: Sequence[Stage]) -> dict[str, Any]:
    body = body_of(fusion)
    written = list(terminator_of(body).operands)
    shown = [op for op in body if is_work(op) or name_of(op) == VIEW]
    sources = dict.fromkeys(source for op in shown for source in source_op_names(op.location))
    is_split = any(store.buffer.role == "scratch" for stage in stages for store in stage.stores)
    return {
        "ops": [name for name, _ in sources],
        "reason": _SPLIT if is_split else fusion.attributes["reason"],
        "moves_only": all(stage.moves_only for stage in stages),
        "exceptions": list(dict.fromkeys(text for stage in stages for text in _exceptions(stage))),
        "bytes": sum(tensor_bytes(value.type) for value in (*kernel.operands, *kernel.results)),
        "concats": [
            summarize_concat(op, "one kernel" if op.result in written else "read in place")
            for op in body
            if name_of(op) == CONCAT and not is_split
        ],
    }


def summarize_concat(op: ir.OpView, lowering: str) -> dict[str, Any]:
    return {
        "shape": shape_of(op.result),
        "axis": op.attributes["dim"].value,
        "operands": len(op.operands),
        "bytes": tensor_bytes(op.result.type),
        "lowering": lowering,
    }


def _exceptions(stage: Stage) -> Iterator[str]:
    for access in accesses_of(stage):
        buffer = access.origin.buffer
        if access.gathered:
            yield f"data decides where input {buffer.position} is read"
        elif not access.is_store and access.skips_bytes:
            yield f"a slice or window skips bytes of input {buffer.position}"
