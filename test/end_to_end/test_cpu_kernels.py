"""The CPU's tiles, steps and lanes, on a processor whose caches are tiny.

Graphs of a few hundred kilobytes then take every path that large ones do: ragged tiles, loops,
prefetches and streaming stores. LLVM splits or widens vectors, so any width runs on any host.
"""

from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import ongrain
from ongrain.dialects.targets import CPU, TARGETS
from ongrain.dialects.targets.processors import PROCESSORS, host_processor

from .fences import run_fenced
from .generator import random_graph
from .text import assert_same_bits, concatenate, counted, function, normal, sized

DTYPES = {"i8": np.int8, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": "f4", "f64": "f8"}


@pytest.fixture(params=[16, 32, 64])
def target(request, monkeypatch):
    caches = {"l1_bytes": 1 << 10, "l2_bytes": 16 << 10, "l3_bytes": 32 << 10}
    name = f"tiny{request.param}"
    processor = replace(host_processor(), vector_bytes=request.param, streams=True, **caches)
    monkeypatch.setitem(PROCESSORS, name, processor)
    monkeypatch.setitem(TARGETS, f"cpu:{name}", replace(CPU, name=f"cpu:{name}"))
    return f"cpu:{name}"


one_width = pytest.mark.parametrize("target", [32], indirect=True)


def run(source, target, *arrays, **options):
    return ongrain.compile(source, target=target, threads=3, **options)(*arrays)


def transposed(shape, order, element):
    result = sized(*(shape[dim] for dim in order))
    body = f"""%y = stablehlo.transpose %x, dims = {order} : ({sized(*shape)}) -> {result}
      return %y : {result}"""
    return function(f"%x: {sized(*shape)}", body, element)


def reduced(shape, axes):
    result = sized(*(n for dim, n in enumerate(shape) if dim not in axes))
    body = f"""%first = stablehlo.constant dense<0.0> : <>
      %y = stablehlo.reduce(%x init: %first) applies stablehlo.add across dimensions = {axes}
        : ({sized(*shape)}, <>) -> {result}
      return %y : {result}"""
    return function(f"%x: {sized(*shape)}", body)


def random_bits(shape, dtype):
    size = np.dtype(dtype).itemsize
    return (
        np.random.default_rng(0).integers(256, size=(*shape, size), dtype="u1").view(dtype)[..., 0]
    )


@pytest.mark.parametrize(
    ("element", "shape", "order"),
    [
        ("i8", (531, 149), [1, 0]),
        ("f16", (3, 211, 67), [0, 2, 1]),
        ("f32", (13, 9, 7, 23, 5), [3, 0, 4, 2, 1]),
        ("f64", (3, 4099), [1, 0]),
        ("bf16", (5003, 6), [1, 0]),
        ("f16", (3, 5, 67, 19), [1, 3, 2, 0]),
        ("i8", (12, 21, 83), [2, 1, 0]),
        ("f32", (37, 512), [1, 0]),
        ("f32", (23, 41, 9), [1, 0, 2]),
        ("i8", (70, 11, 7, 7), [2, 1, 0, 3]),
        ("f16", (5, 2, 12, 1024), [1, 3, 0, 2]),
        ("f64", (256, 37), [1, 0]),
    ],
)
def test_transposes_keep_every_bit(target, element, shape, order):
    x = random_bits(shape, DTYPES[element])
    assert_same_bits(run(transposed(shape, order, element), target, x), x.transpose(order).copy())


@one_width
@pytest.mark.parametrize("element", ["i8", "f16", "f32"])
def test_streaming_stores_write_all_of_a_result_at_any_alignment_and_nothing_else(target, element):
    program = ongrain.compile(transposed((9001, 3), [1, 0], element), target=target)
    x = random_bits((9001, 3), DTYPES[element])
    if host_processor().family == "x86_64":
        assert "movnt" in program.kernels[0].code
    for start in range(64, 128, x.itemsize):
        memory = np.full(x.nbytes + 256, 0xA5, np.uint8)
        out = memory[start : start + x.nbytes].view(x.dtype).reshape(3, 9001)
        program(x, out=out)
        assert_same_bits(out, x.T.copy())
        assert {*memory[:start], *memory[start + x.nbytes :]} == {0xA5}


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((37, 1201), [1]), ((1201, 37), [0]), ((9001, 3), [1]), ((7, 41, 5, 33), [1, 3])],
)
def test_sums_count_each_element_once(target, shape, axes):
    x = np.random.default_rng(0).integers(-99, 99, shape).astype(np.float32)
    assert_same_bits(run(reduced(shape, axes), target, x), x.sum(tuple(axes)))


@pytest.mark.parametrize("shape", [(3_000_017,), (2, 700_001), (300_007, 9)])
def test_a_long_sum_keeps_its_later_terms(shape):
    x, axis = np.full(shape, 0.1, np.float32), int(np.argmax(shape))
    total = run(reduced(shape, [axis]), "cpu", x)
    np.testing.assert_allclose(total, x.sum(axis, np.float64), rtol=2e-5)


@pytest.mark.parametrize(("rows", "length"), [(53, 301), (19, 20_011)])
def test_a_transposed_softmax_whether_or_not_a_tile_holds_its_rows(target, rows, length):
    whole, column = sized(rows, length), sized(rows)
    body = f"""%t = stablehlo.transpose %x, dims = [1, 0] : ({sized(length, rows)}) -> {whole}
      %low = stablehlo.constant dense<0xFF800000> : <>
      %zero = stablehlo.constant dense<0.0> : <>
      %m = stablehlo.reduce(%t init: %low) applies stablehlo.maximum across dimensions = [1]
        : ({whole}, <>) -> {column}
      %ms = stablehlo.broadcast_in_dim %m, dims = [0] : ({column}) -> {whole}
      %d = stablehlo.subtract %t, %ms : {whole}
      %e = stablehlo.exponential %d : {whole}
      %s = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [1]
        : ({whole}, <>) -> {column}
      %ss = stablehlo.broadcast_in_dim %s, dims = [0] : ({column}) -> {whole}
      %y = stablehlo.divide %e, %ss : {whole}
      return %y : {whole}"""
    x = normal(length, rows) * 3
    weights = np.exp(x.T.astype(np.float64))
    actual = run(function(f"%x: {sized(length, rows)}", body), target, x)
    np.testing.assert_allclose(actual, weights / weights.sum(1, keepdims=True), rtol=1e-5)


@one_width
def test_a_fold_that_must_be_in_order_keeps_it_across_tiles_and_chunks(target):
    source = """
      func.func @main(%x: tensor<11x5x1700xi32>, %first: tensor<11xi32>) -> tensor<11xi32> {
      %k = arith.constant 31 : i32
      %y = linalg.generic {
        indexing_maps = [affine_map<(i, j, k) -> (i, j, k)>, affine_map<(i, j, k) -> (i)>],
        iterator_types = ["parallel", "reduction", "reduction"]
      } ins(%x : tensor<11x5x1700xi32>) outs(%first : tensor<11xi32>) {
      ^bb0(%element: i32, %hash: i32):
        %scaled = arith.muli %hash, %k : i32
        %next = arith.addi %scaled, %element : i32
        linalg.yield %next : i32
      } -> tensor<11xi32>
      return %y : tensor<11xi32> }"""
    x, first = random_bits((11, 5, 1700), np.int32), np.arange(11, dtype=np.int32)
    expected = first
    for column in x.reshape(11, -1).T:
        expected = expected * np.int32(31) + column
    assert_same_bits(run(source, target, x, first), expected)


def test_an_update_in_place_does_no_element_twice(target):
    body = "%y = stablehlo.add %x, %x : <100003>\nreturn %y : <100003>"
    [x] = counted((100_003,))
    expected = x * 2
    assert run(function("%x: <100003>", body), target, x, donate=[0]) is x
    assert_same_bits(x, expected)


def test_a_strided_and_reversed_read_stays_inside_its_array(target):
    body = """%s = stablehlo.slice %x [0:41, 0:97:3] : (<41x97>) -> <41x33>
      %y = stablehlo.reverse %s, dims = [1] : <41x33>
      return %y : <41x33>"""
    program = ongrain.compile(function("%x: <41x97>", body, "i8"), target)
    x = random_bits((41, 97), np.int8)
    assert_same_bits(*run_fenced(program, x), x[:, ::-3].copy())


def test_padding_and_thin_pieces_stay_inside_their_arrays(target):
    shapes = [(301, 37), (301, 3), (301, 10)]
    body = f"""%j = {concatenate(["%a", "%b", "%c"], shapes, 1)}
      %fill = stablehlo.constant dense<-1.0> : <>
      %y = stablehlo.pad %j, %fill, low = [2, 1], high = [1, 3], interior = [0, 0]
        : (<301x50>, <>) -> <304x54>
      return %y : <304x54>"""
    program = ongrain.compile(function("%a: <301x37>, %b: <301x3>, %c: <301x10>", body), target)
    [actual] = run_fenced(program, *(arrays := counted(*shapes)))
    expected = np.pad(np.concatenate(arrays, 1), [(2, 1), (1, 3)], constant_values=-1)
    assert_same_bits(actual, expected)


@pytest.mark.parametrize(
    ("order", "taps", "stride"), [("NHWC", 3, 1), ("NHWC", 3, 2), ("NHWC", 5, 1), ("NCHW", 3, 2)]
)
def test_depthwise_windows_stay_inside_their_arrays(target, order, taps, stride):
    jax = pytest.importorskip("jax")
    [x] = counted([{"N": 2, "H": 13, "W": 15, "C": 19}[axis] for axis in order])
    filters = np.arange(19 * taps * taps, dtype="f4").reshape(19, 1, taps, taps) % 7 - 3

    def convolve(x):
        return jax.lax.conv_general_dilated(
            x, filters, (stride, stride), "SAME", None, None, (order, "OIHW", order), 19
        )

    program = ongrain.compile(jax.jit(convolve).lower(x).as_text(), target)
    np.testing.assert_array_equal(*run_fenced(program, x), convolve(x))


@pytest.mark.parametrize("element", ["f16", "bf16"])
def test_a_maximum_of_halves_is_exact(target, element):
    x = -abs(normal(7, 1031, dtype=DTYPES[element]))
    x[1, 500], x[2, 1030], x[3, 77], x[3, 900], x[4, 3] = np.nan, np.inf, -0.0, 0.0, -0.0
    body = """%low = stablehlo.constant dense<-9.0> : <>
      %y = stablehlo.reduce(%x init: %low) applies stablehlo.maximum across dimensions = [1]
        : (<7x1031>, <>) -> <7>
      return %y : <7>"""
    actual = run(function("%x: <7x1031>", body, element), target, x).astype("f4")
    np.testing.assert_array_equal(actual, x.astype("f4").max(1))
    assert np.signbit(actual[3:5]).tolist() == [False, True]


@one_width
@pytest.mark.parametrize(("length", "sign"), [(5, 1), (75, -1)])
def test_extremes_of_short_rows_keep_nans_of_either_sign_and_the_first_place(target, length, sign):
    jnp = pytest.importorskip("jax.numpy")
    x = np.round(normal(37, length) * 2)
    x[1, 2], x[2, -1], x[3], x[4, 3], x[5] = np.nan, -np.nan, -np.inf, np.inf, -0.0
    x[5, 1] = 0.0
    name = "max" if sign > 0 else "min"
    both = ongrain.jit(
        lambda x: [getattr(jnp, f)(x, 1) for f in (name, f"arg{name}")], target=target
    )
    with pytest.importorskip("jax").enable_x64():
        values, places = both(x)
    np.testing.assert_array_equal(values, getattr(np, name)(x, 1))
    np.testing.assert_array_equal(places, getattr(np, f"arg{name}")(x, 1))
    assert np.signbit(values[5]) == (sign < 0)


@pytest.mark.parametrize(
    ("element", "widths"),
    [("i8", [1, 3, 2] * 4), ("f16", [5, 3, 8, 1, 3, 3, 5]), ("f32", [16, 40, 7, 16, 40] * 3)],
)
def test_many_pieces_keep_their_places_and_their_own_work(target, element, widths):
    shapes, names = [(131, n) for n in widths], [f"%p{n}" for n in range(len(widths))]
    body = f"""%n = stablehlo.negate %p1 : {sized(*shapes[1])}
      %y = {concatenate([names[0], "%n", *names[2:]], shapes, 1)}
      return %y : {sized(131, sum(widths))}"""
    arguments = ", ".join(f"{a}: {sized(*b)}" for a, b in zip(names, shapes, strict=True))
    arrays = [(x % 127).astype(DTYPES[element]) for x in counted(*shapes)]
    program = ongrain.compile(function(arguments, body, element), target)
    expected = np.concatenate([arrays[0], -arrays[1], *arrays[2:]], 1)
    assert_same_bits(*run_fenced(program, *arrays), expected)


@pytest.mark.parametrize("columns", [173, 181, 260])
def test_a_streamed_row_that_ends_in_a_short_chunk_writes_nothing_past_its_end(target, columns):
    """The holes keep chunks from overlapping, since their addresses divide."""
    length = 4 * columns - 2
    body = f"""%fill = stablehlo.constant dense<-1.0> : <>
      %y = stablehlo.pad %x, %fill, low = [0, 1], high = [0, 0], interior = [0, 3]
        : (<67x{columns}>, <>) -> <67x{length}>
      return %y : <67x{length}>"""
    [x], expected = counted((67, columns)), np.full((67, length), -1, np.float32)
    expected[:, 1::4] = x
    program = ongrain.compile(function(f"%x: <67x{columns}>", body), target)
    assert_same_bits(*run_fenced(program, x), expected)


def test_a_row_reflected_at_both_ends(target):
    body = f"""%a = stablehlo.slice %x [0:9, 1:2] : (<9x700>) -> <9x1>
      %b = stablehlo.slice %x [0:9, 698:699] : (<9x700>) -> <9x1>
      %c = {concatenate(["%a", "%x"], [(9, 1), (9, 700)], 1)}
      %y = {concatenate(["%c", "%b"], [(9, 701), (9, 1)], 1)}
      return %y : <9x702>"""
    [x], program = counted((9, 700)), ongrain.compile(function("%x: <9x700>", body), target)
    assert_same_bits(*run_fenced(program, x), np.pad(x, [(0, 0), (1, 1)], "reflect"))


@pytest.mark.parametrize(("dtype", "shape"), [("f4", (5, 31, 12)), ("u1", (7, 301, 3))])
def test_short_rows_reflected_and_rolled_along_the_axis_before(target, dtype, shape):
    jax = pytest.importorskip("jax")

    def moved(library, x):
        return library.pad(x, [(0, 0), (3, 2), (0, 0)], "reflect"), library.roll(x, 13, 1)

    x = (counted(shape)[0] % 251).astype(dtype)
    program = ongrain.compile(jax.jit(partial(moved, jax.numpy)).lower(x).as_text(), target)
    for actual, expected in zip(run_fenced(program, x), moved(np, x), strict=True):
        assert_same_bits(actual, expected)


@pytest.mark.parametrize("count", [17, 40])
def test_columns_are_stacked_with_and_without_a_table(target, count):
    shapes, names = [(203, 1)] * count, [f"%p{n}" for n in range(count)]
    body = f"%y = {concatenate(names, shapes, 1)}\nreturn %y : {sized(203, count)}"
    program = ongrain.compile(function(", ".join(f"{x}: <203x1>" for x in names), body), target)
    arrays = [np.arange(203, dtype="f4")[:, None] * count + n for n in range(count)]
    assert_same_bits(*run_fenced(program, *arrays), np.concatenate(arrays, 1))


@one_width
def test_costly_work_on_thin_pieces(target):
    shapes = [(301, width) for width in (1, 3, 2, 1, 5, 3, 2, 2)]
    names = [f"%p{n}" for n in range(len(shapes))]
    body = f"""%j = {concatenate(names, shapes, 1)}
      %y = stablehlo.tanh %j : <301x19>
      return %y : <301x19>"""
    arguments = ", ".join(
        f"{name}: {sized(*shape)}" for name, shape in zip(names, shapes, strict=True)
    )
    arrays = [np.sin(x) for x in counted(*shapes)]
    [actual] = run_fenced(ongrain.compile(function(arguments, body), target), *arrays)
    np.testing.assert_allclose(actual, np.tanh(np.concatenate(arrays, 1)), atol=1e-6)


def test_a_result_of_bytes_in_short_rows_does_not_copy_what_it_is_made_of():
    body = """%0 = stablehlo.slice %a [0:3000, 5:37] : (<3000x40>) -> <3000x32>
      %1 = stablehlo.convert %0 : (<3000x32>) -> tensor<3000x32xui8>
      return %1 : tensor<3000x32xui8>"""
    [kernel] = ongrain.compile(function("%a: <3000x40>", body), "cpu:x86-64-v4").kernels
    assert not kernel.shared_bytes


def test_results_do_not_depend_on_the_number_of_threads():
    x = normal(700_001, 3)
    programs = [ongrain.compile(reduced(x.shape, [0]), target="cpu", threads=n) for n in (1, 2, 7)]
    assert programs[0].kernels[0].grid[0] > 7
    assert len({program(x).tobytes() for program in programs}) == 1


@pytest.mark.slow
@pytest.mark.parametrize("number", range(1000, 1030))
@pytest.mark.parametrize("kind", [{}, {"memory": True}, {"large": True}])
def test_random_graphs(target, number, kind):
    graph = random_graph(number + 100 * int(target[-2:]), **kind)
    arrays = graph.arrays()
    outputs = run(graph.text(), target, *arrays, **graph.options())
    assert not graph.mismatch(outputs if isinstance(outputs, tuple) else [outputs], arrays)
