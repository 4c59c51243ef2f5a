"""Gathers what the passes noted in the IR into a report."""

from typing import Any

from ..dialects.attributes import from_attribute
from ..dialects.entry import TEMP_BYTES
from ..dialects.mlir import ir
from ..dialects.ops import body_of, name_of
from ..passes.tile.summary import summarize_concat
from .report import ConcatReport, CopyReport, KernelReport, Report


def gather_report(function: ir.OpView) -> Report:
    kernels, concats = [], []
    for op in body_of(function):
        if name_of(op) == "layout.join":
            concats.append(ConcatReport(**_with_lists(summarize_concat(op, "strided writes"))))
        elif name_of(op) == "tile.launch":
            summary = _with_lists(from_attribute(op.attributes["report"]))
            concats += [ConcatReport(**_with_lists(concat)) for concat in summary.pop("concats")]
            kernels.append(KernelReport(name=op.kernel.value, **summary))
    copies = [CopyReport(k.name, k.bytes, k.reason) for k in kernels if k.moves_only]
    return Report(kernels, function.attributes[TEMP_BYTES].value, copies, concats)


def _with_lists(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        key: list(value) if isinstance(value, tuple) else value for key, value in fields.items()
    }
