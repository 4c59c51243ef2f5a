"""The ops of StableHLO that its test programs in shared/conformance do not reach."""

from itertools import product

import ml_dtypes
import numpy as np
import pytest

import ongrain

from .interpreter import assert_agrees
from .text import counted, function, normal, sized


def test_tuples_are_passed_as_their_tensors(run):
    pair = "tuple<<2>, tuple<<3>, <>>>"
    source = f"""func.func @main(%t: {pair}, %y: <2>) -> (tuple<<2>, tuple<<3>, <>>>, <2>) {{
      %x = stablehlo.get_tuple_element %t[0] : ({pair}) -> <2>
      %rest = stablehlo.get_tuple_element %t[1] : ({pair}) -> tuple<<3>, <>>
      %s = stablehlo.subtract %x, %y : <2>
      %r = stablehlo.tuple %s, %rest : {pair}
      return %r, %x : {pair}, <2>
    }}"""
    for short, whole in ("<2>", "tensor<2xf32>"), ("<3>", "tensor<3xf32>"), ("<>", "tensor<f32>"):
        source = source.replace(short, whole)
    x, middle, scalar, y = counted((2,), (3,), (), (2,))
    expected = x - y, middle, scalar, x
    assert [*map(np.ndarray.tolist, run(source, x, middle, scalar, y))] == [
        array.tolist() for array in expected
    ]


@pytest.mark.parametrize(
    ("element", "dtype"), [("i64", np.int64), ("ui8", np.uint8), ("i4", ml_dtypes.int4)]
)
def test_integer_powers_read_the_whole_exponent(run, element, dtype):
    body = """%p = stablehlo.power %x, %n : <5x6>
      %m = "stablehlo.map"(%x, %n) <{dimensions = array<i64: 0, 1>}> ({
        ^bb0(%a: <>, %b: <>):
        %c = stablehlo.power %a, %b : <>
        stablehlo.return %c : <>
      }) : (<5x6>, <5x6>) -> <5x6>
      return %p, %m : <5x6>, <5x6>"""
    x, n = np.broadcast_arrays(*np.ix_([0, 1, -1, 2, 3], [0, 5, 64, 65, 127, 192]))
    x, n = x.astype(dtype), n.astype(dtype) if element != "i4" else (n % 8).astype(dtype)
    expected = np.power(x.astype(np.int64), n.astype(np.int64)).astype(dtype)
    for result in run(function("%x: <5x6>, %n: <5x6>", body, element), x, n):
        assert result.tolist() == expected.tolist()


def test_booleans_add_and_multiply_as_logic(run):
    body = """%s = stablehlo.add %a, %a : <2x2>
      %p = stablehlo.dot_general %a, %a, contracting_dims = [1] x [1] : (<2x2>, <2x2>) -> <2x2>
      return %s, %p : <2x2>, <2x2>"""
    a = np.array([[True, True], [False, False]])
    total, products = run(function("%a: <2x2>", body, "i1"), a)
    assert (total.tolist(), products.tolist()) == (a.tolist(), (a @ a.T).tolist())


def test_floats_without_infinities_are_finite(run):
    body = """%r = stablehlo.is_finite %x : (<2>) -> tensor<2xi1>
      return %r : tensor<2xi1>"""
    x = np.array([448, np.nan], ml_dtypes.float8_e4m3fn)
    assert run(function("%x: <2>", body, "f8E4M3FN"), x)[0].tolist() == [True, False]


def test_sizes_and_padding_that_data_gives(run):
    body = """%p = stablehlo.dynamic_pad %x, %fill, %low, %high, %gap
        : (<3x2>, <>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> <6x4>
      %r = stablehlo.dynamic_reshape %p, %shape : (<6x4>, tensor<2xi32>) -> <2x12>
      %id = stablehlo.replica_id : tensor<ui32>
      return %r, %id : <2x12>, tensor<ui32>"""
    given = ", ".join(f"%{name}: tensor<2xi32>" for name in ("low", "high", "gap", "shape"))
    amounts = np.array([[-1, 2], [0, 0], [2, 0], [2, 12]], np.int32)
    (x, fill), expected = counted((3, 2), ()), np.full((6, 4), 6, np.float32)
    expected[2::3, 2:] = x[1:]
    actual, replica = run(function(f"%x: <3x2>, %fill: <>, {given}", body), x, fill, *amounts)
    assert (actual.tolist(), replica) == (expected.reshape(2, 12).tolist(), 0)


def test_batch_norms(run):
    attributes = "{epsilon = 0.125 : f32, feature_index = 1}"
    body = f"""%y:3 = "stablehlo.batch_norm_training"(%x, %scale, %offset) {attributes}
        : (<4x3x5>, <3>, <3>) -> (<4x3x5>, <3>, <3>)
      %g:3 = "stablehlo.batch_norm_grad"(%x, %scale, %y#1, %y#2, %dy) {attributes}
        : (<4x3x5>, <3>, <3>, <3>, <4x3x5>) -> (<4x3x5>, <3>, <3>)
      return %y#0, %y#1, %y#2, %g#0, %g#1, %g#2 : <4x3x5>, <3>, <3>, <4x3x5>, <3>, <3>"""
    source = function("%x: <4x3x5>, %scale: <3>, %offset: <3>, %dy: <4x3x5>", body)
    shapes = (4, 3, 5), (3,), (3,), (4, 3, 5)
    x, scale, offset, dy = (normal(*shape, seed=n) for n, shape in enumerate(shapes))

    def forward(x, scale, offset):
        mean, variance = x.mean((0, 2), keepdims=True), x.var((0, 2), keepdims=True)
        return (x - mean) / np.sqrt(variance + 0.125) * scale[:, None] + offset[:, None]

    def slope(position):
        given = [array.astype(float) for array in (x, scale, offset)]
        slopes, before = np.empty(given[position].shape), (forward(*given) * dy).sum()
        for place in np.ndindex(slopes.shape):
            given[position][place] += 1e-7
            slopes[place] = ((forward(*given) * dy).sum() - before) / 1e-7
            given[position][place] -= 1e-7
        return slopes

    expected = forward(x, scale, offset), x.mean((0, 2)), x.var((0, 2)), *map(slope, range(3))
    for actual, wanted in zip(run(source, x, scale, offset, dy), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-4)


@pytest.mark.parametrize("lower", [True, False])
def test_cholesky_reads_one_triangle(run, lower):
    root = normal(2, 7, 7)
    matrix = root @ root.mT + np.eye(7, dtype=np.float32)
    given = np.where(np.tri(7, dtype=bool), matrix, np.nan)
    body = f"""%r = stablehlo.cholesky %a, lower = {str(lower).lower()} : <2x7x7>
      return %r : <2x7x7>"""
    [actual] = run(function("%a: <2x7x7>", body), given if lower else given.mT)
    np.testing.assert_allclose(actual, np.linalg.cholesky(matrix, upper=not lower), atol=1e-5)


@pytest.mark.parametrize(("left", "lower", "turned"), list(product([True, False], repeat=3)))
def test_triangular_solve(run, left, lower, turned):
    unit, shape = left and turned, (2, 5, 3) if left else (2, 3, 5)
    a, b = normal(2, 5, 5) + 4 * np.eye(5, dtype=np.float32), normal(*shape, seed=1)
    flags = f"left_side = {left}, lower = {lower}, unit_diagonal = {unit}".lower()
    body = f"""%r = "stablehlo.triangular_solve"(%a, %b) {{{flags},
        transpose_a = #stablehlo<transpose {"TRANSPOSE" if turned else "NO_TRANSPOSE"}>}}
        : (<2x5x5>, {sized(*shape)}) -> {sized(*shape)}
      return %r : {sized(*shape)}"""
    [x] = run(function(f"%a: <2x5x5>, %b: {sized(*shape)}", body), a, b)
    a = np.where(np.eye(5) * unit, 1, np.tril(a) if lower else np.triu(a))
    a = a.mT if turned else a
    np.testing.assert_allclose(a @ x if left else x @ a, b, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["THREE_FRY", "PHILOX"])
def test_random_bits_are_those_of_xla(run, algorithm):
    jax = pytest.importorskip("jax")
    kind = getattr(jax.lax.RandomAlgorithm, f"RNG_{algorithm}")
    draw = jax.jit(lambda state: jax.lax.rng_bit_generator(state, (3, 5), "uint32", kind))
    state = np.array([5, 7, 2**32 - 2, 9], np.uint32)
    for ours, theirs in zip(run(draw.lower(state).as_text(), state), draw(state), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_map_and_reduce_precision(run):
    body = """%m = "stablehlo.map"(%a, %b) ({
        ^bb0(%x: <>, %y: <>):
        %s = stablehlo.subtract %x, %y : <>
        stablehlo.return %s : <>
      }) {dimensions = array<i64: 0>} : (<9>, <9>) -> <9>
      %r = stablehlo.reduce_precision %m, format = e3m2 : <9>
      return %r : <9>"""
    assert_agrees(run, function("%a: <9>, %b: <9>", body), normal(9) * 9, normal(9, seed=1))


def test_a_loop_whose_counter_comes_from_another_value(run):
    body = """%zero = stablehlo.constant dense<0> : <>
      %one = stablehlo.constant dense<1> : <>
      %nine = stablehlo.constant dense<9> : <>
      %r:2 = stablehlo.while(%i = %zero, %x = %start) : <>, <> cond {
        %more = stablehlo.compare LT, %i, %nine : (<>, <>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      } do {
        %next = stablehlo.add %one, %x : <>
        %twice = stablehlo.add %x, %x : <>
        stablehlo.return %next, %twice : <>, <>
      }
      return %r#0, %r#1 : <>, <>"""
    assert [*map(int, run(function("%start: <>", body, "i32"), np.int32(1)))] == [9, 16]


def test_batch_statistics_of_more_halves_than_a_half_can_count(run):
    body = """%r:3 = "stablehlo.batch_norm_training"(%x, %s, %s)
        <{epsilon = 0.0 : f32, feature_index = 1 : i64}>
        : (<70000x2>, <2>, <2>) -> (<70000x2>, <2>, <2>)
      return %r#1, %r#2 : <2>, <2>"""
    x = np.tile(np.float16([[1, -8], [5, -2]]), (35000, 1))
    moments = run(function("%x: <70000x2>, %s: <2>", body, "f16"), x, np.ones(2, np.float16))
    assert [each.tolist() for each in moments] == [[3, -5], [4, 9]]


def test_an_assertion_on_negative_constants_is_not_proved_away():
    body = """%at = arith.constant dense<[-1, 2]> : <2>
      %zero = arith.constant 0 : i64
      %r = linalg.map ins(%at, %x : <2>, <2>) outs(%x : <2>) (%a: i64, %b: i64, %c: i64) {
        %holds = arith.cmpi sge, %a, %zero : i64
        cf.assert %holds, "it is negative"
        %sum = arith.addi %a, %b : i64
        linalg.yield %sum : i64
      }
      return %r : <2>"""
    with pytest.raises(ongrain.RunError, match="it is negative"):
        ongrain.compile(function("%x: <2>", body, "i64"), "cpu")(np.int64([1, 2]))


def test_deprecated_ops_read_unsigned_integers_as_such(run):
    body = """%p = stablehlo.einsum %x, %x, config = "ij,kj->ki" : (<2x3>, <2x3>) -> tensor<2x2xi32>
      %all = stablehlo.iota dim = 0 : tensor<256xi32>
      %s = "stablehlo.torch_index_select"(%all, %x) <{dim = 0 : i64, batch_dims = 0 : i64}>
        : (tensor<256xi32>, <2x3>) -> tensor<2x3xi32>
      return %p, %s : tensor<2x2xi32>, tensor<2x3xi32>"""
    x = np.int32([[1, 200, 255], [128, 7, 0]])
    results = run(function("%x: <2x3>", body, "ui8"), x.astype(np.uint8))
    assert [each.tolist() for each in results] == [(x @ x.T).tolist(), x.tolist()]


@pytest.mark.parametrize(("name", "start"), [("add", 0), ("max", -3), ("add", 1)])
def test_a_pool_that_is_wider_than_its_image(run, name, start):
    jax, x = pytest.importorskip("jax"), np.arange(3 * 7 * 5, dtype="f4").reshape(3, 7, 5) - 9

    def pool(x):
        window, padding = (1, 90, 30), [(0, 0), (0, 83), (31, 35)]
        step = getattr(jax.lax, name)
        return jax.lax.reduce_window(
            x, np.float32(start), step, window, (1, 90, 3), padding, None, (1, 1, 2)
        )

    [actual] = run(jax.jit(pool).lower(x).as_text(), x)
    padded = np.pad(x, [(0, 0), (0, 83), (31, 35)], constant_values=start)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (90, 59), (1, 2))[:, :, ::3, :, ::2]
    expected = windows.sum((3, 4)) + start if name == "add" else windows.max((3, 4))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.bool_])
@pytest.mark.parametrize("shapes", [[(5, 8, 2, 7), (5, 2)], [(5, 3, 2), (5, 2, 7)]])
def test_a_batched_product_of_rank_3_need_not_be_one_of_matrices(run, shapes, dtype):
    jax = pytest.importorskip("jax")
    a, b = ((np.arange(np.prod(shape)).reshape(shape) % 3).astype(dtype) for shape in shapes)
    product = jax.jit(lambda a, b: jax.lax.dot_general(a, b, (([2], [1]), ([0], [0]))))
    [actual] = run(product.lower(a, b).as_text(), a, b)
    formula = "bmkn,bk->bmn" if a.ndim == 4 else "bmk,bkn->bmn"
    np.testing.assert_array_equal(actual, np.einsum(formula, a, b))
