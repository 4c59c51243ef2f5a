"""Inside a service: signals, fork, shutdown and small stacks."""

import functools
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import ongrain
from ongrain import isolation
from ongrain.compiler.storage.files import atomic_output
from ongrain.dialects.support.ops import create
from ongrain.passes.fuse import Fuse

TURN = """func.func @main(%x: tensor<3x5xf32>) -> tensor<5x3xf32> {
  %t = stablehlo.transpose %x, dims = [1, 0] : (tensor<3x5xf32>) -> tensor<5x3xf32>
  return %t : tensor<5x3xf32>
}"""
X = np.arange(15, dtype=np.float32).reshape(3, 5)
PRELUDE = f"""
import atexit, os, signal, sys, threading, time, warnings
import numpy as np, ongrain
warnings.simplefilter("ignore", DeprecationWarning)  # Of a fork among threads.
TURN = {TURN!r}
def works():
    x = np.arange(15, dtype=np.float32).reshape(3, 5)
    return (ongrain.compile(TURN, "cpu", cache=False)(x) == x.T).all()
"""


def printed_by(code, *arguments):
    command = [sys.executable, "-P", "-c", PRELUDE + textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.fixture
def raise_on_signal():
    def handler(error, *_):
        raise error

    before = signal.getsignal(signal.SIGUSR1)
    yield lambda error: signal.signal(signal.SIGUSR1, functools.partial(handler, error))
    signal.signal(signal.SIGUSR1, before)


KINDS = [TimeoutError, ValueError, MemoryError, RuntimeError, KeyboardInterrupt, ongrain.RunError]


@pytest.mark.parametrize("kind", KINDS)
def test_a_handlers_exception_leaves_at_once_and_ends_the_work(kind, raise_on_signal, monkeypatch):
    has_left = threading.Event()

    def endless(*_):
        signal.raise_signal(signal.SIGUSR1)
        assert has_left.wait(60)
        while True:
            create("tensor.empty").erase()

    raise_on_signal(error := kind("too slow"))
    with monkeypatch.context() as patch, pytest.raises(kind) as caught:
        patch.setattr(Fuse, "run", endless)
        ongrain.compile(TURN, "cpu")
    has_left.set()
    assert caught.value is error and error.__context__ is None
    assert_array_equal(ongrain.compile(TURN, "cpu")(X), X.T)


@pytest.mark.parametrize("use", [ongrain.compile, ongrain.load])
def test_a_timeout_while_a_file_is_read_is_no_error_of_the_file(use, raise_on_signal, tmp_path):
    os.mkfifo(pipe := tmp_path / "never written")
    raise_on_signal(error := TimeoutError())
    alarm = threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1])
    with pytest.raises(TimeoutError) as caught:
        alarm.start()
        use(pipe)
    assert caught.value is error


def test_an_earlier_timeout_is_not_raised_again(raise_on_signal):
    raise_on_signal(TimeoutError())
    try:
        signal.raise_signal(signal.SIGUSR1)
    except TimeoutError:
        with pytest.raises(ongrain.CompileError, match="cannot read"):
            ongrain.compile("missing.mlir")


@pytest.mark.parametrize("start", ["threading.Thread.start", "_thread.start_new_thread"])
def test_where_the_system_refuses_a_thread(start, monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(start, refuse)
    assert isolation.in_parallel(abs, [-3, 1, -2], threads=2) == [3, 1, 2]
    assert_array_equal(ongrain.compile(TURN, "cpu")(X), X.T)


def test_ctrl_c_all_through_the_first_compile():
    code = """
        def interrupt(event, arguments):
            if event == "import" and arguments[0].startswith(("torch_mlir", "llvmlite")):
                os.kill(os.getpid(), signal.SIGINT) if armed and armed.pop() else None
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        armed, count = [], 0
        sys.addaudithook(interrupt)
        while True:
            try:
                armed.append(True)
                assert works()
                break
            except KeyboardInterrupt:
                count += 1
        print(count > 0)
    """
    assert printed_by(code) == ["True"]


def test_fork_while_another_thread_compiles():
    code = """
        def compile_on():
            while not done:
                results.append(works())
        done, results = False, []
        (thread := threading.Thread(target=compile_on)).start()
        for pause in 0.05, 0.02, 0.05:  # The first is amid the imports.
            time.sleep(pause)
            if not (child := os.fork()):
                signal.alarm(120)
                os._exit(0 if works() else 1)
            print(os.waitpid(child, 0)[1])
        done = True
        thread.join()
        print(all(results))
    """
    assert printed_by(code) == ["0", "0", "0", "True"]


def test_a_small_stack_and_the_end_of_the_process(tmp_path):
    code = """
        def round_trip():
            t, w = "tensor<5000000xf32>", np.arange(5_000_000, dtype=np.float32)
            text = f'''func.func @main(%x: {t}, %w: {t}) -> {t} {{
              %y = stablehlo.add %x, %w : {t}
              return %y : {t} }}'''
            ongrain.compile(text, "cpu", constants={"w": w}).save(sys.argv[1])
            print((ongrain.load(sys.argv[1])(w) == 2 * w).all())
        def outlive():
            threading.main_thread().join()
            round_trip()
            threading.Thread(target=lambda: all(iter(works, None)), daemon=True).start()
        atexit.register(round_trip)
        threading.stack_size(256 << 10)
        threading.Thread(target=outlive).start()
    """
    assert printed_by(code, tmp_path / "saved") == ["True", "True"]


def test_the_draft_of_a_killed_save_is_removed_and_no_other(tmp_path):
    code = """
        from pathlib import Path
        from ongrain.compiler.storage.files import atomic_output
        with atomic_output(Path(sys.argv[1])) as file:
            os._exit(0)
    """
    (path := tmp_path / "private").touch(0o600)
    with atomic_output(tmp_path / "slow") as file:
        [living] = tmp_path.glob(".*")
        printed_by(code, path)
        [abandoned] = set(tmp_path.glob(".*")) - {living}
        assert abandoned.stat().st_mode == path.stat().st_mode
        ongrain.compile(TURN, "cpu").save(path)
        assert list(tmp_path.glob(".*")) == [living]
        file.write(b"whole")
    assert sorted(os.listdir(tmp_path)) == ["private", "slow"]
    assert (tmp_path / "slow").read_bytes() == b"whole"


def test_the_child_that_tries_sources():
    code = """
        import psutil
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        def fatal_line():
            t = "tensor<3x5xf32>"
            try:
                ongrain.compile(f'''func.func @main(%x: {t}) -> {t} {{
                  %y = stablehlo.negate %x : {t}
                  %z = tensor.concat dim(-1) %x, %y : ({t}, {t}) -> {t}
                  return %z : {t} }}''')
            except ongrain.CompileError as error:
                return error.location.line
        print(fatal_line())
        [first] = psutil.Process().children()
        print(works(), psutil.Process().children() == [first])
        first.kill()
        print(fatal_line(), psutil.Process().children()[-1].pid, flush=True)
        os._exit(0)
    """
    *printed, child = printed_by(code)
    assert printed == ["3", "True", "True", "3"]
    with suppress(psutil.NoSuchProcess):
        while psutil.Process(int(child)).status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
