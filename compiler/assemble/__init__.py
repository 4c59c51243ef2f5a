"""Runs the pipeline, and gathers what it leaves in the IR into an executable and a report."""

from collections.abc import Iterator, Mapping

from ...dialects.support.attributes import from_attribute
from ...dialects.support.constants import constant_array, deferring_copies, is_fresh
from ...dialects.support.diagnostics import error_at
from ...dialects.support.elements import signature_dtype
from ...dialects.support.entry import (
    ARGUMENTS,
    DONATED,
    NAME,
    RESULTS,
    REUSES,
    SEEDING,
    Side,
    entry_function,
    signature_attributes,
    target_of,
)
from ...dialects.support.memo import memo_scope
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, type_shape
from ...dialects.support.sizes import symbols_of
from ...dialects.targets import Target
from ...passes.analysis.layouts import signature_layouts
from ...passes.emit.kernels import Lowering
from ...passes.simplify.graph.rewriting import merge_graph_passes
from ..backends.code import Code
from ..executable import Executable, Kernel, TensorSpec
from ..pipeline import pipeline
from ..progress import Progress
from ..report import Report
from ..storage.cache import Cache
from ..storage.weights import shared_bytes
from .generating import CodeGeneration
from .linking import Linked
from .reporting import gather_report
from .symbols import with_symbols
from .workers import started_workers

_WORTH_WORKERS = 250
"""Ops. With fewer, the passes end before a worker has started."""


def build(
    module: ir.Module, progress: Progress | None = None, cache: Cache | None = None
) -> tuple[Executable, Report]:
    """The module is of no use afterwards: it must not even be printed."""
    progress = progress or Progress()
    steps = list(merge_graph_passes(pipeline(target := target_of(module))))
    is_large = len(body_of(entry_function(module)).operations) >= _WORTH_WORKERS
    with started_workers(is_large) as workers, memo_scope(), deferring_copies():
        generation = CodeGeneration(target, cache, workers)
        for done, step in enumerate(steps):
            progress.step(step.name, done, len(steps))
            if isinstance(step, Lowering):
                step.stream(module, generation.add)
            else:
                step.apply(module)
        code = generation.finish(progress)
    progress.step("storing the weights")
    with symbols_of(module) as symbols:
        function, linked = entry_function(module), Linked(module)
        executable = _executable(function, linked, target, code)
        launched = [launch for launch, _ in linked.launches]
        executable = with_symbols(executable, launched, symbols)
        return executable, gather_report(function, launched, executable)


def _executable(
    function: ir.OpView, linked: Linked, target: Target, code: Mapping[str, Code]
) -> Executable:
    kernels = [
        Kernel(
            name=launch.kernel.value,
            code=code[launch.kernel.value].text,
            grid=(from_attribute(launch.attributes["blocks"]), 1, 1),
            block=(launch.threads.value, 1, 1),
            shared_bytes=from_attribute(launch.attributes["shared_bytes"]),
            buffers=buffers,
            machine_code=code[launch.kernel.value].machine_code,
        )
        for launch, buffers in linked.launches
    ]
    arrays = list(map(constant_array, linked.constants))
    arguments, results = (signature_attributes(function, side) for side in (ARGUMENTS, RESULTS))
    return Executable(
        target=target.name,
        inputs=tuple(_specs(function, ARGUMENTS)),
        outputs=tuple(_specs(function, RESULTS)),
        kernels=tuple(kernels),
        constants=shared_bytes(arrays, is_fresh),
        arena_bytes=linked.arena_bytes,
        donations={n: entry[REUSES].value for n, entry in enumerate(results) if REUSES in entry},
        schedule=linked.steps,
        donated=tuple(n for n, entry in enumerate(arguments) if DONATED in entry),
        processor=None if target.is_gpu else target.cpu,
        seeding=next((entry[SEEDING].value for entry in arguments if SEEDING in entry), None),
    )


def _specs(function: ir.OpView, side: Side) -> Iterator[TensorSpec]:
    signature = function.attributes["function_type"].value
    types = signature.inputs if side == ARGUMENTS else signature.results
    entries, layouts = signature_attributes(function, side), signature_layouts(function, side)
    for type, entry, layout in zip(types, entries, layouts, strict=True):
        if layout is None or not layout.is_strided or layout.offset:
            message = f"'{entry[NAME].value}' has a layout that no array can have"
            raise error_at(
                function, message, "give it one stride for each dimension, and no offset"
            )
        dtype, shape, strides = signature_dtype(type, entry), type_shape(type), layout.strides
        if dtype.kind == "c":
            shape, strides = shape[:-1], tuple(stride // 2 for stride in strides[:-1])
        yield TensorSpec(entry[NAME].value, shape, dtype, strides)
