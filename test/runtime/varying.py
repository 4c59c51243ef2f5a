"""A decoder's step in miniature, compiled for any sizes."""

from functools import cache

import numpy as np

import ongrain

ROWS, SUMS = "tensor<3x?x8xi32>", "tensor<3x?xi32>"
STEP = f"""\
func.func @main(%old: {ROWS}, %rows: {ROWS}, %mask: tensor<?xi32>) -> ({ROWS}, tensor<3xi32>) {{
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %twice = stablehlo.add %rows, %rows : {ROWS}
  %all = stablehlo.concatenate %old, %twice, dim = 1 : ({ROWS}, {ROWS}) -> {ROWS}
  %squares = stablehlo.multiply %all, %all : {ROWS}
  %sums = stablehlo.reduce(%squares init: %zero) applies stablehlo.add across dimensions = [2]
    : ({ROWS}, tensor<i32>) -> {SUMS}
  %scores = stablehlo.dot_general %sums, %mask, contracting_dims = [1] x [0]
    : ({SUMS}, tensor<?xi32>) -> tensor<3xi32>
  return %all, %scores : {ROWS}, tensor<3xi32>
}}
"""
PAST, NEW = ongrain.Dim("past", max=100_000, hint=24), ongrain.Dim("new", hint=4)
DIMS = {"old": {1: PAST}, "rows": {1: NEW}, "mask": [PAST + NEW]}
SIZES = [(24, 4), (0, 5), (7, 0), (0, 0), (1, 1), (131, 3), (2, 1)]


@cache
def step(target):
    """Unfused, so that it has temporaries and several launches."""
    return ongrain.compile(STEP, target, dynamic_shapes=DIMS, fusion="off")


def arguments(past, new):
    old, rows = (np.arange(24 * n, dtype=np.int32).reshape(3, n, 8) % 97 for n in (past, new))
    return old, rows + 1, np.arange(past + new, dtype=np.int32) % 5


def check(results, old, rows, mask):
    joined = np.concatenate([old, 2 * rows], 1)
    expected = joined, (joined * joined).sum(2, dtype=np.int32) @ mask
    for found, wanted in zip(results, expected, strict=True):
        found = found.numpy() if hasattr(found, "numpy") else found
        np.testing.assert_array_equal(found, wanted, strict=True)
