"""Attention and other nested products on a GPU: values in the simulator, launches and counters."""

import random
from dataclasses import replace

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import ongrain

from .test_nested_products import (
    SURROUNDINGS,
    VARIANTS,
    Attention,
    compiled,
    holds_no_scores,
    random_attention,
    softmax,
)

F16, BF16 = np.float16, ml_dtypes.bfloat16
slow = pytest.mark.slow


def slow_but(usual, every):
    return [pytest.param(x, marks=[] if x in usual else [slow]) for x in every]


def in_f64(function, arrays):
    wide = jax.tree.map(lambda x: x if x.dtype == bool else x.astype(np.float64), arrays)
    with np.errstate(invalid="ignore", divide="ignore"):
        return function(np, *wide)


def check(function, arrays, target="cuda", **options):
    """Returns the program, and the counters of its launches."""
    with jax.enable_x64(arrays[0].dtype == np.float64):
        lowered = jax.jit(lambda *x: function(jnp, *x), keep_unused=True).lower(*arrays)
    program = ongrain.compile(lowered.as_text(), target=target, **options)
    expected, given = in_f64(function, arrays), jax.tree.leaves(arrays)
    run = program.simulate(
        *(x for n, x in enumerate(given) if n not in options.get("constants", ()))
    )
    tolerance = (8 if arrays[0].itemsize == 2 else 100) * float(
        ml_dtypes.finfo(arrays[0].dtype).eps
    )
    for got, wanted in zip(run.outputs, jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(got.astype(np.float64), wanted, tolerance, tolerance)
    return program, run.kernels


def normal(dtype, *shapes):
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape).astype(dtype) for shape in shapes]


HALVES = {
    name: replace(x, dtype=(F16, BF16)[n % 2]) for n, (name, x) in enumerate(VARIANTS.items())
}
HALVES["heads of 512"] = Attention(groups=1, width=512, value_width=320, dtype=F16)
del HALVES["f64"]
USUAL = "causal, grouped", "additive, relative", "rows with no key, as NaN", "a norm between"


@pytest.mark.parametrize("name", slow_but(USUAL, HALVES))
def test_a_variant_in_16_bits_is_one_launch_on_tensor_cores(name):
    program, [launch] = check(HALVES[name], HALVES[name].arrays())
    assert launch.mma_instructions
    assert program.report.temp_bytes == 0


@pytest.mark.parametrize("name", slow_but(["rows with no key, as zeros"], VARIANTS))
def test_a_variant_in_its_own_type(name):
    program, _ = check(VARIANTS[name], VARIANTS[name].arrays())
    assert name == "f64" or holds_no_scores(program, VARIANTS[name])


def test_tf32_goes_to_tensor_cores():
    attention = Attention(mask="causal")
    arrays = attention.arrays()
    text = jax.jit(lambda *x: attention(jnp, *x), keep_unused=True).lower(*arrays).as_text()
    run = ongrain.compile(text, "cuda", precision="tf32").simulate(*jax.tree.leaves(arrays))
    assert [bool(launch.mma_instructions) for launch in run.kernels] == [True]
    np.testing.assert_allclose(run.outputs[0], in_f64(attention, arrays), 0, 5e-3)


@pytest.mark.parametrize(
    ("sharing", "mask"), [(3, "padding"), pytest.param(1, "none", marks=slow)], ids=str
)
def test_decoding_is_two_launches_that_read_the_cache_once(sharing, mask):
    attention = Attention(2, 2, sharing, 1, 700, 0, 64, 32, mask, dtype=F16)
    _, (first, merge) = check(attention, attention.arrays())
    assert first.mma_instructions
    assert first.on_grain()
    assert first.global_bytes + merge.global_bytes < 1.15 * 2 * 2 * 700 * (64 + 32) * 2


@pytest.mark.parametrize("queries", slow_but([150], [150, 1]))
def test_narrow_heads_that_lie_side_by_side_are_read_together(queries):
    keys = 300 if queries > 1 else 1100
    attention = Attention(
        1, 8, 1, queries, keys, 0, 40, 40, "causal", "alibi", heads_inside=True, dtype=F16
    )
    _, launches = check(attention, attention.arrays())
    assert launches[0].dram_efficiency > 0.75


def remasked(xp, q, k, v, allowed):
    return xp.where(allowed, softmax(xp, xp.where(allowed, q @ k.T / 4, -xp.inf)), 0) @ v


def with_dropout(xp, q, k, v, allowed):
    weights = softmax(xp, xp.where(allowed, q @ k.T / 4, -xp.inf))
    return xp.where(k[:, 0] > 0.5, 0, weights * 1.5) @ v


def with_a_sink(xp, q, k, v, allowed):
    scores = xp.where(allowed, q @ k.T / 4, -xp.inf)
    peak = xp.maximum(scores.max(-1, keepdims=True), q[:, :1])
    powers = xp.exp(scores - peak)
    return powers / (powers.sum(-1, keepdims=True) + xp.exp(q[:, :1] - peak)) @ v


def differential(xp, q, k, v, allowed):
    scores = (xp.where(allowed, q[:, x] @ k[:, x].T / 4, -xp.inf) for x in np.s_[:16, 16:])
    first, second = (softmax(xp, each) for each in scores)
    return (first - second / 2) @ v


def through_logarithms(xp, q, k, v, allowed):
    scores = xp.where(allowed, q @ k.T / 4, -xp.inf)
    gaps = scores - scores.max(-1, keepdims=True)
    return xp.exp(gaps - xp.log(xp.exp(gaps).sum(-1, keepdims=True))) @ v


def by_sigmoids(xp, q, k, v, allowed):
    return xp.where(allowed, 1 / (1 + xp.exp(4 - q @ k.T / 4)), 0) @ v


WEIGHTINGS = remasked, with_dropout, with_a_sink, differential, through_logarithms, by_sigmoids


@pytest.mark.parametrize("dtype", slow_but([F16], [F16, np.float32]))
@pytest.mark.parametrize("function", slow_but(WEIGHTINGS[:2], WEIGHTINGS))
def test_rows_with_no_key_keep_their_meaning_in_other_weightings(function, dtype, request):
    """A whole block of rows has none, and so has one row among others."""
    allowed = np.random.default_rng(1).random((300, 333)) < 0.5
    allowed[:128] = allowed[150] = allowed[:, 200:] = False
    arrays = [*normal(dtype, (300, 32), (333, 32), (333, 24)), allowed]
    program, _ = check(function, arrays)
    if (function, dtype) == (by_sigmoids, F16):
        reason = "so few rows leave the GPU idle, and the model prefers two kernels"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    assert len(program.kernels) == 1


def test_later_keys_may_be_far_larger_than_earlier_ones():
    """The running maximum rises at each step, by more than an exponential could hold."""
    q, k, v = normal(np.float32, (40, 8), (200, 8), (200, 12))
    q[:, 0], k[:, 0] = np.linspace(-1, 1, 40), 4 * np.arange(200)
    text = jax.jit(lambda q, k, v: softmax(jnp, q @ k.T) @ v).lower(q, k, v).as_text()
    [actual] = ongrain.compile(text, "cuda").simulate(q, k, v).outputs
    np.testing.assert_allclose(actual, softmax(np, q.astype(float) @ k.T) @ v, 1e-3, 1e-3)


@pytest.mark.parametrize("dtype", slow_but([BF16], [F16, BF16]))
def test_the_error_is_no_more_than_that_of_unfused_attention(dtype):
    attention = Attention(groups=1, queries=128, keys=320, width=64, value_width=64, dtype=dtype)
    arrays = attention.arrays()
    text = jax.jit(lambda *x: attention(jnp, *x), keep_unused=True).lower(*arrays).as_text()
    programs = (ongrain.compile(text, "cuda", fusion=mode) for mode in ("tiled", "off"))
    outputs = (program.simulate(*jax.tree.leaves(arrays)).outputs[0] for program in programs)
    fused, unfused = (np.linalg.norm(x.astype(float) - in_f64(attention, arrays)) for x in outputs)
    assert fused <= unfused


@pytest.mark.parametrize(
    ("mask", "tokens", "share"),
    [
        ("causal", 512, 0.6),
        pytest.param("causal", 2048, 0.55, marks=slow),
        pytest.param("window", 512, 0.3, marks=slow),
        ("boolean", 512, 0.6),
        pytest.param("additive", 512, 0.6, marks=slow),
    ],
)
def test_products_that_a_mask_rules_out_are_not_done(mask, tokens, share):
    attention = Attention(1, 1, 1, tokens, tokens, 0, 16, 16, mask, dtype=F16)
    query, keys, values, allowed, _, table = attention.arrays()
    allowed[...] = np.tri(tokens)
    arrays = query, keys, values, allowed, np.where(allowed, 0, -np.inf).astype(F16), table
    _, [launch] = check(attention, arrays)
    assert 0 < launch.mma_instructions / 32 * (16 * 8 * 16) <= share * tokens**2 * 2 * 16


LARGE = Attention(2, 8, 1, 2048, 2048, 0, 64, 64, dtype=F16)
SHAPES = {
    "causal": replace(LARGE, mask="causal"),
    "128, heads inside": replace(LARGE, width=128, value_width=128, heads_inside=True, dtype=BF16),
    "40, heads inside": replace(LARGE, width=40, value_width=40, heads_inside=True, mask="causal"),
    "256, causal": replace(LARGE, width=256, value_width=256, heads_inside=True, mask="causal"),
    "72, grouped": replace(LARGE, sharing=3, width=72, value_width=72, heads_inside=True),
    "256, boolean": replace(LARGE, width=256, value_width=256, mask="boolean"),
    "80, additive": replace(LARGE, width=80, value_width=80, mask="additive"),
    "192 and 128": replace(LARGE, width=192, value_width=128, mask="window", bias="alibi"),
    "ragged, capped": replace(LARGE, queries=1500, keys=1501, mask="boolean", bias="capped"),
    "padded": replace(LARGE, mask="causal padding", norm="zero rows"),
    "after a cache": replace(LARGE, queries=512, new_keys=512, sharing=2, mask="causal"),
    "decoding": replace(LARGE, queries=1, sharing=4, keys=4097, width=128, value_width=128),
    "f32": replace(LARGE, mask="causal", dtype=np.float32),
}


@pytest.mark.parametrize("architecture", slow_but(["sm_90"], ["sm_80", "sm_90", "sm_90a"]))
@pytest.mark.parametrize("name", slow_but(["causal"], SHAPES))
def test_it_is_on_grain_and_does_not_spill(name, architecture, ptxas):
    attention = SHAPES[name]
    program = compiled(attention, f"cuda:{architecture}", arrays := attention.arrays())
    assert len(program.kernels) == 1 + (attention.queries == 1)
    assert all(ptxas(kernel.code, architecture)[1] == {0} for kernel in program.kernels)
    launches = program.simulate(*jax.tree.leaves(arrays), blocks=2).kernels
    # The guarantee has two thresholds. A mask's rows count as any others do.
    rows = [attention.width * arrays[0].itemsize, attention.keys * (attention.mask == "boolean")]
    rows_align = not any(row % 64 for row in rows)
    assert all(launch.on_grain(0.8 if rows_align else 0.7) for launch in launches)


@pytest.mark.parametrize("queries", slow_but([1], [1, "n"]))
def test_symbolic_lengths(queries):
    def attention(xp, q, k, v):
        ahead = xp.arange(k.shape[1]) - xp.arange(q.shape[1])[:, None] - k.shape[1] + q.shape[1]
        scores = xp.where(ahead <= 0, q @ k.swapaxes(1, 2) / 4, -xp.inf)
        powers = xp.exp(scores - scores.max(-1, keepdims=True, initial=-xp.inf))
        return powers / powers.sum(-1, keepdims=True) @ v

    scope = jax.export.SymbolicScope()
    shapes = f"b, {queries}, 16", "b, m, 16", "b, m, 24"
    specs = [jax.ShapeDtypeStruct(jax.export.symbolic_shape(x, scope=scope), F16) for x in shapes]
    exported = jax.export.export(jax.jit(lambda *x: attention(jnp, *x)))(*specs)
    program = ongrain.compile(exported, "cuda")
    assert len(program.kernels) == 1 + (queries == 1)
    for b, n, m in (1, 1, 1), (2, 65, 64), (3, 130, 257), (1, 17, 700):
        arrays = normal(F16, (b, 1 if queries == 1 else n, 16), (b, m, 16), (b, m, 24))
        [actual] = program.simulate(*arrays).outputs
        np.testing.assert_allclose(actual, in_f64(attention, arrays), 1e-2, 1e-2)


@pytest.mark.parametrize("queries", slow_but([1], [1, 70]))
def test_onnx_with_any_number_of_keys(queries):
    """With none the sums are zeros. Only a running maximum lets the keys be split."""
    model = pytest.importorskip("onnx.parser").parse_model(f"""
        <ir_version: 9, opset_import: ["": 19]>
        g (float16[3, {queries}, 16] q, float16[3, m, 16] k) => (float16[3, {queries}, 16] y) {{
          t = Transpose<perm = [0, 2, 1]>(k)
          s = MatMul(q, t)
          p = Softmax<axis = -1>(s)
          y = MatMul(p, k)
        }}""")
    program = ongrain.compile(model, "cuda")
    run = program.simulate(*normal(F16, (3, queries, 16), (3, 0, 16)))
    assert len(program.kernels) == 1 + (queries == 1)
    np.testing.assert_array_equal(run.outputs[0], np.zeros((3, queries, 16)))
    q, k = arrays = normal(F16, (3, queries, 16), (3, 300, 16))
    expected = softmax(np, q.astype(float) @ k.mT) @ k
    np.testing.assert_allclose(program.simulate(*arrays).outputs[0], expected, 2e-2, 2e-2)


@pytest.mark.parametrize("name", slow_but(["two into a concat"], SURROUNDINGS))
def test_in_other_surroundings(name):
    (function, options), arrays = (
        SURROUNDINGS[name],
        normal(np.float32, (93, 22), (211, 22), (211, 35)),
    )
    constants = {n: arrays[n] for n in options.get("constants", ())}
    check(function, arrays, **options | {"constants": constants})


@slow
@pytest.mark.parametrize("dtype", [F16, np.float32])
@pytest.mark.parametrize("queries", [7, 90])
def test_beside_a_stage_that_has_more_threads(queries, dtype):
    def both(xp, q, k, v, other):
        return softmax(xp, q @ k.T / 4) @ v, other.T + 1

    program, _ = check(both, normal(dtype, (queries, 24), (200, 24), (200, 40), (1000, 700)))
    assert [kernel.block[0] > 128 for kernel in program.kernels] == [True]


@slow
@pytest.mark.parametrize("number", range(150))
def test_random_variant(number):
    attention, generator = random_attention(number), random.Random(number)
    if attention.norm in ("softmax", "afterwards", "zero rows"):
        attention = replace(attention, dtype=generator.choice([attention.dtype, F16, BF16]))
    check(attention, attention.arrays(), generator.choice(["cuda:sm_80", "cuda:sm_90a"]))
