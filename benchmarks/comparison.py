"""Sets ongrain beside its peers, for a GPU and then on the CPU, and keeps the figures in files.

With a GPU it times them there. Without one it compiles them all ahead of time, and the simulator
counts what their PTX does.
"""

import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

from ongrain.compiler.runtime.driver import open_device, visible_architecture
from ongrain.compiler.storage.files import atomic_output
from ongrain.errors import Error
from ongrain.tools.command import ArgumentParser, UsageError, check_output, exit_status

from . import cpu
from .cases import GROUPS, PLAIN, Case, choose, transpose
from .counting import count
from .figures import FOLDER, Figures, Results, as_json, continued, processor_model, versions
from .peers import OURS, Compiler, PeerError, Runner
from .peers.iree import IreeAheadOfTime
from .peers.pytorch import Eager, Inductor, Triton
from .peers.xla import Xla, XlaAheadOfTime
from .tables import as_markdown
from .timing import GPU_TARGETS, TARGET_HELP, Stopwatch

Measure = Callable[[Case], dict[str, Figures]]


def main(arguments: Sequence[str] | None = None) -> int:
    return exit_status("comparison", lambda: _compare(_flags(arguments)))


def _flags(arguments: Sequence[str] | None) -> Namespace:
    parser = ArgumentParser(prog="python -m ongrain.benchmarks.comparison", description=__doc__)
    add = parser.add_argument
    add("names", metavar="NAME", nargs="*", help=f"cases, or groups: {', '.join(GROUPS)}")
    add("--counters", action="store_true", help="only count, even with a GPU")
    add("--ours", action="store_true", help="only ongrain for a GPU; keep the peers' figures")
    add("--cpu", action="store_true", help="only time the CPU")
    add("--peers", nargs="+", choices=cpu.PEERS, default=[*cpu.PEERS], help="of the CPU")
    add("--target", choices=GPU_TARGETS, default="auto", help=TARGET_HELP)
    add("--resume", action="store_true", help="skip the cases that the data file already has")
    add("--data", metavar="FILE", type=Path, help="for the GPU's figures, or with --cpu the CPU's")
    flags = parser.parse_args(arguments)
    if flags.cpu and (flags.counters or flags.ours or flags.target != "auto"):
        parser.error("--counters, --ours and --target are for the GPU's figures, not for --cpu")
    choose(flags.names)  # Refuses a wrong name before any peer is loaded.
    if flags.data:
        check_output(flags.data)
    return flags


def _compare(flags: Namespace) -> bool:
    succeeded = True
    if not flags.cpu:
        is_timed = visible_architecture() is not None and not flags.counters
        if flags.target != "auto" and not is_timed:
            raise UsageError("--target is for timing on a GPU")
        found = _timer(flags.ours, flags.target) if is_timed else _counter(flags.ours)
        succeeded &= _record(*found, flags)
    if flags.cpu or not (flags.counters or flags.ours or flags.data):
        with cpu.cpu_stopwatch([cpu.PEERS[name] for name in flags.peers]) as stopwatch:
            succeeded &= _record(stopwatch.no_results(), stopwatch.measure, flags)
    return succeeded


def _record(found: Results, measure: Measure, flags: Namespace) -> bool:
    """Measures the cases into a data file, and prints all that it then holds."""
    usual = [group for group in GROUPS if found.method == "timed" or group not in PLAIN]
    cases = choose(flags.names or usual)
    path = flags.data or FOLDER / f"{found.method}.json"
    found = continued(path, found)
    for case in cases:
        if flags.resume and case.name in found.cases:
            continue
        print(case.name, file=sys.stderr, flush=True)
        kept = found.cases.get(case.name, {}) if flags.ours else {}
        found.cases[case.name] = kept | measure(case)
        with atomic_output(path) as file:  # A run takes long, and may be cut short.
            file.write(as_json(found).encode())
    print(as_markdown(found), end="\n\n", flush=True)
    return not found.has_failed(case.name for case in cases)


def runners_on_gpu() -> list[Runner]:
    found: list[Runner] = []
    for make in Xla, Eager, Inductor, Triton:
        with suppress(ImportError):
            found += [peer] if (peer := make()).on_gpu else []
    return found


def _timer(only_ours: bool, target: str) -> tuple[Results, Measure]:
    stopwatch = Stopwatch(
        device := open_device(), [] if only_ours else runners_on_gpu(), target=target
    )

    def measure(case: Case) -> dict[str, Figures]:
        try:
            timings, failures = stopwatch.measure(case)
        except Error as failure:
            timings, failures = {}, {OURS: str(failure)}
        timed = {name: asdict(timing) for name, timing in timings.items()}
        return timed | {name: {"failure": message} for name, message in failures.items()}

    described = versions(f"for {stopwatch.architecture}", stopwatch.peers)
    return Results("timed", device.name, described, {}), measure


def _counter(only_ours: bool) -> tuple[Results, Measure]:
    peers: list[Compiler] = []
    makers = XlaAheadOfTime, IreeAheadOfTime, partial(IreeAheadOfTime, "O3")
    for make in () if only_ours else makers:
        try:
            peers.append(make())
        except PeerError as absence:
            print(f"note: a peer is left out: {absence}", file=sys.stderr)
    count(transpose("warm_up", (8, 8), [1, 0]), peers)  # Loading a compiler is not compiling.
    found = Results("counted", processor_model(), versions("for sm_90", peers), {})
    return found, partial(count, peers=peers)


if __name__ == "__main__":
    sys.exit(main())
