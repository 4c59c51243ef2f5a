"""Tied weights: a table whose rows are gathered, and which a product has in panels too.

A language model often multiplies its last states by its own embeddings. Those may be a fifth of its
weights. So the gather picks its few rows out of the panels, and the table is dropped. The two are
matched by their elements, since earlier passes give each use a constant of its own.
"""

from math import prod
from typing import NamedTuple

from ....dialects.algebra.index import Index
from ....dialects.algebra.index_map import IndexMap
from ....dialects.support.attributes import to_attribute
from ....dialects.support.constants import constant_array
from ....dialects.support.elements import tensor_bytes
from ....dialects.support.mlir import ir
from ....dialects.support.ops import body_of, name_of, users_of
from ....dialects.tile import indices_of, stage_of
from ...analysis.graph import is_constant
from ...arithmetic.scalar import Scalar
from ...kernel_ir.reader import SPAN
from .weights import WeightPanels

_LEAST_BYTES = 1 << 20


class Table(NamedTuple):
    kernel: ir.OpView
    buffer: ir.Value
    row_length: int


def tables_in(block: ir.Block) -> list[Table]:
    """The large constants of which a kernel only reads within rows that data picks."""
    return [
        Table(kernel, buffer, length)
        for kernel in block
        if name_of(kernel) == "tile.kernel"
        for operand, buffer in zip(kernel.operands, body_of(kernel).arguments, strict=False)
        if is_constant(operand) and tensor_bytes(operand.type) >= _LEAST_BYTES
        if len(lengths := {*map(_row_length, users_of(buffer))}) == 1
        if (length := lengths.pop())
    ]


def _row_length(load: ir.OpView) -> int | None:
    if "multiple" not in load.attributes or "table" in load.attributes:
        return None
    length, address = load.attributes["multiple"].value, _address(load)
    return (
        length if address.is_never_negative and (length - 1 - address).is_never_negative else None
    )


def _address(load: ir.OpView) -> Index:
    return indices_of(load, "address", stage_of(load).space)[0]


def tie_tables(tables: list[Table], packed: ir.Value, panels: WeightPanels) -> None:
    """Redirects those that these panels hold, and takes them off the list."""
    for table in list(tables):
        kernel, buffer, length = table
        elements = constant_array(kernel.operands[buffer.arg_number].owner.opview)
        is_alike = buffer.type.element_type == packed.type.element_type
        if not is_alike or elements.size != length * panels.dims[1].extent:
            continue
        if panels.hold(constant_array(packed.owner.opview), elements.reshape(-1, length)):
            tables.remove(table)
            kernel.operands[buffer.arg_number] = packed
            buffer.set_type(packed.type)
            packed.owner.move_before(kernel.parent.regions[0].blocks[0].operations[0])
            for load in users_of(buffer):
                _redirect(load, length, panels)


def _redirect(load: ir.OpView, length: int, panels: WeightPanels) -> None:
    column, zero, parts = _address(load), Index.of(0), len(panels.addresses)
    address = panels.address_of(zero, zero, column // parts) + column % parts
    load.attributes["address"] = to_attribute(IndexMap(stage_of(load).space, (address,)))
    with ir.InsertionPoint(load), load.location:
        row = Scalar(load.operands[1]).apply("arith.divui", length)
        panel, lane = (row.apply(name, panels.width) for name in ("arith.divui", "arith.remui"))
        load.operands[1] = ((panel * (panels.k * panels.width) + lane) * parts).value
    load.attributes["multiple"] = to_attribute(parts)
    if SPAN in load.attributes:
        load.attributes[SPAN] = to_attribute(prod(panels.shape))
