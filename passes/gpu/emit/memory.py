"""Moving vectors between a GPU's memories and its registers.

Every access is volatile. Otherwise LLVM would split, join, drop and move them, with no
idea of sectors or banks. A volatile load from a buffer that is only read is still `ld.global.nc`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ....dialects.algebra.index import Index
from ....dialects.support.elements import element_bytes, integer
from ....dialects.support.mlir import ir
from ....dialects.support.ops import create
from ....dialects.targets import VECTOR_BYTES
from ...emit.builder import Builder
from ..tile.vectors import Guards, never
from .packing import WORD_BYTES, fields_of, join, pack, split, struct_of, unpack, vector_of

Registers = dict[int, ir.Value]


@dataclass(frozen=True)
class VectorTransfer:
    """One vector."""

    pointer: ir.Value
    guards: Guards
    registers: Sequence[Sequence[int]]
    """For each element, the registers that hold it. Padding has none."""
    offset: ir.Value | None = None
    """What data added to the address. A store is skipped where it is negative."""


class Memory:
    """Access to elements of one type."""

    def __init__(self, builder: Builder, element: ir.Type) -> None:
        self.builder, self.element, self.size = builder, element, element_bytes(element)

    def advance(self, pointer: ir.Value, elements: ir.Value | Index) -> ir.Value:
        return self.builder.advance(pointer, elements, self.size)

    def load(self, transfers: Iterable[VectorTransfer]) -> Registers:
        """The value of each register; 0 where a guard fails. Equal guards share one branch."""
        groups: dict[Guards, list[VectorTransfer]] = {}
        for transfer in transfers:
            groups.setdefault(transfer.guards, []).append(transfer)
        builder, values = self.builder, Registers()
        for guards, group in groups.items():
            holders = [registers for transfer in group for registers in transfer.registers]
            if never(guards):
                elements = [builder.zero(self.element)] * len(holders)
            else:
                types = [self._vector(transfer) for transfer in group]
                vectors = builder.guarded(guards, partial(self._read, group), types)
                words = (split(builder, vector) for vector in vectors)
                elements = [x for each in words for x in unpack(builder, each, self.element)]
            for registers, element in zip(holders, elements, strict=True):
                values |= dict.fromkeys(registers, element)
        return values

    def load_words(self, transfer: VectorTransfer, fallback: Sequence[ir.Value]) -> list[ir.Value]:
        """Where a guard fails they are those of the fallback, and then zeros."""
        builder, count = self.builder, self._bytes(transfer) // WORD_BYTES
        type = vector_of(count, builder.i32)
        otherwise = [*fallback, *[builder.zero(builder.i32)] * count][:count]
        if never(transfer.guards):
            return otherwise

        def load() -> list[ir.Value]:
            attributes = self._attributes(transfer)
            return split(
                builder, create("llvm.load", [transfer.pointer], [type], **attributes).result
            )

        if not transfer.guards:
            return load()
        return builder.branch(
            builder.holds(transfer.guards), load, lambda: otherwise, [builder.i32] * count
        )

    def copy(
        self, source: VectorTransfer, target: ir.Value, size: ir.Value | None = None
    ) -> list[ir.Value]:
        """By `cp.async`. Zeros follow the first `size` bytes, and are all where a guard fails."""
        builder, width = self.builder, self._bytes(source)
        if source.guards:
            whole, nothing = (builder.constant(count, builder.i32) for count in (width, 0))
            choices = [builder.holds(source.guards), whole if size is None else size, nothing]
            size = builder.op("arith.select", choices, builder.i32)
        policy = (
            "cg" if width == VECTOR_BYTES else "ca"
        )  # Only whole vectors may skip the L1 cache.
        create(
            "nvvm.cp.async.shared.global",
            [target, source.pointer, *([] if size is None else [size])],
            modifier=ir.Attribute.parse(f"#nvvm<load_cache_modifier {policy}>"),
            size=ir.Attribute.parse(f"{width} : i32"),
        )
        return []

    def load_matrices(self, transfer: VectorTransfer, is_transposed: bool) -> Registers:
        """By `ldmatrix`: the pointer is to one row, and the registers are filled from all."""
        builder, count = self.builder, self._bytes(transfer) // WORD_BYTES
        texts = {
            "num": f"{count} : i32",
            "layout": f"#nvvm.mma_layout<{'col' if is_transposed else 'row'}>",
            "shape": "#nvvm.ld_st_matrix_shape<m = 8, n = 8>",
            "eltType": "#nvvm.ld_st_matrix_elt_type<b16>",
        }
        attributes = {name: ir.Attribute.parse(text) for name, text in texts.items()}
        type = struct_of([builder.i32] * count) if count > 1 else builder.i32
        result = create("nvvm.ldmatrix", [transfer.pointer], [type], **attributes).result
        words = fields_of(builder, result, builder.i32, count) if count > 1 else [result]
        pairs = zip(transfer.registers, unpack(builder, words, self.element), strict=True)
        return {register: element for registers, element in pairs for register in registers}

    def store(
        self, transfers: Iterable[VectorTransfer], value_of: Callable[[int], ir.Value]
    ) -> None:
        """Values are asked for outside the guards, since making one may take a barrier."""
        builder = self.builder
        for transfer in transfers:
            if not never(transfer.guards):
                elements = [
                    value_of(registers[0]) if registers else builder.zero(self.element)
                    for registers in transfer.registers
                ]
                vector = join(builder, pack(builder, elements, self._word(transfer)))
                write = partial(self._write, transfer, vector)
                if transfer.offset is not None:
                    write = partial(
                        builder.branch, builder.compare("sge", transfer.offset, 0), write, list
                    )
                builder.guarded(transfer.guards, write)

    def _read(self, transfers: Sequence[VectorTransfer]) -> list[ir.Value]:
        return [
            create("llvm.load", [t.pointer], [self._vector(t)], **self._attributes(t)).result
            for t in transfers
        ]

    def _write(self, transfer: VectorTransfer, vector: ir.Value) -> list[ir.Value]:
        create("llvm.store", [vector, transfer.pointer], **self._attributes(transfer))
        return []

    def _attributes(self, transfer: VectorTransfer) -> dict[str, Any]:
        return {"alignment": self._bytes(transfer), "volatile_": ir.UnitAttr.get()}

    def _bytes(self, transfer: VectorTransfer) -> int:
        return len(transfer.registers) * self.size

    def _word(self, transfer: VectorTransfer) -> ir.Type:
        return integer(8 * max(self.size, min(self._bytes(transfer), WORD_BYTES)))

    def _vector(self, transfer: VectorTransfer) -> ir.Type:
        word = self._word(transfer)
        return vector_of(self._bytes(transfer) // element_bytes(word), word)
