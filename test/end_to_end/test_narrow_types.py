"""8-bit floats and narrower types, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import ongrain
from ongrain.dialects.support.elements import NARROW_DTYPES

from .text import assert_same_bits, function

FLOATS = {name: dtype for name, dtype in NARROW_DTYPES.items() if name.startswith("f")}
INTEGERS = {name: dtype for name, dtype in NARROW_DTYPES.items() if name not in FLOATS}
E4M3, E5M2 = FLOATS["f8E4M3FN"], FLOATS["f8E5M2"]
WIDE = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every(name):
    bits = int(name[1]) if name in FLOATS else int(name[-1])
    return np.arange(2**bits, dtype=np.uint8).view(NARROW_DTYPES[name])


def conversions(*triples):
    """A function with an argument and a result for each (size, source type, result type)."""
    ins = [f"tensor<{size}x{source}>" for size, source, _ in triples]
    outs = [f"tensor<{size}x{result}>" for size, _, result in triples]
    pairs = enumerate(zip(ins, outs, strict=True))
    body = "".join(f"%y{n} = stablehlo.convert %x{n} : ({a}) -> {b}\n" for n, (a, b) in pairs)
    body += f"return {', '.join(f'%y{n}' for n in range(len(ins)))} : {', '.join(outs)}"
    return function(", ".join(f"%x{n}: {each}" for n, each in enumerate(ins)), body)


def assert_same_numbers(actual, expected):
    """Bit for bit, but that any NaN will do for another."""
    assert actual.dtype == expected.dtype
    is_nan = np.isnan(expected.astype(np.float32))
    np.testing.assert_array_equal(np.isnan(actual.astype(np.float32)), is_nan)
    assert_same_bits(actual[~is_nan], expected[~is_nan])


def around_ties(name):
    """Every value and every tie, with the f32 on each side of it, and what is out of range."""
    values = np.unique(every(name).astype(np.float64))
    values = values[np.isfinite(values)]
    values = np.r_[values, 2 * values[-1] - values[-2], 2 * values[-1], 2 * values[0]]
    values.sort()
    points = np.r_[values, (values[1:] + values[:-1]) / 2, np.inf, 3e38, 1e-45, 0].astype("f4")
    points = np.r_[points, np.nextafter(points, np.float32(0)), np.nextafter(points, 2 * points)]
    return np.r_[points, -points, np.float32(np.nan)]


@pytest.mark.parametrize("name", FLOATS)
def test_every_value_widens_exactly_and_every_tie_rounds_to_even(run, name):
    codes, points = every(name), around_ties(name)
    source = conversions((points.size, "f32", name), *((codes.size, name, to) for to in WIDE))
    rounded, *widened = run(source, points, *[codes] * len(WIDE))
    assert_same_numbers(rounded, points.astype(FLOATS[name]))
    for actual, dtype in zip(widened, WIDE.values(), strict=True):
        assert_same_numbers(actual, codes.astype(np.float32).astype(dtype))


def test_every_half_rounds_as_in_ml_dtypes(run):
    halves = [np.arange(2**16, dtype=np.uint16).view(WIDE[name]) for name in ("f16", "bf16")]
    source = conversions((2**16, "f16", "f8E4M3FN"), (2**16, "bf16", "f8E5M2"))
    for actual, x, dtype in zip(run(source, *halves), halves, (E4M3, E5M2), strict=True):
        assert_same_numbers(actual, x.astype(np.float32).astype(dtype))


def test_an_f64_is_rounded_once(run):
    """Just off the ties at 1.0625 and 1.1875, by less than f32 can tell."""
    x = np.array([1.0625 + 2**-40, 1.0625, 1.1875 - 2**-40, 1.1875])
    [y] = run(conversions((4, "f64", "f8E4M3FN")), x)
    assert y.astype(np.float32).tolist() == [1.125, 1.0, 1.125, 1.25]


def test_casts_between_narrow_floats_and_with_integers(run):
    x, n = every("f8E5M2"), np.arange(-500, 500, dtype=np.int32)
    source = conversions(
        (256, "f8E5M2", "f8E4M3FN"), (256, "f8E5M2", "i8"), (1000, "i32", "f8E5M2")
    )
    narrower, whole, rounded = run(source, x, x, n)
    assert_same_numbers(narrower, x.astype(np.float32).astype(E4M3))
    assert_same_bits(whole, np.nan_to_num(x.astype(np.float32)).clip(-128, 127).astype(np.int8))
    assert_same_numbers(rounded, n.astype(np.float32).astype(E5M2))


def test_sm_80_needs_no_conversion_instruction():
    points = around_ties("f8E4M3FN")
    program = ongrain.compile(conversions((points.size, "f32", "f8E4M3FN")), target="cuda:sm_80")
    assert_same_numbers(program.simulate(points).outputs[0], points.astype(E4M3))


def test_each_op_rounds_and_a_move_keeps_every_bit(run):
    x = every("f8E4M3FN").reshape(8, 32)
    table = x.T[::-1].copy()
    body = f"""%t = stablehlo.transpose %x, dims = [1, 0] : (<8x32>) -> <32x8>
      %c = stablehlo.constant dense<"0x{table.tobytes().hex()}"> : <32x8>
      %k = stablehlo.constant dense<0.75> : <32x8>
      %p = stablehlo.multiply %t, %k : <32x8>
      %s = stablehlo.add %p, %c : <32x8>
      %less = stablehlo.compare LT, %t, %c : (<32x8>, <32x8>) -> tensor<32x8xi1>
      %m = stablehlo.select %less, %t, %k : tensor<32x8xi1>, <32x8>
      return %t, %s, %m : <32x8>, <32x8>, <32x8>"""
    moved, total, chosen = run(function("%x: <8x32>", body, "f8E4M3FN"), x)
    assert_same_bits(moved, x.T)
    assert_same_numbers(total, x.T * E4M3.type(0.75) + table)
    assert_same_bits(chosen, np.where(table > x.T, x.T, E4M3.type(0.75)))


def test_sums_and_products_accumulate_in_f32(run):
    x = (np.arange(5 * 40).reshape(5, 40) % 3).astype(E4M3)
    w = (np.arange(40 * 7).reshape(40, 7) % 5 - 1).astype(E4M3)
    body = """%zero = stablehlo.constant dense<0.0> : <>
      %s = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]
        : (<5x40>, <>) -> <5>
      %m = stablehlo.reduce(%w init: %zero) applies stablehlo.maximum across dimensions = [0]
        : (<40x7>, <>) -> <7>
      %p = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
        : (<5x40>, <40x7>) -> tensor<5x7xf32>
      %q = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (<5x40>, <40x7>) -> <5x7>
      return %s, %m, %p, %q : <5>, <7>, tensor<5x7xf32>, <5x7>"""
    outputs = run(function("%x: <5x40>, %w: <40x7>", body, "f8E4M3FN"), x, w)
    x, w = x.astype(np.float32), w.astype(np.float32)
    expected = x.sum(1).astype(E4M3), w.max(0).astype(E4M3), x @ w, (x @ w).astype(E4M3)
    for actual, wanted in zip(outputs, expected, strict=True):
        assert_same_bits(actual, wanted)


@pytest.mark.parametrize("name", INTEGERS)
def test_narrow_integers_extend_wrap_and_saturate(run, name):
    dtype, codes = INTEGERS[name], every(name)
    n, x = np.arange(-40, 40, dtype=np.int32), np.float32([-99, -2.5, -0.5, 1.9, 7, 99, np.nan])
    source = conversions(
        (codes.size, name, "i32"), (codes.size, name, "f16"), (80, "i32", name), (7, "f32", name)
    )
    whole, real, wrapped, clamped = run(source, codes, codes, n, x)
    assert_same_bits(whole, codes.astype(np.int32))
    assert_same_bits(real, codes.astype(np.int32).astype(np.float16))
    assert_same_bits(wrapped, n.astype(dtype))
    limits = ml_dtypes.iinfo(dtype)
    assert_same_bits(
        clamped, np.nan_to_num(x).clip(limits.min, limits.max).astype(int).astype(dtype)
    )


@pytest.mark.parametrize("name", ["i4", "ui4"])
def test_arithmetic_on_every_pair_of_nibbles(run, name):
    x, y = (each.ravel() for each in np.meshgrid(every(name), every(name)))
    a, b = x.astype(np.int32), y.astype(np.int32)
    expected = {
        "add %x, %y": a + b,
        "multiply %x, %y": a * b,
        "maximum %x, %y": np.maximum(a, b),
        "divide %x, %y": np.where(b, np.trunc(a / np.where(b, b, 1)), -1).astype(int),
        "shift_right_logical %x, %y": (a & 15) >> (b & 15),
        "shift_right_arithmetic %x, %y": ((a & 15 ^ 8) - 8) >> (b & 15),
        "count_leading_zeros %x": np.array([4 - int(each & 15).bit_length() for each in a]),
    }
    body = "".join(f"%{n} = stablehlo.{op} : <256>\n" for n, op in enumerate(expected))
    body += f"return {', '.join(f'%{n}' for n in range(7))} : {', '.join(['<256>'] * 7)}"
    outputs = run(function("%x: <256>, %y: <256>", body, name), x, y)
    for actual, wanted in zip(outputs, expected.values(), strict=True):
        assert_same_bits(actual, wanted.astype(INTEGERS[name]))


def test_bytes_unpack_into_nibbles_low_first(run):
    body = """%n = stablehlo.bitcast_convert %x : (tensor<256xui8>) -> tensor<256x2xi4>
      %y = stablehlo.convert %n : (tensor<256x2xi4>) -> <256x2>
      return %y : <256x2>"""
    x = np.arange(256, dtype=np.uint8)
    [y] = run(function("%x: tensor<256xui8>", body), x)
    np.testing.assert_array_equal(y, (np.stack([x & 15, x >> 4], 1).astype(int) ^ 8) - 8)


@pytest.mark.parametrize("name", ["f8E5M2", "f4E2M1FN", "i4", "ui4"])
def test_an_argument_may_be_a_constant(run, name):
    w, x = every(name), np.float32(1 + np.arange(every(name).size))
    body = f"""%f = stablehlo.convert %w : (tensor<{w.size}x{name}>) -> <{w.size}>
      %y = stablehlo.multiply %f, %x : <{w.size}>
      return %y : <{w.size}>"""
    [y] = run(function(f"%w: tensor<{w.size}x{name}>, %x: <{w.size}>", body), x, constants={0: w})
    assert_same_numbers(y, w.astype(np.float32) * x)


def test_a_donated_argument_is_reused_only_by_a_result_of_its_own_type(run):
    x = every("f8E5M2")
    [y] = run(conversions((256, "f8E5M2", "f8E4M3FN")), x.copy(), donate=[0])
    assert_same_numbers(y, x.astype(np.float32).astype(E4M3))


def test_a_maximum_needs_no_infinity_to_start_from(run):
    body = "%y = linalg.softmax dimension(0) ins(%x : <4>) outs(%x : <4>) -> <4>\nreturn %y : <4>"
    [y] = run(function("%x: <4>", body, "f8E4M3FN"), np.full(4, -3, E4M3))
    assert_same_bits(y, np.full(4, 0.25, E4M3))


@pytest.mark.parametrize("name", ["f8E4M3FN", "f8E5M2", "f4E2M1FN"])
def test_subnormals_are_those_of_the_narrow_type(run, name):
    x = every(name)
    body = f"""%normal = math.isnormal %x : <{x.size}>
      %flushed = arith.flush_denormals %x : <{x.size}>
      return %normal, %flushed : tensor<{x.size}xi1>, <{x.size}>"""
    normal, flushed = run(function(f"%x: <{x.size}>", body, name), x)
    wide = x.astype(np.float32)
    is_small = abs(wide) < float(ml_dtypes.finfo(x.dtype).smallest_normal)
    np.testing.assert_array_equal(normal, np.isfinite(wide) & ~is_small)
    assert_same_numbers(flushed, np.where(is_small, np.copysign(0, wide), wide).astype(x.dtype))


def test_an_op_with_two_results(run):
    x = np.array([0, 0.5, -1, 2.5], E4M3)
    body = "%sin, %cos = math.sincos %x : <4>\nreturn %sin, %cos : <4>, <4>"
    results = run(function("%x: <4>", body, "f8E4M3FN"), x)
    for actual, expected in zip(results, (np.sin, np.cos), strict=True):
        assert_same_numbers(actual, expected(x.astype(np.float32)).astype(E4M3))


def test_an_integer_is_rounded_once(run):
    """Just below the tie between 2^30 and 2^31, by less than f32 can tell."""
    x = np.array([3 * 2**29 - 1, 3 * 2**29], np.int32)
    [y] = run(conversions((2, "i32", "f8E8M0FNU")), x)
    assert y.astype(np.float32).tolist() == [2**30, 2**31]


def test_another_rounding_mode_is_refused():
    narrow = "tensor<4xf8E4M3FN>"
    body = f"%y = arith.truncf %x toward_zero : <4> to {narrow}\nreturn %y : {narrow}"
    with pytest.raises(ongrain.CompileError, match="rounding mode"):
        ongrain.compile(function("%x: <4>", body), "cpu")
