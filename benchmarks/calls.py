"""What a call on a GPU costs the host, against a driver that does nothing. It needs no GPU.

The programs are compiled for real. The driver's own time, and that of its bindings, is left out.
PyTorch's tensors are real too, but lie on the host, and the runtime is told that they are on GPU 0.
"""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import count, cycle, product
from random import Random
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np

import ongrain
from ongrain.compiler.runtime import arrays, driver
from ongrain.compiler.runtime.device_array import DeviceArray
from ongrain.tools.tables import print_table

_SHAPE, _TYPE = (64, 64), "tensor<64x64xf32>"
_ROUNDS, _ROUND_CALLS = 9, 300
_PROGRAMS = [(2, 1), (4, 2), (300, 1), (300, 30)]
"""Arguments, and the results that they are summed into. Each result takes a kernel or more."""
_SIDE_STREAM = 0x5000

Make = Callable[[], Any]


class IdleDriver:
    """`cuda.bindings.driver`, with functions that only succeed."""

    def __init__(self) -> None:
        self._bindings, addresses = driver.load_bindings(), count(1 << 40, 1 << 21)
        self.cuDeviceGetName = lambda *_: (0, b"idle")
        self.cuDeviceGetAttribute = lambda kind, _: (0, 9 if "CAPABILITY" in kind.name else 1 << 20)
        self.cuMemAllocFromPoolAsync = lambda *_: (0, next(addresses))
        self.cuStreamIsCapturing = lambda _: (0, 0)

    def __getattr__(self, name: str) -> Any:
        is_function = name.startswith("cu") and name[2].isupper()
        setattr(self, name, (lambda *_: (0, 1)) if is_function else getattr(self._bindings, name))
        return getattr(self, name)


@contextmanager
def idle_gpu() -> Iterator[dict[str, Make]]:
    """Yields what makes an array of each kind."""
    with ExitStack() as undo:
        undo.enter_context(patch.object(driver, "load_bindings", return_value=IdleDriver()))
        undo.callback(driver.open_driver.cache_clear)
        driver.open_driver.cache_clear()
        makers: dict[str, Make] = {
            "DeviceArray": partial(DeviceArray.from_numpy, np.zeros(_SHAPE, np.float32))
        }
        if find_spec("torch"):
            torch = import_module("torch")
            makers["torch"] = partial(torch.zeros, _SHAPE)
            for owner, name, value in [
                (arrays.Torch, "_gpu_of", lambda _, x: x.is_cuda or x.get_device() + 1),
                (arrays.Torch, "_device", lambda *_: torch.device("cpu")),
                (torch._C, "_cuda_getCurrentRawStream", lambda _: _SIDE_STREAM),
            ]:
                undo.enter_context(patch.object(owner, name, value, create=True))
        yield makers


def sums(arguments: int, results: int) -> ongrain.Program:
    each, lines = arguments // results, []
    for result in range(results):
        total = f"%x{result * each}"
        for n in range(result * each + 1, (result + 1) * each):
            lines.append(f"%s{n} = stablehlo.add {total}, %x{n} : {_TYPE}")
            total = f"%s{n}"
    signature = ", ".join(f"%x{n}: {_TYPE}" for n in range(arguments))
    totals = ", ".join(f"%s{n}" for n in range(each - 1, arguments, each))
    types, body = ", ".join([_TYPE] * results), "\n".join(lines)
    source = f"func.func @main({signature}) -> ({types}) {{\n{body}\nreturn {totals} : {types} }}"
    return ongrain.compile(source, "cuda:sm_90", fusion="off" if arguments < 10 else "tiled")


def microseconds(program: ongrain.Program, make: Make, has_out: bool, all_move: bool) -> float:
    moving = len(program.inputs) if all_move else 1
    fixed, calls = [make() for _ in program.inputs[moving:]], []
    spares, random = [make() for _ in range(moving + len(program.outputs) + 32)], Random(0)
    for _ in range(_ROUND_CALLS if all_move else 4):
        given = random.sample(spares, moving + len(program.outputs))
        calls.append(([*given[:moving], *fixed], given[moving:] if has_out else None))
    return median(_round(program, calls) for _ in range(_ROUNDS))


def _round(program: ongrain.Program, calls: Sequence[tuple[list[Any], Any]]) -> float:
    start = time.perf_counter()
    for _, (inputs, out) in zip(range(_ROUND_CALLS), cycle(calls)):
        program(*inputs, out=out)
    return (time.perf_counter() - start) / _ROUND_CALLS * 1e6


def main() -> int:
    print(__doc__)
    print("Microseconds a call. Usually, one argument and `out` go round four sets of addresses.")
    print("At worst, every array is somewhere new in every call.")
    rows = []
    with idle_gpu() as makers:
        for arguments, results in _PROGRAMS:
            program = sums(arguments, results)
            for kind, make in makers.items():
                ways = product((False, True), repeat=2)
                times = (f"{microseconds(program, make, *way):.1f}" for way in ways)
                rows.append([kind, *map(str, (arguments, results, len(program.kernels))), *times])
    ways_headings = ["usual", "worst", "out=,\nusual", "out=,\nworst"]
    print_table(["<arrays", "arguments", "results", "kernels", *ways_headings], rows)
    return 0


if __name__ == "__main__":
    sys.exit(main())
