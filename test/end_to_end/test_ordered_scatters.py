"""A CPU's scatters, which go row by row. So even their float sums have the bits of a plain loop."""

import ml_dtypes
import numpy as np
import pytest

import ongrain

from .test_scatters import FORMS, places, scatter
from .text import assert_same_bits, function, normal

UFUNCS = {"replace": lambda _, new: new, "add": np.add, "maximum": np.maximum}


def row_by_row(base, indices, updates, combiner="add"):
    expected = base.copy()
    for index, row in zip(indices, updates, strict=True):
        if 0 <= index < len(base):
            expected[index] = UFUNCS[combiner](expected[index], row)
    return expected


def on_cpu(source, *arrays, **options):
    return ongrain.compile(source, target="cpu", **options)(*arrays)


def adding(name, updates, base="<23x19>"):
    """`%name` is `%x` with the rows of `%updates` added at `%i`."""
    return f"""%{name} = "stablehlo.scatter"(%x, %i, %{updates}) ({{
        ^bb0(%old: <>, %new: <>):
          %sum = stablehlo.add %old, %new : <>
          stablehlo.return %sum : <>
      }}) {{scatter_dimension_numbers = #stablehlo.scatter<{FORMS["rows"][3]}>}}
        : ({base}, tensor<3000xi32>, <3000x19>) -> {base}"""


@pytest.mark.parametrize(
    ("combiner", "rows", "room", "width"),
    [
        ("add", 20011, 256, 1),
        ("add", 5003, 37, 13),
        ("add", 301, 7, 2051),
        ("replace", 301, 7, 2051),
        ("maximum", 999, 1, 5),
    ],
)
def test_one_launch_gives_the_same_bits_on_any_number_of_threads(combiner, rows, room, width):
    base, indices, updates = normal(room, width), places(-2, room + 2, rows), normal(rows, width)
    indices[1::97], indices[2::97] = np.iinfo(np.int32).min, np.iinfo(np.int32).max
    source = scatter(base, indices, updates, combiner=combiner)
    expected = row_by_row(base, indices, updates, combiner)
    for threads in 1, 3:
        program = ongrain.compile(source, target="cpu", threads=threads, donate=[0])
        assert_same_bits(program(base.copy(), indices, updates), expected)
    [kernel] = program.kernels
    assert (kernel.grid[0] > 1) == (width > 2000)


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int64, np.float64, ml_dtypes.bfloat16])
def test_element_types(dtype):
    base, indices = places(0, 2, 11, 35, dtype=dtype), places(-1, 12, 40)
    updates = (places(0, 250, 40, 35) * (normal(40, 35) > 1)).astype(dtype)
    actual = on_cpu(scatter(base, indices, updates, combiner="maximum"), base, indices, updates)
    assert_same_bits(actual, row_by_row(base, indices, updates, "maximum"))


def test_batches_are_shared_among_threads():
    base, indices, updates = normal(50, 67, 1), places(-1, 51, 900, 1, 67), normal(900, 1, 67)
    program = ongrain.compile(scatter(base, indices, updates, FORMS["batches"][3], "add"), "cpu")
    columns = [row_by_row(base[:, n], indices[:, 0, n], updates[:, :, n]) for n in range(67)]
    assert_same_bits(program(base, indices, updates), np.stack(columns, axis=1))
    assert program.kernels[-1].grid[0] > 1


@pytest.mark.parametrize("fusion", ["tiled", "blind"])
def test_the_order_is_not_that_of_memory(fusion):
    base, indices, updates = normal(5, 19), places(0, 5, 70, 30), normal(70, 30, 19)
    numbers = """update_window_dims = [2], inserted_window_dims = [0],
        scatter_dims_to_operand_dims = [0], index_vector_dim = 2"""
    source, layouts = scatter(base, indices, updates, numbers, "add"), [(0, 1), (0, 1), (0, 1, 2)]
    options = {"input_layouts": layouts, "output_layouts": layouts[:1], "donate": [0]}
    expected = row_by_row(base, indices.ravel(), updates.reshape(-1, 19))
    assert_same_bits(on_cpu(source, base, indices, updates, fusion=fusion, **options), expected)


def test_the_pieces_of_a_concat_keep_their_order():
    body = f"""%u = stablehlo.concatenate %a, %b, dim = 0 : (<1000x19>, <2000x19>) -> <3000x19>
      {adding("r", "u")}
      return %r : <23x19>"""
    source = function("%x: <23x19>, %i: tensor<3000xi32>, %a: <1000x19>, %b: <2000x19>", body)
    base, indices, updates = normal(23, 19), places(0, 23, 3000), normal(3000, 19)
    actual = on_cpu(source, base, indices, updates[:1000], updates[1000:])
    assert_same_bits(actual, row_by_row(base, indices, updates))


def test_a_sibling_that_reads_backwards_does_not_turn_the_order():
    body = f"""%b = stablehlo.reverse %u, dims = [0] : <3000x19>
      {adding("r", "u")}
      {adding("s", "b")}
      return %b, %r, %s : <3000x19>, <23x19>, <23x19>"""
    source = function("%x: <23x19>, %i: tensor<3000xi32>, %u: <3000x19>", body)
    base, indices, updates = normal(23, 19), places(0, 23, 3000), normal(3000, 19)
    _, forwards, backwards = on_cpu(source, base, indices, updates)
    assert_same_bits(forwards, row_by_row(base, indices, updates))
    assert_same_bits(backwards, row_by_row(base, indices, updates[::-1]))


def test_rows_that_a_reduction_computes():
    body = f"""%low = stablehlo.constant dense<-9.0> : <>
      %u = stablehlo.reduce(%v init: %low) applies stablehlo.maximum across dimensions = [2]
        : (<3000x19x4>, <>) -> <3000x19>
      {adding("r", "u")}
      return %r : <23x19>"""
    source = function("%x: <23x19>, %i: tensor<3000xi32>, %v: <3000x19x4>", body)
    base, indices, values = normal(23, 19), places(0, 23, 3000), normal(3000, 19, 4)
    expected = row_by_row(base, indices, values.max(axis=2))
    assert_same_bits(on_cpu(source, base, indices, values), expected)
