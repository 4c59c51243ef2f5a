"""Functions exported with symbolic shapes, each compiled once and run at several sizes."""

import numpy as np
import pytest

import ongrain
from ongrain import Dim
from ongrain.errors import CompileError, RunError, StaticSizeError

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

SIZES = [(1, 1), (17, 32), (131, 15)]
FILTERS = np.arange(3 * 3 * 4 * 8, dtype=np.float32).reshape(3, 3, 4, 8) % 7 - 3


def export(function, *shapes, constraints=()):
    """A shape that starts with "i" is of indices below the size a."""
    scope = jax.export.SymbolicScope(constraints)
    arguments = [
        jax.ShapeDtypeStruct(
            jax.export.symbolic_shape(shape.removeprefix("i"), scope=scope),
            np.int32 if shape.startswith("i") else np.float32,
        )
        for shape in shapes
    ]
    return jax.export.export(jax.jit(function), platforms=["tpu"])(*arguments)


def arguments_of(exported, a, b):
    """Small whole numbers, so that sums are exact in any order."""
    random, arrays = np.random.default_rng(a), []
    for each in exported.in_avals:
        shape = [eval(str(size), {"a": a, "b": b}) for size in each.shape]
        ends = (0, a) if each.dtype == np.int32 else (-9, 10)
        arrays.append(random.integers(*ends, shape).astype(each.dtype))
    return arrays


def convolve(x, filters=FILTERS, strides=(1, 1), padding="SAME", **others):
    numbers = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(
        x, filters, strides, padding, dimension_numbers=numbers, **others
    )


def pool(x):
    return lax.reduce_window(x, -np.inf, lax.max, (3, 2), (2, 2), "SAME")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


CASES = {
    "sizes as data": (lambda x, y: (x + y).T * x.shape[0] + jnp.arange(x.shape[0]), "a, b", "b"),
    "slices": (lambda x: (x[1::2], x[:, ::-1], x[:, : x.shape[1] % 3], x[-1], x[1:]), "a, b"),
    "a floor below zero": (lambda x: x[: (x.shape[0] - 4) // 3 + 1], "a, b"),
    "reshapes": (lambda y, x: (y.reshape(-1, 2).T, x.T.ravel()), "2*a + 2", "a, b"),
    "pads": (lambda x: lax.pad(x, 2.0, [(1, -1, 2), (x.shape[0], 0, 0)]), "a, b"),
    "slices by data": (
        lambda x, i: (
            lax.dynamic_slice(x, (i, 0), (1, x.shape[1])),
            lax.dynamic_update_slice(x, x[:1] * 2, (i, 0)),
        ),
        "a, b",
        "i",
    ),
    "an embedding's gradient": (jax.grad(lambda w, i: (w[i] ** 2).sum()), "a, 6", "i a, b"),
    "top-k": (lambda x: lax.top_k(x, 2), "a, b + 2"),
    "strided convolution": (lambda x: convolve(x, strides=(2, 1)), "2, a, b, 4"),
    "a pool's gradient": (jax.grad(lambda x: (pool(x) ** 2).sum()), "2*a, 2*b"),
    "scan": (lambda x: lax.scan(lambda total, row: (total + row, total), x[0], x), "a, b"),
    "parts of elements": (
        lambda x: lax.bitcast_convert_type(lax.bitcast_convert_type(x, np.uint8)[..., ::-1], "i4"),
        "a, b",
    ),
    "fewer bits": (lambda x: lax.reduce_precision(x, 5, 1), "a, b"),
}
SLOW_CASES = {
    "backward totals": (lambda x: (lax.cummax(x, 0, reverse=True), (x > 0).cumsum(1)), "a, b"),
    "stable sorts": (lambda x: (jnp.argsort(x, 0), *lax.top_k(x, 9)), "a, b + 9"),
    "a long sort": (lambda x: jnp.sort(x), "a, 300"),
    "scatters": (lambda x, i, u: (x.at[i].add(u), x.at[i].max(u)), "a, 3", "i b", "b, 3"),
    "transposed convolution": (
        lambda x: convolve(x, padding=[(1, 2), (1, 2)], lhs_dilation=(2, 2)),
        "2, a, b, 4",
    ),
    "a convolution's gradients": (
        lambda x: jax.grad(lambda *x: convolve(*x, (2, 1)).sum(), (0, 1))(x, FILTERS),
        "a, 2*b, 5, 4",
    ),
    "branches": (lambda x: lax.cond(x[0, 0] > 0, lambda: x.T + 1, lambda: -x.T), "a, b"),
    "random bits": (lambda x: jax.random.bits(jax.random.key(1), x.shape), "a, b"),
    "complex numbers": (lambda x: (lax.complex(x, 2 * x)[::-1] * lax.complex(x, x)).real, "a, b"),
}


@pytest.mark.parametrize("name", [*CASES, *map(slow, SLOW_CASES)])
@pytest.mark.sweep
def test_one_compile_serves_every_size(name):
    function, *shapes = (CASES | SLOW_CASES)[name]
    program = ongrain.compile(exported := export(function, *shapes), target="cpu")
    for sizes in SIZES:
        arguments = arguments_of(exported, *sizes)
        sides = program(*arguments), jax.jit(function)(*arguments)
        for found, expected in zip(*map(jax.tree.leaves, sides), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(("places", "usual"), [("a", 64), ("2000", 64), slow("2000", 5000)])
def test_a_gpu_scatters_a_symbolic_number_of_rows(places, usual):
    def function(x, i, rows):
        return x.at[i].add(rows), x.at[i].set(rows)

    exported = export(function, f"{places}, 3", "i b", "b, 3")
    shapes = {1: [Dim("b", hint=usual)]}
    program = ongrain.compile(exported, target="cuda:sm_80", dynamic_shapes=shapes)
    for sizes in [*SIZES, (7, 300)]:
        x, i, rows = arguments_of(exported, *sizes)
        added, replaced = x.copy(), x.copy()
        np.add.at(added, i, rows)
        replaced[i] = rows
        np.testing.assert_array_equal(program.simulate(x, i, rows).outputs, [added, replaced])


def test_the_names_and_constraints_of_the_export_hold():
    exported = export(lambda x, y: x[:, :2] + y, "2*a, b", "2*a, 1", constraints=["b >= a + 2"])
    program = ongrain.compile(exported, target="cpu")
    assert [str(size) for size in program.inputs[0].shape] == ["2*a", "b"]
    np.testing.assert_array_equal(program(np.ones((4, 4), "f"), np.ones((4, 1), "f")), 2)
    for rows, columns in (3, 9), (0, 9), (4, 3):
        with pytest.raises(RunError):
            program(np.ones((rows, columns), "f"), np.ones((rows, 1), "f"))


def test_an_example_fixes_the_sizes_that_are_not_named():
    exported, x = export(lambda x: x.reshape(2, -1), "2*a, b"), np.ones((6, 5), "f")
    shapes = [{0: Dim("rows")}]
    program = ongrain.compile(exported, target="cpu", example_inputs=[x], dynamic_shapes=shapes)
    x = np.arange(70, dtype="f").reshape(14, 5)
    np.testing.assert_array_equal(program(x), x.reshape(2, -1))
    with pytest.raises(RunError):
        program(x[:7])
    with pytest.raises(CompileError, match="is a multiple of 2"):
        ongrain.compile(exported, example_inputs=[x[:7]], dynamic_shapes=[{1: Dim("columns")}])


def test_a_symbolic_count_of_a_top_k_is_refused_at_its_line():
    exported = export(lambda x, y: lax.top_k(x, y.shape[0]), "9", "a", constraints=["a <= 9"])
    with pytest.raises(StaticSizeError, match=r"test_jax_symbolic.py.*in the place of a"):
        ongrain.compile(exported, target="cpu")
