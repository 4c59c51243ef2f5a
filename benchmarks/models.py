"""Whole models on the CPU: their latency beside eager mode, Inductor, ONNX Runtime and OpenVINO.

It downloads the models, 1.4 GB in all. Inductor needs a C++ compiler.
"""

import os
import sys
import tempfile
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
from .peers import Call, as_tuple
from .peers.onnx_runtime import open_session
from .peers.openvino import HAS_OPENVINO, open_request
from .peers.process import KEEP_FREED_MEMORY
from .torch_models import MODELS, Case, load, without_state, write_onnx
from .turns import fastest_call, take_turns

PEERS = "eager", "inductor", "onnxruntime", *["openvino"] * HAS_OPENVINO
_OURS = "from_onnx", "from_torch"
_ROUNDS, _CALLS, _REST_SECONDS = 7, 4, 0.1
_TOLERANCE = 1e-3

METHOD = f"""\
Milliseconds for a batch of one in f32, with weights frozen: the median over {_ROUNDS} rounds, in
which the contenders take turns, of the fastest of {_CALLS} calls. In brackets is the error
against eager mode. ongrain runs twice: from the file that ONNX Runtime and OpenVINO get, and under
torch.compile. Each has a speedup over the fastest peer."""


class _Contenders:
    """Each method prepares one, and returns its call."""

    def __init__(self, name: str, threads: int, folder: Path) -> None:
        self._name, self._threads, self._folder = name, threads, folder
        self._module, self._inputs = load(name)

    def from_onnx(self) -> Call:
        case = without_state(self._module, self._inputs)
        arrays = [each.numpy() for each in case[1]]
        program = ongrain.compile(self._exported(case), "cpu", arrays, threads=self._threads)
        return lambda: as_tuple(program(*arrays))[0]

    def from_torch(self) -> Call:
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
            write_onnx(case, path)
        return path


def _latencies(calls: Mapping[str, Call]) -> dict[str, float]:
    rounds = {name: partial(fastest_call, call, 0, _CALLS) for name, call in calls.items()}
    times = take_turns(rounds, _ROUNDS, _REST_SECONDS)
    return {name: median(seconds) for name, seconds in times.items()}


def _latency_row(name: str, peers: Sequence[str], threads: int, folder: Path) -> list[str]:
    torch.compiler.reset()
    contenders = _Contenders(name, threads, folder)
    calls = {each: getattr(contenders, each)() for each in (*_OURS, *peers)}
    expected = contenders.eager()().numpy()
    errors = {each: relative_error(np.asarray(call()), expected) for each, call in calls.items()}
    for each in calls:
        if not errors[each] < _TOLERANCE:
            raise ongrain.RunError(f"{name}: the result of {each} is not eager mode's")
    found = _latencies(calls)
    cells = (f"{its * 1e3:.1f} ({errors[each]:.0e})" for each, its in found.items())
    fastest = min(found[peer] for peer in peers)
    return [name, *cells, *(f"{fastest / found[ours]:.2f}" for ours in _OURS)]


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
    ours = [name.replace("_", " ") for name in _OURS]
    print_table(["<model", *ours, *flags.peers, *(f"speedup\n{name}" for name in ours)], rows)
    return True


if __name__ == "__main__":
    if not KEEP_FREED_MEMORY.items() <= os.environ.items():  # glibc reads it only as it starts.
        os.execve(sys.executable, sys.orig_argv, os.environ | KEEP_FREED_MEMORY)
    sys.exit(exit_status("benchmarks.models", lambda: _benchmark(None)))
