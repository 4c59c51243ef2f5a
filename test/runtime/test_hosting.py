"""Calls inside a service: bursts, fork, signals, shutdown and small stacks."""

import signal
import sys
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain
from ongrain.compiler.runtime import custom_calls
from ongrain.compiler.runtime.device_array import DeviceArray

from . import programs
from .programs import chain_results, counting
from .test_custom_calls import X, between_kernels
from .test_threads import in_a_process, needs_linux, saved  # noqa: F401 (a fixture)

A, B = counting(), counting(1000)


@needs_linux
def test_a_burst_of_calls_gives_its_workspaces_back(tmp_path, monkeypatch):
    kind = "tensor<2097152xf32>"
    source = f"""func.func @main(%x: {kind}) -> tensor<f32> {{
      %a = stablehlo.negate %x : {kind}
      %b = stablehlo.custom_call @meet(%a) : ({kind}) -> tensor<f32>
      return %b : tensor<f32>
    }}"""
    monkeypatch.setattr(custom_calls, "_FUNCTIONS", {"meet": print})
    ongrain.compile(source, "cpu").save(path := tmp_path / "program")
    code = """program, x = load(), np.ones(1 << 21, "f4")
        ongrain.register_custom_call("meet", lambda a: (barrier.wait(), a[0])[1])
        for callers in 1, 16, 16:
            barrier = threading.Barrier(callers)
            burst = [threading.Thread(target=program, args=[x]) for _ in range(callers)]
            [thread.start() for thread in burst], [thread.join() for thread in burst]
            del burst
            print(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE"))"""
    alone, *after = map(int, in_a_process(path, code))
    assert max(after) - alone < 3 * (8 << 20)


def test_a_child_can_call_whatever_another_thread_was_doing(saved):  # noqa: F811
    code = """import signal, warnings, numpy.testing
        warnings.simplefilter("ignore", DeprecationWarning)
        programs, is_done = [load(2)], False
        def work():
            while not is_done:
                check(programs[0])
                programs[0] = load(2)
        (busy := threading.Thread(target=work)).start()
        for delay in range(12):
            time.sleep(delay / 500)
            if not (child := os.fork()):
                signal.alarm(30)
                check(programs[0]), check(load(3))
                os._exit(0)
            print(os.waitpid(child, 0)[1])
        is_done = True"""
    assert in_a_process(saved, code) == ["0"] * 12


def test_first_calls_on_a_small_stack_after_the_main_thread_and_at_exit(saved):  # noqa: F811
    code = """import atexit
        def late():
            threading.main_thread().join()
            check(load())
            print("late")
        atexit.register(lambda: print(check(load(3)) or "exit", flush=True))
        threading.stack_size(256 << 10)
        threading.Thread(target=late).start()"""
    assert in_a_process(saved, code) == ["late", "exit"]


def test_a_process_ends_while_a_daemon_is_calling(saved):  # noqa: F811
    code = """program, has_called = load(3), threading.Event()
        def work():
            while True:
                program(x, y), has_called.set()
        threading.Thread(target=work, daemon=True).start()
        has_called.wait()"""
    assert in_a_process(saved, code) == []


@pytest.fixture
def interrupt():
    """`interrupt(call, n, error)` has a signal's handler raise at the call's nth function."""
    errors = []

    def handler(*_):
        raise errors.pop()

    def interrupted(call, place, error):
        events = count()

        def profile(frame, event, _):
            is_ours = frame.f_globals["__name__"].startswith("ongrain.compiler")
            if event in ("call", "c_return") and is_ours and next(events) == place:
                errors.append(error)
                signal.raise_signal(signal.SIGUSR1)

        sys.setprofile(profile)
        try:
            call()
        except BaseException as caught:
            assert caught is error
            return True
        finally:
            sys.setprofile(None)
        assert next(events) <= place, "the handler's exception was lost"
        return False

    before = signal.signal(signal.SIGUSR1, handler)
    yield interrupted
    signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("kind", [KeyboardInterrupt, RuntimeError, TypeError, MemoryError])
@pytest.mark.parametrize("is_first", [False, True])
def test_a_handlers_exception_passes_through_any_point_of_a_call(interrupt, is_first, kind):
    chain = programs.chain("cpu")
    for place in count(0, 7 if is_first else 1):
        chain = programs.chain("cpu") if is_first else chain
        assert is_first or chain(A, B)
        if not interrupt(lambda chain=chain: chain(A, B), place, kind()):
            break
        assert_array_equal(chain(B, A), chain_results(B, A))
    assert place > 10


def test_an_interrupted_call_on_a_gpu_leaves_no_stale_pointer(interrupt, stand_in):
    chain, a, b = programs.chain(programs.CUDA), *map(DeviceArray.from_numpy, (A, B))
    out = chain(a, b)
    for place in count():
        chain(a, b, out=out)
        was_interrupted = interrupt(lambda: chain(b, a, out=out), place, RuntimeError())
        stand_in.contexts.clear()  # A context that is left current harms nobody.
        assert_array_equal([x.numpy() for x in chain(b, a, out=out)], chain_results(B, A))
        if not was_interrupted:
            break
    assert place > 10


def test_a_handlers_exception_passes_through_a_custom_call(monkeypatch):
    def handler(*_):
        raise error

    error, functions = TimeoutError(), {"f": lambda x: signal.raise_signal(signal.SIGUSR1)}
    monkeypatch.setattr(custom_calls, "_FUNCTIONS", functions)
    program, before = (
        ongrain.compile(between_kernels(), "cpu"),
        signal.signal(signal.SIGUSR1, handler),
    )
    try:
        with pytest.raises(TimeoutError) as caught:
            program(X)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert caught.value is error
    functions["f"] = np.copy
    assert_array_equal(program(X), X * X - X)
