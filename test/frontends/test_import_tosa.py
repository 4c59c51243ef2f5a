"""TOSA, against NumPy and the models' recorded outputs."""

from pathlib import Path

import numpy as np
import pytest

MODELS = Path(__file__).resolve().parents[3] / "shared" / "models"
BYTES = np.array([0, 1, 127, 128, 255], np.uint8)


@pytest.mark.parametrize(
    "name", ["resnet8", "wake_words", pytest.param("squeezenet", marks=pytest.mark.slow)]
)
def test_model(evaluate, name):
    if not MODELS.is_dir():
        pytest.skip("shared/models is absent")
    data = np.load(MODELS / f"{name}.npz")
    [found] = evaluate(MODELS / f"{name}.tosa.mlir", data["input"])
    np.testing.assert_allclose(found, data["expected"], rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize(
    ("element", "dtype"), [("f32", "f4"), ("i32", "i4"), ("ui16", "u2"), ("i8", "i1"), ("i1", "?")]
)
def test_cast_of_unsigned(evaluate, element, dtype):
    text = f"""func.func @main(%x: tensor<5xui8>) -> tensor<5x{element}> {{
      %0 = tosa.cast %x : (tensor<5xui8>) -> tensor<5x{element}>
      return %0 : tensor<5x{element}>
    }}"""
    np.testing.assert_array_equal(evaluate(text, BYTES)[0], BYTES.astype(dtype), strict=True)


def test_unsigned_constant_and_concat(evaluate):
    text = """func.func @main(%x: tensor<?xui8>) -> tensor<?xui8> {
      %0 = "tosa.const"() <{values = dense<[200, 3]> : tensor<2xui8>}> : () -> tensor<2xui8>
      %1 = tosa.concat %x, %0 {axis = 0 : i32} : (tensor<?xui8>, tensor<2xui8>) -> tensor<?xui8>
      return %1 : tensor<?xui8>
    }"""
    expected = np.array([*BYTES, 200, 3], np.uint8)
    np.testing.assert_array_equal(evaluate(text, BYTES)[0], expected, strict=True)


def test_rescale_of_unsigned(evaluate):
    text = """func.func @main(%x: tensor<5xui8>) -> tensor<5xi8> {
      %one = "tosa.const"() <{values = dense<1073741824> : tensor<1xi32>}> : () -> tensor<1xi32>
      %shift = "tosa.const"() <{values = dense<30> : tensor<1xi8>}> : () -> tensor<1xi8>
      %from = "tosa.const"() <{values = dense<128> : tensor<1xui8>}> : () -> tensor<1xui8>
      %to = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
      %0 = tosa.rescale %x, %one, %shift, %from, %to {scale32 = true, per_channel = false,
          rounding_mode = SINGLE_ROUND, input_unsigned = true, output_unsigned = false}
        : (tensor<5xui8>, tensor<1xi32>, tensor<1xi8>, tensor<1xui8>, tensor<1xi8>) -> tensor<5xi8>
      return %0 : tensor<5xi8>
    }"""
    assert evaluate(text, BYTES)[0].tolist() == [-128, -127, -1, 0, 127]


def test_transposed_convolution(evaluate):
    text = """func.func @main(%x: tensor<1x2x3x1xf32>, %w: tensor<1x2x3x1xf32>)
        -> tensor<1x4x7x1xf32> {
      %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
      %0 = tosa.transpose_conv2d %x, %w, %zero, %zero, %zero
          {acc_type = f32, out_pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 2>}
        : (tensor<1x2x3x1xf32>, tensor<1x2x3x1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>)
        -> tensor<1x4x7x1xf32>
      return %0 : tensor<1x4x7x1xf32>
    }"""
    image = np.arange(1, 7, dtype=np.float32).reshape(1, 2, 3, 1)
    weights, expected = image**2, np.zeros((1, 4, 7, 1), np.float32)
    for row, column in np.ndindex(2, 3):
        window = expected[:, 2 * row : 2 * row + 2, 2 * column : 2 * column + 3]
        window += image[0, row, column] * weights
    np.testing.assert_array_equal(evaluate(text, image, weights)[0], expected)
