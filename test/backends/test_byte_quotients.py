"""A byte over a constant has the bits of a division, with or without one."""

import numpy as np
import pytest

import ongrain

DIVISORS = np.float32([255, 127.5, 3, 0.1, 256, 58.395, -7, 0, np.inf, 1e-42, 3e38])


def dividing(element, divisors):
    floats = "tensor<256xf32>"
    lines = [
        f"""%c{n} = stablehlo.constant dense<{bits:#x}> : {floats}
        %r{n} = stablehlo.divide %f, %c{n} : {floats}"""
        for n, bits in enumerate(divisors.view(np.uint32))
    ]
    types = ", ".join([floats] * len(lines))
    return f"""func.func @main(%x: tensor<256x{element}>) -> ({types}) {{
      %f = stablehlo.convert %x : (tensor<256x{element}>) -> {floats}
      {" ".join(lines)}
      return {", ".join(f"%r{n}" for n in range(len(lines)))} : {types}
    }}"""


@pytest.mark.parametrize(("element", "dtype"), [("ui8", np.uint8), ("i8", np.int8)])
def test_every_byte(element, dtype):
    x = np.arange(256).astype(dtype)
    with np.errstate(all="ignore"):
        expected = x.astype(np.float32) / DIVISORS[:, None]
    actual = np.stack(ongrain.compile(dividing(element, DIVISORS), target="cpu")(x))
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[:7]), np.signbit(expected[:7]))


def test_usual_scales_need_no_divider():
    [kernel] = ongrain.compile(dividing("ui8", DIVISORS[:2]), target="cpu:x86-64-v3").kernels
    assert "vdiv" not in kernel.code
