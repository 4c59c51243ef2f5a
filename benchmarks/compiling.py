"""How long whole models take to compile for the CPU, beside Inductor, and with how much memory.

Models have their published sizes and random weights, so nothing is downloaded. Each measurement is
a new process, with the frameworks imported and the model built. Inductor needs a C++ compiler.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import torch
import transformers

import ongrain
from ongrain.compiler.frontends.model import Model
from ongrain.compiler.frontends.registry import open_model
from ongrain.tools.command import ArgumentParser, exit_status
from ongrain.tools.tables import print_table

from .torch_models import Case, Output, untrained_classifier, with_random_vectors

MIB = 2**20


def _distilbert() -> Case:
    model = transformers.DistilBertModel(transformers.DistilBertConfig())
    return Output(model, "input_ids"), [torch.randint(1000, (1, 128))]


def _whisper_encoder() -> Case:
    model = transformers.WhisperModel(transformers.WhisperConfig()).encoder
    return Output(model, "input_features"), [torch.randn(1, 80, 3000)]


def _llama(layers: int) -> Case:
    sizes = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    config = transformers.LlamaConfig(
        **sizes, **heads, num_hidden_layers=layers, tie_word_embeddings=True
    )
    model = transformers.LlamaForCausalLM(config)
    return Output(model, "input_ids", use_cache=False), [torch.randint(1000, (1, 64))]


THROUGH_TORCH: dict[str, Callable[[], Case]] = {
    "distilbert": _distilbert,
    "mobilenet-v2": partial(untrained_classifier, "MobileNetV2"),
    "whisper-encoder": _whisper_encoder,
}
ALONE: dict[str, Callable[[], Case]] = {
    "llama-2-layers": partial(_llama, 2),
    "llama-30-layers": partial(_llama, 30),
    "resnet-50": partial(untrained_classifier, "ResNet"),
}


def _built(name: str, folder: str) -> Case:
    os.environ["ONGRAIN_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
    torch.manual_seed(0)
    module, inputs = (THROUGH_TORCH | ALONE)[name]()
    return with_random_vectors(module).eval(), inputs


def _first_call(name: str, backend: str, folder: str) -> float:
    """What torch.compile adds to it, tracing included."""
    module, inputs = _built(name, folder)
    with torch.no_grad():
        start = time.perf_counter()
        (compiled := torch.compile(module, backend=backend))(*inputs)
        first = time.perf_counter()
        result = compiled(*inputs)
        seconds = 2 * first - start - time.perf_counter()
        torch.testing.assert_close(result, module(*inputs), rtol=1e-3, atol=1e-3)
    return seconds


def _compile(name: str, folder: str) -> tuple[float, float, float]:
    """Seconds, and the MiB of weights and of added peak memory, after the front end."""
    module, inputs = _built(name, folder)
    imported = open_model(module, inputs, None).lower()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = _peak_mib(), time.perf_counter()
    ongrain.compile(Model(lambda: imported), "cpu")
    seconds, weights = time.perf_counter() - start, sum(x.nbytes for x in module.parameters())
    return seconds, weights / MIB, _peak_mib() - before


def _peak_mib() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def _in_new_process(measure: Callable[..., Any], *arguments: str) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, *arguments).result()


def _cold_and_cached(measure: Callable[..., Any], *arguments: str) -> tuple[Any, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return _in_new_process(measure, *arguments, folder), _in_new_process(
            measure, *arguments, folder
        )


def _cold(name: str, backend: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return float(_in_new_process(_first_call, name, backend, folder))


def _beside_inductor(names: Sequence[str], rounds: int) -> None:
    rows, ratios = [], []
    for name in names:
        runs = [
            (
                _cold(name, "aot_eager"),
                _cold(name, "inductor"),
                *_cold_and_cached(_first_call, name, "ongrain"),
            )
            for _ in range(rounds)
        ]
        tracing, theirs, ours, cached = map(median, zip(*runs, strict=True))
        ratios.append(theirs / ours)
        rows.append(
            [name, *(f"{x:.1f}" for x in (tracing, theirs, ours, cached)), f"{ratios[-1]:.2f}"]
        )
    print_table(["<torch.compile, s", "tracing", "inductor", "ongrain", "cached", "ratio"], rows)
    print(f"Inductor's time over ongrain's: {geometric_mean(ratios):.2f} in the geometric mean\n")


def _alone(names: Sequence[str], rounds: int) -> None:
    rows = []
    for name in names:
        runs = (_cold_and_cached(_compile, name) for _ in range(rounds))
        figures = ((*cold, cached[0]) for cold, cached in runs)
        seconds, weights, peak, cached = map(median, zip(*figures, strict=True))
        rows.append([name, f"{seconds:.1f}", f"{cached:.1f}", f"{weights:.0f}", f"{peak:.0f}"])
    print_table(["<after the front end", "s", "cached, s", "weights, MiB", "peak, MiB"], rows)


def _benchmark(arguments: Sequence[str] | None) -> bool:
    known = THROUGH_TORCH | ALONE
    parser = ArgumentParser(prog="python -m ongrain.benchmarks.compiling", description=__doc__)
    parser.add_argument("names", metavar="NAME", nargs="*", help=", ".join(known))
    parser.add_argument("--rounds", type=int, default=3, help="of which the median is shown")
    flags = parser.parse_args(arguments)
    if unknown := [name for name in flags.names if name not in known]:
        parser.error(f"{unknown[0]!r} is none of {', '.join(known)}")
    for report, models in (_beside_inductor, THROUGH_TORCH), (_alone, ALONE):
        if names := [name for name in flags.names or known if name in models]:
            report(names, flags.rounds)
    return True


if __name__ == "__main__":
    sys.exit(exit_status("benchmarks.compiling", lambda: _benchmark(None)))
