"""The pointers that a kernel is given: one by one, or in an array that it can index."""

from collections.abc import Sequence

from ....dialects.support.mlir import ir
from ....dialects.support.ops import body_of, name_of, nested_ops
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
        """If `array_of` is a type of pointer, all that is given is the address of an array."""
        self._builder, self._given, self._array_of = builder, given, array_of
        self._positions = {buffer: n for n, buffer in enumerate(body_of(kernel).arguments)}

    def __getitem__(self, buffer: ir.Value) -> ir.Value:
        if self._array_of is None:
            return self._given[self._positions[buffer]]
        return self.after(buffer, self._builder.constant(0, self._builder.i64))

    def after(self, buffer: ir.Value, distance: ir.Value) -> ir.Value:
        """The pointer so many places after a buffer's in the array."""
        builder = self._builder
        position = builder.arith("addi", distance, self._positions[buffer])
        entry = Memory(builder, builder.i64).advance(self._given[0], position)
        return builder.op("llvm.load", [entry], self._array_of, invariant=ir.UnitAttr.get())


def has_table(kernel: ir.OpView) -> bool:
    return any(name_of(op) == "tile.load" and "table" in op.attributes for op in nested_ops(kernel))
