"""The processes that generate a large model's kernels."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

import ongrain
from ongrain.benchmarks.workloads import WORKLOADS
from ongrain.compiler import assemble
from ongrain.compiler.assemble import generating, workers

SOURCE = WORKLOADS["mlp_chain"].path.read_text()


@pytest.fixture
def children(monkeypatch):
    """Any compile has two workers, which are listed here."""
    started, start = [], workers.Child
    monkeypatch.setattr(assemble, "_WORTH_WORKERS", 0)
    monkeypatch.setattr(workers, "available_threads", lambda: 2)
    monkeypatch.setattr(workers, "Child", lambda x: started.append(start(x)) or started[-1])
    return started


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_workers_give_the_same_code_and_end_with_the_compile(target, request, monkeypatch):
    alone = ongrain.compile(SOURCE, target, cache=False)
    children = request.getfixturevalue("children")
    monkeypatch.delattr(generating, "generate")
    assert ongrain.compile(SOURCE, target, cache=False).kernels == alone.kernels
    assert [child.process.poll() is not None for child in children] == [True, True]


def test_the_caller_does_the_work_of_those_that_die(children, monkeypatch):
    def killing(*arguments):
        for child in children:
            child.process.kill()
        return exchange(*arguments)

    exchange = workers.WorkQueue.exchange
    monkeypatch.setattr(workers.WorkQueue, "exchange", killing)
    assert ongrain.compile(SOURCE, "cpu", cache=False).kernels[0].machine_code


def test_they_never_run_the_callers_script_and_end_when_it_is_killed(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"""
import time
from ongrain.compiler.assemble import workers
open({str(tmp_path / "runs")!r}, "a").write("run")
workers.available_threads = lambda: 2
with workers.started_workers(True) as children:
    print(*(child.answer() or child.process.pid for child in children), flush=True)
    time.sleep(600)""")
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as caller:
        children = [psutil.Process(int(pid)) for pid in caller.stdout.readline().split()]
        os.kill(caller.pid, signal.SIGKILL)

    def is_gone(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    deadline = time.monotonic() + 60
    while not all(map(is_gone, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert [is_gone(child) for child in children] == [True, True]
    assert (tmp_path / "runs").read_text() == "run"
