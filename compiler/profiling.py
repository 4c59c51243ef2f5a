"""Times each of a program's kernels alone, and sets it against its roofline."""

from dataclasses import replace

from ..dialects.algebra.size import hint
from ..dialects.algebra.symbols import parse_size
from .executable import Kernel
from .peaks import measured_roofline
from .program import Program
from .report import KernelReport
from .report.roofline import Profile, Roofline
from .runtime.pool import available_threads
from .sizing import Sizes
from .timing import time_launches


def measure_profile(program: Program, sizes: Sizes, threads: int | None) -> Profile:
    executable, cores = program._executable, available_threads()
    ran = {kernel.name: kernel for kernel in program.kernels if sizes.of(kernel.grid[0]) > 0}
    seconds = {name: time_launches([(executable, x)], threads, sizes)[0] for name, x in ran.items()}
    values = {symbol.name: sizes.of(symbol.size) for symbol in executable.symbols}
    pairs = zip(program.report.kernels, program.kernels, strict=True)
    kernels = [_at_sizes(report, launch, sizes, values) for report, launch in pairs]
    if not program.target.startswith("cuda"):
        roofline = measured_roofline(min(threads or cores, cores))
    else:
        roofline = Roofline.assumed(program.target)
    return Profile(replace(program.report, kernels=kernels), roofline, seconds)


def _at_sizes(
    report: KernelReport, launch: Kernel, sizes: Sizes, values: dict[str, int]
) -> KernelReport:
    """Its bytes are taken to grow as its buffers do."""
    usual = sum(hint(buffer.size) for buffer in launch.buffers)
    growth = sum(sizes.of(buffer.size) for buffer in launch.buffers) / max(usual, 1)
    work = report.multiply_add_expression
    return replace(
        report,
        bytes=round(report.bytes * growth),
        least_bytes=round(report.least_bytes * growth),
        multiply_adds=parse_size(work, values.__getitem__) if work else report.multiply_adds,
    )
