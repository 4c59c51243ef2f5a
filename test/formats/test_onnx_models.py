"""Whole ONNX models, against ONNX Runtime."""

import numpy as np
import pytest

import ongrain
from ongrain.benchmarks import speech
from ongrain.benchmarks.onnx_models import NETWORKS, minilm_inputs, minilm_path, with_random_weights

from ..end_to_end.text import normal
from .test_onnx import backend, on_onnx_runtime, onnx


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, 1e-3, 1e-4 * abs(expected).max(), strict=True)


def assert_few_launches_only_move_data(program):
    moving = [kernel.name for kernel in program.report.kernels if kernel.moves_only]
    assert len(moving) <= 0.02 * len(program.kernels), moving


@pytest.mark.slow
def test_squeezenet_on_the_cpu():
    proto, image = with_random_weights("squeezenet"), normal(1, 3, 224, 224)
    assert_close(ongrain.compile(proto, target="cpu")(image), *on_onnx_runtime(proto, [image]))


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_networks_in_the_simulator(name):
    proto, image = with_random_weights(name), normal(1, 3, 224, 224)
    [expected], [other] = (on_onnx_runtime(proto, [x]) for x in (image, image[:, ::-1].copy()))
    assert abs(expected - other).max() > 1e-3 * abs(expected).max(), "the weights hide the input"
    program = ongrain.compile(proto, target="cuda")
    assert_few_launches_only_move_data(program)
    assert_close(*program.simulate(image).outputs, expected)


@pytest.mark.slow
def test_minilm():
    pytest.importorskip("huggingface_hub", reason="the model is downloaded from Hugging Face")
    path, arrays = minilm_path(), minilm_inputs(batch=2, length=23)
    result = ongrain.compile(path, target="cpu", example_inputs=arrays)(*arrays)
    assert_close(result, *on_onnx_runtime(onnx.load(path), arrays))
    assert_few_launches_only_move_data(ongrain.compile(path, "cuda", example_inputs=arrays))


@pytest.mark.slow
def test_minilm_serves_every_size_from_one_compile():
    pytest.importorskip("huggingface_hub", reason="the model is downloaded from Hugging Face")
    program, proto = ongrain.compile(minilm_path(), target="cpu"), onnx.load(minilm_path())
    for batch, length in (1, 2), (3, 37), (8, 17), (1, 512):
        arrays = minilm_inputs(batch, length)
        assert_close(program(*arrays), *on_onnx_runtime(proto, arrays))
    with pytest.raises(ongrain.RunError, match="sequence_length is at most 512"):
        program(*minilm_inputs(1, 513))


@pytest.mark.slow
def test_the_merged_decoder_of_whisper_at_any_past():
    hub = pytest.importorskip("huggingface_hub", reason="the model is downloaded from Hugging Face")
    path = hub.hf_hub_download("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx")
    flag, proto = np.array([True]), onnx.load(path)
    program = ongrain.compile(path, target="cpu", constants={"use_cache_branch": flag})
    for batch, past, frames in (1, 0, 50), (3, 17, 9):
        caches = [normal(batch, 6, n, 64) for n in (past, past, frames, frames)] * 4
        arrays = [np.arange(batch)[:, None] + 50, normal(batch, frames, 384), *caches]
        assert_close(program(*arrays)[0], on_onnx_runtime(proto, [*arrays, flag])[0])


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"opt_level": 2, "only_onnxruntime": True}], ids=str)
def test_minilm_after_the_optimizer_of_onnx_runtime(options):
    pytest.importorskip("huggingface_hub", reason="the model is downloaded from Hugging Face")
    from onnxruntime.transformers.optimizer import optimize_model

    path, arrays = minilm_path(), minilm_inputs(batch=2, length=23)
    proto = optimize_model(str(path), "bert", num_heads=12, hidden_size=384, **options).model
    assert any(node.domain == "com.microsoft" for node in proto.graph.node)
    fused, plain = (ongrain.compile(x, target="cpu", example_inputs=arrays) for x in (proto, path))
    assert_close(fused(*arrays), *on_onnx_runtime(proto, arrays))
    assert len(fused.kernels) <= len(plain.kernels) + 2
    assert_close(ongrain.compile(proto, target="cpu")(*arrays), fused(*arrays))


@pytest.mark.slow
def test_piper_speaks_sentences_of_any_length():
    pytest.importorskip("huggingface_hub", reason="the model is downloaded from Hugging Face")
    path, inputs_for = speech.MODELS["piper"]
    program, proto = ongrain.compile(path(), target="cpu"), onnx.load(path())
    for inputs in map(inputs_for, ("a", *speech.SENTENCES)):
        [expected] = on_onnx_runtime(proto, list(inputs.values()))
        np.testing.assert_allclose(program(**inputs), expected, atol=1e-3, strict=True)
    inputs["scales"] = np.float32([0.667, 1, 0.8])
    first, again, other = (program(**inputs, seed=seed).tobytes() for seed in (1, 1, None))
    assert first == again != other


@pytest.mark.slow
def test_kokoro_speaks_sentences_of_any_length():
    """Its vocoder reads the phases of rounding errors, so each side of those is compared apart."""
    pytest.importorskip("huggingface_hub", reason="the model is downloaded from Hugging Face")
    path, inputs_for = speech.MODELS["kokoro"]
    proto, source = onnx.load(path()), "/decoder/decoder/generator/Concat_3_output_0"
    proto.graph.output.add(name=source)
    whole, vocoder = ongrain.compile(proto, target="cpu"), None
    for inputs in map(inputs_for, speech.SENTENCES[:2]):
        wave, spectrum = whole(**inputs)
        its_wave, its_spectrum = on_onnx_runtime(proto, list(inputs.values()))
        np.testing.assert_allclose(spectrum[:, :11], its_spectrum[:, :11], atol=0.03, strict=True)
        assert speech.spectral_distance(wave, its_wave) < 0.45  # It is about 0.3 from itself.
        vocoder = vocoder or backend.part_of(proto, {source: spectrum}, ["waveform"], {source: [2]})
        [expected] = on_onnx_runtime(vocoder, [*inputs.values(), spectrum])
        np.testing.assert_allclose(wave, expected, atol=2e-3, strict=True)
