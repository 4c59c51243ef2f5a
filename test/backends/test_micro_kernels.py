"""The micro-kernel on each architecture: what its loop holds, and what it computes."""

import re
import shutil

import numpy as np
import pytest

import ongrain

from ..end_to_end.test_cpu_products import convolution, einsum, layers
from .emulation import emulate

FMA = {
    "x86-64-v3": r"vfmadd\d+p[sd]\s.*%ymm",
    "x86-64-v4": r"vfmadd\d+p[sd]\s.*%zmm",
    "aarch64": r"fmla\s+v\d+\.(4s|2d)",
    "riscv64": r"vfm(acc|add)\.v[vf]",
}
STACK = r"%rsp|\bsp\b|Spill|Reload"
SUMS = {"x86-64-v3": 12, "x86-64-v4": 24, "aarch64": 24, "riscv64": 24}


def innermost_loops(assembly):
    """Each block that ends in a branch to its own label."""
    blocks = re.findall(r"^(\.LBB\w+):(.*?)(?=^\.L\w+:)", assembly, re.MULTILINE | re.DOTALL)
    ends = ((re.search(rf"{re.escape(label)}\b", body), body) for label, body in blocks)
    return [body[: end.end()] for end, body in ends if end]


@pytest.mark.parametrize("architecture", FMA)
@pytest.mark.parametrize(
    "case",
    [
        lambda: einsum("mk,kn->mn", {"m": 516, "k": 512, "n": 512}),
        lambda: einsum("mk,nk->mn", {"m": 516, "k": 256, "n": 256}, "f64"),
        lambda: layers(3000, (256, 64, 256)),
        lambda: convolution((1, 64, 32, 32), (128, 64, 3, 3), order="b01f"),
    ],
    ids=["f32", "f64", "chain", "convolution"],
)
def test_the_loop_is_multiply_adds_in_registers(case, architecture):
    program = ongrain.compile(case()[0], target=f"cpu:{architecture}")
    loops = [loop for kernel in program.kernels for loop in innermost_loops(kernel.code)]
    counts = {loop: len(re.findall(FMA[architecture], loop)) for loop in loops}
    assert max(counts.values()) >= SUMS[architecture]
    assert not [loop for loop, count in counts.items() if count and re.search(STACK, loop)]


@pytest.mark.parametrize("architecture", ["aarch64", "riscv64"])
@pytest.mark.parametrize(
    "case",
    [
        lambda: einsum("km,nk->mn", {"k": 1100, "m": 29, "n": 45}),
        lambda: einsum("mk,kn->mn", {"m": 13, "k": 50, "n": 21}, "f16"),
        lambda: einsum("mk,nk->mn", {"m": 13, "k": 50, "n": 21}, "i8", "i32"),
        lambda: layers(401, (30, 45, 19)),
        lambda: convolution((1, 10, 9, 11), (20, 10, 3, 3), pad=1),
    ],
    ids=["f32", "f16", "i8", "chain", "convolution"],
)
def test_results_under_emulation(case, architecture, tmp_path):
    if not shutil.which(f"qemu-{architecture}"):
        pytest.skip("needs qemu-user")
    source, arrays, expected = case()
    program = ongrain.compile(source, target=f"cpu:{architecture}")
    np.testing.assert_array_equal(
        emulate(program, arrays, tmp_path), np.reshape(expected, program.outputs[0].shape)
    )
