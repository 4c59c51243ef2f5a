"""The ops that take tiles from another stage: dots, and broadcasts."""

from collections.abc import Callable
from functools import cache

from .....dialects.algebra.chained import with_k_in_registers
from .....dialects.algebra.size import limits
from .....dialects.algebra.tile_layout import TileLayout
from .....dialects.support.attributes import from_attribute
from .....dialects.support.elements import element_bytes
from .....dialects.support.mlir import ir
from .....dialects.targets import REGISTER_BYTES
from .....dialects.tile import home_of, overlaps_steps
from ....emit.builder import Builder
from ..packing import pack, unpack
from ..parameters import Parameters
from ..pressure import MOST_REGISTERS
from ..stage import StageEmitter
from .multiply import Fragments, multiply
from .warpgroup import SharedMatrix, WarpgroupProduct


class DotEmitter(StageEmitter):
    def __init__(
        self, builder: Builder, stage: ir.OpView, threads: int, parameters: Parameters
    ) -> None:
        super().__init__(builder, stage, threads, parameters)
        self.held: dict[ir.Value, Fragments] = {}
        """What loops carry and operands yield. A stage and its operands share it."""
        self.matrices: dict[ir.Value, SharedMatrix] = {}
        """The same for operands of `wgmma`."""

    def _handlers(self) -> dict[str, Callable[[ir.OpView], None]]:
        return super()._handlers() | {"tile.dot": self._dot, "tile.broadcast": self._broadcast}

    def whole(self, tile: ir.Value) -> Fragments:
        """With every element worked out."""
        layout = self._layout(tile)
        elements = [self.element(tile, register) for register in range(layout.register.size)]
        return Fragments(layout, elements.__getitem__)

    def fill(self, tile: ir.Value, elements: list[ir.Value]) -> None:
        self._filled[tile] = dict(enumerate(elements))
        self.held[tile] = Fragments(self._layout(tile), elements.__getitem__)

    def _dot(self, op: ir.OpView) -> None:
        builder, mma, before = self.builder, tuple(from_attribute(op.mma)), self.whole(op.sums)
        sums = [*map(before.element, range(before.layout.register.size))]
        depth = limits(home_of(op.right).space[2])[1]
        if "warpgroups" in op.attributes:
            first = self.matrices.get(op.left) or self.held[op.left]
            product = WarpgroupProduct(
                builder, mma, first, self.matrices[op.right], before.layout, depth
            )
            sums = product.added_to(sums, overlaps_steps(op.operation.parent.opview))
        elif mma:
            left, right = self.held[op.left], self.held[op.right]
            sums = multiply(builder, mma, left, right, sums, range(depth))
        else:
            left = self._from_other_lanes(self.held[op.left])
            sums = self._in_rounds(left, self.held[op.right], sums, depth)
        self.fill(op.result, sums)

    def _in_rounds(
        self, left: Fragments, right: Fragments, sums: list[ir.Value], depth: int
    ) -> list[ir.Value]:
        """Without tensor cores. ptxas may read all of a step first, so a long one is cut up."""
        depth = min(depth, 1 + left.layout.register(left.k - 1))
        words = (left.lines + right.lines) * -(-element_bytes(sums[0].type) // REGISTER_BYTES)
        each = max(1, depth if depth * words <= MOST_REGISTERS else MOST_REGISTERS // 2 // words)
        for first in range(0, depth, each):
            if first:
                self._end_round(sums)
            along = range(first, min(first + each, depth))
            sums = multiply(self.builder, (), left, right, sums, along)
        return sums

    def _from_other_lanes(self, spread: Fragments) -> Fragments:
        """With all of K in each thread, by a shuffle for each element when it is first used."""
        builder, block, own = self.builder, self.block, spread.layout
        if (layout := with_k_in_registers(own)) == own:
            return spread
        first = block.apply(layout.lane.then(own.holder))

        @cache
        def element(register: int) -> ir.Value:
            source, lane = divmod(own.holder(layout.register(register)), own.thread.size)
            value, holder = spread.element(source), builder.arith("ori", first, lane)
            words = [block.shuffle(x, "idx", holder) for x in pack(builder, [value], builder.i32)]
            return unpack(builder, words, value.type)[0]

        return Fragments(layout, element)

    def _broadcast(self, op: ir.OpView) -> None:
        source, layout = self.held[op.source], self._layout(op.result)
        given, wanted = (leading_positions(x, op.shared.value) for x in (source.layout, layout))
        self.fill(op.result, [source.element(given.index(position)) for position in wanted])


def leading_positions(layout: TileLayout, count: int) -> list[int]:
    """Each register's, in a tile of only the first dimensions."""
    return [layout.leading(layout.register(r), count) for r in range(layout.register.size)]
