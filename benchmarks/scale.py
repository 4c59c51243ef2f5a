"""How the time and memory of a compile grow with the graph, and whether anything leaks.

Each measurement has a process of its own, which has compiled a small graph already. Time is that
process's CPU time, and memory is how far its peak resident size then rose.
"""

import gc
import multiprocessing
import resource
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import ongrain
from ongrain.tools.command import ArgumentParser, exit_status
from ongrain.tools.tables import print_table

MIB = 2**20
_SQUARE = "tensor<64x64xf32>"
_Result = TypeVar("_Result")


def _function(arguments: Sequence[str], lines: Sequence[str], results: Sequence[str]) -> str:
    types = ", ".join([_SQUARE] * len(results))
    signature = f"({', '.join(f'{name}: {_SQUARE}' for name in arguments)}) -> ({types})"
    body = "\n".join([*lines, f"return {', '.join(results)} : {types}"])
    return f"func.func @main{signature} {{\n{body}\n}}"


def _scaled(result: str, operand: str, number: int) -> list[str]:
    """Two ops that no others equal."""
    return [
        f"{result}_by = stablehlo.constant dense<{1 + number / 2**16}> : {_SQUARE}",
        f"{result} = stablehlo.multiply {operand}, {result}_by : {_SQUARE}",
    ]


def _transposed(result: str, operand: str) -> str:
    return f"{result} = stablehlo.transpose {operand}, dims = [1, 0] : ({_SQUARE}) -> {_SQUARE}"


def chain(ops: int) -> str:
    """Each step scales the last, transposes it, and adds an argument."""
    lines = []
    for n in range(steps := ops // 4):
        lines += [*_scaled(f"%a{n}", f"%x{n}", n), _transposed(f"%b{n}", f"%a{n}")]
        lines.append(f"%x{n + 1} = stablehlo.add %b{n}, %y : {_SQUARE}")
    return _function(["%x0", "%y"], lines, [f"%x{steps}"])


def fan(ops: int) -> str:
    """Every result is made from the same intermediate."""
    results = [f"%y{n}" for n in range(ops // 2)]
    lines = [line for n, result in enumerate(results) for line in _scaled(result, "%hub", n)]
    return _function(["%x"], [f"%hub = stablehlo.tanh %x : {_SQUARE}", *lines], results)


def diamonds(ops: int) -> str:
    """Each value is used twice, once transposed, so there are exponentially many paths."""
    lines = []
    for n in range(steps := ops // 4):
        lines += [*_scaled(f"%a{n}", f"%x{n}", n), _transposed(f"%b{n}", f"%x{n}")]
        lines.append(f"%x{n + 1} = stablehlo.subtract %a{n}, %b{n} : {_SQUARE}")
    return _function(["%x0"], lines, [f"%x{steps}"])


def total(inputs: int) -> str:
    """A sum of as many arguments."""
    lines = [f"%s{n + 1} = stablehlo.add %s{n}, %x{n} : {_SQUARE}" for n in range(inputs - 1)]
    return _function(["%s0", *(f"%x{n}" for n in range(inputs - 1))], lines, [f"%s{inputs - 1}"])


def concat(pieces: int) -> str:
    """Columns, each an argument, joined on the minor axis."""
    names, thin = [f"%x{n}" for n in range(pieces)], "tensor<400x1xf32>"
    whole = f"tensor<400x{pieces}xf32>"
    return f"""func.func @main({", ".join(f"{name}: {thin}" for name in names)}) -> {whole} {{
      %y = stablehlo.concatenate {", ".join(names)}, dim = 1
        : ({", ".join([thin] * pieces)}) -> {whole}
      return %y : {whole}
    }}"""


GRAPHS: dict[str, Callable[[int], str]] = {
    f.__name__: f for f in (chain, fan, diamonds, total, concat)
}


def compile_cost(graph: str, ops: int, target: str) -> tuple[float, float]:
    """In seconds and MiB."""
    ongrain.compile(GRAPHS[graph](8), target=target, cache=False)
    source, seconds, peak = GRAPHS[graph](ops), time.process_time(), _peak_mib()
    ongrain.compile(source, target=target, cache=False)
    return time.process_time() - seconds, _peak_mib() - peak


def _peak_mib() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / MIB


def growth(action: str, repeats: int, target: str) -> list[float]:
    """What a call or a compile leaves behind once warm: MiB, objects, threads and open files."""
    arrays = [np.ones((64, 64), np.float32)] * 2
    program = ongrain.compile(chain(4), target=target, cache=False)

    def repeat(numbers: range) -> list[float]:
        for number in numbers:
            if action == "calls":
                program(*arrays)
                continue
            source = _function(["%x"], _scaled("%y", "%x", number), ["%y"])
            other = ongrain.compile(source, target=target, cache=False)
            if target == "cpu":  # Its code is loaded at the first call.
                other(arrays[0])
        gc.collect()
        files = len(list(Path("/dev/fd").iterdir()))
        return [_peak_mib(), len(gc.get_objects()), threading.active_count(), files]

    warm = repeat(range(repeats, repeats + repeats // 10))
    return [after - before for before, after in zip(warm, repeat(range(repeats)), strict=True)]


def _alone(function: Callable[..., _Result], *arguments: Any) -> _Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def _scale_row(graph: str, target: str, ops: int) -> list[str]:
    small, large = (_alone(compile_cost, graph, size, target) for size in (ops // 10, ops))
    cells = [graph, target]
    for before, after in zip(small, large, strict=True):
        cells += [f"{before:.1f}", f"{after:.1f}", f"{after / before:.1f}" if before else "-"]
    return cells


def _leak_row(action: str, repeats: int, target: str) -> list[str]:
    mib, *counts = _alone(growth, action, repeats, target)
    return [f"{repeats:,} {action}", target, f"{mib:.1f}", *map(str, counts)]


def report(names: Sequence[str], targets: Sequence[str], ops: int = 10_000) -> None:
    """Prints the tables for these graphs, and for "leaks"."""
    if graphs := [name for name in names if name in GRAPHS]:
        print(f"CPU seconds and peak MiB of a compile of {ops // 10:,} ops, and of {ops:,}.")
        headings = ["<graph", "<target", *("s", "s", "ratio"), *("MiB", "MiB", "ratio")]
        print_table(headings, [_scale_row(g, target, ops) for g in graphs for target in targets])
    if "leaks" in names:
        print("What is left behind, after a tenth as many to warm up.")
        runs = [("calls", ops, "cpu"), *(("compiles", ops // 10, target) for target in targets)]
        headings = ["<after", "<target", "MiB", "objects", "threads", "files"]
        print_table(headings, [_leak_row(*run) for run in runs])


def main(arguments: Sequence[str] | None = None) -> bool:
    names = [*GRAPHS, "leaks"]
    parser = ArgumentParser(prog="python -m ongrain.benchmarks.scale", description=__doc__)
    parser.add_argument("names", metavar="NAME", nargs="*", help=", ".join(names))
    parser.add_argument("--target", action="append", help="by default, cpu and cuda")
    parser.add_argument("--ops", type=int, default=10_000, help="of the larger graph; also calls")
    flags = parser.parse_args(arguments)
    if unknown := [name for name in flags.names if name not in names]:
        parser.error(f"{unknown[0]!r} is none of {', '.join(names)}")
    if flags.ops < 100:
        parser.error("--ops must be at least 100")
    report(flags.names or names, flags.target or ["cpu", "cuda"], flags.ops)
    return True


if __name__ == "__main__":
    sys.exit(exit_status("benchmarks", main))
