"""OpenVINO on the CPU, given an ONNX file."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

HAS_OPENVINO = find_spec("openvino") is not None


def open_request(path: Path, threads: int) -> Callable[..., Any]:
    """From arrays to the first result. Unasked, it would compute in bf16 where it can."""
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    model = import_module("openvino").Core().compile_model(path, "CPU", settings)
    request = model.create_infer_request()
    return lambda *arrays: request.infer(arrays, share_outputs=True)[0]
