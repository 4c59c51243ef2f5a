import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from ongrain import RunError
from ongrain.benchmarks import timing
from ongrain.benchmarks.__main__ import main
from ongrain.benchmarks.workloads import WORKLOADS
from ongrain.compiler.runtime.device_array import DeviceArray
from ongrain.compiler.runtime.driver import DEFAULT_STREAM, open_device

from ..runtime.conftest import stand_in  # noqa: F401 (a fixture)

ADD = """\
func.func @main(%a: tensor<6x10xf32>, %b: tensor<10x6xf32>) -> tensor<6x10xf32> {
  %t = stablehlo.transpose %b, dims = [1, 0] : (tensor<10x6xf32>) -> tensor<6x10xf32>
  %s = stablehlo.add %a, %t : tensor<6x10xf32>
  return %s : tensor<6x10xf32>
}
"""
ARGUMENT_BYTES = 2 * 6 * 10 * 4


def test_the_workloads_are_listed_without_jax_or_mlir():
    folder = WORKLOADS["byte_transpose"].path.parent
    assert {each.path for each in WORKLOADS.values()} == set(folder.glob("*.mlir"))
    code = "import sys, ongrain.benchmarks.workloads; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jax", "torch_mlir"} & set(loaded)


def test_each_workload_has_a_jax_function():
    source = WORKLOADS["byte_transpose"].path.with_name("suite.py").read_text()
    assert re.findall(r"\)\ndef (\w+)", source) == list(WORKLOADS)


def test_counters_of_a_chosen_workload(invoke):
    status, out, _ = invoke(main, "--counters", "mixed_layout_add")
    name, kernels, temp, _time, *counted, _instructions, fills = (
        out.strip().splitlines()[-1].split()
    )
    assert (status, name, kernels, temp, fills) == (0, "mixed_layout_add", "1", "0", "yes")
    assert counted == ["1.00", "1.00", "1.00", "0", "1", "1"]
    assert max(map(len, out.splitlines())) <= 80


def test_an_unknown_workload_is_refused(invoke):
    status, _, err = invoke(main, "transposes")
    assert (status, "'transposes' is none of movement, concat," in err) == (1, True)


@pytest.mark.gpu
def test_times_on_hardware(invoke):
    status, out, _ = invoke(main, "byte_transpose")
    assert (status, open_device().name in out) == (0, True)


class OtherCompiler:
    """In XLA's place: it adds with NumPy, and notes the streams that wait for its results."""

    version, on_gpu = "0", True

    def __init__(self, function):
        self.function, self.waits, self.uploads = function, [], 0

    def upload(self, array):
        self.uploads += 1
        return array.copy()

    def compile(self, workload):
        waits = self.waits

        class Result(np.ndarray):
            def __dlpack__(self, stream):
                waits.append(stream)

        return lambda *arrays: self.function(*arrays).view(Result)


@pytest.fixture
def row(stand_in, tmp_path):  # noqa: F811
    """Takes 1 + 2 rounds of 6 calls, over 3 sets of arguments. The stand-in has no real clock."""
    workload = SimpleNamespace(name="add", path=Path(tmp_path, "add.mlir"))
    workload.path.write_text(ADD)

    def measure(xla):
        stopwatch = timing.Stopwatch(open_device(), xla, 2, 5, 2 * ARGUMENT_BYTES + 1)
        assert stopwatch.method().startswith("Stand-in (sm_90)")
        return dict(zip(timing.HEADINGS, stopwatch.row(workload), strict=True))

    return measure


def test_ours_the_copy_and_the_peer_take_the_same_calls(row, stand_in, monkeypatch):  # noqa: F811
    uploaded, upload = [], DeviceArray.from_numpy
    monkeypatch.setattr(DeviceArray, "from_numpy", lambda a: uploaded.append(1) or upload(a))
    peer = OtherCompiler(lambda a, b: a + b.T)
    assert "-" not in row(peer).values()
    assert stand_in.calls["cuLaunchKernel"] == 1 + 3 * 6
    assert stand_in.calls["cuMemcpyDtoDAsync"] == 3 * 6
    assert stand_in.calls["cuEventElapsedTime"] == 3 * 3
    assert (len(uploaded), peer.uploads) == (2 + 3 * 2, 3 * 2)
    assert peer.waits == [DEFAULT_STREAM] * 3


def test_without_xla_its_columns_are_empty(row):
    cells = row(None)
    assert all((cell == "-") == ("XLA" in heading) for heading, cell in cells.items())


def test_a_wrong_result_is_not_timed(row, stand_in):  # noqa: F811
    with pytest.raises(RunError, match="result 0 is wrong"):
        row(OtherCompiler(lambda a, b: a + b.reshape(6, 10)))
    assert stand_in.calls["cuEventElapsedTime"] == 0
