"""The PyTorch models that the tests and benchmarks use, in f32. Most have their real weights."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from .onnx_models import minilm_inputs

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAST, CACHE_LENGTH = 64, 128
"""A decode step follows this many tokens, in a cache of this size."""

Case = tuple[torch.nn.Module, list[torch.Tensor]]


class Output(torch.nn.Module):  # type: ignore[misc]
    """A model as a function from tensors to one tensor."""

    def __init__(self, model: Any, *names: str, **settings: Any) -> None:
        super().__init__()
        self.model, self.names, self.settings = model, names, settings

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)), **self.settings)[0]


class Decode(torch.nn.Module):  # type: ignore[misc]
    """One token's logits. Its keys and values go to the given row of a static cache."""

    def __init__(self, model: Any, past: torch.Tensor) -> None:
        super().__init__()
        self.model, self.cache = model, transformers.StaticCache(model.config, CACHE_LENGTH)
        with torch.no_grad():
            model(past, None, None, self.cache)
        for number, layer in enumerate(self.cache.layers):
            self.register_buffer(f"keys{number}", layer.keys)
            self.register_buffer(f"values{number}", layer.values)

    def forward(self, token: torch.Tensor, position: torch.Tensor) -> Any:
        cache = transformers.StaticCache(self.model.config, CACHE_LENGTH)
        for number, layer in enumerate(cache.layers):
            vars(layer).update(vars(self.cache.layers[number]), cumulative_length=position.clone())
            layer.keys, layer.values = (getattr(self, f"{n}{number}") for n in ("keys", "values"))
        return self.model(token, None, None, cache).logits


class _DecodeWithPast(torch.nn.Module):  # type: ignore[misc]
    """The same step as ONNX models have it: each layer's past comes in, and goes out longer."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, token: torch.Tensor, *past: torch.Tensor) -> Any:
        cache = transformers.DynamicCache(config=self.model.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        logits = self.model(token, None, None, cache).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))


def without_state(module: torch.nn.Module, inputs: list[torch.Tensor]) -> Case:
    """The same work in a form that ONNX can hold."""
    if not isinstance(module, Decode):
        return module, inputs
    past = [each[:, :, :PAST].clone() for each in module.buffers(recurse=False)]
    return _DecodeWithPast(module.model).eval(), [inputs[0], *past]


def write_onnx(case: Case, path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(case[0], tuple(case[1]), path, dynamo=False)


def _load(kind: str, name: str) -> Any:
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)


def _tokens(count: int) -> torch.Tensor:
    return torch.randint(1000, 30000, (1, count), generator=torch.Generator().manual_seed(count))


def _prompt() -> Case:
    model = _load("AutoModelForCausalLM", SMOLLM2)
    module = Output(model, "input_ids", "attention_mask", use_cache=False, logits_to_keep=1)
    return module, [tokens := _tokens(PAST), torch.ones_like(tokens)]


def _decode() -> Case:
    model = _load("AutoModelForCausalLM", SMOLLM2)
    return Decode(model, _tokens(PAST)), [_tokens(1), torch.tensor(PAST)]


def _classifier(name: str) -> Case:
    image = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    return Output(_load("AutoModelForImageClassification", name), "pixel_values"), [image]


def _minilm() -> Case:
    model = _load("AutoModel", "sentence-transformers/all-MiniLM-L6-v2")
    inputs = [torch.from_numpy(array) for array in minilm_inputs(1, 128)]
    return Output(model, "input_ids", "attention_mask", "token_type_ids"), inputs


def _distilbert() -> Case:
    model = _load("AutoModel", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    return Output(model, "input_ids"), [_tokens(128)]


def _whisper_encoder() -> Case:
    spectrogram = torch.rand(1, 80, 3000, generator=torch.Generator().manual_seed(0)) * 2 - 1
    return Output(_load("AutoModel", "openai/whisper-tiny").encoder, "input_features"), [
        spectrogram
    ]


def with_random_vectors(module: torch.nn.Module) -> torch.nn.Module:
    """Fresh biases and norms are zeros and ones, which would fold away."""
    for weight in *module.parameters(), *module.buffers():
        if weight.is_floating_point() and weight.ndim == 1:
            weight.data += torch.rand_like(weight) / 10
    return module


def untrained_classifier(family: str) -> Case:
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")()
    model = getattr(transformers, f"{family}ForImageClassification")(config)
    return with_random_vectors(Output(model, "pixel_values")), [torch.randn(1, 3, 224, 224)]


class UNet(torch.nn.Module):  # type: ignore[misc]
    """Ronneberger, Fischer and Brox's, with padding and batch norms, from this level down."""

    def __init__(self, inputs: int, width: int, levels: int) -> None:
        super().__init__()
        self.down, self.inner = self._convolutions(inputs, width), None
        if levels > 1:
            below = torch.nn.MaxPool2d(2), UNet(width, 2 * width, levels - 1)
            self.inner = torch.nn.Sequential(
                *below, torch.nn.ConvTranspose2d(2 * width, width, 2, 2)
            )
            self.up = self._convolutions(2 * width, width)

    @staticmethod
    def _convolutions(inputs: int, width: int) -> torch.nn.Module:
        layers: list[torch.nn.Module] = []
        for channels in inputs, width:
            layers += torch.nn.Conv2d(channels, width, 3, padding=1), torch.nn.BatchNorm2d(width)
            layers.append(torch.nn.ReLU())
        return torch.nn.Sequential(*layers)

    def forward(self, x: torch.Tensor) -> Any:
        x = self.down(x)
        return self.up(torch.cat([x, self.inner(x)], 1)) if self.inner else x


def _unet() -> Case:
    torch.manual_seed(0)
    model = torch.nn.Sequential(UNet(3, 32, 5), torch.nn.Conv2d(32, 1, 1))
    return with_random_vectors(model), [torch.randn(1, 3, 160, 160)]


MODELS: dict[str, Callable[[], Case]] = {
    "smollm2-prompt": _prompt,
    "smollm2-decode": _decode,
    "swin-t": lambda: _classifier("microsoft/swin-tiny-patch4-window7-224"),
    "resnet-50": lambda: _classifier("microsoft/resnet-50"),
    "minilm": _minilm,
    "distilbert": _distilbert,
    "vit-b": lambda: _classifier("google/vit-base-patch16-224"),
    "whisper-encoder": _whisper_encoder,
    "mobilenet-v2": lambda: untrained_classifier("MobileNetV2"),
    "convnext-t": lambda: untrained_classifier("ConvNext"),
    "u-net": _unet,
}


def load(name: str) -> Case:
    module, inputs = MODELS[name]()
    return module.eval(), inputs
