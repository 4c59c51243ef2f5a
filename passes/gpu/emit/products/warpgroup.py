"""One step of a matrix product by `wgmma`, which reads both operands from shared memory itself."""

from collections.abc import Sequence
from dataclasses import dataclass

from .....dialects.algebra.fragments import MMA_BYTES, MMA_K_BYTES, Instruction
from .....dialects.algebra.linear_layout import LinearLayout, ceil_log2
from .....dialects.algebra.swizzle import FixedSwizzle
from .....dialects.algebra.tile_layout import TileLayout
from .....dialects.support.mlir import ir
from .....dialects.support.ops import create
from .....dialects.targets import VECTOR_BYTES, WARPGROUP_SIZE
from ....emit.builder import Builder
from ..block import Block
from .inline_ptx import inline_ptx, shared_address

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


def multiply_in_memory(
    builder: Builder,
    mma: tuple[str, ...],
    operands: Sequence[SharedMatrix],
    layout: TileLayout,
    sums: list[ir.Value],
) -> list[ir.Value]:
    """One step. It may still be running, but those before it have finished."""
    if not Instruction(mma, MMA_BYTES[mma[0]], True).sums_apart:
        return finish_products(builder, _start(builder, mma, operands, layout, sums), pending=1)
    unset = [builder.op("llvm.mlir.poison", (), sums[0].type)] * len(sums)
    parts = _start(builder, mma, operands, layout, unset, is_first=True)
    parts = finish_products(builder, parts, pending=0)
    return [builder.arith("addf", *pair) for pair in zip(sums, parts, strict=True)]


def _start(
    builder: Builder,
    mma: Sequence[str],
    operands: Sequence[SharedMatrix],
    layout: TileLayout,
    sums: list[ir.Value],
    is_first: bool = False,
) -> list[ir.Value]:
    """`sums` are by register of their layout. Nothing may read them before `finish_products`."""
    swizzle, columns = operands[0].swizzle, layout.tile[2]
    depth = MMA_K_BYTES // swizzle.element_bytes

    def place(register: int) -> tuple[int, int, int]:
        row, column = divmod(layout.register(register), columns)
        return column // 2, row, column % 2

    order = sorted(range(len(sums)), key=place)
    is_float = isinstance(sums[0].type, ir.F32Type)
    turns = (f", {int(not operand.swizzle.is_along_k)}" for operand in operands)
    options = ", 1, 1" * is_float + "".join(turns) * (swizzle.element_bytes == 2)
    types = ".".join(["f32" if is_float else "s32", *mma])
    opcode = f"wgmma.mma_async.sync.aligned.m64n{2 * len(sums)}k{depth}.{types}"
    held = inline_ptx(builder, "wgmma.fence.sync.aligned;", sums=[sums[n] for n in order])
    for k in range(0, swizzle.tile[2], depth):
        descriptors = [operand.descriptor(builder, k) for operand in operands]
        text = f"{opcode} {{sums}}, {{0}}, {{1}}, {{2}}{options};"
        accumulates = builder.constant(int(k > 0 or not is_first), builder.i1)
        held = inline_ptx(builder, text, [*descriptors, accumulates], held)
    create("nvvm.wgmma.commit.group.sync.aligned")
    by_register = dict(zip(order, held, strict=True))
    return [by_register[register] for register in range(len(sums))]


def finish_products(builder: Builder, sums: list[ir.Value], pending: int) -> list[ir.Value]:
    """Waits for all but the last few steps."""
    return inline_ptx(builder, f"wgmma.wait_group.sync.aligned {pending};", sums=sums)
