"""One step of a matrix product by `wgmma`, which reads operands from shared memory itself."""

from dataclasses import dataclass
from itertools import product

from .....dialects.algebra.fragments import MMA_BYTES, MMA_K_BYTES, Instruction
from .....dialects.algebra.linear_layout import LinearLayout, ceil_log2
from .....dialects.algebra.swizzle import FixedSwizzle
from .....dialects.algebra.tile_layout import TileLayout
from .....dialects.support.mlir import ir
from .....dialects.support.ops import create
from .....dialects.targets import VECTOR_BYTES, WARPGROUP_SIZE
from ....emit.builder import Builder
from ..block import Block
from ..packing import pack
from .inline_ptx import inline_ptx, shared_address
from .multiply import Fragments

_SWIZZLE_CODES = {128: 1, 64: 2, 32: 3}
_ADDRESS_MASK = (1 << 18) - 1


@dataclass(frozen=True)
class SharedMatrix:
    """A warpgroup's part of an operand's slot."""

    swizzle: FixedSwizzle
    start: ir.Value

    def descriptor(self, builder: Builder, k: int) -> ir.Value:
        """Of the columns from `k` on. Its addresses and distances count units of 16 bytes."""
        swizzle = self.swizzle
        address = shared_address(builder, self.start)
        units = builder.arith("shrui", builder.arith("andi", address, _ADDRESS_MASK), 4)
        first = swizzle.memory.inverse()(k) * swizzle.element_bytes
        next_strip = VECTOR_BYTES if swizzle.is_along_k else swizzle.strip_bytes
        distances = first, next_strip, swizzle.period_bytes
        fields = sum(each // VECTOR_BYTES << 16 * n for n, each in enumerate(distances))
        fields |= _SWIZZLE_CODES[swizzle.row_bytes] << 62
        signed = fields - (fields >> 63 << 64)
        return builder.arith("addi", builder.resize(units, builder.i64), signed)


def warpgroup_offset(block: Block, fragments: TileLayout, swizzle: FixedSwizzle) -> ir.Value:
    """In elements, from the start of a slot. The shuffle tells ptxas that a warp's lanes agree."""
    within = ceil_log2(WARPGROUP_SIZE)
    first = LinearLayout((0,) * within + fragments.thread.images[within:])
    offset = block.apply(first.then(swizzle.memory.inverse()))
    lane = block.builder.constant(0, block.builder.i32)
    return block.shuffle(offset, "idx", lane) if first.reach else offset


@dataclass(frozen=True)
class WarpgroupProduct:
    builder: Builder
    mma: tuple[str, ...]
    left: SharedMatrix | Fragments
    right: SharedMatrix
    layout: TileLayout
    """Of the sums, which are listed by register."""
    depth: int
    """Any of the tile's K beyond this is left out."""

    def added_to(self, sums: list[ir.Value], runs_on: bool) -> list[ir.Value]:
        """If it runs on, only the one before it has finished, and nothing may read the result."""
        builder = self.builder
        if not Instruction(self.mma, MMA_BYTES[self.mma[0]], True).sums_apart:
            return finish_products(builder, self._start(sums), pending=int(runs_on))
        unset = [builder.op("llvm.mlir.poison", (), sums[0].type)] * len(sums)
        parts = finish_products(builder, self._start(unset, is_first=True), pending=0)
        return [builder.arith("addf", *pair) for pair in zip(sums, parts, strict=True)]

    def _start(self, sums: list[ir.Value], is_first: bool = False) -> list[ir.Value]:
        builder, swizzle, layout = self.builder, self.right.swizzle, self.layout
        step = MMA_K_BYTES // swizzle.element_bytes

        def place(register: int) -> tuple[int, int, int]:
            row, column = divmod(layout.register(register), layout.tile[2])
            return column // 2, row, column % 2

        order, starts = (
            sorted(range(len(sums)), key=place),
            range(0, min(self.depth, swizzle.tile[2]), step),
        )
        is_float = isinstance(sums[0].type, ir.F32Type)
        matrices = [each for each in (self.left, self.right) if isinstance(each, SharedMatrix)]
        turns = (f", {int(not each.swizzle.is_along_k)}" for each in matrices)
        options = ", 1, 1" * is_float + "".join(turns) * (swizzle.element_bytes == 2)
        types = ".".join(["f32" if is_float else "s32", *self.mma])
        opcode = f"wgmma.mma_async.sync.aligned.m64n{2 * len(sums)}k{step}.{types}"
        # Every register that it reads must be ready by the fence.
        words = self._words(starts)
        fenced = inline_ptx(
            builder, "wgmma.fence.sync.aligned;", sums=[sums[n] for n in order] + words
        )
        held, words = fenced[: len(sums)], fenced[len(sums) :]
        for number, k in enumerate(starts):
            if isinstance(self.left, SharedMatrix):
                left, text = [self.left.descriptor(builder, k)], "{2}"
            else:
                left, text = words[4 * number :][:4], "{{{2}, {3}, {4}, {5}}}"
            accumulates = builder.constant(int(k > 0 or not is_first), builder.i1)
            operands = [self.right.descriptor(builder, k), accumulates, *left]
            held = inline_ptx(
                builder, f"{opcode} {{sums}}, {text}, {{0}}, {{1}}{options};", operands, held
            )
        create("nvvm.wgmma.commit.group.sync.aligned")
        by_register = dict(zip(order, held, strict=True))
        return [by_register[register] for register in range(len(sums))]

    def _words(self, starts: range) -> list[ir.Value]:
        """Of a left operand in registers, as `mma.sync` would take them."""
        if isinstance(left := self.left, SharedMatrix):
            return []
        places = product(range(0, 4 * len(starts), 2), (0, 1), (0, 1))
        return pack(self.builder, [left.at(row, k + n) for k, row, n in places], self.builder.i32)


def finish_products(builder: Builder, sums: list[ir.Value], pending: int) -> list[ir.Value]:
    """Waits for all but the last few steps."""
    return inline_ptx(builder, f"wgmma.wait_group.sync.aligned {pending};", sums=sums)
