"""Moving vectors between memory and registers.

Memory is always accessed as integers, in words of up to 32 bits. So moves keep every bit, and
narrow elements stay packed for as long as nothing looks at them.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ...dialects.elements import element_bytes
from ...dialects.index import Index
from ...dialects.mlir import ir
from ...dialects.ops import create
from ..analysis.frame import Guards
from .builder import Builder, integer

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
        self.bits = integer(8 * self.size)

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
                elem_type=ir.TypeAttr.get(self.bits),
                rawConstantIndices=ir.DenseI32ArrayAttr.get([_DYNAMIC]),
            )
        return pointer

    def load(self, transfers: Iterable[Transfer]) -> dict[int, ir.Value]:
        """The value of each register."""
        values = {}
        for guards, group in _by_guards(transfers).items():
            if any(guard.bounds[1] < 0 for guard in guards):
                zero = self.builder.zero(self.element)
                values |= {r: zero for t in group for element in t.registers for r in element}
                continue
            types = [self._vector_type(len(transfer.registers)) for transfer in group]

            def loads(
                group: list[Transfer] = group, types: list[ir.Type] = types
            ) -> list[ir.Value]:
                return [
                    create("llvm.load", [t.pointer], [type], alignment=self._bytes(t)).result
                    for t, type in zip(group, types, strict=True)
                ]

            for transfer, vector in zip(
                group, self.builder.guarded(guards, loads, types), strict=True
            ):
                elements = self._unpack(vector, len(transfer.registers))
                for registers, element in zip(transfer.registers, elements, strict=True):
                    values |= dict.fromkeys(registers, element)
        return values

    def store(self, transfers: Iterable[Transfer], value_of: Callable[[int], ir.Value]) -> None:
        for transfer in transfers:
            if all(guard.bounds[1] >= 0 for guard in transfer.guards):
                vector = self._pack([value_of(registers[0]) for registers in transfer.registers])

                def write(
                    transfer: Transfer = transfer, vector: ir.Value = vector
                ) -> list[ir.Value]:
                    create(
                        "llvm.store", [vector, transfer.pointer], alignment=self._bytes(transfer)
                    )
                    return []

                self.builder.guarded(transfer.guards, write)

    def to_bits(self, value: ir.Value) -> ir.Value:
        if isinstance(self.element, ir.IntegerType):
            return self.builder.resize(value, self.bits)
        return self.builder.op(self._cast, [value], self.bits)

    def from_bits(self, bits: ir.Value) -> ir.Value:
        if isinstance(self.element, ir.IntegerType):
            return self.builder.resize(bits, self.element)
        return self.builder.op(self._cast, [bits], self.element)

    @property
    def _cast(self) -> str:
        return "arith.index_cast" if isinstance(self.element, ir.IndexType) else "arith.bitcast"

    def _bytes(self, transfer: Transfer) -> int:
        return len(transfer.registers) * self.size

    def _vector_type(self, count: int) -> ir.Type:
        total = count * self.size
        word = integer(8 * max(self.size, min(total, 4)))
        return (
            word if 8 * total == word.width else ir.VectorType.get([8 * total // word.width], word)
        )

    def _unpack(self, vector: ir.Value, count: int) -> list[ir.Value]:
        words = self._split(vector) if isinstance(vector.type, ir.VectorType) else [vector]
        if len(words) < count:
            packed = ir.VectorType.get([count // len(words)], self.bits)
            words = [
                part
                for word in words
                for part in self._split(self.builder.op("llvm.bitcast", [word], packed))
            ]
        return [self.from_bits(word) for word in words]

    def _split(self, vector: ir.Value) -> list[ir.Value]:
        type = vector.type
        places = (ir.DenseI64ArrayAttr.get([place]) for place in range(type.shape[0]))
        return [
            self.builder.op("vector.extract", [vector], type.element_type, static_position=place)
            for place in places
        ]

    def _pack(self, elements: list[ir.Value]) -> ir.Value:
        words, type = (
            [self.to_bits(element) for element in elements],
            self._vector_type(len(elements)),
        )
        word = type.element_type if isinstance(type, ir.VectorType) else type
        if (each := word.width // self.bits.width) > 1:
            groups = (self._join(words[at : at + each]) for at in range(0, len(words), each))
            words = [self.builder.op("llvm.bitcast", [group], word) for group in groups]
        return self._join(words) if len(words) > 1 else words[0]

    def _join(self, parts: list[ir.Value]) -> ir.Value:
        type = ir.VectorType.get([len(parts)], parts[0].type)
        return self.builder.op("vector.from_elements", parts, type)


def _by_guards(transfers: Iterable[Transfer]) -> dict[Guards, list[Transfer]]:
    groups: dict[Guards, list[Transfer]] = {}
    for transfer in transfers:
        groups.setdefault(transfer.guards, []).append(transfer)
    return groups
