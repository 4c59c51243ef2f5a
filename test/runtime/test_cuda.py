"""Tests that take `device` run on the stand-in and on a GPU. Those that look inside the driver
take `stand_in`."""

import copy
import gc
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain
from ongrain import RunError
from ongrain.compiler.runtime import dlpack, driver, transfer
from ongrain.compiler.runtime.arrays import describe
from ongrain.compiler.runtime.device_array import DeviceArray
from ongrain.compiler.runtime.driver import DEFAULT_STREAM
from ongrain.compiler.runtime.reclaim import reclaimer_of

from . import programs
from .device_arrays import Foreign, create_stream, imitate_torch
from .programs import CUDA, ROTATED, ROW_MAJOR, chain_results, counting, spec, strided

A, B = counting(), counting(1000)
upload = DeviceArray.from_numpy
LAYOUTS = [(ROW_MAJOR, 0), (ROW_MAJOR, 4), (ROTATED, 3), ((-20, 5, -1), 0), ((100, 11, 2), 0)]


def on_host(arrays):
    return [array.numpy() for array in arrays]


def test_without_a_driver(monkeypatch, stand_in):
    def missing():
        raise ModuleNotFoundError("No module named 'cuda'")

    monkeypatch.setattr(driver, "load_bindings", missing)
    assert driver.visible_architecture() is None
    with pytest.raises(RunError, match=r"no GPU is available.*program\.simulate"):
        programs.mix(CUDA)(A, B)


def test_with_a_driver_but_no_gpu(stand_in):
    stand_in.capabilities = []
    assert driver.visible_architecture() is None
    with pytest.raises(RunError, match=r"CUDA_ERROR_NO_DEVICE.*program\.simulate"):
        programs.mix(CUDA)(A, B)


def test_a_gpu_older_than_the_target(stand_in):
    stand_in.capabilities = [(8, 6)]
    assert driver.visible_architecture() == "sm_86"
    assert not stand_in.calls["cuDevicePrimaryCtxRetain"]
    with pytest.raises(RunError, match="compiled for cuda:sm_90, and Stand-in is only sm_86"):
        programs.mix("cuda:sm_90")(A, B)


def test_graph_replay_with_new_pointers(device):
    """Nothing waits until the end, so each launch must keep the pointers that it was given."""
    chain = programs.chain(CUDA)
    a, b = upload(A), upload(B)
    results = [chain(a, b), chain(b, a), chain(a, a), chain(a, upload(A + B))]
    expected = [(A, B), (B, A), (A, A), (A, A + B)]
    for result, arguments in zip(results, expected, strict=True):
        assert [type(array) for array in result] == [DeviceArray, DeviceArray]
        assert [array.strides for array in result] == [ROTATED, ROW_MAJOR]
        assert_array_equal(on_host(result), chain_results(*arguments))


def test_one_kernel_is_launched_directly_with_no_copy_and_no_wait(stand_in):
    mix, a, b = programs.mix(CUDA), upload(A), upload(strided(B, ROTATED))
    out = mix(a, b)
    for options in {"out": out}, {}:
        mix(a, b, **options)
        stand_in.calls.clear()
        mix(a, b, **options)
        assert stand_in.calls == {"cuCtxPushCurrent": 1, "cuLaunchKernel": 1, "cuCtxPopCurrent": 1}


def test_a_program_is_loaded_once_and_only_changed_nodes_are_updated(stand_in):
    chain, a, b, other = programs.chain(CUDA), upload(A), upload(B), upload(-B)
    stand_in.calls.clear()
    out = chain(a, b)
    chain(a, b, out=out)
    assert not stand_in.calls["cuGraphExecKernelNodeSetParams"]
    chain(a, other, out=out)
    expected = {
        "cuModuleLoadDataEx": 2,
        "cuMemcpyHtoDAsync": 1,  # The constant.
        "cuMemAllocFromPoolAsync": 4,  # It, the arena and two results.
        "cuGraphInstantiate": 1,
        "cuGraphExecKernelNodeSetParams": 1,
        "cuGraphLaunch": 3,
        "cuLaunchKernel": 0,
    }
    assert {name: stand_in.calls[name] for name in expected} == expected
    assert_array_equal(on_host(out), chain_results(A, -B))


@pytest.mark.parametrize("offset", [0, 4, 8, 1])
def test_vector_accesses_and_large_shared_memory(device, offset):
    x = counting(shape=(32, 4))
    out = Foreign(strided(-x, (4, 1), offset))
    programs.reverse_rows()(Foreign(strided(x, (4, 1), offset)), out=out)
    assert_array_equal(out.numpy(), x[::-1])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_device_arrays_of_any_layout(device, layout):
    a, b = Foreign(strided(A, *layout)), Foreign(strided(B, *layout))
    assert_array_equal(programs.mix(CUDA)(a, b).numpy(), A + 2 * B)
    out, expected = Foreign(strided(A, *layout)), Foreign(strided(A + 2 * B, *layout))
    assert programs.mix(CUDA)(a, b, out=out) is out
    assert_array_equal(out.numpy(), A + 2 * B)
    assert (out.memory.numpy() == 0xEE).sum() == (expected.memory.numpy() == 0xEE).sum()


@pytest.mark.parametrize("dtype", [np.bool_, ml_dtypes.bfloat16, np.int64])
def test_conversion_of_other_element_types(device, dtype):
    values = (A % 7).astype(dtype)
    move = programs.move(CUDA, spec("x", ROTATED, dtype=dtype), spec("y", dtype=dtype))
    assert_array_equal(move(Foreign(strided(values, ROW_MAJOR))).numpy(), values, strict=True)


def test_device_arrays_that_repeat_elements(device):
    folded = strided(A, (0, 1, 4))
    assert_array_equal(programs.mix(CUDA)(Foreign(folded), B).numpy(), folded + 2 * B)
    move = programs.move(CUDA, spec("x", (0, 1, 4)), spec("y"))
    assert_array_equal(move(upload(folded.copy())).numpy(), folded)
    assert_array_equal(move(Foreign(strided(folded, (0, 1, 4), offset=4))).numpy(), folded)
    with pytest.raises(RunError, match="in one place"):
        move(upload(A))


def test_aliasing_and_donation_on_the_device(device):
    a = upload(A)
    assert programs.move(CUDA, spec("x", ROTATED), spec("y"))(a, out=a) is a
    donating = programs.mix(CUDA, donate=True)
    assert donating(a, upload(B)) is a
    with pytest.raises(RunError, match="donated but overlaps"):
        donating(a, a)
    assert_array_equal(a.numpy(), A + 2 * B)


def test_device_arrays_with_no_elements(device):
    x = spec("x", (3, 1), (0, 3))
    result = programs.program(CUDA, [x], [x], [])(upload(np.zeros((0, 3), np.int32)))
    assert (result.pointer, result.numpy().shape) == (0, (0, 3))
    assert dlpack.borrow(result, DEFAULT_STREAM).shape == (0, 3)


def test_a_device_array_is_simulated_but_not_given_to_the_cpu(device):
    a = Foreign(strided(A, (-20, 5, -1)))
    assert_array_equal(programs.mix(CUDA).simulate(a, upload(B)).outputs[0], A + 2 * B)
    with pytest.raises(RunError, match="compiled for the CPU, and was given an array on a GPU"):
        programs.mix("cpu")(a, B)


def test_a_producer_is_told_the_stream_and_gets_its_memory_back_idle(stand_in):
    mix, a = programs.mix(CUDA, donate=True), Foreign(strided(A, ROW_MAJOR))
    mix(a, upload(strided(B, ROTATED)))
    assert a.streams == [DEFAULT_STREAM]
    assert_array_equal(stand_in.memory.read(a.pointer, 240).view(np.int32), (A + 2 * B).ravel())


def test_torchs_current_stream_is_used(device, monkeypatch):
    torch, mix = imitate_torch(monkeypatch), programs.mix(CUDA)
    result = mix(torch.tensor(A), torch.tensor(B))
    assert isinstance(result, torch.Tensor)
    assert_array_equal(result.numpy(), A + 2 * B)
    pending = mix(upload(A), upload(B))
    assert_array_equal(mix(pending, torch.tensor(B)).numpy(), A + 4 * B)
    foreign = Foreign(strided(A, ROW_MAJOR))
    assert_array_equal(mix(foreign, torch.tensor(B)).numpy(), A + 2 * B)
    assert foreign.streams == [torch.stream]


@pytest.mark.parametrize(("compiled", "lent"), [(ROTATED, ROTATED), ((1, 32, 4), ROW_MAJOR)])
def test_jax_is_lent_results_without_gaps(device, monkeypatch, compiled, lent):
    jax = SimpleNamespace(enable_x64=nullcontext, dlpack=SimpleNamespace(from_dlpack=lambda x: [x]))
    monkeypatch.setitem(sys.modules, "jax", jax)
    array = type("Array", (Foreign,), {"__module__": "jax"})(strided(A, ROW_MAJOR))
    (result,) = programs.move(CUDA, spec("x"), spec("y", compiled))(array)
    assert result.strides == lent
    assert_array_equal(result.numpy(), A)


def test_calls_on_two_streams_take_turns_in_the_arena(device, monkeypatch):
    torch, chain = imitate_torch(monkeypatch), programs.chain(CUDA)
    results = []
    for pair in ((A, B), (B, A)):
        torch.stream = create_stream()
        results.append(chain(*map(torch.tensor, pair)))
    with device:
        device.synchronize_all()
    assert_array_equal(list(map(on_host, results)), [chain_results(A, B), chain_results(B, A)])


def test_a_consumer_on_its_own_stream(device):
    """It starts after the kernel that writes the result, and ends before the memory is reused."""
    stream, seen = create_stream(), upload(np.zeros_like(A))
    a, b = upload(A), upload(B)
    mix = programs.mix(CUDA)
    loan = dlpack.borrow(mix(a, b), stream)
    with device:
        device.copy(seen.pointer, loan.pointer, 240, stream)
    del loan
    assert_array_equal(mix(b, a).numpy(), B + 2 * A)
    with device:
        device.synchronize(stream)
    assert_array_equal(seen.numpy(), A + 2 * B)


def test_lent_memory_lives_until_its_capsule_is_dropped(stand_in):
    array = upload(strided(A.astype(ml_dtypes.bfloat16), ROTATED))
    assert describe(Foreign(strided(A, ROTATED))) == (A.shape, A.dtype, ROTATED, "cuda")
    view = dlpack.borrow(array, DEFAULT_STREAM)
    assert (view.pointer, view.gpu, view.steps) == (array.pointer, 0, (2, 30, 6))
    assert view.dtype == ml_dtypes.bfloat16
    capsule = view.loan
    del array, view
    assert list(stand_in.allocations.values()) == [120]
    del capsule
    assert not stand_in.allocations


def test_a_device_arrays_other_protocols(device):
    array = upload(strided(A, ROTATED))
    assert array.__cuda_array_interface__ == {
        "version": 3,
        "shape": (3, 4, 5),
        "typestr": "<i4",
        "data": (array.pointer, False),
        "strides": (4, 60, 12),
        "stream": 1,
    }
    assert array.__dlpack_device__() == (2, 0)
    assert_array_equal(np.asarray(array), A, strict=True)
    assert repr(array) == "DeviceArray(shape=(3, 4, 5), dtype=int32, strides=(1, 15, 3))"
    # NumPy reads the capsule, finds that it is not the host's, and leaves it.
    with pytest.raises((BufferError, RuntimeError), match="device"):
        np.from_dlpack(array)


def test_dlpack_copies_when_it_is_asked_to(device):
    array = upload(strided(A, ROTATED))
    assert_array_equal(np.from_dlpack(array, device="cpu"), A, strict=True)
    for refused in ({"dl_device": (1, 0), "copy": False}, {"dl_device": (2, 1)}):
        with pytest.raises(BufferError):
            array.__dlpack__(**refused)
    capsule = array.__dlpack__(max_version=(1, 1), copy=True)
    producer = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (2, 0))
    twin = dlpack.borrow(producer, DEFAULT_STREAM)
    assert twin.pointer != array.pointer and not twin.writable
    assert_array_equal(transfer.on_host(twin, DEFAULT_STREAM).as_numpy(), A)


def test_a_gpu_without_memory_pools(stand_in):
    stand_in.attributes["MEMORY_POOLS_SUPPORTED"] = 0
    results = programs.chain(CUDA)(upload(A), upload(B))
    assert_array_equal(on_host(results), chain_results(A, B))
    stand_in.waits.clear()
    del results
    assert not stand_in.waits
    stand_in.capacity = sum(stand_in.allocations.values())
    assert_array_equal(upload(A).numpy(), A)
    assert list(stand_in.allocations.values()) == [A.nbytes]


def test_a_gpu_with_too_little_shared_memory(stand_in):
    stand_in.attributes["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"] = 49152
    with pytest.raises(RunError, match=r"shared memory, and Stand-in gives a block at most 49152"):
        programs.reverse_rows()(counting(shape=(32, 4)))


def test_a_driver_older_than_the_bindings(stand_in):
    def absent(*arguments):
        raise RuntimeError('Function "cuGraphAddKernelNode_v2" not found')

    stand_in.cuGraphAddKernelNode = absent
    with pytest.raises(RunError, match=r"not found; .* older than the cuda-bindings package"):
        programs.chain(CUDA)(A, B)


def test_each_gpu_gets_its_own_copy_of_the_program(stand_in):
    chain = programs.chain(CUDA)
    for gpu in (1, 0, 1):
        results = chain(A, upload(B, gpu))
        assert results[0].__dlpack_device__() == (2, gpu)
        assert_array_equal(on_host(results), chain_results(A, B))
    assert stand_in.live("CUgraphExec") == 2
    with pytest.raises(RunError, match="'b': it is on GPU 1, and an earlier one on GPU 0"):
        chain(upload(A, 0), upload(B, 1))


def assert_nothing_is_held(stand_in):
    gc.collect()
    assert not stand_in.allocations
    with driver.open_device() as device:  # Code goes when the next program comes.
        device.synchronize_all()
        reclaimer_of(device).unload_retired()
    assert not stand_in.live("CUmodule", "CUevent", "CUgraph", "CUgraphExec")


def test_a_dropped_program_finishes_its_work_and_frees_everything(stand_in):
    results = programs.chain(CUDA)(upload(A), upload(B))
    assert_array_equal(on_host(results), chain_results(A, B))
    del results
    assert_nothing_is_held(stand_in)


@pytest.mark.parametrize(
    "function",
    [
        "cuCtxPushCurrent",
        "cuModuleLoadDataEx",
        "cuModuleGetFunction",
        "cuMemAllocFromPoolAsync",
        "cuMemcpyHtoDAsync",
        "cuEventCreate",
        "cuGraphAddKernelNode",
        "cuGraphInstantiate",
        "cuGraphLaunch",
        "cuMemcpyDtoHAsync",
    ],
)
def test_a_failure_is_reported_and_the_next_call_works(stand_in, function):
    chain = programs.chain(CUDA)
    stand_in.failures[function] = "UNKNOWN"
    with pytest.raises(RunError, match=f"{function} gave CUDA_ERROR_UNKNOWN: unknown"):
        chain(A, B)
    stand_in.failures.clear()
    assert_array_equal(chain(B, A), chain_results(B, A))
    del chain
    assert_nothing_is_held(stand_in)


def test_a_graph_update_that_failed_is_made_again(stand_in):
    chain, a, b = programs.chain(CUDA), upload(A), upload(B)
    out = chain(a, b)
    stand_in.failures["cuGraphExecKernelNodeSetParams"] = "INVALID_VALUE"
    with pytest.raises(RunError, match="CUDA_ERROR_INVALID_VALUE"):
        chain(b, a, out=out)
    stand_in.failures.clear()
    assert_array_equal(on_host(chain(b, a, out=out)), chain_results(B, A))


def test_rejected_ptx_comes_with_the_drivers_log(device):
    with pytest.raises(RunError, match=r"cuModuleLoadDataEx gave CUDA_ERROR_INVALID_PTX.*\n.+"):
        programs.reverse_rows(".version 8.0\n.target sm_80\nnonsense")(counting(shape=(32, 4)))


def test_what_a_benchmark_needs(device):
    source, destination = upload(np.zeros(64, np.uint8)), upload(np.zeros(64, np.uint8))
    with device:
        start, end = device.create_event(timed=True), device.create_event(timed=True)
        device.record(start, DEFAULT_STREAM)
        device.fill(source.pointer + 8, 7, 16, DEFAULT_STREAM)
        device.copy(destination.pointer, source.pointer, 20, DEFAULT_STREAM)
        device.record(end, DEFAULT_STREAM)
        assert device.elapsed_seconds(start, end) >= 0
    assert destination.numpy().tolist() == [0] * 8 + [7] * 12 + [0] * 44
    assert device.name.isprintable() and device.name
    assert device.architecture == driver.visible_architecture()


def test_programs_share_their_constants_on_a_gpu(stand_in):
    first = programs.chain(CUDA)
    second = copy.copy(first)
    for program in first, second:
        assert_array_equal(program(A, B), chain_results(A, B))
    assert sorted(stand_in.allocations.values()) == [240, 512, 512]  # The weights, and two arenas.
    del first
    assert_array_equal(second(B, A), chain_results(B, A))
    del second, program
    assert_nothing_is_held(stand_in)


def test_weights_and_the_arena_do_not_use_up_the_pools_reserve(stand_in):
    chain = programs.chain(CUDA)
    results = {array.pointer for array in chain(upload(A), B)}
    assert {stand_in.thresholds[pointer] for pointer in results} == {driver.POOL_RESERVE_BYTES}
    assert [stand_in.thresholds[p] for p in stand_in.allocations if p not in results] == [0, 0]


def test_a_producer_gets_its_memory_back_idle_from_a_call_that_fails(stand_in):
    chain, turned = programs.chain(CUDA), Foreign(strided(A, ROTATED))
    stand_in.failures["cuGraphLaunch"] = "UNKNOWN"
    with pytest.raises(RunError, match="cuGraphLaunch"):
        chain(turned, upload(B))
    # The kernel that converts it was queued; only frees of the call's temporaries may be left.
    assert all(getattr(work, "func", None) == stand_in.memory.free for work in stand_in.queues[1])


def test_complex_arrays_on_the_device(device):
    source = """func.func @main(%z: tensor<3x5xcomplex<f64>>) -> tensor<3x5xcomplex<f64>> {
      %r = stablehlo.negate %z : tensor<3x5xcomplex<f64>>
      return %r : tensor<3x5xcomplex<f64>>
    }"""
    z = np.arange(15).reshape(5, 3).T * (2 - 1j)
    found = ongrain.compile(source, target=CUDA)(DeviceArray.from_numpy(z))
    np.testing.assert_array_equal(np.from_dlpack(found, device="cpu"), -z)
