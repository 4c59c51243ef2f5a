"""Products that nvcc and Triton compiled, so that no code of ours has a say in what is right."""

import re

import ml_dtypes
import numpy as np
import pytest

from ongrain.compiler.simulator import simulate_ptx
from ongrain.errors import RunError


def matrix(rows, columns, dtype):
    """Small integers, so that every sum is exact in any order."""
    limit = 128 if dtype == "i1" else 5
    return np.random.default_rng(rows).integers(-limit, limit, (rows, columns)).astype(dtype)


def product(a, b):
    return a.astype("f8") @ b.astype("f8")


@pytest.mark.parametrize(
    ("name", "tile", "operand", "total"),
    [
        ("halves", (16, 16, 16), "f2", "f4"),
        ("only_halves", (32, 8, 16), "f2", "f2"),
        ("brain_floats", (8, 32, 16), ml_dtypes.bfloat16, "f4"),
        ("tensor_floats", (16, 16, 8), "f4", "f4"),
        ("bytes", (16, 16, 16), "i1", "i4"),
        ("doubles", (8, 8, 4), "f8", "f8"),
    ],
)
def test_wmma(ptx, name, tile, operand, total):
    m, n, k = 64, 96, 48
    a, b, c = matrix(m, k, operand), np.asfortranarray(matrix(k, n, operand)), matrix(m, n, total)
    d = np.zeros_like(c)
    grid = n // tile[1], m // tile[0]
    counters = simulate_ptx(ptx("wmma"), name, grid, 32, [d, a, b, c, n, k])
    np.testing.assert_array_equal(d, product(a, b) + c)
    assert counters.mma_instructions == 32 * m * n * k // np.prod(tile)


def test_wmma_behind_asynchronous_copies(ptx):
    m, n, k = 64, 96, 160
    a, b, d = matrix(k, m, "f2"), matrix(k, n, "f2"), np.zeros((n, m), "f4")

    def run(barriers):
        simulate_ptx(ptx("wmma"), "staged", (3, 2), 128, [d, a, b, m, n, k, barriers])

    run(3)
    np.testing.assert_array_equal(d, np.maximum(product(a.T, b), 0).T)
    for barriers, race in ((2, "shared load .* the store"), (1, "shared store .* the load")):
        with pytest.raises(RunError, match=f"shared-memory race: 16-byte {race}"):
            run(barriers)


def run_triton(text, a, b, total):
    (m, k), n = a.shape, b.shape[1]
    d, shared = np.zeros((m, n), total), int(re.search(r"(\d+) bytes of shared", text)[1])
    grid, scratch = (-(-n // 32), -(-m // 64)), [0, 0]
    return d, simulate_ptx(text, "product", grid, 128, [d, a, b, m, n, k, *scratch], shared)


@pytest.mark.parametrize(
    ("name", "operand", "total", "order", "mma"),
    [
        ("halves", "f2", "f4", "C", "m16n8k16.row.col.f32.f16"),
        ("tensor_floats", "f4", "f4", "C", "m16n8k8.row.col.f32.tf32"),
        ("bytes", "i1", "i4", "F", "m16n8k32.row.col.satfinite.s32.s8"),
    ],
)
def test_triton_with_ragged_edges(ptx, name, operand, total, order, mma):
    text = ptx(f"triton_{name}")
    assert all(word in text for word in (f"mma.sync.aligned.{mma}", "ldmatrix", "cp.async.cg"))
    a, b = matrix(101, 272, operand), matrix(272, 80, operand).copy(order)
    d, _ = run_triton(text, a, b, total)
    np.testing.assert_array_equal(d, product(a, b))


def test_tritons_main_loop_is_counted(ptx):
    """A step copies 64 x 32 and 32 x 32 halves, which is 48 passes of 128 bytes, for 32 mmas."""
    short, long = (
        run_triton(ptx("triton_halves"), matrix(64, k, "f2"), matrix(k, 32, "f2"), "f4")[1]
        for k in (128, 160)
    )
    assert long.global_bytes - short.global_bytes == 48 * 128
    assert long.mma_instructions - short.mma_instructions == 32 * 32
    assert long.shared_wavefronts - short.shared_wavefronts == 48 + 4 * 24
    assert long.bank_conflicts == short.bank_conflicts


def test_tritons_pipeline_needs_its_waits(ptx):
    hasty = re.sub(r"wait_group\s+2", "wait_group 3", ptx("triton_halves"))
    with pytest.raises(RunError, match="has not been waited for"):
        run_triton(hasty, matrix(64, 128, "f2"), matrix(128, 32, "f2"), "f4")
