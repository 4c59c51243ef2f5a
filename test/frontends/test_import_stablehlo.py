"""The ops that ongrain rewrites itself, against StableHLO's reference interpreter."""

from pathlib import Path

import numpy as np
import pytest

from ongrain import CompileError
from ongrain.dialects.support.elements import DTYPES
from ongrain.dialects.support.mlir import ir, stablehlo
from ongrain.dialects.support.ops import name_of, nested_ops

SHARED = Path(__file__).resolve().parents[3] / "shared"


def function(inputs, outputs, body):
    """@main of %a, %b..., in which SIGNATURE is its own type and %r holds the results."""
    ins, outs = ([f"tensor<{each}>" for each in side.split()] for side in (inputs, outputs))
    arguments = ", ".join(f"%{name}: {tensor}" for name, tensor in zip("abcde", ins, strict=False))
    returned = outs[0] if len(outs) == 1 else f"({', '.join(outs)})"
    body = body.replace("SIGNATURE", f"({', '.join(ins)}) -> {returned}")
    results = ", ".join(f"%r#{position}" for position in range(len(outs)))
    return f"""func.func @main({arguments}) -> ({", ".join(outs)}) {{
      {body}
      return {results} : {", ".join(outs)}
    }}"""


def random_inputs(inputs):
    """Whole numbers, so that sums are exact in any order. Unsigned ones use their top bit."""
    generator = np.random.default_rng(7)
    for each in inputs.split():
        *shape, element = each.split("x")
        low, high = {"ui8": (0, 256), "i1": (0, 2)}.get(element, (-50, 50))
        yield np.array(generator.integers(low, high, list(map(int, shape))), DTYPES[element])


def interpret(text, arrays):
    inputs = [ir.DenseElementsAttr.get(array, signless=array.dtype.kind != "u") for array in arrays]
    return [np.array(each) for each in stablehlo.eval_module(ir.Module.parse(text), inputs)]


def convolution(numbers, window, features=1, batches=1):
    return f"""%r = stablehlo.convolution(%a, %b) dim_numbers = {numbers}, window = {{{window}}}
      {{feature_group_count = {features} : i64, batch_group_count = {batches} : i64}} : SIGNATURE"""


def pool(combiner, element, window):
    scalar = f"tensor<{element}>"
    return f"""%r = "stablehlo.reduce_window"(%a, %b) ({{
      ^bb0(%x: {scalar}, %y: {scalar}):
        %z = stablehlo.{combiner} %x, %y : {scalar}
        stablehlo.return %z : {scalar}
      }}) {{{window}}} : SIGNATURE"""


DOT = "%r = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : SIGNATURE"
PLAIN = "[b, 0, f]x[0, i, o]->[b, 0, f]"
CASES = {
    "dilated, reversed and cropped convolution": (
        "2x6x3xf32 3x3x4xf32",
        "2x4x4xf32",
        convolution(
            PLAIN,
            "stride = [2], pad = [[-1, 2]], lhs_dilate = [2], rhs_dilate = [2], reverse = [true]",
        ),
    ),
    "feature groups": ("2x5x6xi32 2x2x12xi32", "2x4x12xi32", convolution(PLAIN, "", features=3)),
    "batch groups": ("6x5x2xi32 2x2x12xi32", "2x4x12xi32", convolution(PLAIN, "", batches=3)),
    "one window short of its input": (
        "2x5x3xf32 4x3x2xf32",
        "2x1x2xf32",
        convolution(PLAIN, "stride = [2]"),
    ),
    "unsigned convolution": (
        "2x5x3xui8 2x3x4xui8",
        "2x5x4xi32",
        convolution(PLAIN, "pad = [[1, 0]]"),
    ),
    "unsigned pooling with every option": (
        "4x5xui8 ui8",
        "3x3xui8",
        pool(
            "maximum",
            "ui8",
            """window_dimensions = array<i64: 2, 3>, window_strides = array<i64: 2, 1>,
            base_dilations = array<i64: 2, 1>, window_dilations = array<i64: 3, 1>,
            padding = dense<[[1, 0], [-1, 1]]> : tensor<2x2xi64>""",
        ),
    ),
    "pooling of single elements": (
        "4x5xf32 f32",
        "2x5xf32",
        pool("add", "f32", "window_dimensions=array<i64: 1, 1>, window_strides=array<i64: 3, 1>"),
    ),
    "unsigned concat": (
        "2x1xui8 2x0xui8 2x3xui8",
        "2x4xui8",
        "%r = stablehlo.concatenate %a, %b, %c, dim = 1 : SIGNATURE",
    ),
    "unsigned division": ("9xui8 9xui8", "9xui8", "%r = stablehlo.divide %a, %b : SIGNATURE"),
    "reduce of nothing": (
        "3x0xf32 f32",
        "3xf32",
        """%r = stablehlo.reduce(%a init: %b) applies stablehlo.add across dimensions = [1]
          : SIGNATURE""",
    ),
    "size of a dimension": (
        "2x3xf32",
        "i32",
        "%r = stablehlo.get_dimension_size %a, dim = 1 : SIGNATURE",
    ),
    "reduced precision": (
        "40xf32",
        "40xf32",
        "%r = stablehlo.reduce_precision %a, format = e5m2 : SIGNATURE",
    ),
}


@pytest.mark.parametrize(("inputs", "outputs", "body"), CASES.values(), ids=CASES)
def test_matches_the_interpreter(evaluate, inputs, outputs, body):
    text, arrays = function(inputs, outputs, body), list(random_inputs(inputs))
    for found, expected in zip(evaluate(text, *arrays), interpret(text, arrays), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_convolution_with_rotated_dimensions(evaluate):
    """The interpreter aborts on these dimension numbers, so NumPy is the reference."""
    inputs = "7x3x2x6xf32 3x4x2x3xf32"
    body = convolution("[0, f, b, 1]x[i, o, 1, 0]->[1, f, 0, b]", "stride = [1, 2]")
    image, weights = random_inputs(inputs)
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 2), axis=(0, 3))[:, :, :, ::2]
    [found] = evaluate(function(inputs, "3x4x5x2xf32", body), image, weights)
    np.testing.assert_array_equal(found, np.einsum("yibxhw,iowh->xoyb", windows, weights))


@pytest.mark.parametrize(
    "types",
    ["ui8 ui8 i32", "i8 i8 i32", "ui8 i8 i32", "ui8 ui8 f32", "i1 i32 i32", "f16 f32 f32"],
)
def test_product_of_mixed_types(evaluate, types):
    left, right, result = types.split()
    inputs = f"2x5x{left} 5x3x{right}"
    a, b = random_inputs(inputs)
    [found] = evaluate(function(inputs, f"2x3x{result}", DOT), a, b)
    np.testing.assert_array_equal(found, a.astype(DTYPES[result]) @ b.astype(DTYPES[result]))


def test_pooling_into_a_wider_type(evaluate):
    text = function(
        "3x7xui8 ui8", "3x3xui32", pool("add", "ui32", "window_dimensions=array<i64:1,5>")
    )
    [data] = random_inputs("3x7xui8")
    expected = np.lib.stride_tricks.sliding_window_view(data, 5, axis=1).sum(axis=2)
    np.testing.assert_array_equal(evaluate(text, data, np.uint8(0))[0], expected)


def test_chlo_broadcasts_with_dynamic_shapes(evaluate):
    text = function("?x3xf32 3xf32", "?x3xf32", "%r = chlo.broadcast_subtract %a, %b : SIGNATURE")
    left, right = random_inputs("5x3xf32 3xf32")
    np.testing.assert_array_equal(evaluate(text, left, right)[0], left - right)


def test_batch_norm(evaluate):
    inputs = "2x3x5xf32 3xf32 3xf32 3xf32 3xf32"
    body = """%r = "stablehlo.batch_norm_inference"(%a, %b, %c, %d, %e)
      {epsilon = 0.5 : f32, feature_index = 1 : i64} : SIGNATURE"""
    x, scale, offset, mean, _ = random_inputs(inputs)
    variance = np.array([0.5, 3.5, 15.5], np.float32)
    [found] = evaluate(function(inputs, "2x3x5xf32", body), x, scale, offset, mean, variance)
    expected = (x - mean[:, None]) / [[1], [2], [4]] * scale[:, None] + offset[:, None]
    np.testing.assert_array_equal(found, expected)


def test_unsigned_resource(evaluate):
    body = "%r = stablehlo.constant dense_resource<w> : tensor<2xui8>"
    resources = '{-# dialect_resources: {builtin: {w: "0x0100000001FF"}} #-}'
    [found] = evaluate(function("", "2xui8", body) + resources)
    np.testing.assert_array_equal(found, np.array([1, 255], np.uint8), strict=True)


def test_workloads_import(imported):
    paths = sorted((SHARED / "workloads").glob("*.mlir"))
    if not paths:
        pytest.skip("shared/workloads is absent")
    for path in paths:
        names = [name_of(op) for op in nested_ops(imported(path).operation)]
        assert ("tensor.concat" in names) == ("stablehlo.concatenate" in path.read_text())


@pytest.mark.parametrize("group", ["core", "windows"])
def test_conformance_programs_import(imported, group):
    paths = sorted((SHARED / "conformance" / "stablehlo" / group).glob("*.mlir"))
    if not paths:
        pytest.skip("shared/conformance is absent")
    refused = []
    for path in paths:
        lines = [line for line in path.read_text().splitlines() if "@check." not in line]
        try:
            imported("\n".join(lines))
        except CompileError as error:
            refused.append((path.name, error.message))
    assert refused == []
