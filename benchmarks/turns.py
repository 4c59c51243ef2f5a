"""Timing on a CPU, whose speed drifts. Contenders take turns, so that a drift affects them all."""

import time
from collections.abc import Callable, Mapping
from math import inf

Round = Callable[[], float]
"""Runs a contender for a while, and gives its seconds for a call."""

_ENOUGH_SECONDS = 2
"""A contender whose times add up to this sits out the remaining rounds."""


def fastest_call(call: Callable[[], object], burst_seconds: float, least_calls: int = 1) -> float:
    """In seconds, among as many calls as fill the burst."""
    fastest, calls, end = inf, 0, time.perf_counter() + burst_seconds
    while (start := time.perf_counter()) < end or calls < least_calls:
        call()
        fastest, calls = min(fastest, time.perf_counter() - start), calls + 1
    return fastest


def take_turns(
    contenders: Mapping[str, Round], rounds: int, rest_seconds: float
) -> dict[str, list[float]]:
    """Each one's times. The rest lets the threads of the one before stop spinning."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            if sum(times[name]) < _ENOUGH_SECONDS:
                time.sleep(rest_seconds)
                times[name].append(run())
    return times
