"""Who needs each of a stage's values, found backwards from its stores.

Every thread holds the total of a reduction, but one stores it. A piece of a concat is selected
only in some registers. Past the edge of the space nothing is stored. What nobody needs is not
read, from either memory.

All registers of a value share one set of conditions, so they cost a read at most one more branch.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from operator import or_

import numpy as np

from ....dialects.algebra.index import Index
from ....dialects.algebra.linear_layout import ceil_log2
from ....dialects.algebra.swizzle import Swizzle
from ....dialects.algebra.tile_layout import TileLayout, bit_of
from ....dialects.support.mlir import ir
from ....dialects.support.ops import defining_op, name_of
from ....dialects.targets import WARP_SIZE
from ....dialects.tile import indices_of, layout_name, ops_of, own_operands
from ....dialects.tile.routes import Strides
from ...kernel_ir.terms import simplest_guards
from ..tile.thread_indexing import ThreadIndexing
from ..tile.vectors import NEVER, Guards, Places, Vector, implied_by_both, never
from .staging import staged


@dataclass(frozen=True)
class _Demand:
    registers: frozenset[int] = frozenset()
    guards: Guards = NEVER
    """They hold wherever one of those registers is used."""

    def __or__(self, other: "_Demand") -> "_Demand":
        if not (self.registers and other.registers):
            return self if self.registers else other
        return _Demand(self.registers | other.registers, implied_by_both(self.guards, other.guards))


class DemandedElements:
    def __init__(self, stage: ir.OpView, indexing: ThreadIndexing) -> None:
        self._space, self._layouts, self._indexing = stage.space, stage.tile_layouts, indexing
        self._of = defaultdict[ir.Value, _Demand](_Demand)
        self._test = cache(self._test_of)
        self._counters = {indexing.tile_numbers[dim] for dim in stage.loop_dims}
        for op in reversed(list(ops_of(stage))):
            self._visit(op)

    def layout(self, tile: ir.Value) -> TileLayout:
        layout: TileLayout = self._layouts[layout_name(tile)]
        return layout

    def registers(self, tile: ir.Value) -> frozenset[int]:
        return self._of[tile].registers

    def known(self, condition: ir.Value, register: int) -> bool | None:
        """A test's outcome, if it is the same for this register in every thread."""
        if (test := self._test(condition)) is None:
            return None
        index, layout = test
        here = index.substitute(self._indexing.points(layout)[register])
        return True if here.is_never_negative else False if here.is_always_negative else None

    def warps(self, *tiles: ir.Value) -> Guards:
        """Conditions that hold in all lanes of the warps that need one of the tiles."""
        thread = self._indexing.thread
        numbers = np.arange(thread.extent)
        for guard in reduce(or_, (self._of[tile] for tile in tiles)).guards:
            if guard.dims == {thread} and not guard.sizes:
                numbers = numbers[guard.evaluate({thread: numbers}) >= 0]
        used = int(np.bitwise_or.reduce(numbers))
        bits = range(ceil_log2(WARP_SIZE), ceil_log2(thread.extent))
        unused = ((bit_of(thread, bit), -(1 << bit)) for bit in bits if not used >> bit & 1)
        return simplest_guards([Index.sum(unused)])

    def restrict(self, tile: ir.Value, reads: Iterable[Vector[Guards]]) -> list[Vector[Guards]]:
        """The reads that fill a tile, guarded so that they happen only where they are needed."""
        need = self._of[tile]
        return [
            replace(read, context=NEVER)
            if all(map(need.registers.isdisjoint, read.registers))
            else replace(read, context=simplest_guards(read.context + need.guards))
            for read in reads
        ]

    def wanted(self, tile: ir.Value, places: Places) -> Places:
        """The same for each register, before there are vectors."""
        need = self._of[tile]
        return {
            r: (address, simplest_guards(guards + need.guards) if r in need.registers else NEVER)
            for r, (address, guards) in places.items()
        }

    def _visit(self, op: ir.OpView) -> None:
        name, operands = name_of(op), list(op.operands)
        if name == "tile.store":
            layout, [address] = self.layout(op.value), indices_of(op, "address", self._space)
            for register in self._indexing.places(layout):
                _, guards = self._indexing.store(layout, register, address)
                self._write(op.value, [register], guards)
            self._need_whole(operands[2:])
        elif name == "tile.convert" and isinstance(op.route, Strides | Swizzle):
            layouts = self.layout(op.source), self.layout(op.result)
            for vector in staged(self._indexing, op, *layouts, writing=True).vectors:
                self._write(op.source, [r for rs in vector.registers for r in rs], vector.context)
        elif name.startswith("tile."):
            self._need_whole(own_operands(op))
        else:
            need = self._of[op.result]
            for position, operand in enumerate(operands):
                registers: Iterable[int] = need.registers
                if name == "arith.select" and position:
                    passed_over = position == 2
                    registers = [r for r in registers if self.known(operands[0], r) != passed_over]
                self._of[operand] |= _Demand(frozenset(registers), need.guards)

    def _need_whole(self, tiles: Sequence[ir.Value]) -> None:
        for tile in tiles:
            self._of[tile] = _Demand(frozenset(self._indexing.places(self.layout(tile))), ())

    def _write(self, tile: ir.Value, registers: Sequence[int], guards: Guards) -> None:
        if not never(guards):
            # A read may come before the loop, where its counters have no value.
            steady = tuple(guard for guard in guards if guard.dims.isdisjoint(self._counters))
            self._of[tile] |= _Demand(frozenset(registers), steady)

    def _test_of(self, condition: ir.Value) -> tuple[Index, TileLayout] | None:
        op = defining_op(condition)
        if op is None or name_of(op) != "tile.index":
            return None
        return indices_of(op, "map", self._space)[0], self.layout(condition)
