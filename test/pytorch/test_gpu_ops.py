"""Ops that eager mode has only for CUDA. Compiled, they run anywhere, against their formulas."""

import pytest

import ongrain

torch = pytest.importorskip("torch")

from torch._subclasses.fake_tensor import FakeTensorMode  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

from ongrain.compiler.frontends.pytorch.partition import Partition  # noqa: E402
from ongrain.compiler.frontends.pytorch.shaped import shaped_graph  # noqa: E402
from ongrain.compiler.frontends.pytorch.specs import specs_of  # noqa: E402
from ongrain.dialects.context import mlir_context  # noqa: E402

from .tables import check, check_gradients  # noqa: E402

aten = torch.ops.aten
flash = aten._scaled_dot_product_flash_attention
efficient = aten._scaled_dot_product_efficient_attention
cudnn = aten._scaled_dot_product_cudnn_attention


def attention(query, key, value, bias=0, last_seen=None, scale=8**-0.5):
    """Query n sees the keys up to n + `last_seen`. One that sees none gives zeros."""
    scores = query @ key.mT * scale + bias
    if last_seen is not None:
        rows, columns = map(torch.arange, scores.shape[-2:])
        scores = scores.masked_fill(columns > rows[:, None] + last_seen, -torch.inf)
    return (aten._safe_softmax(scores, -1) @ value).transpose(1, 2).contiguous().transpose(1, 2)


@pytest.mark.parametrize(("queries", "keys"), [(4, 16), pytest.param(7, 3, marks=pytest.mark.slow)])
def test_fused_attention(queries, keys):
    table = {
        "flash": lambda q, k, v, b: flash(q, k, v, is_causal=True)[0],
        "efficient": lambda q, k, v, b: efficient(q, k, v, b, False, is_causal=True, scale=2)[0],
        "cudnn": lambda q, k, v, b: cudnn(q, k, v, b, False, is_causal=True)[0],
    }
    references = {
        "flash": lambda q, k, v, b: attention(q, k, v, 0, keys - queries),
        "efficient": lambda q, k, v, b: attention(q, k, v, b, 0, scale=2),
        "cudnn": lambda q, k, v, b: attention(q, k, v, b, 0),
    }
    inputs = [torch.randn(2, length, 3, 8).transpose(1, 2) for length in (queries, keys, keys)]
    check(table, *inputs, torch.randn(2, 3, queries, keys), references=references)


@pytest.mark.parametrize(
    ("queries", "keys"), [(4, 16), pytest.param(37, 21, marks=pytest.mark.slow)]
)
def test_gradients_of_fused_attention(queries, keys):
    table = {
        "flash": lambda q, k, v, b: flash(q, k[:, :1], v[:, :1], is_causal=True)[0],
        "efficient": lambda q, k, v, b: efficient(q, k, v, b, True, is_causal=True, scale=2)[0],
        "cudnn": lambda q, k, v, b: cudnn(q, k, v, b.detach(), True)[0],
    }
    references = {
        "flash": lambda q, k, v, b: attention(q, k[:, :1], v[:, :1], 0, keys - queries),
        "efficient": lambda q, k, v, b: attention(q, k, v, b, 0, scale=2),
        "cudnn": lambda q, k, v, b: attention(q, k, v, b.detach()),
    }
    inputs = [torch.randn(2, length, 3, 8).transpose(1, 2) for length in (queries, keys, keys)]
    check_gradients(table, *inputs, torch.randn(2, 3, queries, keys), references=references)


def test_attention_that_cannot_be_compiled_is_not_taken_for_a_random_op():
    compiled = torch.compile(
        lambda x: flash(x, x, x, return_debug_mask=True)[0],
        backend="ongrain",
        options={"fallback": False},
    )
    with pytest.raises(ongrain.CompileError, match="flash_attention"):
        compiled(torch.randn(1, 2, 4, 8))


def test_fused_cells_and_their_gradients():
    def lstm(x, h, c, w, u, b):
        return aten._thnn_fused_lstm_cell(x @ w.T, h @ u.T, c, b, b.cos())[:2]

    def gru(x, h, c, w, u, b):
        return aten._thnn_fused_gru_cell(x @ w[:15].T, h @ u[:15].T, h, b[:15], b[5:])[0]

    references = {
        "lstm": lambda x, h, c, w, u, b: torch.lstm_cell(x, (h, c), w, u, b, b.cos()),
        "gru": lambda x, h, c, w, u, b: torch.gru_cell(x, h, w[:15], u[:15], b[:15], b[5:]),
    }
    inputs = map(torch.randn, [(2, 3), (2, 5), (2, 5), (20, 3), (20, 5), (20,)])
    check_gradients({"lstm": lstm, "gru": gru}, *inputs, references=references)


def only_step(function, *shapes):
    with FakeTensorMode():
        inputs = [torch.empty(shape, dtype=torch.half, device="cuda") for shape in shapes]
        module = make_fx(function)(*inputs)
    with mlir_context():
        [step] = Partition(shaped_graph(module, specs_of(inputs))).schedule()
    return step


def test_no_backward_pass_of_attention_is_left_to_eager_mode_on_a_gpu():
    def passes(x):
        out, log_sum, *ends, seed, offset, _ = flash(x, x, x)
        first = aten._scaled_dot_product_flash_attention_backward(
            x, x, x, x, out, log_sum, *ends, 0.0, True, seed, offset
        )
        second = aten._scaled_dot_product_efficient_attention_backward(
            x, x, x, x, None, *efficient(x, x, x, None, True), 0.0, [True] * 3 + [False]
        )
        out, log_sum, *ends, seed, offset, _ = cudnn(x, x, x, None, True)
        third = aten._scaled_dot_product_cudnn_attention_backward(
            x, x, x, x, out, log_sum, seed, offset, None, *ends, 0.0, False
        )
        return *first, *second[:3], *third, seed

    assert len(only_step(passes, (1, 2, 4, 8)).outputs) == 10


def test_nothing_is_left_to_eager_mode_on_a_gpu():
    def model(x, gates, state, bias):
        return (
            flash(x, x, x)[0],
            efficient(x, x, x, None, False)[0],
            cudnn(x, x, x, None, False)[0],
            aten.upsample_bilinear2d(x, [5, 9], False),
            *aten._thnn_fused_lstm_cell(gates, gates, state, bias, bias)[:2],
        )

    assert len(only_step(model, (1, 2, 4, 8), (2, 20), (2, 5), (20,)).outputs) == 6
