"""The numbers of the source's concats, in the locations of the ops that they have become."""

import re

from ...dialects.support.diagnostics import source_ops
from ...dialects.support.mlir import ir

_MARK = "ongrain.concat."
_MARKED = re.compile(rf"{re.escape(_MARK)}(\d+)")


def marked(location: ir.Location, number: int) -> ir.Location:
    return ir.Location.name(f"{_MARK}{number}", location)


def concat_numbers(op: ir.OpView) -> list[int | None]:
    """For each of the source's ops that went into an op: its place in the list, if it has one."""
    marks = (getattr(source.child_loc, "name_str", "") for source in source_ops(op.location))
    return [int(found[1]) if (found := _MARKED.fullmatch(mark)) else None for mark in marks]
