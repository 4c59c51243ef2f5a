"""Given layouts hold, and those that the compiler chooses are the best by its model."""

from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain
from ongrain import Strides
from ongrain.compiler.frontends import Source
from ongrain.compiler.options import Options
from ongrain.compiler.pipeline import IMPORT
from ongrain.dialects.algebra.memory_layout import MemoryLayout
from ongrain.dialects.context import mlir_context
from ongrain.dialects.layout import result_layouts, set_result_layouts
from ongrain.dialects.support.entry import entry_function, target_of
from ongrain.dialects.support.ops import body_of, name_of, shape_of
from ongrain.passes.analysis.layouts import Layouts
from ongrain.passes.backend import backend_of
from ongrain.passes.fuse import Fuse
from ongrain.passes.fuse.buffer_layouts import BufferLayouts
from ongrain.passes.kernel_ir.accesses import accesses_of, mixes_directions
from ongrain.passes.kernel_ir.trace import Refusal
from ongrain.passes.layouts.assign_layouts import AssignLayouts
from ongrain.passes.layouts.lower_concat import LowerConcat
from ongrain.passes.schedule.kernel import describe_kernel
from ongrain.passes.schedule.work import fusion_layouts, work_in

from . import operations as ops
from .graph import Graph

ROTATED, CHANNELS_LAST = (1, 2, 0), (1, 3, 2, 0)


def counting(*shape, start=0):
    """Small enough that sums are exact."""
    return ops.argument(
        (np.arange(start, start + np.prod(shape)) % 251).astype("f4").reshape(shape)
    )


def add(x, y):
    return ops.elementwise("add", x, y)


def element_strides(array):
    return tuple(step // array.itemsize for step in array.strides)


# Graphs that leave buffers between kernels. Each takes a factor for its size.


def reduction_read_across(n):
    """The sums are made in one order, and read again and again in another."""
    x, y = counting(24 * n, 4, 40 * n, 5), counting(6, 5, 40 * n, 24 * n)
    sums = ops.transpose(ops.reduce("add", x, [1]), [2, 1, 0])
    shifted = add(ops.broadcast(sums, y.shape, [1, 2, 3]), y)
    return Graph((x, y), (ops.reduce("maximum", shifted, [1]),))


def automatic_reduction(n):
    x = counting(24 * n, 3, 40 * n, 5)
    sums = ops.reduce("add", x, [1])
    return Graph((x,), (sums,), input_layouts={x: (0, 3, 2, 1)}, output_layouts={sums: "auto"})


def chain_of_reductions(n):
    x = counting(2, 72 * n, 3, 120 * n)
    first = ops.reduce("add", x, [2])
    second = ops.reduce("maximum", first, [0])
    layouts = {"input_layouts": {x: (1, 3, 0, 2)}, "output_layouts": {second: "auto"}}
    return Graph((x,), (second,), **layouts)


def gathered_rows(n):
    """A gather wants its table's rows contiguous, and the table's producer does not."""
    x = counting(100 * n, 56 * n, 3)
    table = ops.elementwise("negate", x)
    indices = ops.argument((np.arange(300 * n, dtype=np.int32) * 7) % (100 * n))
    return Graph((x, indices), (ops.gather(table, indices, 0),), input_layouts={x: (0, 1, 2)})


def joined_reductions(n):
    x, y = counting(64 * n, 3, 128), counting(64 * n, 5, 256, start=1)
    whole = ops.concatenate([ops.reduce("add", each, [1]) for each in (x, y)], 1)
    layouts = {"input_layouts": {x: (0, 2, 1), y: (0, 2, 1)}, "output_layouts": {whole: "auto"}}
    return Graph((x, y), (whole,), **layouts)


GRAPHS = [
    reduction_read_across,
    automatic_reduction,
    chain_of_reductions,
    gathered_rows,
    joined_reductions,
]


def fuse(graph):
    module = Source.read(graph.text()).parse()
    options = {"input_layouts": None, "output_layouts": None} | graph.options()
    Options("cuda", None, constants=None, donate=(), **options).apply(module)
    for step in (*IMPORT, AssignLayouts(), Fuse(), LowerConcat()):
        step.run(module)
    return module


def kernels_of(module):
    """From the IR alone, as the tile pass will see them."""
    function = entry_function(module)
    layouts = Layouts(function)
    for op in body_of(function):
        if name_of(op) == "layout.fusion":
            work = work_in(op)
            layout_of = fusion_layouts(work, [layouts[x] for x in (*op.operands, *op.results)])
            yield describe_kernel(work, layout_of, backend_of(target_of(module)).scheduler)


def seconds(module):
    try:
        return sum(kernel.seconds for kernel in kernels_of(module))
    except Refusal:
        return np.inf


def exhaustive_seconds(module, graph):
    """The least over every order of every free buffer."""
    *body, end = body_of(entry_function(module))
    returned = zip(end.operands, graph.results, strict=True)
    bound = {value for value, result in returned if graph.output_layouts.get(result) != "auto"}
    bound |= {piece for op in body if name_of(op) == "layout.join" for piece in op.operands}
    free = [v for op in body if "layouts" in op.attributes for v in op.results if v not in bound]
    assert free

    def place(value, layout):
        layouts = result_layouts(op := value.owner)
        layouts[value.result_number] = layout
        set_result_layouts(op, layouts)
        corner = [0] * value.type.rank
        for piece in op.operands if name_of(op) == "layout.join" else ():
            place(piece, layout.window(corner, shape_of(piece)))
            corner[op.dim.value] += shape_of(piece)[op.dim.value]

    def priced(orders):
        for value, order in zip(free, orders, strict=True):
            place(value, MemoryLayout.dense(shape_of(value), order))
        return seconds(module)

    return min(map(priced, product(*(permutations(range(v.type.rank)) for v in free))))


@pytest.mark.parametrize("make", GRAPHS)
def test_no_orders_are_better_by_exhaustive_search(make, monkeypatch):
    graph = make(12)
    with mlir_context():
        chosen = seconds(module := fuse(graph))
        assert chosen <= 1.005 * exhaustive_seconds(module, graph)
        monkeypatch.setattr(BufferLayouts, "settle", lambda *_, **__: None)
        assert chosen < seconds(fuse(graph)), "the first assignment was as good already"


@pytest.mark.parametrize("fusion", ["tiled", "block"])
@pytest.mark.parametrize("make", GRAPHS)
def test_values_survive_the_choice(run, make, fusion):
    graph = replace(make(2), fusion=fusion)
    assert graph.mismatch(run(graph.text(), *graph.arrays(), **graph.options())) is None


@pytest.mark.parametrize("make", GRAPHS)
def test_block_mode_makes_no_kernel_mix_directions(make, monkeypatch):
    def mixing():
        stages = [stage for kernel in kernels_of(fuse(graph)) for stage, _ in kernel.stages]
        return sum(mixes_directions(accesses_of(s)) and not s.moves_only for s in stages)

    graph = replace(make(12), fusion="block")
    with mlir_context():
        chosen = mixing()
        monkeypatch.setattr(BufferLayouts, "settle", lambda *_, **__: None)
        assert chosen <= mixing()


@pytest.mark.parametrize("fusion", ["blind", "off"])
def test_modes_for_comparison_do_not_choose(fusion):
    graph = automatic_reduction(2)
    strides = {
        mode: ongrain.compile(graph.text(), "cpu", **graph.options() | {"fusion": mode})
        .outputs[0]
        .strides
        for mode in (fusion, "tiled")
    }
    assert strides == {fusion: (400, 5, 1), "tiled": (1, 240, 48)}


@pytest.mark.parametrize("n", [1, 20])
def test_a_copy_goes_once_its_sides_agree(run, n):
    """The sums start out row-major, between a kernel and a result that are both column-major."""
    x = counting(12 * n, 20 * n, 3)
    sums = ops.reduce("add", x, [2])
    table = ops.gather(sums, ops.constant(np.int32([5, 1, 3])), 1)
    layouts = {"input_layouts": {x: (0, 1, 2)}, "output_layouts": {sums: (0, 1), table: (0, 1)}}
    graph = Graph((x,), (table, sums), **layouts)
    report = ongrain.compile(graph.text(), "cuda", **graph.options()).report
    assert (len(report.kernels), report.temp_bytes) == (2, 0)
    assert graph.mismatch(run(graph.text(), *graph.arrays(), **graph.options())) is None


@pytest.mark.parametrize("shape", [(3, 5), (300, 500)])
def test_an_automatic_transpose_is_a_straight_copy(run, shape):
    x = counting(*shape)
    text = Graph((x,), (ops.transpose(x, [1, 0]),)).text()
    [result] = run(text, x.array(), output_layouts="auto")
    assert_array_equal(result, x.array().T)
    assert element_strides(result) == (1, shape[1])
    assert ongrain.compile(text, "cuda", output_layouts="auto").kernels[0].shared_bytes == 0


@pytest.mark.parametrize("channels", [(3, 5), (64, 128)])
def test_channels_last_pieces_concatenate_to_channels_last(run, channels):
    pieces = tuple(counting(2, count, 20, 7, start=count) for count in channels)
    graph = Graph(pieces, (ops.concatenate(pieces, 1),))
    options = {"input_layouts": [CHANNELS_LAST] * 2, "output_layouts": "auto"}
    [result] = run(graph.text(), *graph.arrays(), **options)
    assert graph.mismatch([result]) is None
    assert result.transpose(0, 2, 3, 1).flags.c_contiguous


def test_layout_modes_of_the_source(run):
    t = "tensor<2x3x5xf32>"
    text = f"""func.func @main(%x: {t} {{mhlo.layout_mode = "{{1,2,0}}"}})
        -> ({t} {{mhlo.layout_mode = "{{0,2,1}}"}}, {t} {{mhlo.layout_mode = "auto"}},
            {t} {{mhlo.layout_mode = "default"}}) {{
      %0 = stablehlo.negate %x : {t}
      %1 = stablehlo.add %x, %x : {t}
      return %0, %1, %x : {t}, {t}, {t}
    }}"""
    assert ongrain.compile(text, "cpu").inputs[0].strides == (15, 1, 3)
    results = run(text, x := counting(2, 3, 5).array())
    assert_array_equal(results, [-x, 2 * x, x])
    assert list(map(element_strides, results)) == [(1, 10, 2), (15, 1, 3), (15, 5, 1)]


@pytest.mark.parametrize(
    ("layout", "strides"),
    [(None, (7200, 90, 1)), (ROTATED, (7200, 1, 80)), (Strides(2, 700, 7), (2, 700, 7))],
)
def test_strides_with_gaps_and_zeros(run, layout, strides):
    x = counting(3, 100, 190).array()[:, :80, :180:2]
    y = np.broadcast_to(counting(90, 3).array().T[:, None], x.shape)
    arguments = ops.argument(x), ops.argument(y)
    text = Graph(arguments, (add(*arguments),)).text()
    inputs = [Strides(19000, 190, 2), Strides(1, 0, 3)]
    [result] = run(text, x, y, input_layouts=inputs, output_layouts=[layout])
    assert_array_equal(result, x + y)
    assert element_strides(result) == strides


def test_a_tensor_that_is_used_and_also_returned_in_another_shape(run):
    jax = pytest.importorskip("jax")
    x, v = (np.arange(6 * 37 * n, dtype="f4").reshape(6, 37, n) % 7 for n in (41, 9))

    def attend(x, v):
        weights = x * x - v[:, :1, :1]
        return weights.reshape(2, 3, 37, 41), weights.mT @ v

    for actual, expected in zip(
        run(jax.jit(attend).lower(x, v).as_text(), x, v), attend(x, v), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)
