"""JAX's callbacks, against what JAX itself prints and returns."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ongrain

from ..end_to_end.text import counted

jax = pytest.importorskip("jax", reason="JAX is not installed")
jnp, io_callback = jax.numpy, pytest.importorskip("jax.experimental").io_callback
[X] = counted((2, 3))


def chatty(unused, x, ordered):
    def step(total, row):
        jax.debug.print("row {} after {t:.1f}", row, t=total, ordered=ordered)
        jax.lax.cond(total > 0, lambda: jax.debug.print("late", ordered=ordered), lambda: None)
        return total + row.sum(), None

    jax.debug.print("start {}", x.T > 2, ordered=ordered)
    jax.lax.scan(step, 0.0, x)  # It is there only for its effects.
    jax.jit(lambda y: jax.debug.print("inner {}", y, ordered=ordered))(x.astype(jnp.uint8))
    jax.vmap(lambda row: jax.debug.print("same", ordered=ordered))(x)
    jax.debug.print("same", ordered=ordered)
    return x * 2


@pytest.mark.parametrize("ordered", [False, True])
def test_prints(ordered, capsys):
    jax.jit(chatty, static_argnums=2)(1, X, True)
    jax.effects_barrier()
    expected = capsys.readouterr().out
    function = ongrain.jit(chatty, static_argnums=2, target="cpu")
    for _ in range(2):
        assert_array_equal(function(1, X, ordered), X * 2)
        assert capsys.readouterr().out == expected


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_results_of_callbacks(target):
    def function(x):
        shapes = jax.ShapeDtypeStruct((3, 2), x.dtype), jax.ShapeDtypeStruct((), jnp.int32)
        y, n = jax.pure_callback(lambda a: (np.sin(a).T, np.int32(a.size)), shapes, x + 1)
        jax.debug.callback(lambda tree: kept.append(tree["y"]), {"y": y * 2})
        return io_callback(lambda a: a[::-1], y, y + n, ordered=True) - 1

    kept, expected = [], np.sin(X + 1).T
    program = ongrain.compile(jax.jit(function).lower(X), target)
    run = program if target == "cpu" else lambda x: program.simulate(x).outputs[0]
    assert_allclose(run(X), expected[::-1] + 5, 1e-6)
    run(-X)
    assert_allclose(kept[0], expected * 2, 1e-6)


def test_each_program_calls_its_own_function_for_as_long_as_it_lives(cache_folder):
    def adding(n):
        def function(x):
            return jax.pure_callback(lambda a: a + n, x, x)

        return ongrain.jit(function, target="cpu").program(X)

    first, second = adding(1), adding(2)
    gc.collect()
    assert_array_equal(first(X), X + 1)
    assert_array_equal(second(X), X + 2)
    assert not cache_folder.exists()
    saved, function = pickle.dumps(first), weakref.ref(first._functions[0])
    del first
    gc.collect()
    assert function() is None
    with pytest.raises(ongrain.RunError, match="is not registered"):
        pickle.loads(saved)(X)


def test_a_callback_that_fails():
    wrong = ongrain.jit(lambda x: jax.pure_callback(lambda a: a[0], x, x), target="cpu")
    with pytest.raises(ongrain.RunError, match=r"Incorrect output shape"):
        wrong(X)


def test_what_jax_cannot_lower():
    with pytest.raises(ongrain.CompileError, match=r"cannot lower eig.*'eig'"):
        ongrain.jit(jnp.linalg.eig, target="cpu")(X[:, :2])
