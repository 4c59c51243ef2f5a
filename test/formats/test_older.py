"""The `mhlo.` spelling, and the attributes that StableHLO and TOSA once had."""

import numpy as np
import pytest

import ongrain

from ..end_to_end.text import counted, function


def run(arguments, body, *arrays):
    return ongrain.compile(function(arguments, body), target="cpu")(*arrays)


@pytest.mark.parametrize(
    "concat",
    [
        '"mhlo.concatenate"(%a, %b) {dimension = 1}',
        '"mhlo.concatenate"(%a, %b) <{dimension = 1 : i64}>',
        '"tosa.concat"(%a, %b) {axis = 1 : i64}',
        '"tosa.concat"(%a, %b) <{axis = 1}>',
        "tosa.concat %a, %b {axis = 1 : i64}",
    ],
)
def test_concats(concat):
    a, b = counted((2, 2), (2, 3))
    body = f"%0 = {concat} : (<2x2>, <2x3>) -> <2x5>\nreturn %0 : <2x5>"
    np.testing.assert_array_equal(run("%a: <2x2>, %b: <2x3>", body, a, b), np.hstack([a, b]))


@pytest.mark.parametrize("dialect", ["mhlo", "stablehlo"])
def test_lists_that_were_tensors(dialect):
    body = """
    %t = "D.transpose"(%x) {permutation = dense<[1, 2, 0]> : tensor<3xi64>} : (<2x3x4>) -> <3x4x2>
    %s = "D.slice"(%t) {start_indices = dense<1> : tensor<3xi64>, strides = dense<1> : tensor<3xi64>,
      limit_indices = dense<[3, 4, 2]> : tensor<3xi64>} : (<3x4x2>) -> <2x3x1>
    %z = D.constant dense<1.0> : <>
    %r = "D.reduce"(%s, %z) ({
    ^bb0(%a: <>, %b: <>):
      %m = D.maximum %a, %b : <>
      "D.return"(%m) : (<>) -> ()
    }) {dimensions = dense<1> : tensor<1xi64>} : (<2x3x1>, <>) -> <2x1>
    %o = "D.broadcast_in_dim"(%z) {broadcast_dimensions = dense<[]> : tensor<0xi64>} : (<>) -> <2x1>
    %y = D.add %r, %o : <2x1>
    return %y : <2x1>""".replace("D.", f"{dialect}.")  # noqa: E501
    [x] = counted((2, 3, 4))
    expected = x.transpose(1, 2, 0)[1:, 1:, 1:].max(axis=1) + 1
    np.testing.assert_array_equal(run("%x: <2x3x4>", body, x), expected)


@pytest.mark.parametrize(
    "direction", ['"GT"', '#mhlo<"comparison_direction GT">', "#mhlo<comparison_direction GT>"]
)
def test_enumerations(direction):
    body = f"""%0 = "mhlo.compare"(%a, %b) {{comparison_direction = {direction}}}
      : (<3>, <3>) -> tensor<3xi1>
    return %0 : tensor<3xi1>"""
    a, b = np.float32([1, 2, 3]), np.float32([3, 2, 1])
    np.testing.assert_array_equal(run("%a: <3>, %b: <3>", body, a, b), a > b)


def test_xlas_own_ops_names_and_layout_modes():
    body = """%c = mhlo.copy %image : <2x3>
    %s = mhlo.sinh %c : <2x3>
    %b = mhlo.bitcast %s {source_layout = dense<[0, 1]> : tensor<2xindex>} : (<2x3>) -> <6>
    return %b : <6>"""
    source = function('%image: <2x3> {mhlo.layout_mode = "{0,1}"}', body)
    program = ongrain.compile(source, target="cpu")
    assert (program.inputs[0].name, program.inputs[0].strides) == ("image", (1, 2))
    [x] = counted((2, 3))
    np.testing.assert_allclose(program(x), np.sinh(x).T.reshape(-1), 1e-6)


@pytest.mark.parametrize(
    ("op", "message"),
    [("mhlo.add %x, %y : <3>", "undeclared"), ('"mhlo.nonsense"(%x) : (<3>) -> <3>', "nonsense")],
)
def test_errors_keep_their_line(op, message):
    with pytest.raises(ongrain.CompileError, match=message) as caught:
        run("%x: <3>", f"%0 = {op}\nreturn %0 : <3>")
    assert (caught.value.location.file, caught.value.location.line) == ("<string>", 2)
