"""Memory layouts against NumPy's strides, and against listing every address."""

from itertools import product
from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ongrain.dialects.algebra.index_map import IndexMap
from ongrain.dialects.algebra.memory_layout import Factor, MemoryLayout
from ongrain.dialects.context import mlir_context
from ongrain.dialects.layout import layout_attribute, layout_from
from ongrain.dialects.support.mlir import ir

many = settings(max_examples=150, deadline=None, derandomize=True)

shapes = st.lists(st.integers(1, 6), max_size=4)
factors = st.builds(Factor, st.integers(1, 4), st.integers(0, 40))
dimensions = st.lists(factors, min_size=1, max_size=3).map(tuple)
layouts = st.builds(MemoryLayout, st.lists(dimensions, max_size=2).map(tuple), st.integers(0, 9))


@pytest.fixture(scope="module")
def context():
    with mlir_context():
        yield


def addresses(layout, shape):
    point = IndexMap.identity(shape)
    grid = dict(zip(point.dims, np.indices(shape), strict=True))
    return np.broadcast_to(layout.address(point.results).evaluate(grid), shape)


def listed(layout):
    choices = [
        [n * stride for n in range(extent)] for fs in layout.dimensions for extent, stride in fs
    ]
    return [layout.offset + sum(choice) for choice in product(*choices)]


@many
@given(layouts)
def test_addresses_span_and_injectivity(layout):
    expected = listed(layout)
    assert addresses(layout, layout.padded_shape).ravel().tolist() == expected
    assert layout.span == max(expected) + 1
    if layout.is_injective:
        assert len(set(expected)) == len(expected)


@many
@given(shapes, st.data())
def test_dense_layouts_and_their_windows(shape, data):
    order = data.draw(st.permutations(range(len(shape))))
    stored = np.arange(prod(shape)).reshape([shape[axis] for axis in reversed(order)])
    expected = stored.transpose([order[::-1].index(axis) for axis in range(len(shape))])
    layout = MemoryLayout.dense(shape, order)
    np.testing.assert_array_equal(addresses(layout, shape), expected)
    assert layout.is_injective and layout.is_strided and layout.span == prod(shape)

    starts = [data.draw(st.integers(0, extent - 1)) for extent in shape]
    part = expected[(*(slice(start, None) for start in starts), ...)]
    window = layout.window(starts, part.shape)
    np.testing.assert_array_equal(addresses(window, part.shape), part)
    assert window.is_injective


@many
@given(layout=layouts)
def test_attribute_round_trip(context, layout):
    attribute = ir.Attribute.parse(str(layout_attribute(layout)))
    assert layout_from(attribute, layout.padded_shape) == layout


def test_row_major_is_the_default():
    assert MemoryLayout.dense([3, 5, 7]).strides == (35, 7, 1)


def test_an_empty_tensor_takes_no_room():
    layout = MemoryLayout.strided([0, 3, 3], [1, 1, 1], offset=4)
    assert layout.span == 0 and layout.is_injective


def test_packed_panels():
    layout = MemoryLayout(((Factor(3, 28), Factor(4, 1)), (Factor(7, 4),)))
    expected = np.arange(84).reshape(3, 7, 4).transpose(0, 2, 1).reshape(12, 7)[:10]
    np.testing.assert_array_equal(addresses(layout, (10, 7)), expected)
    assert layout.padded_shape == (12, 7) and layout.is_injective and not layout.is_strided
