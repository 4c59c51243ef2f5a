"""Tables, interleaved rows, non-aligned reshapes, and movement that other compilers got wrong."""

import numpy as np
import pytest

import ongrain
from ongrain.compiler.simulator import parse_kernel

from .text import assert_same_bits, concatenate, count, counted, for_gpu, function, sized


def transpose(operand, shape, order):
    types = f"({sized(*shape)}) -> {sized(*(shape[axis] for axis in order))}"
    return f"stablehlo.transpose {operand}, dims = {list(order)} : {types}"


def side_by_side(shapes, pieces):
    """Arguments %x0, %x1, ..., and the concat along axis 1 of some (op, shape)."""
    names, sizes = [f"%p{n}" for n in range(len(pieces))], [shape for _, shape in pieces]
    lines = [f"{name} = {op}" for name, (op, _) in zip(names, pieces, strict=True)]
    whole = concatenate(names, sizes, 1)
    lines += [f"%y = {whole}", f"return %y : {whole.rpartition('-> ')[2]}"]
    arguments = ", ".join(f"%x{n}: {sized(*shape)}" for n, shape in enumerate(shapes))
    return function(arguments, "\n".join(lines))


def negated(n, shape):
    return f"stablehlo.negate %x{n} : {sized(*shape)}", shape


def assert_has_table(source):
    """Only a kernel that looks its pointers up takes them as one array."""
    [kernel] = for_gpu(source).kernels
    assert len(parse_kernel(kernel.code, kernel.name).parameter_sizes) == 1


def test_a_table_for_each_operand(run):
    shapes = [(301, 5)] * 22
    pieces = [(f"stablehlo.subtract %x{n}, %x{21 - n} : <301x5>", (301, 5)) for n in range(11)]
    source, x = side_by_side(shapes, pieces), [array**2 for array in counted(*shapes)]
    assert_has_table(source)
    assert_same_bits(*run(source, *x), np.hstack([x[n] - x[21 - n] for n in range(11)]))


def test_a_table_beside_an_operand_that_all_pieces_share(run):
    shapes = [(301, 5)] * 12
    pieces = [(f"stablehlo.multiply %x{n}, %x11 : <301x5>", (301, 5)) for n in range(11)]
    source, x = side_by_side(shapes, pieces), counted(*shapes)
    assert_has_table(source)
    assert_same_bits(*run(source, *x), np.hstack([piece * x[11] for piece in x[:11]]))


def test_a_table_that_names_a_buffer_twice(run):
    shapes, order = [(301, 5)] * 7, [3, 0, 6, 3, 1, 5, 0, 2, 4, 6]
    source, x = side_by_side(shapes, [negated(n, (301, 5)) for n in order]), counted(*shapes)
    assert_has_table(source)
    assert_same_bits(*run(source, *x), -np.hstack([x[n] for n in order]))


def test_a_table_of_transposed_pieces(run):
    shapes = [(3, 517)] * 13
    pieces = [(transpose(f"%x{n}", (3, 517), (1, 0)), (517, 3)) for n in range(13)]
    source, x = side_by_side(shapes, pieces), counted(*shapes)
    assert_has_table(source)
    assert_same_bits(*run(source, *x), np.vstack(x).T)


def test_tables_among_other_pieces(run):
    shapes = [(301, width) for width in [7, *[2] * 9, 1, 70, *[3] * 10, 5]]
    pieces = [negated(n, shape) for n, shape in enumerate(shapes)]
    source, x = side_by_side(shapes, pieces), counted(*shapes)
    assert_has_table(source)
    assert_same_bits(*run(source, *x), -np.hstack(x))


@pytest.mark.parametrize(
    "pieces", [64, *(pytest.param(n, marks=pytest.mark.slow) for n in (512, 4096))]
)
def test_many_columns(run, pieces):
    """jax-ml/jax#40672"""
    shapes, names = [(400, 1)] * pieces, [f"%x{n}" for n in range(pieces)]
    body = f"%y = {concatenate(names, shapes, 1)}\nreturn %y : <400x{pieces}>"
    source, x = function(", ".join(f"{name}: <400x1>" for name in names), body), counted(*shapes)
    assert_same_bits(*run(source, *x), np.hstack(x))
    program = for_gpu(source)
    assert all(8 * len(kernel.buffers) <= 4096 for kernel in program.kernels)
    assert all(launch.store_efficiency >= 0.8 for launch in count(program))


@pytest.mark.parametrize(
    ("element", "dtype", "period", "used"),
    [
        *(("f32", "f4", 3, 3), ("f16", "f2", 2, 2), ("f64", "f8", 5, 5)),
        *(("i8", "i1", 3, 3), ("i1", "?", 4, 4)),
        *(("f32", "f4", 12, 12), ("f16", "f2", 19, 19), ("f32", "f4", 4, 3), ("f16", "f2", 11, 9)),
    ],
)
@pytest.mark.sweep
def test_deinterleaving_keeps_every_bit(run, element, dtype, period, used):
    rows, size = 9001, np.dtype(dtype).itemsize
    noise = np.random.default_rng(0).integers(0, 256, (rows, period * size), np.uint8)
    x = (noise & 1 if dtype == "?" else noise).view(dtype)
    if x.dtype.kind == "f":
        x[0], x[1] = -0.0, np.inf
        x.view(f"u{size}")[1] += np.arange(1, period + 1, dtype=f"u{size}")  # Signalling NaNs.
    lines = [
        f"%c{n} = stablehlo.slice %x [0:{rows}, {n}:{n + 1}] : (<{rows}x{period}>) -> <{rows}x1>"
        for n in range(used)
    ]
    names, types = (f"%c{n}" for n in range(used)), [f"<{rows}x1>"] * used
    lines.append(f"return {', '.join(names)} : {', '.join(types)}")
    source = function(f"%x: <{rows}x{period}>", "\n".join(lines), element)
    for output, column in zip(run(source, x), np.hsplit(x, period)[:used], strict=True):
        assert_same_bits(output, column)
    [launch] = count(for_gpu(source))
    assert launch.load_efficiency >= 0.8  # One by one, the loads would use a period's share.


COLUMN_RUNS = {
    "a roll of four": ("f16", 4, [(3, 4), (0, 3)]),
    "a roll of 32": ("f16", 32, [(7, 32), (0, 7)]),
    "odd rows": ("f16", 17, [(15, 17), (0, 8), (8, 15)]),
    "fewer columns": ("f32", 7, [(2, 5), (0, 1), (6, 7)]),
    "more columns": ("f32", 5, [(4, 5), (0, 4), (1, 3)]),
}


@pytest.mark.parametrize("negates", [False, True])
@pytest.mark.parametrize(("element", "width", "runs"), COLUMN_RUNS.values(), ids=COLUMN_RUNS)
@pytest.mark.sweep
def test_runs_of_columns_are_picked_from_whole_rows(run, element, width, runs, negates):
    rows, dtype = (1 << 19) // width + 1, f"float{element[1:]}"
    x = (np.arange(rows * width) % 2039).astype(dtype).reshape(rows, width)
    shapes, pieces = [(rows, stop - start) for start, stop in runs], [x[:, a:b] for a, b in runs]
    lines = [
        f"%c{n} = stablehlo.slice %x [0:{rows}, {a}:{b}] : ({sized(*x.shape)}) -> {sized(*shape)}"
        for n, ((a, b), shape) in enumerate(zip(runs, shapes, strict=True))
    ]
    names = [f"%c{n}" for n in range(len(runs))]
    if negates:
        lines.append(f"%n = stablehlo.negate %c0 : {sized(*shapes[0])}")
        names[0], pieces[0] = "%n", -pieces[0]
    expected = np.hstack(pieces)
    lines += [f"%y = {concatenate(names, shapes, 1)}", f"return %y : {sized(*expected.shape)}"]
    source = function(f"%x: {sized(*x.shape)}", "\n".join(lines), element)
    assert_same_bits(*run(source, x), expected)
    [launch] = count(for_gpu(source))
    assert launch.on_grain() and launch.instructions < 20 * x.size


@pytest.mark.parametrize(("width", "cell"), [(24, 2), (9, 3), (85, 1)])
@pytest.mark.sweep
def test_equal_cells_are_picked_from_whole_rows(run, width, cell):
    [x] = counted((rows := 4099, width))
    part, x = sized(rows, cell), x % 1009
    lines = [f"%s0 = stablehlo.constant dense<0.0> : {part}"]
    for n, start in enumerate(range(0, width, cell)):
        columns = f"[0:{rows}, {start}:{start + cell}]"
        lines.append(f"%c{n} = stablehlo.slice %x {columns} : ({sized(*x.shape)}) -> {part}")
        lines.append(f"%s{n + 1} = stablehlo.subtract %c{n}, %s{n} : {part}")
    source = function(f"%x: {sized(*x.shape)}", "\n".join([*lines, f"return %s{n + 1} : {part}"]))
    signs = (-1) ** np.arange(n, -1, -1)
    np.testing.assert_array_equal(*run(source, x), signs @ x.reshape(rows, -1, cell))
    [launch] = count(for_gpu(source))
    assert launch.load_efficiency >= 0.8


@pytest.mark.parametrize(
    ("shape", "first", "reshaped", "second"),
    [
        ((640, 480), (1, 0), (400, 768), (1, 0)),
        ((35, 96, 80), (2, 0, 1), (112, 50, 48), (1, 2, 0)),
    ],
)
def test_a_reshape_that_cuts_across_a_transpose(run, shape, first, reshaped, second):
    turned, result = [shape[axis] for axis in first], [reshaped[axis] for axis in second]
    body = f"""%0 = {transpose("%x", shape, first)}
        %1 = stablehlo.reshape %0 : ({sized(*turned)}) -> {sized(*reshaped)}
        %2 = {transpose("%1", reshaped, second)}
        return %2 : {sized(*result)}"""
    source, [x] = function(f"%x: {sized(*shape)}", body), counted(shape)
    assert_same_bits(*run(source, x), x.transpose(first).reshape(reshaped).transpose(second))
    assert [launch for launch in count(for_gpu(source)) if not launch.on_grain()] == []


def test_a_slice_that_starts_between_vectors(run):
    """apache/tvm#8540"""
    body = "%0 = stablehlo.slice %x [0:1, 1:3] : (<1x3>) -> <1x2>\nreturn %0 : <1x2>"
    x = np.float16([[1, 2, 3]])
    assert_same_bits(*run(function("%x: <1x3>", body, "f16"), x), x[:, 1:])


def test_an_extent_of_one_leaves_the_strides_as_declared(run):
    """pytorch/pytorch#159462"""
    body = f"""%0 = {transpose("%x", (32, 100, 1), (0, 2, 1))}
        %1 = stablehlo.convolution(%0, %w) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0],
          window = {{pad = [[1, 1]]}} {{batch_group_count = 1 : i64, feature_group_count = 1 : i64}}
          : (<32x1x100>, <64x1x3>) -> <32x64x100>
        %2 = stablehlo.broadcast_in_dim %bias, dims = [1] : (<64>) -> <32x64x100>
        %3 = stablehlo.add %1, %2 : <32x64x100>
        return %3 : <32x64x100>"""
    w, bias, x = counted((64, 1, 3), (64,), (32, 100, 1))
    [output] = run(function("%x: <32x100x1>, %w: <64x1x3>, %bias: <64>", body), x, w, bias)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x[..., 0], [(0, 0), (1, 1)]), 3, 1)
    assert_same_bits(output, np.einsum("bpk,ok->bop", windows, w[:, 0]) + bias[:, None])
    assert output.strides == (4 * 6400, 4 * 100, 4)


@pytest.mark.parametrize("shape", [(2_097_121, 2), (2, 2_097_121)])
def test_more_tiles_than_the_second_axis_of_a_grid_holds(run, shape):
    """triton-lang/triton#580"""
    body = f"%0 = {transpose('%x', shape, (1, 0))}\nreturn %0 : {sized(*shape[::-1])}"
    x = np.random.default_rng(0).integers(0, 1 << 16, shape, np.uint16).view(np.float16)
    source = function(f"%x: {sized(*shape)}", body, "f16")
    assert_same_bits(*run(source, x), x.T)
    assert all(max(kernel.grid[1:]) <= 65_535 for kernel in for_gpu(source).kernels)


def test_nested_concats_of_dynamic_widths(run):
    """pytorch/pytorch#189940"""
    two, three = (", ".join(["tensor<?x?xbf16>"] * n) for n in (2, 3))
    body = f"""%0 = stablehlo.add %x2, %x3 : tensor<?x?xbf16>
        %1 = stablehlo.add %x6, %x7 : tensor<?x?xbf16>
        %2 = stablehlo.concatenate %x0, %x1, %0, dim = 1 : ({three}) -> tensor<?x?xbf16>
        %3 = stablehlo.concatenate %x4, %x5, %1, dim = 1 : ({three}) -> tensor<?x?xbf16>
        %4 = stablehlo.concatenate %2, %3, dim = 1 : ({two}) -> tensor<?x?xbf16>
        return %4 : tensor<?x?xbf16>"""
    source = function(", ".join(f"%x{n}: tensor<?x?xbf16>" for n in range(8)), body)
    shapes = [(131, width) for width in (2048, 256, 256, 256) * 2]
    x = [(array % 127).astype("bfloat16") for array in counted(*shapes)]
    expected = np.hstack([x[0], x[1], x[2] + x[3], x[4], x[5], x[6] + x[7]])
    assert_same_bits(*run(source, *x, example_inputs=x), expected)
    [kernel] = ongrain.compile(source, target="cuda", example_inputs=x).kernels
    assert "div." not in kernel.code
    assert "rem." not in kernel.code


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_concat_takes_the_layout_of_its_pieces(target):
    """pytorch/pytorch#121613"""
    shape = 2, 320, 96, 96
    body = f"""%one = stablehlo.constant dense<1.0> : {sized(*shape)}
        %two = stablehlo.constant dense<2.0> : {sized(*shape)}
        %0 = stablehlo.add %a, %one : {sized(*shape)}
        %1 = stablehlo.add %b, %two : {sized(*shape)}
        %2 = {concatenate(["%0", "%1"], [shape] * 2, 1)}
        return %2 : <2x640x96x96>"""
    program = ongrain.compile(
        function(f"%a: {sized(*shape)}, %b: {sized(*shape)}", body),
        target=target,
        input_layouts=[ongrain.Strides(2949120, 1, 30720, 320)] * 2,
        output_layouts=["auto"],
    )
    assert program.outputs[0].strides == (5898240, 1, 61440, 640)
    assert (len(program.kernels), program.report.copies) == (1, [])


@pytest.mark.parametrize(("element", "dtype"), [("i8", np.int8), ("i16", np.int16), ("f32", "f4")])
@pytest.mark.parametrize("shift", [1, 7, 139])
def test_a_roll_by_any_amount_loads_whole_vectors(run, element, dtype, shift):
    rest = (37, 320 - shift), (37, shift)
    source = function(
        "%x: <37x320>",
        f"""%a = stablehlo.slice %x [0:37, {shift}:320] : (<37x320>) -> {sized(*rest[0])}
        %b = stablehlo.slice %x [0:37, 0:{shift}] : (<37x320>) -> {sized(*rest[1])}
        %y = {concatenate(["%a", "%b"], rest, 1)}
        return %y : <37x320>""",
        element,
    )
    x = (np.arange(37 * 320) % 251).reshape(37, 320).astype(dtype)
    assert_same_bits(run(source, x)[0], np.roll(x, -shift, 1))
    [counters] = count(for_gpu(source))
    assert counters.bytes_per_lane == 16


def test_many_pieces_of_one_producer_beside_a_piece_that_is_written_in_place(run):
    scales = [f"%s{n}" for n in range(20)]
    lines = [f"%p{n} = stablehlo.multiply %minus, {s} : <4x64>" for n, s in enumerate(scales)]
    source = function(
        ", ".join(["%x: <4x64>", "%rows: <4x64x16>", *(f"{s}: <4x64>" for s in scales)]),
        "\n".join(
            [
                "%minus = stablehlo.negate %x : <4x64>",
                *lines,
                "%z = stablehlo.constant dense<0.0> : <>",
                "%sums = stablehlo.reduce(%rows init: %z) applies stablehlo.add",
                "  across dimensions = [2] : (<4x64x16>, <>) -> <4x64>",
                "%tops = stablehlo.reduce(%sums init: %z) applies stablehlo.maximum",
                "  across dimensions = [1] : (<4x64>, <>) -> <4>",
                f"%y = {concatenate([*(f'%p{n}' for n in range(20)), '%sums'], [(4, 64)] * 21, 0)}",
                "return %y, %tops : <84x64>, <4>",
            ]
        ),
    )
    x, rows, *factors = counted((4, 64), (4, 64, 16), *[(4, 64)] * 20)
    joined, tops = run(source, x, rows, *factors)
    assert_same_bits(joined, np.concatenate([*(-x * factor for factor in factors), rows.sum(2)]))
    assert_same_bits(tops, rows.sum(2).max(1))
