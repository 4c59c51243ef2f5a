"""Steps with PyTorch and JAX, where they are installed and can use the device."""

import gc
import importlib
import importlib.util
from typing import Any

import numpy as np

from ...compiler.jit import jit
from ..arrays import Array
from .case import normal
from .cases.control import chain
from .comparison import compare
from .running import compiled
from .step import OK, Failure, Note, Setting, Skipped, Verdict

_F32_SLACK, _BF16_SLACK = 1e-4, 3e-2
"""Of the largest result. The first is more than f32's roundings come to, and less than tf32's."""
_BUSY_CYCLES = 50_000_000


def import_torch(setting: Setting) -> tuple[Any, str]:
    """PyTorch, and its name for the device."""
    torch = _import("torch")
    if setting.is_gpu and not torch.cuda.is_available():
        raise Skipped(f"torch {torch.__version__} cannot use the GPU")
    return torch, "cuda:0" if setting.is_gpu else "cpu"


def _import(name: str) -> Any:
    """One that is installed and does not load is a failure."""
    if importlib.util.find_spec(name) is None:
        raise Skipped(f"{name} is not installed")
    return importlib.import_module(name)


def torch_tensors(setting: Setting, note: Note) -> Verdict:
    torch, device = import_torch(setting)
    case = chain(0, setting.scale)
    program, x = compiled(case, setting, note), torch.from_numpy(case.inputs["x"]).to(device)
    misaligned = torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)
    for argument in x, x.T.contiguous().T, misaligned:
        y = program(argument)
        if not isinstance(y, torch.Tensor) or y.device != x.device:
            raise Failure(f"a tensor on {device} gave a {type(y).__name__}, or one elsewhere")
        compare({"y": _numpy(y)}, case.expected, note)
    return Verdict(OK, "dense, transposed and misaligned")


def torch_streams(setting: Setting, note: Note) -> Verdict:
    """Each argument is written late, on the stream of its call. The calls share an arena."""
    if not setting.is_gpu:
        raise Skipped("a CPU has no streams")
    torch, device = import_torch(setting)
    cases = [chain(shift, setting.scale) for shift in range(4)]
    program = compiled(cases[0], setting, note)
    inputs = [torch.from_numpy(~case.inputs["x"]).to(device) for case in cases]
    program(~inputs[0])
    torch.cuda.synchronize()
    results = []
    for inverse in inputs:
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(_BUSY_CYCLES)
            results.append(program(~inverse).clone())
    torch.cuda.synchronize()
    for case, y in zip(cases, results, strict=True):
        compare({"y": _numpy(y)}, case.expected, note)
    return Verdict(OK, f"calls on {len(cases)} streams at once")


def torch_capture(setting: Setting, note: Note) -> Verdict:
    """A call within the user's own CUDA graph, which must keep the program's memory alive."""
    if not setting.is_gpu:
        raise Skipped("a CPU has no graphs")
    torch, device = import_torch(setting)
    first, *others = (chain(shift, setting.scale) for shift in range(3))
    program, x = compiled(first, setting, note), torch.from_numpy(first.inputs["x"]).to(device)
    program(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = program(x)
    del program
    gc.collect()
    for case in others:
        x.copy_(torch.from_numpy(case.inputs["x"]))
        graph.replay()
        compare({"y": _numpy(y)}, case.expected, note)
    return Verdict(OK, "a call in torch.cuda.graph, replayed on new values")


def torch_inference(setting: Setting, note: Note) -> Verdict:
    """On a GPU, PyTorch traces attention and convolution to other ops than on a CPU."""
    torch, device = import_torch(setting)
    functional = torch.nn.functional

    def attend(image: Any, filters: Any) -> Any:
        features = functional.gelu(functional.conv2d(image, filters / 5, padding=1))
        tokens = functional.layer_norm(features.flatten(2).transpose(1, 2), [32])
        heads = tokens.unflatten(2, (2, 16)).transpose(1, 2)
        return functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)

    inputs = [torch.from_numpy(each) for each in (normal((2, 3, 5, 8)), normal((32, 3, 3, 3)))]
    with torch.no_grad():
        y = _torch_compile(torch, attend, setting)(*(each.to(device) for each in inputs))
        wanted = attend(*(each.double() for each in inputs))
    _compare_closely({"y": _numpy(y)}, {"y": _numpy(wanted)}, note)
    return Verdict(OK, "a convolution, a norm and attention")


def torch_attention(setting: Setting, note: Note) -> Verdict:
    """In 16 bits, a GPU has still other ops for it. There are fewer queries than keys."""
    torch, device = import_torch(setting)

    def attend(*inputs: Any) -> Any:
        return torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)

    arrays = (normal((2, 3, length, 64), seed=n) for n, length in enumerate((24, 40, 40)))
    inputs = [torch.from_numpy(array).bfloat16() for array in arrays]
    y = _torch_compile(torch, attend, setting)(*(each.to(device) for each in inputs))
    wanted = attend(*(each.double() for each in inputs))
    _compare_closely({"y": _numpy(y.float())}, {"y": _numpy(wanted)}, note, _BF16_SLACK)
    return Verdict(OK, "causal, in bf16")


def torch_training(setting: Setting, note: Note) -> Verdict:
    torch, device = import_torch(setting)

    def loss(x: Any, w: Any) -> Any:
        return (x @ w).tanh().log_softmax(1)[:, 0].sum()

    def gradients(function: Any, *inputs: Any) -> dict[str, Array]:
        leaves = [each.detach().requires_grad_() for each in inputs]
        function(*leaves).backward()
        return {name: _numpy(leaf.grad) for name, leaf in zip(("dx", "dw"), leaves, strict=True)}

    x, w = torch.from_numpy(normal((19, 24))), torch.from_numpy(normal((24, 10), seed=1) / 5)
    found = gradients(_torch_compile(torch, loss, setting), x.to(device), w.to(device))
    _compare_closely(found, gradients(loss, x.double(), w.double()), note)
    return Verdict(OK, "the gradients of a layer")


def _torch_compile(torch: Any, function: Any, setting: Setting) -> Any:
    """PyTorch finds the back end by name only if ongrain was installed, and not just imported."""
    from ...compiler.frontends.pytorch import backend

    options = {"fallback": False, "target": setting.target}
    return torch.compile(function, backend=backend, fullgraph=True, options=options)


def _numpy(tensor: Any) -> Array:
    array: Array = tensor.cpu().numpy()
    return array


def jax_arrays(setting: Setting, note: Note) -> Verdict:
    jax = _import("jax")
    try:
        device = jax.devices("cuda" if setting.is_gpu else "cpu")[0]
    except RuntimeError:
        raise Skipped(f"jax {jax.__version__} cannot use the device") from None
    x, w = normal((19, 24)), normal((24, 10), seed=1) / 5
    layer = jit(lambda x, w: jax.numpy.tanh(x @ w).T, target=setting.target)
    y = layer(jax.device_put(x, device), jax.device_put(w, device))
    if not isinstance(y, jax.Array) or y.devices() != {device}:
        raise Failure(f"arrays on {device} gave a {type(y).__name__}, or an array elsewhere")
    _compare_closely({"y": np.asarray(y + y) / 2}, {"y": np.tanh(x.astype(float) @ w).T}, note)
    return Verdict(OK, "ongrain.jit of a layer, and JAX's work on its result")


def _compare_closely(
    found: dict[str, Array], in_f64: dict[str, Array], note: Note, share: float = _F32_SLACK
) -> None:
    for name, wanted in in_f64.items():
        slack = share * float(np.abs(wanted).max())
        compare(found, {name: wanted.astype(np.float32)}, note, slack=slack)
