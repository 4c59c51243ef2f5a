"""Sets ongrain beside its peers, and keeps the figures in a data file.

With a GPU it times them. Without one it compiles them all ahead of time, and the simulator counts
what their PTX does, on the same number of blocks and on arguments that are all zeros.
"""

import os
import platform
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

import numpy as np

from ongrain.compiler.program import Program
from ongrain.compiler.runtime.driver import open_device, visible_architecture
from ongrain.compiler.simulator import Counters, Memory, launch, parse_kernel
from ongrain.compiler.storage.files import atomic_output
from ongrain.errors import Error
from ongrain.tools.command import ArgumentParser, UsageError, exit_status
from ongrain.tools.commands.explain import SAMPLED_BLOCKS
from ongrain.tools.tables import efficiencies

from . import results
from .cases import GROUPS, PLAIN, WITH_PRODUCTS, Case, choose, transpose
from .counting import essential_bytes
from .peers import OURS, Compiler, Launch, PeerError, Runner
from .peers.iree import Iree
from .peers.pytorch import Eager, Inductor
from .peers.xla import Xla, XlaAheadOfTime
from .results import Figures, Results
from .timing import Stopwatch

T = TypeVar("T")

_MOST_INSTRUCTIONS = 120_000
"""For one thread. A peer's serial loop would otherwise take the simulator many minutes."""


def main(arguments: Sequence[str] | None = None) -> int:
    return exit_status("comparison", lambda: _compare(arguments))


def _compare(arguments: Sequence[str] | None) -> bool:
    parser = ArgumentParser(prog="python -m ongrain.benchmarks.comparison", description=__doc__)
    add = parser.add_argument
    add("names", metavar="NAME", nargs="*", help=f"cases, or groups: {', '.join(GROUPS)}")
    add("--counters", action="store_true", help="count, even with a GPU")
    add("--ours", action="store_true", help="measure only ongrain, and keep the peers' figures")
    add("--data", metavar="FILE", type=Path, help="by default, one in benchmarks/data")
    flags = parser.parse_args(arguments)
    is_timed = visible_architecture() is not None and not flags.counters
    left_out = () if is_timed else PLAIN
    cases = choose(flags.names or [group for group in GROUPS if group not in left_out])
    found, measure = (_timer if is_timed else _counter)(flags.ours)
    path = flags.data or results.FOLDER / f"{found.method}.json"
    found = _joined(results.read(path), found, path) if path.exists() else found
    path.parent.mkdir(exist_ok=True)
    for case in cases:
        print(case.name, file=sys.stderr, flush=True)
        found.cases.setdefault(case.name, {}).update(measure(case))
        with atomic_output(path) as file:  # A run takes long, and may be cut short.
            file.write(results.as_json(found).encode())
    print(results.as_markdown(found))
    return not any("failure" in found.cases[case.name][OURS] for case in cases)


def _joined(old: Results, new: Results, path: Path) -> Results:
    """Figures stay together only if they come from one machine and one version of each peer."""
    changed = [name for name, now in new.versions.items() if old.versions.get(name, now) != now]
    if (old.method, old.hardware) != (new.method, new.hardware) or {*changed} - {OURS}:
        raise UsageError(
            f"{path} holds figures from other hardware or other versions\n"
            "note: delete it, or name another file with --data"
        )
    return Results(new.method, new.hardware, old.versions | new.versions, old.cases)


Measure = Callable[[Case], dict[str, Figures]]


def runners_on_gpu() -> list[Runner]:
    found: list[Runner] = []
    for make in Xla, Eager, Inductor:
        with suppress(ImportError):
            found += [peer] if (peer := make()).on_gpu else []
    return found


def _versions(peers: Iterable[Runner | Compiler], ours: str) -> dict[str, str]:
    return {OURS: f"{version('ongrain')}, {ours}"} | {p.name: p.description for p in peers}


def _timer(only_ours: bool) -> tuple[Results, Measure]:
    stopwatch = Stopwatch(device := open_device(), [] if only_ours else runners_on_gpu())

    def measure(case: Case) -> dict[str, Figures]:
        try:
            timings, failures = stopwatch.measure(case)
        except Error as failure:
            timings, failures = {}, {OURS: str(failure)}
        timed = {name: asdict(timing) for name, timing in timings.items()}
        return timed | {name: {"failure": message} for name, message in failures.items()}

    versions = _versions(stopwatch.peers, f"for {device.architecture}")
    return Results("timed", device.name, versions, {}), measure


def _counter(only_ours: bool) -> tuple[Results, Measure]:
    peers: list[Compiler] = []
    for make in () if only_ours else (XlaAheadOfTime, Iree, partial(Iree, "O3")):
        try:
            peers.append(make())
        except PeerError as absence:
            print(f"note: {absence}, so it is left out", file=sys.stderr)
    count(transpose("warm_up", (8, 8), [1, 0]), peers)  # Loading a compiler is not compiling.
    found = Results("counted", _processor(), _versions(peers, "for sm_90"), {})
    return found, partial(count, peers=peers)


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def count(case: Case, peers: Sequence[Compiler]) -> dict[str, Figures]:
    try:
        program, seconds = _cpu_seconds(partial(case.compile, "cuda"))
    except Error as failure:
        return {OURS: {"failure": str(failure)}}
    ours: Figures = {"launches": len(program.kernels), "temp_bytes": program.report.temp_bytes}
    # Peers tune their products on a GPU or call libraries, so counting those would be unfair.
    if case.group not in WITH_PRODUCTS:
        zeros = [np.zeros(spec.shape, spec.dtype) for spec in program.inputs]
        ours |= _summed(program.simulate(*zeros, blocks=SAMPLED_BLOCKS).kernels, program)
    found = {OURS: ours | {"compile_seconds": seconds}}
    return found | {peer.name: _count_peer(peer, case, program) for peer in peers}


def _count_peer(peer: Compiler, case: Case, program: Program) -> Figures:
    try:
        compiled, seconds = _cpu_seconds(
            lambda: peer.compile(case, program.inputs, program.outputs)
        )
    except PeerError as failure:
        return {"failure": str(failure)}
    figures: Figures = {"launches": len(compiled.launches), "temp_bytes": compiled.temp_bytes}
    kernels = [each for each in compiled.launches if each]
    if case.group not in WITH_PRODUCTS:
        try:
            reach = essential_bytes(program) + compiled.temp_bytes + 4096
            figures |= _summed([_simulate(each, reach) for each in kernels], program)
            figures["uncounted_launches"] = len(compiled.launches) - len(kernels)
        except Error as failure:
            figures["not_counted"] = re.sub(r"^kernel .*?\): |; is the loop .*", "", str(failure))
    return figures | {"compile_seconds": seconds}


def _simulate(kernel: Launch, reach: int) -> Counters:
    """Each pointer gets memory of its own, enough for any of the program's buffers.

    Peers let several lanes store one value in one place, which the simulator calls a race.
    """
    parsed, memory = parse_kernel(kernel.ptx, kernel.kernel), Memory()
    pointers = [memory.allocate(reach) for size in parsed.parameter_sizes if size == 8]
    where = kernel.grid, kernel.block, [*pointers, *kernel.constants], memory, kernel.shared_bytes
    return launch(
        parsed, *where, SAMPLED_BLOCKS, most_instructions=_MOST_INSTRUCTIONS, checks_shared=False
    )


def _summed(kernels: Sequence[Counters], program: Program) -> Figures:
    def for_each_byte(counter: str) -> float:
        return round(sum(getattr(each, counter) for each in kernels) / essential_bytes(program), 3)

    return {
        **{name: for_each_byte(name) for name in ("dram_bytes", "global_bytes", "instructions")},
        "bank_conflicts": sum(each.bank_conflicts for each in kernels),
        "efficiency": round(min((min(efficiencies(each)) for each in kernels), default=1), 3),
    }


def _cpu_seconds(work: Callable[[], T]) -> tuple[T, float]:
    """Of all threads and child processes, which other load on the machine changes little."""
    before = sum(os.times()[:4])
    return work(), round(sum(os.times()[:4]) - before, 2)


if __name__ == "__main__":
    sys.exit(main())
