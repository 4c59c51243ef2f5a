"""The tile dialect: a kernel as the work of one block on one tile.

A `tile.stage` cuts an iteration space into tiles. Inside it, every value is a tensor of the tile's
shape, and arithmetic is arith's and math's. A value's encoding names one of the stage's layouts,
which says who holds which element; only `tile.convert` changes it. Maps take the coordinates of
the whole iteration space, and ops mask whatever lies outside it.

Each block takes one tile of the parallel dimensions. If a tile does not cover the reduced
dimensions, a `tile.loop` steps through them.

A matrix product is a stage over a batch, M and N, with a loop that counts steps of K. The loop
holds a stage for each operand, with a tile of its own, and a `tile.dot` of what they yield. Such a
stage may take dots itself, which is how one product's sums become the next one's operand.
"""

from . import folds, movement, products  # noqa: F401 (defining an op adds it to the dialect)
from .dialect import TileDialect, boxes_attribute, tile_layout_attribute
from .stages import STEP, WHOLE
from .structure import (
    by_warpgroups,
    counted_loops,
    has_producer,
    home_of,
    indices_of,
    is_operand,
    kernel_of,
    layout_name,
    layout_of,
    offsets_of,
    operand_stages,
    ops_of,
    overlaps_steps,
    overreaches,
    own_operands,
    reached_buffers,
    stage_of,
    updates_of,
    uses_warpgroups,
)

__all__ = [
    "STEP",
    "WHOLE",
    "TileDialect",
    "boxes_attribute",
    "by_warpgroups",
    "counted_loops",
    "has_producer",
    "home_of",
    "indices_of",
    "is_operand",
    "kernel_of",
    "layout_name",
    "layout_of",
    "offsets_of",
    "operand_stages",
    "ops_of",
    "overlaps_steps",
    "overreaches",
    "own_operands",
    "reached_buffers",
    "stage_of",
    "tile_layout_attribute",
    "updates_of",
    "uses_warpgroups",
]
