"""Runs the pipeline, and gathers what it leaves in the IR into an executable and a report."""

from collections.abc import Iterator, Mapping

from ...dialects.support.constants import constant_array
from ...dialects.support.diagnostics import error_at
from ...dialects.support.elements import signature_dtype
from ...dialects.support.entry import (
    ARGUMENTS,
    DONATED,
    NAME,
    RESULTS,
    REUSES,
    Side,
    entry_function,
    signature_attributes,
    target_of,
)
from ...dialects.support.mlir import ir
from ...dialects.support.ops import name_of
from ...dialects.targets import Target
from ...passes.analysis.layouts import signature_layouts
from ..backends.cpu import emit_object
from ..backends.ptx import emit_ptx
from ..executable import Executable, Kernel, TensorSpec
from ..pipeline import pipeline
from ..progress import Progress
from ..report import Report
from ..storage.weights import shared_bytes
from .linking import Linked
from .reporting import gather_report


def build(module: ir.Module, progress: Progress | None = None) -> tuple[Executable, Report]:
    progress = progress or Progress()
    steps = pipeline(target := target_of(module))
    for done, step in enumerate(steps):
        progress.step(step.name, done, len(steps))
        step.apply(module)
    function, linked = entry_function(module), Linked(module)
    executable = _executable(function, linked, target, emit_code(module, progress))
    launched = [launch for launch, _ in linked.launches]
    return executable, gather_report(function, launched, linked.arena_bytes)


def emit_code(module: ir.Module, progress: Progress) -> dict[str, tuple[str, bytes]]:
    """For each distinct kernel, its text, and for a CPU its object file."""
    target, code = target_of(module), {}
    kernels = [op for op in module.body if name_of(op) in ("gpu.module", "builtin.module")]
    for done, op in enumerate(kernels):
        progress.step(f"generating kernel {done + 1} of {len(kernels)}", done, len(kernels))
        code[op.attributes["sym_name"].value] = _machine_code(op, target)
    return code


def _executable(
    function: ir.OpView, linked: Linked, target: Target, code: Mapping[str, tuple[str, bytes]]
) -> Executable:
    kernels = [
        Kernel(
            name=launch.kernel.value,
            code=code[launch.kernel.value][0],
            grid=(launch.blocks.value, 1, 1),
            block=(launch.threads.value, 1, 1),
            shared_bytes=launch.shared_bytes.value,
            buffers=buffers,
            machine_code=code[launch.kernel.value][1],
        )
        for launch, buffers in linked.launches
    ]
    constants = map(constant_array, linked.constants)
    arguments, results = (signature_attributes(function, side) for side in (ARGUMENTS, RESULTS))
    return Executable(
        target=target.name,
        inputs=tuple(_specs(function, ARGUMENTS)),
        outputs=tuple(_specs(function, RESULTS)),
        kernels=tuple(kernels),
        constants=tuple(map(shared_bytes, constants)),
        arena_bytes=linked.arena_bytes,
        donations={n: entry[REUSES].value for n, entry in enumerate(results) if REUSES in entry},
        schedule=linked.steps,
        donated=tuple(n for n, entry in enumerate(arguments) if DONATED in entry),
        processor=None if target.is_gpu else target.cpu,
    )


def _machine_code(op: ir.OpView, target: Target) -> tuple[str, bytes]:
    return (emit_ptx(op, target), b"") if target.is_gpu else emit_object(op)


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
        dtype = signature_dtype(type, entry)
        yield TensorSpec(entry[NAME].value, tuple(type.shape), dtype, layout.strides)
