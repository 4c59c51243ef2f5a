"""A kernel's parameters: tensor maps, then pointers, one by one or in an array that it indexes."""

from collections.abc import Sequence

from ....dialects.algebra.boxes import TensorView
from ....dialects.support.mlir import ir
from ....dialects.support.ops import body_of, name_of, nested_ops
from ....dialects.tile import operand_stages
from ...emit.builder import Builder
from .memory import Memory


class Parameters:
    def __init__(
        self,
        builder: Builder,
        kernel: ir.OpView,
        given: Sequence[ir.Value],
        array_of: ir.Type | None,
    ) -> None:
        """If `array_of` is a type of pointer, they are given as the address of an array."""
        maps = tensor_maps(kernel)
        self._maps = dict(zip(maps, given, strict=False))
        self._builder, self._given, self._array_of = builder, given[len(maps) :], array_of
        self._positions = {buffer: n for n, buffer in enumerate(body_of(kernel).arguments)}

    def __getitem__(self, buffer: ir.Value) -> ir.Value:
        if self._array_of is None:
            return self._given[self._positions[buffer]]
        return self.after(buffer, self._builder.constant(0, self._builder.i64))

    def tensor_map(self, convert: ir.OpView) -> ir.Value:
        return self._maps[_tensor_map(convert)]

    def after(self, buffer: ir.Value, distance: ir.Value) -> ir.Value:
        """The pointer so many places after a buffer's in the array."""
        builder = self._builder
        position = builder.arith("addi", distance, self._positions[buffer])
        entry = Memory(builder, builder.i64).advance(self._given[0], position)
        return builder.op("llvm.load", [entry], self._array_of, invariant=ir.UnitAttr.get())


def tensor_maps(kernel: ir.OpView) -> list[tuple[int, TensorView]]:
    """Each with its buffer's position."""
    ops = (
        op for stage in body_of(kernel) for each in operand_stages(stage) for op in body_of(each)
    )
    copies = (op for op in ops if name_of(op) == "tile.convert" and op.boxes)
    return list(dict.fromkeys(map(_tensor_map, copies)))


def _tensor_map(convert: ir.OpView) -> tuple[int, TensorView]:
    return convert.source.owner.operands[0].arg_number, convert.boxes.view


def has_table(kernel: ir.OpView) -> bool:
    return any(name_of(op) == "tile.load" and "table" in op.attributes for op in nested_ops(kernel))
