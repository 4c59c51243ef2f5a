"""The passes, in the order in which they run."""

from ..dialects.targets import TARGETS, Target
from ..passes.arithmetic.legalize_arithmetic import LegalizeArithmetic
from ..passes.backend import backend_of
from ..passes.fuse import Fuse
from ..passes.gpu.print_tile_layouts import PrintTileLayouts
from ..passes.importing.check_limits import CheckLimits
from ..passes.importing.elided_constants import FillElidedConstants
from ..passes.importing.import_stablehlo import ImportStablehlo
from ..passes.importing.import_tm_tensor import ImportTmTensor
from ..passes.importing.import_tosa import ImportTosa
from ..passes.importing.list_concats import ListConcats
from ..passes.importing.outline_control_flow import OutlineControlFlow
from ..passes.importing.select_entry import SelectEntry
from ..passes.importing.shapes.name_sizes import NameSizes
from ..passes.importing.shapes.specialize_shapes import SpecializeShapes
from ..passes.importing.split_phases import SplitPhases
from ..passes.layouts.assign_layouts import AssignLayouts
from ..passes.layouts.lower_concat import LowerConcat
from ..passes.memory.hoist_checks import HoistChecks
from ..passes.memory.plan_memory import PlanMemory
from ..passes.memory.protect_operands import ProtectOperands
from ..passes.memory.update_in_place import UpdateInPlace
from ..passes.memory.verify_memory import VerifyMemory
from ..passes.simplify.carry_narrow_types import CarryNarrowTypes
from ..passes.simplify.fold_constants import FoldConstants
from ..passes.simplify.hoist_reshapes import HoistReshapes
from ..passes.simplify.narrow_products import NarrowProducts
from ..passes.simplify.normalize import Normalize
from ..passes.simplify.widen_halves import WidenHalves
from ..passes.simplify.winograd import Winograd
from ..passes.support.base import Pass
from ..passes.tile import Tile
from ..passes.tile.predict import Predict

IMPORT: tuple[Pass, ...] = (
    SelectEntry(),
    SpecializeShapes(),
    ListConcats(),
    ImportTmTensor(),
    ImportStablehlo(),
    ImportTosa(),
    OutlineControlFlow(),
    NameSizes(),
    UpdateInPlace(),
    CarryNarrowTypes(),
    Normalize(),
)
"""From any source to linalg on tensors, in normal form."""


def pipeline(target: Target) -> list[Pass]:
    backend = backend_of(target)
    return [
        *IMPORT,
        WidenHalves(),
        *[NarrowProducts(target.dots)] * bool(target.dots),
        FoldConstants(),
        *[Winograd()] * target.gains_by_winograd,
        HoistReshapes(),
        SplitPhases(),
        HoistChecks(),
        ProtectOperands(),
        *backend.before_layouts,
        AssignLayouts(),
        Fuse(),
        *backend.after_fusion,
        LowerConcat(),
        Tile(),
        Predict(),
        *backend.after_tiling,
        PlanMemory(),
        VerifyMemory(),
        LegalizeArithmetic(),
        backend.lowering,
    ]


PASSES: dict[str, type[Pass]] = {
    step.name: type(step) for target in TARGETS.values() for step in pipeline(target)
} | {kind.name: kind for kind in (CheckLimits, FillElidedConstants, PrintTileLayouts)}
