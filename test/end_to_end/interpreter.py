"""StableHLO's reference interpreter, as the judge of a function that is written by hand."""

import numpy as np

from ongrain.dialects.context import mlir_context
from ongrain.dialects.support.mlir import ir, stablehlo


def interpret(source, *arrays):
    """Its bindings cannot pass booleans or 16-bit floats."""
    with mlir_context():
        inputs = [ir.DenseElementsAttr.get(a, signless=a.dtype.kind != "u") for a in arrays]
        return [np.array(y) for y in stablehlo.eval_module(ir.Module.parse(source), inputs)]


def assert_agrees(run, source, *arrays, tolerance=0, **options):
    expected = interpret(source, *arrays)
    for ours, theirs in zip(run(source, *arrays, **options), expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if tolerance:
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(ours, theirs)
