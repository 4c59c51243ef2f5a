"""An extreme integer in an op is refused at its line, or else gives the right result."""

import numpy as np
import pytest

import ongrain

LEAST, MOST = -(2**63), 2**63 - 1
X, SCALAR, ANY = "tensor<5x7xf32>", "tensor<f32>", "tensor<?x?xf32>"
FILL = "{ ^bb0(%i: index, %j: index): tensor.yield %fill : f32 }"
LIST = "tensor<2xi64>"
PAD = f"tensor.pad %x low[{{}}] high[0, %zero] {{{FILL}}} : {X} to {ANY}"
HLO_PAD = f"stablehlo.pad %x, %y, {{}} : ({X}, {SCALAR}) -> {ANY}"


def function(op, before=""):
    return f"""func.func @main(%x: {X}, %y: {SCALAR}) -> {ANY} {{
      %fill = tensor.extract %y[] : {SCALAR} %zero = arith.constant 0 : index {before}
      %r = {op}
      return %r : {ANY}
    }}"""


def hlo_pad(low=0, interior=0):
    return function(HLO_PAD.format(f"low = [0, {low}], high = [0, 0], interior = [0, {interior}]"))


def pad_by_operand(amount):
    return function(PAD.format("%n, 0"), f"%n = arith.constant {amount} : index")


def window_sums(attribute):
    return function(f""""stablehlo.reduce_window"(%x, %y)
        <{{window_dimensions = array<i64: 1, 2>, {attribute}}}> ({{
          ^bb0(%a: {SCALAR}, %b: {SCALAR}): %c = stablehlo.add %a, %b : {SCALAR}
          stablehlo.return %c : {SCALAR} }}) : ({X}, {SCALAR}) -> {ANY}""")


def tosa_slice(start):
    shape = "tosa.const_shape {{values = dense<{}> : tensor<2xindex>}} : () -> !tosa.shape<2>"
    return function(
        f"tosa.slice %x, %start, %size : ({X}, !tosa.shape<2>, !tosa.shape<2>) -> {ANY}",
        f"%start = {shape.format(start)} %size = {shape.format(2)}",
    )


TOO_MUCH = "more than any tensor has elements"
REFUSED = {
    "the mark of a dynamic amount": (function(PAD.format(f"%zero, {LEAST}")), "marks dynamic ones"),
    "that mark as a constant stride": (
        function(
            f"tensor.extract_slice %x[0, 0] [%one, %one] [%n, %n] : {X} to {ANY}",
            f"%one = arith.constant 1 : index %n = arith.constant {LEAST} : index",
        ),
        "marks dynamic ones",
    ),
    "a constant pad": (pad_by_operand(2**62), TOO_MUCH),
    "a crop of more than all": (pad_by_operand(-9), "negative size"),
    "a pad to a huge tensor": (hlo_pad(low=2**40), "the limit is 1 TiB"),
    "interior padding": (hlo_pad(interior=MOST), TOO_MUCH),
    "a dilation": (window_sums(f"base_dilations = array<i64: 1, {2**62}>"), TOO_MUCH),
    "a window's padding": (window_sums(f"padding = dense<{MOST}> : tensor<2x2xi64>"), TOO_MUCH),
    "a stride of zero": (
        function(
            f"stablehlo.real_dynamic_slice %x, %n, %n, %n : ({X}, {LIST}, {LIST}, {LIST}) -> {ANY}",
            f"%n = stablehlo.constant dense<0> : {LIST}",
        ),
        "must be positive",
    ),
    "a shape of TOSA": (tosa_slice(MOST), TOO_MUCH),
    "a slice of TOSA before the start": (tosa_slice(-1), "cannot start before"),
}
FATAL_TO_MLIR = {
    "pad": function(PAD.format(f"{LEAST}, 0")),
    "concat": function(f"tensor.concat dim(-1) %x, %x : ({X}, {X}) -> {ANY}"),
    "top_k": function(f"chlo.top_k(%x, k = -1) : {X} -> ({ANY}, tensor<?x?xi32>)").replace(
        "%r =", "%r, %places ="
    ),
    "convolution": function(
        f"stablehlo.convolution(%x, %x) dim_numbers = [b, {MOST}, f]x[i, o]->[b, f], window = {{}}"
    ),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_refused(text, message):
    with pytest.raises(ongrain.CompileError, match=message) as caught:
        ongrain.compile(text, "cpu")
    assert caught.value.location and caught.value.hint


@pytest.mark.parametrize("text", FATAL_TO_MLIR.values(), ids=FATAL_TO_MLIR)
def test_what_would_kill_the_parser(text):
    with pytest.raises(ongrain.CompileError) as caught:
        ongrain.compile(text, "cpu")
    assert caught.value.location.line == 3


def test_any_stride_will_do_for_one_step():
    x = np.arange(35, dtype=np.float32).reshape(5, 7)
    program = ongrain.compile(window_sums(f"window_strides = array<i64: 2, {MOST}>"), "cpu")
    np.testing.assert_array_equal(program(x, np.float32(0)), x[::2, :1] + x[::2, 1:2])


def test_a_reshape_takes_its_sizes_from_a_constant():
    x = np.arange(35, dtype=np.float32).reshape(5, 7)
    text = function(
        f"tensor.reshape %x(%n) : ({X}, {LIST}) -> {ANY}",
        f"%n = arith.constant dense<[7, 5]> : {LIST}",
    )
    np.testing.assert_array_equal(ongrain.compile(text, "cpu")(x, np.float32(0)), x.reshape(7, 5))
