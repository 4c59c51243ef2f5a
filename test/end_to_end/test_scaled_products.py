"""Products of bytes and 4-bit weights, each with a scale for a block of K."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ongrain

from .fences import run_fenced


def product(xp, block, a, a_scales, packed, scales, zeros):
    codes = xp.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1, block)
    weights = (codes.astype(scales.dtype) - zeros) * scales
    rows = a.astype(scales.dtype) * a_scales
    return rows.reshape(rows.shape[0], weights[0].size) @ weights.reshape(len(packed), -1).T


def operands(rows, columns, blocks, block, zeros):
    """The first row and column are as large as can be. Powers of two keep the sums exact."""
    random = np.random.default_rng(rows)
    a = random.integers(-128, 128, (rows, blocks, block), np.int8)
    packed = random.integers(0, 256, (columns, blocks * block // 2), np.uint8)
    a[:1], packed[0] = -128, 255
    a_scales, scales = (
        2 ** random.integers(0, 3, (n, blocks, 1)).astype("f4") for n in (rows, columns)
    )
    if zeros is None:
        zeros = random.integers(0, 16, scales.shape)
    return a, a_scales, packed, scales, np.float32(zeros)


def compiled(target, block, a, a_scales, *weights, rows=None):
    specs = [jax.ShapeDtypeStruct((rows or len(x), *x.shape[1:]), x.dtype) for x in (a, a_scales)]
    function = jax.jit(lambda *x: product(jnp, block, *x, *map(jnp.asarray, weights)))
    return ongrain.compile(jax.export.export(function)(*specs), target)


@pytest.mark.parametrize(
    ("rows", "columns", "blocks", "block", "zeros"),
    [
        (7, 43, 5, 16, None),
        pytest.param(1, 75, 3, 32, 8, marks=pytest.mark.slow),
        pytest.param(13, 21, 2, 64, 0, marks=pytest.mark.slow),
    ],
)
def test_values(rows, columns, blocks, block, zeros, dots_target):
    arrays = operands(rows, columns, blocks, block, zeros)
    program = compiled(dots_target, block, *arrays)
    [actual] = run_fenced(program, *arrays[:2])
    np.testing.assert_array_equal(actual, product(np, block, *arrays))


def test_any_number_of_rows():
    _, _, *weights = arrays = operands(2, 37, 3, 32, None)
    program = compiled("cpu", 32, *arrays, rows=jax.export.symbolic_shape("rows")[0])
    for rows in 1, 3, 70:
        inputs = operands(rows, 37, 3, 32, None)[:2]
        np.testing.assert_array_equal(program(*inputs), product(np, 32, *inputs, *weights))


def test_a_symbolic_part_of_the_weights():
    a, a_scales, packed, scales, zeros = operands(5, 9, 2, 32, 8)
    codes = np.stack([packed & 15, packed >> 4], -1).reshape(9, 2, 32)

    def first_columns(a, a_scales):
        weights = ((jnp.asarray(codes).astype("f4") - 8) * scales).reshape(9, 64)
        return (a.astype("f4") * a_scales).reshape(-1, 64) @ weights[: a.shape[0]].T

    [rows] = jax.export.symbolic_shape("rows", constraints=["rows <= 9"])
    specs = [jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype) for x in (a, a_scales)]
    program = ongrain.compile(jax.export.export(jax.jit(first_columns))(*specs), "cpu")
    expected = product(np, 32, a, a_scales, packed, scales, zeros)[:, :5]
    np.testing.assert_array_equal(program(a, a_scales), expected)


@pytest.mark.parametrize(
    ("architecture", "instruction"),
    [("x86-64-v3", "vpmaddubsw"), ("x86-64-v4+vnni", "vpdpbusd"), ("aarch64+dotprod", "sdot")],
)
def test_the_weights_stay_in_nibbles_for_an_integer_instruction(architecture, instruction):
    arrays = operands(9, 128, 6, 32, 8)
    program = compiled(f"cpu:{architecture}", 32, *arrays)
    [kernel] = program.kernels
    assert instruction in kernel.code
    stored = sum(each.bytes for each in program.report.tensors if each.role == "constant")
    assert stored == arrays[2].nbytes + arrays[3].nbytes


@pytest.mark.slow
def test_embeddings_are_gathered_from_the_packed_codes(dots_target):
    a, a_scales, packed, scales, _ = operands(3, 4099, 16, 32, 8)

    def model(xp, tokens, a, a_scales):
        def rows(which):
            words = xp.asarray(packed).reshape(4099, -1, 1, 4)[which]
            codes = words >> xp.arange(2, dtype="u1")[:, None] * 4 & 15
            floats = (codes.reshape(-1, 16, 32).astype("f4") - 8) * xp.asarray(scales)[which]
            return floats.reshape(-1, 512)

        return rows(tokens), (a.astype("f4") * a_scales).reshape(3, 512) @ rows(slice(None)).T

    arrays = np.array([4098, 0, 64, 77], np.int32), a, a_scales
    program = ongrain.compile(jax.jit(partial(model, jnp)).lower(*arrays), dots_target)
    for actual, expected in zip(run_fenced(program, *arrays), model(np, *arrays), strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert sum(x.size >= packed.size for x in program._executable.constants) == 1
