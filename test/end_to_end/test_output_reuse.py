"""Temporaries that reuse a result's buffer before it is written."""

import numpy as np
import pytest

import ongrain

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

X = (np.arange(37 * 24, dtype=np.int32).reshape(37, 24) * 7919) % 1009


def chain(x):
    for shift in 1, 2, 3, 4:
        x = lax.optimization_barrier(jnp.roll(x, shift, shift % 2) + shift)
    return x


def nested(x):
    """The inner branch's selector, and the inner loop's flag, are temporaries of a body."""

    def body(state):
        count, x = state
        y = lax.cond(x.sum() % 2 == 0, chain, lambda x: x * 3, x)
        _, z = lax.while_loop(lambda s: s[0] < y[0, 0] % 3, lambda s: (s[0] + 1, s[1] + 5), (0, y))
        return count + 1, chain(z) % 1013

    return lax.while_loop(lambda state: state[0] < 3, body, (0, x))[1]


@pytest.mark.parametrize("function", [chain, nested])
def test_results_are_right(run, function):
    [result] = run(jax.jit(function).lower(X).as_text(), X)
    np.testing.assert_array_equal(result, function(X))


def test_a_chain_needs_one_temporary():
    program = ongrain.compile(jax.jit(chain).lower(X).as_text(), target="cuda")
    assert (len(program.kernels), program.report.temp_bytes) == (4, X.nbytes)


@pytest.mark.parametrize("shape", [(25, 24), (5, 5, 24), (600,)])
def test_a_result_that_is_only_the_start_of_a_tensor_does_not_stand_for_it(run, shape):
    def function(x):
        y = x * 3 + 1
        return y[:25].reshape(shape), y - x

    outputs = run(jax.jit(function).lower(X).as_text(), X, fusion="off")
    for actual, expected in zip(outputs, function(X), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
