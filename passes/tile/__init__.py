"""The tile pass: from a fusion of tensor ops to the work of one block on one tile."""

from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass

from ...dialects.layout import COMBINE
from ...dialects.support.attributes import to_attribute
from ...dialects.support.diagnostics import error_at
from ...dialects.support.entry import entry_function, target_of
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, name_of, nested_ops
from ..analysis.graph import is_work
from ..analysis.layouts import Layouts
from ..backend import backend_of
from ..kernel_ir.trace import Refusal
from ..schedule.backend import Backend
from ..schedule.kernel import describe_kernel, key_of
from ..schedule.launches import LaunchWriter
from ..schedule.work import fusion_layouts, work_in
from ..support.base import Pass
from .summary import computing_sources, summarize

_Tiled = dict[Hashable, tuple[bool, list[ir.OpView]]]
"""For each distinct fusion: whether it became plain loops, and its kernels."""


@dataclass(frozen=True)
class Tile(Pass):
    """Picks each kernel's tiles and layouts, and writes it as tile ops."""

    name = "tile"

    def run(self, module: ir.Module) -> None:
        function, backend = entry_function(module), backend_of(target_of(module))
        layouts, tiled = Layouts(function), _Tiled()
        computing = computing_sources(nested_ops(function))
        for op in list(body_of(function)):
            if is_work(op):
                raise error_at(op, "this op is in no kernel", "run fuse and lower-concat first")
            if name_of(op) == "layout.fusion":
                with ir.InsertionPoint(op), op.location:
                    results = _tile(op, layouts, backend, tiled, computing)
                for old, new in zip(op.results, results, strict=True):
                    old.replace_all_uses_with(new)
                op.erase()


def _tile(
    fusion: ir.OpView,
    layouts: Layouts,
    backend: Backend,
    tiled: _Tiled,
    computing: Set[ir.Attribute],
) -> list[ir.Value]:
    """The fusion's results, as those of one or more tile kernels. An equal one's are copied."""
    work = work_in(fusion)
    layout_of = fusion_layouts(work, [layouts[x] for x in (*fusion.operands, *fusion.results)])
    scatters_in_order = any(COMBINE in op.attributes for op in body_of(fusion))
    if scatters_in_order and not backend.target.scatters_in_order:
        raise error_at(fusion, "only a CPU scatters in order", "import the source for this target")

    def write(plain: bool, models: Sequence[ir.OpView] = ()) -> LaunchWriter:
        try:
            kernel = describe_kernel(work, layout_of, backend.scheduler, not plain)
        except Refusal as refusal:
            raise error_at(fusion, f"these ops cannot be one kernel: {refusal}") from None
        inputs = [fusion.operands[argument.arg_number] for argument in kernel.inputs]
        launches = LaunchWriter(fusion, inputs, layouts)
        for number, scheduled in enumerate(kernel.launches):
            if models:
                op = launches.copy(scheduled, models[number])
            else:
                op = backend.write_kernel(launches, scheduled, plain)
            summary = summarize(fusion, [stage for stage, _ in scheduled], computing)
            op.attributes["report"] = to_attribute({x.name: x.attr for x in op.report} | summary)
            launches.keep(op, scheduled)
        return launches

    if (key := key_of(work, layout_of)) in tiled:
        return write(*tiled[key]).results
    launches = write(plain := "plain" in fusion.attributes)
    if not all(map(backend.fits, launches.ops)):
        for op in reversed(launches.ops):
            op.erase()
        launches = write(plain := True)
    tiled[key] = plain, launches.ops
    return launches.results
