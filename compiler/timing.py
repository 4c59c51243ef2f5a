"""Times programs, and single launches, on the present device. Sizes default to their hints."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from math import ceil
from statistics import median

from ..dialects.algebra.size import Size, Symbol
from .executable import Buffer, Executable, Kernel
from .program import Program
from .report import Report
from .runtime.driver import DEFAULT_STREAM, open_device
from .runtime.view import host_bytes
from .sizing import Sizes

ROUNDS = 7
_ROUND_SECONDS = 0.002
_RESOLUTION_SECONDS = 5e-7
"""Of a GPU's events."""
_LAUNCHES = 32
"""So many of the briefest kernels outlast the call that launches them."""
_LONG_CPU_BYTES, _LONG_GPU_BYTES = 1 << 20, 1 << 28
"""So do kernels that move this much."""

Call = Callable[[], object]
_Run = tuple[Executable, Sequence[Kernel], int]
"""Launches of a program, and the size of their arena. Each symbol has but one value."""


def time_calls(calls: Sequence[Call], target: str) -> list[float]:
    """Each one's median seconds. They take turns, so that a change of load slows all alike.

    A GPU is timed by events on its default stream, so the host counts only if it falls behind.
    """
    seconds = _between_events if target.startswith("cuda") else _by_clock
    for call in calls:  # The first call loads the program, and touches its memory.
        call()
    counts = [ceil(_ROUND_SECONDS / max(seconds(call, 1), _RESOLUTION_SECONDS)) for call in calls]
    rounds = [list(map(seconds, calls, counts)) for _ in range(ROUNDS)]
    return [median(times) for times in zip(*rounds, strict=True)]


def time_launches(
    launches: Sequence[tuple[Executable, Kernel]], threads: int | None, sizes: Sizes | None = None
) -> list[float]:
    """Each launch alone, on zeros and its real constants, with whatever stays in the caches."""
    return _time_runs([_sized(owner, [kernel], 0, sizes) for owner, kernel in launches], threads)


def time_in_order(executables: Sequence[Executable], threads: int | None) -> list[float]:
    """Each one's launches, once and on zeros: no custom call is made, and no loop repeats."""
    return _time_runs(
        [_sized(each, each.kernels, each.arena_bytes, None) for each in executables], threads
    )


def _sized(
    owner: Executable, kernels: Sequence[Kernel], arena_bytes: Size, sizes: Sizes | None
) -> _Run:
    sizes = sizes or owner.sizing.at_hints()
    symbols = tuple(Symbol(x.name, *[sizes.of(x.size)] * 3) for x in owner.symbols)
    return replace(owner, symbols=symbols), sizes.fixed(tuple(kernels)), sizes.of(arena_bytes)


def _by_clock(call: Call, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def _between_events(call: Call, count: int) -> float:
    with open_device(0) as device, ExitStack() as cleanup:
        start = device.create_event(timed=True)
        cleanup.callback(device.destroy_event, start)
        end = device.create_event(timed=True)
        cleanup.callback(device.destroy_event, end)
        call()  # It keeps the GPU busy while the host queues the first call that counts.
        device.record(start, DEFAULT_STREAM)
        for _ in range(count):
            call()
        device.record(end, DEFAULT_STREAM)
        return device.elapsed_seconds(start, end) / count


def _time_runs(runs: Sequence[_Run], threads: int | None) -> list[float]:
    """A brief run is repeated within one call, so that the cost of a call does not hide it."""
    first, launches, _ = runs[0]
    long_bytes = _LONG_GPU_BYTES if first.target.startswith("cuda") else _LONG_CPU_BYTES
    size = sum(buffer.size for kernel in launches for buffer in kernel.buffers)
    repeats = ceil(min(_LAUNCHES / max(len(launches), 1), long_bytes / max(size, 1)))
    programs = [
        _closed(owner, [*kernels] * repeats, arena_bytes, threads)
        for owner, kernels, arena_bytes in runs
    ]
    return [seconds / repeats for seconds in time_calls(programs, first.target)]


def _closed(
    owner: Executable, kernels: Sequence[Kernel], arena_bytes: int, threads: int | None
) -> Program:
    """A program without arguments or results: but for an arena, its buffers are all constants."""
    kept = {"symbol", "arena"} if arena_bytes else {"symbol"}
    sizes: dict[tuple[str, int], int] = {}
    for buffer in (b for kernel in kernels for b in kernel.buffers if b.space not in kept):
        place = buffer.space, buffer.position
        sizes[place] = max(buffer.size, sizes.get(place, 0))
    positions = {place: position for position, place in enumerate(sizes)}
    memory = []
    for (space, position), size in sizes.items():
        memory.append(owner.constants[position] if space == "constant" else host_bytes(size))
        if space != "constant":
            memory[-1].fill(0)

    def moved(b: Buffer) -> Buffer:
        return b if b.space in kept else Buffer("constant", positions[b.space, b.position], b.size)

    launches = tuple(replace(each, buffers=tuple(map(moved, each.buffers))) for each in kernels)
    executable = Executable(
        owner.target,
        (),
        (),
        launches,
        tuple(memory),
        arena_bytes,
        {},
        processor=owner.processor,
        symbols=owner.symbols,
    )
    return Program(executable, Report([], arena_bytes, [], []), threads)
