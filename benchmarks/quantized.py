"""Quantized ONNX files on the CPU: their latency and error beside ONNX Runtime's and OpenVINO's.

The int8 files are published ones. ONNX Runtime's tools write the others, and need `onnx-ir`.
"""

import logging
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.linalg import norm

import ongrain
from ongrain.compiler.runtime.pool import available_threads
from ongrain.tools.arrays import Array
from ongrain.tools.command import ArgumentParser, exit_status
from ongrain.tools.tables import print_table

from .onnx_models import minilm_inputs
from .peers import Call, as_tuple
from .peers.onnx_runtime import open_session
from .peers.openvino import HAS_OPENVINO, open_request
from .torch_models import load, write_onnx
from .turns import fastest_call, take_turns

_ROUNDS, _CALLS, _REST_SECONDS = 7, 4, 0.1
_CONVOLUTIONAL = "resnet-50", "mobilenet-v2"

MODELS: dict[str, tuple[str, str, Callable[[], list[Array]]]] = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "model", partial(minilm_inputs, 1, 128)),
    "whisper-encoder": (
        "Xenova/whisper-tiny",
        "encoder_model",
        lambda: [np.random.default_rng(0).uniform(-1, 1, (1, 80, 3000)).astype(np.float32)],
    ),
}


def _in_four_bits(plain: Path, path: Path) -> Path:
    tool = import_module("onnxruntime.quantization.matmul_nbits_quantizer")
    quantizer = tool.MatMulNBitsQuantizer(
        str(plain), block_size=32, is_symmetric=True, accuracy_level=4
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))
    return path


def _in_qdq_form(plain: Path, path: Path, image: Array) -> Path:
    """As its guide has it for convolutions: signed weights with a scale for each channel."""
    tool = import_module("onnxruntime.quantization")
    tool.quant_pre_process(plain, prepared := path.with_stem("prepared"), skip_symbolic_shape=True)
    feeds = iter([{open_session(plain, 1).get_inputs()[0].name: image}])
    samples = SimpleNamespace(get_next=partial(next, feeds, None))
    tool.quantize_static(
        prepared, path, samples, per_channel=True, activation_type=tool.QuantType.QUInt8
    )
    return path


def _files(folder: Path) -> Iterator[tuple[str, Path, Path, list[Array]]]:
    """Each with its name, its f32 file and its inputs."""
    written = folder / "model.onnx"
    for name, (repository, stem, inputs) in MODELS.items():
        plain, int8 = (
            Path(hf_hub_download(repository, f"onnx/{stem}{x}.onnx")) for x in ("", "_quantized")
        )
        yield f"{name}, int8", int8, plain, inputs()
        yield f"{name}, int4", _in_four_bits(plain, written), plain, inputs()
    for name in _CONVOLUTIONAL:
        write_onnx(case := load(name), plain := folder / "plain.onnx")
        image = case[1][0].numpy()
        yield f"{name}, QDQ", _in_qdq_form(plain, written, image), plain, [image]


def _on_onnx_runtime(path: Path, arrays: Sequence[Array], threads: int) -> Call:
    session = open_session(path, threads)
    feeds = {argument.name: x for argument, x in zip(session.get_inputs(), arrays, strict=True)}
    return lambda: session.run(None, feeds)[0]


def _cells(path: Path, arrays: Sequence[Array], expected: Array, threads: int) -> list[str]:
    program = ongrain.compile(path, "cpu", arrays, threads=threads)
    calls: dict[str, Call] = {
        "ongrain": lambda: as_tuple(program(*arrays))[0],
        "onnxruntime": _on_onnx_runtime(path, arrays, threads),
    }
    if HAS_OPENVINO:
        calls["openvino"] = partial(open_request(path, threads), *arrays)
    errors = [norm(call() - expected) / norm(expected) for call in calls.values()]
    rounds = {name: partial(fastest_call, call, 0, _CALLS) for name, call in calls.items()}
    times = [*map(median, take_turns(rounds, _ROUNDS, _REST_SECONDS).values())]
    pairs = (f"{time * 1e3:.1f} ({error:.1%})" for time, error in zip(times, errors, strict=True))
    return [*pairs, f"{min(times[1:]) / times[0]:.2f}"]


def _benchmark(arguments: Sequence[str] | None) -> bool:
    parser = ArgumentParser(prog="python -m ongrain.benchmarks.quantized", description=__doc__)
    parser.add_argument("--threads", type=int, default=available_threads())
    threads, rows = parser.parse_args(arguments).threads, list[list[str]]()
    logging.disable(logging.WARNING)  # The tools tell of each tensor.
    with tempfile.TemporaryDirectory() as folder:
        for name, path, plain, arrays in _files(Path(folder)):
            expected = _on_onnx_runtime(plain, arrays, threads)()
            rows.append([name, *_cells(path, arrays, expected, threads)])
    peers = "onnxruntime", *["openvino"] * HAS_OPENVINO
    print_table(["<ms (RMS error against f32)", "ongrain", *peers, "speedup"], rows)
    return True


if __name__ == "__main__":
    sys.exit(exit_status("benchmarks.quantized", lambda: _benchmark(None)))
