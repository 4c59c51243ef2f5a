"""What OpInfo's samples leave out: wide ranges, errors, rare forms, and optimizers."""

import pytest

import ongrain

torch = pytest.importorskip("torch")

from ongrain.compiler.frontends.pytorch import history  # noqa: E402

from .tables import check, check_gradients, named, numbered  # noqa: E402

F, special = torch.nn.functional, torch.special
SPECIAL = (
    "i0e i1e erfcx log_ndtr bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_k0"
    " scaled_modified_bessel_k1 gammaln digamma"
)


def compiled(function):
    return torch.compile(function, backend="ongrain", options={"fallback": False})


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_special_functions_far_from_one(dtype):
    table = named(SPECIAL, special) | {
        "ndtri": lambda x: special.ndtri(x.abs()),
        "polygamma": lambda x: [special.polygamma(n, x.clamp(min=-77.25)) for n in (1, 2)],
    }
    sizes = torch.cat([torch.logspace(-30, -1.1, 20), torch.logspace(-0.97, 2.03, 90)]).to(dtype)
    exact = {
        name: lambda x, f=f: torch.utils._pytree.tree_map(lambda y: y.to(dtype), f(x.double()))
        for name, f in table.items()
    }
    check(table, torch.cat([sizes, -sizes]), references=exact)


def test_forms_that_the_samples_lack():
    def assigned(x, mask):
        y = x.clone()
        y[:, mask[:, 0]] = x[:, :2] * 2
        return y

    table = {
        "rows by a mask": assigned,
        "a given size": lambda x, mask: x.repeat_interleave(mask.sum(1), 1, output_size=5),
        "bytes": lambda x, _: F.interpolate(x.byte()[None], (2, 7), mode="bicubic", antialias=True),
        "bags": lambda x, mask: F.embedding_bag(
            mask.long().flatten() * 2, x[0], torch.tensor([0, 0, 5]), mode="mean", padding_idx=0
        ),
    }
    mask = torch.tensor([[1, 0, 1], [0, 0, 1], [1, 1, 0]]).bool()
    check(table, numbered(2, 3, 5) * 8, mask)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.masked_scatter(x > 0, x[0]), "more than the source has"),
        (lambda x: x.index_put([x > 0], x[0]), "does not select 3 places"),
        (lambda x: x.repeat_interleave(x[0].long(), 1, output_size=99), "add up to"),
        (lambda x: F.embedding_bag(torch.arange(2), x, x[0].long() + 9), "offsets must rise"),
    ],
)
def test_counts_that_do_not_agree_fail_the_call(function, message):
    with pytest.raises(ongrain.RunError, match=message):
        compiled(function)(numbered(2, 3))


@pytest.mark.slow
def test_gradients_that_the_samples_lack():
    table = {
        "volume": lambda x, grid: F.grid_sample(x[None], grid[None], "bilinear", "border", True),
        "antialiased": lambda x, _: F.interpolate(x, (7, 2), mode="bicubic", antialias=True),
    }
    check_gradients(table, torch.randn(2, 3, 4, 5), torch.randn(2, 4, 5, 3))


SLOW_OPTIMIZERS = "ASGD Adadelta Adagrad Adam Adamax NAdam RAdam RMSprop Rprop"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("AdamW", {"amsgrad": True}),
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in [
                ("SGD", {"momentum": 0.9, "nesterov": True}),
                *((name, {}) for name in SLOW_OPTIMIZERS.split()),
            ]
        ),
    ],
    ids=str,
)
def test_an_optimizers_steps_under_a_schedule(name, options):
    def train(wrap):
        torch.manual_seed(0)
        weights = [torch.nn.Parameter(torch.randn(shape)) for shape in [(3, 5), (7,)]]
        optimizer = getattr(torch.optim, name)(weights, lr=torch.tensor(0.1), **options)
        schedule, step = (
            torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.7),
            wrap(optimizer.step),
        )
        for _ in range(4):
            for each in weights:
                each.grad = torch.randn_like(each)
            step()
            schedule.step()
        return weights

    torch.testing.assert_close(train(compiled), train(lambda step: step))
    assert 1 <= len(history()) <= 2
