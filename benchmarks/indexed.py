"""Times sorts, scans, scatters and loops on the CPU, beside XLA in the same run. It needs JAX.

python -m ongrain.benchmarks.indexed [NAME...]
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..compiler.api import compile
from .turns import fastest_call, take_turns

_ROUNDS, _BURST_SECONDS, _REST_SECONDS = 5, 0.04, 0.01


def _recurrence(state: Any, inputs: Any, weights: Any) -> Any:
    return jax.lax.scan(lambda h, x: (jnp.tanh(h @ weights / 16 + x),) * 2, state, inputs)


# The function, and for each argument its shape; or, for indices, their number and their limit.
CASES: dict[str, tuple[Callable[..., Any], Sequence[list[int] | tuple[int, int]]]] = {
    "sort": (jnp.sort, [[50_000]]),
    "top_50": (partial(jax.lax.top_k, k=50), [[50_257]]),
    "top_1000": (partial(jax.lax.top_k, k=1000), [[50_257]]),
    "top_1000_of_rows": (partial(jax.lax.top_k, k=1000), [[16, 8400]]),
    "top_40_of_rows": (partial(jax.lax.top_k, k=40), [[32, 32_000]]),
    "top_2_of_rows": (partial(jax.lax.top_k, k=2), [[8192, 64]]),
    "cumsum": (jnp.cumsum, [[1_000_000]]),
    "set_rows": (lambda x, i, u: x.at[i].set(u), [[30_000, 64], (100_000, 30_000), [100_000, 64]]),
    "add_rows": (lambda x, i, u: x.at[i].add(u), [[30_000, 64], (100_000, 30_000), [100_000, 64]]),
    "histogram": (lambda x, i: x.at[i].add(1), [[256], (100_000, 256)]),
    "recurrence": (_recurrence, [[8, 64], [1000, 8, 64], [64, 64]]),
}


def measure(name: str) -> tuple[float, float]:
    """The median over rounds of the fastest call: ours, and XLA's. The results must agree."""
    (function, shapes), random = CASES[name], np.random.default_rng(0)
    arrays = [
        random.standard_normal(shape, np.float32)
        if isinstance(shape, list)
        else random.integers(0, shape[1], shape[0], np.int32)
        for shape in shapes
    ]
    theirs, on_device = jax.jit(function), jax.device_put(arrays)
    ours = compile(theirs.lower(*arrays).as_text(), target="cpu")
    calls: dict[str, Callable[[], Any]] = {
        "ongrain": lambda: ours(*arrays),
        "xla": lambda: jax.block_until_ready(theirs(*on_device)),
    }
    for actual, expected in zip(*(jax.tree.leaves(call()) for call in calls.values()), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-2)
    rounds = {who: partial(fastest_call, call, _BURST_SECONDS, 2) for who, call in calls.items()}
    times = take_turns(rounds, _ROUNDS, _REST_SECONDS)
    return median(times["ongrain"]), median(times["xla"])


def main(names: Sequence[str]) -> None:
    if not set(names) <= set(CASES):
        sys.exit(f"the cases are {', '.join(CASES)}")
    print(f"{'':16}{'ms':>8}{'XLA ms':>8}{'speedup':>9}")
    for name in names or CASES:
        ours, theirs = measure(name)
        print(f"{name:16}{ours * 1e3:8.2f}{theirs * 1e3:8.2f}{theirs / ours:9.2f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
