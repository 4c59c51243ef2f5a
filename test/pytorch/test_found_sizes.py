"""Sizes that data decides, in exported programs and under torch.compile, against eager mode."""

import pytest

import ongrain

torch = pytest.importorskip("torch")

from ongrain.compiler.frontends.pytorch import history  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:ongrain")
slow = pytest.mark.slow


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def select(x):
    y, mask = x.clone(), x[:, 0] > 0
    y[mask] = x[mask].exp() * x[0] + y[mask]
    return y


def scaled(x):
    y, mask = torch.zeros_like(x), x > 0
    y[mask] = x[mask].cumsum(0)
    return y


def counted(x):
    count = (x > 0).sum().item()
    torch._check(count >= 0)
    return torch.arange(count) * 2


FUNCTIONS = {
    "a mask": lambda x: (x[x > 0] * 2, x[x[:, 1] > 0].sum(0)),
    "nonzero": lambda x: (x.relu().nonzero(), *torch.where(x > 1)),
    "masked_select": lambda x: x.masked_select(x[0] > 0).exp(),
    "a mask among indices": lambda x: x[:, x[0] > 0].t() @ x,
    "a masked write": scaled,
    "repeat_interleave": lambda x: x.repeat_interleave(x[:, 0].relu().ceil().long(), 0) + 1,
    "unique": lambda x: x.round().unique(return_inverse=True, return_counts=True),
    "runs": lambda x: x.sign().unique_consecutive(return_inverse=True, return_counts=True),
    "an item": counted,
}
CASES = [
    pytest.param(f, id=name, marks=[slow] * (name != "a mask")) for name, f in FUNCTIONS.items()
]


def samples(rows=5):
    """With some elements above 0, with none, with one, and with all."""
    x = torch.randn(rows, 3)
    one = -x.abs()
    one[0, 0] = 0.5
    return [x, -x.abs(), one, x.abs(), x.flip(0)]


def assert_same(found, expected):
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("rows", ["static", pytest.param("symbolic", marks=slow)])
@pytest.mark.parametrize("function", CASES)
def test_an_exported_program_finds_them(function, rows):
    dims = {"x": {0: ongrain.Dim("rows", min=2)}} if rows == "symbolic" else None
    program = ongrain.compile(Module(function), "cpu", samples()[:1], dynamic_shapes=dims)
    for x in samples() + (samples(70) if dims else []):
        assert_same(program(x), function(x))


@pytest.mark.parametrize("function", CASES)
def test_a_whole_graph_needs_no_fallback(function):
    compiled = torch.compile(
        function, backend="ongrain", fullgraph=True, options={"fallback": False}
    )
    for x in samples():
        assert_same(compiled(x), function(x))


@slow
def test_phases_keep_gradients_changes_to_inputs_and_one_program_for_all_counts():
    def function(x, total):
        first, kept = total[0], x[x > 0].sin()
        total += kept.detach().sum()
        return kept, first * 1

    compiled = torch.compile(function, backend="ongrain", fullgraph=True)
    for count in 2, 5, 9:
        results = []
        for run in compiled, function:
            x, total = (torch.arange(12.0) - 11.5 + count).requires_grad_(), torch.ones(2)
            kept, first = run(x, total)
            results.append([kept, first, total, *torch.autograd.grad(kept.sum(), x)])
        assert_same(*results)
    assert len(history()) == 3


def test_a_masked_read_that_only_feeds_a_masked_write_is_a_select():
    program = ongrain.compile(Module(select), "cpu", samples()[:1])
    assert (len(program.kernels), program.report.sizes) == (1, [])
    for x in samples():
        assert_same(program(x), select(x))
