"""All that is measured, each case as ongrain, JAX and PyTorch take it.

Beside the layout suite, there are plain products, convolutions and attention, which a vendor's
library does in one call, and the transposes of the TTC benchmark. Every argument and result is
row-major.
"""

import csv
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from string import Template
from typing import Any

from ongrain.compiler.api import compile
from ongrain.compiler.program import Program
from ongrain.tools.check.case import tensor
from ongrain.tools.check.cases.attention import attention_body
from ongrain.tools.command import UsageError

from .workloads import WORKLOADS, Workload

Function = Callable[..., Any]

PLAIN = "product", "convolution", "attention"
WITH_PRODUCTS = "contraction", *PLAIN
"""The groups whose cases arithmetic limits, and not memory."""


@dataclass(frozen=True)
class Case:
    name: str
    group: str
    source: Path | str
    """StableHLO."""
    in_jax: Callable[[], Function]
    in_torch: Callable[[], Function]
    """Each imports its framework, and gives the function. They can be pickled for a process."""
    precision: str = "exact"

    def compile(self, target: str) -> Program:
        return compile(self.source, target=target, precision=self.precision, cache=False)


def _workload(workload: Workload) -> Case:
    in_jax, in_torch = (partial(_find, each, workload.name) for each in ("suite", "torch_suite"))
    return Case(workload.name, workload.group, workload.path, in_jax, in_torch)


def _find(module: str, name: str) -> Any:
    return getattr(import_module(f".workloads.{module}", __package__), name)


def _one_op(op: str, element: str, *shapes: Sequence[int], result_element: str = "") -> str:
    """A function of %0, %1 and so on. The last shape is the result's."""
    arguments = [tensor(shape, element) for shape in shapes[:-1]]
    result = tensor(shapes[-1], result_element or element)
    return f"""\
func.func @main({", ".join(f"%{n}: {kind}" for n, kind in enumerate(arguments))}) -> {result} {{
  %y = stablehlo.{op} : ({", ".join(arguments)}) -> {result}
  return %y : {result}
}}
"""


def _element_and_precision(kind: str) -> tuple[str, str]:
    return ("f32", "tf32") if kind == "tf32" else (kind, "exact")


def product(kind: str, m: int, n: int, k: int) -> Case:
    """As in a linear layer, both operands run along K."""
    element, precision = _element_and_precision(kind)
    op = "dot_general %0, %1, contracting_dims = [1] x [1]"
    source = _one_op(op, element, (m, k), (n, k), (m, n))
    return Case(f"{kind}_{m}x{n}x{k}", "product", source, _linear, _linear, precision)


def _linear() -> Function:
    return lambda a, b: a @ b.T


def narrow_product(kind: str, m: int, n: int, k: int) -> Case:
    """The same of bytes into i32, or of 8-bit floats into bf16."""
    element, total = ("i8", "i32") if kind == "i8" else ("f8E4M3FN", "bf16")
    op = "dot_general %0, %1, contracting_dims = [1] x [1]"
    source = _one_op(op, element, (m, k), (n, k), (m, n), result_element=total)
    in_jax, in_torch = (partial(each, kind) for each in (_jax_narrow, _torch_narrow))
    return Case(f"{kind}_{m}x{n}x{k}", "product", source, in_jax, in_torch)


def _jax_narrow(kind: str) -> Function:
    from jax.numpy import matmul

    return lambda a, b: matmul(
        a, b.T, preferred_element_type="int32" if kind == "i8" else "bfloat16"
    )


def _torch_narrow(kind: str) -> Function:
    import torch

    def scaled(a: Any, b: Any) -> Any:
        one = torch.ones((), device=a.device)
        return torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16)

    return (lambda a, b: torch._int_mm(a, b.T)) if kind == "i8" else scaled


def attention(heads: int, length: int, width: int, mask: str, backend: str) -> Case:
    """In bf16. `mask` is "causal" or "none", and `backend` PyTorch's "flash" or "cudnn"."""
    shapes = {name: tensor((heads, length, width), "bf16") for name in "qkvy"}
    body = Template(attention_body("bf16", (heads, length, length, width), mask)).substitute(shapes)
    arguments = ", ".join(f"%{name}: {shapes[name]}" for name in "qkv")
    source = (
        f"func.func @main({arguments}) -> {shapes['y']} {{{body}\n  return %y : {shapes['y']} }}"
    )
    name, is_causal = f"attention_{length}x{width}_{mask}_{backend}", mask == "causal"
    peers = partial(_jax_attention, is_causal), partial(_torch_attention, is_causal, backend)
    return Case(name, "attention", source, *peers)


def _jax_attention(is_causal: bool) -> Function:
    from jax.nn import dot_product_attention as attend

    return lambda *x: attend(*(each[:, :, None] for each in x), is_causal=is_causal)[:, :, 0]


def _torch_attention(is_causal: bool, backend: str) -> Function:
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import scaled_dot_product_attention as attend

    chosen = getattr(SDPBackend, f"{backend.upper()}_ATTENTION")

    def function(*inputs: Any) -> Any:
        with sdpa_kernel(chosen):
            return attend(*(each[None] for each in inputs), is_causal=is_causal)[0]

    return function


def convolution(kind: str, image: Sequence[int], filters: int, window: int, stride: int) -> Case:
    """NHWC and OHWI, which cuDNN takes with no copy."""
    (batch, side, channels), padding = image, window // 2
    op = f"""convolution(%0, %1) dim_numbers = [b, 0, 1, f]x[o, 0, 1, i]->[b, 0, 1, f],
    window = {{stride = {[stride] * 2}, pad = {[[padding] * 2] * 2}}}
    {{batch_group_count = 1 : i64, feature_group_count = 1 : i64}}"""
    element, precision = _element_and_precision(kind)
    result = (batch, *[-(-side // stride)] * 2, filters)
    shapes = (batch, side, side, channels), (filters, window, window, channels), result
    name = f"{kind}_conv{window}_{side}x{channels}x{filters}"
    in_jax, in_torch = (partial(each, stride, padding) for each in (_jax_conv, _torch_conv))
    return Case(name, "convolution", _one_op(op, element, *shapes), in_jax, in_torch, precision)


def _jax_conv(stride: int, padding: int) -> Function:
    from jax.lax import conv_general_dilated as convolve

    geometry, numbers = ([stride] * 2, [(padding, padding)] * 2), ("NHWC", "OHWI", "NHWC")
    return lambda x, w: convolve(x, w, *geometry, dimension_numbers=numbers)


def _torch_conv(stride: int, padding: int) -> Function:
    from torch import conv2d

    return lambda x, w: conv2d(
        x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), None, stride, padding
    ).permute(0, 2, 3, 1)


def transpose(name: str, shape: Sequence[int], order: list[int]) -> Case:
    source = _one_op(f"transpose %0, dims = {order}", "f32", shape, [shape[d] for d in order])
    in_jax, in_torch = (partial(_reorder, method, order) for method in ("transpose", "permute"))
    return Case(name, "ttc", source, in_jax, in_torch)


def _reorder(method: str, order: list[int]) -> Function:
    return lambda x: getattr(x, method)(order)


def _ttc() -> Iterator[Case]:
    table = Path(__file__).with_name("workloads") / "ttc57.csv"
    for row in csv.DictReader(table.read_text().splitlines()):
        shape, order = (list(map(int, row[f"rowmajor_{key}"].split())) for key in ("shape", "perm"))
        yield transpose(f"ttc_{row['case']}", shape, order)


CASES = {
    case.name: case
    for case in (
        *map(_workload, WORKLOADS.values()),
        *(product(kind, 4096, 4096, 4096) for kind in ("f16", "bf16", "tf32", "f32")),
        *(narrow_product(kind, 4096, 4096, 4096) for kind in ("i8", "f8")),
        product("bf16", 8192, 8192, 8192),
        product("f16", 1024, 1024, 1024),
        product("f16", 2048, 11008, 4096),
        product("f16", 1000, 1000, 1001),
        product("f16", 16, 4096, 4096),  # int4_product, if its weights were not packed.
        # Layers of ResNet-50.
        *(convolution(kind, (32, 56, 64), 64, 3, 1) for kind in ("f16", "tf32", "f32")),
        convolution("f16", (32, 224, 3), 64, 7, 2),
        convolution("f16", (32, 14, 256), 256, 3, 1),
        convolution("f16", (32, 14, 1024), 256, 1, 1),
        *(
            attention(32, 4096, width, mask, backend)
            for width, mask in ((64, "none"), (128, "none"), (128, "causal"))
            for backend in ("flash", "cudnn")
        ),
        *_ttc(),
    )
}
GROUPS = list(dict.fromkeys(case.group for case in CASES.values()))


def choose(names: Sequence[str]) -> list[Case]:
    """Each name is a case's or a group's."""
    if unknown := [name for name in names if name not in (*CASES, *GROUPS)]:
        known = [*GROUPS, *(case.name for case in CASES.values() if case.group != "ttc")]
        raise UsageError(f"{unknown[0]!r} is none of {', '.join(known)}, ttc_1 to ttc_57")
    return [case for case in CASES.values() if {case.name, case.group} & {*names}]
