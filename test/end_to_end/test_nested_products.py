"""Attention, its variants and other nested products on the CPU, against NumPy in f64.

Each is written once, for either NumPy or JAX, in the plain ops that a user would write.
"""

import random
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import ongrain

from .fences import run_fenced

MASKS = "none", "causal", "window", "reversed", "boolean", "additive", "padding", "causal padding"
BIASES = "none", "alibi", "relative", "capped"
NORMS = "softmax", "afterwards", "zero rows", "squares", "layer"


@dataclass(frozen=True)
class Attention:
    batch: int = 1
    groups: int = 2
    sharing: int = 1
    """The query heads for each key head."""
    queries: int = 83
    keys: int = 205
    new_keys: int = 0
    """So many of the keys and values are concatenated to a cache."""
    width: int = 40
    value_width: int = 25
    mask: str = "none"
    bias: str = "none"
    norm: str = "softmax"
    heads_inside: bool = False
    dtype: type = np.float32

    def arrays(self):
        generator, q, k = np.random.default_rng(0), self.queries, self.keys

        def heads(count, length, width):
            shape = (length, count) if self.heads_inside else (count, length)
            return generator.standard_normal((self.batch, *shape, width)).astype(self.dtype)

        lengths = [k - self.new_keys, self.new_keys] if self.new_keys else [k]
        starts = generator.integers(0, k // 2 + 1, (self.batch, 1, 1, 1))
        stops = starts + generator.integers(1, k // 2 + 2, (self.batch, 1, q, 1))
        allowed = (starts <= np.arange(k)) & (np.arange(k) < stops)
        return (
            heads(self.groups * self.sharing, q, self.width),
            [heads(self.groups, n, self.width) for n in lengths],
            [heads(self.groups, n, self.value_width) for n in lengths],
            allowed,
            np.where(allowed, generator.standard_normal(allowed.shape), -np.inf).astype(self.dtype),
            generator.standard_normal(q + k).astype(self.dtype),
        )

    def __call__(self, xp, query, keys, values, allowed, additive, table):
        def by_head(x):
            return x.transpose(0, 2, 1, 3) if self.heads_inside else x

        key, value = (xp.concatenate([*map(by_head, parts)], 2) for parts in (keys, values))
        key, value = (xp.repeat(x, self.sharing, 1) for x in (key, value))
        scores = by_head(query) @ key.swapaxes(2, 3) * self.width**-0.5
        ahead = xp.arange(self.keys) - xp.arange(self.queries)[:, None] - self.keys + self.queries
        if self.bias == "alibi":
            slopes = 0.5 ** xp.arange(2, 2 + scores.shape[1])[:, None, None]
            scores += (slopes * -abs(ahead)).astype(scores.dtype)
        elif self.bias == "relative":
            scores += table[ahead + self.keys]
        elif self.bias == "capped":
            scores = 3 * xp.tanh(scores / 3)
        if self.mask == "additive":
            scores += additive
        elif self.mask == "reversed":
            scores = xp.where(ahead > 0, -xp.inf, scores)
        elif self.mask != "none":
            scores = xp.where(self._allowed(ahead, allowed), scores, -xp.inf)
        return by_head(self._weighted(xp, scores, value))

    def _allowed(self, ahead, allowed):
        return {
            "causal": ahead <= 0,
            "window": (ahead <= 0) & (ahead > -37),
            "boolean": allowed,
            "padding": allowed[:, :, :1],
            "causal padding": (ahead <= 0) & allowed[:, :, :1],
        }[self.mask]

    def _weighted(self, xp, scores, value):
        if self.norm == "squares":
            squares = xp.maximum(scores, 0) ** 2
            return squares / (1 + squares.sum(-1, keepdims=True)) @ value
        if self.norm == "layer":
            scores = xp.maximum(scores, -4)
            centred = scores - scores.mean(-1, keepdims=True)
            return centred / xp.sqrt((centred**2).sum(-1, keepdims=True) + 1) @ value
        peak = scores.max(-1, keepdims=True)
        powers = xp.exp(scores - peak)
        total = powers.sum(-1, keepdims=True)
        if self.norm == "zero rows":
            return xp.where(peak == -xp.inf, 0, powers / total) @ value
        return powers @ value / total if self.norm == "afterwards" else powers / total @ value


def compiled(attention, target, arrays):
    with jax.enable_x64(attention.dtype == np.float64):
        lowered = jax.jit(lambda *x: attention(jnp, *x), keep_unused=True).lower(*arrays)
    return ongrain.compile(lowered.as_text(), target=target)


def check(attention, target):
    arrays = attention.arrays()
    program = compiled(attention, target, arrays)
    wide = jax.tree.map(lambda x: x if x.dtype == bool else x.astype(np.float64), arrays)
    with np.errstate(invalid="ignore"):
        expected = attention(np, *wide)
    [actual] = run_fenced(program, *jax.tree.leaves(arrays))
    tolerance = 40 * float(ml_dtypes.finfo(attention.dtype).eps)
    np.testing.assert_allclose(actual.astype(np.float64), expected, tolerance, tolerance)
    return program


def holds_no_scores(program, attention):
    shapes = (tensor.shape for tensor in program.report.tensors if tensor.role == "temporary")
    heads = attention.batch * attention.groups * attention.sharing
    return all(np.prod(shape) < heads * attention.queries * attention.keys for shape in shapes)


VARIANTS = {
    "plain": Attention(),
    "causal, grouped": Attention(mask="causal", sharing=3, heads_inside=True),
    "window, alibi": Attention(mask="window", bias="alibi", norm="afterwards"),
    "boolean, capped": Attention(batch=2, mask="boolean", bias="capped"),
    "additive, relative": Attention(batch=2, mask="additive", bias="relative"),
    "rows with no key, as zeros": Attention(queries=150, keys=77, mask="causal", norm="zero rows"),
    "rows with no key, as NaN": Attention(queries=150, keys=77, mask="reversed"),
    "few queries for many heads": Attention(queries=5, sharing=7, new_keys=5, mask="causal"),
    "a norm between": Attention(norm="layer"),
    "bf16": Attention(mask="causal padding", norm="zero rows", dtype=ml_dtypes.bfloat16),
    "f64": Attention(mask="padding", norm="squares", dtype=np.float64),
}


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.sweep
def test_a_variant_is_fused_and_right(name, lanes_target):
    assert holds_no_scores(check(VARIANTS[name], lanes_target), VARIANTS[name])


@pytest.mark.parametrize("mask", ["causal", "window", "boolean", "additive", "padding"])
def test_blocks_that_a_mask_rules_out_are_not_read(mask, host_like):
    """With NaN for their values, which a weight of 0 would pass on."""
    attention = Attention(groups=1, queries=300, keys=700, mask=mask)
    query, [key], [value], allowed, additive, table = attention.arrays()
    allowed[..., :130] = allowed[..., 570:] = False
    allowed[..., 300] = True
    additive = np.where(allowed, 0, -np.inf).astype(np.float32)
    arrays = query, [key], [value], allowed, additive, table
    program, expected = compiled(attention, host_like("x86-64-v3"), arrays), attention(np, *arrays)
    value[..., -1, :] = np.nan
    if mask != "causal":
        value[..., 0, :] = np.nan
    actual = program(*jax.tree.leaves(arrays))
    np.testing.assert_allclose(actual[..., :32, :], expected[..., :32, :], 1e-5, 1e-5)


def test_a_mask_that_only_lowers_scores_rules_nothing_out(host_like):
    def attention(xp, query, key, value, allowed):
        scores = xp.where(allowed, query @ key.T, -3.0)
        powers = xp.exp(scores - scores.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True) @ value

    generator = np.random.default_rng(0)
    arrays = [generator.standard_normal(x, np.float32) for x in ((70, 9), (333, 9), (333, 11))]
    arrays.append(np.broadcast_to(np.arange(333) < 20, (70, 333)).copy())
    text = jax.jit(lambda *x: attention(jnp, *x)).lower(*arrays).as_text()
    program = ongrain.compile(text, target=host_like("x86-64-v3"))
    assert len(program.kernels) == 1
    np.testing.assert_allclose(program(*arrays), attention(np, *arrays), 1e-5, 1e-5)


def test_a_perceptron_is_a_chain_and_no_nest():
    shapes = [jax.ShapeDtypeStruct(x, np.float32) for x in ((3136, 24), (24, 144), (144, 24))]
    text = jax.jit(lambda x, up, down: jnp.maximum(x @ up, 0) @ down).lower(*shapes).as_text()
    assert len(ongrain.compile(text, "cpu:x86-64-v3").kernels) == 1
    assert len(ongrain.compile(text, "cpu:x86-64-v3", propagate_panels=False).kernels) == 2


def test_memory_grows_with_the_length_and_not_with_its_square():
    attention = Attention(groups=1, queries=16384, keys=16384, width=64, mask="causal")
    heads, unused = jax.ShapeDtypeStruct((1, 1, 16384, 64), np.float32), np.ones((1, 1, 1, 1), bool)
    function = jax.jit(lambda q, k, v: attention(jnp, q, [k], [v], unused, None, None))
    program = ongrain.compile(function.lower(heads, heads, heads).as_text(), "cpu:x86-64-v3")
    [kernel] = program.kernels
    assert program.report.temp_bytes == 0
    assert kernel.shared_bytes < 5 << 20


DECODING = Attention(queries=1, sharing=7, keys=3001, width=64, value_width=48)


@pytest.mark.slow
@pytest.mark.parametrize("norm", ["softmax", "afterwards", "zero rows"])
@pytest.mark.parametrize("mask", ["none", "window", "additive"])
def test_decoding_merges_parts_of_the_keys(mask, norm, host_like):
    attention = replace(DECODING, mask=mask, norm=norm, bias="alibi")
    program = check(attention, host_like("x86-64-v3"))
    assert holds_no_scores(program, attention)
    assert program.kernels[-2].grid[0] == 2 * 6


@pytest.mark.slow
@pytest.mark.parametrize("norm", ["softmax", "zero rows"])
def test_parts_keep_the_meaning_of_a_row_with_no_key(norm, host_like):
    attention = replace(DECODING, mask="boolean", norm=norm)
    arrays = attention.arrays()
    arrays[3][:] = False
    result = compiled(attention, host_like("x86-64-v3"), arrays)(*jax.tree.leaves(arrays))
    np.testing.assert_array_equal(result, np.nan if norm == "softmax" else 0)


@pytest.mark.parametrize("attention", [VARIANTS["causal, grouped"], DECODING], ids=["many", "one"])
def test_results_do_not_depend_on_the_threads(attention):
    arrays = attention.arrays()
    text = jax.jit(lambda *x: attention(jnp, *x), keep_unused=True).lower(*arrays).as_text()
    programs = (ongrain.compile(text, "cpu", threads=count) for count in (1, 3))
    np.testing.assert_array_equal(*(program(*jax.tree.leaves(arrays)) for program in programs))


def random_attention(number):
    generator = random.Random(number)

    def size(*usual):
        return max(1, generator.choice(usual) + generator.choice([0, 0, -1, 1, 3]))

    keys = size(2, 7, 16, 64, 128, 192, 331, 1100)
    return Attention(
        batch=generator.randint(1, 2),
        groups=generator.randint(1, 3),
        sharing=generator.choice([1, 1, 2, 3]),
        queries=size(1, 4, 8, 16, 33, 64, 130, 257),
        keys=keys,
        new_keys=generator.choice([0, 0, generator.randrange(keys)]),
        width=size(2, 8, 40, 64),
        value_width=size(2, 6, 32, 80),
        mask=generator.choice(MASKS),
        bias=generator.choice(BIASES),
        norm=generator.choice(NORMS),
        heads_inside=generator.random() < 0.5,
        dtype=generator.choice([np.float32] * 4 + [np.float64, np.float16]),
    )


@pytest.mark.parametrize(
    "number", [pytest.param(n, marks=[pytest.mark.slow] * (n >= 6)) for n in range(300)]
)
def test_random_variant(number, host_like):
    check(random_attention(number), host_like("x86-64-v4" if number % 3 == 2 else "x86-64-v3"))


def softmax(xp, x):
    powers = xp.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def attend(xp, q, k, v):
    return softmax(xp, q @ k.T / 4) @ v


def after_an_update(xp, q, k, v):
    cache = xp.concatenate([k[:40], q[:7], k[47:]]) if xp is np else k.at[40:47].set(q[:7])
    return attend(xp, q, cache, v), cache


def before_an_update(xp, q, k, v):
    return attend(xp, q, k, v), after_an_update(xp, q, k, v)[1]


def by_argmax(xp, q, k, v):
    scores = q @ k.T
    return xp.where(xp.arange(len(k)) <= scores.argmax(-1)[:, None], scores, 0) @ v / 64


def in_a_loop(xp, q, k, _):
    if xp is np:
        return attend(np, attend(np, attend(np, q, k, k), k, k), k, k)
    return jax.lax.fori_loop(0, 3, lambda _, x: attend(jnp, x, k, k), q)


def through_a_page_table(xp, q, k, v):
    rows = xp.argsort(v[:, 0])
    return attend(xp, q, k[rows], v[rows])


SURROUNDINGS = {
    "one tensor thrice": (lambda xp, q, k, v: attend(xp, k, k, k), {"donate": [1]}),
    "into its donated queries": (lambda xp, q, k, v: q + attend(xp, q, k, k), {"donate": [0]}),
    "after an update": (after_an_update, {"donate": [1]}),
    "before an update": (before_an_update, {"donate": [1]}),
    "constant weights": (attend, {"constants": (1, 2)}),
    "a transposed result": (attend, {"output_layouts": [(0, 1)]}),
    "two into a concat": (
        lambda xp, q, k, v: xp.concatenate([attend(xp, q, k, v), q, attend(xp, -q, k, k)], 1),
        {},
    ),
    "a result that is cut and padded": (
        lambda xp, q, k, v: xp.pad(attend(xp, q, k, v)[3:, ::2], ((2, 70), (1, 0))),
        {},
    ),
    "a fold with two results": (by_argmax, {}),
    "in a loop": (in_a_loop, {}),
    "through a page table": (through_a_page_table, {}),
}


@pytest.mark.parametrize("name", SURROUNDINGS)
@pytest.mark.sweep
def test_in_other_surroundings(name, host_like):
    (function, options), generator = SURROUNDINGS[name], np.random.default_rng(0)
    arrays = [generator.standard_normal(x, np.float32) for x in ((93, 22), (211, 22), (211, 35))]
    expected = function(np, *(x.astype(np.float64) for x in arrays))
    text = jax.jit(lambda *x: function(jnp, *x), keep_unused=True).lower(*arrays).as_text()
    constants = {n: arrays[n] for n in options.get("constants", ())}
    program = ongrain.compile(text, host_like("x86-64-v3"), **options | {"constants": constants})
    actual = program(*(x for n, x in enumerate(arrays) if n not in constants))
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(got, wanted, 2e-5, 2e-5)
    assert [93, 211] not in (x.shape for x in program.report.tensors)
