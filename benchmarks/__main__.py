"""Times the workloads on a GPU. Without one, times them on the CPU and counts their GPU kernels."""

import sys
from collections.abc import Callable, Sequence

from rich.console import Console
from rich.progress import track

from ongrain.compiler.runtime.driver import open_device, visible_architecture
from ongrain.compiler.runtime.pool import available_threads
from ongrain.errors import Error
from ongrain.tools.command import ArgumentParser, exit_status
from ongrain.tools.tables import print_table

from . import counting, cpu, scale, timing
from .cases import GROUPS, PLAIN, Case, choose
from .comparison import runners_on_gpu
from .products import compare_products
from .workloads import WORKLOADS


def main(arguments: Sequence[str] | None = None) -> int:
    return exit_status("benchmarks", lambda: _benchmark(arguments))


def _benchmark(arguments: Sequence[str] | None) -> bool:
    parser = ArgumentParser(prog="python -m ongrain.benchmarks", description=__doc__)
    parser.add_argument(
        "names", metavar="NAME", nargs="*", help=f"cases, or groups: {', '.join(GROUPS)}"
    )
    parser.add_argument("--counters", action="store_true", help="only count, even with a GPU")
    parser.add_argument("--cpu", action="store_true", help="only time the CPU, even with a GPU")
    parser.add_argument("--scale", action="store_true", help="only compile very large graphs")
    flags = parser.parse_args(arguments)
    chosen = choose(flags.names or list(WORKLOADS))

    if flags.scale:
        scale.report([*scale.GRAPHS, "leaks"], ["cpu", "cuda"])
        return True
    if flags.cpu:
        return _time_cpu(flags.names)
    if flags.counters:
        return _count(chosen)
    if visible_architecture() is None:
        print("No GPU is visible, so the CPU is timed, and the GPU's kernels are only counted.")
        return _time_cpu(flags.names) & _count(chosen)
    stopwatch = timing.Stopwatch(open_device(), runners_on_gpu())
    print(stopwatch.method())
    chosen += choose([] if flags.names else PLAIN)
    return _tabulate(stopwatch.headings, stopwatch.row, chosen)


def _count(cases: Sequence[Case]) -> bool:
    print(counting.METHOD)
    return _tabulate(counting.HEADINGS, counting.row, cases)


def _time_cpu(names: Sequence[str]) -> bool:
    """With no names: the suite, the TTC transposes, and the tables of products."""
    threads = available_threads()
    stopwatch = cpu.CpuStopwatch(threads)
    print(stopwatch.method())
    is_right = _tabulate(cpu.HEADINGS, stopwatch.row, choose(names or [*WORKLOADS, "ttc"]))
    print(stopwatch.summary(), flush=True)
    return is_right if names else compare_products(threads) & is_right


def _tabulate(
    headings: Sequence[str], row: Callable[[Case], list[str]], workloads: Sequence[Case]
) -> bool:
    rows, failures, console = [], [], Console(stderr=True)
    for workload in track(
        workloads, console=console, transient=True, disable=not console.is_terminal
    ):
        try:
            rows.append([workload.name, *row(workload)])
        except Error as failure:
            rows.append([workload.name, "fail", *[""] * (len(headings) - 1)])
            failures.append(f"{workload.name}: {failure}")
    print_table(["<workload", *headings], rows, gap=1)
    for message in failures:
        print(message, file=sys.stderr)
    return not failures


if __name__ == "__main__":
    sys.exit(main())
