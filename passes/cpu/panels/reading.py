"""From a chain's stage back to terms, with what it hands over as further stores."""

from collections.abc import Mapping
from dataclasses import replace

from ....dialects.algebra.index import Index
from ....dialects.panel import HAND_OVER, ONLY_WHERE, panel_address, panel_layout
from ....dialects.support.mlir import ir
from ....dialects.support.ops import attributes_of, name_of
from ....dialects.tile import ops_of
from ...kernel_ir.reader import StageReader
from ...kernel_ir.stage import Stage, Store
from ...kernel_ir.terms import BufferRef, Term
from ..schedule.dots import with_word_loads
from ..schedule.matrices import Matrices


def handed_buffer(attributes: Mapping[str, ir.Attribute]) -> BufferRef:
    """Of a hand-over or a take. Its position is negative, since it is none of the kernel's."""
    number = attributes["number"].value if "number" in attributes else 0
    return BufferRef(-1 - number, panel_layout(attributes).span, "scratch")


def read_chained(stage: ir.OpView) -> Stage:
    reader = StageReader(stage)
    stores, point = list(reader.stage.stores), [*map(Index.of, reader.dims)]
    for op in ops_of(stage):
        if name_of(op) == HAND_OVER:
            address = panel_address(panel_layout(op.attributes), point)
            stores.append(Store(handed_buffer(attributes_of(op)), address, reader.terms[op.source]))
    return replace(reader.stage, stores=tuple(stores))


def read_matrices(stage: ir.OpView) -> Matrices:
    return with_word_loads(Matrices(read_chained(stage)))


def read_wanted(stage: ir.OpView) -> Term | None:
    conditions = [op.condition for op in ops_of(stage) if name_of(op) == ONLY_WHERE]
    return StageReader(stage).terms[conditions[0]] if conditions else None
