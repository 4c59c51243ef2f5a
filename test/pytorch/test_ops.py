"""Ops against eager mode, on the values where compilers go wrong. A table is one graph."""

from functools import partial
from math import inf, nan

import pytest

import ongrain

torch = pytest.importorskip("torch")

from .tables import check, named, numbered  # noqa: E402

F = torch.nn.functional

EDGES = [nan, inf, -inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 0.1, 100.0, -1e-3]


def slow(dtype):
    return pytest.param(dtype, marks=pytest.mark.slow)


FUNCTIONS = named(
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor frac isfinite"
    " isinf isnan log log10 log1p log2 logical_not logit neg reciprocal round rsqrt"
    " sigmoid sign signbit sin sinh sqrt square tan tanh trunc"
) | named("elu gelu hardsigmoid hardswish leaky_relu logsigmoid mish relu relu6 silu softplus", F)
FUNCTIONS["tanh gelu"] = lambda x: F.gelu(x, approximate="tanh")
UNARY = FUNCTIONS | {
    "nan_to_num": torch.nan_to_num,
    "one over": lambda x: 1 / x,
    "clamp": lambda x: x.clamp(0, 1),
    "powers": lambda x: [x**n for n in (0, 2, 3, -1, -2, 1.7)],
    "power of two": lambda x: 2**x,
    "large factor": lambda x: x * 1e5 / 1e5,
    "equal to a number": lambda x: [x == 0.1, x <= 0.1, x > 0.1],
    "to bool": lambda x: x.bool(),
}


@pytest.mark.parametrize("dtype", [torch.float32, slow(torch.half)], ids=str)
def test_unary_ops_on_edge_values(dtype):
    """In f32, eager's gelu of infinity is NaN or not by the processor. In f64 it has one kernel."""

    def in_float64(function, x):
        result = function(x.double())
        return result.to(dtype) if result.is_floating_point() else result

    references = {name: partial(in_float64, function) for name, function in FUNCTIONS.items()}
    check(UNARY, torch.tensor(EDGES, dtype=dtype), references=references)


def test_binary_ops_on_edge_values():
    table = named(
        "add sub mul div maximum minimum fmax fmin fmod remainder atan2 pow copysign logaddexp"
        " eq ne lt le gt ge logical_and logical_xor xlogy floor_divide clamp_min hypot"
    )
    table["roots"] = lambda x, y: [y**0.5, y**-0.5]
    table["alpha"] = lambda x, y: torch.sub(x, y, alpha=3)
    table["where"] = lambda x, y: torch.where(x > y, x, 2.0)
    table["masked_fill"] = lambda x, y: (x + y).masked_fill(y < 0, -inf)
    check(table, torch.tensor(EDGES)[:, None], torch.tensor(EDGES))


@pytest.mark.parametrize("dtype", [torch.uint8, slow(torch.int64)], ids=str)
def test_integers(dtype):
    table = named("add sub mul div maximum fmod remainder floor_divide lt bitwise_xor") | {
        "truncating": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
        "unary": lambda x, y: [x.abs(), -x, ~x, x.sign(), x**2, x >> 2, x << 3, x.relu()],
        "casts": lambda x, y: [x.float(), x.to(torch.int8), x.int(), x.bool(), x * 0.5],
        "powers": lambda x, y: [2 ** x.long(), y ** x.long().abs(), x.round()],
        "whole": lambda x, y: [x.floor(), x.ceil(), x.trunc()],
        "wrapping": lambda x, y: [x + 250, (x.float() - 200).to(torch.uint8)],
        "reductions": lambda x, y: [x.sum(), x.prod(), x.amax(), x.argmin(), x.any(), x.all()],
        "moves": lambda x, y: [y[x.long() % 4], y.unfold(0, 2, 1) + 1, F.pad(y, (1, 2), value=200)],
    }
    values = torch.tensor([1, -1, 7, -7, 127, -128, 200, 2])
    check(table, torch.cat([values, torch.tensor([0])]).to(dtype)[:, None], values.to(dtype))


def test_booleans():
    table = named("add mul maximum eq lt logical_or bitwise_and") | {
        "unary": lambda x, y: [~x, x.sum(), x.float(), x + 1, x.sign(), (x & y).any(1), x.all()],
    }
    check(table, torch.tensor([[True], [False], [True]]), torch.tensor([False, True]))


def test_reductions_on_edge_values():
    rows = [[1, nan, 3, nan], [inf, 2, inf, -inf], [-inf] * 4, [2, 5, 5, 2], [0, -1, 7, 0.5]]
    names = "sum mean prod amax amin argmax argmin max min var std logsumexp softmax log_softmax"
    table = {
        name: lambda x, reduce=reduce: reduce(x, 1)
        for name, reduce in named(f"{names} nansum any all count_nonzero").items()
    } | {
        "whole": lambda x: [x.max(), x.min(), x.argmax(), x[3:].argmin(), x[3:].norm()],
        "pools": lambda x: [F.max_pool2d(x[None], 2, 1), F.avg_pool2d(x[None], 2, 1)],
        "norms": lambda x: [F.layer_norm(x, [4]), F.rms_norm(x, [4]), F.normalize(x)],
        "batch norm": lambda x: F.batch_norm(x, x[4], x[0] - 1, eps=1e-30),
    }
    check(table, torch.tensor(rows))


@pytest.mark.parametrize("dtype", [torch.half, slow(torch.bfloat16)], ids=str)
def test_long_sums_of_16_bits(dtype):
    table = named("sum mean var norm") | {
        "large mean": lambda x: (x * 100).mean(),
        "softmax": lambda x: x.flatten().softmax(0) * 4096,
        "product": lambda x: F.linear(x.view(1, -1), x.view(1, -1), x[0, 0, 0, :1]),
        "convolution": lambda x: F.conv2d(x, x),
        "pools": lambda x: [F.avg_pool2d(x, 64), F.adaptive_avg_pool2d(x, 1)],
        "norms": lambda x: [F.layer_norm(x, [64, 64]), F.group_norm(x, 1)],
    }
    check(table, (1 + torch.rand(1, 1, 64, 64)).to(dtype))


@pytest.mark.slow
def test_movement():
    table = {
        "permute": lambda x: x.permute(2, 0, 3, 1).contiguous(),
        "slices": lambda x: x[:, -3:, 1::2, 7:1].sum() + x[-1, 1:, ::3, -100:4],
        "split": lambda x: [piece + 1 for piece in x.split([1, 0, 3], 1)],
        "cat": lambda x: torch.cat([x, x.new_empty(0), x[:, :1].long()], -3),
        "roll": lambda x: x.roll((1, -2), (1, 3)),
        "flip": lambda x: x.flip(0, 2),
        "repeat": lambda x: x[0, 0].repeat(2, 1, 3),
        "pads": lambda x: [F.pad(x, (2, -1, 0, 1), value=7), F.pad(x, (1, 2, 2, 0), "reflect")],
        "shuffle": lambda x: F.pixel_shuffle(x, 2),
        "diagonal": lambda x: [x.diagonal(-1, 3, 1) + 1, x.triu(1), x[0, 0, 0].diag(1)],
        "strided": lambda x: (x.transpose(1, 2) + 1).as_strided((3, 4), (7, 2), 5) + 1,
        "scatters": lambda x: [
            x.slice_scatter(-x[:, :, :2], 2, 1, 5, 3),
            x.slice_scatter(-x[..., :2], -1, 3, 5),
            x.diagonal_scatter(-x[..., 0], 1, 2, 3),
            x.select_scatter(-x[:, 0], 1, -1),
        ],
        "bits": lambda x: x.view(torch.int32) + 1,
        "made": lambda x: [torch.arange(3, -4, -2), torch.linspace(0, 1, 5), torch.eye(2, 3)],
        "resize": lambda x: [
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, (7, 4), mode="bilinear"),
        ],
    }
    check(table, numbered(2, 4, 5, 6))


def test_strides_that_tracing_gets_wrong():
    table = {
        "roll": lambda x: [x.roll(1, 2), x.roll(1, 2).contiguous(), x.roll(1)],
        "shuffle": lambda x: F.channel_shuffle(x, 2),
        "resize": lambda x: F.interpolate(x[0], scale_factor=1.7),
        "row-major": lambda x: [F.logsigmoid(x), 2**x],
        "batch norm": lambda x: F.batch_norm(x[0].mT, x[0, 0, 0].exp(), x[0, 0, 1].exp()),
    }
    check(table, torch.randn(2, 4, 3, 5).contiguous(memory_format=torch.channels_last))


def test_gathers():
    table = {
        "rows": lambda x, i: [x[i], F.embedding(i.abs(), x[0]), x.index_select(-1, i[0].abs())],
        "adjacent": lambda x, i: x[:, i, i[0]],
        "apart": lambda x, i: x[i, :, i[:, :1]],
        "gather": lambda x, i: x.gather(1, i.abs()[:, :, None].expand(2, 3, 4)),
        "one hot": lambda x, i: F.one_hot(i.abs(), 4),
    }
    check(table, numbered(3, 4, 5), torch.tensor([[2, -1, 0], [1, 1, -2]]))


@pytest.mark.slow
def test_scatters_scans_and_sorts():
    def spread(i):
        return i.abs()[None, :, None].expand(2, 3, 4)

    table = {
        "put": lambda x, i: x.index_put((i,), -x[0]),
        "put one": lambda x, i: x.index_copy(1, i[:1], -x[:, :1]),
        "put apart": lambda x, i: torch.ops.aten.index_put(x, (i, None, i), -x[0, :, 0]),
        "mask": lambda x, i: x.index_put((x[:, :, 0] > 20,), torch.tensor(-1.0)),
        "add": lambda x, i: x.index_add(2, i.abs() // 2, x[..., :3]),
        "scatter": lambda x, i: [x.scatter(1, spread(i), -x), x.scatter_add(1, spread(i) // 2, x)],
        "reduce": lambda x, i: x.scatter_reduce(1, spread(i) // 2, x, "amin", include_self=False),
        "scans": lambda x, i: [x.cumsum(1), (x / 30).cumprod(-1), (x > 9).cumsum(0)],
        "long scan": lambda x, i: x.new_ones(4096, dtype=torch.half).cumsum(0),
        "sort": lambda x, i: torch.where(x % 7 == 0, nan, x % 3).sort(dim=2, stable=True),
        "descending": lambda x, i: (x % 3).sort(dim=1, descending=True, stable=True),
        "top": lambda x, i: [*x.topk(2), *x.topk(1, 0, largest=False)],
    }
    check(table, numbered(3, 4, 5), torch.tensor([2, 0, 1]))


WINDOWS = {
    "grouped": lambda x, w: F.conv2d(x, w, w[:, 0, 0, 0], (2, 1), (1, 2), (1, 2), groups=2),
    "transposed": lambda x, w: F.conv_transpose2d(x, w[:4], None, (2, 3), (1, 0), (1, 2), 2, 2),
    "one dimension": lambda x, w: F.conv1d(x[:, :2, 0], w[:, :, 0], stride=3),
    "max": lambda x, w: F.max_pool2d(x, (3, 2), 2, 1, (1, 2), ceil_mode=True),
    "average": lambda x, w: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
    "average of all": lambda x, w: F.avg_pool2d(x, (900, 3), None, (0, 1), ceil_mode=True),
    "average inside": lambda x, w: F.avg_pool2d(x, (2, 3), None, 1, count_include_pad=False),
    "adaptive": lambda x, w: F.adaptive_avg_pool2d(x, (3, 5)),
    "attention": lambda x, w: F.scaled_dot_product_attention(
        x, x[:, :2].sin(), x[:, 2:], is_causal=True, enable_gqa=True
    ),
}


@pytest.mark.slow
def test_windows_and_products():
    hidden = torch.tensor([[True], [False]]).repeat(4, 7)[:7]
    table = WINDOWS | {
        "indices": lambda x, w: F.max_pool2d(x.relu().log(), 3, 2, 1, return_indices=True),
        "batched": lambda x, w: x[:, :1] @ x.mT,
        "ignored NaN": lambda x, w: torch.addmm(x[0, 0, 0] * nan, x[0, 0].T, x[0, 1], beta=0),
        "all masked": lambda x, w: F.scaled_dot_product_attention(x, x, x, hidden),
        "nothing to sum": lambda x, w: x[..., :0] @ x[..., :0].mT,
    }
    check(table, torch.randn(2, 4, 7, 8), torch.randn(6, 2, 3, 2))


@pytest.mark.slow
def test_gradients_of_windows_and_products():
    def loss(x, w):
        return sum(function(x, w).sin().sum() for function in WINDOWS.values())

    inputs = [torch.randn(*shape, requires_grad=True) for shape in [(2, 4, 7, 8), (6, 2, 3, 2)]]
    compiled = torch.compile(loss, backend="ongrain", options={"fallback": False})
    found, expected = (torch.autograd.grad(f(*inputs), inputs) for f in (compiled, loss))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, i: x[i + 1], "out of range"),
        (lambda x, i: F.embedding(-i, x), "out of range"),
        (lambda x, i: x.index_put((i[1:] + 1,), x[0]), "out of range"),
        (lambda x, i: 7 // i, "division by zero"),
    ],
)
def test_what_eager_refuses_at_run_time_is_an_error(function, message):
    inputs = numbered(3, 4), torch.tensor([0, 2])
    with pytest.raises((IndexError, RuntimeError)):
        function(*inputs)
    with pytest.raises(ongrain.RunError, match=message):
        torch.compile(function, backend="ongrain")(*inputs)
