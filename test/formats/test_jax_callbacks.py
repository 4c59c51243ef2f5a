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
    primitive = jax.extend.core.Primitive("unheard_of")
    primitive.def_abstract_eval(lambda x: x)
    with pytest.raises(ongrain.CompileError, match=r"cannot lower.*'unheard_of'"):
        ongrain.jit(lambda x: primitive.bind(x), target="cpu")(X)


SOLVERS = {
    "inv": lambda xp, a: xp.linalg.inv(a),
    "solve": lambda xp, a: xp.linalg.solve(a, a[..., :2] * 1j),
    "qr": lambda xp, a: abs(xp.linalg.qr(a)[1]),
    "svd": lambda xp, a: xp.linalg.svd(a[..., :3], compute_uv=False),
    "eigh": lambda xp, a: xp.linalg.eigvalsh(a @ a.conj().mT),
    "eig": lambda xp, a: xp.sort(abs(xp.linalg.eigvals(a))),
}


@pytest.mark.parametrize("factor", [1, pytest.param(1 - 2j, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x != "inv")) for x in SOLVERS]
)
def test_solvers_are_calls_of_jax(name, factor):
    a = np.sin(np.arange(2 * 5 * 5, dtype="f4") ** 2).reshape(2, 5, 5) + 3 * np.eye(5, dtype="f4")
    actual = ongrain.jit(lambda a: SOLVERS[name](jnp, a.mT * factor), target="cpu")(a)
    np.testing.assert_allclose(actual, SOLVERS[name](np, a.mT.astype("f8") * factor), 1e-4, 1e-5)


@pytest.mark.slow
def test_the_gradient_of_a_solver_in_a_loop():
    def loss(a):
        return jax.lax.scan(lambda x, _: (x + 1, jnp.linalg.slogdet(x)[1]), a, length=2)[1].sum()

    a = np.array([[2, 1, 0], [0, 3, 5], [1, 0, 4]], "f4")
    expected = np.linalg.inv(a).T + np.linalg.inv(a + 1).T
    np.testing.assert_allclose(ongrain.jit(jax.grad(loss), target="cpu")(a), expected, 1e-4, 1e-5)
