"""The pool of threads, recycled results, and the fast path through a repeated call."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ongrain

SOURCE = """
func.func @main(%x: tensor<300x700xf32>, %y: tensor<700x300xf32>) -> tensor<700x300xf32> {
  %t = stablehlo.transpose %x, dims = [1, 0] : (tensor<300x700xf32>) -> tensor<700x300xf32>
  %s = stablehlo.subtract %t, %y : tensor<700x300xf32>
  return %s : tensor<700x300xf32>
}"""
X = np.arange(300 * 700, dtype=np.float32).reshape(300, 700)
Y = np.full((700, 300), 0.5, np.float32)

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("threads") / "program"
    program = ongrain.compile(SOURCE, target="cpu", cache=False)
    assert program.kernels[0].grid[0] >= 8
    program.save(path)
    return path


def in_a_process(saved, code):
    """What the code prints. It has `load(threads)`, `check(program)` and `tasks()`."""
    preamble = f"""if True:
        import os, sys, threading, time, numpy as np, ongrain
        x, y = np.arange(210000, dtype="f4").reshape(300, 700), np.ones((700, 300), "f4")
        load = lambda threads=None: ongrain.load({str(saved)!r}, threads=threads)
        check = lambda program: np.testing.assert_array_equal(program(x, y), x.T - y)
        loaders = set()  # A thread that has loaded a program may not be quite gone.
        threading.setprofile(lambda *_: loaders.add(str(threading.get_native_id())))
        tasks = lambda: set(os.listdir("/proc/self/task")) - loaders
        {code}"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", preamble]
    return subprocess.check_output(command, env=environment, text=True, timeout=120).split()


@needs_linux
def test_the_pool_follows_affinity_or_the_option_and_needs_no_mlir(saved):
    code = """os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        for threads in None, 5, 2:
            check(load(threads))
            print(len(tasks()))
        print("torch_mlir" in sys.modules)"""
    assert in_a_process(saved, code) == ["1", "5", "5", "False"]


@needs_linux
def test_idle_workers_sleep_wake_again_and_are_not_left_pinned(saved):
    code = """program = load(4)
        state = lambda task: open(f"/proc/self/task/{task}/stat").read().split()[2]
        for _ in range(2):
            check(program)
            workers = tasks() - {str(os.getpid())}
            while {*map(state, workers)} != {"S"}:
                time.sleep(0.01)
            print(len(workers))
        print(all(os.sched_getaffinity(int(n)) == os.sched_getaffinity(0) for n in workers))"""
    assert in_a_process(saved, code) == ["3", "3", "True"]


@needs_linux
def test_a_forked_child_gets_a_pool_of_its_own_even_in_the_middle_of_a_launch(saved):
    code = """program, children = load(3), []
        check(program)
        busy = threading.Thread(target=lambda: [program(x, y) for _ in range(300)])
        busy.start()
        for _ in range(5):
            if not (child := os.fork()):
                check(program)
                os._exit(len(tasks()))
            children.append(child)
        busy.join()
        print(*(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children))"""
    assert in_a_process(saved, code) == ["3"] * 5


def test_concurrent_calls_with_more_threads_than_processors(saved):
    program = ongrain.load(saved, threads=8)

    def is_right(shift):
        return all(np.array_equal(program(X + shift, Y), X.T + shift - Y) for _ in range(10))

    with ThreadPoolExecutor(6) as callers:
        assert all(callers.map(is_right, range(12)))


def test_a_result_is_recycled_only_when_its_last_view_is_gone(saved):
    program = ongrain.load(saved)
    result = program(X, Y)
    address, row = result.ctypes.data, result[5]
    del result
    other = program(X * 2, Y)
    assert other.ctypes.data != address
    np.testing.assert_array_equal(row, X[:, 5] - 0.5)
    del row
    assert program(X, Y).ctypes.data == address


def test_a_result_outlives_its_program(saved):
    result = ongrain.load(saved)(X, Y)
    assert ongrain.load(saved)(X * 2, Y).ctypes.data != result.ctypes.data
    np.testing.assert_array_equal(result, X.T - Y)


def test_a_large_torch_result_is_recycled_too():
    torch = pytest.importorskip("torch", reason="needs torch")
    program = ongrain.compile(SOURCE.replace("300", "600"), target="cpu")
    x, y = torch.rand(600, 700), torch.rand(700, 600)
    result = program(x, y)
    address, row = result.data_ptr(), result[5].detach()
    del result
    other = program(x * 2, y)
    assert torch.equal(row, x[:, 5] - y[5])
    del row
    assert other.data_ptr() != address == program(x, y).data_ptr()


def test_a_repeated_call_still_sees_what_is_different(saved):
    program, out = ongrain.load(saved), np.empty_like(Y)
    for _ in range(2):
        np.testing.assert_array_equal(program(X, Y), X.T - Y)
        assert program(X, Y, out=out) is out
    shifted = np.empty(X.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(X.shape)
    shifted[:] = X
    for x in np.asfortranarray(X), shifted, X.astype(">f4"):
        np.testing.assert_array_equal(program(x, Y), X.T - Y)
    x = X.copy()
    np.testing.assert_array_equal(program(x, Y, out=x.reshape(Y.shape)), X.T - Y)
    out.flags.writeable = False
    for arrays, options in ((X, Y), {"out": out}), ((X.view("i4"), Y), {}), ((X, Y, out), {}):
        with pytest.raises(ongrain.RunError):
            program(*arrays, **options)


def test_code_for_another_processor_is_not_run():
    from ongrain.dialects.targets.processors import host_processor

    foreign = "riscv64" if host_processor().family != "riscv64" else "aarch64"
    with pytest.raises(ongrain.RunError, match=f"is for {foreign}.*compile it here"):
        ongrain.compile(SOURCE, target=f"cpu:{foreign}")(X, Y)
