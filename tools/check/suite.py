"""The steps, from those that need least to those that need all."""

from collections.abc import Callable
from functools import partial
from typing import Any

from . import calls, frameworks, machine, speed
from .case import Case
from .cases import attention, control, indexed, movement, numerics, products, reductions
from .running import check_case
from .step import Note, Setting, Skipped, Step, Verdict

_WITH_IMPORTS = 1 / 3
"""A framework may take a minute to load from a cold disk."""
_HOPPERS, _KINDS = ("tf32", "i8", "ui8", "f8"), {"f8": "f8E4M3FN"}
"""The types that `wgmma` takes only along K."""


def _case(name: str, make: Callable[..., Case], *arguments: Any) -> Step:
    return Step(name, partial(check_case, partial(make, *arguments)))


def _product(name: str, kind: str, equation: str = "mk,kn->mn", **extents: int) -> Step:
    usual = {"m": 40, "n": 136, "k": 208}
    return _case(f"product/{name}", products.product, kind, equation, usual | extents)


def _rounding(left: str, setting: Setting, note: Note) -> Verdict:
    if not setting.is_gpu:
        raise Skipped("a CPU rounds nothing to tf32")
    return check_case(partial(products.rounding_to_tf32, left), setting, note)


def _convolution(name: str, *arguments: Any) -> Step:
    return _case(f"convolution/{name}", products.convolution, *arguments)


def _bandwidth(name: str, make: Callable[..., Case], *arguments: Any) -> Step:
    return Step(f"bandwidth/{name}", partial(speed.bandwidth, partial(make, *arguments)))


def _throughput(name: str, kind: str, extents: speed.Extents = (4096, 5120, 3072)) -> Step:
    return Step(f"throughput/{name}", partial(speed.product, kind, extents), _WITH_IMPORTS)


VERSIONS = Step("machine/versions", machine.versions)
DEVICE = Step("machine/device", machine.device, _WITH_IMPORTS)

STEPS = [
    _case("launch/one", movement.negation),
    _case("elementwise/f32", movement.broadcasts),
    _case("elementwise/i32", movement.integer_arithmetic, "i32"),
    _case("elementwise/i64", movement.integer_arithmetic, "i64"),
    _case("transpose/8-bit", movement.transpose, "i8", (80, 272), (1, 0)),
    _case("transpose/16-bit", movement.transpose, "i16", (72, 200), (1, 0)),
    _case("transpose/32-bit", movement.transpose, "i32", (68, 164), (1, 0)),
    _case("transpose/64-bit", movement.transpose, "i64", (50, 98), (1, 0)),
    _case("transpose/ragged", movement.transpose, "i16", (3, 37, 5, 29), (0, 3, 2, 1)),
    _case("transpose/pixels", movement.transpose, "ui8", (1, 3, 4004), (0, 2, 1)),
    _case("transpose/fused", movement.transposed_sum, (67, 131)),
    _case("concat/transposed", movement.concat, 70, (37, 90)),
    _case("concat/pad", movement.padded_slice),
    _case("reduction/rows", reductions.sums, "f32", (37, 301), 1),
    _case("reduction/columns", reductions.sums, "f32", (75, 130), 0),
    _case("reduction/split", reductions.sums, "f32", (40_001, 3), 0),
    _case("reduction/bf16", reductions.sums, "bf16", (11, 1000), 1),
    _case("reduction/argmax", reductions.argmax),
    _case("reduction/pooling", reductions.pooling),
    _case("softmax/short", reductions.softmax, (31, 197)),
    _case("softmax/long", reductions.softmax, (1, 50_257)),
    _case("softmax/masked", reductions.masked_softmax),
    *(_product(kind, kind) for kind in ("f16", "bf16", "i8", "ui8", "tf32", "f32", "f64")),
    _product("transposed", "f16", "km,nk->mn"),
    _product("ragged", "bf16", "bmk,bkn->bmn", b=3, m=19, n=45, k=77),
    _product("deep", "f16", "mk,nk->mn", m=8, n=24, k=4104),
    _product("wide", "bf16", m=72, n=264, k=328),
    _product("wide-transposed", "f16", "bkm,bnk->bmn", b=2, m=72, n=88, k=328),
    _product("wide-odd", "f16", m=77, n=130, k=333),
    *(_product(f"wide-{x}", _KINDS.get(x, x), "mk,nk->mn", m=72, n=88, k=400) for x in _HOPPERS),
    *(_product(f"turned-{x}", _KINDS.get(x, x), "km,kn->mn", m=80, n=96, k=400) for x in _HOPPERS),
    _product("many-tiles", "bf16", m=136, n=1032, k=72),
    Step("product/rounding", partial(_rounding, "mk")),
    Step("product/rounding-turned", partial(_rounding, "km")),
    _product("vector", "f32", "mk,k->m"),
    _convolution("f16", "f16", "b01f", (9, 14, 16), (3, 3, 16, 40), 1),
    _convolution("wide", "bf16", "b01f", (9, 14, 64), (3, 3, 64, 72), 1),
    _convolution("wide-strided", "f16", "b01f", (17, 18, 64), (3, 2, 64, 64), 2),
    _convolution("f32", "f32", "bf01", (17, 22, 3), (3, 3, 3, 20), 2),
    _convolution("depthwise", "f32", "b01f", (9, 14, 24), (3, 3, 1, 24), 1),
    _case("attention/causal", attention.attention, "f16", (1, 130, 200, 64), "causal"),
    _case("attention/masked", attention.attention, "bf16", (1, 130, 136, 80), "given"),
    _case("attention/decoding", attention.attention, "f16", (1, 1, 700, 64), "none"),
    _case("indexed/gather", indexed.gather),
    _case("indexed/scatter", indexed.scatter, False),
    _case("indexed/scatter-add", indexed.scatter, True),
    _case("indexed/in-place", indexed.update_in_place),
    _case("sort/short", indexed.sort, (5, 41)),
    _case("sort/long", indexed.sort, (2, 301)),
    _case("sort/top-k", indexed.top_k),
    _case("scan/sum", indexed.running_sum),
    _case("control/counted", control.loop, True),
    _case("control/while", control.loop, False),
    _case("control/branch", control.branch),
    Step("control/failed-check", calls.failed_check),
    _case("narrow/16-bit", numerics.casts, ("f16", "bf16")),
    _case("narrow/8-bit", numerics.casts, ("f8E4M3FN", "f8E5M2")),
    _case("narrow/4-bit", numerics.four_bits),
    _case("division/f32", numerics.division, "f32"),
    _case("division/f64", numerics.division, "f64"),
    _case("division/quantize", numerics.quantization),
    _case("functions/f32", numerics.functions, "f32"),
    _case("functions/f64", numerics.functions, "f64"),
    _case("calls/strides", movement.other_strides),
    Step("calls/streams", calls.streams),
    Step("calls/graph", calls.graph),
    _case("calls/overlap", control.relay, 8),
    Step("calls/sizes", calls.sizes),
    Step("calls/threads", calls.threads),
    Step("torch/tensors", frameworks.torch_tensors, _WITH_IMPORTS),
    Step("torch/streams", frameworks.torch_streams, _WITH_IMPORTS),
    Step("torch/capture", frameworks.torch_capture, _WITH_IMPORTS),
    Step("torch/inference", frameworks.torch_inference, _WITH_IMPORTS),
    Step("torch/attention", frameworks.torch_attention, _WITH_IMPORTS),
    Step("torch/training", frameworks.torch_training, _WITH_IMPORTS),
    Step("jax/jit", frameworks.jax_arrays, _WITH_IMPORTS),
    Step("latency/call", speed.call_cost),
    Step("latency/launch", speed.launch_cost),
    _bandwidth("transpose-8", movement.transpose, "i8", (8, 8192), (1, 0)),
    _bandwidth("transpose-16", movement.transpose, "i16", (4, 8448), (1, 0)),
    _bandwidth("transpose-add", movement.transposed_sum, (4, 4224)),
    _bandwidth("concat", movement.concat, 64, (96, 160)),
    _bandwidth("row-sums", reductions.sums, "f32", (8, 4096), 1),
    _bandwidth("column-sums", reductions.sums, "f32", (8, 4096), 0),
    _bandwidth("softmax", reductions.softmax, (16, 1024)),
    *(_throughput(kind, kind) for kind in ("f32", "tf32", "f16", "bf16", "i8")),
    _throughput("f8", _KINDS["f8"]),
    _throughput("decode", "bf16", (16, 16384, 4096)),
    Step("throughput/convolution", speed.convolution, _WITH_IMPORTS),
    Step("throughput/attention", partial(speed.attention, "none"), _WITH_IMPORTS),
    Step("throughput/causal", partial(speed.attention, "causal"), _WITH_IMPORTS),
]
