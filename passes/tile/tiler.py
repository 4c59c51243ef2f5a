"""Writes each fusion as one or more tile kernels. Those of an equal fusion are copied."""

from collections.abc import Hashable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.layout import COMBINE
from ...dialects.support.attributes import to_attribute
from ...dialects.support.diagnostics import error_at
from ...dialects.support.entry import tensor_labels
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, nested_ops
from ...dialects.targets import SMALL_KERNEL_BYTES
from ..analysis.layouts import Layouts
from ..kernel_ir.trace import Refusal
from ..schedule.backend import Backend
from ..schedule.kernel import describe_kernel, key_of
from ..schedule.launches import LaunchWriter
from ..schedule.work import Work, fusion_layouts, work_in
from .exceptions import find_exceptions
from .relayout import Relayout, relayouts, with_copies
from .summary import computing_sources, summarize


class _Launches(NamedTuple):
    kernels: list[ir.OpView]
    results: list[ir.Value]
    are_plain: bool


class _Tiled(NamedTuple):
    """What a fusion became."""

    relayout: Relayout
    parts: list[_Launches]
    """Its own, and those of the copies around it."""
    results: list[ir.Value]

    @property
    def kernels(self) -> list[ir.OpView]:
        return [kernel for part in self.parts for kernel in part.kernels]


class Tiler:
    def __init__(self, function: ir.OpView, backend: Backend) -> None:
        self._function, self._backend, self._layouts = function, backend, Layouts(function)
        self._computing = computing_sources(nested_ops(function))
        self._models: dict[Hashable, _Tiled] = {}

    def tile(self, fusion: ir.OpView) -> list[ir.Value]:
        """The fusion's results, as those of tile kernels at the insertion point."""
        scatters_in_order = any(COMBINE in op.attributes for op in body_of(fusion))
        if scatters_in_order and not self._backend.target.scatters_in_order:
            hint = "import the source for this target"
            raise error_at(fusion, "only a CPU scatters in order", hint)
        work = work_in(fusion)
        key = key_of(work, fusion_layouts(work, self._layouts_around(fusion)))
        if model := self._models.get(key):
            return self._write(fusion, work, model.relayout, model.parts).results
        self._models[key] = self._on_grain(fusion, work)
        return self._models[key].results

    def _on_grain(self, fusion: ir.OpView, work: Work) -> _Tiled:
        """As it is, unless it misses the guarantee that way and keeps it between copies."""
        usual = self._write(fusion, work, {})
        if "plain" not in fusion.attributes and (touched := self._off_grain_bytes(usual)):
            for relayout in relayouts(fusion, self._layouts, self._backend.scheduler, touched):
                if not self._off_grain_bytes(tiled := self._write(fusion, work, relayout)):
                    _erase(usual.kernels)
                    return tiled
                _erase(tiled.kernels)
        return usual

    def _off_grain_bytes(self, tiled: _Tiled) -> int:
        """About what is touched by those of its kernels that the guarantee covers, and miss it."""
        total = 0
        for kernel in tiled.kernels:
            if kernel.report["bytes"].value < SMALL_KERNEL_BYTES:
                continue
            figures = self._backend.counters(kernel, self._layouts)
            misses = figures.get("misses") and "predicted" in figures
            if misses and not find_exceptions(kernel, self._layouts, tensor_labels(self._function)):
                predicted = figures["predicted"]
                worst = min(predicted["load_efficiency"], predicted["store_efficiency"])
                total += round(predicted["global_bytes"] / worst)
        return total

    def _write(
        self, fusion: ir.OpView, work: Work, relayout: Relayout, models: Sequence[_Launches] = ()
    ) -> _Tiled:
        if not relayout:
            launches = self._launches(fusion, work, *models)
            return _Tiled({}, [launches], launches.results)
        (fusions, results), parts = with_copies(fusion, relayout, self._layouts), []
        for part, model in zip_longest(fusions, models):
            self._layouts.infer(part)
            with ir.InsertionPoint(part):
                parts.append(self._launches(part, work_in(part), model))
            for old, new in zip(part.results, parts[-1].results, strict=True):
                old.replace_all_uses_with(new)
                results = [new if result == old else result for result in results]
            part.erase()
        return _Tiled(relayout, parts, results)

    def _launches(self, fusion: ir.OpView, work: Work, model: _Launches | None = None) -> _Launches:
        if model:
            return self._launched(fusion, work, model.are_plain, model.kernels)
        launches = self._launched(fusion, work, "plain" in fusion.attributes)
        if all(map(self._backend.fits, launches.kernels)):
            return launches
        _erase(launches.kernels)
        return self._launched(fusion, work, plain=True)

    def _launched(
        self, fusion: ir.OpView, work: Work, plain: bool, models: Sequence[ir.OpView] = ()
    ) -> _Launches:
        layout_of = fusion_layouts(work, self._layouts_around(fusion))
        try:
            kernel = describe_kernel(work, layout_of, self._backend.scheduler, not plain)
        except Refusal as refusal:
            raise error_at(fusion, f"these ops cannot be one kernel: {refusal}") from None
        inputs = [fusion.operands[argument.arg_number] for argument in kernel.inputs]
        launches = LaunchWriter(fusion, inputs, self._layouts)
        for number, scheduled in enumerate(kernel.launches):
            if models:
                op = launches.copy(scheduled, models[number])
            else:
                op = self._backend.write_kernel(launches, scheduled, plain)
            summary = summarize(fusion, [stage for stage, _ in scheduled], self._computing)
            op.attributes["report"] = to_attribute({x.name: x.attr for x in op.report} | summary)
            launches.keep(op, scheduled)
        return _Launches(launches.ops, launches.results, plain)

    def _layouts_around(self, fusion: ir.OpView) -> list[MemoryLayout]:
        return [self._layouts[x] for x in (*fusion.operands, *fusion.results)]


def _erase(kernels: Sequence[ir.OpView]) -> None:
    for kernel in reversed(kernels):
        kernel.erase()
