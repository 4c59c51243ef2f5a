"""ongrain bench: times each kernel, and the whole program, on the present device."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ...compiler.executable import TensorSpec
from ...compiler.program import Program
from ...compiler.report import Report
from ...compiler.report.figures import count_ops
from ...compiler.runtime.device_array import DeviceArray
from ...compiler.runtime.driver import open_device, visible_architecture
from ...compiler.runtime.pool import available_threads
from ...compiler.runtime.view import host_empty
from ...compiler.sizing import Sizes
from ...compiler.timing import ROUNDS, Call, time_calls, time_launches
from ...dialects.targets.processors import host_processor
from ..arrays import Array
from ..command import UsageError
from ..compiling import add_compiling_flags, compile_file, read_inputs, shaped_arguments
from ..samples import has_checks, valid_inputs
from ..signature import read_signature
from ..tables import format_bytes, format_shape, print_table

_COSTLIEST = 10


def add_flags(parser: ArgumentParser) -> None:
    add_compiling_flags(parser, target="auto")
    help = ".npy files in order, or one .npz; made up by default"
    parser.add_argument("inputs", metavar="INPUT", nargs="*", type=Path, help=help)


def main(flags: Namespace) -> bool:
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

    print(f"{flags.file}, compiled for {program.target}, on {_device(on_gpu, flags.threads)}\n")
    if symbols := program._executable.symbols:
        print("At " + ", ".join(f"{each} = {sizes.of(each.size)}" for each in symbols) + ".\n")
    if any(sizes.of(kernel.grid[0]) > 0 for kernel in program.kernels):
        print(f"Each kernel alone, on zeros and with warm caches; medians of {ROUNDS} rounds:\n")
        _print_kernels(program, sizes, flags.threads)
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


def _print_kernels(program: Program, sizes: Sizes, threads: int | None) -> None:
    ran = [kernel for kernel in program.kernels if sizes.of(kernel.grid[0]) > 0]
    launches = Counter(kernel.name for kernel in ran)
    kernels = {kernel.name: kernel for kernel in ran}
    moved = {report.name: report.bytes for report in program.report.kernels}
    if any(sizes.of(symbol.size) != symbol.hint for symbol in program._executable.symbols):
        moved = {
            name: sum(sizes.of(x.size) for x in each.buffers) for name, each in kernels.items()
        }
    seconds = {
        name: time_launches([(program._executable, kernel)], threads, sizes)[0]
        for name, kernel in kernels.items()
    }
    total = sum(seconds[name] * count for name, count in launches.items())
    shares = {name: count * seconds[name] / total for name, count in launches.items()}
    _print_costliest(program.report, shares)
    rows = [
        [
            name,
            str(count),
            format_bytes(moved[name]),
            f"{seconds[name] * 1e6:,.1f}",
            f"{moved[name] / seconds[name] / 1e9:,.1f}",
            f"{shares[name]:.0%}",
        ]
        for name, count in launches.items()
    ]
    print_table(["<kernel", "launches", "bytes", "us each", "GB/s", "share"], rows)


def _print_costliest(report: Report, shares: Mapping[str, float]) -> None:
    """Each as its first launch is."""
    first, rows = {kernel.name: kernel for kernel in reversed(report.kernels)}, []
    for name in sorted(shares, key=shares.__getitem__, reverse=True)[:_COSTLIEST]:
        kernel = first[name]
        written = [report.tensors[number] for number in kernel.writes[:3]]
        results = "\n".join(format_shape(each.shape_expressions or each.shape) for each in written)
        work = kernel.layer or ", ".join(count_ops(kernel.ops))
        rows.append(
            [f"{shares[name]:.0%}", name, results, f"{work}\n({kernel.reason.partition('; ')[0]})"]
        )
    print_table(["share", "<kernel", "<writes", "<layer, and why it ends here"], rows)
