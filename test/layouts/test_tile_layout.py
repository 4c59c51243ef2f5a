"""A layout's symbolic answers, against enumeration of its threads."""

from collections import Counter
from dataclasses import replace
from itertools import product
from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ongrain.dialects.algebra.index import Dim
from ongrain.dialects.algebra.linear_layout import LinearLayout

tiles = st.lists(st.sampled_from([1, 2, 3, 4, 5, 7, 8]), min_size=1, max_size=3)
cases = given(tiles, st.sampled_from([1, 4, 32, 128]), st.randoms(use_true_random=True))


def holdings(layout):
    """(thread, register, coordinates) wherever there is a real element."""
    thread = Dim(0, layout.thread.size)
    numbers = np.arange(thread.extent)
    for register, place in layout.places(thread).items():
        columns = (c.evaluate({thread: numbers}) + 0 * numbers for c in layout.coordinates(place))
        for number, point in enumerate(zip(*columns, strict=True)):
            if all(x < size for x, size in zip(point, layout.tile, strict=True)):
                yield number, register, point


@cases
@settings(deadline=None)
def test_every_element_is_held_once_by_each_replica(layouts, tile, threads, rng):
    layout = layouts.random(rng, tile, threads, layouts.merged_axes(rng, tile))
    assert layout.is_valid
    every, thread = list(product(*map(range, tile))), Dim(0, threads)
    held = list(holdings(layout))
    copies = 2 ** layout.register.images.count(0)
    replicas = 2 ** layout.thread.images.count(0)
    assert Counter(point for *_, point in held) == dict.fromkeys(every, copies * replicas)
    replica = layout.replica(thread)
    firsts = Counter(point for t, _, point in held if replica.evaluate({thread: t}) == 0)
    assert firsts == dict.fromkeys(every, copies)


@cases
@settings(deadline=None)
def test_a_position_is_a_row_major_number_in_the_padded_box(layouts, tile, threads, rng):
    layout = layouts.random(rng, tile, threads, layouts.merged_axes(rng, tile))
    real = {}
    for thread, register, point in sorted(holdings(layout), key=lambda held: held[1::-1]):
        position = 0
        for axis in layout.axes:
            extents = [tile[dim] for dim in axis]
            position <<= (prod(extents) - 1).bit_length()
            position += int(np.ravel_multi_index([point[dim] for dim in axis], extents))
        assert layout.thread(thread) ^ layout.register(register) == position
        assert layout.position(point) == position
        real.setdefault(position, register * threads + thread)
    assert {
        p: layout.holder(p) for p in range(layout.padded_size) if not layout.is_padding(p)
    } == real


def test_registers_in_the_padding_are_left_out(layouts):
    pixels = layouts.of((32, 3), [(0, 1)], [32, 64], [1, 2, 4, 8, 16], [])
    assert list(pixels.places(Dim(0, 32))) == [0, 1, 2]


@pytest.mark.parametrize(
    "change",
    [
        {"register": LinearLayout((1,))},
        {"register": LinearLayout((1, 1, 2))},
        {"register": LinearLayout((1, 3))},
        {"register": LinearLayout((1, 2, 16))},
        {"register": LinearLayout((1, -2))},
        {"axes": ((0,),)},
        {"axes": ((0,), (0, 1))},
        {"axes": ((), (0,), (1,))},
    ],
)
def test_invalid_layouts(layouts, change):
    rows = layouts.of((4, 3), [(0,), (1,)], [1, 2], [4, 8], [])
    assert rows.is_valid
    assert not replace(rows, **change).is_valid
