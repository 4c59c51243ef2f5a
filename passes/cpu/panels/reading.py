"""From a product's stage back to terms, with what it hands over as one more store."""

from dataclasses import replace

from ....dialects.algebra.index import Index
from ....dialects.panel import HAND_OVER, panel_address, panel_layout
from ....dialects.support.mlir import ir
from ....dialects.support.ops import body_of, name_of
from ...kernel_ir.reader import StageReader
from ...kernel_ir.stage import Store
from ...kernel_ir.terms import BufferRef
from ..schedule.matrices import Matrices

HANDED = -1
"""The position of the buffer that is handed over. It is none of the kernel's."""


def read_matrices(stage: ir.OpView) -> Matrices:
    reader = StageReader(stage)
    stores, point = list(reader.stage.stores), [*map(Index.of, reader.dims)]
    for op in body_of(stage):
        if name_of(op) == HAND_OVER:
            layout = panel_layout(op.attributes)
            buffer = BufferRef(HANDED, layout.span, "scratch")
            stores.append(Store(buffer, panel_address(layout, point), reader.terms[op.source]))
    return Matrices(replace(reader.stage, stores=tuple(stores)))
