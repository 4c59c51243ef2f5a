"""Scatters and gathers: every form against the interpreter, and real sizes against NumPy."""

import re

import numpy as np
import pytest

import ongrain

from .graph import tensor_type
from .interpreter import assert_agrees
from .text import assert_same_bits, count, counted, for_gpu, function, normal

COMBINERS = {
    "replace": "stablehlo.return %new : <>",
    "add": "%s = stablehlo.add %old, %new : <>\n stablehlo.return %s : <>",
    "maximum": "%s = stablehlo.maximum %old, %new : <>\n stablehlo.return %s : <>",
    # It neither commutes nor associates, so it shows the order.
    "flip": "%s = stablehlo.subtract %new, %old : <>\n stablehlo.return %s : <>",
}
ROWS = """update_window_dims = [1], inserted_window_dims = [0],
    scatter_dims_to_operand_dims = [0], index_vector_dim = 1"""


def scatter(base, indices, updates, numbers=ROWS, combiner="replace", unique=False):
    x, i, u = (tensor_type(array.shape, array.dtype) for array in (base, indices, updates))
    body = f"""%r = "stablehlo.scatter"(%x, %i, %u) ({{
        ^bb0(%old: <>, %new: <>): {COMBINERS[combiner]}
      }}) {{scatter_dimension_numbers = #stablehlo.scatter<{numbers}>,
           unique_indices = {str(unique).lower()}}} : ({x}, {i}, {u}) -> {x}
      return %r : {x}"""
    return function(f"%x: {x}, %i: {i}, %u: {u}", body, tensor_type((), base.dtype)[7:-1])


def places(low, high, *shape, dtype=np.int32):
    return np.random.default_rng(1).integers(low, high, shape).astype(dtype)


FORMS = {
    "rows": ((5, 3), (7,), (7, 3), ROWS),
    "no rows": ((5, 3), (0,), (0, 3), ROWS),
    "columns, in part": (
        (4, 5),
        (7, 1),
        (3, 7),
        """update_window_dims = [0], inserted_window_dims = [1],
        scatter_dims_to_operand_dims = [1], index_vector_dim = 1""",
    ),
    "windows that overlap, and stick out": (
        (5, 2, 4),
        (2, 3),
        (3, 2, 2),
        """update_window_dims = [1, 2], inserted_window_dims = [2],
        scatter_dims_to_operand_dims = [2, 0], index_vector_dim = 0""",
    ),
    "batches": (
        (5, 3, 2),
        (6, 1, 3),
        (6, 2, 3),
        """update_window_dims = [1], inserted_window_dims = [0], input_batching_dims = [1],
        scatter_indices_batching_dims = [2], scatter_dims_to_operand_dims = [0],
        index_vector_dim = 1""",
    ),
    "no index": ((3,), (4, 0), (4, 3), "update_window_dims = [1], index_vector_dim = 1"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("combiner", [pytest.param("replace", marks=pytest.mark.slow), "flip"])
def test_forms(run, form, combiner):
    *shapes, numbers = FORMS[form]
    base, updates = counted(shapes[0], shapes[2])
    arrays = base, places(-1, 6, *shapes[1]), updates
    assert_agrees(run, scatter(*arrays, numbers, combiner), *arrays)


def test_many_windows_into_a_part_of_a_small_base(run):
    (base, updates), numbers = (
        counted((5, 3, 4), (9, 2, 2)),
        FORMS["windows that overlap, and stick out"][3],
    )
    arrays = base, places(-1, 6, 2, 9), updates
    assert_agrees(run, scatter(*arrays, numbers, "add"), *arrays)


@pytest.mark.parametrize(
    ("combiner", "rows", "room"),
    [
        ("add", 9, 5),
        ("add", 301, 23),
        ("add", 61, 230),
        ("flip", 17, 23),
        pytest.param("replace", 1100, 230, marks=pytest.mark.slow),
        pytest.param("maximum", 20011, 999, marks=pytest.mark.slow),
    ],
)
def test_rows_that_meet_are_taken_in_order(run, combiner, rows, room):
    base, indices = places(0, 99, room, 3), places(-2, room + 2, rows)
    indices[rows // 2 :: 2] = 3
    updates, expected = places(-999, 999, rows, 3), base.copy()
    step = {"replace": lambda _, new: new, "add": np.add, "maximum": np.maximum}
    for index, row in zip(indices, updates, strict=True):
        if 0 <= index < len(base):
            expected[index] = step.get(combiner, lambda old, new: new - old)(expected[index], row)
    [actual] = run(scatter(base, indices, updates, ROWS, combiner), base, indices, updates)
    assert_same_bits(actual, expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint64, np.int64])
def test_far_indices_are_dropped(run, dtype):
    base, updates = counted((201, 2), (4, 2))
    limits = np.iinfo(dtype)
    indices, expected = np.array([limits.max, 200, limits.max - 1, 3], dtype), base.copy()
    expected[[200, 3]] = updates[1::2]
    [actual] = run(scatter(base, indices, updates, unique=True), base, indices, updates)
    assert_same_bits(actual, expected)


def test_half_sums_accumulate_in_single(run):
    arrays = np.zeros((2, 1), np.float16), np.ones(4000, np.int32), np.ones((4000, 1), np.float16)
    [actual] = run(scatter(*arrays, combiner="add"), *arrays)
    assert actual.tolist() == [[0], [4000]]


@pytest.mark.parametrize("combiner", ["replace", "add"])
def test_a_donated_base_is_touched_only_in_its_rows(run, combiner):
    base, updates = counted((4096, 64), (3, 64))
    indices, expected = np.array([4000, 5, 77], np.int32), base.copy()
    expected[indices] = updates + base[indices] * (combiner == "add")
    source = scatter(base, indices, updates, combiner=combiner)
    moved = sum(k.global_bytes for k in count(ongrain.compile(source, "cuda", donate=[0])))
    assert moved < 8 * updates.nbytes
    assert_same_bits(run(source, base, indices, updates, donate=[0])[0], expected)


def test_a_base_that_is_still_needed_is_copied(run):
    base, updates = counted((5, 3), (2, 3))
    indices = np.array([4, 1], np.int32)
    source = scatter(base, indices, updates).replace(
        "return %r :", "%s = stablehlo.subtract %r, %x : tensor<5x3xf32>\n return %s :"
    )
    assert_agrees(run, source, base, indices, updates, donate=[0])


def test_a_gather_whose_batches_come_after_its_index_vectors(run):
    body = """%r = "stablehlo.gather"(%x, %i) {slice_sizes = array<i64: 1, 2, 3>,
        dimension_numbers = #stablehlo.gather<offset_dims = [0, 2], operand_batching_dims = [0],
        start_indices_batching_dims = [2], start_index_map = [2, 1], index_vector_dim = 1>}
        : (<3x5x4>, tensor<7x2x3xi32>) -> <2x7x3x3>
      return %r : <2x7x3x3>"""
    source = function("%x: <3x5x4>, %i: tensor<7x2x3xi32>", body)
    assert_agrees(run, source, *counted((3, 5, 4)), places(-1, 6, 7, 2, 3))


def test_rows_move_on_grain():
    arrays = normal(9000, 128), np.arange(4096, dtype=np.int32) * 7 % 9000, normal(4096, 128)
    lookup = function(
        "%x: <9000x128>, %i: tensor<4096xi32>",
        """%r = "stablehlo.gather"(%x, %i) {slice_sizes = array<i64: 1, 128>,
          dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0],
          start_index_map = [0], index_vector_dim = 1>}
          : (<9000x128>, tensor<4096xi32>) -> <4096x128>
        return %r : <4096x128>""",
    )
    placing = ongrain.compile(scatter(*arrays, unique=True), "cuda", donate=[0])
    for program, given in (for_gpu(lookup), arrays[:2]), (placing, arrays):
        [kernel] = program.simulate(*given, blocks=16).kernels
        assert min(kernel.load_efficiency, kernel.store_efficiency, kernel.dram_efficiency) > 0.9
        assert kernel.global_bytes / kernel.global_requests > 200


@pytest.mark.parametrize("padding", ["[[0, 0], [0, 0]]", "[[2, 1], [1, 0]]", "[[-1, 0], [3, -2]]"])
def test_select_and_scatter(run, padding):
    (top, bottom), (left, right) = np.array(re.findall(r"-?\d", padding), int).reshape(2, 2)
    windows = (7 + top + bottom - 3) // 2 + 1, (8 + left + right - 2) // 3 + 1
    x, source = places(0, 4, 7, 8).astype(np.float32), counted(windows)[0] + 1
    given = tensor_type(windows, source.dtype)
    text = function(
        f"%x: <7x8>, %source: {given}, %first: <>",
        f"""%r = "stablehlo.select_and_scatter"(%x, %source, %first) ({{
          ^bb0(%a: <>, %b: <>):
          %keep = stablehlo.compare GE, %a, %b : (<>, <>) -> tensor<i1>
          stablehlo.return %keep : tensor<i1>
        }}, {{ ^bb0(%old: <>, %new: <>): {COMBINERS["add"]} }})
        {{window_dimensions = array<i64: 3, 2>, window_strides = array<i64: 2, 3>,
          padding = dense<{padding}> : tensor<2x2xi64>}} : (<7x8>, {given}, <>) -> <7x8>
        return %r : <7x8>""",
    )
    assert_agrees(run, text, x, source, np.array(0, np.float32))


@pytest.mark.parametrize("combiner", ["replace", "add"])
def test_a_donated_base_that_is_also_the_updates(run, combiner):
    x, rows = np.arange(15, dtype=np.int32).reshape(5, 3), np.array([2, 4, 1, 0, 3], np.int32)
    source = scatter(x, rows, x, combiner=combiner, unique=True).replace("%i, %u)", "%i, %x)")
    expected = x.copy()
    expected[rows] = x + (x[rows] if combiner == "add" else 0)
    [result] = run(source, x.copy(), rows, x, donate=[0])
    assert_same_bits(result, expected)
