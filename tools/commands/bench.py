"""ongrain bench: times each kernel, and the whole program, on the present device."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ...compiler.executable import TensorSpec
from ...compiler.profiling import measure_profile
from ...compiler.program import Program
from ...compiler.report.figures import Explained
from ...compiler.report.page import render_page
from ...compiler.report.roofline import Profile, microseconds
from ...compiler.report.trace import trace_of
from ...compiler.runtime.device_array import DeviceArray
from ...compiler.runtime.driver import open_device, visible_architecture
from ...compiler.runtime.pool import available_threads
from ...compiler.runtime.view import host_empty
from ...compiler.timing import ROUNDS, Call, time_calls
from ...dialects.targets.processors import host_processor
from ..arrays import Array
from ..command import PAGE, Format, UsageError, check_output, write_text
from ..compiling import add_compiling_flags, compile_file, read_inputs, shaped_arguments
from ..samples import has_checks, valid_inputs
from ..signature import read_signature
from ..tables import format_bytes, print_costliest, print_table

_TRACE = Format("a trace", ".pftrace", b'{"traceEvents"')


def add_flags(parser: ArgumentParser) -> None:
    add_compiling_flags(parser, target="auto")
    help = ".npy files in order, or one .npz; made up by default"
    parser.add_argument("inputs", metavar="INPUT", nargs="*", type=Path, help=help)
    add = parser.add_argument
    add("--html", metavar="PATH", type=Path, help="write the report's page, with these times")
    add("--trace", metavar="PATH", type=Path, help="write the launches as JSON for Perfetto")


def main(flags: Namespace) -> bool:
    for path, format in (flags.html, PAGE), (flags.trace, _TRACE):
        if path:
            check_output(path, [flags.file, *flags.inputs], format)
    if flags.html and flags.trace and flags.html.resolve() == flags.trace.resolve():
        raise UsageError("--html and --trace name the same file")
    signature = read_signature(flags.file)
    given = read_inputs(flags, signature)[0] if flags.inputs else None
    examples = given or shaped_arguments(flags, signature)
    program = compile_file(flags.file, flags, signature, examples)
    on_gpu = program.target.startswith("cuda")
    if on_gpu and visible_architecture() is None:
        raise UsageError(
            "no GPU is visible\nnote: use --target cpu, or count with `ongrain explain`"
        )
    sizes = program._sizes(given)
    inputs = given or list(map(_laid_out, valid_inputs(program), sizes.specs))
    [whole] = time_calls([_repeatable_call(program, inputs, on_gpu)], program.target)

    profile = measure_profile(program, sizes, flags.threads)

    title = f"{flags.file}, compiled for {program.target}, on {_device(on_gpu, flags.threads)}"
    if flags.trace:
        write_text(flags.trace, json.dumps(trace_of(title, profile)))
    if flags.html:
        explained = Explained(profile.report, program.target, sizes.fixed(program.kernels))
        write_text(flags.html, render_page(flags.file.name, replace(explained, profile=profile)))
    print(title, end="\n\n")
    if symbols := program._executable.symbols:
        print("At " + ", ".join(f"{each} = {sizes.of(each.size)}" for each in symbols) + ".\n")
    if profile.costs:
        print(f"Each kernel alone, on zeros and with warm caches; medians of {ROUNDS} rounds:\n")
        print_costliest(profile)
        _print_kernels(profile)
    print(f"The whole call: {whole * 1e6:,.1f} us")
    return True


def _repeatable_call(program: Program, inputs: Sequence[Array], on_gpu: bool) -> Call:
    """A position that the program advances in place would run past the end, so it starts anew."""
    place = DeviceArray.from_numpy if on_gpu else np.copy
    placed = list(map(place, inputs)) if on_gpu else inputs
    donated = program._executable.donated if has_checks(program) else ()
    positions = [n for n in donated if inputs[n].dtype.kind in "iu" and inputs[n].itemsize >= 4]
    if not positions:
        return partial(program, *placed)
    return lambda: program(
        *(place(inputs[n]) if n in positions else a for n, a in enumerate(placed))
    )


def _laid_out(array: Array, spec: TensorSpec) -> Array:
    """With the strides that the program expects, so that no conversion is timed."""
    result: Array = host_empty(spec).array
    result[...] = array
    return result


def _device(on_gpu: bool, threads: int | None) -> str:
    if on_gpu:
        return open_device(0).name
    count = threads or available_threads()
    return f"{host_processor().name} with {count} thread{'s' * (count != 1)}"


def _print_kernels(profile: Profile) -> None:
    rows = []
    for name, launches in profile.launches.items():
        cost = profile.costs[launches[0]]
        moved = format_bytes(cost.kernel.bytes), f"{cost.kernel.bytes / cost.seconds / 1e9:,.1f}"
        shares = cost.reached, profile.share(launches)
        rows.append([name, str(len(launches)), microseconds(cost.seconds), *moved, *shares])
    print_table(["<kernel", "launches", "us each", "bytes", "GB/s", "roof", "share"], rows)
