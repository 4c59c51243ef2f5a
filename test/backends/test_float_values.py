"""Every floating-point op on edge values, against NumPy at a higher precision."""

import math
from fractions import Fraction
from itertools import product

import ml_dtypes
import numpy as np
import pytest

from ongrain.dialects.support.elements import DTYPES

FLOATS = ["f16", "bf16", "f32", "f64"]
HALVES = ["f16", "bf16"]
INTEGERS = {"i8": 8, "i16": 16, "i32": 32, "i64": 64}
WIDE = np.longdouble

needs_extended_precision = pytest.mark.skipif(
    np.finfo(WIDE).nmant < 63, reason="NumPy has no type wider than f64 here"
)


def edges(type_):
    info = ml_dtypes.finfo(DTYPES[type_])
    limits = [info.smallest_subnormal, info.smallest_normal, info.max, info.eps]
    sizes = [*map(float, limits), 0, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 7, 88.5, 100, 1e4, math.inf]
    sizes += [0.5 - float(info.eps) / 4, 1 + float(info.eps), 1 / float(info.eps) + 1]
    return np.array([*sizes, *(-size for size in np.array(sizes)), math.nan]).astype(DTYPES[type_])


def samples(type_):
    generator = np.random.default_rng(1)
    spread = generator.choice([-1, 1], 1000) * 2 ** generator.uniform(-12, 7, 1000)
    return np.concatenate([edges(type_), spread.astype(DTYPES[type_])])


def pairs(type_):
    xs, ys = (grid.ravel() for grid in np.meshgrid(edges(type_), edges(type_)))
    return np.concatenate([xs, samples(type_)]), np.concatenate([ys, np.roll(samples(type_), 7)])


def wide(array):
    return array.astype(np.float64).astype(WIDE)


def spacing(exact, type_):
    info = ml_dtypes.finfo(DTYPES[type_])
    exponent = np.frexp(np.maximum(abs(exact), float(info.smallest_normal)))[1]
    return np.ldexp(WIDE(1), exponent - 1 - info.nmant)


def rounded(exact, type_):
    """To nearest even, in one step. ml_dtypes goes through f32, which rounds twice."""
    step = spacing(exact, type_)
    return (np.rint(exact / step) * step).astype(np.float64).astype(DTYPES[type_])


def ulps(actual, exact, type_):
    """The distance from the correctly rounded result; infinite for a wrong NaN or sign."""
    actual, expected = wide(actual), wide(rounded(exact, type_))
    distance = np.nan_to_num(abs(actual - expected) / spacing(expected, type_), nan=np.inf)
    distance[actual == expected] = 0
    distance[np.signbit(actual) != np.signbit(expected)] = np.inf
    distance[np.isnan(actual) & np.isnan(expected)] = 0
    return distance


def run_each(machine, inputs, cases, preamble=""):
    """From the text of ops and their results' types, to each op's results."""
    body = preamble + "".join(f"\n%r{n} = {text}" for n, text in enumerate(cases))
    results = machine.run(body, inputs, {f"r{n}": t for n, t in enumerate(cases.values())})
    return dict(zip(cases, results.values(), strict=True))


def assert_within(limit, actual, exact, type_, message, *operands):
    errors = ulps(actual, exact, type_)
    n = errors.argmax()
    assert errors[n] <= limit, f"{message} on {[x[n] for x in operands]}: {actual[n]}, {exact[n]}"


def by_python(function):
    return lambda x: np.array([function(float(item)) for item in x], WIDE)


def extremum(choose, sign_of_zero):
    return lambda x, y: np.where((x == 0) & (y == 0), sign_of_zero(x, y), choose(x, y))


UNARY = {
    "arith.negf": np.negative,
    "math.absf": np.abs,
    "math.ceil": np.ceil,
    "math.floor": np.floor,
    "math.trunc": np.trunc,
    "math.round": lambda x: np.copysign(np.floor(abs(x)) + (abs(x) % 1 >= 0.5), x),
    "math.roundeven": np.rint,
    "math.sqrt": np.sqrt,
}
BINARY = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.remf": np.fmod,
    "arith.maximumf": extremum(np.maximum, np.add),
    "arith.minimumf": extremum(np.minimum, lambda x, y: -(-x + -y)),
    "math.copysign": np.copysign,
}
ELEMENTARY = {
    **{f"math.a{name}": getattr(np, f"arc{name}") for name in ("cos", "sin", "tan")},
    **{f"math.a{name}": getattr(np, f"arc{name}") for name in ("cosh", "sinh", "tanh")},
    **{f"math.{name}": getattr(np, name) for name in ("cos", "sin", "tan", "cosh", "sinh", "tanh")},
    **{f"math.{name}": getattr(np, name) for name in ("exp", "exp2", "expm1", "cbrt")},
    **{f"math.{name}": getattr(np, name) for name in ("log", "log2", "log10", "log1p")},
    "math.erf": by_python(math.erf),
    "math.erfc": by_python(math.erfc),
    "math.rsqrt": lambda x: 1 / np.sqrt(x),
}
ELEMENTARY_BINARY = {"math.powf": np.power, "math.atan2": np.arctan2}

# glibc's cbrt and libdevice's erfc are less accurate than the rest.
LIBRARY_LIMITS = {("math.cbrt", "f64"): 3, ("math.erfc", "f64"): 3}


def measure(machine, type_, unary, binary):
    """By op: its operands, its results, and the exact results."""
    x, y = pairs(type_)
    texts = [f"{op} %x : {type_}" for op in unary] + [f"{op} %x, %y : {type_}" for op in binary]
    results = run_each(machine, {"x": (type_, x), "y": (type_, y)}, dict.fromkeys(texts, type_))
    exact = [f(wide(x)) for f in unary.values()] + [f(wide(x), wide(y)) for f in binary.values()]
    return x, y, zip([*unary, *binary], results.values(), exact, strict=True)


@needs_extended_precision
@pytest.mark.parametrize("type_", FLOATS)
def test_correctly_rounded_ops(machine, type_):
    x, y, results = measure(machine, type_, UNARY, BINARY)
    for op, actual, exact in results:
        if type_ == "f64":  # Rounding an extended result again is not always right.
            exact = wide(UNARY[op](x) if op in UNARY else BINARY[op](x, y))
        assert_within(0, actual, exact, type_, op, x, y)


@needs_extended_precision
@pytest.mark.parametrize("type_", FLOATS)
def test_elementary_functions(machine, type_):
    x, y, results = measure(machine, type_, ELEMENTARY, ELEMENTARY_BINARY)
    for op, actual, exact in results:
        print(op, ulps(actual, exact, type_).max(), "ULP")  # for docs/numerics.md, with -rP
        limit = 1 if type_ in HALVES else LIBRARY_LIMITS.get((op, type_), 2)
        assert_within(limit, actual, exact, type_, op, x, y)


@pytest.mark.parametrize("type_", FLOATS)
def test_predicates(machine, type_):
    x, y = pairs(type_)
    a, b = wide(x), wide(y)
    unordered = np.isnan(a) | np.isnan(b)
    ordered = {"eq": a == b, "gt": a > b, "ge": a >= b, "lt": a < b, "le": a <= b}
    ordered["ne"] = (a < b) | (a > b)
    comparisons = {f"o{name}": holds for name, holds in ordered.items()}
    comparisons |= {f"u{name}": holds | unordered for name, holds in ordered.items()}
    comparisons |= {"ord": ~unordered, "uno": unordered, "true": True, "false": False}
    tiny = float(ml_dtypes.finfo(DTYPES[type_]).smallest_normal)
    expected = {f"arith.cmpf {name}, %x, %y : {type_}": v for name, v in comparisons.items()} | {
        f"math.isnan %x : {type_}": np.isnan(a),
        f"math.isinf %x : {type_}": np.isinf(a),
        f"math.isfinite %x : {type_}": np.isfinite(a),
        f"math.isnormal %x : {type_}": np.isfinite(a) & (abs(a) >= tiny),
    }
    results = run_each(machine, {"x": (type_, x), "y": (type_, y)}, dict.fromkeys(expected, "i1"))
    for text, holds in expected.items():
        np.testing.assert_array_equal(results[text], holds, text)


@needs_extended_precision
@pytest.mark.parametrize("type_", FLOATS)
def test_compound_ops(machine, type_):
    x, y = pairs(type_)
    n = np.resize([0, 1, 2, -1, -2, 5, -7, 2**24 + 1, -(2**31)], len(x))
    a, b = wide(x), wide(y)
    tiny = float(ml_dtypes.finfo(DTYPES[type_]).smallest_normal)
    preamble = f"""
      %low = arith.constant -1.5 : {type_}
      %zero = arith.constant 0.0 : {type_}
      %three = arith.constant 3.0 : {type_}
      %two = arith.constant 2 : i32
      %sine, %cosine = math.sincos %x : {type_}"""
    expected = {
        f"math.clampf %x to [%low, %three] : {type_}": (0, np.clip(a, -1.5, 3)),
        f"arith.flush_denormals %x : {type_}": (0, np.where(abs(a) < tiny, a * 0, a)),
        f"arith.maxnumf %x, %low : {type_}": (0, np.fmax(a, -1.5)),
        f"arith.minnumf %x, %three : {type_}": (0, np.fmin(a, 3)),
        f"math.fma %x, %three, %y : {type_}": (1, a * 3 + b),
        f"math.fpowi %x, %n : {type_}, i32": (2, a ** n.astype(WIDE)),
        f"math.fpowi %x, %two : {type_}, i32": (1, a * a),
        f"math.powf %x, %zero : {type_}": (0, np.ones_like(a)),
        f"math.powf %x, %three : {type_}": (2, a * a * a),
        f"arith.negf %sine : {type_}": (2, -np.sin(a)),
        f"arith.negf %cosine : {type_}": (2, -np.cos(a)),
    }
    inputs = {"x": (type_, x), "y": (type_, y), "n": ("i32", n)}
    results = run_each(machine, inputs, dict.fromkeys(expected, type_), preamble)
    for text, (limit, exact) in expected.items():
        assert_within(limit, results[text], exact, type_, text, x, y, n)


def every_half(type_):
    return np.arange(1 << 16, dtype=np.uint16).view(DTYPES[type_])


@pytest.mark.parametrize("type_", HALVES)
def test_every_half_converts_and_moves(machine, type_):
    x, other = every_half(type_), "bf16" if type_ == "f16" else "f16"
    keep = np.arange(len(x)) % 3 > 0
    body = f"""
      %single = arith.extf %x : {type_} to f32
      %double = arith.extf %x : {type_} to f64
      %other = arith.convertf %x : {type_} to {other}
      %signaling = arith.constant {"0xFC01" if type_ == "f16" else "0xFF81"} : {type_}
      %selected = arith.select %keep, %x, %signaling : {type_}
      %merged = scf.if %keep -> {type_} {{
        llvm.store %x_word, %merged_at : i16, PTR
        scf.yield %x : {type_}
      }} else {{
        scf.yield %signaling : {type_}
      }}"""
    casts = {"single": "f32", "double": "f64", "other": other}
    moves = {"selected": type_, "merged": type_}
    results = machine.run(body, {"x": (type_, x), "keep": ("i1", keep)}, casts | moves)
    for name, result_type in casts.items():
        assert_within(0, results[name], wide(x), result_type, name, x)
    bits = np.where(keep, x.view(np.uint16), 0xFC01 if type_ == "f16" else 0xFF81)
    for name in moves:
        np.testing.assert_array_equal(results[name].view(np.uint16), bits, name)


@pytest.mark.parametrize(("source", "type_"), [*product(["f32", "f64"], HALVES), ("f64", "f32")])
def test_truncation_rounds_once_around_every_tie(machine, source, type_):
    grid = every_half(type_) if type_ in HALVES else samples(type_)
    ties = (wide(grid) + np.copysign(spacing(wide(grid), type_), wide(grid)) / 2).astype(
        DTYPES[source]
    )
    nans = (np.array([np.inf, -np.inf], ties.dtype).view(f"u{ties.itemsize}") + 1).view(ties.dtype)
    nearby = [np.nextafter(ties, ties.dtype.type(toward)) for toward in (-np.inf, np.inf)]
    x = np.concatenate([ties, *nearby, edges(source), nans])
    body = f"%r = arith.truncf %x : {source} to {type_}"
    actual = machine.run(body, {"x": (source, x)}, {"r": type_})["r"]
    assert_within(0, actual, wide(x), type_, body, x)


@pytest.mark.parametrize("type_", FLOATS)
def test_casts_to_integers_saturate(machine, type_):
    powers = (2.0 ** np.array([7, 8, 15, 16, 31, 32, 63, 64])).astype(DTYPES[type_])
    bits = powers.view(f"u{powers.itemsize}")
    near = np.concatenate([bits - 1, bits, bits + 1]).view(powers.dtype)
    x = np.concatenate([edges(type_), near, -near])
    cases, ranges = {}, []
    for (name, width), op in product(INTEGERS.items(), ["fptosi", "fptoui"]):
        cases[f"arith.{op} %x : {type_} to {name}"] = name
        ranges.append(np.iinfo(f"{'int' if op == 'fptosi' else 'uint'}{width}"))
    results = run_each(machine, {"x": (type_, x)}, cases)
    numbers = [int(number) for number in np.nan_to_num(x.astype(np.float64))]
    for (text, actual), limits in zip(results.items(), ranges, strict=True):
        expected = [min(max(number, limits.min), limits.max) for number in numbers]
        assert actual.view(limits.dtype).tolist() == expected, text


def nearest(number, type_):
    """An integer, rounded exactly."""
    dropped = max(0, abs(number).bit_length() - 1 - ml_dtypes.finfo(DTYPES[type_]).nmant)
    return float(round(Fraction(number, 1 << dropped)) << dropped)


@pytest.mark.parametrize("source", INTEGERS)
def test_casts_from_integers_round_once(machine, source):
    width = INTEGERS[source]
    ties = [0, 2 ** (width - 1)]
    for digits, odd in product((8, 11, 24, 53), (1, 3)):
        ties += [(2**digits + odd) << shift for shift in range(width - digits)]
    numbers = [sign * tie + step for tie, sign, step in product(ties, (1, -1), (-1, 0, 1))]
    n = np.array([number % 2**width for number in numbers], f"uint{width}")
    ops = {"sitofp": n.view(f"int{width}"), "uitofp": n}
    cases = {f"arith.{op} %n : {source} to {type_}": type_ for op, type_ in product(ops, FLOATS)}
    results = run_each(machine, {"n": (source, n)}, cases)
    for (op, type_), (text, actual) in zip(product(ops, FLOATS), results.items(), strict=True):
        expected = np.array([nearest(number, type_) for number in ops[op].tolist()])
        assert_within(0, actual, wide(expected), type_, text, ops[op])


WHOLE_RESULTS = {
    "math.powf %x, %y": [
        *((n**2, 0.5, n) for n in range(1, 400)),
        *((n**4, 0.75, n**3) for n in range(1, 60)),
        *((n, k, n**k) for n in range(-30, 31) for k in range(15) if abs(n**k) < 1 << 24),
    ],
    "math.cbrt %x": [(n**3, 0, n) for n in range(-255, 256)],
    "math.rsqrt %x": [(4.0**-k, 0, 2**k) for k in range(60)],
    "math.exp2 %x": [(k, 0, 2.0**k) for k in range(-140, 128)],
    "math.log2 %x": [(2.0**k, 0, k) for k in range(-140, 128)],
    "math.log10 %x": [(float(f"1e{k}"), 0, k) for k in range(-10, 11)],
    "arith.divf %x, %y": [(n * k, n, k) for n in range(1, 200) for k in (1, 3, 7, 255)],
}


@pytest.mark.parametrize("type_", ["f32", "f64"])
@pytest.mark.parametrize("op", WHOLE_RESULTS)
def test_a_whole_result_is_exact(machine, op, type_):
    """A floor or a cast would turn one ULP into a difference of 1."""
    x, y, expected = np.array(WHOLE_RESULTS[op], np.float64).T
    results = machine.run(f"%r = {op} : {type_}", {"x": (type_, x), "y": (type_, y)}, {"r": type_})
    np.testing.assert_array_equal(results["r"], expected)
