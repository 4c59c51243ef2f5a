"""MLIR hashes an op by its operands, so a table that holds one while it is rewired goes stale.

Whether a lookup then meets the stale entry depends on addresses, so this looks at the entries.
"""

import numpy as np
import pytest

import ongrain
from ongrain.passes import fuse
from ongrain.passes.analysis.graph import reads_of
from ongrain.passes.fuse.outline import outline

DROPPED_COPY = """
func.func @main(%x: tensor<40x72xf32>) -> tensor<72xf32> {
  %z = stablehlo.optimization_barrier %x : tensor<40x72xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sums = stablehlo.reduce(%z init: %zero) applies stablehlo.add across dimensions = [0]
    : (tensor<40x72xf32>, tensor<f32>) -> tensor<72xf32>
  return %sums : tensor<72xf32>
}"""

COPIED_PIECE = """
func.func @main(%x: tensor<40x72xf32>) -> tensor<80x72xf32> {
  %y = stablehlo.negate %x : tensor<40x72xf32>
  %z = stablehlo.optimization_barrier %y : tensor<40x72xf32>
  %both = stablehlo.concatenate %z, %x, dim = 0
    : (tensor<40x72xf32>, tensor<40x72xf32>) -> tensor<80x72xf32>
  return %both : tensor<80x72xf32>
}"""


@pytest.mark.parametrize(
    ("source", "reference"),
    [(DROPPED_COPY, lambda x: x.sum(0)), (COPIED_PIECE, lambda x: np.concatenate([-x, x]))],
    ids=["dropped_copy", "copied_piece"],
)
def test_a_rewired_op_is_filed_only_with_its_new_operands(monkeypatch, source, reference):
    are_current = []

    def check_and_outline(function, partition, layouts, plain):
        are_current.extend(reads == list(reads_of(op)) for op, reads in partition.reads.items())
        outline(function, partition, layouts, plain)

    monkeypatch.setattr(fuse, "outline", check_and_outline)
    x = np.arange(40 * 72, dtype=np.float32).reshape(40, 72)
    result = ongrain.compile(source, target="cpu", cache=False)(x)
    np.testing.assert_array_equal(result, reference(x))
    assert set(are_current) == {True}
