"""The ops that take what the operands of a loop yield."""

from ..algebra.chained import with_k_in_registers
from ..algebra.fragments import MMA_BYTES, Instruction, are_fragments, sum_layout
from ..layout import Tensor
from ..support.attributes import from_attribute
from ..support.elements import element_bytes
from ..support.mlir import ext, ir
from ..support.ops import (
    body_of,
    name_of,
    terminator_of,
)
from ..support.verification import require, verifier
from .checks import (
    elements_of,
    verify_tiles,
)
from .dialect import TileDialect
from .structure import (
    home_of,
    layout_of,
    owner_of,
    stage_of,
)


class DotOp(ext.Operation, dialect=TileDialect, name="dot"):
    """Adds a product of (batch, M, K) and (batch, N, K) to sums over its stage's batch, M and N.

    Operand stages yield both, as fragments. `mma` has their types for `mma.sync`, and is empty for
    plain multiply-adds. With `warpgroups` it is `wgmma`, and operands stay in shared memory. A left
    one of 16 bits may be in registers.
    """

    left: ext.Operand[Tensor]
    right: ext.Operand[Tensor]
    sums: ext.Operand[Tensor]
    mma: ir.ArrayAttr
    output: ext.Result[Tensor]

    @verifier
    def verify_invariants(self) -> None:
        verify_tiles(self, [self.sums, self.result])
        require(self.sums.type == self.result.type, "must return sums like those that it takes")
        operands, mma = (self.left, self.right), tuple(from_attribute(self.mma))
        stages = [home_of(operand) for operand in operands]
        is_yielded = all(name_of(owner_of(x)) == "tile.stage" for x in operands)
        require(is_yielded, "needs a stage for each operand")
        (batch, *sides), k = stage_of(self).space, stages[0].followed[2]
        fits = [(*x.space[:2], x.followed[2]) for x in stages] == [(batch, n, k) for n in sides]
        require(fits, "needs operands over its batch, its M or N, and one K")
        if "warpgroups" in self.attributes:
            lasts = (terminator_of(body_of(stage)).operands[0].owner for stage in stages)
            left_is_staged, right_is_staged = (name_of(last) == "tile.convert" for last in lasts)
            is_halves = element_bytes(self.left.type.element_type) == 2
            require(
                right_is_staged and (left_is_staged or is_halves), "needs operands in shared memory"
            )
        types, sums = elements_of(operands), self.result.type.element_type
        size = element_bytes(types[0])
        takes = [MMA_BYTES.get(name) for name in mma] == [size] * 2 if mma else types[0] == sums
        require(takes and types[0] == types[1], "has operands that its instruction does not take")
        instruction = Instruction(mma, size, "warpgroups" in self.attributes)
        left, right = map(layout_of, operands)
        left = left if mma else with_k_in_registers(left)
        require(are_fragments(instruction, left, right), "needs its instruction's fragments")
        is_in_place = sum_layout(instruction, left, right) == layout_of(self.result)
        require(is_in_place, "leaves its sums in another layout")


class BroadcastOp(ext.Operation, dialect=TileDialect, name="broadcast"):
    """What a loop carries or an operand yields, as a tile of this stage. No data moves.

    The two stages share their first `shared` dimensions, and the source varies along no other.
    """

    source: ext.Operand[Tensor]
    shared: ir.IntegerAttr
    output: ext.Result[Tensor]

    @verifier
    def verify_invariants(self) -> None:
        verify_tiles(self, [self.result])
        tiles = self.source, self.result
        is_held = name_of(owner_of(self.source)) in ("tile.loop", "tile.stage")
        require(is_held, "needs a value of a loop or of an operand")
        require(len({*elements_of(tiles)}) == 1, "cannot change the element type")
        first, second = (
            (
                x.tile[: self.shared.value],
                [x.leading(at, self.shared.value) for at in x.thread.images],
            )
            for x in map(layout_of, tiles)
        )
        require(first == second, "needs layouts in which each thread keeps its elements")


class OnlyWhereOp(ext.Operation, dialect=TileDialect, name="only_where"):
    """A warp in which no element is true may skip the rest of a step, and keep what it carries."""

    wanted: ext.Operand[Tensor]

    @verifier
    def verify_invariants(self) -> None:
        require("steps" in self.operation.parent.attributes, "must be in a loop that counts steps")
        is_yielded = name_of(owner_of(self.wanted)) == "tile.stage"
        require(is_yielded and str(self.wanted.type.element_type) == "i1", "needs an operand of i1")
