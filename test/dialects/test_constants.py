import ml_dtypes
import numpy as np
import pytest

from ongrain.dialects.context import mlir_context
from ongrain.dialects.support.constants import constant_array, create_constant
from ongrain.dialects.support.elements import DTYPES
from ongrain.dialects.support.mlir import ir
from ongrain.errors import CompileError


def parse_constant(text, blob=None):
    resources = f'{{-# dialect_resources: {{builtin: {{w: "0x{blob}"}}}} #-}}' if blob else ""
    with mlir_context():
        module = ir.Module.parse(f"%0 = arith.constant {text}\n{resources}")
        return constant_array(module.body.operations[0])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("dense<[[1, -2, 3]]> : tensor<1x3xi8>", np.array([[1, -2, 3]], np.int8)),
        ("dense<[true, false, true]> : tensor<3xi1>", np.array([True, False, True])),
        ("dense<true> : tensor<2x9xi1>", np.ones((2, 9), bool)),
        ("dense<[1.5, -3.0]> : tensor<2xbf16>", np.array([1.5, -3], ml_dtypes.bfloat16)),
        ("dense<2.5> : tensor<3x2xbf16>", np.full((3, 2), 2.5, ml_dtypes.bfloat16)),
        ("dense<7> : tensor<index>", np.array(7, np.int64)),
        ("dense<> : tensor<0x3xf16>", np.empty((0, 3), np.float16)),
    ],
)
def test_dense(text, expected):
    np.testing.assert_array_equal(parse_constant(text), expected, strict=True)


def test_a_splat_is_not_expanded():
    assert parse_constant("dense<1.0> : tensor<100000x100000xbf16>").strides == (0, 0)


@pytest.mark.parametrize("alignment", [1, 4, 64])
@pytest.mark.parametrize("size", [1, 2, 3, 100_000])
def test_resource(alignment, size):
    data = (5 - 4 * np.arange(size)).astype(np.int8)
    blob = (alignment.to_bytes(4, "little") + data.tobytes()).hex()
    found = parse_constant(f"dense_resource<w> : tensor<{size}xi8>", blob)
    np.testing.assert_array_equal(found, data, strict=True)


@pytest.mark.parametrize(
    ("text", "blob", "message"),
    [
        ("dense_resource<__elided__> : tensor<2xi8>", None, "missing"),
        ("dense_resource<w> : tensor<2xf32>", "040000000000803F", "wrong size"),
        ("sparse<[[0]], [2.0]> : tensor<3xf32>", None, "not supported"),
    ],
)
def test_unreadable_constants_are_refused(text, blob, message):
    with pytest.raises(CompileError, match=f":1:6: error: .*{message}"):
        parse_constant(text, blob)


@pytest.mark.parametrize("element", [name for name in DTYPES if not name.startswith("u")])
@pytest.mark.parametrize("shape", [(), (1,), (3, 5)])
def test_round_trip_through_text(element, shape):
    array = (np.arange(1, 1 + np.prod(shape)) % 4).reshape(shape).astype(DTYPES[element]).T
    with mlir_context(), ir.InsertionPoint((module := ir.Module.create()).body):
        create_constant(array, ir.Type.parse(element))
        text = str(module.body.operations[0]).split("arith.constant")[1]
    parsed = parse_constant(text)
    # Bytes, since a type with no zero has a NaN in its place.
    assert (parsed.shape, parsed.dtype, parsed.tobytes()) == (
        array.shape,
        array.dtype,
        array.tobytes(),
    )


@pytest.mark.parametrize("element", ["i1", "i8", "bf16", "f32"])
def test_a_large_constant_borrows_its_array(element):
    array = (np.arange(300 * 70) % 3).reshape(300, 70).astype(DTYPES[element])
    with mlir_context(), ir.InsertionPoint((module := ir.Module.create()).body):
        for given in (array, array.T):
            create_constant(given, ir.Type.parse(element))
        plain, transposed = map(constant_array, module.body)
        text = str(module)
    assert np.shares_memory(plain, array)
    assert array.flags.writeable and not plain.flags.writeable
    np.testing.assert_array_equal(transposed, array.T, strict=True)
    with mlir_context():
        module = ir.Module.parse(text)
        np.testing.assert_array_equal(constant_array(module.body.operations[1]), array.T)
