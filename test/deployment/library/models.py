"""One graph with every kind of step that a library holds, and what it should give."""

import numpy as np

from ...end_to_end.text import function
from ...runtime.test_control_flow import repeated

WEIGHTS = (np.arange(24 * 24, dtype=np.float32).reshape(24, 24) % 7 - 3) / 4
_LOOP = repeated(
    [("a", "%picked", "<3x3>"), ("b", "%picked", "<3x3>")],
    """%next_a = stablehlo.transpose %b, dims = [1, 0] : (<3x3>) -> <3x3>
    %next_b = "stablehlo.case"(%i) ({
      %sum = stablehlo.add %a, %b : <3x3>
      stablehlo.return %sum : <3x3>
    }, {
      %difference = stablehlo.subtract %a, %b : <3x3>
      stablehlo.return %difference : <3x3>
    }) : (tensor<i32>) -> <3x3>""",
)


def source(rows):
    """A product of several tasks, a check, a branch in a loop, and a function of libm's."""
    body = f"""%y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
        : (<{rows}x24>, <24x24>) -> <{rows}x24>
      %count = tensor.extract %n[] : tensor<i32>
      %limit = arith.constant 9 : i32
      %is_few = arith.cmpi slt, %count, %limit : i32
      cf.assert %is_few, "trop de \\"tours\\" \\E2\\80\\94 100%s"
      %picked = stablehlo.slice %y [1:4, 2:5] : (<{rows}x24>) -> <3x3>
      {_LOOP}
      %wide = stablehlo.convert %r#1 : (<3x3>) -> tensor<3x3xf64>
      %sine = stablehlo.sine %wide : tensor<3x3xf64>
      return %y, %r#2, %sine : <{rows}x24>, <3x3>, tensor<3x3xf64>"""
    return function(f"%x: <{rows}x24>, %w: <24x24>, %n: tensor<i32>", body)


def inputs(rows, trips):
    return [np.arange(rows * 24, dtype=np.float32).reshape(rows, 24), np.array(trips, np.int32)]


def assert_right(results, x, trips):
    y = x @ WEIGHTS
    a = b = y[1:4, 2:5]
    for trip in range(trips):
        a, b = b.T, a - b if trip else a + b
    np.testing.assert_array_equal(results[0], y)
    np.testing.assert_array_equal(results[1], b)
    np.testing.assert_allclose(results[2], np.sin(a.astype(np.float64)), rtol=1e-14)
