"""Element-wise kernels and folds for each architecture, and under qemu-user where it is at hand."""

import re
import shutil

import ml_dtypes
import numpy as np
import pytest

import ongrain

from ..end_to_end.text import function, normal
from .emulation import emulate

VECTOR_FMA = {
    "x86-64-v3": r"vfmadd\d+ps\s.*%ymm",
    "x86-64-v4": r"vfmadd\d+ps\s.*%zmm",
    "aarch64": r"fmla\s+v\d+\.4s",
    "riscv64": r"vfm(acc|add)\.v[vf]",
}
BODY = """%t = stablehlo.transpose %x, dims = [1, 0] : (<75x131>) -> <131x75>
  %h = stablehlo.tanh %t : <131x75>
  %low = stablehlo.constant dense<-1.0> : <>
  %m = stablehlo.reduce(%h init: %low) applies stablehlo.maximum across dimensions = [1]
    : (<131x75>, <>) -> <131>
  %ms = stablehlo.broadcast_in_dim %m, dims = [0] : (<131>) -> <131x75>
  %d = stablehlo.subtract %h, %ms : <131x75>
  %y = stablehlo.pad %d, %low, low = [0, 2], high = [1, 0], interior = [0, 0]
    : (<131x75>, <>) -> <132x77>
  return %y : <132x77>"""
TYPES = {"f32": (np.float32, 1e-6), "f16": (np.float16, 2e-3), "bf16": (ml_dtypes.bfloat16, 2e-2)}


@pytest.mark.parametrize("element", TYPES)
@pytest.mark.parametrize("architecture", VECTOR_FMA)
def test_vector_code(architecture, element, tmp_path):
    program = ongrain.compile(function("%x: <75x131>", BODY, element), target=f"cpu:{architecture}")
    code = "".join(kernel.code for kernel in program.kernels)
    assert re.search(VECTOR_FMA[architecture], code)
    assert not re.search(r"__(trunc|extend)|\btanh", code)
    if architecture.startswith("x86"):
        return
    if not shutil.which(f"qemu-{architecture}"):
        pytest.skip("needs qemu-user to run it")
    dtype, tolerance = TYPES[element]
    x = normal(75, 131, dtype=dtype)
    h = np.tanh(x.T.astype(np.float64))
    expected = np.pad(h - h.max(1, keepdims=True), [(0, 1), (2, 0)], constant_values=-1)
    actual = emulate(program, [x], tmp_path).astype(np.float64)
    np.testing.assert_allclose(actual, expected, atol=tolerance)
