"""tune=True: the cost model proposes, and the device decides.

The graph is compiled a few times, with every kernel on the model's best plan, then on its second
best, and so on. Those programs mostly launch the same kernels on the same buffers, so each kernel's
versions are timed side by side, and the fastest of each are spliced into one more program. A launch
that is timed alone finds its data in the caches, so the whole programs then run off.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..errors import CompileError, RunError
from .executable import Executable
from .progress import Progress
from .storage.archive import Saved
from .timing import time_in_order, time_launches

PLANS = 3
_CLEAR_WIN = 0.97
"""A plan that takes more than this share of the model's choice may have won by noise."""


def tune(build: Callable[[int], Saved], threads: int | None, progress: Progress) -> Saved:
    """`build(n)` compiles with each kernel on the model's plan of rank n."""
    plans = [build(0)]
    target = plans[0].executable.target
    try:
        plans[0].executable.sizing.at_hints()
    except RunError as failure:
        raise CompileError(f"tune=True times the program, but {failure}") from None
    try:
        time_in_order([plans[0].executable], threads)  # Fails early, if the device is not here.
        for plan in map(build, range(1, PLANS)):
            if all(plan.executable.kernels != known.executable.kernels for known in plans):
                plans.append(plan)
        if len(plans) == 1:
            return plans[0]
        alike = [plan for plan in plans if _frame(plan.executable) == _frame(plans[0].executable)]
        if len(alike) > 1:
            plans.insert(1, _splice(alike, threads, progress))
        progress.step("timing whole programs")
        return plans[_winner(time_in_order([plan.executable for plan in plans], threads))]
    except RunError as failure:
        raise CompileError(
            f"tune=True times the program, and this machine cannot run it on {target}",
            hint="tune on the machine that will run it",
        ) from failure


def _winner(seconds: Sequence[float]) -> int:
    fastest = seconds.index(min(seconds))
    return fastest if seconds[fastest] < _CLEAR_WIN * seconds[0] else 0


def _frame(executable: Executable) -> object:
    """All but the kernels' insides. Equal constants are one object."""
    launches = [(kernel.name, kernel.buffers) for kernel in executable.kernels]
    constants = [id(constant) for constant in executable.constants]
    return replace(executable, kernels=(), constants=()), launches, constants


def _splice(plans: Sequence[Saved], threads: int | None, progress: Progress) -> Saved:
    """Launches of one name have the same code, and so must all come from one plan."""
    first, executables = plans[0], [plan.executable for plan in plans]
    positions = defaultdict(list)
    for position, kernel in enumerate(first.executable.kernels):
        positions[kernel.name].append(position)
    chosen = {}
    for done, (name, (position, *_)) in enumerate(positions.items()):
        progress.step(f"timing kernel {done + 1} of {len(positions)}", done, len(positions))
        versions = [(each, each.kernels[position]) for each in executables]
        differ = len({kernel for _, kernel in versions}) > 1
        chosen[name] = plans[_winner(time_launches(versions, threads))] if differ else first
    kernels = [chosen[k.name].executable.kernels[n] for n, k in enumerate(first.executable.kernels)]
    reports = [chosen[k.name].report.kernels[n] for n, k in enumerate(first.report.kernels)]
    return Saved(
        replace(first.executable, kernels=tuple(kernels)), replace(first.report, kernels=reports)
    )
