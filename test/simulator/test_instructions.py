"""Single instructions, against Python's integers and rationals and against worked cases."""

import itertools
import math
import operator
import re
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from ongrain.compiler.simulator import simulate_ptx

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
NAN, INF = math.nan, math.inf


def dtype_of(name):
    return np.dtype(FLOATS.get(name) or f"{name[0].replace('s', 'i')}{int(name[1:]) // 8}")


def evaluate(statement, result, *operands):
    """Runs `statement` once for each element. It sets d from a, b, c and e, and may use p."""
    out = np.zeros(len(operands[0]), dtype_of(result))
    arrays = dict(zip("dabce", [out, *operands], strict=False))
    if " " not in statement:
        statement += " " + ", ".join(arrays)

    def access(name, template):
        size = arrays[name].itemsize
        return f""".reg .b{max(8 * size, 16)} {name}; ld.param.u64 at, [array_{name}];
            mad.wide.u32 at, %ctaid.x, {size}, at; {template.format(8 * size, name)};"""

    loads = "".join(access(name, "ld.global.b{} {}, [at]") for name in arrays)
    store = f"ld.param.u64 at, [array_d]; mad.wide.u32 at, %ctaid.x, {out.itemsize}, at;"
    text = f""".version 8.1 .target sm_90 .address_size 64
        .entry k({", ".join(f".param .u64 array_{name}" for name in arrays)}) {{
            .reg .b64 at; .reg .pred p, q; {loads} {statement};
            {store} st.global.b{8 * out.itemsize} [at], d; }}"""
    simulate_ptx(text, "k", out.size, 1, list(arrays.values()))
    return out


def integers(name, count):
    """Every combination of edge cases, and then random values of every magnitude."""
    dtype, rng = dtype_of(name), np.random.default_rng(0)
    info = np.iinfo(dtype)
    edges = np.array([0, 1, 2, 7, info.max, info.max - 1, info.min, info.min + 1], dtype)
    grid = np.reshape(np.meshgrid(*[np.append(edges, ~edges[0])] * count), (count, -1))
    noise = rng.integers(info.min, info.max, (count, 200), dtype)
    return list(np.hstack([grid, noise >> rng.integers(0, info.bits, noise.shape, dtype)]))


def wrapped(values, name):
    size = dtype_of(name).itemsize
    return np.array([v % (1 << 8 * size) for v in values], f"u{size}").view(dtype_of(name))


def quotient(a, b):
    return int(Fraction(a, b)) if b else -1


# Each takes the width and then the operands.
INTEGER_OPERATIONS = {
    "add": lambda n, a, b: a + b,
    "sub": lambda n, a, b: a - b,
    "mul.lo": lambda n, a, b: a * b,
    "mul.hi": lambda n, a, b: a * b >> n,
    "mad.lo": lambda n, a, b, c: a * b + c,
    "mad.hi": lambda n, a, b, c: (a * b >> n) + c,
    "div": lambda n, a, b: quotient(a, b),
    "rem": lambda n, a, b: a - b * quotient(a, b) if b else -1,
    "min": lambda n, a, b: min(a, b),
    "max": lambda n, a, b: max(a, b),
    "sad": lambda n, a, b, c: abs(a - b) + c,
}


@pytest.mark.parametrize("name", ["s16", "u16", "s32", "u32", "s64", "u64"])
@pytest.mark.parametrize("opcode", INTEGER_OPERATIONS)
def test_integer_arithmetic(opcode, name):
    function = INTEGER_OPERATIONS[opcode]
    operands = integers(name, function.__code__.co_argcount - 1)
    expected = [function(int(name[1:]), *map(int, row)) for row in zip(*operands, strict=True)]
    np.testing.assert_array_equal(
        evaluate(f"{opcode}.{name}", name, *operands), wrapped(expected, name)
    )


@pytest.mark.parametrize("name", ["s32", "u32", "s64", "u64"])
def test_shifts_and_fields(name):
    width = int(name[1:])
    amounts = [0, 1, 9, 31, 32, 33, 63, 64, 200, 2**32 - 1]
    rows = list(itertools.product(map(int, integers(name, 1)[0][:30]), amounts, amounts))
    a, b, c = (
        np.array(x, t)
        for x, t in zip(zip(*rows, strict=True), (dtype_of(name), "u4", "u4"), strict=True)
    )

    def extract(value, start, length):
        start, length = start % 256, length % 256
        sign = name[0] == "s" and length and value >> min(start + length - 1, width - 1) & 1
        return sum(
            (value >> start + i & 1 if i < length and start + i < width else sign) << i
            for i in range(width)
        )

    def insert(value, start, length):
        mask = (1 << length % 256) - 1 << start % 256
        return 0x5A5A5A5A & ~mask | value << start % 256 & mask

    for statement, result, function in [
        (f"shl.b{width} d, a, b", name, lambda x, n, _: x << min(n, 64)),
        (f"shr.{name} d, a, b", name, lambda x, n, _: x >> min(n, 64)),
        (f"bfe.{name} d, a, b, c", name, extract),
        (f"bfi.b{width} d, a, 0x5A5A5A5A, b, c", name, insert),
        (f"popc.b{width} d, a", "u32", lambda x, *_: (x % 2**width).bit_count()),
        (f"clz.b{width} d, a", "u32", lambda x, *_: width - (x % 2**width).bit_length()),
        (f"bfind.{name} d, a", "u32", lambda x, *_: max(x, ~x).bit_length() - 1),
        (f"brev.b{width} d, a", name, lambda x, *_: int(f"{x % 2**width:0{width}b}"[::-1], 2)),
    ]:
        expected = wrapped([function(*row) for row in rows], result)
        np.testing.assert_array_equal(evaluate(statement, result, a, b, c), expected, statement)


def floats(name, count):
    """Edge cases, random bits, and values of like size with short mantissas, which often tie."""
    dtype, rng = dtype_of(name), np.random.default_rng(0)
    info = ml_dtypes.finfo(dtype)
    edges = np.array([0, -0.0, 1, -1, info.max, info.smallest_subnormal, -INF, NAN], dtype)
    grid = np.reshape(np.meshgrid(*[edges] * count), (count, -1))
    noise = rng.integers(0, 256, (count, 200 * dtype.itemsize), "u1").view(dtype)
    near = rng.normal(size=(count, 200))
    scales = 2.0 ** -rng.integers(0, info.nmant + 3, (2, count, 400))
    short = (1 + rng.integers(-3, 4, (count, 400)) * scales[0]) * scales[1] ** (np.arange(400) % 2)
    return list(np.hstack([grid, noise, near.astype(dtype), short.astype(dtype)]))


def rounded(exact, name, mode):
    """A nonzero rational, rounded by the definition."""
    info = ml_dtypes.finfo(dtype_of(name))
    size = abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= Fraction(2) ** exponent > size
    ulp = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    outwards = mode == ("rp" if exact > 0 else "rm")
    size = (round if mode == "rn" else math.ceil if outwards else math.floor)(size / ulp) * ulp
    if size > float(info.max):
        size = INF if outwards or mode == "rn" else float(info.max)
    return float(size) if exact > 0 else -float(size)


def assert_same_floats(actual, expected):
    """Signs of zeros matter; NaNs' do not."""
    assert [repr(float(x)) for x in actual] == [repr(float(x)) for x in expected]


def root(x):
    """Close enough to round as the square root does: exact if that is, else strictly between."""
    scaled = x * 4**1200
    floor = math.isqrt(int(scaled))
    return (floor + Fraction(floor * floor != scaled, 2)) / 2**1200


FLOAT_OPERATIONS = {
    "add": (operator.add, 2),
    "sub": (operator.sub, 2),
    "mul": (operator.mul, 2),
    "fma": (lambda a, b, c: a * b + c, 3),
    "div": (operator.truediv, 2),
    "rcp": (lambda a: 1 / a, 1),
    "sqrt": (lambda a: root(a) if isinstance(a, Fraction) else np.sqrt(a), 1),
}


@pytest.mark.parametrize(
    ("opcode", "mode", "name"),
    [
        *itertools.product(FLOAT_OPERATIONS, ["rn", "rz", "rm", "rp"], ["f32", "f64"]),
        *itertools.product(["add", "mul", "fma"], ["rn"], ["f16", "bf16"]),
    ],
)
@np.errstate(all="ignore")
def test_correct_rounding(opcode, mode, name):
    function, arity = FLOAT_OPERATIONS[opcode]
    operands = floats(name, arity)

    def reference(*row):
        try:
            if exact := function(*(Fraction(float(x)) for x in row)):
                return rounded(exact, name, mode)
        except (ValueError, OverflowError, ZeroDivisionError):
            pass
        # A zero, an infinity or a NaN, which depends only on the operands' signs and classes.
        row = [np.sign(x) if np.isfinite(x) and x else x for x in map(np.float64, row)]
        if mode == "rm" and opcode in ("add", "sub", "fma"):
            return -function(*(x if arity == 3 and i == 1 else -x for i, x in enumerate(row)))
        return function(*row)

    actual = evaluate(f"{opcode}.{mode}.{name}", name, *operands)
    assert_same_floats(actual, map(reference, *operands))


@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
@pytest.mark.parametrize("to", FLOATS)
@pytest.mark.parametrize("source", ["s16", "u32", "s64", "u64", "f32", "f64"])
@np.errstate(all="ignore")
def test_conversion_to_float(source, to, mode):
    (values,) = floats(source, 1) if source in FLOATS else integers(source, 1)
    expected = [
        rounded(Fraction(x), to, mode) if x and math.isfinite(x) else x for x in values.tolist()
    ]
    assert_same_floats(evaluate(f"cvt.{mode}.{to}.{source}", to, values), expected)


@pytest.mark.parametrize("to", ["s8", "u16", "s32", "u32", "s64", "u64"])
@pytest.mark.parametrize("source", FLOATS)
@np.errstate(all="ignore")
def test_conversion_to_integer(source, to):
    (values,), info = floats(source, 1), np.iinfo(dtype_of(to))
    values = np.append(values[np.isfinite(values)], np.arange(-3, 3, 0.5).astype(values.dtype))
    for mode, function in {"rni": round, "rzi": int, "rmi": math.floor, "rpi": math.ceil}.items():
        expected = [min(max(function(float(x)), info.min), info.max) for x in values]
        assert evaluate(f"cvt.{mode}.{to}.{source}", to, values).tolist() == expected


@pytest.mark.parametrize("name", FLOATS)
def test_float_comparisons(name):
    a, b = (x.ravel() for x in np.meshgrid(*[np.array([-1, -0.0, 0, 2, NAN], dtype_of(name))] * 2))
    for test, suffix in itertools.product(["eq", "ne", "lt", "le", "gt", "ge"], ["", "u"]):
        expected = [
            bool(suffix) if math.isnan(x + y) else getattr(operator, test)(x, y)
            for x, y in zip(map(float, a), map(float, b), strict=True)
        ]
        statement = f"setp.{test}{suffix}.{name} p, a, b; selp.u32 d, 1, 0, p"
        assert evaluate(statement, "u32", a, b).tolist() == expected


# The statement, then the result and the operands, each with its type.
WORKED_CASES = """
mul.wide.s16                  | s32 -65534 | s16 -2 | s16 32767
mad.wide.u32                  | u64 0x1FFFFFFFF | u32 0xFFFFFFFF | u32 2 | u64 1
mul24.lo.s32                  | s32 -3 | u32 0x12FFFFFF | s32 3
mul24.hi.u32                  | u32 0x40000000 | u32 0x800000 | u32 0x800000
add.sat.s32                   | s32 0x7FFFFFFF | s32 0x7FFFFFFF | s32 1
add.s16x2                     | u32 0x00030000 | u32 0x0001FFFF | u32 0x00020001
max.s16x2                     | u32 0x00020001 | u32 0x0001FFFF | u32 0x00020001
abs.s32                       | s32 5 | s32 -5
neg.s64                       | s64 -5 | s64 5
dp4a.s32.u32                  | s32 -143 | u32 0x000001FF | u32 0x000002FF | s32 110
dp2a.hi.u32.s32               | s32 1 | u32 0x00020003 | u32 0x02FF0000 | s32 0
add.cc.u32 d, a, 1; addc.cc.u32 d, a, 0; addc.u32 d, 5, 0    | u32 6 | u32 0xFFFFFFFF
sub.cc.u32 d, a, 1; subc.cc.u32 d, a, 0; subc.u32 d, 5, 0    | u32 4 | u32 0
mad.lo.cc.u32 d, a, a, a; madc.hi.u32 d, a, a, 0             | u32 0xFFFFFFFF | u32 0xFFFFFFFF
prmt.b32 d, a, b, 0x5140      | u32 0x55114400 | u32 0x33221100 | u32 0x77665544
prmt.b32 d, a, b, 0x0F8B      | u32 0x010000FF | u32 0x83221101 | u32 0x77665544
prmt.b32.f4e d, a, b, 1       | u32 0x44332211 | u32 0x33221100 | u32 0x77665544
lop3.b32 d, a, b, c, 0xE8     | u32 0xE8 | u32 0xF0 | u32 0xCC | u32 0xAA
lop3.b32 d, a, b, c, 0x1A     | u32 0x1A | u32 0xF0 | u32 0xCC | u32 0xAA
shf.l.wrap.b32 d, a, b, 36    | u32 0x23456789 | u32 0x9ABCDEF0 | u32 0x12345678
shf.r.clamp.b32 d, a, b, 36   | u32 0x12345678 | u32 0x9ABCDEF0 | u32 0x12345678
shf.r.wrap.b32 d, a, b, 8     | u32 0x789ABCDE | u32 0x9ABCDEF0 | u32 0x12345678
bmsk.clamp.b32                | u32 0x70 | u32 4 | u32 3
szext.wrap.s32                | s32 -2 | u32 0x1E | u32 4
bfind.shiftamt.u32            | u32 27 | u32 0x11
cnot.b32                      | u32 1 | u32 0
mov.b64 d, {a, b}             | u64 0x200000001 | u32 1 | u32 2
mov.b64 {_, _, d, _}, a       | u16 3 | u64 0x0004000300020001
mov.b32 d, 010                | u32 8 | u32 0
mov.f32 d, -1.5e1             | f32 -15 | u32 0
mov.f64 d, 0d4008000000000000 | f64 3 | u32 0
setp.lt.s32 p|q, a, b; selp.u32 d, 1, 2, q                   | u32 2 | s32 -1 | s32 0
setp.lo.u32 q, a, b; setp.ne.and.b32 p, a, b, !q; selp.u32 d, 1, 2, p | u32 1 | s32 -1 | s32 0
setp.gt.f16x2 p|q, a, b; selp.u32 d, 1, 2, q                 | u32 1 | u32 0x3C000000 | u32 0
set.lt.u32.s32                | u32 0xFFFFFFFF | s32 -1 | s32 0
set.lt.f32.f64                | f32 1 | f64 -1 | f64 0
set.gt.u32.f16x2              | u32 0xFFFF0000 | u32 0x3C000000 | u32 0
slct.u32.f32                  | u32 1 | u32 1 | u32 2 | f32 -0.0
testp.subnormal.f32 p, a; selp.u32 d, 1, 0, p                | u32 1 | f32 1e-40
testp.finite.f64 p, a; selp.u32 d, 1, 0, p                   | u32 0 | f64 inf
cvt.s32.s8                    | s32 -1 | u16 0x1FF
cvt.u64.s32                   | u64 0xFFFFFFFFFFFFFFFE | s32 -2
cvt.s8.u32                    | s16 -128 | u32 0x180
cvt.sat.u8.s32                | u8 0 | s32 -7
cvt.sat.s32.u64               | s32 0x7FFFFFFF | u64 0xFFFFFFFFFFFFFFFF
cvt.pack.sat.u8.s32.b32       | u32 0x1234FF00 | s32 300 | s32 -1 | u32 0x1234
cvt.rzi.s32.f32               | s32 0 | f32 nan
cvt.rzi.s32.f32               | s32 0x7FFFFFFF | f32 inf
cvt.rzi.s64.f32               | u64 0x8000000000000000 | f32 nan
cvt.rni.f32.f32               | f32 -0.0 | f32 -0.5
cvt.rmi.f16.f16               | f16 -3 | f16 -2.5
cvt.sat.f32.f32               | f32 0 | f32 nan
cvt.f32.bf16                  | f32 1.5 | bf16 1.5
cvt.ftz.f64.f32               | f64 -0.0 | f32 -1e-40
cvt.rn.bf16.f64               | bf16 1.0078125 | f64 1.003906250001
cvt.rn.f16x2.f32              | u32 0x3C00C000 | f32 1 | f32 -2
cvt.rn.relu.bf16x2.f32        | u32 0x3F800000 | f32 1 | f32 -2
cvt.rn.satfinite.e4m3x2.f32   | u16 0x7EB8 | f32 1e9 | f32 -1
cvt.rn.f16x2.e4m3x2           | u32 0x5F00BC00 | u16 0x7EB8
cvt.rna.tf32.f32              | u32 0x3F802000 | u32 0x3F801000
add.ftz.f32                   | f32 0 | f32 1e-38 | f32 1e-38
mul.ftz.f32                   | f32 -0.0 | f32 -1e-20 | f32 1e-20
add.sat.f32                   | f32 1 | f32 0.75 | f32 0.5
fma.rn.f32                    | u32 0x3F801001 | u32 0x3F800800 | u32 0x3F800800 | f32 1e-30
fma.rn.f16x2                  | u32 0x4500C000 | u32 0x40003C00 | u32 0x4000BC00 | u32 0x3C00BC00
neg.bf16x2                    | u32 0x80003F80 | u32 0x0000BF80
min.f32                       | f32 2 | f32 nan | f32 2
min.NaN.f32                   | f32 nan | f32 2 | f32 nan
min.f64                       | f64 -0.0 | f64 0 | f64 -0.0
max.bf16                      | bf16 0 | bf16 -0.0 | bf16 0
copysign.f32                  | f32 -2 | f32 -0.0 | f32 2
div.full.f32                  | f32 0.5 | f32 1e38 | f32 2e38
div.approx.f32                | f32 0 | f32 1e38 | f32 2e38
ex2.approx.f16                | f16 8 | f16 3
lg2.approx.ftz.f32            | f32 -inf | f32 1e-40
rsqrt.approx.f64              | f64 0.25 | f64 16
atom.inc.u32 d, [at], 5; ld.u32 d, [at]                      | u32 0 | u32 5
atom.dec.u32 d, [at], 5; ld.u32 d, [at]                      | u32 5 | u32 0
red.global.min.s64 [at], -3; ld.s64 d, [at]                  | s64 -3 | s64 2
red.global.add.noftz.f16x2 [at], a; ld.b32 d, [at]           | u32 0x4000C400 | u32 0x3C00C000
ld.global.s8 d, [at+1]        | s64 -2 | u16 0xFE00
isspacep.global p, at; selp.u32 d, 1, 0, p                   | u32 1 | u32 0
"""


@pytest.mark.parametrize(
    "case", WORKED_CASES.strip().splitlines(), ids=lambda case: case.split()[0]
)
def test_worked_case(case):
    statement, *fields = re.split(r" +\| ", case)
    expected, *operands = (
        np.array([float(value) if name in FLOATS else int(value, 0)], dtype_of(name))
        for name, value in map(str.split, fields)
    )
    actual = evaluate(statement, fields[0].split()[0], *operands)
    assert repr(actual.tolist()) == repr(expected.tolist())


def test_permute_with_a_selector_for_each_lane():
    a, b, selector = np.random.default_rng(0).integers(0, 2**32, (3, 100), "u4")
    pool = np.stack([a, b], axis=1).view("i1")
    nibbles = selector[:, None] >> np.arange(0, 16, 4)
    picked = np.take_along_axis(pool, nibbles & 7, axis=1)
    expected = np.where(nibbles & 8, picked >> 7, picked).view("u4")[:, 0]
    np.testing.assert_array_equal(evaluate("prmt.b32", "u32", a, b, selector), expected)


@pytest.mark.parametrize(
    ("statement", "result", "operands", "expected"),
    [
        ("sub.f32", "f32", [INF, INF], 0x7FFFFFFF),
        ("mul.f16", "f16", [-NAN, 1], 0x7FFF),
        ("cvt.rn.bf16.f32", "bf16", [-NAN], 0x7FFF),
        ("add.f64", "f64", [-NAN, 1], 0xFFF8 << 48),
    ],
)
def test_the_bits_of_a_nan_are_a_gpus(statement, result, operands, expected):
    """Code that rounds by adding to the bits must survive the carry out of a full payload."""
    source = dtype_of(statement.rpartition(".")[2])
    out = evaluate(statement, result, *(np.array([x], source) for x in operands))
    assert out.view(f"u{out.itemsize}")[0] == expected
