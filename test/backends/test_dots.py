"""Dot instructions: that products use them, and under qemu-user that they give NumPy's values."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ml_dtypes import bfloat16

import ongrain

from ..end_to_end.fences import run_fenced
from ..end_to_end.test_integer_products import extremes
from .emulation import emulate


def product(a, b):
    if a.dtype == bfloat16:
        return jnp.matmul(a, b.T, preferred_element_type=np.float32)
    return (a.astype(np.int32) - 3) @ b.T.astype(np.int32)


def case(target, left, right, rows=37, has_weights=True):
    a, b = (
        (extremes(shape, np.int8, seed) // 16).astype(dtype)
        if dtype == bfloat16
        else extremes(shape, dtype, seed)
        for seed, (shape, dtype) in enumerate([((rows, 136), left), ((83, 136), right)])
    )
    text = jax.jit(product).lower(a, b).as_text()
    program = ongrain.compile(text, target, constants={1: b} if has_weights else None)
    expected = (a.astype(np.float64) - 3 * (left != bfloat16)) @ b.T.astype(np.float64)
    return program, [a, b][: 2 - has_weights], expected


@pytest.mark.parametrize(
    ("architecture", "left", "right", "instruction"),
    [
        ("x86-64-v3+vnni", np.uint8, np.int8, "vpdpbusd"),
        ("x86-64-v4+vnni", np.int8, np.int8, "vpdpbusd"),
        ("x86-64-v4+vnni+bf16", bfloat16, bfloat16, "vdpbf16ps"),
        ("aarch64+dotprod", np.uint8, np.int8, "sdot"),
        ("aarch64+dotprod", np.uint8, np.uint8, "udot"),
        ("aarch64+dotprod+bf16", bfloat16, bfloat16, "bfdot"),
    ],
)
def test_a_product_uses_its_instruction(architecture, left, right, instruction, tmp_path):
    program, inputs, expected = case(f"cpu:{architecture}", left, right)
    [kernel] = program.kernels
    assert instruction in kernel.code
    assert max(x.size for x in program._executable.constants) < 1.6 * 83 * 136 * right(0).itemsize
    if architecture.startswith("aarch64") and shutil.which("qemu-aarch64"):
        np.testing.assert_array_equal(emulate(program, inputs, tmp_path), expected)


@pytest.mark.parametrize(("rows", "has_weights"), [(1, True), (37, True), (37, False)])
def test_products_of_bf16(rows, has_weights, dots_target):
    program, inputs, expected = case(dots_target, bfloat16, bfloat16, rows, has_weights)
    np.testing.assert_array_equal(*run_fenced(program, *inputs), expected)
