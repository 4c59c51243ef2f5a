"""StableHLO's and TOSA's quantized types, against their specifications in NumPy."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import ongrain


class Uniform(NamedTuple):
    storage: str
    scale: object
    zero: object = 0
    axis: int | None = None
    limits: tuple = ()

    def __call__(self, shape):
        pairs = zip(np.ravel(self.scale), np.ravel(self.zero), strict=True)
        listed = ", ".join(f"{scale:.9e}:{zero}" for scale, zero in pairs)
        listed = f", {listed}" if self.axis is None else f":{self.axis}, {{{listed}}}"
        limits = "<{}:{}>".format(*self.limits) if self.limits else ""
        return (
            f"tensor<{shape}{'x' * bool(shape)}!quant.uniform<{self.storage}{limits}:f32{listed}>>"
        )

    @property
    def dtype(self):
        name = f"{self.storage[0].strip('i')}int{self.storage[1:]}"
        return np.dtype(getattr(ml_dtypes, name, name))

    def parameters(self, x):
        shape = [-1 if axis == self.axis else 1 for axis in range(x.ndim)]
        return (np.float32(each).reshape(shape) for each in (self.scale, self.zero))

    def quantize(self, x):
        (scale, zero), whole = self.parameters(x), ml_dtypes.iinfo(self.dtype)
        limits = self.limits or (whole.min, whole.max)
        return np.rint(np.clip(x / scale + zero, *limits)).astype(self.dtype)

    def dequantize(self, codes):
        scale, zero = self.parameters(codes)
        return (codes.astype("f4") - zero) * scale

    def codes(self, *shape):
        whole = ml_dtypes.iinfo(self.dtype)
        return (
            np.random.default_rng(shape)
            .integers(whole.min, whole.max + 1, shape)
            .astype(self.dtype)
        )

    def constant(self, codes, op="stablehlo.constant", key="value"):
        shape = "x".join(map(str, codes.shape))
        data = f"dense<{codes.astype('i1').tolist()}> : tensor<{shape}xi{self.storage[1:]}>"
        return f'"{op}"() <{{{key} = {data}}}> : () -> {self(shape)}'


A, B = Uniform("i8", 0.5, -3), Uniform("u8", 0.25, 131)
COLUMNS = Uniform("i8", [0.5, 0.3, 2], [1, -7, 0], 1, (-127, 127))


def function(arguments, lines, results):
    arguments = ", ".join(f"%{name}: {kind}" for name, kind in arguments.items())
    names, types = ", ".join(f"%{name}" for name in results), ", ".join(results.values())
    return f"func.func @main({arguments}) -> ({types}) {{\n{lines}\nreturn {names} : {types}\n}}"


@pytest.mark.parametrize("rows", ["401", pytest.param("?", marks=pytest.mark.slow)])
def test_rounding_and_saturation(rows):
    """With an odd zero point, it matters to a tie that it is added before the rounding."""
    kinds = [A, B, COLUMNS, Uniform("i4", 4, 1), Uniform("i16", 0.001, 77), Uniform("i32", 0.1, 5)]
    floats, lines, results = f"tensor<{rows}x3xf32>", "", {}
    for n, kind in enumerate(each(f"{rows}x3") for each in kinds):
        lines += f"%q{n} = stablehlo.uniform_quantize %x : ({floats}) -> {kind}\n"
        lines += f"%y{n} = stablehlo.uniform_dequantize %q{n} : ({kind}) -> {floats}\n"
        results |= {f"q{n}": kind, f"y{n}": floats}
    x = np.arange(-600, 603, dtype="f4").reshape(401, 3) / 8
    found = ongrain.compile(function({"x": floats}, lines, results), "cpu")(x)
    for kind, codes, y in zip(kinds, found[::2], found[1::2], strict=True):
        np.testing.assert_array_equal(codes, kind.quantize(x), strict=True)
        np.testing.assert_array_equal(y, kind.dequantize(codes))


def test_other_ops_dequantize_and_quantize():
    wide, other, rows = Uniform("i32", 0.5), Uniform("i8", 0.75, 9), COLUMNS._replace(axis=0)
    a, b, c = A("5x3"), other("5x3"), COLUMNS("5x3")
    lines = f"""%sum = stablehlo.add %a, %b : ({a}, {b}) -> {b}
        %again = stablehlo.uniform_quantize %a : ({a}) -> {B("5x3")}
        %less = stablehlo.compare LT, %a, %b : ({a}, {b}) -> tensor<5x3xi1>
        %larger = stablehlo.maximum %a, %b : ({a}, {b}) -> {a}
        %turned = stablehlo.transpose %c, dims = [1, 0] : ({c}) -> {rows("3x5")}
        %joined = stablehlo.concatenate %a, %larger, dim = 0 : ({a}, {a}) -> {A("10x3")}
        %zero = "stablehlo.constant"() <{{value = dense<-3> : tensor<i8>}}> : () -> {A("")}
        %total = "stablehlo.reduce"(%a, %zero) <{{dimensions = array<i64: 0>}}> ({{
          ^bb0(%x: {wide("")}, %y: {wide("")}):
            %z = stablehlo.add %x, %y : {wide("")}
            stablehlo.return %z : {wide("")}
        }}) : ({a}, {A("")}) -> {wide("3")}"""
    results = {"sum": b, "again": B("5x3"), "less": "tensor<5x3xi1>", "turned": rows("3x5")}
    results |= {"joined": A("10x3"), "total": wide("3")}
    codes = A.codes(5, 3), A.codes(3, 5).T, A.codes(15).reshape(5, 3)
    x, y = A.dequantize(codes[0]), other.dequantize(codes[1])
    expected = [other.quantize(x + y), B.quantize(x), x < y, codes[2].T]
    expected += [A.quantize(np.vstack([x, np.maximum(x, y)])), wide.quantize(x.sum(0))]
    program = ongrain.compile(function({"a": a, "b": b, "c": c}, lines, results), "cpu")
    for found, wanted in zip(program(*codes), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


def stored_bytes(program):
    return sum(each.bytes for each in program.report.tensors if each.role == "constant")


def has_integer_dots(source, *examples):
    program = ongrain.compile(source, "cpu:x86-64-v3", *examples)
    return any("vpmadd" in kernel.code for kernel in program.kernels)


FILTERS = Uniform("i8", 2.0 ** -(np.arange(32) % 5), [0] * 32, 1)


@pytest.mark.parametrize(
    ("rows", "weights"), [("7", FILTERS), pytest.param("?", B, marks=pytest.mark.slow)]
)
def test_a_product_is_of_integers(rows, weights):
    out, w = Uniform(weights.storage, 512, 11), weights.codes(64, 32)
    left = A if weights is FILTERS else B
    weights = weights._replace(zero=np.multiply(weights.zero, 0))
    types = f"({left(f'{rows}x64')}, {weights('64x32')}) -> {out(f'{rows}x32')}"
    lines = f"""%w = {weights.constant(w)}
        %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : {types}"""
    source, x = (
        function({"x": left(f"{rows}x64")}, lines, {"y": out(f"{rows}x32")}),
        left.codes(7, 64),
    )
    program = ongrain.compile(source, "cpu")
    expected = out.quantize(left.dequantize(x) @ weights.dequantize(w))
    np.testing.assert_array_equal(program(x), expected, strict=True)
    assert stored_bytes(program) < 1.5 * w.nbytes and has_integer_dots(source)


@pytest.mark.slow
@pytest.mark.parametrize("is_hybrid", [False, True])
def test_a_padded_convolution(is_hybrid):
    filters, out = FILTERS._replace(axis=2), Uniform("i32", FILTERS.scale / 2, [0] * 32, 2)
    w, codes = filters.codes(3, 16, 32), A.codes(2, 9, 16)
    image, result = A("2x9x16"), out("2x9x32")
    if is_hybrid:
        image, result = "tensor<2x9x16xf32>", "tensor<2x9x32xf32>"
    lines = f"""%w = {filters.constant(w)}
        %y = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f],
          window = {{pad = [[1, 1]]}} {{batch_group_count = 1 : i64, feature_group_count = 1 : i64}}
          : ({image}, {filters("3x16x32")}) -> {result}"""
    source, x = function({"x": image}, lines, {"y": result}), A.dequantize(codes)
    padded = np.pad(x, [(0, 0), (1, 1), (0, 0)])
    y = sum(padded[:, n : n + 9] @ filters.dequantize(w)[n] for n in range(3))
    program = ongrain.compile(source, "cpu")
    np.testing.assert_array_equal(
        program(x if is_hybrid else codes), y if is_hybrid else out.quantize(y)
    )
    assert is_hybrid or has_integer_dots(source)


@pytest.mark.slow
def test_the_weights_of_a_hybrid_product_stay_bytes():
    weights, floats = FILTERS, "tensor<2x1024xf32>"
    w, x = weights.codes(1024, 32), np.float32(Uniform("i4", 1).codes(2, 1024))
    lines = f"""%w = {weights.constant(w)}
        %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
          : ({floats}, {weights("1024x32")}) -> tensor<2x32xf32>"""
    program = ongrain.compile(function({"x": floats}, lines, {"y": "tensor<2x32xf32>"}), "cpu")
    np.testing.assert_array_equal(program(x), x @ weights.dequantize(w))
    assert stored_bytes(program) < 1.5 * w.nbytes


def test_tosa_has_its_own_zero_points_and_rescales():
    def const(name, number, element):
        kind = f"tensor<1x{element}>"
        return f'%{name} = "tosa.const"() <{{values = dense<{number}> : {kind}}}> : () -> {kind}\n'

    def rescale(name, operands, before, after, sign):
        flags = f"input_unsigned = {sign}, output_unsigned = false, per_channel = false"
        zeros = f"tensor<1x{'i8' if sign == 'true' else 'i32'}>, tensor<1xi8>"
        return f"""%{name} = tosa.rescale {operands}
            {{{flags}, rounding_mode = SINGLE_ROUND, scale32 = true}}
            : ({before}, tensor<1xi32>, tensor<1xi8>, {zeros}) -> {after}\n"""

    weights, sums = Uniform("i8", 0.25), Uniform("i32", 0.125)("1x7x32")
    w, x, signed = weights.codes(1, 64, 32), B.codes(1, 7, 64), A("1x7x64")
    bytes_ = {"none": 0, "top": -128, "zero": -3, "same": 30, "less": 40}
    lines = "".join(const(name, number, "i8") for name, number in bytes_.items())
    lines += const("one", 1 << 30, "i32") + const("nought", 0, "i32")
    lines += rescale("a", "%x, %one, %same, %top, %none", B("1x7x64"), signed, "true")
    lines += f"""%w = {weights.constant(w, "tosa.const", "values")}
        %s = tosa.matmul %a, %w, %zero, %none
          : ({signed}, {weights("1x64x32")}, tensor<1xi8>, tensor<1xi8>) -> {sums}\n"""
    lines += rescale("y", "%s, %one, %less, %nought, %zero", sums, A("1x7x32"), "false")
    source = function({"x": B("1x7x64")}, lines, {"y": A("1x7x32")})
    expected = ((x.astype("i4") - 128 + 3) @ w + 512 >> 10) - 3
    program = ongrain.compile(source, "cpu")
    np.testing.assert_array_equal(program(x), expected.clip(-128, 127).astype("i1"), strict=True)
    assert stored_bytes(program) < 1.5 * w.nbytes and has_integer_dots(source)


def test_an_op_of_another_dialect_is_refused():
    lines = f"%y = quant.dcast %x : {A('3')} to tensor<3xf32>"
    with pytest.raises(ongrain.CompileError, match=r"quant\.dcast is not supported") as refusal:
        ongrain.compile(function({"x": A("3")}, lines, {"y": "tensor<3xf32>"}), "cpu")
    assert refusal.value.location.line == 2 and refusal.value.hint
