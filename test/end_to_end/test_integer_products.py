"""Products of narrow integers on the CPU, which go several steps of K at a time, against NumPy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ongrain

from .fences import run_fenced


def extremes(shape, dtype, seed=0):
    """Half are at the type's limits, where an instruction that saturates would show."""
    limits, generator = np.iinfo(dtype), np.random.default_rng(seed)
    values = generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    ends = generator.choice(np.array([limits.min, limits.max], dtype), shape)
    return np.where(generator.random(shape) < 0.5, ends, values)


def centred_product(xp, a, b, a_zero, b_zero):
    a, b, a_zero, b_zero = (x.astype(np.int32) for x in (a, b, a_zero, b_zero))
    return (a - a_zero) @ (b - b_zero)


def compiled(function, arrays, constant, target):
    text = jax.jit(function).lower(*arrays).as_text()
    return ongrain.compile(text, target, constants={n: arrays[n] for n in constant})


def operands(rows, k, columns, left, right):
    shapes = ((rows, k), left), ((k, columns), right), ((), left), ((columns,), right)
    return [extremes(*each, seed=n) for n, each in enumerate(shapes)]


@pytest.mark.parametrize(
    ("sizes", "left", "right", "constant"),
    [
        ((67, 132, 45), np.uint8, np.int8, (1, 3)),
        ((1, 2308, 77), np.uint8, np.uint8, (1, 3)),
        ((50, 2312, 19), np.int8, np.int8, ()),
        ((131, 36, 9), np.int8, np.uint8, (0,)),
        ((33, 75, 41), np.uint8, np.int8, (1, 3)),
        ((33, 74, 65), np.uint8, np.int8, (1, 3)),
        ((29, 46, 37), np.int16, np.int8, ()),
    ],
    ids=[
        "weights",
        "one row",
        "arguments",
        "left weights",
        "odd K",
        "K of pairs",
        "too wide for pairs",
    ],
)
@pytest.mark.sweep
def test_zero_points(sizes, left, right, constant, dots_target):
    arrays = operands(*sizes, left, right)
    program = compiled(lambda *x: centred_product(jnp, *x), arrays, constant, dots_target)
    [actual] = run_fenced(program, *(x for n, x in enumerate(arrays) if n not in constant))
    np.testing.assert_array_equal(actual, centred_product(np, *arrays))


@pytest.mark.parametrize(("left", "largest"), [(np.uint8, 64), (np.int8, 64), (np.uint8, 65)])
def test_pairs_of_bytes_are_added_in_16_bits_only_if_they_fit(left, largest, host_like):
    a, b, a_zero, b_zero = operands(29, 132, 45, left, np.int8)
    arrays = a, b.clip(-largest, largest), a_zero, b_zero * 0
    function = partial(centred_product, jnp)
    [kernel] = compiled(function, arrays, (1, 3), "cpu:x86-64-v3").kernels[-1:]
    assert ("vpmaddubsw" in kernel.code) == (largest == 64)
    [actual] = run_fenced(compiled(function, arrays, (1, 3), host_like("x86-64-v3")), a, a_zero)
    np.testing.assert_array_equal(actual, centred_product(np, *arrays))


@pytest.mark.parametrize("dtype", [np.int16, np.uint16])
def test_sums_of_halves_wrap_as_any_others_do(dtype, dots_target):
    arrays = extremes((23, 58), dtype), extremes((58, 35), dtype, seed=1)

    def product(a, b):
        return a.astype(np.int32) @ b.astype(np.int32)

    program = compiled(product, arrays, (), dots_target)
    np.testing.assert_array_equal(program(*arrays), product(*arrays))


@pytest.mark.parametrize("channels", [8, 3])
def test_a_padded_convolution(dots_target, channels):
    image = extremes((2, 11, 13, channels), np.uint8)
    filters = extremes((3, 3, channels, 21), np.int8)

    def convolve(x, w):
        centred, names = x.astype(np.int32) - 7, ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            centred, w.astype(np.int32), (1, 1), "SAME", dimension_numbers=names
        )

    padded = np.pad(image.astype(np.int32) - 7, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = sliding_window_view(padded, (3, 3), (1, 2))
    expected = np.einsum("nyxcij,ijcf->nyxf", windows, filters.astype(np.int32))
    [actual] = run_fenced(compiled(convolve, [image, filters], (1,), dots_target), image)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("target", ["cpu:x86-64-v3", "cpu:x86-64-v4"])
def test_bytes_go_in_pairs_and_weights_stay_bytes(target):
    arrays = operands(96, 384, 256, np.uint8, np.int8)
    program = compiled(lambda *x: centred_product(jnp, *x), arrays, (1, 3), target)
    [kernel] = program.kernels
    assert "vpmaddwd" in kernel.code
    assert "vpmulld" not in kernel.code
    assert sum(x.size for x in program._executable.constants) == 384 * 256 + 256


@pytest.mark.parametrize(("k", "columns"), [(75, 64), (132, 65)])
def test_vnni_takes_an_odd_k_and_a_last_column_alone(k, columns):
    arrays = operands(33, k, columns, np.uint8, np.int8)
    program = compiled(partial(centred_product, jnp), arrays, (1, 3), "cpu:x86-64-v4+vnni")
    assert any("vpdpbusd" in kernel.code for kernel in program.kernels)


def test_a_quantized_depthwise_layer_has_its_weights_as_floats(dots_target):
    image, filters = extremes((1, 5, 7, 520), np.uint8), extremes((3, 3, 1, 520), np.int8)
    scales, names = 2 ** (np.arange(520, dtype="f4") % 3), ("NHWC", "HWIO", "NHWC")

    def convolve(x, w):
        x, w = x.astype("f4") - 7, w.astype("f4") * scales
        return jax.lax.conv_general_dilated(x, w, (1, 1), "VALID", None, None, names, 520)

    program = compiled(convolve, [image, filters], (1,), dots_target)
    windows = sliding_window_view(image - np.float32(7), (3, 3), (1, 2))
    expected = np.einsum("nyxcij,ijc->nyxc", windows, filters[:, :, 0] * scales)
    np.testing.assert_array_equal(program(image), expected)
    assert [x.element for x in program.report.tensors if x.role == "constant"] == ["f32"]
