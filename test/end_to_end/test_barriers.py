"""What a JAX user can demand of the compiler: optimization barriers and layout constraints."""

import numpy as np
import pytest

import ongrain

jax = pytest.importorskip("jax")
jnp, barrier = jax.numpy, jax.lax.optimization_barrier

X = np.arange(96 * 160, dtype=np.float32).reshape(96, 160) / 9973


def compiled(function, target="cuda", **options):
    text = jax.jit(function).lower(X).as_text()
    program = ongrain.compile(text, target=target, **options)
    results = program.simulate(X).outputs if target == "cuda" else program(X)
    for result, expected in zip(
        *map(jax.tree.leaves, (results, jax.jit(function)(X))), strict=True
    ):
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)
    return program


def ops(program):
    return [{op.rpartition(".")[2] for op in kernel.ops} for kernel in program.report.kernels]


@pytest.mark.parametrize("target", ["cuda", "cpu"])
@pytest.mark.parametrize("fusion", ["tiled", "block", "blind"])
def test_no_kernel_spans_a_barrier(target, fusion):
    program = compiled(lambda x: jnp.tanh(barrier(jnp.exp(x))), target, fusion=fusion)
    assert ops(program) == [{"exponential"}, {"tanh"}]
    assert "optimization barrier" in program.report.kernels[0].reason
    assert program.report.temp_bytes == X.nbytes


def test_nor_does_one_whose_first_half_is_a_result():
    program = compiled(lambda x: (y := jnp.exp(x), jnp.tanh(barrier(y))))
    assert ops(program) == [{"exponential"}, {"tanh"}]
    assert program.report.temp_bytes == 0


def test_nor_does_a_concat():
    program = compiled(lambda x: jnp.tanh(jnp.concatenate([barrier(jnp.exp(x)), x], 1)))
    assert ops(program) == [{"exponential"}, {"concatenate", "tanh"}]


def test_work_behind_a_barrier_is_done_again():
    """As `jax.checkpoint` needs, to save memory."""

    def function(x):
        total, again = barrier((jnp.exp(x).sum(0), x))
        return jnp.exp(again) / total

    first, *_, last = ops(compiled(function))
    assert "exponential" in first & last


@pytest.mark.parametrize("source", [lambda x: x, lambda x: x.T, lambda x: barrier(x)])
def test_what_is_in_memory_already_is_not_copied(source):
    program = compiled(lambda x: jnp.tanh(barrier(source(x))))
    assert (len(program.kernels), program.report.temp_bytes) == (1, 0)


def test_barriers_of_any_kind_of_tensor():
    def function(x):
        a, b, c, d = barrier((x.astype(jnp.uint8), x > 1, x[:0], jnp.float32(3)))
        return a, b, c, d * x

    compiled(function)


def test_a_layout_constraint_decides_how_a_buffer_lies():
    from jax.experimental.layout import Layout, with_layout_constraint

    def function(x):
        return with_layout_constraint(jnp.exp(x), Layout(major_to_minor=(1, 0)))

    assert compiled(function, output_layouts=["auto"]).outputs[0].strides == (1, 96)
