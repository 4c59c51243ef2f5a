"""torch.compile with symbolic sizes: one compile serves them all, or else they are fixed."""

import tempfile

import pytest

from ongrain.dialects.support.sizes import current_symbols
from ongrain.passes.importing.import_stablehlo import ImportStablehlo

torch = pytest.importorskip("torch")
F = torch.nn.functional

from ongrain.compiler.frontends.pytorch import history  # noqa: E402
from ongrain.compiler.frontends.pytorch.aten import table  # noqa: E402
from ongrain.compiler.runtime import runner  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:ongrain")
SHAPES = (3, 7), (2, 19), (5, 6)


def compiled(function, **options):
    return torch.compile(function, backend="ongrain", fullgraph=True, options=options)


def varying(*shape, axes=(0, 1)):
    tensor = torch.randn(shape)
    for axis in axes:
        torch._dynamo.maybe_mark_dynamic(tensor, axis)
    return tensor


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, check_stride=True)


def heads(x):
    return x.unflatten(2, (2, 4)).transpose(1, 2)


def image(x):
    return x[:, None, None, :, 3] * x[:, :, :2].transpose(1, 2)[..., None]


def updated(x):
    y = x.clone()
    y[:, 1:] *= 2
    y[:, -1] = x.shape[0]
    return y


WEIGHT, FILTERS = torch.arange(48.0).view(6, 8).sin(), torch.arange(54.0).view(3, 2, 3, 3).cos()
VIEWS = {
    "difference": lambda x: x[:, 1:] - x[:, :-1],
    "joined": lambda x: torch.cat([x[:, ::2], x[:, -1:] * 2, x.flip(1)], 1),
    "rolled": lambda x: F.pad(x.roll(1, 1), (0, 0, 1, 2)).transpose(0, 1).contiguous(),
    "updated": updated,
    "gathered": lambda x: x.gather(1, x.argmax(1, keepdim=True)),
    "sizes as data": lambda x: (
        x / x.shape[1] * x.shape[0] ** -0.5 + torch.arange(x.shape[1])[:, None]
    ),
}
LAYERS = {
    "attention": lambda x: F.scaled_dot_product_attention(
        heads(x), heads(x)[:, :1], heads(x)[:, 1:], is_causal=True, enable_gqa=True
    ),
    "loss": lambda x: F.cross_entropy(
        F.linear(F.layer_norm(x, [8]), WEIGHT).flatten(0, 1), x.argmin(2).flatten() % 6
    ),
    "statistics": lambda x: x.var(1) + x.mean((0, 1)),
}
IMAGES = {
    "convolution": lambda x: F.conv2d(image(x), FILTERS, stride=2, padding=1),
    "pools": lambda x: F.avg_pool2d(F.max_pool2d(image(x), 2), 3, 1, 1),
    "doubled": lambda x: F.interpolate(image(x), scale_factor=2),
    "groups": lambda x: F.group_norm(image(x), 1),
    "running": lambda x: x.cumsum(1),
}


@pytest.mark.parametrize(
    ("functions", "learns"),
    [
        (VIEWS, False),
        ({"statistics": LAYERS["statistics"]}, True),
        *(pytest.param(each, True, marks=pytest.mark.slow) for each in (VIEWS, LAYERS, IMAGES)),
    ],
)
def test_one_compile_serves_all_sizes(functions, learns):
    def function(x):
        return [each(x) for each in functions.values()]

    run = compiled(function, fallback=False)
    for shape in SHAPES:
        x = varying(*shape, 8).requires_grad_(learns)
        found, expected = run(x), function(x)
        assert_same(found, expected)
        if learns:
            weights = list(map(torch.randn_like, expected))
            ours, theirs = (torch.autograd.grad(y, x, weights)[0] for y in (found, expected))
            torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)
    assert [(len(each.symbols), each.fixed) for each in history()] == [(2, {})] * (1 + learns)


def test_integers_as_arguments_and_results():
    def function(x, start):
        return torch.arange(start, start + 3) * x.sum().long(), x.shape[0] * start, x[1:].t()

    run = torch.compile(function, backend="ongrain", dynamic=True)
    for rows, start in (4, 7), (9, 2), (3, 1000), (3, -5), (6, 1 << 40), (5, 11):
        x = torch.ones(rows, 2)
        assert_same(run(x, start), function(x, start))
    assert len(history()) == 3  # A symbol is no negative number, nor one of over 31 bits.


@pytest.mark.parametrize("capacities", [(16, 16, 16), (16, 23, 40)])
def test_a_slice_of_a_cache_is_read_where_it_lies(capacities, monkeypatch):
    monkeypatch.setattr(runner, "copy", lambda *_: pytest.fail("the runtime copied an array"))
    run = compiled(lambda keys: (keys * 2).sum(1))
    for capacity, length in [*zip(capacities, (5, 9, 3), strict=True), (capacities[-1], 16 - 1)]:
        keys = torch.randn(3, capacity, 4)[:, 1 : 1 + length]
        assert_same(run(keys), (keys * 2).sum(1))
    assert len(history()) == 2 and not history()[-1].fixed


def test_tensors_that_are_alike_share_a_symbol_until_they_differ():
    def function(caches):
        return [each * 2 for each in caches]

    run = compiled(function)
    for counts in (4, 4, 4), (9, 9, 9), (5, 3, 5), (2, 7, 6):
        caches = [varying(count, axes=[0]) for count in counts]
        assert_same(run(caches), function(caches))
    assert [len(each.symbols) for each in history()] == [1, 3]


def test_an_input_that_changes():
    def function(x, rows):
        x[1:].add_(rows)
        return x.sum(0)

    run = compiled(function)
    for count in 4, 9:
        ours, rows = varying(count, 3, axes=[0]), varying(count - 1, 3, axes=[0])
        theirs = ours.clone()
        assert_same((run(ours, rows), ours), (function(theirs, rows), theirs))
    assert len(history()) == 1


def test_only_the_size_that_an_op_needs_is_fixed():
    def function(x):
        return F.interpolate(x[:, None], size=4, mode="linear")

    run = compiled(function, fallback=False)
    for shape in (3, 7), (9, 7), (4, 5), (2, 7):
        x = varying(*shape)
        assert_same(run(x), function(x))
    assert [len(each.symbols) for each in history()] == [1, 1]
    [reason] = history()[-1].fixed.values()
    assert "upsample_linear1d.default needs a static size" in reason


def test_a_guard_that_only_a_decomposition_adds_is_kept(monkeypatch):
    def by_length(x):
        return x + 1 if x.shape[0] < 6 else x - 1

    monkeypatch.setitem(table.DECOMPOSITIONS, torch.ops.aten.hardswish.default, by_length)
    run = compiled(lambda x: F.hardswish(x), cache=False)
    for count in 4, 9, 5, 6, 2, 30:
        x = varying(count, axes=[0])
        assert_same(run(x), by_length(x))
    assert len(history()) == 2


def test_what_a_pass_requires_is_checked_before_the_call(monkeypatch):
    def require_even(*given):
        for symbol in current_symbols().free:
            if "_" not in symbol.name:
                current_symbols().require_multiple(symbol.size, 2, "it is even")
        real(*given)

    real = ImportStablehlo.run
    monkeypatch.setattr(ImportStablehlo, "run", require_even)
    run = compiled(lambda x: x * 2, cache=False)
    for count in 4, 10, 5, 5:
        x = varying(count, axes=[0])
        assert_same(run(x), x * 2)
    assert [len(each.symbols) for each in history()] == [1, 0]


def test_a_fault_that_symbols_cause_is_a_warning(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    real = ImportStablehlo.run
    monkeypatch.setattr(
        ImportStablehlo,
        "run",
        lambda *given: {}["planted"] if current_symbols().free else real(*given),
    )
    x = varying(3, axes=[0])
    with pytest.warns(UserWarning, match="sizes are fixed.*planted"):
        assert_same(compiled(lambda x: x * 2, cache=False)(x), x * 2)


def test_eager_ops_between_programs_get_the_sizes():
    def function(x):
        noise = torch.rand(x.shape[0] + 1, 2)
        return (x.sum(0) + noise.sum()) * noise[:, :1]

    run = compiled(function, fallback=False)
    for shape in SHAPES:
        x, results = varying(*shape), []
        for each in run, function:
            torch.manual_seed(1)
            results.append(each(x))
        assert_same(*results)
    assert len(history()) == 1 and not history()[0].fixed


@pytest.mark.slow
def test_a_branch_on_a_size_is_taken_by_the_program():
    def function(x):
        return torch.cond(x.shape[0] > 4, lambda y: y.sin(), lambda y: y.flip(0) * 2, [x])

    run = compiled(function, fallback=False)
    for count in 3, 8, 4, 5:
        x = varying(count, axes=[0])
        assert_same(run(x), function(x))
    assert len(history()) == 1


@pytest.mark.slow
def test_the_gradient_of_a_resize():
    def function(x):
        return F.interpolate(x, scale_factor=2, mode="bilinear")

    for shape in (2, 3, 4, 5), (2, 3, 6, 3):
        x = varying(*shape, axes=(2, 3)).requires_grad_()
        ours, theirs = (
            torch.autograd.grad(f(x).square().sum(), x) for f in (compiled(function), function)
        )
        assert_same(ours, theirs)
