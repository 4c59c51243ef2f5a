"""Fragments: the layouts in which threads hold the operands of a matrix product, and its sums.

A product's tiles have three dimensions: the left operand's is (batch, M, K), the right one's
(batch, N, K), and that of the sums (batch, M, N). A tile usually has one matrix
of the batch. If it has more, as for a convolution's small groups, each has warps of its own.

An instruction fixes what its lanes mean, but not which rows they are. For `mma.sync`, lane bits 0
and 1 pick a place in K and bits 2 to 4 a row or a column. Any bit of the tile can play any
of those parts, so long as both operands agree about K. That freedom is spent on memory:
whichever bits are neighbours there go to registers. Plain multiply-adds are the same scheme, with
three lane bits for columns, two for rows, and all of K in registers.

`wgmma` leaves its sums as four warps' `mma.sync`s would, one below another and each as wide as it
likes. It reads its operands from shared memory, so their fragments only say who needs what.

An operand's registers count through K first, and then through its rows or columns.
"""

from dataclasses import dataclass
from typing import NamedTuple

from ..targets import BANK_BYTES, VECTOR_BYTES, WARP_SIZE
from .index_map import Shape
from .linear_layout import LinearLayout, ceil_log2
from .tile_layout import TileLayout

EIGHT_BIT_FLOATS = "e4m3", "e5m2"
"""Only `wgmma` is given these."""
MMA_BYTES = {"f16": 2, "bf16": 2, "tf32": 4} | dict.fromkeys(("s8", "u8", *EIGHT_BIT_FLOATS), 1)
"""The types of operand that the tensor cores take, by PTX's names."""
MMA_K_BYTES = 32
WGMMA_SIDE = 64
"""The rows of `wgmma`, and the fewest columns that it is given: a swizzled row, if transposed."""

Pair = tuple[int, int]
"""For the rows, and for the columns."""
_Bits = list[int]


class Box(NamedTuple):
    """A product's tile, or its extents."""

    batch: int
    m: int
    n: int
    k: int

    def operand(self, side: int) -> Shape:
        """The left one's is 0."""
        return self.batch, self[1 + side], self.k

    @property
    def sums(self) -> Shape:
        return self[:3]


@dataclass(frozen=True)
class Instruction:
    mma: tuple[str, ...]
    """The types of the two operands. With none, it is a multiply-add in each thread."""
    operand_bytes: int
    by_warpgroups: bool = False
    """Whether it is `wgmma`."""

    @property
    def sums_apart(self) -> bool:
        """Whether each step is summed by itself and then added, as the hardware keeps few bits."""
        return not {*self.mma}.isdisjoint(EIGHT_BIT_FLOATS)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The M, N and K that a warp covers with one."""
        return (16, 8, MMA_K_BYTES // self.operand_bytes) if self.mma else (4, 8, 1)

    def warp_tile(self, tile: Box, threads: int) -> Pair:
        """As square as can be. Warps for which no work is left repeat that of others."""
        rows, columns = tile.m, tile.n
        if self.by_warpgroups:
            abreast = max(1, threads // WARP_SIZE * self.shape[0] // rows)
            return self.shape[0], max(WGMMA_SIDE, columns // abreast)
        for _ in range(ceil_log2(threads // WARP_SIZE // tile.batch)):
            if columns > self.shape[1] and (columns > rows or rows == self.shape[0]):
                columns //= 2
            elif rows > self.shape[0]:
                rows //= 2
        return rows, columns


def operand_layouts(
    instruction: Instruction,
    tile: Box,
    threads: int,
    runs: Pair,
    k_run: int,
    warp_tile: Pair | None = None,
) -> tuple[TileLayout, TileLayout]:
    """Where it can, a thread holds `runs` of neighbouring rows and columns, and one along K."""
    k_bits = _bits(tile.k)
    k_lanes = k_bits[ceil_log2(k_run) :][:2] if instruction.mma else []
    k_registers = [bit for bit in k_bits if bit not in k_lanes]
    layouts, warps_taken = [], 0
    for side, own in enumerate(warp_tile or instruction.warp_tile(tile, threads)):
        _, extent, k = shape = tile.operand(side)
        bits = [bit * k for bit in _bits(extent)]
        inside, warps = bits[: ceil_log2(own)], bits[ceil_log2(own) :]
        count = 3 if instruction.mma or side else 2
        lanes = inside[min(ceil_log2(runs[side]), len(inside) - count) :][:count]
        registers = k_registers + [bit for bit in inside if bit not in lanes]
        if instruction.mma:
            lanes = k_lanes + lanes
        else:
            lanes = [*lanes, 0, 0] if side else [0, 0, 0, *lanes]
        placed = [0] * warps_taken + warps
        warps_taken = len(placed)
        placed += [0] * (ceil_log2(threads // WARP_SIZE // tile.batch) - warps_taken)
        placed += [bit * extent * k for bit in _bits(tile.batch)]
        layouts.append(matrix_layout(shape, registers, lanes, placed))
    return layouts[0], layouts[1]


def warpgroup_layouts(
    instruction: Instruction, tile: Box, threads: int
) -> tuple[TileLayout, TileLayout]:
    """`wgmma` leaves no freedom: every bit plays the part that the ISA gives it."""
    return operand_layouts(
        instruction, tile, threads, (1, 1), BANK_BYTES // instruction.operand_bytes
    )


def sum_layout(instruction: Instruction, left: TileLayout, right: TileLayout) -> TileLayout:
    """Where the sums end up. Registers count through the columns, and then through the rows."""
    (batch, rows, k), (_, columns, _) = left.tile, right.tile

    def of_rows(layout: LinearLayout) -> _Bits:
        return [image // k * columns for image in layout.images]

    def of_columns(layout: LinearLayout) -> _Bits:
        return [image // k % columns for image in layout.images]

    def of_both(first: LinearLayout, second: LinearLayout) -> _Bits:
        return [a | b for a, b in zip(of_rows(first), of_columns(second), strict=True)]

    registers = [bit for bit in of_columns(right.register) + of_rows(left.register) if bit]
    lanes = of_both(left.lane, right.lane)
    if instruction.mma:
        pair, *quad = of_columns(right.lane)[2:]
        registers, lanes = [pair, *registers], quad + of_rows(left.lane)[2:]
    return matrix_layout((batch, rows, columns), registers, lanes, of_both(left.warp, right.warp))


def are_fragments(instruction: Instruction, left: TileLayout, right: TileLayout) -> bool:
    """Whether both layouts distribute K alike, and as the instruction wants it."""

    if instruction.by_warpgroups:
        (batch, m, k), n, threads = left.tile, right.tile[1], left.thread.size
        is_whole = batch == 1 and WGMMA_SIDE <= m <= threads // 2 and WGMMA_SIDE <= n <= 256
        is_whole &= k >= instruction.shape[2] and bool(instruction.mma)
        return is_whole and (left, right) == warpgroup_layouts(
            instruction, Box(1, m, n, k), threads
        )

    def along_k(layout: TileLayout) -> list[_Bits]:
        count, k = ceil_log2(k_registers(layout)), layout.tile[2]
        parts = layout.register.images[:count], layout.lane.images, layout.warp.images
        return [[image % k for image in part] for part in parts]

    registers, lanes, warps = along_k(left)
    expected = [bool(instruction.mma)] * 2 + [False] * (len(lanes + warps) - 2)
    is_deep = left.tile[2] == right.tile[2] >= instruction.shape[2] and all(registers)
    is_deep &= not instruction.sums_apart
    return is_deep and along_k(left) == along_k(right) and [*map(bool, lanes + warps)] == expected


def k_registers(layout: TileLayout) -> int:
    """How many of an operand's registers hold each of its rows or columns."""
    return 1 << sum(image < layout.tile[2] for image in layout.register.images)


def matrix_layout(tile: Shape, registers: _Bits, lanes: _Bits, warps: _Bits) -> TileLayout:
    parts = (LinearLayout(tuple(part)) for part in (registers, lanes, warps))
    return TileLayout(tile, tuple((dim,) for dim, size in enumerate(tile) if size > 1), *parts)


@dataclass(frozen=True)
class MatrixLoad:
    """`ldmatrix`, as layouts. Each lane names 16 bytes, and is given a word of each matrix."""

    is_transposed: bool
    addressing: LinearLayout
    """From a lane to the position of the 16 bytes that it names."""
    received: LinearLayout
    """From an element of the result, counting within a word first, to what its position adds."""
    instructions: LinearLayout
    """From the number of one of the thread's loads, to the same."""


def matrix_load(reader: TileLayout, unit: tuple[int, ...]) -> MatrixLoad | None:
    """If `ldmatrix` can fill a layout from a memory in which `unit` are the bits of 16 bytes."""
    registers, lanes = reader.register.images, reader.lane.images
    size = VECTOR_BYTES >> len(unit)
    if size <= BANK_BYTES and lanes[:2] == unit[-2:]:
        is_transposed, word, rows = False, unit[:-2], lanes[2:]
    elif size < BANK_BYTES and lanes[2:] == unit[-3:]:
        is_transposed, word, rows = True, (*unit[:-3], registers[0]), (registers[0], *lanes[:2])
    else:
        return None
    if not set(word) <= set(registers) or 0 in lanes:
        return None
    spare = tuple(bit for bit in registers if bit not in word)
    matrices, others = spare[:2], spare[2:]
    addressing = (*rows, *matrices, 0, 0)[: len(lanes)]
    return MatrixLoad(is_transposed, *map(LinearLayout, (addressing, word + matrices, others)))


def _bits(extent: int) -> _Bits:
    return [1 << bit for bit in range(ceil_log2(extent))]
