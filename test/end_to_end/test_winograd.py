"""Convolutions by Winograd's method, against PyTorch's in f64."""

import numpy as np
import pytest
import torch

import ongrain

CONVOLUTIONS = {
    "even": (torch.nn.Conv2d(48, 56, 3, padding=1), (2, 48, 8, 12)),
    "odd, unpadded": (torch.nn.Conv2d(50, 49, 3), (1, 50, 11, 15)),
    "one axis": (torch.nn.Conv1d(48, 64, 3, padding=1), (2, 48, 61)),
    "one axis strided": (torch.nn.Conv2d(48, 48, 3, (1, 2), 1), (1, 48, 20, 9)),
    "groups": (torch.nn.Conv2d(96, 128, 3, padding=1, groups=2), (1, 96, 10, 8)),
    "volume": (torch.nn.Conv3d(48, 48, 3, padding=1), (1, 48, 4, 6, 7)),
}


def integers(shape):
    return torch.randint(-3, 4, shape, generator=torch.Generator().manual_seed(1)).float()


def with_integers(name):
    layer, shape = CONVOLUTIONS[name]
    layer.weight.data, layer.bias.data = integers(layer.weight.shape), integers(layer.bias.shape)
    return layer.requires_grad_(False), integers(shape)


def stored_bytes(program):
    return sum(each.bytes for each in program.report.tensors if each.role == "constant")


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.sweep
def test_small_integers_stay_exact(name):
    layer, x = with_integers(name)
    program = ongrain.compile(layer, "cpu", [x])
    assert stored_bytes(program) >= layer.weight.nbytes * 4 // 3
    torch.testing.assert_close(program(x), layer(x), rtol=0, atol=0)


def test_a_nan_reaches_only_the_windows_that_hold_it(lanes_target):
    layer, x = with_integers("even")
    x[0, 5, 3, 4] = x[1, 0, 0, 11] = torch.nan
    near = torch.nn.functional.max_pool2d(x.isnan().any(1, True).float(), 3, 1, 1) > 0
    result = ongrain.compile(layer, lanes_target, [x])(x)
    assert torch.equal(result.isnan(), near.expand_as(result))


def test_the_error_is_that_of_a_plain_sum():
    torch.manual_seed(0)
    layer, x = torch.nn.Conv2d(128, 64, 3).requires_grad_(False), torch.randn(1, 128, 18, 22)
    # PyTorch's own order of summing, and so its error, depends on the processor.
    terms = torch.nn.functional.unfold(x, 3)[0][:, None] * layer.weight.flatten(1).T[..., None]
    plain = (sum(terms) + layer.bias[:, None]).reshape(1, 64, 16, 20)
    ours, exact = ongrain.compile(layer, "cpu", [x])(x), layer.double()(x.double())
    assert (ours - exact).abs().max() <= (plain - exact).abs().max()


def test_any_size_of_image():
    layer, x = with_integers("even")
    sizes = {0: ongrain.Dim("batch"), 2: ongrain.Dim("height"), 3: ongrain.Dim("width")}
    program = ongrain.compile(layer, "cpu", [x], dynamic_shapes=[sizes])
    assert stored_bytes(program) > layer.weight.nbytes * 4 // 3
    for shape in (1, 48, 2, 2), (3, 48, 7, 4), (2, 48, 33, 19):
        x = integers(shape)
        np.testing.assert_array_equal(program(x), layer(x))


def test_a_filter_that_only_shifts_is_left_alone():
    layer, x = with_integers("even")
    layer.weight[...] = layer.bias[...] = 0
    layer.weight[range(48), range(48), 0, 2] = 1
    x = torch.exp(8 * x)
    assert torch.equal(ongrain.compile(layer, "cpu", [x])(x), layer(x))
