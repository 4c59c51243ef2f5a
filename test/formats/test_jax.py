"""JAX's objects and `ongrain.jit`, against JAX itself."""

import numpy as np
import pytest

import ongrain
from ongrain.compiler.jit import jit

from ..end_to_end.text import counted, normal

jax = pytest.importorskip("jax", reason="JAX is not installed")
jnp = jax.numpy


def layer(parameters, unused, x):
    y = jax.nn.gelu(x @ parameters["w"] + parameters["b"], approximate=False)
    return {"y": y.T, "sums": (y.sum(), None)}


def arguments(rows=3):
    return {"w": normal(5, 4), "b": normal(4)}, np.zeros(2, np.uint8), normal(rows, 5, seed=1)


def assert_trees_close(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), 1e-5, 1e-5, strict=True)


def assert_runs_layer(program, given):
    assert_trees_close(list(program(*jax.tree.leaves(given))), jax.tree.leaves(layer(*given)))


def test_a_lowered_function_takes_every_leaf_by_its_name():
    program = ongrain.compile(jax.jit(layer).lower(*arguments()), target="cpu")
    assert [s.name for s in program.inputs] == ["parameters['b']", "parameters['w']", "arg2", "x"]
    assert_runs_layer(program, arguments())


@pytest.mark.parametrize("platforms", [["cpu"], ["cuda", "cpu"]])
def test_an_export_with_a_symbolic_batch(platforms):
    specs = jax.export.symbolic_args_specs(arguments(), [None, None, "b, 5"])
    exported = jax.export.export(jax.jit(layer), platforms=platforms)(*specs)
    program = ongrain.compile(exported, target="cpu", example_inputs=arguments(7))
    assert_runs_layer(program, arguments(7))
    program = ongrain.compile(exported, target="cpu")
    assert program.inputs[-1].shape == (ongrain.Dim("b"), 5)
    assert_runs_layer(program, arguments(3))


def test_a_portable_artifact():
    x = normal(3, 4)
    exported = jax.export.export(jax.jit(lambda x: jax.lax.erf(x) + jnp.arcsin(x / 9)))(x)
    program = ongrain.compile(exported.mlir_module_serialized, target="cpu")
    assert_trees_close(program(x), exported.call(x))


def test_a_serialized_export(tmp_path):
    pytest.importorskip("flatbuffers", reason="JAX serializes with flatbuffers")
    (tmp_path / "layer").write_bytes(jax.export.export(jax.jit(layer))(*arguments()).serialize())
    assert_runs_layer(ongrain.compile(tmp_path / "layer", target="cpu"), arguments())


def test_layouts_are_major_to_minor_in_jax():
    from jax.experimental.layout import Format, Layout

    rotated = Format(Layout((1, 2, 0)), jax.sharding.SingleDeviceSharding(jax.devices("cpu")[0]))
    spec = jax.ShapeDtypeStruct((2, 3, 4), np.float32)
    program = ongrain.compile(jax.jit(jnp.negative, in_shardings=rotated).lower(spec), "cpu")
    assert program.inputs[0].strides == (1, 8, 2)
    [x] = counted((2, 3, 4))
    np.testing.assert_array_equal(program(x), -x)


def test_other_objects_of_jax_are_refused():
    with pytest.raises(ongrain.CompileError, match=r"lower\("):
        ongrain.compile(jax.jit(layer))


def test_jit_takes_and_returns_pytrees_and_traces_once_for_each_shape():
    traced = []

    @jit(target="cpu")
    def recorded(*given):
        traced.append(given[2].shape)
        return layer(*given)

    for rows in 3, 3, 6, 3:
        given = jax.tree.map(jnp.asarray, arguments(rows))
        result = recorded(*given)
        assert isinstance(result["y"], jax.Array)
        assert_trees_close(result, layer(*given))
    assert traced == [(3, 5), (6, 5)]
    assert recorded.__name__ == "recorded"


def test_jit_with_static_named_and_python_arguments():
    def scaled(x, axis, scale=1.0, *, shift):
        return x.sum(axis) * scale + shift

    ours, x = jit(scaled, static_argnames="axis", target="cpu"), normal(3, 4).astype(np.float16)
    theirs = jax.jit(scaled, static_argnames="axis")
    x = x.round()
    for given, named in ((x, 0, 2.0), {}), ((x, 1, 3.0), {}), ((x,), {"axis": 0, "scale": 4.0}):
        assert_trees_close(ours(*given, shift=1, **named), theirs(*given, shift=1, **named))
    wide = np.arange(6.0).reshape(2, 3)
    assert_trees_close(ours(wide, 1, shift=True), theirs(wide, 1, shift=True))


def test_jit_of_a_gradient_that_calls_another_and_closes_over_weights():
    weights = normal(5, 40)
    inner = jit(lambda x: jnp.tanh(x @ weights))
    gradient = jit(jax.grad(lambda x: inner(x).sum()), target="cpu")
    x = normal(3, 5)
    assert_trees_close(gradient(x), jax.grad(lambda x: jnp.tanh(x @ weights).sum())(x))
    assert len(gradient.program(x).inputs) == 1


def test_jit_passes_random_keys():
    def draw(key):
        key, other = jax.random.split(key)
        return key, jax.random.bits(other, (5,))

    (key, bits), expected = jit(draw, target="cpu")(jax.random.key(3)), draw(jax.random.key(3))
    assert key == expected[0]
    np.testing.assert_array_equal(bits, expected[1])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: jit("model.mlir"), "ongrain.compile"),
        (lambda: jit(jnp.sin, targt="cpu"), "no option 'targt'"),
        (lambda: jit(lambda x, mode: x)(1.0, "fast"), "static_argnums"),
        (lambda: jit(lambda x, axes: x, static_argnums=1)(1.0, [0]), "hashable"),
        (lambda: jax.grad(jit(jnp.sin))(1.0), "outermost"),
    ],
)
def test_jit_says_how_it_was_misused(misuse, message):
    with pytest.raises(ongrain.Error, match=message):
        misuse()


@pytest.mark.parametrize("top", [jax.lax.approx_max_k, jax.lax.approx_min_k])
def test_an_approximate_top_k_is_exact(top):
    def best(x):
        return jax.jit(lambda x: top(x, 3, reduction_dimension=0))(x * 2)

    x = normal(200, 5)
    assert_trees_close(jit(best, target="cpu")(x), best(x))


def window_sums(x, sizes, padding):
    return jax.lax.reduce_window(x, 0.0, jax.lax.add, sizes, (2, 1), padding)


SIZED_LATE = {
    "padded windows": lambda x: jnp.cumsum(window_sums(x, (2, 2), "SAME"), 0),
    "one window": lambda x: window_sums(x, (x.shape[0] - 1, 1), "VALID"),
    "top-k": lambda x: (jax.lax.top_k(x.T, x.shape[0] - 1), jax.lax.approx_max_k(x, 2)),
    "random bits": lambda x: jax.random.bits(jax.random.key(0, impl="rbg"), x.shape),
    "bytes": lambda x: jax.lax.bitcast_convert_type(x, jnp.uint8),
    "no dynamic result": lambda x: x[jnp.array([0, 2])],
}


def exported_for_three_rows_or_more(function):
    shape = jax.export.symbolic_shape("b, 4", constraints=["b >= 3"])
    return jax.export.export(jax.jit(function), platforms=["tpu"])(
        jax.ShapeDtypeStruct(shape, np.float32)
    )


@pytest.mark.parametrize("function", SIZED_LATE.values(), ids=SIZED_LATE)
def test_ops_that_depend_on_a_symbolic_size(function):
    x = normal(7, 4)
    results = ongrain.compile(exported_for_three_rows_or_more(function), "cpu", [x])(x)
    assert_trees_close(jax.tree.leaves(results), jax.tree.leaves(function(x)))


def test_a_constraint_is_checked_even_if_no_result_is_dynamic():
    exported = exported_for_three_rows_or_more(SIZED_LATE["no dynamic result"])
    with pytest.raises(ongrain.CompileError, match="constraints they were exported with"):
        ongrain.compile(exported, "cpu", [normal(2, 4)])
