"""Calls of programs whose sizes are symbolic."""

import gc
import pickle
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from operator import add, mul, sub

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain
from ongrain import Dim, Program, RunError, StaticSizeError, Strides
from ongrain.compiler import program as program_module
from ongrain.compiler.runtime import cpu, driver
from ongrain.compiler.runtime.device_array import DeviceArray
from ongrain.compiler.size_table import SizeTable
from ongrain.dialects.algebra.size import Symbol, evaluate, largest, smallest
from ongrain.dialects.algebra.symbols import Constraint

from .device_arrays import captured, create_stream, imitate_torch
from .programs import CUDA
from .varying import NEW, PAST, SIZES, arguments, check, step

MATRIX, CUBE = "tensor<?x?xi32>", "tensor<?x?x?xi32>"
N, K = Dim("n"), Dim("k")


def negation(tensor=MATRIX, target="cpu", **options):
    text = f"""func.func @main(%x: {tensor}) -> {tensor} {{
      %y = stablehlo.negate %x : {tensor}
      return %y : {tensor}
    }}"""
    return ongrain.compile(text, target, **options)


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


def fresh(target):
    """Not yet loaded on any device."""
    return pickle.loads(pickle.dumps(step(target)))


@pytest.fixture
def bindings(monkeypatch):
    """The calls that have gone the long way."""
    made, bind = [], program_module.bind
    monkeypatch.setattr(program_module, "bind", lambda *given: made.append(1) or bind(*given))
    return made


def test_the_table_agrees_with_the_algebra():
    symbols = [Symbol(name, 0, 99, 7) for name in "abc"]
    chance, sizes = random.Random(0), [3, -5, *(symbol.size for symbol in symbols)]
    operations = [add, sub, mul, smallest, largest]
    operations += (lambda a, b: a // largest(b, 1)), (lambda a, _: a % 6)
    for _ in range(60):
        sizes.append(chance.choice(operations)(chance.choice(sizes), chance.choice(sizes[:12])))
    table = SizeTable(symbols, {}, sizes)
    for point in [0, 0, 0], [1, 99, 2], [31, 0, 17], [64, 5, 98]:
        values, named = table.evaluate(point), dict(zip("abc", point, strict=True))
        assert [values[table.positions[x]] for x in sizes] == [evaluate(x, named) for x in sizes]


def test_the_signature_shows_dims():
    program = step("cpu")
    assert [spec.shape for spec in program.inputs] == [(3, PAST, 8), (3, NEW, 8), (PAST + NEW,)]
    assert program.outputs[0].strides == (8 * (PAST + NEW), 8, 1)
    past = program.inputs[0].shape[1]
    assert (past.min, past.max, past.hint) == (0, 100_000, 24)
    assert "int32[3, new + past, 8]" in repr(program)
    report = program.report.to_dict()
    assert [size["name"] for size in report["sizes"]] == ["new", "past"]
    assert report["tensors"][2]["shape"] == [28]
    assert report["tensors"][2]["shape_expressions"] == ["new + past"]
    assert eval(report["temp_expression"], {"past": 24, "new": 4}) == report["temp_bytes"]


def test_each_size_on_each_target(target):
    program = fresh(target)
    for sizes in SIZES:
        check(program(*arguments(*sizes)), *arguments(*sizes))


def test_each_size_in_the_simulator():
    for sizes in SIZES:
        check(step(CUDA).simulate(*arguments(*sizes)).outputs, *arguments(*sizes))


@pytest.mark.parametrize("kind", ["numpy", "torch", "DeviceArray", "torch on a GPU"])
def test_a_new_size_takes_the_short_way(kind, request, monkeypatch, bindings):
    if kind in ("numpy", "torch"):
        program = fresh("cpu")
        place = np.asarray if kind == "numpy" else pytest.importorskip("torch").asarray
    else:
        request.getfixturevalue("stand_in")
        program, is_ours = fresh(CUDA), kind == "DeviceArray"
        place = DeviceArray.from_numpy if is_ours else imitate_torch(monkeypatch).tensor
    for sizes in SIZES if kind != "torch on a GPU" else [(24, 4), (1, 1), (131, 3)]:
        check(program(*map(place, arguments(*sizes))), *arguments(*sizes))
    assert len(bindings) == 1
    old, rows, mask = arguments(5, 2)
    with pytest.raises(RunError, match="argument 'mask'"):
        program(place(old), place(rows), place(mask[1:].copy()))
    with pytest.raises(RunError, match="argument 'old'"):
        program(place(old[0]), place(rows), place(mask))
    check(program(place(np.asfortranarray(old)), place(rows), place(mask)), old, rows, mask)


def test_one_graph_serves_all_sizes(stand_in, monkeypatch):
    made, instantiate = [], stand_in.cuGraphInstantiate
    monkeypatch.setattr(
        stand_in, "cuGraphInstantiate", lambda *x: made.append(1) or instantiate(*x)
    )
    program = fresh(CUDA)
    for sizes in [(0, 0), *SIZES]:
        check(program(*arguments(*sizes)), *arguments(*sizes))
    assert len(made) == 1


def test_the_arena_grows_while_other_streams_use_it(stand_in, monkeypatch):
    program, torch, pending = fresh(CUDA), imitate_torch(monkeypatch), []
    for sizes in (2, 1), (40, 3), (3, 3), (150, 2):
        torch.stream = create_stream()
        pending.append((torch.stream, sizes, program(*map(torch.tensor, arguments(*sizes)))))
    for torch.stream, sizes, results in pending:
        check(results, *arguments(*sizes))


def test_a_captured_call_keeps_its_own_sizes(stand_in, monkeypatch):
    program, torch = fresh(CUDA), imitate_torch(monkeypatch)
    small, large = ([*map(torch.tensor, arguments(*sizes))] for sizes in [(2, 1), (90, 3)])
    program(*small)
    with captured(torch.stream) as graphs:
        results = program(*large)
    check(program(*small), *arguments(2, 1))
    with driver.open_device() as device:
        device.launch_graph(graphs[1], torch.stream)
    check(results, *arguments(90, 3))
    check(program(*large), *arguments(90, 3))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (
            [(3, 5, 8), (3, 2, 8), (6,)],
            r"argument 'mask': its shape is \(6,\), and the program was compiled for "
            r"\(new \+ past,\), with new = 2, past = 5, by argument 'old' of shape \(3, 5, 8\) "
            r"and argument 'rows' of shape \(3, 2, 8\)",
        ),
        ([(3, 5, 8), (3, 2, 9), (7,)], r"argument 'rows': .* compiled for \(3, new, 8\)$"),
        ([(3, 5), (3, 2, 8), (7,)], r"argument 'old': its shape is \(3, 5\)"),
        (
            [(3, 100_001, 8), (3, 0, 8), (100_001,)],
            "past is at most 100000, and here past = 100001, by argument 'old'",
        ),
    ],
)
def test_shapes_that_disagree(shapes, message):
    arrays = [np.broadcast_to(np.int32(1), shape) for shape in shapes]
    for call in step("cpu"), step(CUDA).simulate:
        with pytest.raises(RunError, match=message):
            call(*arrays)


def test_out_must_have_the_sizes_of_the_call():
    program = fresh("cpu")
    for past, new in SIZES:
        out = np.empty((3, past + new, 8), np.int32), np.empty(3, np.int32)
        assert program(*arguments(past, new), out=out)[0] is out[0]
        check(out, *arguments(past, new))
    with pytest.raises(RunError, match=r"`out` for .* which is \(3, 4, 8\) for these arguments"):
        program(*arguments(3, 1), out=out)


def test_a_constraint_is_checked_before_anything_runs():
    executable = step("cpu")._executable
    new, past = (symbol.size for symbol in executable.symbols)
    limit = Constraint(30 - past - new, "the positions fit their table")
    program = Program(replace(executable, constraints=(limit,)), step("cpu").report)
    check(program(*arguments(27, 3)), *arguments(27, 3))
    with pytest.raises(
        RunError, match=r"their table.* new = 4, past = 27, by argument 'old'.*'rows'"
    ):
        program(*arguments(27, 4))


def test_a_symbol_is_solved_for():
    program = negation(dynamic_shapes=[[8 * K + 1, N + K]])
    for k, n in (0, 0), (3, 2), (1, 40):
        assert_array_equal(program(x := counting(8 * k + 1, n + k)), -x)
    with pytest.raises(RunError, match=r"its shape is \(12, 5\).*k = 1"):
        program(counting(12, 5))
    with pytest.raises(RunError, match="n is at least 0, and here n = -1"):
        program(counting(17, 1))
    program = negation(CUBE, dynamic_shapes=[[N * K, N, N + K]])
    assert program(counting(0, 0, 5)).shape == (0, 0, 5)
    with pytest.raises(StaticSizeError, match="could not tell k and n") as refusal:
        negation("tensor<?xi32>", dynamic_shapes=[[N + K]])
    assert list(refusal.value.symbols) == ["k", "n"]


def test_absurd_sizes():
    program = negation(CUBE)
    assert program(np.empty((1 << 30, 0, 7), np.int32)).shape == (1 << 30, 0, 7)
    with pytest.raises(RunError, match="is at most 2147483647"):
        program(np.empty((1 << 31, 0, 7), np.int32))
    with pytest.raises(RunError, match="out of memory"):
        program(np.broadcast_to(np.int32(1), (1 << 20, 1 << 20, 1 << 18)))
    with pytest.raises(RunError, match="too large to address"):
        program(np.broadcast_to(np.int32(1), (1 << 20, 1 << 20, 1 << 20)))
    assert_array_equal(program(x := counting(2, 3, 5)), -x)


def test_a_donated_array_is_updated_at_any_size():
    program = negation(dynamic_shapes=[[N, K]], donate=[0])
    for shape in (3, 5), (0, 2), (40, 33), (1, 1):
        x = counting(*shape)
        assert program(x) is x
        assert_array_equal(x, -counting(*shape))


@pytest.mark.parametrize("is_inferred", [False, True])
def test_a_slice_of_a_larger_array_is_read_where_it_lies(is_inferred, bindings):
    cache, tensor = counting(3, 50, 8), "tensor<3x?x8xi32>"
    options = {"input_layouts": [Strides(8 * Dim("pitch"), 8, 1)]}
    if is_inferred:
        options = {"example_inputs": [cache[:, :20]]}
    program = negation(tensor, dynamic_shapes=[{1: N}], **options)
    for x in cache[:, :7], cache[:, :0], cache[:, 3:44], counting(3, 9, 8), cache[:, :1]:
        assert_array_equal(program(x), -x)
    assert len(bindings) == 1
    others = cache[::-1, :5], cache[:, ::2], np.broadcast_to(cache[0], cache.shape)
    for x in *others, counting(6, 3, 8).swapaxes(0, 1), counting(3, 81)[:, :80].reshape(3, 10, 8):
        assert_array_equal(program(x), -x)


def test_an_examples_order_of_dimensions_holds_at_any_size():
    program = negation(example_inputs=[counting(4, 6).T], dynamic_shapes=[[N, K]])
    assert program.inputs[0].strides == (1, N)
    assert [size.hint for size in program.inputs[0].shape] == [6, 4]
    assert_array_equal(program(x := counting(9, 5).T), -x)


def test_an_examples_extents_of_1_keep_their_places(bindings):
    example = counting(1, 3, 50, 8)[:, :, :1]
    program = negation(
        "tensor<?x3x?x8xi32>", example_inputs=[example], dynamic_shapes=[{0: K, 2: N}]
    )
    for x in counting(2, 3, 9, 8)[:, :, :4], counting(5, 3, 7, 8), example:
        assert_array_equal(program(x), -x)
    assert len(bindings) == 1


@pytest.mark.parametrize(
    ("layout", "strides"), [((0, 1), (1, 3)), (Strides(2 * K + 3, 2), (13, 2))]
)
def test_a_results_layout_holds_at_any_size(layout, strides):
    program = negation(dynamic_shapes=[[N, K]], output_layouts=[layout])
    assert program(counting(3, 5)).strides == tuple(4 * stride for stride in strides)
    for shape in (3, 5), (0, 4), (4, 0), (33, 70):
        assert_array_equal(program(x := counting(*shape)), -x)


def test_threads_call_at_different_sizes():
    program = fresh("cpu")

    def calls(thread):
        for n in range(60):
            given = arguments((n * 37 + thread * 11) % 300, n % 4)
            check(program(*given), *given)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(calls, range(4)))


def test_memory_is_bounded_by_the_largest_call(monkeypatch):
    program, mapped, allocate = fresh("cpu"), [], cpu.mapped_bytes
    monkeypatch.setattr(cpu, "mapped_bytes", lambda size: mapped.append(size) or allocate(size))
    memory = np.zeros(24 * 200, np.int32)

    def calls(sizes):
        for past, new in sizes:
            old, rows = (memory[: 24 * n].reshape(3, n, 8) for n in (past, new))
            program(old, rows, memory[: past + new])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    calls((n, n // 2) for n in range(101))
    assert len(mapped) < 16
    largest_need = evaluate(program._executable.arena_bytes, {"past": 100, "new": 50})
    assert max(mapped) <= 1.5 * largest_need
    tracemalloc.start()
    try:
        mapped.clear()
        before = calls([(100, 50)])
        assert calls(divmod(n, 50) for n in range(5000)) - before < 100_000
    finally:
        tracemalloc.stop()
    assert not mapped


def test_a_small_result_does_not_hold_a_large_ones_memory():
    program = negation()
    program(counting(500, 500))
    assert len(program(counting(2, 3)).base) < 100


def test_loops_and_custom_calls(target):
    sizes = ", ".join(f'{{name = "{name}", min = 0, max = 99, hint = 8}}' for name in "nk")
    text = f"""module attributes {{ongrain.sizes = [{sizes}]}} {{
    func.func @main(%x: {MATRIX}) -> {MATRIX} {{
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %one = stablehlo.constant dense<1> : tensor<i32>
      %three = stablehlo.constant dense<3> : tensor<i32>
      %last:2 = stablehlo.while(%n = %zero, %s = %x) : tensor<i32>, {MATRIX} cond {{
        %more = stablehlo.compare LT, %n, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        %next = stablehlo.add %n, %one : tensor<i32>
        %back = stablehlo.reverse %s, dims = [0] : {MATRIX}
        %sum = stablehlo.add %back, %x : {MATRIX}
        stablehlo.return %next, %sum : tensor<i32>, {MATRIX}
      }}
      %y = stablehlo.custom_call @running_sums(%last#1)
        : ({MATRIX}) -> tensor<?x?xi32, ["n", "k"]>
      %z = tensor.cast %y : tensor<?x?xi32, ["n", "k"]> to {MATRIX}
      return %z : {MATRIX}
    }} }}"""
    ongrain.register_custom_call("running_sums", lambda x: _on_host(x).cumsum(0, np.int32))
    program = ongrain.compile(text, target, dynamic_shapes=[[N, K]])
    for shape in (3, 5), (0, 4), (37, 9):
        x = counting(*shape)
        assert_array_equal(program(x), (2 * x + 2 * x[::-1]).cumsum(0))


def _on_host(array):
    return array.numpy() if isinstance(array, DeviceArray) else array
