"""The sizes of a CPU product's tile and blocks, which follow from the registers and the caches.

A task is some rows and columns of a few matrices. For each matrix, it runs:

    for each block of K:              pack the left operand, if it is packed
      for each block of N:            pack the right one, which stays in the second-level cache
        for each tile of rows:        they stay in the first
          for each tile of columns:   the micro-kernel, and after K's last block the epilogue
"""

from collections.abc import Container
from itertools import accumulate
from math import ceil
from operator import mul

from ....dialects.algebra.size import LARGEST
from ....dialects.panel import Axis
from ....dialects.targets.processors import Processor
from ...kernel_ir.terms import Load, postorder
from .matrices import Matrices, is_scaled, steps_per_element

FMAS_PER_CYCLE, FMA_LATENCY = 2, 4

_BLOCK_K_BYTES = 4096
"""Of one row in a block. Deep blocks spare the sums their trips through memory."""
_STREAMS = 8
_SHALLOW = (32, 32), (255, 64), (767, 256)
"""A wide right operand is best read in long runs, and so in shallow blocks: a few streams side by
side if each element is used once, and else these sizes of K, for up to so many rows."""
_MOST_ROWS = 8
"""In a tile. Each may need a register for its address."""
_WIDEST_VECTOR = 16
_SCALED_ROWS, _SCALED_PANELS = 4, 2
"""In a tile of scaled codes. Its panels take turns in the registers, and share each row's sum."""


def panel_width(cpu: Processor, element_bytes: int) -> int:
    """In columns. Six rows of so many vectors, and one step of each operand, fill the registers."""
    return cpu.registers // 8 * cpu.vector_bytes // element_bytes


def register_tile(matrices: Matrices, cpu: Processor) -> tuple[int, int]:
    """Rows and columns. With few rows it is wider, to keep enough independent sums."""
    lanes = matrices.lanes(cpu)
    rows, columns = (
        LARGEST if axis in matrices.hinted else matrices.extents[axis] for axis in (Axis.M, Axis.N)
    )
    vectors = panel_width(cpu, matrices.element_bytes) // lanes
    if is_scaled(matrices.products[0].left):
        return min(rows, _SCALED_ROWS), min(_SCALED_PANELS * vectors, ceil(columns / lanes)) * lanes
    # Weights that are dequantized need registers for their scales, and that work hides the latency.
    loads = (x for x in postorder(each.right for each in matrices.products) if isinstance(x, Load))
    has_scales = any(steps_per_element(x.address, matrices.stage.dims[Axis.K]) > 1 for x in loads)
    while 2 * vectors * rows <= FMA_LATENCY * (1 if has_scales else FMAS_PER_CYCLE):
        vectors *= 2
    vectors = min(vectors, 1 << (ceil(columns / lanes) - 1).bit_length())
    spare = 1 if cpu.has_fma else 2
    most = max(1, (cpu.registers - vectors - spare) // vectors)
    return min(rows, most, _MOST_ROWS), vectors * lanes


def block_k(
    matrices: Matrices, tile_rows: int, wide: Container[Axis], limit: int | None
) -> tuple[int, tuple[int, ...]]:
    """A block's K, and the runs within it. Blocks are about equal, and do not straddle runs.

    Under a given limit they depend on K alone.
    """
    (_, rows, _, k), (fastest, *slower) = matrices.extents, matrices.k_extents
    limits = ((tile_rows, _STREAMS), *_SHALLOW) if Axis.N in wide else ()
    # A wide left operand is packed whole, for which a shallow block leaves more rows.
    deepest = _BLOCK_K_BYTES // matrices.element_bytes // (4 if Axis.M in wide else 1)
    most = limit or next((size for most_rows, size in limits if rows <= most_rows), deepest)
    if Axis.K in matrices.hinted and not slower:
        return most, (most,)
    if not slower:
        size = round_up(ceil(k / ceil(k / most)), min(most, _WIDEST_VECTOR))
        return min(size, k), (min(size, k),)
    runs = [run for run in accumulate([fastest, *slower[:-1]], mul) if run <= most]
    runs = runs or [max(part for part in range(1, most + 1) if fastest % part == 0)]
    if Axis.K in matrices.hinted:
        return most // runs[-1] * runs[-1], tuple(runs)
    count = k // runs[-1]
    return runs[-1] * ceil(count / ceil(count / (most // runs[-1]))), tuple(runs)


def block_columns(matrices: Matrices, tile_width: int, k: int, cpu: Processor) -> int:
    """The most that a block with this K may have."""
    column_bytes = k * matrices.element_bytes * len(matrices.products)
    return max(1, cpu.l2_bytes // 2 // column_bytes // tile_width) * tile_width


def round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit
