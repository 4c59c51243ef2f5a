"""Attention and other nested products by wgmma, against NumPy."""

import random
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ongrain
from ongrain.compiler.tensor_maps import tensor_maps_of
from ongrain.passes.gpu.schedule.nests import search

from ..simulator.test_witnesses import forms, witnessed_on_hopper
from .test_gpu_nests import BF16, F16, HALVES, SHAPES, WEIGHTINGS, check, in_f64, normal, slow_but
from .test_hopper import HOPPER, complaints_of_ptxas, needs_ptxas
from .test_nested_products import compiled, random_attention, softmax

WIDE = {
    name: replace(x, groups=1, queries=max(x.queries, 70), value_width=(72, 40, 136)[n % 3])
    for n, (name, x) in enumerate(HALVES.items())
    if name != "heads of 512"
}


def by_wgmma(program):
    [kernel] = program.kernels
    assert "wgmma" in kernel.code and "mma.sync" not in kernel.code
    assert forms(kernel.code) - witnessed_on_hopper() == set()
    return kernel


@pytest.fixture(params=[64, pytest.param(128, marks=pytest.mark.slow)])
def rows(request, monkeypatch):
    """The model gives two warpgroups only to what would take minutes to simulate."""
    usual = search._tiles

    def tiles(form):
        return ([x._replace(rows=request.param) for x in each] for each in usual(form))

    monkeypatch.setattr(search, "_tiles", tiles)


@pytest.mark.parametrize("name", slow_but(["window, alibi"], WIDE))
def test_a_variant(name, rows):
    by_wgmma(check(WIDE[name], WIDE[name].arrays(), HOPPER, cache=False)[0])


@pytest.mark.parametrize("function", slow_but(WEIGHTINGS[:1], WEIGHTINGS[:3]))
def test_a_block_skips_steps_only_as_a_whole(function, rows):
    """A block's rows have no key, then only some of a block's warps have none."""
    allowed = np.random.default_rng(1).random((200, 150)) < 0.5
    allowed[:144] = allowed[150] = allowed[:, 100:] = False
    arrays = [*normal(F16, (200, 32), (150, 32), (150, 48)), allowed]
    by_wgmma(check(function, arrays, HOPPER, cache=False)[0])


@pytest.mark.slow
@pytest.mark.parametrize("number", range(60))
def test_a_random_variant(number):
    """Of any widths, so that TMA copies some and threads others."""
    attention, pick = random_attention(number), random.Random(number).choice
    attention = replace(
        attention,
        batch=1,
        queries=pick([64, 70, 131]),
        keys=pick([64, 77, 200]) + attention.new_keys,
        width=pick([8, 20, 36, 64, 80, 101, 136]),
        value_width=pick([33, 64, 72, 100, 136]),
        norm=pick(["softmax", "afterwards", "zero rows"]),
        dtype=pick([F16, F16 if attention.bias == "alibi" else BF16]),  # Its scores are large.
    )
    check(attention, attention.arrays(), HOPPER)


@pytest.mark.slow
def test_gradients():
    def attention(q, k, v):
        return softmax(jnp, jnp.where(np.tri(136, 200, dtype=bool), q @ k.T / 6, -jnp.inf)) @ v

    def gradients(upstream, *inputs):
        return jax.vjp(attention, *inputs)[1](upstream)

    arrays = normal(F16, (136, 64), (136, 40), (200, 40), (200, 64))
    program = ongrain.compile(jax.jit(gradients).lower(*arrays).as_text(), HOPPER)
    assert any("wgmma" in kernel.code for kernel in program.kernels)
    expected = gradients(*(array.astype(np.float32) for array in arrays))
    for found, wanted in zip(program.simulate(*arrays).outputs, expected, strict=True):
        np.testing.assert_allclose(found, wanted, 2e-2, 2e-2)


@pytest.mark.slow
def test_operands_that_lie_the_other_way(rows):
    def attention(xp, q, k, v):
        return softmax(xp, q.T @ k / 4) @ v.T

    arrays = normal(F16, (24, 136), (24, 200), (72, 200))
    assert len(tensor_maps_of(by_wgmma(check(attention, arrays, HOPPER, cache=False)[0]).code)) == 2


@needs_ptxas
@pytest.mark.parametrize("name", slow_but([], [x for x in SHAPES if x not in ("decoding", "f32")]))
def test_ptxas_has_no_complaint(name, tmp_path):
    kernel = by_wgmma(compiled(SHAPES[name], HOPPER, SHAPES[name].arrays()))
    assert complaints_of_ptxas(kernel.code, tmp_path) == []


@pytest.mark.slow
def test_symbolic_lengths():
    def attention(xp, q, k, v):
        ahead = xp.arange(k.shape[1]) - xp.arange(q.shape[1])[:, None] - k.shape[1] + q.shape[1]
        scores = xp.where(ahead <= 0, q @ k.swapaxes(1, 2) / 4, -xp.inf)
        powers = xp.exp(scores - scores.max(-1, keepdims=True, initial=-xp.inf))
        return powers / powers.sum(-1, keepdims=True) @ v

    shapes, scope = ("b, n, 16", "b, m, 16", "b, m, 64"), jax.export.SymbolicScope()
    specs = [jax.ShapeDtypeStruct(jax.export.symbolic_shape(x, scope=scope), F16) for x in shapes]
    exported = jax.export.export(jax.jit(lambda *x: attention(jnp, *x)))(*specs)
    program = ongrain.compile(exported, HOPPER)
    assert by_wgmma(program).code.count('"buffer"') == 2
    for b, n, m in (1, 1, 1), (2, 65, 64), (1, 130, 257):
        arrays = normal(F16, (b, n, 16), (b, m, 16), (b, m, 64))
        [actual] = program.simulate(*arrays).outputs
        np.testing.assert_allclose(actual, in_f64(attention, arrays), 1e-2, 1e-2)
