"""The memory instructions of one thread of a stage.

Code generation emits exactly these, in a form that LLVM may not change, and prediction counts them.
So whatever is to be saved on them is saved here: reads that nobody needs, and repeated ones.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from math import prod

from ....dialects.algebra.index import Index
from ....dialects.support.attributes import from_attribute
from ....dialects.support.diagnostics import error_at
from ....dialects.support.elements import element_bytes
from ....dialects.support.mlir import ir
from ....dialects.support.ops import name_of, shape_of
from ....dialects.targets import REGISTER_BYTES
from ....dialects.tile import indices_of, offsets_of, ops_of, overreaches
from ..tile.covers import Reads, find_reads
from ..tile.footprints import Copy, Footprint, Level, Read, has_footprint
from ..tile.routing import InShared
from ..tile.spans import Flush, spans_of
from ..tile.thread_indexing import thread_indexing
from ..tile.vectors import Guards, Vector, find_vectors, registers_of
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

    def registers(self, load: ir.OpView) -> int:
        """How many they take. A byte takes a whole one if it may serve several results."""
        size = element_bytes(load.result.type.element_type)
        is_moved = all(name_of(x.owner) in ("tile.convert", "tile.store") for x in load.result.uses)
        is_alone = len(list(load.operands[0].uses)) == 1 and self._serve_one_each
        return registers_of(
            self.vectors, size if is_moved or is_alone or size > 1 else REGISTER_BYTES
        )

    @property
    def _serve_one_each(self) -> bool:
        return all(len(holders) <= 1 for vector in self.vectors for holders in vector.registers)


@dataclass(frozen=True)
class Family:
    """Loads of one buffer that are read together, by covers or from their footprint."""

    loads: list[ir.OpView]
    elements: list[Element]
    """The registers of `reads` are positions here."""
    guarded: set[int]
    """Those of loads that have guards of their own."""
    reads: dict[ir.Value, Reads]
    """For each load's result, those that no earlier load needs."""
    copy: Copy | None
    """If so, the reads are from shared memory."""

    def registers(self, tile: ir.Value) -> int:
        """That a load's share takes. An element that is masked after its pick takes a whole one."""
        reads, picks = (
            self.reads[tile],
            (x for c in self.reads[tile].covers for x in c.picks.items()),
        )
        masked = sum(1 for register, (_, guards) in picks if guards and register in self.guarded)
        return max(masked, registers_of(reads.instructions, element_bytes(tile.type.element_type)))


class Accesses:
    def __init__(self, stage: ir.OpView, threads: int) -> None:
        self._space = stage.space
        self.indexing = thread_indexing(stage.space, stage.tile_shape, threads)
        self.demanded = DemandedElements(stage, self.indexing)
        self.layout = self.demanded.layout
        self._loaded: dict[Hashable, dict[Hashable, Element]] = {}
        self._families: dict[ir.Value, Family] = {}
        siblings: dict[Hashable, list[ir.OpView]] = {}
        for op in ops_of(stage):
            if name_of(op) == "tile.load" and not offsets_of(op) and "table" not in op.attributes:
                siblings.setdefault((op.operation.parent, op.operands[0]), []).append(op)
        for loads in siblings.values():
            if any(map(overreaches, loads)):
                self._families |= dict.fromkeys((op.result for op in loads), self._family(loads))

    def family(self, op: ir.OpView) -> Family | None:
        return self._families.get(op.result)

    def _family(self, loads: list[ir.OpView]) -> Family:
        first = loads[0]
        size = element_bytes(first.result.type.element_type)
        addresses = [indices_of(op, "address", self._space)[0] for op in loads]
        guards = (indices_of(op, "guards", self._space) for op in loads)
        reads = tuple(zip(addresses, guards, strict=True))
        places_of, count, copy = self.indexing.loaded, prod(shape_of(first.operands[0])), None
        if "staged" in first.attributes:
            footprint = _checked(first, self._footprint(first, size, reads))
            places_of, count, copy = footprint.places, footprint.elements, footprint.copy(count)

        elements, places, guarded = list[Element](), list[Read](), set[int]()
        for op, (address, own) in zip(loads, reads, strict=True):
            every = places_of(self.layout(op.result), address, own)
            guarded.update(range(len(places), len(places) + len(every)) if own else ())
            elements += [(op.result, register) for register in every]
            places += self.demanded.wanted(op.result, every).values()
        if any("overreach" in op.attributes for op in loads):
            found = find_reads(dict(enumerate(places)), size, count, () if copy else addresses)
        else:
            found = Reads(find_vectors(dict(enumerate(places)), size), [])
        shares = {op.result: Reads([], []) for op in loads}
        for vector in found.vectors:
            shares[elements[min(map(min, vector.registers))][0]].vectors.append(vector)
        for cover in found.covers:
            shares[elements[min(cover.picks)][0]].covers.append(cover)
        return Family(loads, elements, guarded, shares, copy)

    def _footprint(self, load: ir.OpView, size: int, reads: tuple[Read, ...]) -> Footprint | None:
        given = from_attribute(load.attributes["staged"])
        levels = tuple(Level(*level) for level in given["levels"])
        shape = given["first"], given["length"], levels, given["padding"]
        is_regular = has_footprint(self.indexing, reads)
        return Footprint(self.indexing, size, reads, *shape) if is_regular else None

    def spans(self, op: ir.OpView) -> tuple[list[Vector[Guards]], list[Flush]]:
        """A staged store's writes to shared memory, and what then takes them on."""
        [address] = indices_of(op, "address", self._space)
        found = spans_of(self.indexing, element_bytes(op.value.type.element_type), address)
        given = from_attribute(op.attributes["staged"])
        alike = (x for x in (found.arrangements() if found else ()) if x.length == given["length"])
        spans = _checked(op, next((x for x in alike if x.padding == given["padding"]), None))
        return find_vectors(spans.places(self.layout(op.value)), spans.element_bytes), spans.flushes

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
        return _vectors(op, op.result, indexing.loaded(layout, address, guards), offsets)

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


def _checked(access: ir.OpView, copy: InShared | None) -> InShared:
    room = from_attribute(access.attributes["staged"])["bytes"]
    if copy is None or copy.elements * copy.element_bytes > room:
        raise error_at(access, f"this cannot be staged in {room} bytes", "remove its `staged`")
    return copy


def _vectors(
    op: ir.OpView, tile: ir.Value, places: Mapping[int, tuple[Index, Guards]], offsets: _Offsets
) -> list[Vector[Guards]]:
    multiple = (
        op.attributes["multiple"].value if "multiple" in op.attributes else len(offsets_of(op))
    )
    moved = {r: (address, (guards, offsets(r))) for r, (address, guards) in places.items()}
    vectors = find_vectors(moved, element_bytes(tile.type.element_type), multiple)
    return [Vector(each.address, each.context[0], each.registers) for each in vectors]
