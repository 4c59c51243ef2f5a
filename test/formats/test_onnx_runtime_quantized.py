"""What ONNX Runtime's quantizers write, against that runtime."""

import ml_dtypes
import numpy as np
import pytest

import ongrain
from ongrain.benchmarks.onnx_nodes import run_symbolic

from .test_onnx import on_onnx_runtime
from .test_onnx_runtime_ops import Given, call, data, model_of, reals, whole
from .test_quantized_types import has_integer_dots, stored_bytes


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return whole(limits.max + 1, *shape, dtype=dtype, low=limits.min)


def operand(dtype, *shape, scale=0.0313):
    return Given(codes(dtype, *shape)), np.float32(scale), codes(dtype, 1).reshape(())


def layers(dtype):
    x, other = operand(dtype, 2, 3, 7, 6), operand(dtype, 3, 1, 6, scale=0.0171)
    y = np.float32(0.0571), dtype(np.iinfo(dtype).min + 99)
    chances = np.float32(1 / 256), dtype(np.iinfo(dtype).min)
    window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
    a, b = (
        operand(dtype, 5, 12),
        (codes(np.int8, 7, 12) // 2, abs(reals(7)) / 500, np.zeros(7, "i1")),
    )
    return [
        call(".QLinearAdd", *x, *other, *y),
        call(".QLinearMul", *x, *other, *y),
        call(".QLinearWhere", Given(reals(7, 1) > 0), *x, *other, *y),
        call(".QLinearSigmoid", *x, *chances),
        call(".QLinearLeakyRelu", *x[:2], None, *y, alpha=0.3),
        *(call(".QLinearSoftmax", *x, *chances, axis=2, opset=opset) for opset in (11, 13)),
        *(call(".QLinearGlobalAveragePool", *x, *y, channels_last=last) for last in (0, 1)),
        call(".QLinearAveragePool", *x, *y, **window),
        call(".QLinearAveragePool", *x, *y, **window, channels_last=1, count_include_pad=1),
        call(".QLinearConcat", *y, *x, *operand(dtype, 2, 3, 4, 6, scale=0.09), axis=-2),
        call(".QGemm", *a, *b, whole(999, 7), *y, transB=1, alpha=0.7),
        call(".QGemm", *operand(dtype, 12, 5), *b, transA=1, transB=1),
    ]


@pytest.mark.parametrize("dtype", [np.uint8, pytest.param(np.int8, marks=pytest.mark.slow)])
def test_layers_on_codes(dtype):
    """Its kernels round in an order of their own, which may move a code that is near a tie."""
    model, arrays = model_of(layers(dtype))
    results = ongrain.compile(model, "cpu")(*arrays), on_onnx_runtime(model, arrays)
    for output, found, expected in zip(model.graph.output, *results, strict=True):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), output.name
        errors = abs(found.astype("f8") - expected)
        assert errors.max() <= 1 and errors.mean() < 0.01, output.name


@pytest.mark.slow
def test_a_gemm_is_of_integers():
    weights = codes(np.int8, 192, 128), abs(reals(192)), np.zeros(192, "i1")
    model, _ = model_of([call(".QGemm", *operand(np.uint8, 9, 128), *weights, transB=1)])
    assert has_integer_dots(model)
    assert stored_bytes(ongrain.compile(model, "cpu")) < 1.5 * weights[0].nbytes


def lookup(table, scales, zeros=None, **settings):
    indices, scales = Given(np.int64([[4, -1, 0], [2, 2, -5]])), reals(*scales)
    return call(".GatherBlockQuantized", table, indices, scales, zeros, block_size=16, **settings)


@pytest.mark.parametrize("is_symbolic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_tables_and_products_in_blocks(is_symbolic):
    i4, u4, u8 = ml_dtypes.int4, ml_dtypes.uint4, np.uint8
    shuffled = data(3, 48), codes(u8, 7, 3, 8), reals(7, 3), None, whole(3, 48)
    calls = [
        lookup(codes(u8, 9, 24), (9, 3)),
        lookup(codes(u8, 9, 24), (9, 3), codes(u8, 9, 2)),
        lookup(codes(u8, 9, 40), (9, 3), codes(u8, 9, 3), bits=8),
        lookup(codes(i4, 9, 40), (9, 3)),
        lookup(codes(u4, 9, 40), (9, 3)),
        lookup(codes(i4, 20, 5, 3), (2, 5, 3), codes(i4, 2, 5, 3), gather_axis=1, quantize_axis=0),
        lookup(codes(u4, 3, 40), (3, 3), codes(u4, 3, 3), gather_axis=1),
        call(".MatMulNBits", *shuffled, K=48, N=7, bits=4, block_size=16),
    ]
    model, arrays = model_of(calls)
    found = run_symbolic(model, arrays) if is_symbolic else ongrain.compile(model, "cpu")(*arrays)
    for result, expected in zip(found, on_onnx_runtime(model, arrays), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-4, strict=True)


@pytest.mark.slow
def test_shuffled_blocks_have_their_zero_points():
    def nibbles(packed):
        return np.stack([packed & 15, packed >> 4], -1).reshape(7, -1).astype("f4")

    x, packed, zeros, groups = data(3, 48), codes("u1", 7, 3, 8), codes("u1", 7, 2), whole(3, 48)
    operands = x, packed, reals(7, 3), zeros, groups
    model, _ = model_of([call(".MatMulNBits", *operands, K=48, N=7, bits=4, block_size=16)])
    weights = (nibbles(packed) - nibbles(zeros)[:, groups]) * reals(7, 3)[:, groups]
    np.testing.assert_allclose(
        ongrain.compile(model, "cpu")(x.array), x.array @ weights.T, atol=1e-4
    )


@pytest.mark.parametrize("dtype", [np.uint8, pytest.param(np.int8, marks=pytest.mark.slow)])
def test_bytes_with_a_zero_point_meet_4_bit_weights(dtype):
    weights = codes("u1", 19, 3, 16), reals(19, 3) / 16
    product = call(".MatMulNBits", None, *weights, K=96, N=19, bits=4, block_size=32)
    model, arrays = model_of([call("DequantizeLinear", *operand(dtype, 5, 96)), product])
    model.graph.node[1].input[0] = model.graph.output.pop(0).name
    [expected] = on_onnx_runtime(model, arrays)
    np.testing.assert_allclose(ongrain.compile(model, "cpu")(*arrays), expected, atol=1e-4)
    assert has_integer_dots(model)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "width"), [(np.uint8, 32), (ml_dtypes.int4, 64)])
def test_a_table_stays_in_its_bits(dtype, width):
    table = codes(dtype, 999, width)
    program = ongrain.compile(model_of([lookup(table, (999, 4))])[0], "cpu")
    assert stored_bytes(program) < 1.6 * 999 * 32 and program.report.temp_bytes < 999
    with pytest.raises(ongrain.RunError, match="index"):
        program(np.full((2, 3), 999))
    with pytest.raises(ongrain.CompileError, match=r"scales have shape \(999, 3\)"):
        ongrain.compile(model_of([lookup(table, (999, 3))])[0], "cpu")
