"""Times the workloads on a GPU. Without one, counts what their kernels do."""

import sys
from collections.abc import Callable, Sequence

from rich.console import Console
from rich.progress import track

from ongrain.compiler.runtime.driver import open_device, visible_architecture
from ongrain.errors import Error
from ongrain.tools.command import ArgumentParser, exit_status
from ongrain.tools.tables import print_table

from . import counting, timing
from .cases import GROUPS, PLAIN, Case, choose
from .comparison import runners_on_gpu
from .workloads import WORKLOADS


def main(arguments: Sequence[str] | None = None) -> int:
    return exit_status("benchmarks", lambda: _benchmark(arguments))


def _benchmark(arguments: Sequence[str] | None) -> bool:
    parser = ArgumentParser(prog="python -m ongrain.benchmarks", description=__doc__)
    parser.add_argument(
        "names", metavar="NAME", nargs="*", help=f"cases, or groups: {', '.join(GROUPS)}"
    )
    parser.add_argument("--counters", action="store_true", help="count, even with a GPU")
    flags = parser.parse_args(arguments)
    chosen = choose(flags.names or list(WORKLOADS))

    if visible_architecture() is None:
        print("No GPU is visible, so nothing runs on one and no kernel is timed.")
    elif not flags.counters:
        stopwatch = timing.Stopwatch(open_device(), runners_on_gpu())
        print(stopwatch.method())
        chosen += choose([] if flags.names else PLAIN)
        return _tabulate(stopwatch.headings, stopwatch.row, chosen)
    print(counting.METHOD)
    return _tabulate(counting.HEADINGS, counting.row, chosen)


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
