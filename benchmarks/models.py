"""Whole models on the CPU: their latency beside eager mode, Inductor, ONNX Runtime and OpenVINO.

It downloads the models, 1.4 GB in all. Inductor needs a C++ compiler.
"""

import os
import sys
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch

import ongrain
from ongrain.compiler.runtime.pool import available_threads
from ongrain.dialects.targets.processors import host_processor
from ongrain.tools.arrays import relative_error
from ongrain.tools.command import ArgumentParser, exit_status
from ongrain.tools.tables import format_bytes, print_table

from .onnx_models import minilm_path
from .peers import Call
from .peers.onnx_runtime import open_session
from .peers.openvino import HAS_OPENVINO, open_request
from .peers.process import KEEP_FREED_MEMORY
from .torch_models import MODELS, Case, load, without_state
from .turns import fastest_call, take_turns

PEERS = "eager", "inductor", "onnxruntime", *["openvino"] * HAS_OPENVINO
_ROUNDS, _CALLS, _REST_SECONDS = 7, 4, 0.1
_TOLERANCE = 1e-3

METHOD = f"""\
Milliseconds for a batch of one in f32, with weights frozen: the median over {_ROUNDS} rounds, in
which the contenders take turns, of the fastest of {_CALLS} calls. In brackets is the error
against eager mode. ongrain takes MiniLM as its ONNX file, and the others through torch.compile."""


class _Contenders:
    """Each method prepares one, and returns its call."""

    def __init__(self, name: str, threads: int, folder: Path) -> None:
        self._name, self._threads, self._folder = name, threads, folder
        self._module, self._inputs = load(name)

    def ongrain(self) -> Call:
        if self._name == "minilm":
            arrays = [each.numpy() for each in self._inputs]
            return partial(
                ongrain.compile(minilm_path(), "cpu", arrays, threads=self._threads), *arrays
            )
        options = {"freeze": True, "fallback": False}
        return partial(
            torch.compile(self._module, backend="ongrain", options=options), *self._inputs
        )

    def eager(self) -> Call:
        return partial(self._module, *self._inputs)

    def inductor(self) -> Call:
        # Given as an option, freezing would come after the tracing that depends on it.
        with torch._inductor.config.patch(freezing=True):
            call = partial(torch.compile(self._module), *self._inputs)
            call()
        return call

    def onnxruntime(self) -> Call:
        case = without_state(self._module, self._inputs)
        session = open_session(self._exported(case), self._threads)
        feeds = {arg.name: x.numpy() for arg, x in zip(session.get_inputs(), case[1], strict=True)}
        return lambda: session.run(None, feeds)[0]

    def openvino(self) -> Call:
        case = without_state(self._module, self._inputs)
        request = open_request(self._exported(case), self._threads)
        return partial(request, *(each.numpy() for each in case[1]))

    def _exported(self, case: Case) -> Path:
        if self._name == "minilm":
            return minilm_path()
        if not (path := self._folder / f"{self._name}.onnx").exists():
            with warnings.catch_warnings(action="ignore"):
                torch.onnx.export(case[0], tuple(case[1]), path, dynamo=False)
        return path


def _latencies(calls: Mapping[str, Call]) -> dict[str, float]:
    rounds = {name: partial(fastest_call, call, 0, _CALLS) for name, call in calls.items()}
    times = take_turns(rounds, _ROUNDS, _REST_SECONDS)
    return {name: median(seconds) for name, seconds in times.items()}


def _latency_row(name: str, peers: Sequence[str], threads: int, folder: Path) -> list[str]:
    torch.compiler.reset()
    contenders = _Contenders(name, threads, folder)
    calls = {"ongrain": contenders.ongrain()}
    for peer in peers:
        try:
            calls[peer] = getattr(contenders, peer)()
        except torch.onnx.errors.UnsupportedOperatorError as error:
            print(f"{name} is not timed in {peer}: {error}", file=sys.stderr)
    expected = contenders.eager()().numpy()
    errors = {each: relative_error(np.asarray(call()), expected) for each, call in calls.items()}
    for each in calls:
        if not errors[each] < _TOLERANCE:
            raise ongrain.RunError(f"{name}: the result of {each} is not eager mode's")
    found = _latencies(calls)
    cells = {each: f"{its * 1e3:.1f} ({errors[each]:.0e})" for each, its in found.items()}
    ours = found.pop("ongrain")
    beside = (cells.get(each, "-") for each in ("ongrain", *peers))
    return [name, *beside, f"{min(found.values()) / ours:.2f}"]


def _survey_row(name: str, target: str) -> list[str]:
    module, inputs = load(name)
    report = ongrain.compile(module, target, inputs).report
    kernels, concats = report.kernels, report.concats
    return [
        *(name, str(len(kernels)), str(len({each.name for each in kernels}))),
        *(str(sum(each.moves_only for each in kernels)), str(len(concats))),
        str(sum(each.outermost for each in concats)),
        str(sum(each.launches_saved for each in concats)),
        format_bytes(sum(each.bytes_saved for each in concats)),
    ]


def _benchmark(arguments: Sequence[str] | None) -> bool:
    parser = ArgumentParser(prog="python -m ongrain.benchmarks.models", description=__doc__)
    parser.add_argument("names", metavar="NAME", nargs="*", help=", ".join(MODELS))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--threads", type=int, default=available_threads())
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the ONNX files there")
    parser.add_argument("--survey", metavar="TARGET", help="count launches and concats instead")
    flags = parser.parse_args(arguments)
    if unknown := [name for name in flags.names if name not in MODELS]:
        parser.error(f"{unknown[0]!r} is none of {', '.join(MODELS)}")
    names = flags.names or MODELS

    if flags.survey:
        headings = ["<model", "launches", "distinct", "only\nmove", "concats", "outer-\nmost"]
        rows = [_survey_row(name, flags.survey) for name in names]
        print_table([*headings, "launches\nsaved", "bytes\nsaved"], rows)
        return True
    torch.set_num_threads(flags.threads)
    print(f"On {host_processor().name}, with {flags.threads} threads.\n{METHOD}\n", flush=True)
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        (folder := flags.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        rows = [_latency_row(name, flags.peers, flags.threads, folder) for name in names]
    print_table(["<model", "ongrain", *flags.peers, "speedup"], rows)
    return True


if __name__ == "__main__":
    if not KEEP_FREED_MEMORY.items() <= os.environ.items():  # glibc reads it only as it starts.
        os.execve(sys.executable, sys.orig_argv, os.environ | KEEP_FREED_MEMORY)
    sys.exit(exit_status("benchmarks.models", lambda: _benchmark(None)))
