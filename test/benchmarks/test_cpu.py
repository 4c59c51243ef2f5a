"""The comparison on the CPU: peers in processes of their own, their failures, and the tables."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from xml.etree import ElementTree

import pytest

from ongrain.benchmarks import cases, comparison, cpu, figures, pinning, tables, turns

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX signals")

TURN, OTHER = (cases.transpose(name, (6, n), [1, 0]) for name, n in (("turn", 10), ("other", 7)))
PEER = '''
import os, time
from ongrain.benchmarks.peers import Prepared

class Peer:
    """It does what its name says on the case "turn", and is right on any other."""

    description = "NumPy"

    def __init__(self, name):
        self.name = name

    def prepare(self, case, inputs):
        [x], does = inputs, self.name if case.name == "turn" else "agrees"
        if does == "refuses":
            raise KeyError("no such op")
        if does == "hangs":
            time.sleep(1000)
        result = x.reshape(x.T.shape) if does == "differs" else x.T
        return Prepared((result,), lambda: (lambda: os._exit(3)) if does == "dies" else x.T.copy)
'''


@pytest.fixture
def peer(tmp_path, monkeypatch):
    """The class is in a file that other processes can import."""
    (tmp_path / "numpy_peer.py").write_text(PEER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    monkeypatch.setattr(cpu, "_BURST_SECONDS", 0)
    return lambda name: partial(import_module("numpy_peer").Peer, name)


def test_each_failure_is_recorded_and_the_peer_goes_on_with_the_next_case(peer):
    with cpu.cpu_stopwatch([*map(peer, ["agrees", "differs", "refuses", "dies"])]) as stopwatch:
        found, later = stopwatch.measure(TURN), stopwatch.measure(OTHER)
    failures = {name: own["failure"] for name, own in found.items() if "failure" in own}
    assert failures.pop("differs").startswith("result 0 is not differs's")
    assert failures == {
        "refuses": "KeyError: 'no such op'",
        "dies": "its process ended with status 3",
    }
    assert {*found["agrees"]} == {*found["ongrain"]} == {"microseconds"}
    assert (later.keys(), {key for own in later.values() for key in own}) == (
        found.keys(),
        {"microseconds"},
    )


def test_a_peer_that_hangs_is_given_up_and_costs_the_others_nothing(peer):
    with cpu.cpu_stopwatch([peer("hangs"), peer("agrees")], time_limit=5) as stopwatch:
        found = stopwatch.measure(TURN)
    assert found["hangs"] == {"failure": "it did not finish in 5 seconds"}
    assert {*found["ongrain"]} == {*found["agrees"]} == {"microseconds"}


def test_a_result_that_no_peer_shares_is_our_failure_and_is_not_timed(peer):
    with cpu.cpu_stopwatch([peer("differs")]) as stopwatch:
        [(name, own)] = stopwatch.measure(TURN).items()
    assert (name, own["failure"].split(",")[0]) == ("ongrain", "result 0 is not differs's")


def test_a_run_is_resumed_and_an_absent_peer_is_left_out(peer, monkeypatch, tmp_path, capsys):
    for case in TURN, OTHER:
        monkeypatch.setitem(cases.CASES, case.name, case)
    monkeypatch.setattr(cpu, "PEERS", {"a": peer("agrees"), "b": partial(import_module, "absent")})
    path = tmp_path / "cpu.json"
    assert comparison.main(["turn", "--cpu", "--data", str(path)]) == 0
    assert "left out: ModuleNotFoundError" in capsys.readouterr().err
    first = figures.read(path)
    assert comparison.main(["turn", "other", "--cpu", "--resume", "--data", str(path)]) == 0
    second = figures.read(path)
    assert (second.method, second.peers, [*second.cases]) == ("cpu", ["agrees"], ["turn", "other"])
    assert second.cases["turn"] == first.cases["turn"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "needs"),
    [("xla", "jax"), ("inductor", "torch"), ("iree", "iree"), ("onnxruntime", "onnxscript")],
)
def test_the_real_peers_agree_with_us(name, needs):
    if not find_spec(needs):
        pytest.skip(f"it needs {needs}")
    with cpu.cpu_stopwatch([cpu.PEERS[name]], time_limit=300) as stopwatch:
        [peer] = stopwatch.no_results().peers
        for case in TURN, cases.convolution("f32", (2, 9, 8), 16, 3, 2):
            assert {*stopwatch.measure(case)[peer]} == {"microseconds"}


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="it needs Linux")
def test_busy_threads_are_pinned_apart_and_then_set_free():
    def work():
        end = time.thread_time() + 0.05
        while time.thread_time() < end:
            pass

    def places():
        return os.sched_getaffinity(0), other.submit(os.sched_getaffinity, 0).result()

    if len(everywhere := os.sched_getaffinity(0)) < 2:
        pytest.skip("it needs two processors")
    with ThreadPoolExecutor(1) as other:
        before = pinning.run_times()
        other.submit(work).result()
        work()
        with pinning.pinned_apart(before):
            mine, its = places()
        assert (len(mine), len(its), mine != its) == (1, 1, True)
        assert places() == (everywhere, everywhere)


def test_contenders_take_turns_until_they_have_had_enough():
    order = []
    contenders = {
        name: lambda name=name, seconds=seconds: order.append(name) or seconds
        for name, seconds in (("quick", 0.1), ("slow", 1.5))
    }
    assert turns.take_turns(contenders, 3, 0) == {"quick": [0.1] * 3, "slow": [1.5] * 2}
    assert order == ["quick", "slow", "quick", "slow", "quick"]


def test_losses_and_failures_show_in_the_tables_and_the_chart():
    def timed(**milliseconds):
        return {name: {"microseconds": 1e3 * each} for name, each in milliseconds.items()}

    measured = {
        "interleave": timed(ongrain=4, A=2, B=16, copy=1),
        "rope_heads": timed(ongrain=1, A=8, copy=1) | {"B": {"failure": "no bf16\nat all"}},
    }
    found = figures.Results("cpu", "a CPU", dict.fromkeys(["ongrain", "A", "B"], "1.0"), measured)
    assert {
        "| A, suite | 1 / 0 / 1 | 0 | 2.00 | 0.50 (interleave) |",
        "| B, suite | 1 / 0 / 0 | 1 | 4.00 | 4.00 (interleave) |",
        "| The fastest peer, suite | 1 / 0 / 1 | 0 | 2.00 | 0.50 (interleave) |",
        "| movement and concat | 2 | 2.00 | 4.00 (interleave) |",
        "| interleave | 4.00 | **2.00** | 16.00 | 0.50 | 1.00 |",
        "| rope_heads | 1.00 | 8.00 | fails | 8.00 | 1.00 |",
        "- B on rope_heads: no bf16",
    } <= {*tables.as_markdown(found).splitlines()}
    labels = {*ElementTree.fromstring(tables.as_chart(found)).itertext()}
    assert {"0.50, a loss", "8.00", "no figure"} <= labels
