"""Sizes that pass through many ops, each of which needs the last one's."""

import numpy as np


def test_a_long_chain_of_pads_and_concats(evaluate):
    steps = "".join(
        f"""
        %padded{i} = tensor.pad %x{i} low[1] high[0] {{
          ^bb0(%i: index): tensor.yield %zero : f32
        }} : tensor<?xf32> to tensor<?xf32>
        %negated{i} = arith.negf %padded{i} : tensor<?xf32>
        %x{i + 1} = tensor.concat dim(0) %negated{i}, %x0
          : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>"""
        for i in range(40)
    )
    text = f"""func.func @main(%x0: tensor<?xf32>) -> tensor<?xf32> {{
      %zero = arith.constant 0.0 : f32 {steps}
      return %x40 : tensor<?xf32>
    }}"""
    expected = start = np.array([1, 2, 3], np.float32)
    for _ in range(40):
        expected = np.concatenate([-np.pad(expected, (1, 0)), start])
    np.testing.assert_array_equal(evaluate(text, start)[0], expected)
