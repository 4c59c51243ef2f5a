"""Times sorts, scans, scatters and loops on the CPU, beside XLA in the same run. It needs JAX.

python -m ongrain.benchmarks.indexed [NAME...]
"""

import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..compiler.api import compile

_CALLS = 7


def _recurrence(state: Any, inputs: Any, weights: Any) -> Any:
    return jax.lax.scan(lambda h, x: (jnp.tanh(h @ weights / 16 + x),) * 2, state, inputs)


# The function, and for each argument its shape; or, for indices, their number and their limit.
CASES: dict[str, tuple[Callable[..., Any], Sequence[list[int] | tuple[int, int]]]] = {
    "sort": (jnp.sort, [[50_000]]),
    "top_50": (partial(jax.lax.top_k, k=50), [[50_257]]),
    "top_40_of_rows": (partial(jax.lax.top_k, k=40), [[32, 32_000]]),
    "top_2_of_rows": (partial(jax.lax.top_k, k=2), [[8192, 64]]),
    "cumsum": (jnp.cumsum, [[1_000_000]]),
    "set_rows": (lambda x, i, u: x.at[i].set(u), [[30_000, 64], (100_000, 30_000), [100_000, 64]]),
    "add_rows": (lambda x, i, u: x.at[i].add(u), [[30_000, 64], (100_000, 30_000), [100_000, 64]]),
    "histogram": (lambda x, i: x.at[i].add(1), [[256], (100_000, 256)]),
    "recurrence": (_recurrence, [[8, 64], [1000, 8, 64], [64, 64]]),
}


def measure(name: str) -> tuple[float, float]:
    """The least seconds of a few calls in turn: ours, and XLA's. The results must agree."""
    (function, shapes), random = CASES[name], np.random.default_rng(0)
    arrays = [
        random.standard_normal(shape, np.float32)
        if isinstance(shape, list)
        else random.integers(0, shape[1], shape[0], np.int32)
        for shape in shapes
    ]
    theirs, on_device = jax.jit(function), jax.device_put(arrays)
    ours = compile(theirs.lower(*arrays).as_text(), target="cpu")
    calls: tuple[Callable[[], Any], ...]
    calls = lambda: ours(*arrays), lambda: jax.block_until_ready(theirs(*on_device))
    for actual, expected in zip(*(jax.tree.leaves(call()) for call in calls), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-2)
    least = np.min([[_seconds(call) for call in calls] for _ in range(_CALLS)], axis=0)
    return least[0], least[1]


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main(names: Sequence[str]) -> None:
    if not set(names) <= set(CASES):
        sys.exit(f"the cases are {', '.join(CASES)}")
    print(f"{'':16}{'ms':>8}{'XLA ms':>8}{'speedup':>9}")
    for name in names or CASES:
        ours, theirs = measure(name)
        print(f"{name:16}{ours * 1e3:8.2f}{theirs * 1e3:8.2f}{theirs / ours:9.2f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
