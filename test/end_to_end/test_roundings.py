"""A value has one rounding for all its users, however the graph is divided into kernels."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import ongrain

from .text import assert_same_bits, normal

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32]
HALVES = FLOATS[:2]


def traced(function, *arrays):
    return jax.jit(function).lower(*arrays).as_text()


def test_a_softmax_of_scaled_scores_that_are_all_masked(run):
    x, mask = normal(4, 33), np.full((4, 33), np.finfo(np.float32).min)
    source = traced(lambda x, mask: jax.nn.softmax((x + mask) * 0.17677), x, mask)
    np.testing.assert_allclose(run(source, x, mask)[0], np.full((4, 33), 1 / 33), rtol=1e-6)


@pytest.mark.parametrize("shape", [(4, 33), (2, 70_001)], ids=["short", "long"])
def test_logarithms_of_sums_of_huge_scores(run, shape):
    x = normal(*shape)
    source = traced(lambda x: (jax.nn.logsumexp(x * 1e10, -1), jax.nn.log_softmax(x * 1e6)), x)
    total, logs = run(source, x)
    np.testing.assert_array_equal(total, (x * np.float32(1e10)).max(-1))
    np.testing.assert_array_equal(logs.max(-1), np.zeros(shape[0]))


@pytest.mark.parametrize("fusion", ["tiled", "off"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_nothing_exceeds_its_maximum(run, dtype, fusion):
    def gaps(x, w):
        y = (x + 0.3) * w * 1001
        top = y.max(-1, keepdims=True)
        return y - top, (y + -top).T, y / top, (x.T * 1001).T - (x * 1001).max(-1, keepdims=True)

    x, w = abs(normal(37, 45, dtype=dtype)), abs(normal(45, dtype=dtype, seed=1))
    difference, turned, ratio, recomputed = run(traced(gaps, x, w), x, w, fusion=fusion)
    for each in difference, turned.T, ratio - dtype(1), recomputed:
        np.testing.assert_array_equal(each.astype(np.float32).max(-1), np.zeros(37))


def test_a_product_is_rounded_before_it_is_added(run):
    a, b, c = (normal(19, 45, seed=n) for n in range(3))
    assert_same_bits(run(traced(lambda a, b, c: a * b + c, a, b, c), a, b, c)[0], a * b + c)


@pytest.mark.parametrize("fusion", ["tiled", "off"])
@pytest.mark.parametrize("dtype", HALVES)
def test_a_half_stays_in_f32_only_for_a_lone_user(run, dtype, fusion):
    a, b, c = (normal(19, 45, dtype=dtype, seed=n) for n in range(3))
    wide = a.astype(np.float32) + b.astype(np.float32)
    [alone] = run(traced(lambda a, b, c: (a + b) * c, a, b, c), a, b, c, fusion=fusion)
    assert_same_bits(alone, (wide * c.astype(np.float32)).astype(dtype))
    shared, _ = run(traced(lambda a, b, c: ((a + b) * c, a + b), a, b, c), a, b, c, fusion=fusion)
    assert_same_bits(shared, (a + b) * c)


@pytest.mark.parametrize("shape", [(70, 130, 5), (300, 7, 9), (33, 50, 100)])
def test_a_sum_is_the_same_for_readers_in_two_directions(run, shape):
    def both(x, y):
        total = x.sum(-1)
        return total * y, total.T * y[0, 0]

    x, ones = normal(*shape), np.ones(shape[:2], np.float32)
    first, second = run(traced(both, x, ones), x, ones)
    assert_same_bits(first, second.T.copy())


def test_a_sum_of_products_still_takes_one_instruction_a_term():
    x = normal(64, 1024)
    source = traced(lambda x, y: (x * y).sum(-1), x, x)
    assert "fma.rn.f32" in ongrain.compile(source, target="cuda").kernels[0].code
    assert "vfmadd" in ongrain.compile(source, target="cpu:x86-64-v3").kernels[0].code


def test_a_quotient_is_rounded_correctly_on_any_way_to_a_whole_number(run):
    def rounded(a, b):
        return jnp.round(a / b / 2), jnp.floor((a / b).T), (a / b / 5 * 255).astype(jnp.uint8)

    b = np.arange(1, 1 + 6 * 97, dtype=np.float32).reshape(6, 97)
    a = b * np.arange(6, dtype=np.float32)[:, None]
    halves, floors, pixels = run(traced(rounded, a, b), a, b)
    np.testing.assert_array_equal(halves, np.round(a / b / 2))
    np.testing.assert_array_equal(floors, np.floor((a / b).T))
    np.testing.assert_array_equal(pixels, (a / b / 5 * 255).astype(np.uint8))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("shape", [(5, 37, 3), (4, 9, 50)], ids=["last", "first"])
def test_a_constant_divisor_for_each_channel(run, shape, dtype):
    divisors = np.array([0.229, -41, 1e-7, 0][: min(shape)], dtype)
    divisors = divisors.reshape([n if n == min(shape) else 1 for n in shape])
    x = normal(*shape, dtype=dtype)
    with np.errstate(all="ignore"):
        assert_same_bits(run(traced(lambda x: x / divisors, x), x)[0], x / divisors)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_clamp_before_a_cast_counts_only_if_it_is_tighter(run, dtype):
    jax, limits = pytest.importorskip("jax"), np.iinfo(dtype)
    x = np.array(
        [np.nan, -np.inf, -129, -128.5, -0.5, -0.0, 0.9, 126.5, 127, 254.9, 256, np.inf], "f4"
    )

    def casts(xp, x):
        bounds = [(limits.min + n, limits.max - m) for n, m in ((0, 0), (1, 0), (-1, 1))]
        return [xp.minimum(xp.maximum(x + 0, low), high) for low, high in bounds]

    source = jax.jit(lambda x: [y.astype(dtype) for y in casts(jax.numpy, x)]).lower(x).as_text()
    for actual, floats in zip(run(source, x), casts(np, x), strict=True):
        expected = np.nan_to_num(floats).clip(limits.min, limits.max).astype(dtype)
        np.testing.assert_array_equal(actual, expected)


def test_a_relu_passes_nan_on_and_no_negative_zero(run):
    jax, x = pytest.importorskip("jax"), np.array([np.nan, -0.0, -1, 1e-45, 2] * 9, "f4")
    [actual] = run(jax.jit(lambda x: jax.lax.max(x, 0.0)).lower(x).as_text(), x)
    np.testing.assert_array_equal(actual, np.array([np.nan, 0, 0, 1e-45, 2] * 9, "f4"))
    assert not np.signbit(actual[1::5]).any()
