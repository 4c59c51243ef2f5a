"""Rounding: of quotients, of casts, and of the elementary functions."""

import math
from collections.abc import Callable

import numpy as np

from ...arrays import Array
from ..case import DTYPES, Case, integers, normal

_EDGES = 0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e-45, -1e-40, 1.2e-38, 3.4e38
_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "erf": np.vectorize(math.erf),
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
_FUNCTION_ULPS = 4
"""NVIDIA's bound for the least accurate of them, the power."""


def _spread(count: int, element: str, exponents: tuple[int, int], seed: int = 0) -> Array:
    """The edge values, and then values of every size between two powers of two."""
    powers = integers([count], "i32", *exponents, seed=seed + 1)
    x: Array = np.ldexp(normal([count], "f64", seed) / 3, powers)
    return np.concatenate([np.roll(_EDGES, seed), x]).astype(DTYPES[element])


@np.errstate(all="ignore")
def division(element: str, scale: int) -> Case:
    """Over the whole range of f32, with quotients that overflow and that are subnormal."""
    a, b = (_spread(1500 * scale, element, (-140, 126), seed) for seed in (0, 2))
    body = """
        %quotient = stablehlo.divide %a, %b : $a
        %sqrt = stablehlo.sqrt %a : $a"""
    return Case(body, {"a": a, "b": b}, {"quotient": a / b, "sqrt": np.sqrt(a)})


def quantization(scale: int) -> Case:
    """Each quotient is a whole number or a tie, so its last place decides how it rounds."""
    step = integers((17 * scale, 91), "f32", 1, 999)
    x = integers(step.shape, "f32", -254, 254, seed=1) * step / 2
    body = """
        %quotient = stablehlo.divide %x, %step : $x
        %nearest = stablehlo.round_nearest_even %quotient : $x
        %y = stablehlo.convert %nearest : ($x) -> $y"""
    return Case(body, {"x": x, "step": step}, {"y": np.rint(x / step).astype(np.int8)})


@np.errstate(all="ignore")
def casts(elements: tuple[str, ...], scale: int) -> Case:
    """From f32 and back. Some values overflow, some are subnormal, and some are ties."""
    ties = integers([300 * scale], "f32", -4500, 4500) / 2
    x = np.concatenate([_spread(900 * scale, "f32", (-28, 18)), ties, ties / 64])
    lines, expected = [], dict[str, Array]()
    for each in elements:
        lines.append(f"%to_{each} = stablehlo.convert %x : ($x) -> $to_{each}")
        lines.append(f"%from_{each} = stablehlo.convert %to_{each} : ($to_{each}) -> $x")
        narrow = x.astype(DTYPES[each])
        expected |= {f"to_{each}": narrow, f"from_{each}": narrow.astype(np.float32)}
    return Case("\n".join(lines), {"x": x}, expected)


def four_bits(scale: int) -> Case:
    x = integers((23 * scale, 40), "i8", -8, 7).astype(DTYPES["i4"])
    body = """
        %wide = stablehlo.convert %x : ($x) -> $wide
        %wrapped = stablehlo.multiply %x, %x : $x"""
    wide = x.astype(np.int8)
    wrapped = ((wide * wide + 8) % 16 - 8).astype(x.dtype)
    return Case(body, {"x": x}, {"wide": wide.astype(np.float32), "wrapped": wrapped})


@np.errstate(all="ignore")
def functions(element: str, scale: int) -> Case:
    x, exponent = (_spread(500 * scale, element, (-12, top), top) for top in (7, 3))
    wide = x.astype(np.float64)
    expected = {name: function(wide) for name, function in _FUNCTIONS.items()}
    expected["powf"] = wide ** exponent.astype(np.float64)
    lines = [f"%{name} = math.{name} %x : $x" for name in _FUNCTIONS]
    body = "\n".join([*lines, "%powf = math.powf %x, %exponent : $x"])
    rounded = {name: values.astype(x.dtype) for name, values in expected.items()}
    return Case(body, {"x": x, "exponent": exponent}, rounded, _FUNCTION_ULPS)
