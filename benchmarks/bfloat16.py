"""Models in bf16 on the CPU, under torch.compile with frozen weights, beside eager mode."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median

import torch
from torch import nn

from ongrain.tools.command import ArgumentParser, exit_status
from ongrain.tools.tables import print_table

from .torch_models import Case, load
from .turns import fastest_call, take_turns

_ROUNDS, _BURST_SECONDS, _CALLS, _REST_SECONDS = 7, 0.03, 4, 0.1


def _perceptron(rows: int, width: int) -> Case:
    torch.manual_seed(0)
    layers = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
    return nn.Sequential(*layers).eval(), [torch.randn(rows, width)]


CASES: dict[str, Callable[[], Case]] = {
    **{f"perceptron, batch {rows}": partial(_perceptron, rows, 768) for rows in (1, 16, 128, 1024)},
    **{name: partial(load, name) for name in ("distilbert", "resnet-50")},
}


def _row(name: str) -> list[str]:
    torch.compiler.reset()
    module, inputs = CASES[name]()
    expected, module = module(*inputs), module.bfloat16()
    inputs = [x.bfloat16() if x.is_floating_point() else x for x in inputs]
    ours = torch.compile(module, backend="ongrain", options={"freeze": True, "fallback": False})
    calls = {"ongrain": partial(ours, *inputs), "eager": partial(module, *inputs)}
    errors = [(call() - expected).norm() / expected.norm() for call in calls.values()]
    rounds = {who: partial(fastest_call, x, _BURST_SECONDS, _CALLS) for who, x in calls.items()}
    times = [*map(median, take_turns(rounds, _ROUNDS, _REST_SECONDS).values())]
    pairs = (f"{time * 1e3:.2f} ({error:.1%})" for time, error in zip(times, errors, strict=True))
    return [name, *pairs, f"{times[1] / times[0]:.2f}"]


def _benchmark(arguments: Sequence[str] | None) -> bool:
    parser = ArgumentParser(prog="python -m ongrain.benchmarks.bfloat16", description=__doc__)
    parser.parse_args(arguments)
    with torch.no_grad():
        rows = [_row(name) for name in CASES]
    print_table(["<ms (RMS error against f32)", "ongrain", "eager", "speedup"], rows)
    return True


if __name__ == "__main__":
    sys.exit(exit_status("benchmarks.bfloat16", lambda: _benchmark(None)))
