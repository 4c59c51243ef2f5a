"""The algebra, against tables of every input's image."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ongrain.dialects.algebra.linear_layout import LinearLayout, ceil_log2, independent

vectors = st.lists(st.integers(0, 31), max_size=6)
maps = vectors.map(tuple).map(LinearLayout)


def table(images):
    """By multiplying matrices."""
    inputs = np.arange(1 << len(images))[:, None] >> np.arange(len(images)) & 1
    matrix = np.array(images, dtype=int)[:, None] >> np.arange(16) & 1
    return ((inputs @ matrix % 2) @ (1 << np.arange(16))).tolist()


def outputs(layout):
    return [layout(value) for value in range(layout.size)]


@given(maps)
def test_application_is_a_matrix_product(a):
    assert outputs(a) == table(a.images)
    assert a.reach == np.bitwise_or.reduce(table(a.images))
    assert a.is_bijective == (sorted(table(a.images)) == list(range(a.size)))


@given(maps, maps)
def test_a_sum_xors_its_parts(a, b):
    assert outputs(a + b) == [low ^ high for high in outputs(b) for low in outputs(a)]


@given(maps, maps)
def test_a_product_counts_whole_tiles(a, b):
    tile = 1 << max(outputs(a)).bit_length()
    assert outputs(a * b) == [low + tile * high for high in outputs(b) for low in outputs(a)]


@given(maps, maps, maps)
def test_products_and_compositions_are_associative(a, b, c):
    assert (a * b) * c == a * (b * c)
    assert a.then(b).then(c) == a.then(b.then(c))


@given(maps, maps)
def test_composition(a, b):
    assert outputs(a.then(b)) == [outputs(b)[value % b.size] for value in outputs(a)]


@given(maps, maps)
def test_division_undoes_a_product(a, b):
    assert (a * b) / a == b


@given(maps, st.integers(0, 3))
def test_the_identity_divides_exactly_the_maps_of_aligned_runs(a, bits):
    width, values = 1 << bits, outputs(a)
    runs = [values[at : at + width] for at in range(0, a.size, width)]
    aligned = all(run[0] % width == 0 and run == [*range(run[0], run[0] + width)] for run in runs)
    quotient = a / LinearLayout.identity(bits)
    if aligned:
        assert outputs(quotient) == [run[0] // width for run in runs]
    else:
        assert quotient is None


@given(maps)
def test_the_inverse_picks_the_lowest_replica_or_refuses(a):
    values = outputs(a)
    if set(values) == set(range(max(values) + 1)):
        assert outputs(a.inverse()) == [values.index(value) for value in range(max(values) + 1)]
    else:
        with pytest.raises(ValueError, match="misses"):
            a.inverse()


@given(vectors, vectors)
def test_independent_vectors_each_double_the_span(candidates, given_ones):
    kept = independent(candidates, of=given_ones)
    whole = set(table(given_ones + candidates))
    assert set(kept) <= set(candidates)
    assert set(table(given_ones + kept)) == whole
    assert len(set(table(given_ones))) << len(kept) == len(whole)


def test_constructors():
    assert outputs(LinearLayout((0,)) * LinearLayout.identity(2)) == [0, 0, 1, 1, 2, 2, 3, 3]
    assert [ceil_log2(n) for n in (1, 2, 3, 4, 5, 49, 64)] == [0, 1, 2, 2, 3, 6, 6]
