"""Attention that JAX differentiates, in one program with its gradients, against XLA in f64.

The maximum is differentiated too, by a test of each score for equality with it. That would give NaN
if two kernels rounded a score in two ways.
"""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import ongrain

from .fences import run_fenced
from .test_nested_products import Attention, holds_no_scores

VARIANTS = {
    "causal, grouped": Attention(mask="causal", sharing=3, heads_inside=True),
    "plain": Attention(),
    "window, alibi": Attention(mask="window", bias="alibi", norm="afterwards"),
    "boolean, capped": Attention(batch=2, mask="boolean", bias="capped"),
    "additive, relative": Attention(batch=2, mask="additive", bias="relative"),
    "padding, a cache": Attention(batch=2, mask="padding", new_keys=83),
    "causal padding, one key head": Attention(groups=1, sharing=4, mask="causal padding"),
    "squares": Attention(mask="causal", norm="squares"),
    "a norm between": Attention(norm="layer"),
    "equal widths": Attention(queries=131, keys=131, width=32, value_width=32, mask="reversed"),
}


def with_gradients(attention):
    def function(query, keys, values, *rest):
        output, pull = jax.vjp(lambda *x: attention(jnp, *x, *rest), query, keys, values)
        return output, pull(jnp.cos(output))

    return jax.jit(function, keep_unused=True)


def check(attention, target, **options):
    arrays, function = attention.arrays(), with_gradients(attention)
    program = ongrain.compile(function.lower(*arrays).as_text(), target, **options)
    with jax.enable_x64():
        wide = jax.tree.map(lambda x: x if x.dtype == bool else x.astype(np.float64), arrays)
        expected = [np.asarray(each) for each in jax.tree.leaves(function(*wide))]
    leaves = jax.tree.leaves(arrays)
    is_gpu = target.startswith("cuda")
    actual = program.simulate(*leaves).outputs if is_gpu else run_fenced(program, *leaves)
    for got, wanted in zip(actual, expected, strict=True):
        bound = 40 * float(ml_dtypes.finfo(attention.dtype).eps) * abs(wanted).max()
        np.testing.assert_allclose(got.astype(np.float64), wanted, 0, bound, equal_nan=False)
    assert holds_no_scores(program, attention)
    return actual


def mostly_slow(names):
    return [pytest.param(x, marks=[pytest.mark.slow] * (n > 0)) for n, x in enumerate(names)]


@pytest.mark.parametrize("name", mostly_slow(VARIANTS))
def test_gradients_on_a_cpu(name, host_like):
    check(VARIANTS[name], host_like("x86-64-v3"))


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_gradients_on_a_gpu(name):
    check(replace(VARIANTS[name], dtype=np.float16), "cuda")


@pytest.mark.slow
def test_gradients_do_not_depend_on_the_threads():
    alone, shared = (check(VARIANTS["plain"], "cpu", threads=count) for count in (1, 3))
    for first, second in zip(alone, shared, strict=True):
        np.testing.assert_array_equal(first, second)


def test_16384_tokens_and_their_gradients_take_under_64_mib():
    attention = Attention(groups=2, queries=16384, keys=16384, width=64, mask="causal")
    heads, unused = jax.ShapeDtypeStruct((1, 2, 16384, 64), np.float32), np.ones((1, 1, 1, 1), bool)
    lowered = with_gradients(attention).lower(heads, [heads], [heads], unused, None, None)
    program = ongrain.compile(lowered.as_text(), "cpu:x86-64-v3")
    scratch = max(kernel.shared_bytes for kernel in program.kernels)
    assert program.report.temp_bytes + 8 * scratch < 64 << 20


def along_both_sides(xp, mask, q, k, v, g, allowed):
    ahead = xp.arange(k.shape[1]) - xp.arange(q.shape[1])[:, None]
    seen = {"none": True, "causal": ahead <= 0, "band": abs(ahead - 70) < 30, "data": allowed}[mask]
    weights = xp.where(seen, xp.maximum(q @ k.mT, 0), 0)
    slopes = weights * (g @ v.mT)
    return (slopes @ k).mT + 1, slopes.mT @ q, weights.mT @ g


@pytest.mark.parametrize(
    ("mask", "heads", "queries", "keys", "width", "dtype"),
    [
        ("causal", 7, 203, 268, 10, np.float32),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("none", 17, 131, 77, 7, np.float32),
                ("band", 8, 333, 390, 24, np.float32),
                ("data", 16, 197, 211, 17, np.float32),
                ("none", 8, 230, 258, 31, np.float64),
            ]
        ),
    ],
)
def test_sums_along_both_sides_share_their_first_products(
    mask, heads, queries, keys, width, dtype, lanes_target
):
    """Small integers make every sum exact."""
    generator = np.random.default_rng(0)
    shapes = (queries, width), (keys, width), (keys, width + 5), (queries, width + 5)
    arrays = [generator.integers(-2, 3, (heads, *shape)).astype(dtype) for shape in shapes]
    arrays.append(np.arange(keys) // 50 % 3 == np.arange(queries)[:, None] // 90)
    with jax.enable_x64(dtype == np.float64):
        function = jax.jit(partial(along_both_sides, jnp, mask), keep_unused=True)
        program = ongrain.compile(function.lower(*arrays).as_text(), lanes_target)
    for got, wanted in zip(
        run_fenced(program, *arrays), along_both_sides(np, mask, *arrays), strict=True
    ):
        np.testing.assert_array_equal(got, wanted)
    work = sum(kernel.multiply_adds for kernel in program.report.kernels)
    assert work == heads * queries * keys * (5 * width + 10)
