"""Each form of GPU kernel, compiled once for symbolic sizes and run at many."""

import re

import numpy as np
import pytest

import ongrain
from ongrain.dialects.algebra.size import LARGEST, Symbol

from . import symbolic_operations as ops
from .fuzz import check_program, local_bytes
from .graph import BF16, F32
from .symbolic_generator import SymbolicGenerator
from .symbolic_graph import SymbolicGraph

F16, I8, I32 = np.dtype("f2"), np.dtype("i1"), np.dtype("i4")
slow = pytest.mark.slow
a, b, c = (Symbol(name, 0, LARGEST, 10).size for name in "abc")


def compiled(function, dtype, *shapes, target="cuda", **hints):
    """It must be right at 0, 1, a tile's edge and its neighbours, a prime and a large size."""
    source = SymbolicGenerator(0)
    source.fits = lambda *_: True
    arguments = tuple(source.drawn(shape, dtype, -3, 4) for shape in shapes)
    graph = SymbolicGraph(arguments, (function(*arguments),), hints=hints)
    graph = graph.without_unused_arguments()
    program = ongrain.compile(graph.text(), target=target, cache=False)
    assert len(list(graph.cases())) >= 6
    assert check_program(program, graph, target) is None
    return program


def code_of(program):
    return "".join(kernel.code for kernel in program.kernels)


def transposed(x):
    return ops.transpose(x, [1, 0])


def product(x, y, dtype=F32):
    return ops.dot_general(x, y, [0, 1], [1, 2], [], [1], dtype)


def in_loops(code):
    """The instructions from each loop's label to its branch back."""
    return "".join(each[0] for each in re.finditer(r"(?s)(\$L__\w+):.*bra(.uni)? \s*\1;", code))


@pytest.mark.parametrize("shapes", [[(a, 96)] * 2, [(a, b, 8)] * 2, [(3, 4 * a)] * 2], ids=str)
def test_vectors_are_whole_where_every_size_keeps_them_aligned(shapes):
    program = compiled(lambda x, y: ops.elementwise("add", x, y), F32, *shapes, a=4096)
    accesses = re.findall(r"(?:ld|st)\.global\S+", code_of(program))
    assert accesses and all(".v4." in each for each in accesses)


def test_a_hint_that_is_aligned_gives_no_vector():
    program = compiled(transposed, F32, (a, b), a=1024, b=1024)
    assert not re.search(r"(?:ld|st)\.global\S*\.v[24]", code_of(program))
    [launch] = program.simulate(np.zeros((1024, 1024), F32), blocks=13).kernels
    assert launch.on_grain(0.99) and launch.shared_wavefronts


@pytest.mark.parametrize("dtype", [pytest.param(I8, marks=slow), F16])
def test_narrow_rows_that_start_anywhere_go_by_aligned_pieces(dtype):
    program = compiled(transposed, dtype, (a, b), a=1501, b=2051)
    [launch] = program.simulate(np.zeros((1501, 2051), dtype), blocks=31).kernels
    assert launch.on_grain(0.7)
    assert launch.global_bytes >= 192 * launch.global_requests


def test_many_pieces_of_a_symbolic_width_are_one_launch():
    program = compiled(lambda *xs: ops.concatenate(xs, 1), F32, *[(a, b)] * 24, a=512, b=8)
    assert len(program.kernels) == 1


def test_a_concat_at_a_symbolic_offset_is_written_in_vectors():
    def appended(past, new):
        return ops.concatenate([past, ops.elementwise("negate", new)], 1)

    program = compiled(appended, F16, (3, a, 64), (3, b, 64), a=512, b=16)
    assert len(program.kernels) == 1
    assert all(".v4." in each for each in re.findall(r"st\.global\S+", code_of(program)))


@pytest.mark.parametrize("row", [a, 64 * a], ids=str)
def test_a_long_row_is_split_among_blocks(row):
    program = compiled(lambda x: ops.reduce("add", x, [1]), F32, (2, row), a=1 << 20)
    assert len(program.kernels) == 2


def test_a_variance_takes_one_pass_over_a_symbolic_row():
    def squares(x):
        total = ops.reduce("add", x, [1])
        length = ops.broadcast(ops.number(a + 1, F32), total.shape, [])
        mean = ops.broadcast(ops.elementwise("divide", total, length), x.shape, [0])
        centered = ops.elementwise("subtract", x, mean)
        return ops.reduce("add", ops.elementwise("multiply", centered, centered), [1])

    program = compiled(squares, F32, (150, a + 1), a=100_000)
    assert sum(kernel.predicted.global_bytes for kernel in program.report.kernels) < 61_000_000


def test_a_reshape_across_symbolic_extents_divides_once_in_each_thread():
    def recut(x, y):
        tiled = ops.reshape(ops.broadcast(y, (b, a), [1]), (a, b))
        return ops.reduce("add", ops.elementwise("xor", x, tiled), [1])

    code = code_of(compiled(recut, I32, (a, b), (a,), a=700, b=900))
    assert "mul.hi" in in_loops(code)
    assert not re.search(r"\b(div|rem)\.", in_loops(code))


@pytest.mark.parametrize(
    ("dtype", "left", "right"),
    [
        (F16, (a, 96), (96, 72)),
        pytest.param(BF16, (a, b), (b, c), marks=slow),
        (F16, (72, 8 * b), (8 * b, 64)),
        pytest.param(I8, (40, b), (b, c), marks=slow),
    ],
    ids=str,
)
def test_products_of_any_size_are_on_tensor_cores(dtype, left, right):
    total = I32 if dtype == I8 else F32
    program = compiled(lambda x, y: product(x, y, total), dtype, left, right, a=512, b=256, c=384)
    assert "mma.sync" in code_of(program)
    assert local_bytes(program.kernels[0].code) == 0


@pytest.mark.parametrize(
    "right", [(128, 64), *(pytest.param(x, marks=slow) for x in [(8 * b, 64), (b, c)])], ids=str
)
def test_products_of_any_size_take_wgmma(right):
    hints = {"a": 1024, "b": 256, "c": 256}
    program = compiled(product, BF16, (a, right[0]), right, target="cuda:sm_90a", **hints)
    assert "wgmma" in code_of(program)
    assert ("cp.async.bulk.tensor" in code_of(program)) == (right == (128, 64))


def test_a_ragged_k_adds_nothing_of_what_is_computed_from_its_padding():
    def of_powers(x, y):
        return product(ops.elementwise("exponential", x), ops.elementwise("exponential", y))

    compiled(of_powers, F32, (33, a), (a, 40), a=256)


def test_a_symbolic_k_is_split_into_a_fixed_number_of_parts():
    first, _ = compiled(product, F16, (16, a), (a, 64), a=1 << 16).kernels
    assert type(first.grid[0]) is int


def test_rows_of_two_symbolic_extents_are_divided_outside_the_loop_over_k():
    def of_heads(x, w):
        return ops.dot_general(x, w, [0, 1, 2, 3], [1, 3, 4], [], [1, 3], F32)

    code = code_of(compiled(of_heads, F16, (a, 8, b, 32), (8, 32, 64), a=64, b=128))
    assert "mma.sync" in in_loops(code)
    assert not re.search(r"\b(div|rem|mul\.hi)\.u64", in_loops(code))


@pytest.mark.parametrize(
    "labels",
    [["b01f", "01io", "b01f"], pytest.param(["bf01", "oi01", "bf01"], marks=slow)],
    ids=str,
)
def test_a_convolution_takes_any_batch_height_and_width(labels):
    def convolved(x, w):
        return ops.convolution(x, w, labels, 1, [2, 1], [1, 1], [[1, 1]] * 2)

    extents = {"b": c, "0": a + 1, "1": b + 1, "f": 16}, {"0": 3, "1": 3, "i": 16, "o": 24}
    shapes = ([sizes[x] for x in each] for sizes, each in zip(extents, labels[:2], strict=True))
    assert "mma.sync" in code_of(compiled(convolved, F16, *shapes, a=55, b=55, c=8))
