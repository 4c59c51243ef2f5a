"""The ONNX models that the tests and benchmarks use.

    python -m ongrain.benchmarks.onnx_models FOLDER

writes the four convolutional networks there, for `ongrain explain --concats`.
"""

import sys
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

NETWORKS = ("squeezenet", "densenet121", "inception_v2", "shufflenet")


def with_random_weights(name: str) -> Any:
    """A network of the onnx package. Its own weights are all equal, which would hide faults."""
    import onnx

    folder = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
    model = onnx.load(folder / f"light_{name}.onnx")
    graph, generator = model.graph, np.random.default_rng(0)
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    fills = [node for node in graph.node if node.op_type == "ConstantOfShape"]
    for fill in fills:
        stored[fill.output[0]] = np.empty(stored[fill.input[0]], np.float32)
        graph.node.remove(fill)
    used = {name for node in graph.node for name in node.input}
    variances = {node.input[4] for node in graph.node if node.op_type == "BatchNormalization"}
    factors = {
        node.input[1] for node in graph.node if node.op_type in ("BatchNormalization", "Mul")
    }
    factors |= {node.input[0] for node in graph.node if node.output[0] in factors}
    del graph.initializer[:]
    for key, array in stored.items():
        if array.dtype == np.float32:
            array = _random(array.shape, key in variances | factors, generator)
        if key in used:
            graph.initializer.append(onnx.numpy_helper.from_array(array, key))
    for weight in [each for each in graph.input if each.name in stored]:
        graph.input.remove(weight)
    model.ir_version = max(model.ir_version, 4)  # Before that, weights had to be inputs too.
    return model


def _random(shape: tuple[int, ...], is_factor: bool, generator: np.random.Generator) -> Any:
    """Sized so that activations neither vanish nor grow."""
    if is_factor:
        return generator.uniform(0.7, 1.2, shape).astype(np.float32)
    deviation = (1.5 / prod(shape[1:])) ** 0.5 if prod(shape[1:]) > 1 else 0.1
    return generator.standard_normal(shape, np.float32) * deviation


def minilm_path() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def minilm_inputs(batch: int, length: int) -> list[Any]:
    """Tokens, a mask in which each sentence is shorter than the last, and token types."""
    tokens = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    mask = np.arange(length) < length - np.arange(batch)[:, None] * (length // (2 * batch))
    return [tokens, mask.astype(np.int64), np.zeros_like(tokens)]


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for network in NETWORKS:
        Path(sys.argv[1], f"{network}.onnx").write_bytes(
            with_random_weights(network).SerializeToString()
        )
