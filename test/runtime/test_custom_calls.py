"""Custom calls, from source text to results, on each runtime."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain
from ongrain import CompileError, RunError, register_custom_call
from ongrain.compiler.runtime import custom_calls, dlpack
from ongrain.compiler.runtime.device_array import DeviceArray

from .device_arrays import Foreign, create_stream, imitate_torch
from .programs import CUDA, strided

T = "tensor<2x3x5xf32>"
X = np.arange(30, dtype=np.float32).reshape(2, 3, 5)
ROTATED, ROW_MAJOR = (1, 2, 0), (2, 1, 0)
STRIDES = {ROTATED: (15, 1, 3), ROW_MAJOR: (15, 5, 1), (0, 2, 1): (1, 10, 2)}


@pytest.fixture(autouse=True)
def registry(monkeypatch):
    monkeypatch.setattr(custom_calls, "_FUNCTIONS", {})


@pytest.fixture(
    params=["cpu", "simulate", "stand_in", pytest.param("real_driver", marks=pytest.mark.gpu)]
)
def build(request):
    """Compiles to a function of NumPy arrays that returns a tuple, and has the `program`."""
    if request.param in ("stand_in", "real_driver"):
        request.getfixturevalue(request.param)

    def build(text, **options):
        program = ongrain.compile(text, "cpu" if request.param == "cpu" else CUDA, **options)

        def run(*arrays):
            if request.param == "simulate":
                return program.simulate(*arrays).outputs
            results = program(*arrays)
            return results if isinstance(results, tuple) else (results,)

        run.program = program
        return run

    return build


def layouts(operands, results):
    def listed(orders):
        return ", ".join(f"dense<{list(o) or ''}> : tensor<{len(o)}xindex>" for o in orders)

    return f"{{operand_layouts = [{listed(operands)}], result_layouts = [{listed(results)}]}}"


def record(name, function):
    """Registers a function of NumPy arrays. Returns the arrays and element strides that it got."""
    seen = SimpleNamespace(arrays=[], strides=[])

    def recording(*arrays):
        arrays = [np.asarray(array) for array in arrays]
        seen.arrays += [array.copy() for array in arrays]
        seen.strides += [tuple(s // array.itemsize for s in array.strides) for array in arrays]
        return function(*arrays)

    register_custom_call(name, recording)
    return seen


def between_kernels(operand=ROTATED, result=(0, 2, 1)):
    """f(x * x) - x"""
    return f"""func.func @main(%x: {T}) -> {T} {{
      %0 = stablehlo.multiply %x, %x : {T}
      %1 = stablehlo.custom_call @f(%0) {layouts([operand], [result])} : ({T}) -> {T}
      %2 = stablehlo.subtract %1, %x : {T}
      return %2 : {T}
    }}"""


@pytest.mark.parametrize("fusion", ["tiled", "block", "blind", "off"])
def test_operands_arrive_in_the_required_layout(build, fusion):
    seen = record("f", lambda x: np.ascontiguousarray(x.cumsum(1)))
    run = build(between_kernels(), fusion=fusion)
    assert_array_equal(run(X), [(X * X).cumsum(1) - X])
    assert seen.strides == [STRIDES[ROTATED]]
    if fusion in ("tiled", "blind"):
        assert len(run.program.kernels) == 2


def test_a_result_in_another_layout_is_added_by_one_kernel_on_grain():
    shape, t = (8, 64, 32, 32), "tensor<8x64x32x32xf32>"
    text = f"""func.func @main(%x: {t}, %y: {t}) -> {t} {{
      %0 = stablehlo.custom_call @f(%x) {layouts([(3, 2, 1, 0)], [(1, 0, 2, 3)])} : ({t}) -> {t}
      %1 = stablehlo.add %0, %y : {t}
      return %1 : {t}
    }}"""
    record("f", lambda x: x[::-1])
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    run = ongrain.compile(text, CUDA).simulate(x, 3 * x)
    assert_array_equal(run.outputs, [x[::-1] + 3 * x])
    [counters] = run.kernels
    assert min(counters.load_efficiency, counters.store_efficiency, counters.dram_efficiency) >= 0.8
    assert counters.bank_conflicts == 0


def test_buffers_that_agree_are_used_where_they_lie(build):
    """The transpose and the reshape change no address, so there is no kernel at all."""
    u, v = "tensor<2x5x3xf32>", "tensor<6x5xf32>"
    text = f"""func.func @main(%x: {T}) -> {u} {{
      %0 = stablehlo.transpose %x, dims = [0, 2, 1] : ({T}) -> {u}
      %1 = stablehlo.reshape %x : ({T}) -> {v}
      %2 = stablehlo.custom_call @f(%0, %1) {layouts([ROTATED, (1, 0)], [ROTATED])}
        : ({u}, {v}) -> {u}
      return %2 : {u}
    }}"""
    seen = record("f", lambda a, b: a + b[-1, 0])
    run = build(text, output_layouts="auto")
    assert_array_equal(run(X), [X.transpose(0, 2, 1) + 25])
    assert seen.strides == [(15, 1, 5), (5, 1)]
    assert run.program.outputs[0].strides == (15, 1, 5)
    assert (run.program.kernels, run.program.report.temp_bytes) == ((), 0)


def test_every_kind_of_operand(build):
    kinds = (
        T,
        "tensor<1x3x5xf32>",
        "tensor<2x2xi32>",
        "tensor<4xi1>",
        "tensor<0x3xf32>",
        "tensor<f16>",
    )
    text = f"""func.func @main(%x: {T}, %y: tensor<f16>) {{
      %0 = stablehlo.slice %x [1:2, 0:3, 0:5] : ({T}) -> {kinds[1]}
      %1 = stablehlo.constant dense<[[1, 2], [3, 4]]> : {kinds[2]}
      %2 = stablehlo.constant dense<true> : {kinds[3]}
      %3 = stablehlo.constant dense<> : {kinds[4]}
      stablehlo.custom_call @f(%x, %0, %1, %2, %3, %y)
        {layouts([ROW_MAJOR, ROW_MAJOR, (0, 1), (0,), (1, 0), ()], [])} : ({", ".join(kinds)}) -> ()
      return
    }}"""
    seen = record("f", lambda *_: None)
    build(text, input_layouts=[ongrain.Strides(40, 8, 1), None])(X, np.float16(7))
    expected = X, X[1:], [[1, 2], [3, 4]], [True] * 4, np.zeros((0, 3)), 7
    for array, wanted in zip(seen.arrays, expected, strict=True):
        assert_array_equal(array, wanted)
    assert seen.strides[:3] == [(15, 5, 1), (15, 5, 1), (1, 2)]


def test_several_results_and_unsigned_types(build):
    a, b, c = "tensor<3x5xui8>", "tensor<5xui32>", "tensor<0xi8>"
    text = f"""func.func @main(%x: {a}) -> ({b}, {b}, {a}, {c}) {{
      %0:4 = stablehlo.custom_call @f(%x) : ({a}) -> ({a}, {b}, tensor<i8>, {c})
      %1 = stablehlo.maximum %0#0, %x : {a}
      return %0#1, %0#1, %1, %0#3 : {b}, {b}, {a}, {c}
    }}"""
    empty = np.zeros(0, np.int8)
    seen = record("f", lambda x: (~x, x.sum(0, np.uint32), np.int8(-1), empty))
    x = np.arange(15, dtype=np.uint8).reshape(3, 5) * 17
    expected = x.sum(0), x.sum(0), np.maximum(~x, x), empty
    for result, wanted in zip(build(text)(x), expected, strict=True):
        assert_array_equal(result, wanted)
    assert seen.arrays[0].dtype == np.uint8


def test_results_packed_in_a_tuple(build):
    packed = f"tuple<{T}, {T}>"
    text = f"""func.func @main(%x: {T}) -> {T} {{
      %0 = stablehlo.custom_call @f(%x) {layouts([ROW_MAJOR], [ROW_MAJOR, ROTATED])}
        : ({T}) -> {packed}
      %1 = stablehlo.get_tuple_element %0[1] : ({packed}) -> {T}
      return %1 : {T}
    }}"""
    record("f", lambda x: (x, x + 1))
    assert_array_equal(build(text)(X), [X + 1])


def test_effects_are_kept_in_order_and_other_calls_are_pure(build):
    text = f"""func.func @main(%x: {T}) -> {T} {{
      %0 = stablehlo.add %x, %x : {T}
      stablehlo.custom_call @log(%0) : ({T}) -> ()
      %unused = stablehlo.custom_call @tick(%x) {{has_side_effect = true}} : ({T}) -> {T}
      %dead = stablehlo.custom_call @unregistered(%x) : ({T}) -> {T}
      stablehlo.custom_call @log(%0) : ({T}) -> ()
      stablehlo.custom_call @log(%x) : ({T}) -> ()
      return %0 : {T}
    }}"""
    events = []
    record("log", lambda x: events.append(x.max()))
    record("tick", lambda x: events.append("tick") or x)
    assert_array_equal(build(text)(X), [2 * X])
    assert events == [58, "tick", 58, 29]


def test_siblings_are_not_fused_across_a_call_that_one_needs(build):
    t = "tensor<64x96xf32>"
    text = f"""func.func @main(%x: {t}) -> ({t}, {t}) {{
      %0 = stablehlo.negate %x : {t}
      %1 = stablehlo.custom_call @f(%0) : ({t}) -> {t}
      %2 = stablehlo.add %1, %x : {t}
      %3 = stablehlo.add %0, %x : {t}
      return %2, %3 : {t}, {t}
    }}"""
    record("f", lambda x: x[::-1])
    x = np.arange(64 * 96, dtype=np.float32).reshape(64, 96)
    assert_array_equal(build(text)(x), [x - x[::-1], 0 * x])


def test_arrays_of_a_call_are_never_windows_of_a_concat(build):
    t, whole = "tensor<4x256xf32>", "tensor<4x768xf32>"
    text = f"""func.func @main(%x: {t}) -> ({whole}, {t}) {{
      %0 = stablehlo.negate %x : {t}
      %1 = stablehlo.custom_call @f(%0) : ({t}) -> {t}
      %2 = stablehlo.add %x, %x : {t}
      %3 = stablehlo.concatenate %0, %1, %2, dim = 1 : ({t}, {t}, {t}) -> {whole}
      %4 = stablehlo.custom_call @f(%3) : ({whole}) -> {whole}
      return %4, %1 : {whole}, {t}
    }}"""
    seen = record("f", lambda x: x[::-1])
    x = np.arange(1024, dtype=np.float32).reshape(4, 256)
    joined, piece = build(text, fusion="off")(x)
    assert_array_equal(joined, np.concatenate([-x, -x[::-1], 2 * x], 1)[::-1])
    assert_array_equal(piece, -x[::-1])
    assert seen.strides == [(256, 1), (768, 1)]


def test_a_donated_operand_is_not_overwritten_under_the_function(build):
    text = f"""func.func @main(%x: {T}) -> ({T}, {T}) {{
      %0:2 = stablehlo.custom_call @f(%x) : ({T}) -> ({T}, {T})
      return %0#0, %0#1 : {T}, {T}
    }}"""
    register_custom_call("f", lambda x: (np.asarray(x) + 1, x))
    assert_array_equal(build(text, donate=[0])(X.copy()), [X + 1, X])


def test_a_layout_constraint_decides_an_automatic_result(build):
    text = f"""func.func @main(%x: {T}) -> {T} {{
      %0 = stablehlo.custom_call @LayoutConstraint(%x) {layouts([ROW_MAJOR], [ROTATED])}
        : ({T}) -> {T}
      return %0 : {T}
    }}"""
    run = build(text, output_layouts="auto")
    assert run.program.outputs[0].strides == STRIDES[ROTATED]
    assert_array_equal(run(X), [X])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: None, " must return 1 array, not 0"),
        (lambda x: (x, x), " must return 1 array, not 2"),
        (
            lambda x: x[0],
            r", result 0: it is float32\[3, 5\], and the call declares float32\[2, 3, 5\]",
        ),
        (lambda x: x.astype(np.float64), ", result 0: it is float64"),
        (lambda x: 1.0, ", result 0: a float is not an array"),
        (lambda x: 1 // 0, " raised ZeroDivisionError"),
    ],
)
def test_a_function_that_misbehaves(build, function, message):
    record("f", function)
    run = build(between_kernels())
    with pytest.raises(RunError, match=f"custom call 'f'{message}"):
        run(X)
    record("f", lambda x: x)
    assert_array_equal(run(X), [X * X - X])


def test_an_unregistered_name():
    with pytest.raises(CompileError, match="custom call @f is not registered") as caught:
        ongrain.compile(between_kernels(), "cpu")
    assert caught.value.location.line == 3
    assert "ongrain.register_custom_call('f', function)" in caught.value.hint


def test_registering_what_cannot_be_called():
    with pytest.raises(CompileError, match="a name and a function"):
        register_custom_call(np.negative, "f")


def test_operands_on_the_host_are_read_only_and_outlive_the_program():
    kept = []
    register_custom_call("f", lambda x: kept.append(x) or x)
    ongrain.compile(between_kernels(), "cpu")(X)
    gc.collect()
    assert not kept[0].flags.writeable
    assert_array_equal(kept[0], X * X)


def test_a_sampled_simulation_calls_nothing():
    seen = record("f", lambda x: x)
    assert len(ongrain.compile(between_kernels(), CUDA).simulate(X, blocks=1).kernels) == 2
    assert not seen.arrays


def test_graphs_are_split_around_calls_and_the_host_never_waits(stand_in):
    negate = f"func.func @main(%x: {T}) -> {T} {{ %0 = stablehlo.negate %x : {T} return %0 : {T} }}"
    register_custom_call("f", ongrain.compile(negate, CUDA, input_layouts=[ROTATED]))
    program = ongrain.compile(between_kernels(), CUDA, fusion="off")
    arguments = [DeviceArray.from_numpy(X + n) for n in range(3)]
    waits = stand_in.calls["cuStreamSynchronize"]
    results = [program(x) for x in arguments]
    assert (stand_in.calls["cuStreamSynchronize"], stand_in.calls["cuCtxSynchronize"]) == (waits, 0)
    assert (stand_in.calls["cuGraphInstantiate"], stand_in.calls["cuGraphLaunch"]) == (2, 6)
    for n, result in enumerate(results):
        assert_array_equal(result.numpy(), -((X + n) ** 2) - (X + n))


def test_a_library_that_works_on_a_stream_of_its_own(device):
    """It takes the operand by DLPack, and its copy to the result is pending when it returns."""
    stream, result = create_stream(), Foreign(strided(0 * X, STRIDES[ROTATED]))

    def function(x):
        operand = dlpack.borrow(x, stream)
        assert operand.steps == (60, 4, 12)
        device.copy(result.pointer, operand.pointer, X.nbytes, stream)
        return result

    register_custom_call("f", function)
    program = ongrain.compile(between_kernels(), CUDA)
    assert_array_equal(program(DeviceArray.from_numpy(X)).numpy(), X * X - X)


def test_a_call_from_another_stream_than_the_default(stand_in, monkeypatch):
    torch = imitate_torch(monkeypatch)
    register_custom_call("f", lambda x: x)
    program = ongrain.compile(between_kernels(), CUDA)
    results = [program(torch.tensor(X + n)) for n in range(2)]
    for n, result in enumerate(results):
        assert_array_equal(result.numpy(), (X + n) ** 2 - (X + n))


def test_a_call_of_its_own_program_is_an_error_and_no_deadlock(stand_in):
    register_custom_call("f", lambda x: program(x))
    program = ongrain.compile(between_kernels(), CUDA)
    with pytest.raises(RunError, match="cannot call its own program"):
        program(X)
