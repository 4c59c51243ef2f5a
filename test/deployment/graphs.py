"""Small graphs, what they should give, and a way to run Python afresh."""

import os
import subprocess
import sys

import numpy as np

LAYER = """\
func.func @main(%x: tensor<5x7xf32>, %w: tensor<7x5xf32>) -> tensor<7x5xf32> {
  %t = stablehlo.transpose %x, dims = [1, 0] : (tensor<5x7xf32>) -> tensor<7x5xf32>
  %m = stablehlo.multiply %t, %w : tensor<7x5xf32>
  return %m : tensor<7x5xf32>
}
"""
X = np.arange(35, dtype=np.float32).reshape(5, 7)
W = np.arange(35, 70, dtype=np.float32).reshape(7, 5)
EXPECTED = X.T * W

# A constant, a loop, a custom call and a donation: every kind of thing that a program holds.
EVERYTHING = """\
func.func @main(%x: tensor<3x5xbf16>, %n: tensor<i32>) -> (tensor<3x5xbf16>, tensor<5x3xbf16>) {
  %w = stablehlo.constant dense<[1.0, 2.0, -1.0, 4.0, 0.5]> : tensor<5xbf16>
  %ws = stablehlo.broadcast_in_dim %w, dims = [1] : (tensor<5xbf16>) -> tensor<3x5xbf16>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %r:2 = stablehlo.while(%i = %one, %v = %x) : tensor<i32>, tensor<3x5xbf16>
    cond {
      %more = stablehlo.compare LE, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %next = stablehlo.add %i, %one : tensor<i32>
      %scaled = stablehlo.multiply %v, %ws : tensor<3x5xbf16>
      stablehlo.return %next, %scaled : tensor<i32>, tensor<3x5xbf16>
    }
  %c = stablehlo.custom_call @turn(%r#1) : (tensor<3x5xbf16>) -> tensor<5x3xbf16>
  return %r#1, %c : tensor<3x5xbf16>, tensor<5x3xbf16>
}
"""


def run(program, *arrays):
    """The results as a tuple, from the CPU or the simulator."""
    if program.target.startswith("cuda"):
        return program.simulate(*arrays).outputs
    results = program(*arrays)
    return results if isinstance(results, tuple) else (results,)


def python(code, *arguments, **environment):
    command = [sys.executable, "-P", "-c", code, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=300, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
