"""The memory instructions of one thread of a stage.

Code generation emits exactly these, in a form that LLVM may not change, and prediction counts them.
So whatever is to be saved on them is saved here: reads that nobody needs, and repeated ones.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace

from ....dialects.algebra.index import Index
from ....dialects.support.elements import element_bytes
from ....dialects.support.mlir import ir
from ....dialects.tile import indices_of, offsets_of
from ..tile.thread_indexing import thread_indexing
from ..tile.vectors import Guards, Vector, find_vectors
from .demanded import DemandedElements
from .staging import Staged, staged

Element = tuple[ir.Value, int]
"""A tile, and one of the thread's registers."""
_Offsets = Callable[[int], Hashable]
"""Equal for registers to whose addresses data adds the same."""


@dataclass(frozen=True)
class Loads:
    vectors: list[Vector[Guards]]
    repeats: dict[int, Element]
    """The registers for which an earlier load has the value."""


class Accesses:
    def __init__(self, stage: ir.OpView, threads: int) -> None:
        self._space = stage.space
        self.indexing = thread_indexing(stage.space, stage.tile_shape, threads)
        self.demanded = DemandedElements(stage, self.indexing)
        self.layout = self.demanded.layout
        self._loaded: dict[Hashable, dict[Hashable, Element]] = {}

    def load(self, op: ir.OpView, offsets: _Offsets = lambda _: ()) -> Loads:
        """Must be asked of each load once, in order."""
        tile = op.result
        source = op.operation.parent, "table" in op.attributes, *op.operands
        loaded, loads = self._loaded.setdefault(source, {}), Loads([], {})
        for vector in self.demanded.restrict(tile, self.vectors(op, offsets)):
            elements = {
                (vector.address + step, vector.context, offsets(registers[0])): registers
                for step, registers in enumerate(vector.registers)
                if registers
            }
            if all(key in loaded for key in elements):
                loads.repeats.update((r, loaded[k]) for k, rs in elements.items() for r in rs)
            else:
                loads.vectors.append(vector)
                loaded |= {key: (tile, registers[0]) for key, registers in elements.items()}
        return loads

    def vectors(self, op: ir.OpView, offsets: _Offsets = lambda _: ()) -> list[Vector[Guards]]:
        """All of a load's, with nothing saved."""
        indexing, layout = self.indexing, self.layout(op.result)
        [address], guards = (indices_of(op, name, self._space) for name in ("address", "guards"))
        places = {r: indexing.access(layout, r, address, guards) for r in indexing.places(layout)}
        return _vectors(op, op.result, places, offsets)

    def store(self, op: ir.OpView, offsets: _Offsets = lambda _: ()) -> list[Vector[Guards]]:
        layout, [address] = self.layout(op.value), indices_of(op, "address", self._space)
        places = {r: self.indexing.store(layout, r, address) for r in self.indexing.places(layout)}
        return _vectors(op, op.value, places, offsets)

    def convert(self, op: ir.OpView) -> tuple[Staged, Staged]:
        """The writes and the reads, for a route through shared memory."""
        reads = staged(self.indexing, op, self.layout(op.source), self.layout(op.result), False)
        needed = self.demanded.restrict(op.result, reads.vectors)
        return self.writes(op), replace(reads, vectors=needed)

    def writes(self, op: ir.OpView) -> Staged:
        return staged(self.indexing, op, self.layout(op.source), self.layout(op.result), True)


def _vectors(
    op: ir.OpView, tile: ir.Value, places: Mapping[int, tuple[Index, Guards]], offsets: _Offsets
) -> list[Vector[Guards]]:
    multiple = (
        op.attributes["multiple"].value if "multiple" in op.attributes else len(offsets_of(op))
    )
    moved = {r: (address, (guards, offsets(r))) for r, (address, guards) in places.items()}
    vectors = find_vectors(
        moved, element_bytes(tile.type.element_type), multiple, "overreach" in op.attributes
    )
    return [Vector(each.address, each.context[0], each.registers) for each in vectors]
