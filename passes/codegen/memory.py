"""Moving vectors between memory and registers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from ...dialects.elements import element_bytes
from ...dialects.index import Index
from ...dialects.mlir import ir
from ...dialects.ops import create
from ...dialects.targets import VECTOR_BYTES
from ..analysis.frame import Guards
from .builder import Builder, integer
from .packing import WORD_BYTES, join, pack, split, unpack, vector_of

Registers = dict[int, ir.Value]

_DYNAMIC = -(1 << 31)
"""Marks an index of llvm.getelementptr that is an operand."""


@dataclass(frozen=True)
class Transfer:
    """One vector."""

    pointer: ir.Value
    guards: Guards
    registers: Sequence[Sequence[int]]
    """For each element, the registers that hold it."""


class Memory:
    """Access to elements of one type."""

    def __init__(self, builder: Builder, element: ir.Type) -> None:
        self.builder, self.element = builder, element
        self.size = element_bytes(element)

    def advance(self, pointer: ir.Value, elements: ir.Value | Index) -> ir.Value:
        """An index's constant is added last, so that it becomes the instruction's own offset."""
        builder = self.builder
        if isinstance(elements, Index):
            parts = elements.variable_part, Index.of(elements.constant)
            steps = [builder.index(part, builder.i64) for part in parts if part.alignment]
        else:
            steps = [elements]
        for step in steps:
            pointer = builder.op(
                "llvm.getelementptr",
                [pointer, step],
                pointer.type,
                elem_type=ir.TypeAttr.get(integer(8 * self.size)),
                rawConstantIndices=ir.DenseI32ArrayAttr.get([_DYNAMIC]),
            )
        return pointer

    def load(self, transfers: Iterable[Transfer]) -> Registers:
        """The value of each register; 0 where a guard fails. Equal guards share one branch."""
        groups: dict[Guards, list[Transfer]] = {}
        for transfer in transfers:
            groups.setdefault(transfer.guards, []).append(transfer)
        builder, values = self.builder, Registers()
        for guards, group in groups.items():
            holders = [registers for transfer in group for registers in transfer.registers]
            if _never(guards):
                elements = [builder.zero(self.element)] * len(holders)
            else:
                types = [self._vector(transfer) for transfer in group]
                vectors = builder.guarded(guards, partial(self._read, group), types)
                words = (split(builder, vector) for vector in vectors)
                elements = [x for each in words for x in unpack(builder, each, self.element)]
            for registers, element in zip(holders, elements, strict=True):
                values |= dict.fromkeys(registers, element)
        return values

    def store(self, transfers: Iterable[Transfer], value_of: Callable[[int], ir.Value]) -> None:
        """Values are asked for outside the guards, since making one may take a barrier."""
        builder = self.builder
        for transfer in transfers:
            if not _never(transfer.guards):
                elements = [value_of(registers[0]) for registers in transfer.registers]
                vector = join(builder, pack(builder, elements, self._word(transfer)))
                builder.guarded(transfer.guards, partial(self._write, transfer, vector))

    def _read(self, transfers: Sequence[Transfer]) -> list[ir.Value]:
        """Frozen, or LLVM would split a vector into loads of its words, which conflict in banks."""
        loads, previous = [], 0
        for transfer in transfers:
            size = self._bytes(transfer)
            load = create("llvm.load", [transfer.pointer], [self._vector(transfer)], alignment=size)
            # LLVM would join loads of 8 and 4 bytes into one of 16, past the buffer's end.
            if 2 * size == previous < VECTOR_BYTES:
                load.attributes["volatile_"] = ir.UnitAttr.get()
            loads.append(load.result)
            previous = size
        return [self.builder.op("llvm.freeze", [vector], vector.type) for vector in loads]

    def _write(self, transfer: Transfer, vector: ir.Value) -> list[ir.Value]:
        create("llvm.store", [vector, transfer.pointer], alignment=self._bytes(transfer))
        return []

    def _bytes(self, transfer: Transfer) -> int:
        return len(transfer.registers) * self.size

    def _word(self, transfer: Transfer) -> ir.Type:
        return integer(8 * max(self.size, min(self._bytes(transfer), WORD_BYTES)))

    def _vector(self, transfer: Transfer) -> ir.Type:
        word = self._word(transfer)
        return vector_of(self._bytes(transfer) // element_bytes(word), word)


def _never(guards: Guards) -> bool:
    return any(guard.bounds[1] < 0 for guard in guards)
