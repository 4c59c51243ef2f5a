"""What compile()'s options write into the module, and how wrong ones are refused."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from ongrain import CompileError, Strides
from ongrain.compiler.options.examples import Example, choose_target, read_example
from ongrain.compiler.runtime import driver
from ongrain.dialects.layout import layout_from
from ongrain.dialects.support.entry import (
    ARGUMENTS,
    DONATED,
    LAYOUT,
    NAME,
    RESULTS,
    UNSIGNED,
    entry_function,
    signature_attributes,
    target_of,
)
from ongrain.passes.support.signature import signature_types

TEXT = """
func.func @scale(%scale: tensor<?xui8>, %x: tensor<?x3x5xf32>) -> tensor<?x3x5xf32> {
  %shape = shape.shape_of %x : tensor<?x3x5xf32> -> tensor<3xindex>
  %0 = stablehlo.convert %scale : (tensor<?xui8>) -> tensor<?xf32>
  %1 = stablehlo.dynamic_broadcast_in_dim %0, %shape, dims = [0]
    : (tensor<?xf32>, tensor<3xindex>) -> tensor<?x3x5xf32>
  %2 = stablehlo.multiply %1, %x : tensor<?x3x5xf32>
  return %2 : tensor<?x3x5xf32>
}
"""
SCALE = np.array([200, 3], np.uint8)
X = np.arange(30, dtype=np.float32).reshape(2, 3, 5)


@pytest.fixture
def entry(imported):
    def apply(text=TEXT, **options):
        module = imported(text, **{"example_inputs": [SCALE, X], **options})
        return entry_function(module)

    return apply


def last_strides(function, side):
    layout = signature_attributes(function, side)[-1].get(LAYOUT)
    shape = signature_types(function, side)[-1].shape
    return None if layout is None else layout_from(layout, tuple(shape)).strides


@pytest.mark.parametrize(
    "layout", [(1, 2, 0), [1, 2, 0], "{1,2,0}", "1, 2, 0", Strides(15, 1, 3), Strides((15, 1, 3))]
)
def test_layouts(entry, layout):
    function = entry(input_layouts=[None, layout], output_layouts=[layout])
    assert last_strides(function, ARGUMENTS) == last_strides(function, RESULTS) == (15, 1, 3)


def test_layouts_by_name_and_alone(entry):
    function = entry(input_layouts={"x": (0, 1, 2)}, output_layouts=(2, 0, 1))
    assert last_strides(function, ARGUMENTS) == (1, 2, 6)
    assert last_strides(function, RESULTS) == (5, 10, 1)


@pytest.mark.parametrize("layouts", ["auto", ["auto"]])
def test_automatic_result_layout(entry, layouts):
    assert signature_attributes(entry(output_layouts=layouts), RESULTS)[0][LAYOUT].value == "auto"


@pytest.mark.parametrize(
    ("x", "strides"),
    [
        (X, None),
        (np.asfortranarray(X), (1, 2, 6)),
        (np.zeros((2, 3, 12), np.float32)[:, :, 1:11:2], (36, 12, 2)),
        (np.broadcast_to(X[0], X.shape), (0, 5, 1)),
        (np.asfortranarray(X)[:, ::-1], None),
        (np.asfortranarray(X[:1])[::-1], (15, 1, 3)),
        (np.zeros(X.shape, [("x", "f4"), ("gap", "u1")])["x"], None),
        (X.astype(">f4"), None),
        (SimpleNamespace(shape=X.shape, dtype="float32"), None),
    ],
)
def test_layouts_of_examples(entry, x, strides):
    function = entry(example_inputs=[SCALE[: x.shape[0]], x])
    assert last_strides(function, ARGUMENTS) == strides
    assert tuple(signature_types(function, RESULTS)[0].shape) == x.shape


def test_an_option_beats_the_source_and_that_an_example(entry):
    text = TEXT.replace("x5xf32>)", 'x5xf32> {mhlo.layout_mode = "{1,2,0}"})', 1)
    examples = [SCALE, np.asfortranarray(X)]
    assert last_strides(entry(text, example_inputs=examples), ARGUMENTS) == (15, 1, 3)
    assert last_strides(entry(text, input_layouts={1: (2, 0, 1)}), ARGUMENTS) == (5, 10, 1)


@pytest.mark.parametrize("key", [0, "scale"])
def test_constants_are_bound(evaluate, key):
    [found] = evaluate(TEXT, X, constants={key: SCALE})
    np.testing.assert_array_equal(found, X * SCALE[:, None, None])


def test_a_constant_may_decide_a_shape(evaluate):
    text = """func.func @main(%x: tensor<2x3x5xf32>, %to: tensor<2xi32>) -> tensor<?x?xf32> {
      %0 = stablehlo.dynamic_reshape %x, %to : (tensor<2x3x5xf32>, tensor<2xi32>) -> tensor<?x?xf32>
      return %0 : tensor<?x?xf32>
    }"""
    [found] = evaluate(text, X, constants={"to": np.array([10, 3], ">i4")})
    np.testing.assert_array_equal(found, X.reshape(10, 3))


def test_indices_count_the_constants(entry):
    function = entry(constants={0: SCALE}, donate=[1], input_layouts=[None, (0, 1, 2)])
    [x] = signature_attributes(function, ARGUMENTS)
    assert x[NAME].value == "x" and DONATED in x and UNSIGNED not in x
    assert last_strides(function, ARGUMENTS) == (1, 2, 6)


def test_target_and_fusion(imported):
    module = imported(TEXT, example_inputs=[SCALE, X], target="cuda:sm_80", fusion="block")
    assert target_of(module).name == "cuda:sm_80"
    assert module.operation.attributes["ongrain.fusion"].value == "block"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"example_inputs": [SCALE]}, "is for 1 argument, but the function has 2"),
        ({"example_inputs": X}, "is for 1 argument, but the function has 2"),
        ({"example_inputs": [SCALE, X.T]}, "cannot have shape (5, 3, 2)"),
        ({"example_inputs": [SCALE, X[0]]}, "cannot have shape (3, 5)"),
        ({"example_inputs": [SCALE.view("i1"), X]}, "is of int8, but the function takes uint8"),
        ({"example_inputs": [[200, 3], X]}, "is a list, not an array"),
        ({"example_inputs": [np.zeros(7, "u1"), X]}, "broadcast_in_dim"),
        ({"input_layouts": (2, 1, 0)}, "is for 1 argument, but the function has 2"),
        ({"input_layouts": {"x": (0, 0, 1)}}, "does not list each of 3 dimensions once"),
        ({"input_layouts": {"x": "{2,1,0:T(8,128)}"}}, "is not a list of dimensions"),
        ({"input_layouts": {"x": "auto"}}, "is not a list of dimensions"),
        ({"input_layouts": {"x": (2.0, 1, 0)}}, "is neither an order"),
        ({"input_layouts": {"x": Strides(5, 1)}}, "does not have 3 strides"),
        ({"input_layouts": {"x": Strides(15, -5, 1)}}, "negative stride"),
        ({"input_layouts": {"x": Strides(2**70, 5, 1)}}, "more memory"),
        ({"input_layouts": {"x": (2, 1, 0), 1: (2, 1, 0)}}, "names one argument twice"),
        ({"output_layouts": [Strides(15, 4, 1)]}, "overlap"),
        ({"output_layouts": [None, None]}, "is for 2 results, but the function has 1"),
        ({"constants": [SCALE]}, "not a dictionary"),
        ({"constants": {"y": SCALE}}, "its arguments are 0 (scale), 1 (x)"),
        ({"constants": {"x": X.astype("f8")}}, "is of float64, but the function takes float32"),
        ({"constants": {"scale": [200, 3]}}, "a list is not an array"),
        ({"constants": {0: SCALE}, "donate": ["scale"]}, "both constants and donate"),
        ({"constants": {0: SCALE}, "input_layouts": {0: (0,)}}, "both constants and input_layouts"),
        ({"donate": [2]}, "donate names 2, which is no argument"),
        ({"donate": [-1]}, "donate names -1"),
        ({"donate": True}, "donate names True"),
        ({"fusion": "on"}, "use one of tiled, block, blind, off"),
        ({"target": "tpu"}, "unknown target"),
        ({"target": None}, "target cannot be None"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_options(entry, options, message):
    with pytest.raises(CompileError) as caught:
        entry(**options)
    assert message in str(caught.value) and caught.value.hint


def test_strides_are_integers():
    with pytest.raises(CompileError, match="not strides"):
        Strides(1.5, 2)


@pytest.mark.parametrize(
    ("name", "device", "gpu", "expected"),
    [
        ("auto", None, None, "cpu"),
        ("auto", None, "sm_75", "cpu"),
        ("auto", None, "sm_89", "cuda:sm_80"),
        ("auto", None, "sm_120", "cuda:sm_90"),
        ("auto", "cpu", "sm_90", "cpu"),
        ("auto", "cuda", "sm_80", "cuda:sm_80"),
        ("cuda", None, None, "cuda:sm_90"),
        ("cuda", "cpu", "sm_86", "cuda:sm_80"),
        ("cuda:sm_90", None, "sm_80", "cuda:sm_90"),
        ("cpu", "cuda", "sm_90", "cpu"),
    ],
)
def test_choice_of_target(monkeypatch, name, device, gpu, expected):
    monkeypatch.setattr(driver, "visible_architecture", lambda: gpu)
    assert choose_target(name, [Example((), X.dtype, device=device)]).name == expected


def test_only_a_frameworks_tensor_has_a_device():
    tensor = SimpleNamespace(__dlpack__=X.T.__dlpack__, __dlpack_device__=X.__dlpack_device__)
    assert read_example(tensor, "it") == Example((5, 3, 2), X.dtype, (1, 5, 15), "cpu")
    assert read_example(X, "it").device is None


def test_too_old_a_gpu(monkeypatch):
    monkeypatch.setattr(driver, "visible_architecture", lambda: "sm_75")
    with pytest.raises(CompileError, match="needs sm_80 or newer"):
        choose_target("cuda", [])


def test_importing_ongrain_loads_no_compiler():
    script = "import sys, ongrain; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", script], text=True).split()
    assert "ongrain" in loaded
    assert not {"torch_mlir", "llvmlite", "cuda", "torch", "jax"} & set(loaded)


@pytest.mark.parametrize("keys", [lambda: iter([1]), {"x": 0}.keys, lambda: np.array([1])])
def test_options_that_were_computed(entry, keys):
    function = entry(donate=keys(), input_layouts={"x": np.argsort([2, 0, 1])})
    scale, x = signature_attributes(function, ARGUMENTS)
    assert (DONATED in scale, DONATED in x) == (False, True)
    assert layout_from(x[LAYOUT], X.shape).strides == (15, 1, 3)
