"""Small graphs that broke other compilers, restated from their public bug reports."""

import re
from itertools import permutations

import ml_dtypes
import numpy as np
import pytest

import ongrain
from ongrain import Strides

from .text import assert_same_bits, concatenate, count, counted, for_gpu, function, normal, sized

BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
MAX_PARAMETER_BYTES, MAX_GRID = 4096, (2**31 - 1, 65_535, 65_535)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def bit_patterns(shape, dtype):
    """With a prime period, so that no two rows or tiles are alike."""
    size = np.dtype(dtype).itemsize
    period = np.arange(251 if size == 1 else 31_729, dtype=f"u{size}")
    return np.resize(period, shape).view(dtype)


def transposition(shape, order, element):
    result = sized(*(shape[axis] for axis in order))
    body = f"""%y = stablehlo.transpose %x, dims = {list(order)} : ({sized(*shape)}) -> {result}
      return %y : {result}"""
    return function(f"%x: {sized(*shape)}", body, element)


def identity(shape, element):
    return function(f"%x: {sized(*shape)}", f"return %x : {sized(*shape)}", element)


def assert_on_grain(program, threshold=0.8):
    assert all(counters.on_grain(threshold) for counters in count(program, blocks=61))


@pytest.mark.parametrize("shape", [(80_000, 5, 5), (652, 5, 5), slow((64, 256, 256))])
def test_a_donated_batch_is_transposed_without_a_race(run, shape):
    """PyTorch 198280. The simulator also refuses a kernel whose threads or blocks race."""
    body = f"""%t = stablehlo.transpose %x, dims = [0, 2, 1] : ({sized(*shape)}) -> {sized(*shape)}
      %one = stablehlo.constant dense<1.0> : {sized(*shape)}
      %y = stablehlo.multiply %t, %one : {sized(*shape)}
      return %y : {sized(*shape)}"""
    source, [x] = function(f"%x: {sized(*shape)}", body), counted(shape)
    assert_same_bits(run(source, x.copy(), donate=[0])[0], x.swapaxes(1, 2))
    program = ongrain.compile(source, target="cpu", donate=[0])
    for _ in range(3):
        assert_same_bits(program(x.copy()), x.swapaxes(1, 2))
        assert_same_bits(program(same := x.copy(), out=same), x.swapaxes(1, 2))


def test_a_raw_view_of_an_intermediate_sees_eager_s_layout():
    """PyTorch 174963."""
    torch = pytest.importorskip("torch")

    def rolled_storage(x):
        return torch.roll(x, -1, 0).as_strided((5, 10), (4, 1), 0)

    x = torch.arange(100).reshape(2, 5, 2, 5).contiguous(memory_format=torch.channels_last)
    assert x.stride() == (50, 1, 25, 5)
    compiled = torch.compile(rolled_storage, backend="ongrain")
    assert torch.equal(compiled(x), rolled_storage(x))


@pytest.mark.parametrize("layout", [(0, 1), Strides((1, 2))])
def test_an_array_in_another_layout_than_declared_is_converted(run, layout):
    """JAX 23100."""
    body = """%one = stablehlo.constant dense<1.0> : <2x2>
      %y = stablehlo.add %x, %one : <2x2>
      return %y : <2x2>"""
    [y] = run(function("%x: <2x2>", body), np.float32([[10, 20], [30, 40]]), input_layouts=[layout])
    assert y.tolist() == [[11, 21], [31, 41]]


@pytest.mark.parametrize("is_constant", [True, False])
def test_nibbles_in_rows_of_odd_length_are_transposed(run, is_constant):
    """IREE 16219, with the widening on either side of the transpose."""
    x = (np.arange(42 * 13).reshape(42, 13) % 16 - 8).astype(np.int8)
    body = f"""%c = stablehlo.constant dense<{x.tolist()}> : <42x13>
      %t = stablehlo.transpose %x, dims = [1, 0] : (<42x13>) -> <13x42>
      %after = stablehlo.convert %t : (<13x42>) -> tensor<13x42xi8>
      %w = stablehlo.convert %x : (<42x13>) -> tensor<42x13xi8>
      %before = stablehlo.transpose %w, dims = [1, 0] : (tensor<42x13xi8>) -> tensor<13x42xi8>
      return %after, %before : tensor<13x42xi8>, tensor<13x42xi8>"""
    source = function("%x: <42x13>", body.replace("%x", "%c") if is_constant else body, "i4")
    for y in run(source, x.astype(ml_dtypes.int4)):
        assert_same_bits(y, x.T)


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_two_sums_in_turn_are_right_under_every_layout(run, order):
    """Triton 4116. Here the lanes' distribution follows from the layout in memory."""
    body = """%zero = stablehlo.constant dense<0.0> : <>
      %rows = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [2]
        : (<2x2x32>, <>) -> <2x2>
      %sums = stablehlo.reduce(%rows init: %zero) applies stablehlo.add across dimensions = [1]
        : (<2x2>, <>) -> <2>
      %half = stablehlo.constant dense<0.5> : <2>
      %y = stablehlo.multiply %sums, %half : <2>
      return %y : <2>"""
    x = counted((2, 2, 32))[0] ** 2
    [y] = run(function("%x: <2x2x32>", body), x, input_layouts=[order])
    assert_same_bits(y, x.sum((1, 2)) / 2)


@pytest.mark.parametrize("rows", [1, 65])
def test_a_slice_at_an_odd_offset_is_not_loaded_as_a_word(run, rows):
    """TVM 8540. The simulator faults on a misaligned access."""
    body = f"""%y = stablehlo.slice %x [0:{rows}, 1:3] : (<{rows}x3>) -> <{rows}x2>
      return %y : <{rows}x2>"""
    x = bit_patterns((rows, 3), np.float16)
    assert_same_bits(run(function(f"%x: <{rows}x3>", body, "f16"), x)[0], x[:, 1:])


@pytest.mark.parametrize("output_layouts", [None, "auto"])
def test_an_extent_of_one_leaves_no_doubt_about_strides(output_layouts):
    """PyTorch 159462."""
    body = """%y = stablehlo.convolution(%x, %w) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0],
        window = {pad = [[1, 1]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
        : (<32x1x100>, <64x1x3>) -> <32x64x100>
      %spread = stablehlo.broadcast_in_dim %b, dims = [1] : (<64>) -> <32x64x100>
      %z = stablehlo.add %y, %spread : <32x64x100>
      return %z : <32x64x100>"""
    source = function("%x: <32x1x100>, %w: <64x1x3>, %b: <64>", body)
    x, w, b = (each % 17 for each in counted((32, 100, 1), (64, 1, 3), (64,)))
    arrays = np.lib.stride_tricks.as_strided(x, (32, 1, 100), (400, 4, 4)), w, b
    program = ongrain.compile(source, "cpu", arrays, output_layouts=output_layouts)
    y, padded = program(*arrays), np.pad(arrays[0], [(0, 0), (0, 0), (1, 1)])
    assert_same_bits(y, sum(padded[..., k : k + 100] * w[..., k] for k in range(3)) + b[:, None])
    assert tuple(step // 4 for step in y.strides) == program.outputs[0].strides
    assert output_layouts or program.outputs[0].strides == (6400, 100, 1)


LONG_MOVES = [((3, 64, 512, 512), (0, 1, 2, 3)), ((2_097_121, 2), (1, 0)), ((2, 2_097_121), (1, 0))]


@pytest.mark.parametrize(("shape", "order"), LONG_MOVES)
@pytest.mark.parametrize("fusion", ["tiled", "blind"])
def test_a_long_axis_fits_the_grid(shape, order, fusion):
    """Triton 580."""
    program = ongrain.compile(transposition(shape, order, "f16"), target="cuda", fusion=fusion)
    assert program.kernels
    assert all(np.less_equal(kernel.grid, MAX_GRID).all() for kernel in program.kernels)


@pytest.mark.parametrize(("shape", "order"), [slow(*LONG_MOVES[0]), *LONG_MOVES[1:]])
def test_a_long_axis_is_moved_whole(run, shape, order):
    x = bit_patterns(shape, np.float16)
    assert_same_bits(run(transposition(shape, order, "f16"), x)[0], x.transpose(order))


def thin_concat(pieces):
    names = [f"%x{n}" for n in range(pieces)]
    body = f"%y = {concatenate(names, [(400, 1)] * pieces, 1)}\nreturn %y : <400x{pieces}>"
    return function(", ".join(f"{name}: <400x1>" for name in names), body)


@pytest.mark.parametrize("pieces", [64, 512, slow(4096)])
def test_many_thin_pieces_are_joined(run, pieces):
    """JAX 40672. `python -m ongrain.benchmarks.scale` has the time that it takes to compile."""
    arrays = counted(*[(400, 1)] * pieces)
    assert_same_bits(run(thin_concat(pieces), *arrays)[0], np.hstack(arrays))


@pytest.mark.parametrize("pieces", [64, 512, slow(4096)])
def test_many_thin_pieces_fit_the_parameters_and_are_stored_in_lines(pieces):
    program = for_gpu(thin_concat(pieces))
    assert len(program.kernels) <= 1 + pieces // 256
    for kernel, counters in zip(program.kernels, count(program, blocks=61), strict=True):
        assert 8 * len(kernel.buffers) <= MAX_PARAMETER_BYTES
        assert counters.store_efficiency >= 0.8


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_reduction_follows_memory_and_not_the_logical_order(target):
    """PyTorch 144431."""
    body = """%low = stablehlo.constant dense<0xFF80> : <>
      %y = stablehlo.reduce(%x init: %low) applies stablehlo.maximum across dimensions = [0, 1]
        : (<4096x8192>, <>) -> <>
      return %y : <>"""
    source = function("%x: <4096x8192>", body, "bf16")
    rows, columns = (
        ongrain.compile(source, target=target, input_layouts=[Strides(strides)])
        for strides in [(8192, 1), (1, 4096)]
    )
    assert [kernel.code for kernel in rows.kernels] == [kernel.code for kernel in columns.kernels]
    if target == "cpu":
        x = np.zeros((8192, 4096), BF16).T
        x[4001, 8111] = 3
        assert columns(x) == 3


def nested_concat():
    def half(n):
        return f"""%s{n} = stablehlo.add %c{n}, %d{n} : tensor<?x?xbf16>
          %h{n} = stablehlo.concatenate %a{n}, %b{n}, %s{n}, dim = 1
            : ({", ".join(["tensor<?x?xbf16>"] * 3)}) -> tensor<?x?xbf16>"""

    body = f"""{half(0)} {half(1)}
      %y = stablehlo.concatenate %h0, %h1, dim = 1
        : (tensor<?x?xbf16>, tensor<?x?xbf16>) -> tensor<?x?xbf16>
      return %y : tensor<?x?xbf16>"""
    return function(", ".join(f"%{x}{n}: tensor<?x?xbf16>" for n in (0, 1) for x in "abcd"), body)


WIDTHS = [2048, 256, 256, 256] * 2


def test_a_nested_concat_of_symbolic_widths_divides_by_nothing():
    """PyTorch 189940."""
    examples = [np.empty((8192, width), BF16) for width in WIDTHS]
    program = ongrain.compile(nested_concat(), "cuda", examples)
    [kernel] = program.kernels
    assert not re.search(r"\b(div|rem)\.[su](32|64)", kernel.code)
    assert_on_grain(program)


def test_a_nested_concat_of_symbolic_widths_is_right(run):
    arrays = [normal(37, width, dtype=BF16, seed=n) for n, width in enumerate(WIDTHS)]
    a, b, c, d, e, f, g, h = arrays
    [y] = run(nested_concat(), *arrays, example_inputs=arrays)
    assert_same_bits(y, np.hstack([a, b, c + d, e, f, g + h]))


def test_a_concat_of_channels_last_tensors_stays_channels_last():
    """PyTorch 121613."""
    shape = 2, 320, 96, 96
    body = f"""%one = stablehlo.constant dense<1.0> : {sized(*shape)}
      %two = stablehlo.constant dense<2.0> : {sized(*shape)}
      %p = stablehlo.add %a, %one : {sized(*shape)}
      %q = stablehlo.add %b, %two : {sized(*shape)}
      %y = {concatenate(["%p", "%q"], [shape] * 2, 1)}
      return %y : <2x640x96x96>"""
    source = function(f"%a: {sized(*shape)}, %b: {sized(*shape)}", body)
    a, b = (each.transpose(0, 3, 1, 2) for each in counted(*[(2, 96, 96, 320)] * 2))
    program = ongrain.compile(source, "cpu", [a, b], output_layouts="auto")
    assert program.outputs[0].strides == (5_898_240, 1, 61_440, 640)
    assert len(program.kernels) == 1 and not program.report.to_dict()["copies"]
    assert_same_bits(program(a, b), np.concatenate([a + 1, b + 2], 1))


def test_an_8_bit_matrix_changes_its_order_on_grain():
    """PyTorch 113560."""
    source = identity((32_768, 8192), "f8E4M3FN")
    program = ongrain.compile(source, target="cuda", output_layouts=[Strides((1, 32_768))])
    assert len(program.kernels) == 1
    assert_on_grain(program)


@pytest.mark.parametrize("shape", [(768, 320), slow((32_768, 8192))])
def test_an_8_bit_matrix_keeps_its_values_in_the_other_order(shape):
    x = bit_patterns(shape, FP8)
    y = ongrain.compile(identity(shape, "f8E4M3FN"), target="cpu", output_layouts=[(0, 1)])(x)
    assert y.strides == (1, shape[0])
    assert_same_bits(y, x)
