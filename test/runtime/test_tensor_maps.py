"""Calls of programs for cuda:sm_90a, whose kernels take tensor maps beside their pointers."""

from itertools import starmap

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain
from ongrain.compiler.runtime.device_array import DeviceArray
from ongrain.compiler.runtime.driver import open_device

from ..simulator.test_hopper_witnesses import convolved
from ..simulator.test_witnesses import CONVOLUTION
from .device_arrays import captured, imitate_torch

HOPPER = "cuda:sm_90a"
LAYERS = """func.func @main(%x: tensor<72x96xf16>, %v: tensor<96x80xf16>, %w: tensor<80x64xf16>)
    -> tensor<72x64xf16> {
  %h = stablehlo.dot_general %x, %v, contracting_dims = [1] x [0]
    : (tensor<72x96xf16>, tensor<96x80xf16>) -> tensor<72x80xf16>
  %kept = stablehlo.optimization_barrier %h : tensor<72x80xf16>
  %y = stablehlo.dot_general %kept, %w, contracting_dims = [1] x [0]
    : (tensor<72x80xf16>, tensor<80x64xf16>) -> tensor<72x64xf16>
  return %y : tensor<72x64xf16>
}"""
RANDOM = np.random.default_rng(0)
X, Y, V, W = (
    RANDOM.integers(-1, 2, shape).astype("f2") for shape in [(72, 96), (72, 96), (96, 80), (80, 64)]
)


BATCH = "tensor<?x?x?xf16>"
PRODUCTS = f"""func.func @main(%a: {BATCH}, %b: {BATCH}) -> {BATCH} {{
  %y = stablehlo.dot_general %a, %b, batching_dims = [0] x [0], contracting_dims = [2] x [1]
    : ({BATCH}, {BATCH}) -> {BATCH}
  return %y : {BATCH}
}}"""
SIZES = [
    (2, 70, 72, 136),
    (2, 70, 72, 8),
    (1, 1, 8, 8),
    (3, 5, 8, 0),
    (2, 0, 8, 8),
    (1, 3, 80, 328),
]
"""Of the batch, M, N and K."""


def of_any_sizes():
    b, m, n, k = (ongrain.Dim(x, hint=h) for x, h in {"b": 40, "m": 128, "n": 16, "k": 32}.items())
    shapes = {"a": [b, m, 8 * k], "b": [b, 8 * k, 8 * n]}
    return ongrain.compile(PRODUCTS, HOPPER, dynamic_shapes=shapes)


def factors(b, m, n, k):
    return [RANDOM.integers(-1, 2, shape).astype("f2") for shape in [(b, m, k), (b, k, n)]]


def test_maps_follow_the_sizes_of_each_call(device, tmp_path):
    if device.architecture != "sm_90":
        pytest.skip("needs a Hopper GPU")
    of_any_sizes().save(tmp_path / "any.ongrain")
    program = ongrain.load(tmp_path / "any.ongrain")
    assert program.kernels[0].code.count('"buffer"') == 2
    for a, b in starmap(factors, SIZES):
        assert_array_equal(program(a, b), a @ b)
        assert_array_equal(program.simulate(a, b).outputs[0], a @ b)


def convolution_of_any_batch():
    source = CONVOLUTION.replace("<2x8", "<?x8")
    return ongrain.compile(source, HOPPER, dynamic_shapes={"x": {0: ongrain.Dim("images")}})


def images(count):
    """And filters, and their convolution."""
    x, w = (RANDOM.integers(-1, 2, s).astype("f2") for s in [(count, 8, 8, 64), (3, 3, 64, 64)])
    return x, w, convolved(x, np.moveaxis(w, 3, 0), *[[1, 1]] * 4)


def test_so_do_those_of_windows(device):
    """The stand-in has one SM, so its blocks take several tiles each."""
    if device.architecture != "sm_90":
        pytest.skip("needs a Hopper GPU")
    program = convolution_of_any_batch()
    assert "im2col" in program.kernels[0].code
    for x, w, y in map(images, (5, 0, 1)):
        assert_array_equal(program(x, w), y)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("hopper") / "layers.ongrain"
    ongrain.compile(LAYERS, HOPPER, constants={1: V, 2: W}).save(path)
    return path


def test_a_saved_program_follows_its_arguments(device, saved):
    """Nothing waits until the end, so each launch must keep the maps that it was given."""
    if device.architecture != "sm_90":
        pytest.skip("needs a Hopper GPU")
    program, arrays = ongrain.load(saved), [DeviceArray.from_numpy(each) for each in (X, Y)]
    results = [program(arrays[n]) for n in (0, 1, 0)]
    assert_array_equal([each.numpy() for each in results], [x @ V @ W for x in (X, Y, X)])


def test_only_the_maps_of_arguments_that_move_are_encoded_again(stand_in, saved):
    program, (x, y) = ongrain.load(saved), map(DeviceArray.from_numpy, (X, Y))
    counts = []
    for argument in x, x, y:
        program(argument)
        counts.append(stand_in.calls["cuTensorMapEncodeTiled"])
    assert counts == [4, 4, 5]


def test_a_captured_call_has_maps_of_its_own_workspace(stand_in, saved, monkeypatch):
    program, torch = ongrain.load(saved), imitate_torch(monkeypatch)
    x, y = torch.tensor(X), torch.tensor(Y)
    program(y)
    with captured(torch.stream) as graphs:
        result = program(x)
    assert_array_equal(program(y).numpy(), Y @ V @ W)
    with open_device() as device:
        device.launch_graph(graphs[1], torch.stream)
    assert_array_equal(result.numpy(), X @ V @ W)


@pytest.mark.parametrize("capability", [(8, 9), (10, 0), (12, 0)])
def test_it_runs_on_no_other_gpu(stand_in, saved, capability):
    stand_in.capabilities = [capability]
    with pytest.raises(ongrain.RunError, match=r'runs only on sm_90, .* target="cuda"'):
        ongrain.load(saved)(X)


def test_a_visible_hopper_does_not_get_it_unasked(stand_in):
    assert {ongrain.compile(LAYERS, name).target for name in ("auto", "cuda")} == {"cuda:sm_90"}
