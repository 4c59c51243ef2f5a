"""Logic on comparisons, which AVX2 does in lanes as wide as what was compared."""

import numpy as np
import pytest

import ongrain

SOURCE = """
func.func @main(%a: tensor<999xT>, %b: tensor<999xT>, %i: tensor<999xU>, %j: tensor<999xU>)
    -> tensor<999xT> {
  %less = arith.cmpf olt, %a, %b : tensor<999xT>
  %tied = arith.cmpf ueq, %a, %b : tensor<999xT>
  %first = arith.cmpi slt, %i, %j : tensor<999xU>
  %true = arith.constant dense<true> : tensor<999xi1>
  %later = arith.xori %first, %true : tensor<999xi1>
  %breaks = arith.andi %tied, %later : tensor<999xi1>
  %wins = arith.ori %less, %breaks : tensor<999xi1>
  %agrees = arith.cmpi eq, %wins, %first : tensor<999xi1>
  %differs = arith.cmpi ne, %tied, %first : tensor<999xi1>
  %picks = arith.select %agrees, %differs, %later : tensor<999xi1>, tensor<999xi1>
  %r = arith.select %picks, %a, %b : tensor<999xi1>, tensor<999xT>
  return %r : tensor<999xT>
}"""


def source(floats, integers):
    return SOURCE.replace("xT", f"xf{floats}").replace("xU", f"xi{integers}")


@pytest.mark.parametrize(("floats", "integers"), [(32, 32), (64, 64), (32, 64), (16, 8)])
def test_logic_agrees_with_numpy(floats, integers):
    random = np.random.default_rng(0)
    a, b = random.choice([-1, -0.0, 0, 2, np.nan], (2, 999)).astype(f"float{floats}")
    i, j = random.integers(-2, 2, (2, 999)).astype(f"int{integers}")
    tied, first = ~((a < b) | (a > b)), i < j
    wins = (a < b) | (tied & ~first)
    expected = np.where(np.where(wins == first, tied != first, ~first), a, b)
    actual = ongrain.compile(source(floats, integers), target="cpu")(a, b, i, j)
    np.testing.assert_array_equal(actual, expected)


def test_no_mask_is_packed():
    [kernel] = ongrain.compile(source(32, 32), target="cpu:x86-64-v3").kernels
    assert "vblendv" in kernel.code
    assert "vpack" not in kernel.code
