"""Attention's variants through torch.compile: no scores are stored, or saved for the gradients."""

from math import prod

import pytest

torch = pytest.importorskip("torch")

from torch.nn.functional import gelu, layer_norm  # noqa: E402
from torch.nn.functional import scaled_dot_product_attention as fused  # noqa: E402

from ongrain.compiler.frontends.pytorch import history  # noqa: E402

HEADS, QUERIES, KEYS, WIDTH = 4, 83, 149, 24


def ahead(q, k):
    return torch.arange(k.shape[2]) - torch.arange(q.shape[2])[:, None]


def capped(q, k, v, _):
    scores = 3 * torch.tanh(q @ k.mT / 12)
    return scores.masked_fill(ahead(q, k) > 0, -torch.inf).softmax(-1) @ v


def alibi(q, k, v, _):
    slopes = 0.5 ** torch.arange(2, 2 + HEADS, dtype=q.dtype)[:, None, None]
    return (q @ k.mT / 5 - slopes * ahead(q, k).abs()).softmax(-1) @ v


def by_hand(q, k, v, bias):
    scores = q @ k.mT / 5 + bias
    powers = (scores - scores.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True) @ v


VARIANTS = {
    "causal, grouped": lambda q, k, v, _: fused(
        q, k[:, :2], v[:, :2], is_causal=True, enable_gqa=True
    ),
    "capped": capped,
    "plain": lambda q, k, v, _: fused(q, k, v, scale=0.3),
    "additive": lambda q, k, v, bias: fused(q, k, v, bias),
    "rows with no key": lambda q, k, v, bias: fused(q, k, v, (bias > 0) & (ahead(q, k) < -9)),
    "window": lambda q, k, v, _: fused(q, k, v, ahead(q, k).abs() < 20),
    "narrower values": lambda q, k, v, _: fused(q, k, v[..., :13], is_causal=True),
    "alibi": alibi,
    "by hand": by_hand,
    "sigmoid": lambda q, k, v, bias: (q @ k.mT / 5 + bias).sigmoid() @ v,
}


def operands(queries=QUERIES, keys=KEYS):
    heads = [torch.randn(2, n, HEADS, WIDTH).transpose(1, 2) for n in (queries, keys, keys)]
    return *(each.requires_grad_() for each in heads), torch.randn(2, 1, queries, keys)


def run(function, inputs):
    """The result with its gradients, and the tensors that were saved for those."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        result = function(*inputs)
    weights = torch.arange(result.numel()).view(result.shape).cos().to(result.dtype)
    wanted = [each for each in inputs if each.requires_grad]
    return (result, *torch.autograd.grad(result, wanted, weights)), saved


def check(function, compiled, inputs):
    actual, saved = run(compiled, inputs)
    expected, _ = run(function, [each.double() for each in inputs])
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-5, check_dtype=False)
    return saved


def compiled(function, **options):
    return torch.compile(function, backend="ongrain", options={"fallback": False}, **options)


def temporaries():
    reports = (report for each in history() for report in each.reports)
    return [x.shape for report in reports for x in report.tensors if x.role == "temporary"]


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (n > 1)) for n, x in enumerate(VARIANTS)]
)
def test_a_variant_never_stores_its_scores(name):
    saved = check(VARIANTS[name], compiled(VARIANTS[name]), operands())
    shapes = *temporaries(), *(each.shape for each in saved)
    assert max(map(prod, shapes)) < HEADS * QUERIES * KEYS


@pytest.mark.slow
@pytest.mark.parametrize("lengths", [(256, 256), (301, 390), (263, 257)])
@pytest.mark.parametrize("name", ["causal, grouped", "window", "additive"])
def test_the_three_gradients_share_their_scores(name, lengths):
    check(VARIANTS[name], compiled(VARIANTS[name]), operands(*lengths))
    [report] = history()[-1].reports
    work = sum(kernel.multiply_adds for kernel in report.kernels)
    assert round(work / (2 * HEADS * prod(lengths) * WIDTH)) == 5


@pytest.mark.slow
@pytest.mark.parametrize("name", ["causal, grouped", "capped"])
def test_symbolic_lengths(name):
    function = compiled(VARIANTS[name])
    for lengths in (83, 149), (200, 67), (2, 3):
        inputs = operands(*lengths)
        for each in inputs[:3]:
            torch._dynamo.mark_dynamic(each, 2)
        check(VARIANTS[name], function, inputs)
    assert [each.kind for each in history()] == ["forward", "backward"]
    assert all(prod(shape) < HEADS * QUERIES * KEYS for shape in temporaries())


@pytest.mark.slow
def test_weights_that_have_another_use_are_saved():
    def attend(q, k, v, _):
        weights = (q @ k.mT / 5).softmax(-1)
        return torch.cat([weights @ v, weights.cumsum(-1)], -1)

    saved = check(attend, compiled(attend), operands())
    assert (2, HEADS, QUERIES, KEYS) in (each.shape for each in saved)


@pytest.mark.slow
def test_a_mask_that_the_graph_overwrites_is_not_read_again():
    def attend(q, k, v, bias):
        result = by_hand(q, k, v, bias)
        bias.mul_(-2)
        return result

    inputs = operands()
    expected, _ = run(attend, [*inputs[:3], inputs[3].clone()])
    torch.testing.assert_close(run(compiled(attend), inputs)[0], expected, rtol=1e-4, atol=2e-5)


@pytest.mark.slow
def test_one_head_of_16384_tokens_takes_under_64_mib():
    inputs = [torch.randn(1, 1, 16384, 8, requires_grad=True) for _ in range(3)]
    _, saved = run(compiled(lambda *x: fused(*x, is_causal=True)), inputs)
    arenas = sum(report.temp_bytes for each in history() for report in each.reports)
    assert arenas + sum(each.nbytes for each in saved) < 64 << 20


@pytest.mark.slow
def test_a_computed_mask_is_not_saved():
    saved = check(VARIANTS["window"], compiled(VARIANTS["window"]), operands(300, 401))
    assert all(each.numel() < 300 * 401 for each in saved)


def test_an_activation_or_a_norm_is_not_saved_beside_its_input():
    def layer(x, up, down):
        return gelu(layer_norm(x, [64]) @ up / 8) @ down / 512

    inputs = [torch.randn(size, requires_grad=True) for size in [(1030, 64), (64, 70), (70, 9)]]
    saved = check(layer, compiled(layer), inputs)
    assert sorted(x.numel() // 1030 for x in saved if x.numel() > 9000) == [64, 70]
