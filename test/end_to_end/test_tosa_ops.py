"""The ops of TOSA that upstream's passes do not lower rightly by themselves, against NumPy."""

import numpy as np
import pytest

from .text import assert_same_bits, counted

X, COUNT, FLAG = "tensor<?x3xf32>", "tensor<1xi32>", "tensor<1xi1>"


@pytest.mark.parametrize("flag", [True, False])
def test_cond_if(run, flag):
    source = f"""func.func @main(%flag: {FLAG}, %x: {X}, %y: {X}) -> {X} {{
      %r = "tosa.cond_if"(%flag, %x, %y) ({{
        ^bb0(%a: {X}, %b: {X}):
        %sum = tosa.add %a, %b : ({X}, {X}) -> {X}
        tosa.yield %sum : {X}
      }}, {{
        ^bb0(%a: {X}, %b: {X}):
        %turned = tosa.reverse %b {{axis = 1 : i32}} : ({X}) -> {X}
        tosa.yield %turned : {X}
      }}) : ({FLAG}, {X}, {X}) -> {X}
      return %r : {X}
    }}"""
    x, y = counted((5, 3), (5, 3))
    arrays = [np.array([flag]), x, y]
    assert_same_bits(run(source, *arrays, example_inputs=arrays)[0], x + y if flag else y[:, ::-1])


@pytest.mark.parametrize("trips", [0, 3])
def test_while_loop(run, trips):
    source = f"""func.func @main(%trips: {COUNT}, %x: {X}) -> {X} {{
      %zero = "tosa.const"() <{{values = dense<0> : {COUNT}}}> : () -> {COUNT}
      %r:2 = "tosa.while_loop"(%zero, %x) ({{
        ^bb0(%n: {COUNT}, %a: {X}):
        %more = tosa.greater %trips, %n : ({COUNT}, {COUNT}) -> {FLAG}
        tosa.yield %more : {FLAG}
      }}, {{
        ^bb0(%n: {COUNT}, %a: {X}):
        %one = "tosa.const"() <{{values = dense<1> : {COUNT}}}> : () -> {COUNT}
        %next = tosa.add %n, %one : ({COUNT}, {COUNT}) -> {COUNT}
        %twice = tosa.add %a, %a : ({X}, {X}) -> {X}
        tosa.yield %next, %twice : {COUNT}, {X}
      }}) : ({COUNT}, {X}) -> ({COUNT}, {X})
      return %r#1 : {X}
    }}"""
    arrays = [np.int32([trips]), *counted((5, 3))]
    assert_same_bits(run(source, *arrays, example_inputs=arrays)[0], arrays[1] * 2**trips)


def test_scatter(run):
    base, at, rows = "tensor<2x5x3xf32>", "tensor<2x4xi32>", "tensor<2x4x3xf32>"
    source = f"""func.func @main(%x: {base}, %at: {at}, %rows: {rows}) -> {base} {{
      %r = tosa.scatter %x, %at, %rows : ({base}, {at}, {rows}) -> {base}
      return %r : {base}
    }}"""
    (x, new), places = counted((2, 5, 3), (2, 4, 3)), np.int32([[4, 0, 2, 1], [1, 3, 4, 2]])
    expected = x.copy()
    expected[[[0], [1]], places] = -new
    assert_same_bits(run(source, x, places, -new)[0], expected)


def test_extremes_of_infinities(run):
    image, column = "tensor<1x3x2x1xf32>", "tensor<1x3x1x1xf32>"
    results = f"{column}, {column}, {column}, tensor<1x3x1xi32>"
    source = f"""func.func @main(%x: {image}) -> ({results}) {{
      %high = tosa.reduce_max %x {{axis = 2 : i32}} : ({image}) -> {column}
      %low = tosa.reduce_min %x {{axis = 2 : i32}} : ({image}) -> {column}
      %pooled = tosa.max_pool2d %x {{kernel = array<i64: 1, 3>, stride = array<i64: 1, 1>,
        pad = array<i64: 0, 0, 1, 0>}} : ({image}) -> {column}
      %place = tosa.argmax %x {{axis = 2 : i32}} : ({image}) -> tensor<1x3x1xi32>
      return %high, %low, %pooled, %place : {results}
    }}"""
    x = np.float32([[-np.inf] * 2, [np.inf] * 2, [-np.inf, np.finfo(np.float32).min]])
    found = run(source, x.reshape(1, 3, 2, 1))
    for result, expected in zip(found, (x.max(1), x.min(1), x.max(1), x.argmax(1)), strict=True):
        assert result.ravel().tolist() == expected.tolist()


@pytest.mark.parametrize(("element", "dtype"), [("f32", np.float32), ("f16", np.float16)])
def test_ignoring_nan_leaves_it_where_there_is_nothing_else(run, element, dtype):
    x = np.array([np.nan, np.nan, -np.inf, np.nan, 3, -2, np.nan], dtype).reshape(1, 1, 7, 1)
    x = np.concatenate([x, x[:, :, ::-1]], axis=3)
    a, b, c = (f"tensor<1x1x{shape}x{element}>" for shape in ("7x2", "8x2", "7x1"))
    text = f"""func.func @main(%x: {a}) -> ({b}, {c}) {{
      %p = tosa.max_pool2d %x {{kernel = array<i64: 1, 2>, stride = array<i64: 1, 1>,
        pad = array<i64: 0, 0, 1, 1>, nan_mode = IGNORE}} : ({a}) -> {b}
      %r = tosa.reduce_max %x {{axis = 3 : i32, nan_mode = IGNORE}} : ({a}) -> {c}
      return %p, %r : {b}, {c}
    }}"""
    pooled, reduced = run(text, x)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)], constant_values=np.nan)
    np.testing.assert_array_equal(pooled, np.fmax(padded[:, :, 1:], padded[:, :, :-1]))
    np.testing.assert_array_equal(reduced, np.fmax.reduce(x, axis=3, keepdims=True))
