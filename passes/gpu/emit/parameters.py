"""A kernel's parameters: tensor maps, then pointers, then the symbols that its code asks for.

Pointers and symbols come one by one, or in an array: the same bytes, but a kernel can index them.
"""

from typing import Any

from ....dialects.algebra.boxes import TENSOR_MAP_ALIGNMENT, TENSOR_MAP_BYTES, TensorView
from ....dialects.algebra.size import Symbol, symbols_in
from ....dialects.support.mlir import ir
from ....dialects.support.ops import body_of, name_of, nested_ops
from ....dialects.targets import Target
from ....dialects.tile import operand_stages
from ...emit.builder import Builder
from ...emit.kernels import overlapping
from .memory import Memory


class Parameters:
    def __init__(self, builder: Builder, kernel: ir.OpView, body: ir.Block) -> None:
        """It adds them to the arguments of `body`."""
        self._builder, self._kernel, self._body = builder, kernel, body
        self._pointer, address = map(ir.Type.parse, ("!llvm.ptr<1>", "!llvm.ptr"))
        self._positions = {buffer: n for n, buffer in enumerate(body_of(kernel).arguments)}
        self._maps = {each: self._add(address) for each in tensor_maps(kernel)}
        self._array = self._add(address) if _has_table(kernel) else None
        self._single = [self._add(self._pointer) for _ in self._positions if self._array is None]
        self.symbols: dict[str, int] = {}
        """The position of each, after the buffers."""

    def __getitem__(self, buffer: ir.Value) -> ir.Value:
        return self._at(self._positions[buffer], self._pointer)

    def symbol(self, symbol: Symbol) -> ir.Value:
        builder = self._builder
        if symbol.name not in self.symbols:
            self.symbols[symbol.name] = len(self._positions) + len(self.symbols)
            self._single += [self._add(builder.i64)] if self._array is None else []
        value = self._at(self.symbols[symbol.name], builder.i64)
        # Told that the upper half is 0, LLVM multiplies by the lower one alone.
        return builder.resize(builder.resize(value, builder.type_for(0, symbol.max)), builder.i64)

    def tensor_map(self, convert: ir.OpView) -> ir.Value:
        """The kernel takes the map's symbols too, so that a launch changes when they do."""
        for symbol in sorted(symbols_in(convert.boxes.view.sizes), key=str):
            self.symbol(symbol)
        return self._maps[_tensor_map(convert)]

    def after(self, buffer: ir.Value, distance: ir.Value) -> ir.Value:
        """The pointer so many places after a buffer's in the array."""
        position = self._builder.arith("addi", distance, self._positions[buffer])
        return self._entry(position, self._pointer)

    def promises(self, target: Target) -> list[dict[str, Any]]:
        """The attributes of each parameter so far."""
        maps = [_by_value(f"{TENSOR_MAP_BYTES} x i8", TENSOR_MAP_ALIGNMENT)] * len(self._maps)
        if self._array is None:
            return [*maps, *_pointer_promises(self._kernel, target), *[{}] * len(self.symbols)]
        count = len(self._positions) + len(self.symbols)
        return [*maps, _by_value(f"{count} x {self._pointer}", 8)]

    def _add(self, type: ir.Type) -> ir.Value:
        return self._body.add_argument(type, ir.Location.current)

    def _at(self, position: int, type: ir.Type) -> ir.Value:
        if self._array is None:
            return self._single[position]
        return self._entry(self._builder.constant(position, self._builder.i64), type)

    def _entry(self, position: ir.Value, type: ir.Type) -> ir.Value:
        builder = self._builder
        entry = Memory(builder, builder.i64).advance(self._array, position)
        return builder.op("llvm.load", [entry], type, invariant=ir.UnitAttr.get())


def _pointer_promises(kernel: ir.OpView, target: Target) -> list[dict[str, Any]]:
    """None is of alignment: given that, LLVM widens a load of 12 bytes past its buffer's end."""
    if target.overlaps_launches:
        # The launch before may still be writing, and `ld.global.nc` would not wait for it.
        return [{} for _ in overlapping(kernel)]
    alone = {"llvm.noalias": ir.UnitAttr.get()}
    read = alone | {"llvm.readonly": ir.UnitAttr.get()}
    return [
        {} if overlaps else read if position < len(kernel.operands) else alone
        for position, overlaps in enumerate(overlapping(kernel))
    ]


def _by_value(elements: str, alignment: int) -> dict[str, Any]:
    array = ir.TypeAttr.get(ir.Type.parse(f"!llvm.array<{elements}>"))
    return {"llvm.byval": array, "llvm.align": alignment}


def tensor_maps(kernel: ir.OpView) -> list[tuple[int, TensorView]]:
    """Each with its buffer's position."""
    ops = (
        op for stage in body_of(kernel) for each in operand_stages(stage) for op in body_of(each)
    )
    copies = (op for op in ops if name_of(op) == "tile.convert" and op.boxes)
    return list(dict.fromkeys(map(_tensor_map, copies)))


def _tensor_map(convert: ir.OpView) -> tuple[int, TensorView]:
    return convert.source.owner.operands[0].arg_number, convert.boxes.view


def _has_table(kernel: ir.OpView) -> bool:
    return any(name_of(op) == "tile.load" and "table" in op.attributes for op in nested_ops(kernel))
