"""What `tile` writes for a CPU, beside the tile ops that any target gets."""

from ...dialects.mlir import ir
from ...dialects.panel import set_blocking
from ..analysis.blocking import ProductTiling
from ..analysis.combiners import with_wide_sums
from ..analysis.cost import Tiling
from ..analysis.phases import Phase
from ..analysis.stage import Stage
from ..panels.marks import with_packs


def as_written(stage: Stage, tiling: Tiling) -> Phase:
    stage = with_packs(tiling) if isinstance(tiling, ProductTiling) else with_wide_sums(stage)
    return stage, Tiling(dict.fromkeys(stage.dims, 1), 1)


def annotate(op: ir.OpView, tiling: Tiling) -> None:
    if isinstance(tiling, ProductTiling):
        set_blocking(op, tiling.blocking)
