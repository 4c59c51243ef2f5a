"""Dim, and how the option dynamic_shapes is read."""

import numpy as np
import pytest

from ongrain import CompileError, Dim
from ongrain.compiler.frontends.model import Argument, Signature
from ongrain.compiler.options import read_dims
from ongrain.compiler.options.dynamic_shapes import described
from ongrain.compiler.storage.keys import key_of
from ongrain.dialects.algebra.size import hint, limits
from ongrain.dialects.algebra.symbols import Symbols

F32 = np.dtype("f4")
SIGNATURE = Signature([Argument("x", (None, None, 3), F32), Argument("past.0", (None,), F32)], [])
SHAPES = {0: (5, 17, 3), 1: (22,)}
N, K = Dim("n"), Dim("k", max=99)


def bounds(dim):
    return dim.name, dim.min, dim.max, dim.hint


def test_dims_are_equal_by_name_and_by_expression():
    assert Dim("n", min=3, hint=7) == N != K
    assert 2 * (N + K) - N == Dim("2*k + n") == K + K + N
    assert N - N == 0
    assert repr((N, 8 * K + 1)) == '(Dim("n"), Dim("8*k + 1"))'


def test_examples_give_the_hints_of_the_roots():
    dims = read_dims(SIGNATURE, SHAPES, {"x": [N, 8 * K + 1, None], 1: {-1: N + Dim("new")}})
    symbols = Symbols()
    sizes = [dim.declare(symbols) for axes in dims.values() for dim in axes.values()]
    assert list(map(hint, sizes)) == [5, 17, 22]
    assert limits(sizes[1]) == (1, 793)


def test_each_use_of_a_name_adds_to_what_is_known():
    dims = read_dims(SIGNATURE, {}, [{0: Dim("n", min=2, hint=9)}, [Dim("n", max=30)]])
    assert bounds(dims[0][0]) == bounds(dims[1][0]) == ("n", 2, 30, 9)


def test_torchs_dims():
    theirs = pytest.importorskip("torch").export.Dim
    x = [theirs("n", min=2, max=8), 8 * theirs("k") + 1, theirs.AUTO]
    dims = read_dims(SIGNATURE, SHAPES, (x, {0: theirs.DYNAMIC(min=4)}))
    assert dims[0] == {0: N, 1: 8 * K + 1}
    assert bounds(dims[0][0]) == ("n", 2, 8, 5)
    assert bounds(dims[1][0]) == ("past_0_0", 4, None, 22)
    kinds = [theirs.AUTO, theirs.DYNAMIC, theirs.STATIC, theirs("n"), theirs("n", max=5), *x[:2]]
    assert len({key_of(described([[each]])) for each in kinds} - {None}) == len(kinds)


def test_ranges_and_hints_are_in_the_key():
    kinds = [N, Dim("n", min=1), Dim("n", max=9), Dim("n", hint=9), K + 1, Dim("k") + 1]
    assert len({key_of(described({"x": {0: each}})) for each in kinds} - {None}) == len(kinds)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (N, "dynamic_shapes cannot be"),
        ({"y": {0: N}}, "names 'y', which is no argument"),
        ({"x": N}, "for argument 'x', whose rank is 3"),
        ({"x": [N]}, "for argument 'x', whose rank is 3"),
        ({"x": {3: N}}, "names axis 3 of argument 'x'"),
        ({"x": {0: N, -3: K}}, "one axis of argument 'x' twice"),
        ({"x": {2: N}}, "axis 2 of argument 'x', which the source fixes at 3"),
        ({"x": [4, N, 3]}, "has 4 for axis 0 of argument 'x', but it is 5"),
        ({"x": {0: 1.5}}, "has 1.5 for axis 0"),
        ({"x": {0: N, 1: N}}, "axis 1 of argument 'x' is 17 in its example"),
        ({"x": {0: 2 * N}}, "is 5 in its example, which 2\\*n cannot be"),
        ({"x": {0: Dim("n", max=4)}}, "is 5 in its example"),
    ],
)
def test_wrong_option(given, message):
    with pytest.raises(CompileError, match=message):
        read_dims(SIGNATURE, SHAPES, given)


def test_a_number_fixes_nothing_by_itself():
    assert read_dims(SIGNATURE, SHAPES, {"x": [5, N, 3]}) == {0: {1: N}}
    with pytest.raises(CompileError, match="but nothing else fixes it"):
        read_dims(SIGNATURE, {}, {"x": [5, N, 3]})


@pytest.mark.parametrize(
    "arguments",
    [("",), ("3",), ("a b",), ("in",), (7,), ("n", -1), ("n", 3, 2), ("n", 0, 4, 5), ("n", 1.0)],
)
def test_wrong_dim(arguments):
    with pytest.raises(CompileError):
        Dim(*arguments)
