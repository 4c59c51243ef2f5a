"""Index maps against the NumPy views that they describe."""

from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ongrain.dialects.algebra.index_map import IndexMap
from ongrain.dialects.context import mlir_context
from ongrain.dialects.support.attributes import index_map_from, to_attribute
from ongrain.dialects.support.mlir import ir

many = settings(max_examples=300, deadline=None, derandomize=True)

shapes = st.lists(st.integers(1, 9), max_size=4).map(tuple)


@pytest.fixture(scope="module")
def context():
    with mlir_context():
        yield


@st.composite
def factorings(draw, size):
    shape = []
    for _ in range(draw(st.integers(0, 3))):
        shape.append(draw(st.sampled_from([n for n in range(1, size + 1) if size % n == 0])))
        size //= shape[-1]
    return (*shape, size)


@st.composite
def steps(draw, array):
    """A view of the array, and its map."""
    kind = draw(st.sampled_from(["reshape", "reshape", "transpose", "slice", "broadcast"]))
    if kind == "reshape":
        shape = draw(factorings(array.size))
        return array.reshape(shape), IndexMap.reshape(array.shape, shape)
    if kind == "transpose":
        order = draw(st.permutations(range(array.ndim)))
        return array.transpose(order), IndexMap.transpose(array.shape, order)
    if kind == "slice":
        starts = [draw(st.integers(0, extent - 1)) for extent in array.shape]
        strides = [draw(st.sampled_from([1, 1, 2, 3, -1, -2])) for _ in array.shape]
        sliced = array[(*(slice(a, None, s) for a, s in zip(starts, strides, strict=True)), ...)]
        return sliced, IndexMap.slice(sliced.shape, starts, strides)
    axis = draw(st.integers(0, array.ndim))
    repeated = np.stack([array] * 2, axis)
    kept = [n for n in range(repeated.ndim) if n != axis]
    return repeated, IndexMap.broadcast(repeated.shape, kept)


@st.composite
def chains(draw):
    """An array, the end of a chain of views of it, and their composed map."""
    shape = draw(shapes)
    source = array = np.arange(prod(shape)).reshape(shape)
    composed = IndexMap.identity(shape)
    for _ in range(draw(st.integers(1, 6))):
        array, step = draw(steps(array))
        composed = step.then(composed)
    return source, array, composed


def through(source, index_map):
    grid = dict(zip(index_map.dims, np.indices(index_map.shape), strict=True))
    indices = tuple(result.evaluate(grid) for result in index_map.results)
    assert all(np.min(index) >= 0 for index in indices)
    return np.broadcast_to(source[indices], index_map.shape)


@many
@given(chains())
def test_composition(chain):
    source, expected, composed = chain
    np.testing.assert_array_equal(through(source, composed), expected, strict=True)
    if composed.is_identity_on(source.shape):
        np.testing.assert_array_equal(source, expected, strict=True)


@many
@given(chain=chains())
def test_affine_attribute_round_trip(context, chain):
    source, expected, composed = chain
    attribute = ir.Attribute.parse(str(to_attribute(composed)))
    found = index_map_from(attribute, composed.shape)
    np.testing.assert_array_equal(through(source, found), expected, strict=True)
    assert found == composed


@many
@given(shapes, st.data())
def test_reshapes_compose_to_one(shape, data):
    composed = IndexMap.identity(shape)
    for _ in range(data.draw(st.integers(1, 3))):
        target = data.draw(factorings(prod(shape)))
        composed = IndexMap.reshape(composed.shape, target).then(composed)
    assert IndexMap.reshape(composed.shape, shape).then(composed).is_identity_on(shape)


@many
@given(shapes, st.data())
def test_a_flattened_transpose_that_is_undone_leaves_no_trace(shape, data):
    order = data.draw(st.permutations(range(len(shape))))
    there = IndexMap.transpose(shape, order)
    flat = IndexMap.reshape(there.shape, [prod(shape)]).then(there)
    unflat = IndexMap.reshape(flat.shape, there.shape).then(flat)
    back = IndexMap.transpose(there.shape, np.argsort(order).tolist()).then(unflat)
    assert back.is_identity_on(shape)


@pytest.mark.parametrize(
    "text", ["(d0)[s0] -> (d0 + s0)", "(d0, d1) -> (d0)", "(d0) -> (d0 mod 0)"]
)
def test_maps_that_do_not_fit_are_refused(context, text):
    with pytest.raises(ValueError):
        index_map_from(ir.Attribute.parse(f"affine_map<{text}>"), (4,))
