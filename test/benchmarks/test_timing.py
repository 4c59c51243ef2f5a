"""The timing of GPU cases, against the stand-in driver, whose clock only counts events."""

import json
from functools import partial

import numpy as np
import pytest

from ongrain import RunError
from ongrain.benchmarks import cases, checking, comparison, timing
from ongrain.benchmarks.__main__ import main
from ongrain.benchmarks.peers import Prepared
from ongrain.benchmarks.peers.pytorch import Eager, Inductor, as_tensor
from ongrain.benchmarks.peers.xla import Xla
from ongrain.compiler.runtime.device_array import DeviceArray
from ongrain.compiler.runtime.driver import DEFAULT_STREAM, open_device
from ongrain.tools.arrays import relative_error
from ongrain.tools.samples import sample_inputs

from ..runtime.conftest import stand_in  # noqa: F401 (a fixture)

pytestmark = pytest.mark.usefixtures("stand_in")

TRANSPOSE, ARGUMENT_BYTES = cases.transpose("turn", (6, 10), [1, 0]), 6 * 10 * 4


class OtherCompiler:
    """It computes with NumPy, and notes the streams that wait for its results."""

    name, description = "other", "NumPy"

    def __init__(self, function):
        self.function, self.waits, self.sets = function, [], 0

    def prepare(self, case, inputs):
        waits = self.waits

        class Result(np.ndarray):
            def __dlpack__(self, stream):
                waits.append(stream)

        def new_call():
            self.sets += 1
            return lambda: self.function(*inputs).view(Result)

        return Prepared((self.function(*inputs),), new_call)


def row(case, *peers):
    """Takes 1 + 2 rounds of 6 calls, over 3 sets of the transpose's arguments."""
    stopwatch = timing.Stopwatch(open_device(), peers, 2, 5, 2 * ARGUMENT_BYTES + 1)
    assert stopwatch.method().startswith("Stand-in (sm_90)")
    return dict(zip(stopwatch.headings, stopwatch.row(case), strict=True))


def test_ours_the_copy_and_the_peer_take_the_same_calls(stand_in, monkeypatch):  # noqa: F811
    uploaded, upload = [], DeviceArray.from_numpy
    monkeypatch.setattr(DeviceArray, "from_numpy", lambda a: uploaded.append(1) or upload(a))
    peer = OtherCompiler(np.transpose)
    assert "-" not in row(TRANSPOSE, peer).values()
    assert stand_in.calls["cuLaunchKernel"] == 1 + 3 * 6
    assert stand_in.calls["cuMemcpyDtoDAsync"] == 3 * 6
    assert stand_in.calls["cuEventElapsedTime"] == 3 * 3
    assert (len(uploaded), peer.sets) == (1 + 3, 3)
    assert peer.waits == [DEFAULT_STREAM] * 3


def test_hoppers_own_code_is_timed_when_it_is_named(stand_in):  # noqa: F811
    stopwatch = timing.Stopwatch(open_device(), [], 1, 1, 1, target="cuda:sm_90a")
    assert stopwatch.method().startswith("Stand-in (sm_90a)")
    stopwatch.measure(cases.product("bf16", 64, 64, 64))
    assert stand_in.calls["cuTensorMapEncodeTiled"]


def test_without_peers_there_is_no_ratio():
    assert row(TRANSPOSE)["speed\nvs best"] == "-"


def test_a_peer_that_fails_does_not_stop_the_others(capsys):
    assert row(TRANSPOSE, OtherCompiler(lambda x: x @ x))["other\nus"] == "fails"
    assert "other fails on turn: ValueError" in capsys.readouterr().err


def test_a_wrong_result_is_not_timed(stand_in):  # noqa: F811
    with pytest.raises(RunError, match="result 0 is not other's"):
        row(TRANSPOSE, OtherCompiler(lambda x: x.reshape(10, 6)))
    assert stand_in.calls["cuEventElapsedTime"] == 0


def discard(call):
    call()


def on_the_host(peer):
    """A CPU's arrays have no stream to wait for."""
    prepare = peer.prepare

    def without_results(case, inputs):
        results, new_call = prepare(case, inputs)
        return Prepared(results, lambda: partial(discard, new_call()))

    peer.prepare = without_results
    return peer


@pytest.mark.parametrize(
    "case",
    [
        cases.product("bf16", 24, 40, 56),
        cases.product("tf32", 24, 40, 56),
        cases.convolution("f16", (2, 9, 8), 16, 3, 2),
        pytest.param(cases.narrow_product("i8", 24, 40, 56), marks=pytest.mark.slow),
        pytest.param(cases.narrow_product("f8", 32, 48, 64), marks=pytest.mark.slow),
        pytest.param(cases.attention(2, 24, 16, "causal", "flash"), marks=pytest.mark.slow),
    ],
    ids=lambda case: case.name,
)
def test_the_real_peers_agree_with_us_at_the_same_precision(case):
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("jax")
    try:
        cells = row(case, on_the_host(Xla()), on_the_host(Eager()))
        assert torch.backends.cudnn.allow_tf32 == (case.precision == "tf32")
    finally:
        torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.benchmark = False, False
    assert "fails" not in (cells["XLA\nus"], cells["library\nus"])


@pytest.mark.slow
def test_inductor_agrees_with_us():
    pytest.importorskip("torch")
    assert row(TRANSPOSE, on_the_host(Inductor()))["Inductor\nus"] != "fails"


@pytest.mark.slow
@pytest.mark.parametrize("case", cases.choose(list(cases.WORKLOADS)), ids=lambda case: case.name)
def test_the_suite_is_the_same_in_torch_and_in_jax(case):
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("jax")
    inputs = sample_inputs(case.compile("cuda").inputs)
    torch.compiler.reset()
    torch.compile(case.in_torch(), fullgraph=True, backend="eager")(*map(as_tensor, inputs))
    pairs = (peer.prepare(case, inputs).results for peer in (Eager(), Xla()))
    for ours, theirs in zip(*pairs, strict=True):
        assert relative_error(theirs, ours) <= checking.TOLERANCES.get(theirs.dtype.name, 0)


def test_both_commands_time_on_a_gpu(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(cases.CASES, "turn", TRANSPOSE)
    monkeypatch.setattr(timing.Stopwatch.__init__, "__defaults__", (1, 2, 1))
    monkeypatch.setattr(comparison, "Xla", lambda: peer)
    peer = OtherCompiler(np.transpose)
    peer.on_gpu = True
    assert main(["turn"]) == 0
    assert "other: NumPy" in capsys.readouterr().out
    assert comparison.main(["turn", "--data", str(tmp_path / "timed.json")]) == 0
    data = json.loads((tmp_path / "timed.json").read_text())
    assert (data["method"], data["hardware"]) == ("timed", "Stand-in")
    assert list(data["cases"]["turn"]) == ["ongrain", "copy", "other"]
    assert "| turn | " in capsys.readouterr().out
