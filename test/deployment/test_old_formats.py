"""Programs that were saved in each version of the format still load and run.

The files in saved/ are never written again. For a new version, add its own from the root:

    python -m ongrain.test.deployment.test_old_formats
"""

import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain
from ongrain.compiler.storage.archive import FORMAT_VERSION
from ongrain.dialects.targets.processors import PROCESSORS, host_processor

from ..runtime import varying
from .graphs import EVERYTHING, run

SAVED = Path(__file__).parent / "saved"
TARGETS = {"cpu": "cpu:x86-64-v3", "cuda": "cuda:sm_80"}
FILES = [(version, device) for version in range(1, FORMAT_VERSION + 1) for device in TARGETS]
WEIGHTS = np.arange(24 * 40, dtype=np.float32).reshape(24, 40) % 11
X, Y = "tensor<600x24xf32>", "tensor<600x40xf32>"
# Packed weights, several tasks, scratch memory and an output's layout.
PRODUCT = f"""\
func.func @main(%x: {X}, %w: tensor<24x40xf32>) -> {Y} {{
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : ({X}, tensor<24x40xf32>) -> {Y}
  return %y : {Y}
}}
"""
FOUND = """
<ir_version: 8, opset_import: ["": 17]>
noise (int64 n) => (float[?] y) <int64 zero = {0}, int64 one = {1}> {
    places = Range(zero, n, one)
    y = RandomUniformLike<dtype=1>(places)
}"""


@pytest.fixture(params=FILES, ids=str)
def load(request):
    version, device = request.param
    is_usable = (
        sys.platform == "linux" and PROCESSORS["x86-64-v3"].enabled <= host_processor().enabled
    )
    if device == "cpu" and not is_usable:
        pytest.skip("needs Linux on x86-64-v3")
    return lambda name: ongrain.load(SAVED / f"{version}-{name}-{device}.ongrain")


def test_a_product(load):
    program, x = load("product"), np.arange(600 * 24, dtype=np.float32).reshape(600, 24)
    assert_array_equal(run(program, x)[0], x @ WEIGHTS)
    assert program.outputs[0].strides == (1, 600)
    assert "dot_general" in str(program.report.to_dict())


def test_a_loop_and_a_custom_call(load):
    x = np.arange(15, dtype=np.float32).reshape(3, 5)
    results = run(load("loop"), x.astype(ml_dtypes.bfloat16), np.int32(3))
    expected = x * np.array([1, 2, -1, 4, 0.5]) ** 3
    assert [each.astype("f4").tolist() for each in results] == [
        expected.tolist(),
        expected.T.tolist(),
    ]


@pytest.mark.parametrize("load", [each for each in FILES if each[0] > 1], indirect=True, ids=str)
def test_symbolic_sizes(load):
    for sizes in varying.SIZES:
        arrays = varying.arguments(*sizes)
        varying.check(run(load("sizes"), *arrays), *arrays)


@pytest.mark.parametrize("load", [each for each in FILES if each[0] > 2], indirect=True, ids=str)
def test_a_size_that_data_decides_and_a_seed(load):
    program = load("found")
    [short], [long] = (run(program, np.array(n), np.array(7)) for n in (3, 5))
    assert_array_equal(short, long[:3], strict=True)
    assert len(set(run(program, np.array(4))[0])) == 4


if __name__ == "__main__":
    import onnx

    ongrain.register_custom_call("turn", np.transpose)
    for device, target in TARGETS.items():
        found = ongrain.compile(onnx.parser.parse_model(FOUND), target)
        found.save(SAVED / f"{FORMAT_VERSION}-found-{device}.ongrain")
        product = ongrain.compile(PRODUCT, target, output_layouts=[(0, 1)], constants={1: WEIGHTS})
        product.save(SAVED / f"{FORMAT_VERSION}-product-{device}.ongrain")
        loop = ongrain.compile(EVERYTHING, target, donate=[0])
        loop.save(SAVED / f"{FORMAT_VERSION}-loop-{device}.ongrain")
        varying.step(target).save(SAVED / f"{FORMAT_VERSION}-sizes-{device}.ongrain")
