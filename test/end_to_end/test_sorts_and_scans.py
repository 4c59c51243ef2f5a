"""Sorts, top-k and running totals, against NumPy, at lengths that take each method."""

import numpy as np
import pytest

import ongrain

from .text import assert_same_bits, count, for_gpu, function, normal, sized

slow = pytest.mark.slow


def argsort(shape, axis, direction="LT"):
    keys = sized(*shape)
    places = f"tensor<{keys[1:-1]}xi32>"
    body = f"""%i = stablehlo.iota dim = {axis} : {places}
      %r:2 = "stablehlo.sort"(%x, %i) ({{
        ^bb0(%a: <>, %b: <>, %m: tensor<i32>, %n: tensor<i32>):
        %less = stablehlo.compare {direction}, %a, %b : (<>, <>) -> tensor<i1>
        stablehlo.return %less : tensor<i1>
      }}) {{dimension = {axis}, is_stable = true}} : ({keys}, {places}) -> ({keys}, {places})
      return %r#0, %r#1 : {keys}, {places}"""
    return function(f"%x: {keys}", body)


def with_ties(*shape):
    return np.round(normal(*shape) * max(shape) ** 0.5) + np.float32(0)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((3, 1), 1),
        ((37, 3), 0),
        ((2, 257), 1),
        pytest.param((65, 3), 0, marks=slow),
        pytest.param((50021,), 0, marks=slow),
    ],
)
def test_sorts_are_stable_and_put_nans_last(run, shape, axis):
    x = with_ties(*shape)
    x.flat[::11], x.flat[1::17] = np.nan, np.inf
    values, order = run(argsort(shape, axis), x)
    assert_same_bits(order, np.argsort(x, axis, kind="stable").astype(np.int32))
    assert_same_bits(values, np.take_along_axis(x, order, axis))


def test_a_comparator_that_admits_equals_loses_nothing(run):
    values, order = run(argsort((60,), 0, "GE"), x := with_ties(60))
    assert_same_bits(values, np.sort(x)[::-1])
    assert sorted(order) == list(range(60))


@slow
def test_the_code_of_a_sort_does_not_grow_with_its_length():
    short, long = (for_gpu(argsort((length,), 0)).kernels for length in (1 << 8, 1 << 20))
    assert len({kernel.name for kernel in long}) <= len({kernel.name for kernel in short}) + 2


@pytest.mark.parametrize(
    ("length", "k"),
    [(7, 7), (61, 3), pytest.param(1031, 9, marks=slow), pytest.param(50257, 50, marks=slow)],
)
def test_top_k_takes_the_first_of_equals(run, length, k):
    x = with_ties(2, length)
    x[1, -k:] = 9999  # They are all in the last group, which is not full.
    results = f"{sized(2, k)}, tensor<2x{k}xi32>"
    body = f"""%r:2 = chlo.top_k(%x, k = {k}) : {sized(2, length)} -> ({results})
      return %r#0, %r#1 : {results}"""
    values, order = run(function(f"%x: {sized(2, length)}", body), x)
    assert_same_bits(order, np.argsort(-x, kind="stable")[:, :k].astype(np.int32))
    assert_same_bits(values, np.take_along_axis(x, order, 1))


@pytest.mark.parametrize(
    ("dtype", "direction", "length", "k"),
    [
        (np.float32, "GT", 1237, 301),
        pytest.param(np.float16, "LT", 999, 100, marks=slow),
        pytest.param(np.float64, "LT", 131, 70, marks=slow),
        pytest.param(np.uint32, "GT", 4100, 1000, marks=slow),
        pytest.param(np.int16, "LT", 777, 500, marks=slow),
    ],
)
def test_a_cpu_selects_many_by_their_bits(dtype, direction, length, k):
    x = np.round(normal(length, 3) * 3).astype(np.int64).astype(dtype)
    x[:, 2] = 7
    if is_float := np.issubdtype(dtype, np.floating):
        x[::19, 0], x[1::23, 0], x[2::29, 0], x[3::5, 1] = np.nan, -np.nan, -np.inf, -0.0
    name = f"{'f' if is_float else 'ui' if dtype == np.uint32 else 'i'}{8 * x.itemsize}"
    whole, few = f"{length}x3", f"{k}x3"
    cut = f"""%few = stablehlo.slice %r#1 [0:{k}, 0:3] : (tensor<{whole}xi32>) -> tensor<{few}xi32>
      return %few : tensor<{few}xi32>"""
    body = argsort(x.shape, 0, direction).partition("{\n")[2].partition("return %r#0")[0] + cut
    source = function(f"%x: {sized(*x.shape)}", body).replace("f32", name)
    keys = np.nan_to_num(x.astype(np.float64), nan=np.inf) * (1 if direction == "LT" else -1)
    actual = ongrain.compile(source, target="cpu")(x)
    assert_same_bits(actual, np.argsort(keys, 0, kind="stable")[:k].astype(np.int32))


@pytest.mark.parametrize(("length", "k", "direction"), [(1203, 17, "LT"), (779, 101, "GE")])
def test_a_cpu_finds_the_first_few_without_a_loop(length, k, direction):
    x = np.round(normal(length, 3) * 3) + np.float32(0)
    x[::97], x[-1, 1] = np.nan, -np.inf
    whole, few = sized(length, 3)[1:-1], sized(k, 3)[1:-1]
    cut = f"""%few = stablehlo.slice %r#1 [0:{k}, 0:3] : (tensor<{whole}xi32>) -> tensor<{few}xi32>
      return %few : tensor<{few}xi32>"""
    body = argsort(x.shape, 0, direction).partition("{\n")[2].partition("return %r#0")[0] + cut
    program = ongrain.compile(function(f"%x: {sized(*x.shape)}", body), target="cpu")
    keys = x if direction == "LT" else -np.nan_to_num(x, nan=np.inf)
    assert_same_bits(program(x), np.argsort(keys, 0, kind="stable")[:k].astype(np.int32))
    assert not any(kernel.name.startswith("unit") for kernel in program.kernels)


def cumulative(shape, axis, step, first, element="f32", backwards=False):
    reach = [extent - 1 if n == axis else 0 for n, extent in enumerate(shape)]
    padding = [[0, size] if backwards else [size, 0] for size in reach]
    body = f"""%first = stablehlo.constant dense<{first}> : <>
      %r = "stablehlo.reduce_window"(%x, %first) ({{
        ^bb0(%a: <>, %b: <>): {step}
        stablehlo.return %s : <>
      }}) {{window_dimensions = array<i64: {", ".join(str(size + 1) for size in reach)}>,
        padding = dense<{padding}> : tensor<{len(shape)}x2xi64>}}
        : ({sized(*shape)}, <>) -> {sized(*shape)}
      return %r : {sized(*shape)}"""
    return function(f"%x: {sized(*shape)}", body, element)


ADD = "%s = stablehlo.add %a, %b : <>"


@pytest.mark.parametrize(
    ("shape", "axis", "backwards"),
    [
        ((17, 3), 0, True),
        ((2, 4099), 1, False),
        ((3, 273, 5), 1, True),
        pytest.param((1000003,), 0, False, marks=slow),
    ],
)
def test_running_sums(run, shape, axis, backwards):
    x = (normal(*shape) * 1e6).astype(np.int32)
    turned = (lambda array: np.flip(array, axis)) if backwards else np.asarray
    [actual] = run(cumulative(shape, axis, ADD, 0, "i32", backwards), x)
    assert_same_bits(actual, turned(np.cumsum(turned(x), axis, np.int32)))


def test_a_first_value_that_is_no_identity_counts_for_each_place_of_padding(run):
    [actual] = run(cumulative((70,), 0, ADD, 1, "i32"), np.zeros(70, np.int32))
    assert actual.tolist() == list(range(70, 0, -1))


def test_a_running_maximum_starts_from_its_first_value(run):
    x = normal(2000) + np.linspace(-9, 9, 2000, dtype=np.float32)
    [actual] = run(cumulative((2000,), 0, "%s = stablehlo.maximum %a, %b : <>", 0.5), x)
    assert_same_bits(actual, np.maximum.accumulate(x).clip(0.5))


def test_a_combiner_of_several_ops(run):
    step = """%p = stablehlo.multiply %a, %b : <>
      %q = stablehlo.add %a, %b : <>
      %s = stablehlo.add %p, %q : <>"""
    x = (normal(1500) * 99).astype(np.int32) * 2
    [actual] = run(cumulative((1500,), 0, step, 0, "i32"), x)
    assert_same_bits(actual, np.cumprod(x + 1, dtype=np.int32) - 1)


def test_half_sums_accumulate_in_single(run):
    [actual] = run(cumulative((5000,), 0, ADD, 0.0, "f16"), np.ones(5000, np.float16))
    assert_same_bits(actual, np.arange(1, 5001).astype(np.float16))


def test_a_long_scan_is_a_few_passes_on_grain():
    kernels = count(for_gpu(cumulative((1 << 20,), 0, ADD, 0.0)), blocks=31)
    assert sum(kernel.dram_bytes for kernel in kernels) < 4 * (4 << 20)
    for kernel in (kernel for kernel in kernels if kernel.dram_bytes >= 1 << 20):
        assert min(kernel.load_efficiency, kernel.store_efficiency, kernel.dram_efficiency) >= 0.8
