"""Finds the CPU's cliffs: times random layers beside XLA and a copy, and lists the worst."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import jax
import numpy as np

from ..compiler.api import compile
from ..tools.command import ArgumentParser, exit_status
from ..tools.tables import print_table
from .layers import Layer, random_layer
from .turns import fastest_call, take_turns

_ROUNDS, _BURST_SECONDS, _REST_SECONDS = 3, 0.01, 0.003
_LEVEL, _MOST_COPIES = 0.9, 2.5
_CONFIRMING_ROUNDS = 15


class Timing(NamedTuple):
    seed: int
    layer: Layer
    seconds: float
    speedup: float
    """XLA's time over ours."""
    copies: float
    """Our time over that of a copy which moves as many bytes."""

    @property
    def is_slow_move(self) -> bool:
        return self.layer.moves_only and self.copies > _MOST_COPIES


def measure(seed: int, rounds: int = _ROUNDS) -> Timing:
    layer = random_layer(seed)
    arrays, theirs = layer.arrays(), jax.jit(layer.function)
    ours, on_device = compile(theirs.lower(*arrays).as_text(), "cpu"), jax.device_put(arrays)
    actual, expected = np.asarray(ours(*arrays)), np.asarray(theirs(*on_device))
    tolerance = 0 if layer.moves_only else 0.02
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), tolerance, tolerance)
    half = np.ones(sum(array.nbytes for array in (*arrays, actual)) // 2, np.uint8)
    calls: dict[str, Callable[[], Any]] = {
        "ongrain": lambda: ours(*arrays),
        "xla": lambda: theirs(*on_device).block_until_ready(),
        "copy": partial(compile(jax.jit(lambda x: x).lower(half).as_text(), "cpu"), half),
    }
    bursts = {who: partial(fastest_call, call, _BURST_SECONDS, 3) for who, call in calls.items()}
    seconds, xla, copy = map(median, take_turns(bursts, rounds, _REST_SECONDS).values())
    return Timing(seed, layer, seconds, xla / seconds, seconds / copy)


def _confirmed(timing: Timing) -> Timing:
    """Among hundreds of brief timings, some are outliers by chance. So those are timed again."""
    is_outlier = timing.speedup < _LEVEL or timing.is_slow_move
    return measure(timing.seed, _CONFIRMING_ROUNDS) if is_outlier else timing


def _show(title: str, timings: Sequence[Timing]) -> None:
    def row(timing: Timing) -> list[str]:
        (seed, layer, *figures), first = timing, list(timing.layer.shapes[0])
        more = f" and {len(layer.shapes) - 1} more" * (len(layer.shapes) > 1)
        what = f"{layer.description} of {layer.dtype}{first}{more}"
        return [what, str(seed), f"{figures[0] * 1e6:.0f}", *(f"{x:.2f}" for x in figures[1:])]

    print_table([f"<{title}", "seed", "us", "speedup", "copies"], [*map(row, timings)])


def _benchmark(arguments: Sequence[str] | None) -> bool:
    parser = ArgumentParser(prog="python -m ongrain.benchmarks.cliffs", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first layer")
    parser.add_argument("--count", type=int, default=100, help="how many layers to time")
    parser.add_argument("--worst", type=int, default=10, help="how many to list")
    flags = parser.parse_args(arguments)
    with jax.enable_x64():
        timings = [measure(seed) for seed in range(flags.first, flags.first + flags.count)]
        confirmed = list(map(_confirmed, timings))
    _show("beside XLA", sorted(confirmed, key=lambda x: x.speedup)[: flags.worst])
    mean = geometric_mean(x.speedup for x in timings)
    first, still = (sum(x.speedup < _LEVEL for x in each) for each in (timings, confirmed))
    print(f"{mean:.2f} times XLA's speed in the geometric mean")
    print(f"{first} below {_LEVEL}, and {still} when timed again\n")
    if moves := [timing for timing in confirmed if timing.layer.moves_only]:
        _show("pure movement", sorted(moves, key=lambda x: -x.copies)[: flags.worst])
        mean = geometric_mean(x.copies for x in timings if x.layer.moves_only)
        first, still = (sum(x.is_slow_move for x in each) for each in (timings, confirmed))
        print(f"{mean:.2f} times a copy's time in the geometric mean of {len(moves)}")
        print(f"{first} over {_MOST_COPIES}, and {still} when timed again")
    return True


if __name__ == "__main__":
    sys.exit(exit_status("benchmarks.cliffs", lambda: _benchmark(None)))
