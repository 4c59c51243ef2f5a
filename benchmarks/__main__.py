"""Times the workloads on a GPU. Without one, times them on the CPU and counts their GPU kernels."""

import sys
from collections.abc import Callable, Iterable, Sequence

from rich.console import Console
from rich.progress import track

from ongrain.compiler.runtime.driver import open_device, visible_architecture
from ongrain.compiler.runtime.pool import available_threads
from ongrain.errors import Error
from ongrain.tools.command import ArgumentParser, UsageError, exit_status
from ongrain.tools.tables import print_table

from . import counting, cpu, scale, tables, timing
from .cases import GROUPS, PLAIN, Case, choose
from .comparison import runners_on_gpu
from .peers.xla import Xla
from .products import compare_products
from .timing import GPU_TARGETS, TARGET_HELP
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
    parser.add_argument("--target", choices=GPU_TARGETS, default="auto", help=TARGET_HELP)
    flags = parser.parse_args(arguments)
    is_timed = not (flags.scale or flags.cpu or flags.counters) and visible_architecture()
    if flags.target != "auto" and not is_timed:
        raise UsageError("--target is for timing on a GPU")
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
    stopwatch = timing.Stopwatch(open_device(), runners_on_gpu(), target=flags.target)
    print(stopwatch.method())
    chosen += choose([] if flags.names else PLAIN)
    return _tabulate(stopwatch.headings, stopwatch.row, chosen)


def _count(cases: Sequence[Case]) -> bool:
    print(counting.METHOD)
    return _tabulate(counting.HEADINGS, counting.row, cases)


def _time_cpu(names: Sequence[str]) -> bool:
    """Beside XLA alone, which is quick. With no names: the suite, TTC, and tables of products."""
    with cpu.cpu_stopwatch([Xla]) as stopwatch:
        found = stopwatch.no_results()
        peers = (f"{name}: {found.versions[name]}" for name in found.peers)
        print(found.hardware, *peers, cpu.METHOD, sep="\n", flush=True)
        for case in _tracked(choose(names or [*WORKLOADS, "ttc"])):
            found.cases[case.name] = stopwatch.measure(case)
    print("Milliseconds. Stars mark a peer that beats ongrain. A score is wins/ties/losses.")
    for table in tables.times(found, found.cases), *tables.summaries(found):
        print_table([f"<{table.headings[0]}", *table.headings[1:]], table.rows, gap=1)
    for remark in tables.remarks(found):
        print(remark, file=sys.stderr)
    is_right = not found.has_failed(found.cases)
    return is_right if names else compare_products(available_threads()) & is_right


def _tabulate(
    headings: Sequence[str], row: Callable[[Case], list[str]], cases: Sequence[Case]
) -> bool:
    rows, failures = [], []
    for case in _tracked(cases):
        try:
            rows.append([case.name, *row(case)])
        except Error as failure:
            rows.append([case.name, "fail", *[""] * (len(headings) - 1)])
            failures.append(f"{case.name}: {failure}")
    print_table(["<workload", *headings], rows, gap=1)
    for message in failures:
        print(message, file=sys.stderr)
    return not failures


def _tracked(cases: Sequence[Case]) -> Iterable[Case]:
    console = Console(stderr=True)
    return track(cases, console=console, transient=True, disable=not console.is_terminal)


if __name__ == "__main__":
    sys.exit(main())
