"""Convolutions with holes between their inputs, which are split into phases."""

import numpy as np
import pytest

import ongrain

from .text import count

jax = pytest.importorskip("jax")
lax = jax.lax


def convolution(labels, holes, padding, **options):
    options = {"window_strides": [1] * len(holes), **options}
    numbers = labels.split()
    return lambda x, w: lax.conv_general_dilated(
        x, w, padding=padding, lhs_dilation=holes, dimension_numbers=numbers, **options
    )


def whole(shape, dtype):
    low = 0 if np.dtype(dtype).kind == "u" else -3
    return np.random.default_rng(shape).integers(low, 4, shape).astype(dtype)


CASES = {
    "one product": ("NCHW OIHW NCHW", (2, 2), [(2, 2), (2, 2)], {}, (2, 5, 3, 7), (6, 5, 4, 4)),
    "four products": ("NHWC HWIO NCHW", (2, 3), [(1, 2), (4, 0)], {}, (1, 4, 5, 6), (3, 5, 6, 7)),
    "phases with no tap": ("NCW OIW NCW", (5,), [(1, 7)], {}, (2, 4, 6), (9, 4, 2)),
    "cropped": ("NWC WIO NWC", (3,), [(-4, -2)], {}, (1, 9, 8), (4, 8, 3)),
    "far past the input": ("NCW OIW NCW", (2,), [(-7, 12)], {}, (1, 4, 3), (5, 4, 3)),
    "one input": ("NCW OIW NCW", (4,), [(5, 6)], {}, (3, 4, 1), (5, 4, 6)),
    "a stride on one axis": (
        *("NCHW OIHW NHWC", (2, 2), [(1, 1), (2, 0)], {"window_strides": (3, 1)}),
        *((1, 4, 6, 5), (7, 4, 2, 3)),
    ),
    "groups": ("NWC WIO NWC", (2,), [(2, 1)], {"feature_group_count": 3}, (2, 5, 12), (3, 4, 15)),
    "batch groups": (
        "NCW OIW NCW",
        (3,),
        [(2, 1)],
        {"batch_group_count": 2},
        (4, 4, 5),
        (10, 4, 4),
    ),
}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*((name, "f4") for name in CASES), *(("four products", kind) for kind in ("f2", "u1", "i4"))],
)
@pytest.mark.sweep
def test_against_xla(run, name, dtype):
    labels, holes, padding, options, *shapes = CASES[name]
    function, arrays = (
        convolution(labels, holes, padding, **options),
        [whole(s, dtype) for s in shapes],
    )
    with jax.default_device(jax.devices("cpu")[0]):
        expected = function(*(array.astype("f4") for array in arrays))
    [result] = run(jax.jit(function).lower(*arrays).as_text(), *arrays)
    np.testing.assert_array_equal(result, np.asarray(expected).astype("i4").astype(dtype))


@pytest.mark.parametrize("constants", [False, True])
def test_what_is_not_finite_spreads_as_if_the_holes_were_zeros(run, constants):
    x, w = whole((1, 4, 6), "f4"), whole((5, 4, 5), "f4")
    x[0, 1, 4], w[0, 2, 1], w[2, 0, 3], w[2, 1, 0], w[3, 3, 4] = (
        np.inf,
        np.inf,
        -np.inf,
        np.inf,
        np.nan,
    )
    w[3, 0, 0] = np.inf
    spaced = np.zeros((4, 2 + 16 + 3), "f4")
    spaced[:, 2:18:3] = x[0]
    windows = np.lib.stride_tricks.sliding_window_view(spaced, 5, axis=1)
    with np.errstate(invalid="ignore"):
        expected = (w[:, :, None] * windows).sum((1, 3))
    assert np.isinf(expected[0]).any() and np.isfinite(expected[1]).any()
    source = jax.jit(convolution("NCW OIW NCW", (3,), [(2, 3)])).lower(x, w).as_text()
    [result] = run(source, x, constants={1: w}) if constants else run(source, x, w)
    np.testing.assert_array_equal(result[0], expected)


def test_no_tap_is_multiplied_by_a_hole_and_every_kernel_is_on_grain():
    shapes = (
        jax.ShapeDtypeStruct((4, 256, 32, 32), "f4"),
        jax.ShapeDtypeStruct((128, 256, 3, 3), "f4"),
    )
    function = convolution("NCHW OIHW NCHW", (2, 2), [(1, 2), (1, 2)])
    launches = count(ongrain.compile(jax.jit(function).lower(*shapes).as_text(), target="cuda"), 5)
    with_holes = 4 * 64 * 64 * 128 * 256 * 9
    assert sum(launch.instructions for launch in launches) < with_holes / 2
    assert all(launch.on_grain(0.5) for launch in launches)


def onnx_source(weight=None):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        upsample (float[1, 4, 6] x, float[4, 5, 5] w) => (float[1, 5, 18] y) {
            wide = ConvTranspose <strides = [3], pads = [1, 1]> (x, w)
            y = Neg(wide)
        }""")
    if weight is not None:
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return model


@pytest.mark.parametrize("is_finite", [False, True])
@pytest.mark.parametrize("constants", [False, True])
def test_in_onnx_a_weight_meets_only_the_inputs(run, constants, is_finite):
    x, w = whole((1, 4, 6), "f4"), whole((4, 5, 5), "f4")
    if not is_finite:
        w[2, 0, 1], w[0, 2, 3], w[1, 2, 3], w[3, 3, 4] = np.inf, -np.inf, np.inf, np.nan
    expected = np.zeros((5, 20), "f4")
    with np.errstate(invalid="ignore"):
        for place in range(6):
            expected[:, 3 * place : 3 * place + 5] += (x[0, :, place, None, None] * w).sum(0)
    [result] = run(onnx_source(w), x) if constants else run(onnx_source(), x, w)
    np.testing.assert_array_equal(result[0], -expected[:, 1:-1])


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_finite_constant_weights_need_no_more_kernels_than_in_stablehlo(target):
    x, w = whole((1, 4, 6), "f4"), whole((4, 5, 5), "f4")
    function = convolution("NCW IOW NCW", (3,), [(3, 3)])
    plain = jax.jit(lambda x: -function(x, w)).lower(x).as_text()
    found, expected = (ongrain.compile(each, target=target) for each in (onnx_source(w), plain))
    assert len(found.kernels) == len(expected.kernels)


def test_windows_that_a_loop_shares_are_not_written_out():
    torch = pytest.importorskip("torch")

    class Upward(torch.nn.Module):
        def forward(self, x, w):
            return torch.nn.functional.conv_transpose2d(x, w, padding=1)

    x, w = torch.randn(2, 16, 21, 23), torch.randn(16, 8, 3, 3)
    program = ongrain.compile(Upward(), "cpu", [x, w])
    torch.testing.assert_close(program(x, w), Upward()(x, w), rtol=1e-4, atol=1e-4)
    assert max(np.prod(tensor.shape) for tensor in program.report.tensors) < 2 * x.numel()
