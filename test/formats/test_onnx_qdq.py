"""Graphs that dequantize both operands of a product, against ONNX's reference evaluator."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import ongrain

from ..end_to_end.test_integer_products import extremes

LAYERS = {
    "product": ("MatMul", (3, 29, 72), (72, 45), 1, {}),
    "convolution": ("Conv", (2, 16, 9, 11), (21, 16, 3, 3), 0, {"pads": [1, 1, 1, 1]}),
}


def model_of(name, left, right):
    op, shape, weights, axis, attributes = LAYERS[name]
    stored = {
        "x_scale": np.float32(0.25),
        "x_zero": left(77),
        "w": extremes(weights, right),
        "w_scale": np.float32(2.0 ** -(np.arange(weights[axis]) % 5)),
        "w_zero": extremes(weights[axis], right, 1) // 4
        if right == np.uint8
        else np.zeros(weights[axis], right),
    }
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "x_scale", "x_zero"], ["a"]),
        helper.make_node("DequantizeLinear", ["w", "w_scale", "w_zero"], ["b"], axis=axis),
        helper.make_node(op, ["a", "b"], ["y"], **attributes),
    ]
    x = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(np.dtype(left)), shape)
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    initializers = [numpy_helper.from_array(np.asarray(a), key) for key, a in stored.items()]
    return helper.make_model(helper.make_graph(nodes, name, [x], [y], initializers)), extremes(
        shape, left, 2
    )


@pytest.mark.parametrize(("left", "right"), [(np.uint8, np.int8), (np.int8, np.uint8)])
@pytest.mark.parametrize("name", LAYERS)
def test_values(name, left, right, dots_target):
    model, x = model_of(name, left, right)
    [expected] = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_allclose(ongrain.compile(model, dots_target)(x), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("architecture", "instruction"), [("x86-64-v3", "vpmaddwd"), ("x86-64-v4+vnni", "vpdpbusd")]
)
@pytest.mark.parametrize("name", LAYERS)
def test_the_product_is_of_integers(name, architecture, instruction):
    program = ongrain.compile(model_of(name, np.uint8, np.int8)[0], f"cpu:{architecture}")
    code = "".join(kernel.code for kernel in program.kernels)
    assert instruction in code and "vfmadd231ps" not in code
