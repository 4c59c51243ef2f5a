"""Steps that time a program, once its results are known to be right.

Data is random or index-valued, never zeros, and several times as large as a GPU's L2 cache. All is
timed twice, and both figures are recorded, so that a reader can tell a difference from noise.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...compiler.runtime.driver import DEFAULT_STREAM, open_device
from ...compiler.runtime.pool import available_threads
from ...compiler.timing import Call, time_calls
from ...dialects.targets import SM_90A
from .case import Case, indices
from .cases import products
from .cases.attention import attention as attention_case
from .cases.control import relay
from .cases.movement import negation
from .frameworks import import_torch
from .kernels import measure_kernels
from .running import compiled, placed, verified
from .step import OK, SLOW, Note, Setting, Skipped, Verdict

_LARGE_SCALE = 1 << 11
"""A case of 64 KiB becomes one of 128 MiB."""
_SLOW_SHARE, _LAUNCHES = 0.5, 32
_QUICK_EXTENTS, _CPU_EXTENTS = (16, 48, 32), (1024, 1280, 768)

Extents = tuple[int, int, int]


def call_cost(setting: Setting, note: Note) -> Verdict:
    seconds = _timed_case(negation(1), setting, note)
    return Verdict(OK, f"{seconds * 1e6:,.1f} us for a call that has next to no work")


def launch_cost(setting: Setting, note: Note) -> Verdict:
    """On cuda:sm_90a these launches overlap, so the two targets show what that gains."""
    seconds = _timed_case(relay(_LAUNCHES, 1), setting, note) / _LAUNCHES
    return Verdict(OK, f"{seconds * 1e6:,.1f} us for each of {_LAUNCHES} small kernels in a call")


def bandwidth(make: Callable[[int], Case], setting: Setting, note: Note) -> Verdict:
    """Beside a copy that reads and writes as many bytes in all."""
    case = make(1 if setting.quick else _LARGE_SCALE)
    size = sum(array.nbytes for array in (*case.inputs.values(), *case.expected.values()))
    ours = _timed_case(case, setting, note)
    with _copy(size // 2, setting) as copy:
        theirs = _timed(copy, setting.target, setting)
    note(bytes=size, peer="a copy", peer_seconds=theirs)
    rates = (f"{size / seconds / 1e9:,.1f}" for seconds in (ours, min(theirs)))
    return _judged("{} GB/s; a copy {}".format(*rates), min(theirs) / ours, setting)


def product(kind: str, extents: Extents, setting: Setting, note: Note) -> Verdict:
    """Beside PyTorch's on the same device, or else NumPy's on the host. `extents` are a GPU's."""
    if not setting.is_gpu and kind != "f32":
        raise Skipped("on a CPU, only f32 is timed")
    if kind == "f8E4M3FN" and setting.target != SM_90A.name:
        raise Skipped(f"only {SM_90A.name} multiplies 8-bit floats as they are")
    m, n, k = _QUICK_EXTENTS if setting.quick else extents if setting.is_gpu else _CPU_EXTENTS
    case, operations = products.linear_layer(kind, m, n, k), 2 * m * n * k
    ours = _timed_case(case, setting, note)
    return _beside(ours, operations, _peers_product(kind, case, setting), setting, note)


def convolution(setting: Setting, note: Note) -> Verdict:
    """Beside PyTorch's, which on a GPU is cuDNN's."""
    torch, device = _torch_on_a_gpu(setting)
    images, side, channels = (1, 8, 64) if setting.quick else (32, 28, 256)
    shapes = (side, side, channels), (3, 3, channels, channels)
    case = products.convolution("f16", "b01f", *shapes, 1, images)
    x, w = (torch.from_numpy(array).to(device) for array in case.inputs.values())
    filters = w.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    torch.backends.cudnn.benchmark = True
    peer = (
        "PyTorch",
        partial(torch.conv2d, x.permute(0, 3, 1, 2), filters, padding=1),
        setting.target,
    )
    case = replace(case, expected={"y": case.expected["y"].astype(np.float16)}, ulps=1)
    operations = 2 * images * side**2 * w.numel()
    return _beside(_timed_case(case, setting, note), operations, peer, setting, note)


def attention(mask: str, setting: Setting, note: Note) -> Verdict:
    """Beside the kernel that PyTorch picks. Products that a causal mask rules out do not count."""
    torch, device = _torch_on_a_gpu(setting)
    heads, length, width = (1, 64, 64) if setting.quick else (32, 2048, 128)
    case = attention_case("f16", (heads, length, length, width), mask, 1)
    inputs = (torch.from_numpy(array).to(device)[None] for array in case.inputs.values())
    attend = torch.nn.functional.scaled_dot_product_attention
    peer = "PyTorch", partial(attend, *inputs, is_causal=mask == "causal"), setting.target
    operations = (2 if mask == "causal" else 4) * heads * length**2 * width
    return _beside(_timed_case(case, setting, note), operations, peer, setting, note)


def _torch_on_a_gpu(setting: Setting) -> tuple[Any, str]:
    if not setting.is_gpu:
        raise Skipped("on a CPU, only f32 is timed")
    return import_torch(setting)


def _beside(
    ours: float, operations: int, other: tuple[str, Call, str], setting: Setting, note: Note
) -> Verdict:
    """`other` is as `_peers_product` gives it."""
    peer, call, target = other
    theirs = _timed(call, target, setting)
    note(operations=operations, peer=peer, peer_seconds=theirs)
    rate, their_rate = (f"{operations / seconds / 1e9:,.0f}" for seconds in (ours, min(theirs)))
    summary = f"{rate} Gop/s; {peer} {their_rate}"
    if target != setting.target:
        return Verdict(OK, f"{summary}, in f32 on the host")
    return _judged(summary, min(theirs) / ours, setting)


def _timed_case(case: Case, setting: Setting, note: Note) -> float:
    program = compiled(case, setting, note)
    call, _ = verified(program, case, setting, note)
    note(call_seconds=(seconds := _timed(call, setting.target, setting)))
    note(kernels=measure_kernels(program, case, alone=not setting.quick))
    return min(seconds)


def _timed(call: Call, target: str, setting: Setting) -> list[float]:
    """Not in turn with the peer: on a CPU, each one's idle threads would slow the other."""
    return [time_calls([call], target)[0] for _ in range(1 if setting.quick else 2)]


def _judged(summary: str, share: float, setting: Setting) -> Verdict:
    """Small cases time the cost of a call more than their kernels, so they are not held to it."""
    if setting.quick:
        return Verdict(OK, f"{summary}: too small to judge")
    return Verdict(SLOW if share < _SLOW_SHARE else OK, f"{summary}: {share:.0%}")


@contextmanager
def _copy(size: int, setting: Setting) -> Iterator[Call]:
    source, target = placed([indices([size], "i8")] * 2, setting)
    if setting.is_gpu:
        with open_device() as device:
            yield partial(device.copy, target.pointer, source.pointer, size, DEFAULT_STREAM)
        return
    parts = [np.array_split(array, available_threads()) for array in (target, source)]
    with ThreadPoolExecutor(available_threads()) as pool:
        yield lambda: list(pool.map(np.copyto, *parts))


def _peers_product(kind: str, case: Case, setting: Setting) -> tuple[str, Call, str]:
    """Whose it is, a call of it, and the target that it runs on."""
    a, b = (array.astype(np.float32) for array in case.inputs.values())
    with suppress(Skipped):
        torch, device = import_torch(setting)
        torch.set_float32_matmul_precision("high" if kind == "tf32" else "highest")
        dtype = getattr(torch, case.inputs["a"].dtype.name)
        left, right = (torch.from_numpy(array).to(device, dtype) for array in (a, b))
        if kind == "f8E4M3FN":
            one = torch.ones((), device=device)
            scaled = partial(torch._scaled_mm, left, right.T, one, one, out_dtype=torch.bfloat16)
            return "PyTorch", scaled, setting.target
        multiply = partial(torch._int_mm if kind == "i8" else torch.mm, left, right.T)
        return "PyTorch", partial(multiply, out=multiply()), setting.target
    return "NumPy", partial(np.matmul, a, b.T, out=a @ b.T), "cpu"
