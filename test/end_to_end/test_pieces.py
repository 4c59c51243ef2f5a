"""Concats whose pieces make up a view, and thin pieces that are interleaved, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ongrain

from .fences import run_fenced


def counted(shape, dtype):
    return (np.arange(np.prod(shape)) % 251).reshape(shape).astype(dtype)


def source(function, *arrays):
    return jax.jit(lambda *x: function(jnp, *x)).lower(*arrays).as_text()


@pytest.mark.parametrize(
    "phases",
    [
        [(0, 0), (1, 0), (0, 1), (1, 1)],
        [(y, x) for y in range(3) for x in range(3)],
        [(y, x) for y in range(2) for x in (2, 1, 0)][:5],
        [(0, 0), (0, 1), (1, 1), (1, 0), (2, 2)],
    ],
    ids=["columns slowest", "three by three", "part of a grid", "no grid"],
)
def test_phases_of_an_image(run, phases):
    def stacked(xp, image):
        return xp.concatenate([image[:, y::3, x::3] for y, x in phases])

    image = counted((5, 21, 111), np.float16)
    np.testing.assert_array_equal(run(source(stacked, image), image)[0], stacked(np, image))


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
@pytest.mark.parametrize(("dtype", "columns"), [(np.uint8, 333), (np.float32, 41)])
def test_rows_with_seams(mode, dtype, columns, lanes_target):
    def padded(xp, x):
        return xp.pad(x, [(0, 0), (1, 3)], mode)

    x = counted((19, columns), dtype)
    [actual] = run_fenced(ongrain.compile(source(padded, x), lanes_target), x)
    np.testing.assert_array_equal(actual, padded(np, x))


@pytest.mark.parametrize(("dtype", "count"), [(np.uint8, 13), (np.int16, 7), (np.int16, 11)])
def test_an_odd_number_of_columns_is_joined_and_split(dtype, count, lanes_target):
    matrix = counted((205, count), dtype)
    columns = [column.copy() for column in matrix.T]
    joining = source(lambda xp, *x: xp.stack(x, 1), *columns)
    [joined] = run_fenced(ongrain.compile(joining, lanes_target), *columns)
    np.testing.assert_array_equal(joined, matrix)
    [split] = run_fenced(ongrain.compile(source(lambda _, x: x.T, matrix), lanes_target), matrix)
    np.testing.assert_array_equal(split, matrix.T)
