"""Unrolls a tile.stage into the code of one GPU thread.

Loads, conversions and reductions fill registers at once. Arithmetic is generated only when a store
asks for an element, which keeps few values alive and skips the pieces of a concat that a register
is known not to be in.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import cache, partial, reduce
from itertools import count
from math import prod
from typing import Any

from ....dialects.support.attributes import from_attribute
from ....dialects.support.mlir import ir
from ....dialects.support.ops import (
    attributes_of,
    body_of,
    name_of,
    shape_of,
    terminator_of,
    types_of,
)
from ....dialects.targets import LOADED_REGISTERS
from ....dialects.tile import indices_of
from ...emit.builder import Builder
from ...kernel_ir.terms import simplest_condition, simplest_guards
from ...support.recursion import Memoized
from ..tile.vectors import Guards, Vector
from .accesses import Accesses, Element, Family
from .all_reduce import Combine, Row, all_reduce
from .block import Block
from .convert import convert
from .memory import Memory, Registers, VectorTransfer
from .packing import unpack_late
from .parameters import Parameters
from .pieces import Transfers, copy_footprint, flush_spans, from_pointer, read
from .pressure import end_basic_block, waiting_at


class StageEmitter:
    def __init__(
        self, builder: Builder, stage: ir.OpView, threads: int, parameters: Parameters
    ) -> None:
        self.builder, self.stage, self.parameters = builder, stage, parameters
        self.space, self.reduced = stage.space, stage.reduced_dims
        self.accesses = Accesses(stage, threads)
        self.indexing, self._layout = self.accesses.indexing, self.accesses.layout
        self.block = Block(builder, self.indexing)
        self._filled: dict[ir.Value, Registers] = {}
        self._picks: dict[ir.Value, list[Callable[[], None]]] = {}
        """For a load whose footprint has arrived: its picks and those before, done once."""
        self._held, self._rounds = 0, count(1)
        self._elements = Memoized(self._compute)
        self._decode = cache(self._decoded)
        builder.scoped[1:] = [self._elements.known]
        numbers = [number for number in self.indexing.tile_numbers if number.extent != 1]
        self.block_counters = [n for n in numbers if n.position not in stage.loop_dims]
        """They say which tile this is, slowest first. The caller gives them values."""
        self._loop_counters = [n for n in numbers if n.position in stage.loop_dims]

    def emit(self, ops: Iterable[ir.OpView] | None = None) -> list[ir.Value]:
        handlers = self._handlers()
        for op in body_of(self.stage) if ops is None else ops:
            if handler := handlers.get(name_of(op)):
                handler(op)
        self.block.settle()
        return []

    def _handlers(self) -> dict[str, Callable[[ir.OpView], None]]:
        return {
            "tile.load": self._load,
            "tile.store": self._store,
            "tile.convert": self._convert,
            "tile.loop": self._loop,
            "tile.accumulate": self._accumulate,
            "tile.reduce": self._reduce,
        }

    def element(self, tile: ir.Value, register: int) -> ir.Value:
        return self._elements((tile, register))

    def _arrived(self, tile: ir.Value) -> Callable[[int], ir.Value]:
        """Its elements, which then take no barrier, and so can be worked out as they are stored."""
        pending, seen = [tile], set[ir.Value]()
        while pending:
            if (each := pending.pop()) in seen or each in self._filled or each in self._picks:
                continue
            seen.add(each)
            name, operands, *_ = self._decode(each)
            if name in ("tile.convert", "tile.load"):
                self.block.settle()
                break
            pending += operands
        return partial(self.element, tile)

    def _decoded(self, tile: ir.Value) -> tuple[str, list[ir.Value], ir.Type, dict[str, Any]]:
        op = tile.owner
        attributes = attributes_of(op)
        if name_of(op) == "arith.constant":
            attributes["value"] = attributes["value"].get_splat_value()
        elif name_of(op) == "tile.index":
            attributes["map"] = indices_of(op, "map", self.space)[0]
        return name_of(op), list(op.operands), tile.type.element_type, attributes

    def _compute(self, element: Element) -> Generator[Element, ir.Value, ir.Value]:
        tile, register = element
        if register not in self._filled.get(tile, ()):
            if self._decode(tile)[0] in ("tile.convert", "tile.load") and tile not in self._picks:
                self.block.settle()
            for pick in self._picks.get(tile, ()):
                pick()
        if tile in self._filled:
            return unpack_late(self._filled[tile][register])
        builder, (name, operands, type, attributes) = self.builder, self._decode(tile)
        if name == "tile.index":
            index = attributes["map"].substitute(self.indexing.points(self._layout(tile))[register])
            if type == builder.i1:
                return builder.holds([simplest_condition(index)])
            return builder.op("arith.index_cast", [builder.index(index)], type)
        demanded = self.accesses.demanded
        if name == "arith.select" and (known := demanded.known(operands[0], register)) is not None:
            return (yield operands[1 if known else 2], register)
        values = []
        for operand in operands:
            values.append((yield operand, register))
        return builder.op(name, values, type, **attributes)

    def _load(self, op: ir.OpView) -> None:
        (buffer, *offsets), memory = op.operands, Memory(self.builder, op.result.type.element_type)
        if family := self.accesses.family(op):
            self._make_room(op, family.registers(op.result))
            self._load_of_family(op, family, memory)
            return
        loads = self.accesses.load(op, partial(self._moves, offsets))
        self._make_room(op, loads.registers(op))
        filled = memory.load(self._transfers(op, memory, buffer, offsets, loads.vectors))
        self._filled[op.result] = filled
        filled |= {register: self.element(*same) for register, same in loads.repeats.items()}

    def _make_room(self, load: ir.OpView, needed: int) -> None:
        """Once loads have filled their share of the registers, what waits for them is done."""
        self._held += needed
        if self._held <= LOADED_REGISTERS:
            return
        self._held = needed
        demanded = self.accesses.demanded.registers
        waiting = [self.element(x, r) for x in waiting_at(load) for r in sorted(demanded(x))]
        if waiting:
            self._end_round(waiting)

    def _end_round(self, values: Sequence[ir.Value]) -> None:
        end_basic_block(self.builder, next(self._rounds), list(dict.fromkeys(values)))

    def _load_of_family(self, op: ir.OpView, family: Family, memory: Memory) -> None:
        """A footprint is copied at its first load. Each picks from it when it is first used."""
        buffer = op.operands[0]
        if not family.copy:
            self._pick(family, op.result, partial(self._transfers, op, memory, buffer, ()))
        elif op == family.loads[0]:
            shared, elements = self._claim(op), prod(shape_of(buffer))
            copy_footprint(
                self.block, memory, family.copy, self.parameters[buffer], elements, shared
            )
            picks: dict[ir.Value, Callable[[], None]] = {
                tile: cache(partial(self._pick, family, tile, from_pointer(memory, shared)))
                for tile in family.reads
            }

            def allow() -> None:
                for number, tile in enumerate(picks):
                    self._picks[tile] = list(picks.values())[: number + 1]
                    self.block.before_barrier(picks[tile])

            self.block.after_barrier(allow)

    def _pick(self, family: Family, tile: ir.Value, transfers: Transfers) -> None:
        memory = Memory(self.builder, tile.type.element_type)
        for number, value in read(memory, transfers, family.reads[tile], family.guarded).items():
            holder, register = family.elements[number]
            self._filled.setdefault(holder, {})[register] = value

    def _claim(self, access: ir.OpView) -> ir.Value:
        staged = from_attribute(access.attributes["staged"])
        return self.block.claim(staged["offset"], staged["bytes"])

    def _store(self, op: ir.OpView) -> None:
        value, buffer, *offsets = op.operands
        memory = Memory(self.builder, value.type.element_type)
        if "staged" in op.attributes:
            vectors, flushes = self.accesses.spans(op)
            value_of = self._arrived(value)
            shared, target = self._claim(op), self.parameters[buffer]
            memory.store(from_pointer(memory, shared)(vectors), value_of)
            self.block.after_barrier(
                partial(flush_spans, self.block, memory, flushes, shared, target)
            )
            return
        vectors = self.accesses.store(op, partial(self._moves, offsets))
        transfers = self._transfers(op, memory, buffer, offsets, vectors)
        memory.store(transfers, partial(self.element, value))

    def _moves(self, offsets: Sequence[ir.Value], register: int) -> tuple[ir.Value, ...]:
        return tuple(self.element(offset, register) for offset in offsets)

    def _transfers(
        self,
        op: ir.OpView,
        memory: Memory,
        buffer: ir.Value,
        offsets: Sequence[ir.Value],
        vectors: Sequence[Vector[Guards]],
    ) -> Iterator[VectorTransfer]:
        builder, attributes = self.builder, op.attributes
        for vector in vectors:
            address = vector.address
            if "table" in attributes:
                members, pitch = from_attribute(attributes["table"])
                # A masked lane may be past the table's end, and must not read there.
                member = builder.arith(
                    "minui", builder.index(address // pitch, builder.i64), members - 1
                )
                pointer, address = self.parameters.after(buffer, member), address % pitch
            else:
                pointer = self.parameters[buffer]
            offset = None
            for move in self._moves(offsets, vector.registers[0][0]) if offsets else ():
                offset = builder.op("arith.index_cast", [move], builder.i64)
                pointer = memory.advance(pointer, offset)
            yield VectorTransfer(
                memory.advance(pointer, address), vector.context, vector.registers, offset
            )

    def _convert(self, op: ir.OpView) -> None:
        deliver = partial(self._filled.__setitem__, op.result)
        convert(self.block, self.accesses, op, self._arrived(op.source), deliver)

    def _rows(self, tile: ir.Value) -> dict[int, list[int]]:
        """The registers that differ only along reduced dimensions, in order, by the first."""
        layout, rows = self._layout(tile), dict[int, list[int]]()
        mask = layout.mask(self.reduced)
        along = sum(1 << bit for bit, image in enumerate(layout.register.images) if image & mask)
        for register in sorted(self.indexing.places(layout), key=layout.register):
            rows.setdefault(register & ~along, []).append(register)
        return rows

    def _accumulators(self, tiles: Sequence[ir.Value]) -> list[list[ir.Value]]:
        """For each row, a value from each tile."""
        rows = self._rows(tiles[0]) if tiles else {}
        return [[self.element(tile, first) for tile in tiles] for first in rows]

    def _spread(self, tiles: Sequence[ir.Value], rows: Sequence[Sequence[ir.Value]]) -> None:
        """The inverse of `_accumulators`."""
        for position, tile in enumerate(tiles):
            pairs = zip(self._rows(tile).values(), rows, strict=True)
            self._filled[tile] = {r: row[position] for registers, row in pairs for r in registers}

    def _loop(self, op: ir.OpView) -> None:
        body, width = body_of(op), len(op.results) or 1

        def flatten(tiles: Sequence[ir.Value]) -> list[ir.Value]:
            return [value for row in self._accumulators(list(tiles)) for value in row]

        def spread(tiles: Sequence[ir.Value], values: list[ir.Value]) -> None:
            self._spread(
                list(tiles), [values[at : at + width] for at in range(0, len(values), width)]
            )

        def step(carried: list[ir.Value]) -> list[ir.Value]:
            spread(body.arguments, carried)
            self.emit(body)
            updated = flatten(terminator_of(body).operands)
            self.block.release()
            return updated

        initial = flatten(op.operands)
        self.block.release()
        spread(op.results, self.builder.loops(self._loop_counters, initial, step))

    def _accumulate(self, op: ir.OpView) -> None:
        tiles, width = list(op.operands), len(op.results)
        layout, reduced = self._layout(tiles[0]), [self.indexing.dims[dim] for dim in self.reduced]
        combine, rows = self._combiner(op), self._accumulators(tiles[:width])
        for row, registers in zip(rows, self._rows(tiles[0]).values(), strict=True):
            elements = [[self.element(tile, r) for tile in tiles[width:]] for r in registers]
            masks = [
                simplest_guards(self.indexing.within_space(layout, r, reduced)) for r in registers
            ]
            row[:] = self._fold(combine, row, elements, masks)
        self._spread(list(op.results), rows)

    def _fold(self, combine: Combine, row: Row, elements: list[Row], masks: list[Guards]) -> Row:
        """Among themselves, elements have known weights, and LLVM folds their arithmetic.

        A symbolic edge masks them all, so a thread that is clear of it takes a branch of its own.
        """
        guards = dict.fromkeys(guard for mask in masks for guard in mask)
        shared = tuple(guard for guard in guards if all(guard in mask for mask in masks))

        def one_by_one() -> Row:
            total = row
            for element, mask in zip(elements, masks, strict=True):
                total = self._select(mask, combine(total + element), total)
            return total

        def together() -> Row:
            total = combine(row + reduce(lambda a, b: combine(a + b), elements))
            return self._select(shared, total, row)

        if min(len(row), len(elements)) == 1 or (guards and not any(x.sizes for x in guards)):
            return one_by_one()
        if own := simplest_guards(guard for guard in guards if guard not in shared):
            return self.builder.branch(self.builder.holds(own), together, one_by_one, types_of(row))
        return together()

    def _select(self, guards: Guards, new: Row, old: Row) -> Row:
        if not guards:
            return new
        holds, pairs = self.builder.holds(guards), zip(new, old, strict=True)
        return [self.builder.op("arith.select", [holds, *pair], pair[0].type) for pair in pairs]

    def _reduce(self, op: ir.OpView) -> None:
        layout, rows = self._layout(op.results[0]), self._accumulators(list(op.operands))
        mask, combine = layout.mask(self.reduced), self._combiner(op)
        needed = self.accesses.demanded.warps(*op.results)
        totals = all_reduce(self.block, rows, layout, mask, op.offset.value, combine, needed)
        self._spread(list(op.results), totals)

    def _combiner(self, op: ir.OpView) -> Combine:
        block = body_of(op)
        *ops, end = block
        parameters, results = list(block.arguments), list(end.operands)
        steps = [(name_of(o), list(o.operands), o.result, attributes_of(o)) for o in ops]

        def combine(arguments: list[ir.Value]) -> list[ir.Value]:
            values = dict(zip(parameters, arguments, strict=True))
            for name, operands, result, attributes in steps:
                inputs = [values[operand] for operand in operands]
                values[result] = self.builder.op(name, inputs, result.type, **attributes)
            return [values[result] for result in results]

        return combine
