"""The errors of the CPU's own elementary functions. With -rP, the table of docs/numerics.md."""

import math

import numpy as np
import pytest

import ongrain

COUNT = 1 << 20
FUNCTIONS = {
    "exp": ("math.exp %x", np.exp, 1),
    "log": ("math.log %x", np.log, 1),
    "tanh": ("math.tanh %x", np.tanh, 1.5),
    "erf": ("math.erf %x", np.vectorize(math.erf), 1.1),
    "sigmoid": ("stablehlo.logistic %x", lambda x: 1 / (1 + np.exp(-x)), 2.5),
}
EDGES = [
    0,
    1e-45,
    1e-38,
    0.625,
    0.93,
    1,
    4,
    10,
    87.4,
    88.7228,
    88.7229,
    103.9,
    104.1,
    np.inf,
    np.nan,
]


def compiled(name, count):
    whole = f"tensor<{count}xf32>"
    source = f"""func.func @main(%x: {whole}) -> {whole} {{
      %y = {FUNCTIONS[name][0]} : {whole}
      return %y : {whole} }}"""
    return ongrain.compile(source, target="cpu")


def worst_error(name, program, x):
    """In units of the last place of the exact result."""
    with np.errstate(all="ignore"):
        if name == "sigmoid":  # Below this, 1 / (1 + exp(-x)) overflows on its way to a subnormal.
            x = np.maximum(x, -88)
        actual, exact = program(x), FUNCTIONS[name][1](x.astype(np.float64))
        rounded = exact.astype(np.float32)
    is_ordinary = np.isfinite(rounded) & (exact != 0)
    np.testing.assert_array_equal(actual[~is_ordinary], rounded[~is_ordinary])
    np.testing.assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(exact[exact == 0]))
    unit = 2.0 ** np.maximum(np.frexp(exact[is_ordinary])[1] - 24, -149)
    return (abs(actual[is_ordinary] - exact[is_ordinary]) / unit).max(initial=0)


@pytest.mark.parametrize("step", [4099, pytest.param(61, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_errors_over_all_of_f32(name, step):
    """Every so many bit patterns, and the edges of each function's cases."""
    program, patterns = compiled(name, COUNT), np.arange(0, 1 << 32, step).astype(np.uint32)
    x = np.concatenate([np.float32(EDGES), -np.float32(EDGES), patterns.view(np.float32)])
    parts = (np.resize(x[start : start + COUNT], COUNT) for start in range(0, len(x), COUNT))
    worst = max(worst_error(name, program, part) for part in parts)
    print(f"{name}: {worst:.2f} ULP")
    assert worst <= FUNCTIONS[name][2]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_scalar_gets_the_same_bits_as_a_lane(name):
    x = np.linspace(0.01, 9, 37, dtype=np.float32)
    alone = compiled(name, 1)
    assert compiled(name, 37)(x).tolist() == [alone(x[n : n + 1])[0] for n in range(37)]


@pytest.mark.skipif(
    np.finfo(np.longdouble).nmant <= 52, reason="needs a wider float to compare with"
)
def test_the_error_of_exp_in_f64():
    random, whole = np.random.default_rng(0), f"tensor<{COUNT}xf64>"
    edges = [0, -0.0, 709.782712893384, 709.7827128933841, -745.1332191019411, -745.1332191019412]
    edges += [-708.4, 710.5, -746.5, 1e300, -1e300, np.inf, -np.inf, np.nan]
    x = random.uniform(-750, 715, COUNT) * 2.0 ** -random.choice([0, 0, 4, 9, 40], COUNT)
    x[: len(edges)] = edges
    source = f"""func.func @main(%x: {whole}) -> {whole} {{
      %y = math.exp %x : {whole}
      return %y : {whole} }}"""
    actual = ongrain.compile(source, target="cpu")(x)
    with np.errstate(all="ignore"):
        exact = np.exp(x.astype(np.longdouble))
        rounded = exact.astype(np.float64)
    is_ordinary = np.isfinite(rounded) & (rounded != 0)
    np.testing.assert_array_equal(actual[~is_ordinary], rounded[~is_ordinary])
    errors = abs(actual[is_ordinary] - exact[is_ordinary]) / np.spacing(rounded[is_ordinary])
    print(f"exp in f64: {errors.max():.2f} ULP")
    assert errors.max() <= 1
