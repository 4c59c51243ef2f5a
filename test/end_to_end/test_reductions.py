"""Long and split reductions, by value. Each test also shows that the GPU's code takes that path."""

import numpy as np
import pytest

import ongrain

from .text import assert_same_bits, count, for_gpu, function, normal, sized

ZERO = "%zero = stablehlo.constant dense<0.0> : <>"
LOWEST = {"f32": "0xFF800000", "f16": "0xFC00", "bf16": "0xFF80"}


def reduce(operand, initial, op, shape, axes):
    kept = [extent for axis, extent in enumerate(shape) if axis not in axes]
    return f"""stablehlo.reduce({operand} init: {initial}) applies stablehlo.{op}
        across dimensions = {axes} : ({sized(*shape)}, <>) -> {sized(*kept)}"""


def along_rows(operand, shape):
    types = f"({sized(shape[0])}) -> {sized(*shape)}"
    return f"stablehlo.broadcast_in_dim {operand}, dims = [0] : {types}"


def sums(shape, axes):
    kept = [extent for axis, extent in enumerate(shape) if axis not in axes]
    body = f"{ZERO}\n%0 = {reduce('%x', '%zero', 'add', shape, axes)}\nreturn %0 : {sized(*kept)}"
    return function(f"%x: {sized(*shape)}", body)


def small_integers(*shape):
    """Their sums are exact in any order, so one element lost or taken twice shows."""
    return np.random.default_rng(0).integers(1, 8, shape).astype(np.float32)


def assert_split(source):
    program = for_gpu(source)
    assert len(program.kernels) > 1
    assert program.report.temp_bytes > 0
    assert program.kernels[0].grid[0] >= 128


def passes_over(source, x):
    """The bytes that are loaded and stored, in units of the argument."""
    return sum(launch.global_bytes for launch in count(for_gpu(source))) / x.nbytes


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1_048_583,), [0]),
        ((3, 400_009), [1]),
        ((5, 3 << 17), [1]),
        ((100_003, 13), [0]),
        ((30_000, 48), [0]),
        ((307, 6, 701), [0, 2]),
    ],
)
@pytest.mark.sweep
def test_split_sums(run, shape, axes):
    source, x = sums(shape, axes), small_integers(*shape)
    assert_split(source)
    assert_same_bits(*run(source, x), np.asarray(x.sum(tuple(axes))))


@pytest.mark.parametrize("length", [400_009, 3 << 17])
def test_a_split_sum_takes_its_initial_value_once_and_has_an_epilogue(run, length):
    body = f"""%five = stablehlo.constant dense<5.0> : <>
        %0 = {reduce("%x", "%five", "add", (3, length), [1])}
        %1 = stablehlo.subtract %bias, %0 : <3>
        %2 = {along_rows("%1", (3, length))}
        %3 = stablehlo.add %x, %2 : <3x{length}>
        return %1, %3 : <3>, <3x{length}>"""
    source = function(f"%x: <3x{length}>, %bias: <3>", body)
    assert_split(source)
    x, bias = small_integers(3, length), np.float32([10, 200, 3000])
    totals, shifted = run(source, x, bias)
    assert_same_bits(totals, bias - (x.sum(1) + 5))
    assert_same_bits(shifted, x + totals[:, None])


def test_a_split_sum_shares_its_read_with_a_sibling(run):
    body = f"""{ZERO}
        %0 = {reduce("%x", "%zero", "add", (1021, 1283), [0, 1])}
        %1 = stablehlo.transpose %x, dims = [1, 0] : (<1021x1283>) -> <1283x1021>
        return %0, %1 : <>, <1283x1021>"""
    source, x = function("%x: <1021x1283>", body), small_integers(1021, 1283)
    assert_split(source)
    assert passes_over(source, x) < 2.2
    total, turned = run(source, x)
    assert total == x.sum()
    assert_same_bits(turned, x.T)


@pytest.mark.parametrize("length", [400_009, 3 << 17])
def test_a_split_argmax_finds_the_first_of_equals(run, length):
    body = f"""%low = stablehlo.constant dense<0xFF800000> : <>
        %none = stablehlo.constant dense<0> : tensor<i32>
        %iota = stablehlo.iota dim = 1 : tensor<3x{length}xi32>
        %0:2 = stablehlo.reduce(%x init: %low), (%iota init: %none) across dimensions = [1]
          : (<3x{length}>, tensor<3x{length}xi32>, <>, tensor<i32>) -> (<3>, tensor<3xi32>)
          reducer(%a: <>, %b: <>) (%i: tensor<i32>, %j: tensor<i32>) {{
            %more = stablehlo.compare GT, %a, %b : (<>, <>) -> tensor<i1>
            %same = stablehlo.compare EQ, %a, %b : (<>, <>) -> tensor<i1>
            %sooner = stablehlo.compare LT, %i, %j : (tensor<i32>, tensor<i32>) -> tensor<i1>
            %tie = stablehlo.and %same, %sooner : tensor<i1>
            %wins = stablehlo.or %more, %tie : tensor<i1>
            %value = stablehlo.select %more, %a, %b : tensor<i1>, <>
            %place = stablehlo.select %wins, %i, %j : tensor<i1>, tensor<i32>
            stablehlo.return %value, %place : <>, tensor<i32>
          }}
        return %0#0, %0#1 : <3>, tensor<3xi32>"""
    source, x = function(f"%x: <3x{length}>", body), -small_integers(3, length) - 1
    assert_split(source)
    x[0, -1] = x[1, [70_001, 70_002, 300_000]] = -0.5
    values, places = run(source, x)
    assert_same_bits(values, x.max(1))
    assert places.tolist() == x.argmax(1).tolist()


def test_two_runs_of_a_split_sum_give_the_same_bits(run):
    source, x = sums((3, 400_009), [1]), normal(3, 400_009)
    assert_same_bits(*run(source, x), *run(source, x))
    # The simulator's blocks run in one order, so only this shows that order cannot matter.
    assert not any(op in k.code for k in for_gpu(source).kernels for op in ("atom.", "\tred."))


def test_a_long_sum_does_not_stall_on_the_cpu():
    """One f32 accumulator would round every addend by up to a half."""
    x = np.random.default_rng(0).random(16_000_000, np.float32) + 1
    total = ongrain.compile(sums(x.shape, [0]), target="cpu")(x)
    np.testing.assert_allclose(total, x.sum(dtype=np.float64), rtol=1e-6)


def softmax(shape, element="f32"):
    whole = sized(*shape)
    body = f"""{ZERO}
        %low = stablehlo.constant dense<{LOWEST[element]}> : <>
        %0 = {reduce("%x", "%low", "maximum", shape, [1])}
        %1 = {along_rows("%0", shape)}
        %2 = stablehlo.subtract %x, %1 : {whole}
        %3 = stablehlo.exponential %2 : {whole}
        %4 = {reduce("%3", "%zero", "add", shape, [1])}
        %5 = {along_rows("%4", shape)}
        %6 = stablehlo.divide %3, %5 : {whole}
        return %6 : {whole}"""
    return function(f"%x: {whole}", body, element)


@pytest.mark.parametrize(
    ("element", "dtype", "length", "rtol", "atol"),
    [("f32", np.float32, 200_003, 1e-5, 0), ("f16", np.float16, 3 << 17, 1e-2, 2**-23)],
)
def test_softmax_of_long_rows(run, element, dtype, length, rtol, atol):
    x = 3 * normal(8, length, dtype=dtype)
    x[1, : length - 5] = -np.inf
    x[2, 1::2] = -np.inf
    x[3] = -np.inf
    x[4, 12_345] = np.inf
    x[5, -1] = np.nan
    x[6] = np.linspace(-20, 20, length)  # The maximum moves at every step.
    x[7] -= 1000
    source = softmax(x.shape, element)
    assert passes_over(source, x) < 3.2  # The maximum and the sum come from one read.
    with np.errstate(invalid="ignore"):
        powers = np.exp(x.astype(np.float64) - x.max(1, keepdims=True))
    np.testing.assert_allclose(*run(source, x), powers / powers.sum(1, keepdims=True), rtol, atol)


@pytest.mark.parametrize("shape", [(301, 1000), (131, 4099), (9001, 49)])
def test_a_row_that_fits_is_read_once(run, shape):
    source, x = softmax(shape), normal(*shape)
    assert passes_over(source, x) == pytest.approx(2, abs=0.05)
    powers = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(*run(source, x), powers / powers.sum(1, keepdims=True), 1e-5)


@pytest.mark.parametrize("length", [200_003, 3 << 16])
def test_variance_of_long_rows(run, length):
    shape, whole = (8, length), sized(8, length)
    body = f"""{ZERO}
        %n = stablehlo.constant dense<{length}.0> : <8>
        %0 = {reduce("%x", "%zero", "add", shape, [1])}
        %mean = stablehlo.divide %0, %n : <8>
        %1 = {along_rows("%mean", shape)}
        %2 = stablehlo.subtract %x, %1 : {whole}
        %3 = stablehlo.multiply %2, %2 : {whole}
        %4 = {reduce("%3", "%zero", "add", shape, [1])}
        %5 = stablehlo.divide %4, %n : <8>
        return %5 : <8>"""
    source, x = function(f"%x: {whole}", body), normal(*shape)
    assert passes_over(source, x) < 1.1
    x[1] += 10_000  # The mean of the squares less the square of the mean would keep no digit.
    x[2] = np.arange(length)
    x[3, 777] = np.inf
    x[4, -1] = np.nan
    x[5, [0, -1]] = -np.inf, np.inf
    x[6] = 3
    x[7, -1] = -np.inf
    with np.errstate(invalid="ignore"):
        expected = x.var(1, dtype=np.float64)
    np.testing.assert_allclose(*run(source, x), expected, rtol=1e-4)


def test_two_successive_sums_of_a_small_tile(run):
    """triton-lang/triton#4116"""
    body = f"""{ZERO}
        %0 = {reduce("%x", "%zero", "add", (2, 2, 32), [2])}
        %1 = {reduce("%0", "%zero", "add", (2, 2), [1])}
        %2 = stablehlo.add %1, %1 : <2>
        return %2 : <2>"""
    x = np.arange(128, dtype=np.float32).reshape(2, 2, 32)
    for layout in (2, 1, 0), (2, 0, 1), (0, 1, 2):
        outputs = run(function("%x: <2x2x32>", body), x, input_layouts=[layout])
        assert_same_bits(*outputs, 2 * x.sum((1, 2)))


def test_a_whole_reduction_follows_memory_order():
    """pytorch/pytorch#144431"""
    body = f"""%low = stablehlo.constant dense<{LOWEST["bf16"]}> : <>
        %0 = {reduce("%x", "%low", "maximum", (4096, 8192), [0, 1])}
        return %0 : <>"""
    source = function("%x: <4096x8192>", body, "bf16")
    by_rows, by_columns = (
        ongrain.compile(source, target="cuda", input_layouts=[layout]).kernels
        for layout in (ongrain.Strides(8192, 1), ongrain.Strides(1, 4096))
    )
    assert by_rows == by_columns
