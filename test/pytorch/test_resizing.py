"""`interpolate` against eager mode, whose kernels have shortcuts and roundings of their own."""

import random
from functools import partial
from math import inf

import pytest

import ongrain

torch = pytest.importorskip("torch")

from ongrain.compiler.frontends.pytorch.aten.resizing import RESIZES  # noqa: E402
from ongrain.compiler.frontends.pytorch.aten.table import DECOMPOSITIONS  # noqa: E402

from .tables import check, check_gradients, numbered  # noqa: E402

F = torch.nn.functional


def resizes(*settings):
    return {
        f"{mode} {by}": partial(F.interpolate, scale_factor=by, mode=mode) for mode, by in settings
    }


def test_a_scale_that_adds_no_pixel_copies():
    resize = torch.compile(partial(F.interpolate, scale_factor=1.3), backend="ongrain")
    assert resize(torch.tensor([[[[1.0, 2.0]]]])).tolist() == [[[[1, 2]]]]


def test_values_and_gradients_of_images():
    table = resizes(
        ("nearest", 2.1), ("nearest-exact", 1.5), ("bilinear", (1.2, 1.7)), ("bicubic", 1.1)
    )
    check_gradients(table, numbered(1, 2, 4, 5))


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "shape"), [("linear", (2, 3, 7)), ("trilinear", (1, 4, 3, 4, 5))])
def test_values_and_gradients_of_other_ranks(mode, shape):
    modes, scales = ("nearest", "nearest-exact", mode), (0.6, 1.1, 2.1)
    check_gradients(resizes(*((m, by) for m in modes for by in scales)), numbered(*shape) / 60)


def test_bytes_and_infinities():
    table = resizes(("bilinear", 1.7), ("bicubic", (0.6, 1.5)))
    table["infinite"] = lambda x: F.interpolate(
        torch.where(x > 240, inf, x), (7, 4), mode="bilinear"
    )
    check(table, (numbered(1, 3, 5, 6) * 2.8).byte())


def test_symbolic_sizes_and_exported_programs():
    model = torch.nn.Upsample(scale_factor=2.1)
    compiled = torch.compile(model, backend="ongrain", dynamic=True, options={"fallback": False})
    for image in numbered(1, 2, 4, 3), numbered(1, 2, 5, 11):
        assert torch.equal(compiled(image), model(image))
    assert torch.equal(ongrain.compile(model, example_inputs=[image])(image), model(image))


@pytest.mark.parametrize("name", RESIZES)
def test_the_tables_for_random_sizes_and_layouts(name):
    """The decompositions run here on real tensors, which is quick enough for many."""
    forward, backward = (getattr(torch.ops.aten, name + end).default for end in ("", "_backward"))
    chance, rank, is_nearest = random.Random(name), int(name[-2]), "nearest" in name
    for _ in range(100):
        old = [chance.randint(2, 14) for _ in range(rank)]
        old[chance.randrange(rank)] = chance.choice([2, 6, 61, 140] if rank < 3 else [2, 6])
        scales = [chance.choice([0.5, 0.7, 1, 1.005, 1.2, 1.5, 2, 2.05, 3]) for _ in old]
        new = [int(extent * scale) for extent, scale in zip(old, scales, strict=True)]
        settings = [chance.random() < 0.3] * (not is_nearest) + chance.choice([scales, scales, []])
        dtype = chance.choice([torch.float32, torch.float64])
        image = torch.rand(2, chance.choice([1, 3, 4]), *old, dtype=dtype)
        if chance.random() < 0.5:
            image = image.movedim(1, -1).contiguous().movedim(-1, 1)
        grad = torch.rand(*image.shape[:2], *new, dtype=dtype)
        for op, args in (forward, (image, new)), (backward, (grad, new, image.shape)):
            ours, eager = DECOMPOSITIONS[op](*args, *settings), op(*args, *settings)
            torch.testing.assert_close(ours, eager, rtol=1e-4, atol=1e-4)
