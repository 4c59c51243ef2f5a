"""A CPU's products and attention at symbolic sizes, against NumPy, at the edges of their blocks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ongrain
from ongrain.dialects.algebra.size import evaluate

SIZES = [(1, 1), (5, 3), (6, 16), (7, 17), (47, 31), (49, 65), (131, 1030), (300, 129)]
WEIGHTS = np.random.default_rng(0).integers(-3, 4, (70, 200)).astype(np.float32)


def compiled(function, shapes, target, hints):
    scope = jax.export.SymbolicScope()
    specs = [jax.ShapeDtypeStruct(jax.export.symbolic_shape(x, scope=scope), "f4") for x in shapes]
    names = [[n if isinstance(n, int) else str(n) for n in spec.shape] for spec in specs]
    exported = jax.export.export(jax.jit(function))(*specs)
    return ongrain.compile(exported, target, arrays(shapes, *hints), dynamic_shapes=names)


def arrays(shapes, m, n):
    generator = np.random.default_rng(m + n)
    extents = ([{"m": m, "n": n}.get(x) or int(x) for x in shape.split(", ")] for shape in shapes)
    return [generator.integers(-3, 4, shape).astype(np.float32) for shape in extents]


PRODUCTS = {
    "rows by weights": (["2, m, 70"], lambda x: x @ WEIGHTS + 1),
    "columns": (["2, 9, 40", "2, n, 40"], lambda x, y: x @ y.mT),
    "sums": (["n, 21", "n, 50"], lambda x, y: x.T @ y),
    "all three": (["m, n", "n, m"], lambda x, y: x @ y),
    "transposed result": (["m, 33", "33, n"], lambda x, y: (x @ y).T),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_is_one_kernel_and_exact_at_every_size(name, lanes_target):
    shapes, function = PRODUCTS[name]
    program = compiled(function, shapes, lanes_target, (96, 160))
    assert len(program.kernels) == 1
    for sizes in SIZES:
        inputs = arrays(shapes, *sizes)
        np.testing.assert_array_equal(program(*inputs), function(*inputs))


def attention(np, q, k, v, bias=None):
    scores = q @ k.mT / 16
    if bias is None:
        rows, columns = (np.arange(count) for count in scores.shape[1:])
        scores = np.where(columns <= rows[:, None], scores, -np.inf)
    else:
        scores = np.where(bias > 0, -1e30, scores)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


@pytest.mark.parametrize("mask", [[], ["m, n"], ["3, 1, n"]], ids=["causal", "full", "padding"])
def test_attention_keeps_its_scores_out_of_memory_at_every_size(mask, lanes_target):
    shapes = ["3, m, 32", "3, n, 32", "3, n, 24", *mask]
    program = compiled(lambda *x: attention(jnp, *x), shapes, lanes_target, (256, 320))
    assert len(program.kernels) == 1
    for sizes in SIZES:
        inputs = arrays(shapes, *sizes)
        expected = attention(np, *(x.astype(np.float64) for x in inputs))
        np.testing.assert_allclose(program(*inputs), expected, atol=2e-5)


def after_a_cache(np, q, k, v, bias=None):
    """Each key head has several query heads. The last query sees the last key."""
    scores = np.einsum("qghd,gkd->ghqk", q, k) / 16
    ahead = np.arange(k.shape[1]) - np.arange(q.shape[0])[:, None] - k.shape[1] + q.shape[0]
    scores = np.where(ahead <= 0 if bias is None else (bias > -3) | (ahead == 0), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.einsum("ghqk,gkd->qghd", weights / weights.sum(-1, keepdims=True), v)


@pytest.mark.parametrize("mask", [[], pytest.param(["m, n"], marks=pytest.mark.slow)])
def test_heads_that_share_keys_are_one_task_for_one_of_any_number_of_queries(mask, host_like):
    shapes = ["m, 2, 3, 20", "2, n, 20", "2, n, 27", *mask]
    program = compiled(lambda *x: after_a_cache(jnp, *x), shapes, host_like("x86-64-v3"), (64, 256))
    [kernel] = program.kernels
    assert evaluate(kernel.grid[0], {"m": 1}) == 2
    for sizes in (1, 1), (1, 530), (2, 65), (3, 3), (6, 16), (11, 200), (70, 131):
        inputs = arrays(shapes, *sizes)
        expected = after_a_cache(np, *(x.astype(np.float64) for x in inputs))
        np.testing.assert_allclose(program(*inputs), expected, atol=2e-5)


def test_decoding_splits_any_number_of_keys_into_parts_of_one_size(host_like):
    shapes = ["1, 2, 7, 64", "2, n, 64", "2, n, 48", "1, n"]
    program = compiled(lambda *x: after_a_cache(jnp, *x), shapes, host_like("x86-64-v3"), (1, 4000))
    parts, _ = program.kernels
    assert [evaluate(parts.grid[0], {"n": n}) for n in (512, 513, 5000)] == [2, 4, 20]
    for keys in 1, 511, 512, 513, 3001:
        inputs = arrays(shapes, 1, keys)
        inputs[-1][:, 400:1100] = -3  # One part has no key left.
        expected = after_a_cache(np, *(x.astype(np.float64) for x in inputs))
        np.testing.assert_allclose(program(*inputs), expected, atol=2e-5)
