"""Times programs, and single launches, on the present device."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import ceil
from statistics import median

from .executable import Buffer, Executable, Kernel
from .program import Program
from .report import Report
from .runtime.driver import open_device
from .runtime.view import host_bytes

ROUNDS = 7
_ROUND_SECONDS = 0.002
_LARGE_LAUNCH_BYTES, _REPEATS = 1 << 20, 16


def time_calls(calls: Sequence[Callable[[], object]], target: str) -> list[float]:
    """Each one's median seconds. They take turns, so that a change of load slows all alike."""

    def seconds(call: Callable[[], object], count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        if target.startswith("cuda"):
            with open_device(0) as device:
                device.synchronize_all()
        return (time.perf_counter() - start) / count

    for call in calls:  # The first call loads the program, and touches its memory.
        seconds(call, 1)
    counts = [ceil(_ROUND_SECONDS / seconds(call, 1)) for call in calls]
    rounds = [list(map(seconds, calls, counts)) for _ in range(ROUNDS)]
    return [median(times) for times in zip(*rounds, strict=True)]


def time_launches(
    launches: Sequence[tuple[Executable, Kernel]], threads: int | None
) -> list[float]:
    """Each launch alone, on zeros and its real constants, with whatever stays in the caches."""
    size = sum(buffer.size for buffer in launches[0][1].buffers)
    repeats = 1 if size > _LARGE_LAUNCH_BYTES else _REPEATS  # To outweigh the cost of a call.
    programs = [_closed(owner, [kernel] * repeats, 0, threads) for owner, kernel in launches]
    return [seconds / repeats for seconds in time_calls(programs, programs[0].target)]


def time_in_order(executables: Sequence[Executable], threads: int | None) -> list[float]:
    """Each one's launches, once and on zeros: no custom call is made, and no loop repeats."""
    programs = [_closed(each, each.kernels, each.arena_bytes, threads) for each in executables]
    return time_calls(programs, programs[0].target)


def _closed(
    owner: Executable, kernels: Sequence[Kernel], arena_bytes: int, threads: int | None
) -> Program:
    """A program without arguments or results: but for an arena, its buffers are all constants."""
    kept = {"arena"} if arena_bytes else set()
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
        owner.target, (), (), launches, tuple(memory), arena_bytes, {}, processor=owner.processor
    )
    return Program(executable, Report([], arena_bytes, [], []), threads)
