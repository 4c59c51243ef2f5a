"""Symbolic sizes, against Python's integers at every point of a small box."""

import itertools
import operator
import pickle
import random

import numpy as np
import pytest

from ongrain.dialects.algebra.index_map import IndexMap
from ongrain.dialects.algebra.size import (
    Undecided,
    common_divisor,
    evaluate,
    hint,
    is_at_least,
    largest,
    limits,
    smallest,
)
from ongrain.dialects.algebra.symbols import Contradiction, Symbols

RANGES = {"a": (0, 9), "b": (1, 7), "c": (3, 5)}
POINTS = [
    dict(zip(RANGES, point, strict=True))
    for point in itertools.product(*(range(low, high + 1) for low, high in RANGES.values()))
]
COLUMNS = {name: np.array([point[name] for point in POINTS]) for name in RANGES}
OPERATIONS = [
    *[(operator.add,) * 2, (operator.sub,) * 2, (operator.mul,) * 2] * 2,
    (smallest, np.minimum),
    (largest, np.maximum),
    (operator.floordiv,) * 2,
    (operator.mod,) * 2,
]


def declared():
    symbols = Symbols()
    for name, (low, high) in RANGES.items():
        symbols.declare(name, low, high, hint=4)
    return symbols


def expression(generator, symbols, depth):
    """A size, and its value at each point."""
    if not depth:
        leaf = generator.choice([*RANGES, *RANGES, 1, 2, 3, 4, 6])
        return (
            (symbols.values[leaf], COLUMNS[leaf])
            if leaf in RANGES
            else (leaf, COLUMNS["a"] * 0 + leaf)
        )
    ours, numpys = generator.choice(OPERATIONS)
    (left, lefts), (right, rights) = (
        expression(generator, symbols, generator.randrange(depth)) for _ in "lr"
    )
    if ours in (operator.floordiv, operator.mod) and rights.min() < 1:
        return left, lefts
    return ours(left, right), numpys(lefts, rights)


@pytest.mark.parametrize("seed", range(4))
def test_values_bounds_and_proofs_hold_at_every_point(seed):
    generator, symbols, proofs = random.Random(seed), declared(), 0
    for _ in range(150):
        (size, values), (other, others) = (expression(generator, symbols, 3) for _ in "lr")
        assert [evaluate(size, point) for point in POINTS[::7]] == list(values[::7])
        assert limits(size)[0] <= values.min() and values.max() <= limits(size)[1]
        assert symbols.parse(str(size)) == size
        for limit, bounds in (other, others), *((n, n) for n in (values.min(), values.min() + 1)):
            if is_at_least(size, limit):
                assert (values >= bounds).all(), (size, limit)
                proofs += 1
        unit = common_divisor(size, other)
        for point, value in list(zip(POINTS, values, strict=True))[::11]:
            assert value % (evaluate(unit, point) or 1) == 0
    assert proofs > 100


def test_the_proofs_that_windows_and_caches_need():
    symbols = Symbols()
    past, new, height = symbols.declare("past"), symbols.declare("new", 1), symbols.declare("h")
    assert past + new > past
    assert 64 * past // 8 == 8 * past
    assert (past + new) * height // (past + new) == height
    assert is_at_least(height - 1, 2 * ((height + 1) // 2 - 1))
    assert ((height + 1) // 2 + 1) // 2 == (height + 3) // 4
    assert pickle.loads(pickle.dumps(past * new + 1)) == past * new + 1


@pytest.mark.parametrize("question", [int, bool, range, lambda n: n < 8, lambda n: n / 2])
def test_what_depends_on_the_size_is_never_guessed(question):
    with pytest.raises(Undecided, match="size length"):
        question(Symbols().declare("length"))


def test_requirements_narrow_and_replace_symbols():
    symbols = Symbols()
    past, new, total = (symbols.declare(name, hint=600) for name in ("past", "new", "total"))
    assert symbols.require_equal(total, past + new, "") == past + new
    symbols.require_at_least(512, new, "")
    assert limits(symbols.current(new)) == (0, 512) and hint(symbols.current(new)) == 512
    assert 4 * symbols.require_multiple(past + 1, 4, "") == symbols.current(past + 1)
    symbols.require_at_least(2048, total, "the table's end")
    assert [constraint.reason for constraint in symbols.constraints] == ["the table's end"]
    with pytest.raises(Contradiction, match="too many"):
        symbols.require_at_least(new, 513, "too many")


def test_a_clamp_that_must_change_nothing_becomes_a_bound():
    symbols = Symbols()
    past, new = symbols.declare("past"), symbols.declare("new", min=1)
    rows = smallest(past + new, 40) - smallest(past, 40)
    symbols.require_equal(rows, new, "")
    assert [constraint.size for constraint in symbols.constraints] == [40 - past - new]
    assert symbols.current(rows) == symbols.parse(str(rows)) == new
    symbols.require_equal(smallest(new, 9), new, "")
    assert limits(symbols.current(new)) == (1, 9)


def at(index, sizes, point):
    """Without the algebra's own arithmetic."""
    total = evaluate(index.constant, sizes)
    for atom, scale in index.terms:
        if hasattr(atom, "position"):
            part = point[atom.position]
        else:
            digits = np.divmod(at(atom.operand, sizes, point), evaluate(atom.divisor, sizes))
            part = digits[type(atom).__name__ == "Remainder"]
        total = total + evaluate(scale, sizes) * part
    return total


@pytest.mark.parametrize("seed", range(60))
def test_chains_of_views_read_what_numpy_does(seed):
    generator, (a, b, c) = random.Random(seed), declared().values.values()
    factors = generator.sample([a, b, c, a + b, 2, 3, 4], 4)

    def grouped():
        generator.shuffle(factors)
        cut, other = sorted(generator.sample(range(1, 4), 2))
        groups = factors[:cut], factors[cut:other], factors[other:]
        return tuple(np.prod(np.array(group, object)) for group in groups)

    source, steps = grouped(), [(grouped(), generator.sample(range(3), 3)) for _ in range(2)]
    whole = IndexMap.identity(source)
    for shape, order in steps:
        whole = IndexMap.reshape(whole.shape, shape).then(whole)
        whole = IndexMap.transpose(shape, order).then(whole)
    for sizes in generator.sample([point for point in POINTS if point["a"]], 4):
        extents = [evaluate(extent, sizes) for extent in source]
        expected = data = np.arange(np.prod(extents)).reshape(extents)
        for shape, order in steps:
            expected = expected.reshape([evaluate(n, sizes) for n in shape]).transpose(order)
        places = [at(index, sizes, np.indices(expected.shape)) for index in whole.results]
        np.testing.assert_array_equal(data[*places], expected)
        for index, values in zip(whole.results, places, strict=True):
            low, high = (evaluate(end, sizes) for end in index.bounds)
            assert low <= np.min(values) and np.max(values) <= high
