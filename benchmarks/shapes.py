"""What symbolic sizes cost and gain on the CPU.

suite     each workload with two symbolic sizes, beside its static program, at the usual sizes
stream    MiniLM's ONNX file on requests of mixed sizes, beside ONNX Runtime and OpenVINO
generate  transformers' generate() under torch.compile, beside eager mode

The last two download their models.
"""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import geometric_mean, median
from typing import Any

import numpy as np

import ongrain
from ongrain.compiler.runtime.pool import available_threads
from ongrain.tools.command import ArgumentParser, exit_status
from ongrain.tools.samples import sample_inputs
from ongrain.tools.tables import print_table

from .onnx_models import minilm_inputs, minilm_path
from .peers import Call
from .peers.onnx_runtime import open_session
from .peers.openvino import HAS_OPENVINO, open_request
from .turns import fastest_call, take_turns
from .workloads import WORKLOADS

_ROUNDS, _REST_SECONDS = 7, 0.1
_STREAM = (1, 2), (1, 9), (1, 23), (1, 128), (1, 512), (2, 57), (3, 300), (4, 14), (5, 101), (8, 32)
"""Batches and lengths."""
_DECODERS = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
_PROMPTS, _NEW_TOKENS = (12, 47, 90), 24


def _seconds(calls: Mapping[str, Call], burst_seconds: float = 0.05) -> dict[str, float]:
    rounds = {name: partial(fastest_call, call, burst_seconds, 2) for name, call in calls.items()}
    return {name: median(x) for name, x in take_turns(rounds, _ROUNDS, _REST_SECONDS).items()}


def _suite(names: Sequence[str]) -> None:
    from .workloads.symbolic import compile_symbolic

    rows, ratios = [], []
    for name in names or WORKLOADS:
        programs = {
            "static": ongrain.compile(WORKLOADS[name].path, "cpu"),
            "symbolic": compile_symbolic(name, target="cpu"),
        }
        inputs = sample_inputs(programs["static"].inputs)
        static, symbolic = _seconds({k: partial(x, *inputs) for k, x in programs.items()}).values()
        ratios.append(symbolic / static)
        launches = (str(len(program.kernels)) for program in programs.values())
        rows.append(
            [name, *launches, *(f"{x:.2f}" for x in (static * 1e3, symbolic * 1e3, ratios[-1]))]
        )
    print_table(
        ["<", "static\nlaunches", "symbolic\nlaunches", "static\nms", "symbolic\nms", "ratio"], rows
    )
    print(f"The geometric mean is {geometric_mean(ratios):.2f}")


def _servers() -> dict[str, Callable[..., Any]]:
    path, threads = minilm_path(), available_threads()
    session = open_session(path, threads)
    names = [argument.name for argument in session.get_inputs()]
    servers: dict[str, Callable[..., Any]] = {
        "ongrain": ongrain.compile(path, "cpu"),
        "ONNX Runtime": lambda *x: session.run(None, dict(zip(names, x, strict=True)))[0],
    }
    if HAS_OPENVINO:
        servers["OpenVINO"] = open_request(path, threads)
    return servers


def _stream(_: Sequence[str]) -> None:
    servers, requests = _servers(), [minilm_inputs(*sizes) for sizes in _STREAM]
    servers["ongrain"](*minilm_inputs(1, 5))
    rows = []
    for sizes, inputs in zip(_STREAM, requests, strict=True):
        start = time.perf_counter()
        ours, first = servers["ongrain"](*inputs), time.perf_counter() - start
        error = np.abs(ours - servers["ONNX Runtime"](*inputs)).max()
        times = _seconds({name: partial(serve, *inputs) for name, serve in servers.items()})
        rows.append(["{}x{}".format(*sizes), f"{error:.0e}", f"{first * 1e3:.2f}", *_cells(times)])

    def in_turn(serve: Callable[..., Any]) -> None:
        for inputs in requests:
            serve(*inputs)

    times = _seconds({name: partial(in_turn, serve) for name, serve in servers.items()})
    rows.append(["all in turn", "", "", *_cells(times)])
    print_table(["<", "error", "first call", *(f"{name}\nms" for name in servers), "speedup"], rows)


def _generate(names: Sequence[str]) -> None:
    import torch
    import transformers

    torch.set_num_threads(available_threads())
    seeded = torch.Generator().manual_seed(0)
    prompts = [torch.randint(1000, 30000, (1, count), generator=seeded) for count in _PROMPTS]

    def answers(model: Any) -> list[list[int]]:
        settings = {"min_new_tokens": _NEW_TOKENS, "max_new_tokens": _NEW_TOKENS, "pad_token_id": 0}
        masks = map(torch.ones_like, prompts)
        return [
            model.generate(prompt, attention_mask=mask, do_sample=False, **settings)[0].tolist()
            for prompt, mask in zip(prompts, masks, strict=True)
        ]

    rows = []
    for name in names or _DECODERS:
        torch.compiler.reset()
        load = partial(transformers.AutoModelForCausalLM.from_pretrained, name, dtype=torch.float32)
        models = {"ongrain": load().eval(), "eager": load().eval()}
        models["ongrain"].forward = torch.compile(models["ongrain"].forward, backend="ongrain")
        start = time.perf_counter()
        tokens, cold = answers(models["ongrain"]), time.perf_counter() - start
        if tokens != answers(models["eager"]):
            raise ongrain.RunError(f"{name}: the tokens are not eager mode's")
        times = _seconds({who: partial(answers, model) for who, model in models.items()})
        rows.append([name, f"{cold:.0f}", *_cells(times)])
    print_table(["<", "first run\ns", "ongrain\nms", "eager\nms", "speedup"], rows)


def _cells(times: Mapping[str, float]) -> list[str]:
    """Ours is the first. The last cell is the fastest peer's time over it."""
    ours, *theirs = times.values()
    return [*(f"{seconds * 1e3:.2f}" for seconds in times.values()), f"{min(theirs) / ours:.2f}"]


def _benchmark() -> bool:
    parts = {"suite": _suite, "stream": _stream, "generate": _generate}
    parser = ArgumentParser(prog="python -m ongrain.benchmarks.shapes", description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("names", metavar="NAME", nargs="*", help="workloads, or published decoders")
    flags = parser.parse_args()
    parts[flags.part](flags.names)
    return True


if __name__ == "__main__":
    sys.exit(exit_status("benchmarks.shapes", _benchmark))
