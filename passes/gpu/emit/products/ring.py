"""A ring of slots that a producer fills by TMA, and that the other warps of its block empty.

Each slot has two mbarriers. `full` counts the bytes of its copies, and `empty` the warps that have
finished with it. Both sides go round in the same order, through all the loops of all the block's
tiles, so each only needs its own position: a slot, and the parity of the lap.
"""

from collections.abc import Callable

from .....dialects.algebra.index import Dim, Index
from .....dialects.support.attributes import from_attribute
from .....dialects.support.mlir import ir
from .....dialects.targets import MBARRIER_BYTES, WARP_SIZE
from .....dialects.tile import STEP, counted_loops
from ....emit.builder import Builder
from ..block import shared_memory
from .box_copies import BoxCopy, end_barrier, make_barrier, start_copies, wait_for_phase
from .inline_ptx import fence_async_proxy, inline_ptx

_FULL, _EMPTY = range(2)

Step = Callable[[Index, list[ir.Value]], list[ir.Value]]


class Ring:
    def __init__(self, builder: Builder, stage: ir.OpView) -> None:
        self._builder = builder
        self._slot = Dim(-3, from_attribute(stage.attributes["ring"]))
        self._offset = counted_loops(stage)[0].attributes["barriers"].value
        self.slot = Index.of(self._slot)
        """That of the present step."""
        self.position = [builder.constant(0, builder.i32)] * 2

    def make_barriers(self, consumers: int) -> None:
        """One thread does, before any other may use them."""
        for slot in map(Index.of, range(self._slot.extent)):
            make_barrier(self._builder, self._barrier(_FULL, slot), 1)
            make_barrier(self._builder, self._barrier(_EMPTY, slot), consumers // WARP_SIZE)
        fence_async_proxy(self._builder)

    def end_barriers(self) -> None:
        for slot in map(Index.of, range(self._slot.extent)):
            for kind in _FULL, _EMPTY:
                end_barrier(self._builder, self._barrier(kind, slot))

    def steps(self, loop: ir.OpView, initial: list[ir.Value], body: Step) -> list[ir.Value]:
        """Runs the body with the number of each step of a tile.loop, and moves on a slot."""
        builder, step = self._builder, Dim(-2, loop.counts[STEP])

        def one(carried: list[ir.Value]) -> list[ir.Value]:
            slot, lap = self.position = carried[:2]
            builder.variables[self._slot] = slot
            results = body(Index.of(step), carried[2:])
            following = builder.arith("addi", slot, 1)
            wraps = builder.compare("eq", following, self._slot.extent)
            slot = builder.op(
                "arith.select", [wraps, builder.zero(slot.type), following], slot.type
            )
            return [slot, builder.arith("xori", lap, builder.resize(wraps, lap.type)), *results]

        results = builder.loops([step], self.position + initial, one)
        self.position = results[:2]
        return results[2:]

    def fill(self, boxes: list[BoxCopy]) -> None:
        """On the first lap it waits for the phase before a fresh barrier's, which has passed."""
        builder, lap = self._builder, self.position[1]
        wait_for_phase(builder, self._barrier(_EMPTY, self.slot), builder.arith("xori", lap, 1))
        start_copies(builder, self._barrier(_FULL, self.slot), boxes)

    def take(self) -> ir.Value:
        """Waits until the slot is full. Returns what gives it back."""
        wait_for_phase(self._builder, self._barrier(_FULL, self.slot), self.position[1])
        return self._barrier(_EMPTY, self.slot)

    def give_back(self, taken: ir.Value, condition: ir.Value) -> None:
        """One lane of each warp must. A branch here would make ptxas wait for `wgmma`."""
        text = "@{1} mbarrier.arrive.shared::cta.b64 _, [{0}];"
        inline_ptx(self._builder, text, [taken, condition])

    def _barrier(self, kind: int, slot: Index) -> ir.Value:
        place = (slot + kind * self._slot.extent) * MBARRIER_BYTES + self._offset
        return self._builder.advance(shared_memory(self._builder), place)
