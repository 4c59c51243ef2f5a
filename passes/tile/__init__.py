"""The tile pass: from a fusion of tensor ops to the work of one block on one tile."""

from dataclasses import dataclass

from ...dialects.layout import COMBINE, result_layouts
from ...dialects.support.attributes import from_attribute, to_attribute
from ...dialects.support.diagnostics import error_at
from ...dialects.support.entry import entry_function, target_of
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, name_of, terminator_of
from ..analysis.graph import is_work
from ..analysis.layouts import Layouts
from ..backend import backend_of
from ..kernel_ir.trace import Refusal
from ..schedule.backend import Backend
from ..schedule.kernel import describe_kernel
from ..schedule.launches import LaunchWriter
from ..support.base import Pass
from .summary import summarize


@dataclass(frozen=True)
class Tile(Pass):
    """Picks each kernel's tiles and layouts, and writes it as tile ops."""

    name = "tile"

    def run(self, module: ir.Module) -> None:
        function, backend = entry_function(module), backend_of(target_of(module))
        layouts = Layouts(function)
        for op in list(body_of(function)):
            if is_work(op):
                raise error_at(op, "this op is in no kernel", "run fuse and lower-concat first")
            if name_of(op) == "layout.fusion":
                with ir.InsertionPoint(op), op.location:
                    results = _tile(op, layouts, backend)
                for old, new in zip(op.results, results, strict=True):
                    old.replace_all_uses_with(new)
                op.erase()


def _tile(fusion: ir.OpView, layouts: Layouts, backend: Backend) -> list[ir.Value]:
    """The fusion's results, as those of one or more tile kernels."""
    body = body_of(fusion)
    outside = dict(zip(body.arguments, fusion.operands, strict=True))
    results = list(zip(terminator_of(body).operands, result_layouts(fusion), strict=True))
    work = {op for op in body if is_work(op)}
    if not backend.target.scatters_in_order and any(COMBINE in op.attributes for op in work):
        raise error_at(fusion, "only a CPU scatters in order", "import the source for this target")

    def write(plain: bool) -> LaunchWriter:
        try:
            kernel = describe_kernel(
                work, results, lambda x: layouts[outside[x]], backend.scheduler, not plain
            )
        except Refusal as refusal:
            raise error_at(fusion, f"these ops cannot be one kernel: {refusal}") from None
        launches = LaunchWriter(fusion, [outside[value] for value in kernel.inputs], layouts)
        for scheduled in kernel.launches:
            op = backend.write_kernel(launches, scheduled, plain)
            report = from_attribute(op.report) | summarize(
                fusion, [stage for stage, _ in scheduled]
            )
            op.attributes["report"] = to_attribute(report)
            launches.keep(op, scheduled)
        return launches

    launches = write(plain="plain" in fusion.attributes)
    if not all(map(backend.fits, launches.ops)):
        for op in reversed(launches.ops):
            op.erase()
        launches = write(plain=True)
    return launches.results
