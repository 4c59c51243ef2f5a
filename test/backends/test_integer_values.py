"""Every integer op on edge values, against Python's unbounded integers."""

import operator
from itertools import product

import numpy as np
import pytest

from ongrain.dialects.support.elements import DTYPES

WIDTHS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "index": 64}


def signed(number, width):
    half = 1 << (width - 1)
    return (number + half) % (2 * half) - half


def edges(width):
    top = 1 << (width - 1)
    numbers = [0, 1, 2, 3, 7, 10, width - 1, width, width + 1, 0x5A3C_96E1_7B2D_4C8F, top - 1, top]
    return sorted({signed(sign * number, width) for number in numbers for sign in (1, -1)})


def toward_zero(x, y):
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def references(width):
    """By op, a function of the operands as signed numbers."""

    def unsigned(function):
        return lambda *operands: function(*(x % (1 << width) for x in operands))

    def quotient(function):
        return lambda x, y: function(x, y) if y else -1

    def power(x, n):
        return pow(x, n % (1 << width), 1 << width) if n >= 0 or abs(x) == 1 else 0

    binary = {
        "arith.addi": operator.add,
        "arith.subi": operator.sub,
        "arith.muli": operator.mul,
        "arith.andi": operator.and_,
        "arith.ori": operator.or_,
        "arith.xori": operator.xor,
        "arith.maxsi": max,
        "arith.minsi": min,
        "arith.maxui": unsigned(max),
        "arith.minui": unsigned(min),
        "arith.divsi": quotient(toward_zero),
        "arith.divui": unsigned(quotient(operator.floordiv)),
        "arith.floordivsi": quotient(operator.floordiv),
        "arith.ceildivsi": quotient(lambda x, y: -(-x // y)),
        "arith.ceildivui": unsigned(quotient(lambda x, y: -(-x // y))),
        "arith.remsi": lambda x, y: x - y * toward_zero(x, y) if y else x,
        "arith.remui": unsigned(lambda x, y: x % y if y else x),
        "arith.shli": unsigned(lambda x, y: x << min(y, width)),
        "arith.shrui": unsigned(lambda x, y: x >> min(y, width)),
        "arith.shrsi": lambda x, y: x >> min(y % (1 << width), width),
        "math.ipowi": power,
    }
    unary = {
        "math.absi": abs,
        "math.ctpop": unsigned(int.bit_count),
        "math.ctlz": unsigned(lambda x: width - x.bit_length()),
        "math.cttz": lambda x: (x & -x).bit_length() - 1 if x else width,
    }
    return binary, unary


def operands(type_):
    xs, ys = zip(*product(edges(WIDTHS[type_]), repeat=2), strict=True)
    return xs, ys, {"x": (type_, np.array(xs)), "y": (type_, np.array(ys))}


def check(machine, inputs, cases):
    """A case is the text of an op, its result's type, and the numbers that it should give."""
    body = "\n".join(f"%r{n} = {text}" for n, (text, _, _) in enumerate(cases))
    results = machine.run(body, inputs, {f"r{n}": case[1] for n, case in enumerate(cases)})
    for (text, type_, expected), actual in zip(cases, results.values(), strict=True):
        assert_same(actual, expected, type_, text)


def assert_same(actual, expected, type_, message):
    wrapped = np.array([signed(number, WIDTHS[type_]) for number in expected])
    np.testing.assert_array_equal(actual, wrapped.astype(DTYPES[type_]), message)


@pytest.mark.parametrize("type_", WIDTHS)
def test_arithmetic(machine, type_):
    xs, ys, inputs = operands(type_)
    binary, unary = references(WIDTHS[type_])
    cases = [(f"{op} %x, %y : {type_}", type_, map(f, xs, ys)) for op, f in binary.items()]
    cases += [(f"{op} %x : {type_}", type_, map(f, xs)) for op, f in unary.items()]
    check(machine, inputs, cases)


@pytest.mark.parametrize("type_", ["i8", "i64"])
def test_constant_operands_mean_the_same(machine, type_):
    width = WIDTHS[type_]
    xs, constants = edges(width), [0, 1, -1, 5, -3, width]
    binary, _ = references(width)
    ops = [op for op in binary if any(part in op for part in ("div", "rem", ".sh", "pow"))]
    cases = [(f"arith.constant {y} : {type_}", type_, [y] * len(xs)) for y in constants]
    for op, (n, y) in product(ops, enumerate(constants)):
        cases.append((f"{op} %x, %r{n} : {type_}", type_, [binary[op](x, y) for x in xs]))
    check(machine, {"x": (type_, np.array(xs))}, cases)


@pytest.mark.parametrize("type_", ["i1", "i8", "i32", "i64"])
def test_comparisons_and_casts(machine, type_):
    xs, ys, inputs = operands(type_)
    width = WIDTHS[type_]
    us, vs = ([number % (1 << width) for number in numbers] for numbers in (xs, ys))
    cases = [
        (f"arith.cmpi {prefix}{name}, %x, %y : {type_}", "i1", map(getattr(operator, name), *pair))
        for prefix, pair in (("", (xs, ys)), ("s", (xs, ys)), ("u", (us, vs)))
        for name in (("lt", "le", "gt", "ge") if prefix else ("eq", "ne"))
    ]
    for other, other_width in WIDTHS.items():
        if other == "index":
            casts = {"index_cast": xs, "index_castui": us}
        else:
            casts = {"extsi": xs, "extui": us} if other_width > width else {"trunci": xs}
        if other != type_:
            cases += [(f"arith.{op} %x : {type_} to {other}", other, v) for op, v in casts.items()]
    check(machine, inputs, cases)


@pytest.mark.parametrize("type_", WIDTHS)
def test_extended_results(machine, type_):
    xs, ys, inputs = operands(type_)
    width = WIDTHS[type_]
    pairs = [(x % (1 << width), y % (1 << width)) for x, y in zip(xs, ys, strict=True)]
    body = f"""
      %sum, %carry = arith.addui_extended %x, %y : {type_}, i1
      %difference, %borrow = arith.subui_extended %x, %y : {type_}, i1
      %low, %high = arith.mulsi_extended %x, %y : {type_}
      %ulow, %uhigh = arith.mului_extended %x, %y : {type_}"""
    expected = {
        "sum": (type_, [u + v for u, v in pairs]),
        "carry": ("i1", [(u + v) >> width for u, v in pairs]),
        "difference": (type_, [u - v for u, v in pairs]),
        "borrow": ("i1", [u < v for u, v in pairs]),
        "low": (type_, [u * v for u, v in pairs]),
        "high": (type_, [x * y >> width for x, y in zip(xs, ys, strict=True)]),
        "uhigh": (type_, [u * v >> width for u, v in pairs]),
    }
    results = machine.run(body, inputs, {name: case[0] for name, case in expected.items()})
    for name, (result_type, numbers) in expected.items():
        assert_same(results[name], numbers, result_type, name)
