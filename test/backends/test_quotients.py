"""Quotients that are found in another way have the bits of a plain division."""

import re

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


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4"])
def test_integers_divide_exactly_around_every_kind_of_multiple(dtype):
    random, limits, count = np.random.default_rng(0), np.iinfo(dtype), 1 << 18
    x, y = random.integers(limits.min, limits.max, (2, count), endpoint=True)
    y = y >> random.integers(0, limits.bits, count)
    y[np.isin(y, (0, -1))] = 1
    x = np.clip(x // y * y + random.integers(-1, 2, count), limits.min, limits.max)
    x[:4], y[:4] = [limits.max, limits.min] * 2, [1, 1, limits.max, limits.max]
    whole = f"tensor<{count}x{'u' * (limits.min == 0)}i{limits.bits}>"
    source = f"""func.func @main(%x: {whole}, %y: {whole}) -> ({whole}, {whole}) {{
      %q = stablehlo.divide %x, %y : {whole}
      %r = stablehlo.remainder %x, %y : {whole}
      return %q, %r : {whole}, {whole} }}"""
    program = ongrain.compile(source, target="cpu")
    quotients, remainders = program(x.astype(dtype), y.astype(dtype))
    np.testing.assert_array_equal(remainders, np.fmod(x, y))
    np.testing.assert_array_equal(quotients, (x - np.fmod(x, y)) // y)
    assert not re.search(r"\s(i?div[bwlq]|[su]div)\s", program.kernels[0].code)


def test_numerators_that_share_a_divisor_are_each_rounded_correctly(gpu):
    generator = np.random.default_rng(0)
    edges = np.array([0, -0.0, np.inf, np.nan, 1e-45, 1e-38, 3e38, 2**60, 2**-60, 41], np.float32)
    any_bits = generator.integers(0, 1 << 32, (5, 4000), np.uint32).view(np.float32)
    ordinary = generator.uniform(-9, 9, (5, 20_000)).astype(np.float32)
    *xs, y = np.concatenate([any_bits, ordinary, generator.choice(edges, (5, 1000))], axis=1)
    body = "\n".join(f"%q{n} = arith.divf %x{n}, %y : f32" for n in range(4))
    inputs = {"y": ("f32", y)} | {f"x{n}": ("f32", x) for n, x in enumerate(xs)}
    outputs = {f"q{n}": "f32" for n in range(4)}
    assert gpu.compile(body, dict.fromkeys(inputs, "f32"), outputs).count("rcp.rn.f32") == 1
    with np.errstate(all="ignore"):
        for x, actual in zip(xs, gpu.run(body, inputs, outputs).values(), strict=True):
            np.testing.assert_array_equal(actual, x / y)
            assert (np.signbit(actual) == np.signbit(x / y))[~np.isnan(actual)].all()
