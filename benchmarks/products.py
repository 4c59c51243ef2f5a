"""Times the CPU's products beside OpenBLAS and oneDNN, and its chains beside ONNX Runtime too.

OpenBLAS reads its kernel and its threads from the environment as it loads. So each of the kernels
that this processor can run is tried in a process of its own, and the tables come from one more.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import ongrain
from ongrain.compiler.peaks import peak_flops
from ongrain.compiler.runtime.pool import available_threads
from ongrain.dialects.targets.processors import host_processor
from ongrain.tools.tables import print_table

from .chains import CHAINS, RESNET_BLOCKS, Chain
from .turns import fastest_call, take_turns

SIZES = [
    *((n, n, n) for n in (256, 512, 1024, 2048)),
    *((pixels, 4 * width, width) for pixels, width in RESNET_BLOCKS),
    *((tokens, 2048, 2048) for tokens in (16, 128)),
]
"""M, K and N."""
_OPENBLAS_KERNELS = {"Haswell": "avx2", "Zen": "avx2", "SkylakeX": "avx512f"}
"""Each with the feature that it needs. Beside these there is the one that OpenBLAS would pick."""
_ROUNDS, _BURST_SECONDS, _REST_SECONDS = 3, 0.1, 0.2

METHOD = f"""\
Each time is the fastest call in {_ROUNDS} rounds, in which the contenders take turns. Single
products write into a given result, but for oneDNN's, and chains allocate theirs. A chain's weights
are arguments beside NumPy, and constants beside the others. "propagation" is how much longer it
takes with propagate_panels=False. "peak" is the share of what a loop of multiply-adds reaches."""


def compare_products(threads: int) -> bool:
    """Prints both tables. False if a result was wrong."""

    def child(kernel: str, *arguments: str, **options: Any) -> subprocess.CompletedProcess[str]:
        settings = {"OPENBLAS_NUM_THREADS": str(threads)}
        settings |= {"OPENBLAS_CORETYPE": kernel} if kernel else {}
        command = [sys.executable, "-m", f"{__package__}.products", *arguments]
        return subprocess.run(command, env=os.environ | settings, text=True, **options)

    enabled = host_processor().enabled
    kernels = ["", *(name for name, feature in _OPENBLAS_KERNELS.items() if feature in enabled)]
    best = min(kernels, key=lambda x: float(child(x, "probe", capture_output=True).stdout or "inf"))
    print(f"Products, on {threads} threads. OpenBLAS's fastest kernel: {best or 'its own choice'}.")
    print(METHOD, flush=True)
    return child(best, "tables", str(threads)).returncode == 0


def _fastest(calls: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    rounds = {name: partial(fastest_call, call, _BURST_SECONDS, 2) for name, call in calls.items()}
    return {name: min(times) for name, times in take_turns(rounds, _ROUNDS, _REST_SECONDS).items()}


def _operands(shapes: Sequence[tuple[int, ...]]) -> list[Any]:
    """Scaled, so that results stay near 1."""
    random = np.random.default_rng(0)
    first, *others = (random.standard_normal(shape, np.float32) for shape in shapes)
    return [first, *(x / np.float32(len(x) ** 0.5) if x.ndim > 1 else x for x in others)]


def _single_row(m: int, k: int, n: int, threads: int, peak: float) -> list[str]:
    from .peers.onednn import linear

    shapes = (m, k), (k, n), (m, n)
    left, right, result = (f"tensor<{rows}x{columns}xf32>" for rows, columns in shapes)
    source = f"""func.func @main(%a: {left}, %b: {right}) -> {result} {{
      %0 = stablehlo.dot %a, %b : ({left}, {right}) -> {result}
      return %0 : {result} }}"""
    a, b, out = _operands(shapes)
    calls: dict[str, Callable[[], Any]] = {
        "ours": partial(ongrain.compile(source, target="cpu", threads=threads), a, b, out=out),
        "OpenBLAS": partial(np.matmul, a, b, out=out),
        "oneDNN": partial(linear(b, threads), a),
    }
    for call in calls.values():
        np.testing.assert_allclose(call(), a @ b, atol=1e-3)
    ours, *theirs = (2 * m * k * n / seconds for seconds in _fastest(calls).values())
    rates = (f"{rate / 1e9:.0f}" for rate in (ours, *theirs))
    return [f"{m} x {k} x {n}", *rates, f"{ours / max(theirs):.2f}", f"{ours / peak:.0%}"]


def _chain_rows(name: str, chain: Chain, threads: int, peak: float) -> list[list[str]]:
    """Beside NumPy with the weights as arguments, and beside the others with them constant."""
    arrays = _operands(chain.shapes)
    peers: dict[str, tuple[Sequence[int], Callable[[], Any]]]
    peers = {"NumPy": ((), partial(chain.in_numpy, *arrays))}
    if chain.in_torch:
        peers["oneDNN"] = chain.weights, chain.in_onednn(arrays, threads)
    if find_spec("onnxruntime") and find_spec("onnx"):
        peers["ONNX Runtime"] = chain.weights, chain.in_onnx_runtime(arrays, threads)
    rows = []
    for peer, (fixed, theirs) in peers.items():
        options: dict[str, Any] = {"threads": threads, "constants": {n: arrays[n] for n in fixed}}
        varying = [array for position, array in enumerate(arrays) if position not in fixed]
        calls = {"theirs": theirs}
        for key, propagates in ("ours", True), ("apart", False):
            program = ongrain.compile(chain.source, "cpu", propagate_panels=propagates, **options)
            calls[key] = partial(program, *varying)
            np.testing.assert_allclose(calls[key](), theirs(), atol=1e-3)
        t = _fastest(calls)
        figures = t["ours"] * 1e3, t["theirs"] * 1e3, t["theirs"] / t["ours"]
        shares = t["apart"] / t["ours"] - 1, chain.flops / t["ours"] / peak
        rows.append([name, peer, *(f"{x:.2f}" for x in figures), *(f"{x:.0%}" for x in shares)])
    return rows


def _print_tables(threads: int) -> None:
    peak = peak_flops(threads)
    print(f"The peak is {peak / 1e9:.0f} GFLOP/s.\n")
    rows = [_single_row(*size, threads, peak) for size in SIZES]
    print_table(["<f32 product", "GFLOP/s", "OpenBLAS", "oneDNN", "speedup", "peak"], rows)
    rows = [row for item in CHAINS.items() for row in _chain_rows(*item, threads, peak)]
    print_table(["<chain", "<peer", "ms", "peer ms", "speedup", "propagation", "peak"], rows, gap=1)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["probe"]:
            print(_fastest({"": partial(np.matmul, *_operands([(768, 768)] * 2))})[""])
        case ["tables", count]:
            _print_tables(int(count))
        case _:
            sys.exit(not compare_products(available_threads()))
