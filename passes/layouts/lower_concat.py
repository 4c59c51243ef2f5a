"""Turns each concat that is left between kernels into windows that its producers write.

A piece's layout becomes the whole's strides with an offset. Whoever else reads that piece follows
the new layout, so nothing is copied and nothing is filled. Outer concats go first, and their
windows pass down to the pieces of inner ones.
"""

from dataclasses import dataclass

from ...dialects.layout import piece_layouts, result_layouts, set_result_layouts
from ...dialects.support.diagnostics import error_at
from ...dialects.support.entry import entry_function
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, create, defining_op, name_of, terminator_of
from ..analysis.graph import CONCAT, JOIN
from ..support.base import Pass


@dataclass(frozen=True)
class LowerConcat(Pass):
    """Makes the producers of a concat's pieces write straight into its result."""

    name = "lower-concat"

    def run(self, module: ir.Module) -> None:
        block = body_of(entry_function(module))
        placed = set(terminator_of(block).operands)
        for concat in reversed([op for op in block if name_of(op) == CONCAT]):
            for piece in concat.operands:
                producer = defining_op(piece)
                if piece in placed or not _has_layouts(producer) or not _has_layouts(concat):
                    message = "this concat's pieces are not each the result of a kernel"
                    raise error_at(concat, message, "run fuse first")
                placed.add(piece)
            _join(concat)


def _has_layouts(op: ir.OpView | None) -> bool:
    return (
        op is not None and name_of(op) in (CONCAT, "layout.fusion") and "layouts" in op.attributes
    )


def _join(concat: ir.OpView) -> None:
    [whole] = result_layouts(concat)
    for piece, window in zip(concat.operands, piece_layouts(concat, whole), strict=True):
        layouts = result_layouts(piece.owner)
        layouts[piece.result_number] = window
        set_result_layouts(piece.owner, layouts)
    attributes = {name: concat.attributes[name] for name in ("dim", "layouts")}
    with ir.InsertionPoint(concat), concat.location:
        join = create(JOIN, concat.operands, [concat.result.type], **attributes)
    concat.result.replace_all_uses_with(join.result)
    concat.erase()
