"""Calls with host arrays, which behave alike on every target."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ongrain import RunError
from ongrain.compiler.runtime import runner

from . import programs
from .programs import ROTATED, ROW_MAJOR, SHAPE, counting, element_strides, spec, strided

A, B = counting(), counting(1000)
BIG_ENDIAN = np.dtype(">i4")


def field_of_records(values):
    """Its strides are not whole elements."""
    records = np.zeros(values.shape, [("value", values.dtype), ("tag", np.uint8)])
    records["value"] = values
    return records["value"]


FORMS = {
    "row-major": np.copy,
    "fortran": np.asfortranarray,
    "rotated": lambda values: strided(values, ROTATED),
    "reversed": lambda values: strided(values, (-20, 5, -1)),
    "gaps": lambda values: strided(values, (100, 11, 2)),
    "misaligned": lambda values: strided(values, ROW_MAJOR, offset=1),
    "big-endian": lambda values: values.astype(BIG_ENDIAN),
    "records": field_of_records,
}


def test_one_result_is_an_array_and_several_are_a_tuple(target):
    assert_array_equal(programs.mix(target)(A, B), A + 2 * B, strict=True)
    results = programs.chain(target)(A, B)
    assert type(results) is tuple
    assert_array_equal(results, programs.chain_results(A, B))
    assert [element_strides(result) for result in results] == [ROTATED, ROW_MAJOR]


def test_a_later_call_leaves_earlier_results_alone(target):
    chain = programs.chain(target)
    first, second = chain(A, B), chain(B, A)
    assert_array_equal(first, programs.chain_results(A, B))
    assert_array_equal(second, programs.chain_results(B, A))


def test_arguments_by_name():
    mix = programs.mix("cpu")
    assert_array_equal(mix(b=B, a=A), A + 2 * B)
    assert_array_equal(mix(A, b=B), A + 2 * B)


def test_attributes():
    chain = programs.chain("cpu")
    assert [tensor.name for tensor in chain.inputs + chain.outputs] == ["a", "b", "p", "q"]
    assert [kernel.name for kernel in chain.kernels] == ["turn", "mix", "turn", "mix"]
    assert (chain.target, chain.report.temp_bytes) == ("cpu", 512)
    assert repr(programs.mix("cpu")) == (
        "<Program (a: int32[3, 4, 5], b: int32[3, 4, 5]) -> (y: int32[3, 4, 5]) for cpu>"
    )


@pytest.mark.parametrize(
    ("arrays", "named", "message"),
    [
        ((A,), {}, r"'b' is missing; the program takes 2: \(a, b\)"),
        ((A, B, B), {}, "too many arguments: got 3"),
        ((A,), {"c": B}, "'c' is unknown"),
        ((A, B), {"a": A}, "'a' was given twice"),
        ((A, B.reshape(5, 4, 3)), {}, r"'b': its shape is \(5, 4, 3\).* for \(3, 4, 5\)"),
        ((A.view(np.uint32), B), {}, "'a': its dtype is uint32.* for int32"),
        ((A.astype(object), B), {}, "'a': its dtype is object"),
        ((A.tolist(), B), {}, "'a': a list is not an array"),
        ((A, None), {}, "'b': a NoneType is not an array"),
        ((A, B), {"out": (A, B)}, "an array for each result: 1, not 2"),
        ((A, B), {"out": np.zeros(60, np.int32)}, "`out` for 'y': its shape"),
        ((A, B), {"out": np.broadcast_to(B, SHAPE)}, "`out` for 'y' is read-only"),
        ((A, B), {"out": strided(A, (0, 5, 1))}, "`out` for 'y' has elements that overlap"),
    ],
)
def test_wrong_calls_are_refused(arrays, named, message):
    with pytest.raises(RunError, match=message):
        programs.mix("cpu")(*arrays, **named)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_arguments_and_destinations_of_any_form(target, form):
    a, b, out = form(A), form(B), form(np.zeros_like(A))
    a.flags.writeable = b.flags.writeable = False
    assert programs.mix(target)(a, b, out=out) is out
    assert_array_equal(out, A + 2 * B)


@pytest.mark.parametrize("compiled", [ROW_MAJOR, (100, 11, 2)])
def test_the_gaps_of_a_destination_are_kept(target, compiled):
    out = strided(B, (100, 11, 2))
    programs.move(target, spec("x"), spec("y", compiled))(A, out=out)
    assert_array_equal(out, A)
    out[...] = np.int32(0xEEEEEEEE - 2**32)
    assert (out.base == 0xEE).all()


def test_compiled_strides_with_gaps(target):
    result = programs.move(target, spec("x", (100, 11, 2)), spec("y", (1, 32, 4)))(A)
    assert_array_equal(result, A)
    assert element_strides(result) == (1, 32, 4)


@pytest.mark.parametrize("strides", [(0, 1, 4), (1, 1, 1), (0, 0, 0), (0, 30, 2)])
def test_compiled_strides_that_repeat_elements(target, strides):
    move = programs.move(target, spec("x", strides), spec("y"))
    folded = strided(A, strides)
    for form in (folded, folded.copy(), folded.astype(BIG_ENDIAN), strided(folded, strides, 2)):
        assert_array_equal(move(form), folded)
    with pytest.raises(RunError, match=r"'x'.* keep several elements in one place"):
        move(A)


def test_repeated_elements_are_compared_by_their_bits():
    move = programs.move("cpu", spec("x", (0,), (2,), "f4"), spec("y", (1,), (2,), "f4"))
    assert np.isnan(move(np.float32([np.nan, np.nan]))).all()
    with pytest.raises(RunError, match="in one place"):
        move(np.float32([0.0, -0.0]))


def test_strides_of_extent_one_mean_nothing():
    x = spec("x", (5, 5, 1), (3, 1, 5))
    here = ("input", 0, x)
    triple = programs.kernel("cpu", "triple", here, here, here)
    in_place = programs.program("cpu", [x], [x], [triple], donations={0: 0})
    array = strided(counting(shape=x.shape), (5, -77, 1))
    assert in_place(array) is array
    assert_array_equal(array, 3 * counting(shape=x.shape))


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.float16, ml_dtypes.bfloat16, np.float64])
def test_element_types(target, dtype):
    values = (A % 7).astype(dtype)
    move = programs.move(target, spec("x", ROTATED, dtype=dtype), spec("y", dtype=dtype))
    assert_array_equal(move(values), values, strict=True)


def test_rank_zero(target):
    move = programs.move(target, spec("x", (), ()), spec("y", (), ()))
    for scalar in (np.int32(7), np.array(7, np.int32), np.array(7, BIG_ENDIAN)):
        result = move(scalar)
        assert (type(result), result.shape, result) == (np.ndarray, (), 7)


def test_no_elements_and_no_kernels(target):
    x, y = spec("x", (3, 1), (0, 3)), spec("y", (0, 1), (3, 0))
    result = programs.program(target, [x], [y], [])(np.zeros((0, 3), np.int32))
    assert_array_equal(result, np.zeros((3, 0), np.int32), strict=True)
    assert programs.program(target, [], [], [])() == ()


def test_no_arguments(target):
    fill = programs.kernel(target, "fill", ("output", 0, spec("y")), ("constant", 0, spec("c")))
    constant = B.ravel().view(np.uint8)
    assert_array_equal(programs.program(target, [], [spec("y")], [fill], [constant])(), B)


def test_a_destination_that_is_an_argument(target):
    b = strided(B, ROTATED)
    out = b.transpose(1, 2, 0).reshape(SHAPE)
    assert np.shares_memory(out, b)
    programs.mix(target)(A, b, out=out)
    assert_array_equal(out, A + 2 * B)


def test_a_destination_that_is_just_ahead_of_an_argument(target):
    memory = np.arange(64, dtype=np.int32)
    a, out = memory[:60].reshape(SHAPE), memory[4:].reshape(SHAPE)
    programs.mix(target)(a, B, out=out)
    assert_array_equal(out, A + 2 * B)


def test_overlapping_destinations_are_assigned_in_order(target):
    def windows(memory):
        return memory[:60].reshape(4, 5, 3).transpose(2, 0, 1), memory[20:].reshape(SHAPE)

    memory, expected = np.zeros(80, np.int32), np.zeros(80, np.int32)
    programs.chain(target)(A, B, out=windows(memory))
    for window, result in zip(windows(expected), programs.chain_results(A, B), strict=True):
        window[...] = result
    assert_array_equal(memory, expected)


def test_a_donated_argument_becomes_the_result(target):
    mix, a = programs.mix(target, donate=True), strided(A, ROW_MAJOR)
    assert mix(a, B) is a
    assert mix(a, B, out=a) is a
    assert_array_equal(a, A + 4 * B)


def test_a_donated_argument_of_other_strides_is_converted(target):
    result = programs.mix(target, donate=True)(np.asfortranarray(A), B)
    assert_array_equal(result, A + 2 * B)
    assert element_strides(result) == ROW_MAJOR


def test_a_donated_result_with_a_destination(target):
    mix = programs.mix(target, donate=True)
    assert_array_equal(mix(A.copy(), B, out=np.zeros_like(A)), A + 2 * B)
    a = A.copy()
    assert_array_equal(mix(a, B, out=a[::-1]), A + 2 * B)


def test_a_donation_that_would_do_harm_is_refused(target):
    mix, a = programs.mix(target, donate=True), A.copy()
    with pytest.raises(RunError, match="'a' is donated but read-only"):
        mix(np.broadcast_to(a, SHAPE), B)
    with pytest.raises(RunError, match="'a' is donated but overlaps argument 'b'"):
        mix(a, a[::-1])
    assert_array_equal(a, A)


def test_interleaved_arguments_do_not_overlap():
    both = np.stack([A, B], axis=-1)
    assert_array_equal(programs.mix("cpu", donate=True)(both[..., 0], both[..., 1]), A + 2 * B)
    assert_array_equal(both[..., 1], B)


def test_calls_from_several_threads(target):
    chain = programs.chain(target)
    arguments = [(counting(100 * n), counting(-n)) for n in range(24)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda pair: chain(*pair), arguments))
    assert_array_equal(results, [programs.chain_results(*pair) for pair in arguments])


def test_out_of_memory(target):
    huge = spec("y", (1,), (2**58,))
    with pytest.raises(RunError, match="out of memory"):
        programs.program(target, [], [huge], [])()
    with pytest.raises(RunError, match="out of memory"):
        programs.program(target, [], [], [], arena_bytes=2**60)()


def test_a_kernel_that_its_object_does_not_define():
    mix = programs.mix("cpu")
    other = replace(mix.kernels[0], name="other")
    with pytest.raises(RunError, match="kernel 'other' cannot be loaded"):
        programs.program("cpu", mix.inputs, mix.outputs, [other])(A, B)


def test_importing_loads_nothing_heavy():
    script = "import sys, ongrain.compiler.program; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    packages = {module.partition(".")[0] for module in modules}
    assert not packages & {"torch_mlir", "llvmlite", "torch", "jax"}
    assert "cuda.bindings.driver" not in modules


def test_the_cpu_reads_a_misaligned_argument_where_it_lies(monkeypatch):
    """As the weights of a safetensors file are, whose header may have any length."""
    mix, copies, copy = programs.mix("cpu"), [], runner.copy
    monkeypatch.setattr(runner, "copy", lambda *x: copies.append(x) or copy(*x))
    a, b = strided(A, ROW_MAJOR, offset=3), strided(B, ROTATED, offset=1)
    for out in np.empty_like(A), np.empty_like(A):
        assert_array_equal(mix(a, b, out=out), A + 2 * B)
    assert not copies
    assert_array_equal(mix(a, b, out=strided(A, ROW_MAJOR, offset=1)), A + 2 * B)
    assert len(copies) == 1
