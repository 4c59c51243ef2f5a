"""Fragments for a product whose left operand is the sums of another.

The sums' columns become K. `mma.sync` leaves them just as it takes a left operand, since any bit of
K can play any part, so only the right operand has to agree. Multiply-adds leave them spread over
lanes, and a thread then fetches each from its neighbour as it goes.
"""

from .fragments import Instruction, matrix_layout
from .linear_layout import LinearLayout, ceil_log2
from .tile_layout import TileLayout

_FEWEST_COLUMNS = 16
"""For a warp. One `ldmatrix` reads so many."""


def with_k_in_registers(left: TileLayout) -> TileLayout:
    """What each thread has once it has fetched all of K from the other lanes."""
    k, registers, lanes = left.tile[2], left.register.images, left.lane.images
    along = [bit for bit in (*registers, *lanes) if 0 < bit < k]
    across, rows = [bit for bit in registers if bit >= k], [bit * (bit >= k) for bit in lanes]
    return matrix_layout(left.tile, along + across, rows, [*left.warp.images])


def right_layout(instruction: Instruction, left: TileLayout, columns: int, run: int) -> TileLayout:
    """Where it can, a thread holds a run of columns. Warps that share rows divide the columns."""
    batch, rows, k = left.tile
    bits = [k * bit for bit in LinearLayout.identity(ceil_log2(columns)).images]
    warps = [
        bits.pop()
        if not image and 1 << len(bits) > _FEWEST_COLUMNS
        else image // (rows * k) * columns * k
        for image in left.warp.images
    ]
    is_along_k = [0 < image < k for image in left.lane.images]
    count = 3 if instruction.mma else sum(is_along_k)
    own = bits[min(ceil_log2(run), len(bits) - count) :][:count]
    if instruction.mma:
        lanes = [*left.lane.images[:2], *own]
    else:
        lanes, left = own + [0] * is_along_k.count(False), with_k_in_registers(left)
    registers = [bit for bit in left.register.images if bit < k]
    registers += [bit for bit in bits if bit not in own]
    return matrix_layout((batch, columns, k), registers, lanes, warps)
