"""The passes, in the order in which they run."""

from ..dialects.targets import TARGETS, Target
from ..passes.assign_layouts import AssignLayouts
from ..passes.base import Pass
from ..passes.carry_narrow_types import CarryNarrowTypes
from ..passes.check_limits import CheckLimits
from ..passes.elided_constants import FillElidedConstants
from ..passes.fold_constants import FoldConstants
from ..passes.fuse import Fuse
from ..passes.hoist_checks import HoistChecks
from ..passes.import_stablehlo import ImportStablehlo
from ..passes.import_tm_tensor import ImportTmTensor
from ..passes.import_tosa import ImportTosa
from ..passes.legalize_arithmetic import LegalizeArithmetic
from ..passes.list_concats import ListConcats
from ..passes.lower_concat import LowerConcat
from ..passes.lower_to_cpu import LowerToCpu
from ..passes.lower_to_gpu import LowerToGpu
from ..passes.normalize import Normalize
from ..passes.outline_control_flow import OutlineControlFlow
from ..passes.panels.assign import AssignPanels
from ..passes.panels.chains import ChainProducts
from ..passes.panels.constants import PackConstants
from ..passes.plan_memory import PlanMemory
from ..passes.predict import Predict
from ..passes.print_tile_layouts import PrintTileLayouts
from ..passes.protect_operands import ProtectOperands
from ..passes.relay_constants import RelayConstants
from ..passes.select_entry import SelectEntry
from ..passes.specialize_shapes import SpecializeShapes
from ..passes.tile import Tile
from ..passes.update_in_place import UpdateInPlace
from ..passes.verify_memory import VerifyMemory
from ..passes.widen_halves import WidenHalves

IMPORT: tuple[Pass, ...] = (
    SelectEntry(),
    SpecializeShapes(),
    ListConcats(),
    ImportTmTensor(),
    ImportStablehlo(),
    ImportTosa(),
    OutlineControlFlow(),
    UpdateInPlace(),
    Normalize(),
    CarryNarrowTypes(),
)
"""From any source to linalg on tensors, in normal form."""


def pipeline(target: Target) -> list[Pass]:
    def on_gpu(*passes: Pass) -> tuple[Pass, ...]:
        return passes if target.is_gpu else ()

    def on_cpu(*passes: Pass) -> tuple[Pass, ...]:
        return () if target.is_gpu else passes

    return [
        *IMPORT,
        WidenHalves(),
        FoldConstants(),
        HoistChecks(),
        ProtectOperands(),
        *on_gpu(RelayConstants()),
        AssignLayouts(),
        Fuse(),
        *on_cpu(AssignPanels()),
        LowerConcat(),
        Tile(),
        Predict(),
        *on_cpu(ChainProducts(), PackConstants()),
        PlanMemory(),
        VerifyMemory(),
        LegalizeArithmetic(),
        LowerToGpu() if target.is_gpu else LowerToCpu(),
    ]


PASSES: dict[str, type[Pass]] = {
    step.name: type(step) for target in TARGETS.values() for step in pipeline(target)
} | {kind.name: kind for kind in (CheckLimits, FillElidedConstants, PrintTileLayouts)}
