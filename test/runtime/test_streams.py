"""Nothing waits for the GPU without need, and nothing spoils the capture of a stream."""

import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain
from ongrain import Program, RunError
from ongrain.compiler.executable import Buffer, Check, Loop
from ongrain.compiler.runtime import custom_calls, dlpack, driver, reclaim
from ongrain.compiler.runtime.device_array import DeviceArray

from . import programs
from .device_arrays import Foreign, captured, create_stream, imitate_torch
from .programs import CUDA, ROTATED, ROW_MAJOR, chain_results, counting, spec, strided
from .test_custom_calls import X, between_kernels

A, B = counting(), counting(1000)
upload = DeviceArray.from_numpy


@pytest.fixture
def torch(device, monkeypatch):
    return imitate_torch(monkeypatch)


def on_host(arrays):
    return [array.numpy() for array in arrays]


def loaded(program):
    program(A, B)
    return program


class Telling(Foreign):
    """It says which stream it works on, as CuPy's arrays do."""

    def __init__(self, array):
        super().__init__(array)
        self.stream = create_stream()
        self.__cuda_array_interface__ = {"stream": self.stream}


def test_mixed_arguments_are_ordered_without_the_host(stand_in, monkeypatch):
    torch, chain = imitate_torch(monkeypatch), loaded(programs.chain(CUDA))
    chain(upload(strided(A, ROTATED)), B)  # Loads the kernel that converts.
    host = A.copy()
    firsts = [upload(A), upload(strided(A, ROTATED)), Telling(strided(A, ROW_MAJOR)), host]
    b = torch.tensor(B)
    stand_in.waits.clear()
    results = [chain(a, b) for a in firsts]
    host[:] = 0
    del firsts[:2], chain
    assert not stand_in.waits
    for result in results:
        assert_array_equal(on_host(result), chain_results(A, B))


def test_an_owners_later_work_follows_the_call(device, torch):
    mix, b = programs.mix(CUDA, donate=True), upload(strided(B, ROTATED))
    theirs, seen = Telling(strided(A, ROW_MAJOR)), np.empty_like(A)
    mix(theirs, b)
    with device:
        device.download(seen.ctypes.data, theirs.pointer, seen.nbytes, theirs.stream)
    assert_array_equal(seen, A + 2 * B)
    assert_array_equal(mix(upload(A), torch.tensor(B)).numpy(), A + 2 * B)


def test_a_custom_call_on_the_callers_stream_does_not_wait(stand_in, monkeypatch):
    torch = imitate_torch(monkeypatch)

    def function(x):
        result, operand = (
            torch.Tensor(x.shape, x.strides, "float32"),
            dlpack.borrow(x, torch.stream),
        )
        driver.open_device().copy(result.data_ptr(), operand.pointer, X.nbytes, torch.stream)
        return result

    monkeypatch.setattr(custom_calls, "_FUNCTIONS", {"f": function})
    program, x = ongrain.compile(between_kernels(), CUDA), torch.tensor(X)
    program(x).numpy()
    stand_in.waits.clear()
    result = program(x)
    assert not stand_in.waits
    assert_array_equal(result.numpy(), X * X - X)


def checked(target, steps, donate=False):
    """y = a + 2 * b, where the first element of b is a status."""
    executable = programs.mix(target, donate)._executable
    return Program(replace(executable, schedule=steps), None)


CHECK = Check(Buffer("input", 1, 4), ("first", "second"))
THRICE = Loop(((CHECK, range(1)),), 3, (), ())


@pytest.mark.parametrize("steps", [(range(1), CHECK), (CHECK, range(1), CHECK), (THRICE, CHECK)])
def test_all_checks_take_one_wait(stand_in, steps):
    program, a, b = checked(CUDA, steps), upload(A), upload(strided(A, ROTATED))
    program(a, b)
    stand_in.waits.clear()
    result = program(a, b)
    assert stand_in.waits == ["cuStreamSynchronize"]
    assert_array_equal(result.numpy(), 3 * A)
    with pytest.raises(RunError, match="an assertion failed: second"):
        program(a, A + 2)


@pytest.mark.parametrize("steps", [(CHECK, range(1)), (THRICE,)])
def test_nothing_is_written_before_a_check_that_fails(target, steps):
    program = checked(target, steps, donate=True)
    place = np.copy if target == "cpu" else upload
    a, out = place(A), place(B)
    for options in {}, {"out": a}, {"out": out}:
        with pytest.raises(RunError, match="an assertion failed: first"):
            program(a, A + 1, **options)
        assert_array_equal([np.asarray(a), np.asarray(out)], [A, B])


@pytest.mark.parametrize("is_blocking", [False, True])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_finalizers_neither_wait_nor_spoil_a_capture(stand_in, monkeypatch, is_blocking, elsewhere):
    torch, chain = imitate_torch(monkeypatch), programs.chain(CUDA)
    pending = chain(torch.tensor(A), torch.tensor(B))
    garbage = [chain, chain(upload(A), B), upload(A), dlpack.borrow(upload(A), create_stream())]
    del chain
    with driver.open_device() as device:
        stream = int(stand_in.cuStreamCreate(int(not is_blocking))[1])
    stand_in.waits.clear()
    with captured(stream), ThreadPoolExecutor(1) as other:
        other.submit(garbage.clear).result() if elsewhere else garbage.clear()
        gc.collect()
    assert not stand_in.waits
    upload(A).numpy()
    assert_array_equal(on_host(pending), chain_results(A, B))
    assert 512 not in stand_in.allocations.values(), "the arena is still there"
    with device:
        device.synchronize_all()
    loaded(programs.mix(CUDA))
    assert stand_in.calls["cuModuleUnload"] == 2


def test_other_work_goes_on_beside_a_capture(device):
    with captured(create_stream()):
        assert_array_equal(programs.chain(CUDA)(A, B), chain_results(A, B))


def test_memory_that_was_lent_to_other_streams_does_not_pile_up(stand_in, monkeypatch):
    monkeypatch.setattr(reclaim, "POOL_RESERVE_BYTES", 5 * A.nbytes)
    mix, a, b, stream = programs.mix(CUDA), upload(A), upload(strided(B, ROTATED)), create_stream()
    for _ in range(24):
        dlpack.borrow(mix(a, b), stream)
        assert len(stand_in.allocations) <= 9
    assert stand_in.calls["cuCtxSynchronize"] == 3


def test_a_call_is_captured_and_replayed_after_its_program_is_dropped(device, torch):
    chain, a, b = programs.chain(CUDA), torch.tensor(A), torch.tensor(B)
    other = torch.tensor(A + B)
    chain(a, b)
    with captured(torch.stream) as graphs:
        results = chain(a, b)
    assert_array_equal(on_host(chain(b, a)), chain_results(B, A))
    del chain
    for first in A, A + B:
        loaded(programs.mix(CUDA))
        with device:
            device.launch_graph(graphs[1], torch.stream)
            assert_array_equal(on_host(results), chain_results(first, B))
            device.copy(a.data_ptr(), other.data_ptr(), A.nbytes, torch.stream)


def test_a_captured_program_goes_with_the_last_graph(stand_in, monkeypatch):
    torch, chain = imitate_torch(monkeypatch), programs.chain(CUDA)
    a, b = torch.tensor(A), torch.tensor(B)
    chain(a, b)
    with captured(torch.stream) as graphs:
        chain(a, b)
    del chain
    with driver.open_device() as device:
        for destroy, graph in zip(
            (device.destroy_graph, device.destroy_instance), graphs, strict=True
        ):
            upload(A)
            assert 512 in stand_in.allocations.values()
            destroy(graph)
    upload(A)
    assert 512 not in stand_in.allocations.values()


def test_what_cannot_be_captured_is_refused_and_spoils_nothing(device, torch):
    a, b, ours = torch.tensor(A), torch.tensor(strided(A, ROTATED)), upload(A)
    mix, with_check = loaded(programs.mix(CUDA)), checked(CUDA, (range(1), CHECK))
    folding = programs.move(CUDA, spec("x", (0, 1, 4)), spec("y"))
    foreign = Foreign(strided(A, ROW_MAJOR))
    with_check(a, b)
    folding(np.zeros_like(A))
    with captured(torch.stream):
        for call, reason in [
            (lambda: programs.mix(CUDA)(a, b), "not loaded; call it once before"),
            (lambda: mix(A, b), "on the host"),
            (lambda: mix(a, b, out=A.copy()), "on the host"),
            (lambda: mix(ours, b), "on another stream"),
            (lambda: mix(foreign, b), "on another stream"),
            (lambda: with_check(a, b), "needs the host for an assertion"),
            (lambda: folding(a), "the host would have to read"),
        ]:
            with pytest.raises(RunError, match=f"being captured into a CUDA graph, and .*{reason}"):
                call()
