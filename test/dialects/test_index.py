"""Index expressions against plain integer arithmetic, at every point of a small box."""

import operator

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ongrain.dialects.algebra.index import Dim, Index

many = settings(max_examples=300, deadline=None, derandomize=True)

boxes = st.lists(st.integers(1, 13), min_size=3, max_size=3)
divisors = st.sampled_from([1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 24])
scales = st.one_of(divisors, st.integers(-12, 12))


def rejoin(x, radix):
    return x % radix + x // radix * radix


def swap_digits(x, radix):
    return x % radix * 5 + x // radix


# A tree is a variable's number, or a function with its operands: subtrees, then a constant.
trees = st.recursive(
    st.integers(0, 2),
    lambda inner: st.one_of(
        st.tuples(
            st.sampled_from([operator.add, operator.sub]), st.tuples(inner, inner), st.just(())
        ),
        st.tuples(
            st.sampled_from([operator.add, operator.mul]), st.tuples(inner), st.tuples(scales)
        ),
        st.tuples(
            st.sampled_from([operator.floordiv, operator.mod, rejoin, swap_digits]),
            st.tuples(inner),
            st.tuples(divisors),
        ),
    ),
    max_leaves=6,
)


def run(tree, variables):
    if isinstance(tree, int):
        return variables[tree]
    function, subtrees, constants = tree
    return function(*(run(subtree, variables) for subtree in subtrees), *constants)


def dims(box):
    return [Dim(position, extent) for position, extent in enumerate(box)]


def build(tree, box):
    return run(tree, [Index.of(dim) for dim in dims(box)])


def values(index, box):
    return np.broadcast_to(index.evaluate(dict(zip(dims(box), np.indices(box), strict=True))), box)


@many
@given(trees, boxes)
def test_values_bounds_and_alignment(tree, box):
    index, expected = build(tree, box), run(tree, np.indices(box))
    np.testing.assert_array_equal(values(index, box), expected)
    assert index.bounds[0] <= expected.min() and expected.max() <= index.bounds[1]
    assert not (expected % index.alignment if index.alignment else expected).any()
    if not any(index.divisions()):
        assert index.bounds == (expected.min(), expected.max())


@many
@given(trees, boxes)
def test_the_value_varies_only_along_its_dims(tree, box):
    index, expected = build(tree, box), run(tree, np.indices(box))
    for dim in set(dims(box)) - index.dims:
        assert not np.diff(expected, axis=dim.position).any()


@many
@given(trees, boxes, st.tuples(trees, trees, trees), boxes)
def test_substitution(outer, outer_box, inner, box):
    # What is substituted must keep to the variable's range.
    wrapped = [
        (operator.mod, (tree,), (extent,)) for tree, extent in zip(inner, outer_box, strict=True)
    ]
    replacements = dict(zip(dims(outer_box), [build(tree, box) for tree in wrapped], strict=True))
    expected = run(outer, [run(tree, np.indices(box)) for tree in wrapped])
    found = build(outer, outer_box).substitute(replacements)
    np.testing.assert_array_equal(values(found, box), expected)


@many
@given(trees, trees, boxes)
def test_sums_commute_and_cancel(first, second, box):
    a, b = build(first, box), build(second, box)
    assert a + b == b + a and hash(a + b) == hash(b + a)
    assert a - a == Index.of(0)


@many
@given(st.lists(scales, min_size=4, max_size=4), boxes, divisors)
def test_digits_of_a_linear_index_join_again(numbers, box, radix):
    *coefficients, constant = numbers
    index = Index.sum(zip(map(Index.of, dims(box)), coefficients, strict=True), constant)
    assert rejoin(index, radix) == index
    for dim, coefficient in zip(dims(box), coefficients, strict=True):
        assert index.slope(dim) == (coefficient if dim.extent > 1 else 0)


def test_worked_examples():
    i, j = map(Index.of, dims([5, 12]))
    assert (i * 12 + j) // 4 == i * 3 + j // 4
    assert (i * 12 + j) % 12 == j
    assert (j * 4 + 1) % 12 == j % 3 * 4 + 1
    assert j // 2 // 3 == j // 6
    assert j % 6 % 3 == j % 3


def test_slope_is_the_step_between_wraps():
    _, dim = dims([5, 12])
    j = Index.of(dim)
    assert (j % 4 * 7 + j // 4).slope(dim) == 7
    assert ((11 - j) % 5).slope(dim) == -1
    assert (j * 7 // 3).slope(dim) == 2
