import re
import subprocess
import sys

import pytest

from ongrain.benchmarks.__main__ import main
from ongrain.benchmarks.workloads import WORKLOADS
from ongrain.compiler.runtime.driver import open_device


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


def test_a_workload_is_checked_and_timed_on_the_cpu(invoke):
    status, out, _ = invoke(main, "--cpu", "planar_to_packed")
    row = next(line for line in out.splitlines() if line.startswith("planar_to_packed"))
    ours, *_, with_out, copy = row.split()[1:]
    summary = next(line for line in out.splitlines() if "with out=" in line and "concat" in line)
    ratio = summary.partition("out=")[2].split()[1]
    assert status == 0
    assert float(ours) > 0
    assert float(ratio) == pytest.approx(float(with_out) / float(copy), rel=0.05, abs=0.01)


def test_an_unknown_workload_is_refused(invoke):
    status, _, err = invoke(main, "transposes")
    assert (status, "'transposes' is none of movement, concat," in err) == (1, True)


@pytest.mark.gpu
def test_times_on_hardware(invoke):
    status, out, _ = invoke(main, "byte_transpose")
    assert (status, open_device().name in out) == (0, True)
