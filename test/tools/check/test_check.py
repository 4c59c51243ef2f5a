"""`ongrain check` passes on sound machines, and tells what is wrong with others."""

import getpass
import json
import os
import platform
import re
from dataclasses import replace
from pathlib import Path

import pytest

import ongrain
from ongrain.tools.check import speed
from ongrain.tools.check.running import check_case
from ongrain.tools.check.step import Setting
from ongrain.tools.check.suite import STEPS
from ongrain.tools.check.worker import Worker
from ongrain.tools.cli import main
from ongrain.tools.commands import check as command

from ...runtime.conftest import stand_in  # noqa: F401 (a fixture)
from . import machines

RECORD = "ongrain-check.json"


@pytest.fixture
def machine(tmp_path_factory, monkeypatch):
    """Makes each process that starts from now on call a function of `machines` first."""

    def set_up(function):
        if "gpu" in function.__name__.removeprefix("no_gpu"):
            pytest.importorskip("cuda.bindings.driver")
        folder = tmp_path_factory.mktemp("site")
        code = f"import ongrain.test.tools.check.machines as each; each.{function.__name__}()"
        (folder / "sitecustomize.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)

    return set_up


@pytest.fixture
def check(invoke, machine):
    def run(function, line):
        if function:
            machine(function)
        outcome = invoke(main, "check", "--time-limit=3600", *line.split())
        record = json.loads(Path(RECORD).read_text(), parse_constant=pytest.fail)
        assert record["complete"]
        steps = {step["name"]: step for step in record["steps"]}
        for name, step in steps.items():
            assert re.search(rf"^{name} +{step['status']} ", outcome.out, re.MULTILINE)
        return outcome, steps

    return run


def statuses(steps):
    return {name: step["status"] for name, step in steps.items() if "machine" not in name}


def test_without_a_gpu_the_cpu_is_checked(check, cache_folder):
    names = "launch reduction/split control calls bandwidth/concat"
    (status, out, err), steps = check(machines.no_gpu, f"--quick {names}")
    assert (status, err, steps["machine/device"]["target"]) == (0, "", "cpu")
    assert "no GPU: there is no driver" in " ".join(out.split())
    assert steps["machine/versions"]["versions"]["ongrain"] == ongrain.__version__
    assert steps["bandwidth/concat"]["kernels"][0]["modelled_seconds"] > 0
    assert not cache_folder.exists() and sorted(os.listdir()) == ["dev", RECORD]


@pytest.mark.slow
def test_a_gpu_is_checked_and_its_record_can_fit_the_model(check):
    costly = {"sort", "torch", "jax", "bandwidth", "throughput"}
    wide = (
        "wide-tf",
        "wide-i",
        "wide-u",
        "wide-f",
        "wide-s",
        "turned",
        "many",
        "attention",
        "sizes",
    )
    names = " ".join(
        step.name
        for step in STEPS
        if step.group not in costly and not any(word in step.name for word in wide)
    )
    outcome, steps = check(machines.gpu, f"--quick {names} bandwidth/transpose-add")
    assert (outcome.status, set(statuses(steps).values())) == (0, {"ok"}), outcome.out
    device, timed = steps["machine/device"], steps["bandwidth/transpose-add"]
    assert (device["target"], device["gpu"]["driver"]) == ("cuda:sm_90", "12.4")
    assert device["gpu"]["max_threads_per_multiprocessor"] == 2048
    assert device["cost_model"]["bytes_per_second"] > 0
    [kernel] = timed["kernels"]
    assert timed["bytes"] == kernel["predicted"]["global_bytes"] == 3 * 4 * 4224 * 4
    assert min(kernel["modelled_seconds"], *timed["call_seconds"], *timed["peer_seconds"]) > 0
    assert {"grid", "block", "shared_bytes", "registers", "resident_blocks"} <= kernel.keys()


@pytest.mark.slow
def test_hoppers_own_code_is_checked_when_it_is_named(check):
    names = "product convolution attention calls latency throughput/f8"
    outcome, steps = check(machines.gpu, f"--quick --target=cuda:sm_90a {names}")
    assert set(statuses(steps).values()) == {"ok"}, outcome.out
    assert steps["machine/device"]["target"] == "cuda:sm_90a"


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["throughput/f8", "throughput/convolution", "throughput/attention", "throughput/causal"]
)
def test_pytorchs_side_of_a_comparison_runs(name, stand_in, monkeypatch):  # noqa: F811
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(speed, "import_torch", lambda setting: (torch, "cpu"))
    monkeypatch.setattr(speed, "_timed", lambda call, *_: [1.0 + (call() is None)])
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    [step] = (each for each in STEPS if each.name == name)
    verdict = step.run(Setting("cuda:sm_90a", quick=True), lambda **_: None)
    assert "PyTorch" in verdict.summary


def test_each_fault_is_told_and_stops_no_other_step(check):
    names = "elementwise/f32 elementwise/i32 transpose/32-bit product/f16 division/f64 calls/graph"
    (status, _, err), steps = check(machines.faulty_gpu, f"--quick {names}")
    assert statuses(steps) == {
        "elementwise/f32": "FAILED",
        "elementwise/i32": "FAILED",
        "transpose/32-bit": "ok",
        "product/f16": "CRASHED",
        "division/f64": "FAILED",
        "calls/graph": "ok",
    }
    assert status == 1 and "failed at elementwise/f32, elementwise/i32, product/f16" in err
    wrong, crash = steps["elementwise/f32"]["difference"], steps["product/f16"]
    assert (wrong["unwritten"], wrong["within"]) == (0, [[0, 66], [0, 131]])
    assert all(float(each["found"]) < float(each["expected"]) for each in wrong["first"])
    assert "CUDA_ERROR_LAUNCH_FAILED" in steps["elementwise/i32"]["summary"]
    assert "Segmentation fault" in crash["summary"]
    assert "in load_module" in str(crash["output"]) and "dot_general" in str(crash["source"])
    assert steps["division/f64"]["summary"] == "OSError: <user>@<host>: <home>/.../b"
    text = Path(RECORD).read_text()
    assert not re.search(r'[ "]/\w+/', text)
    assert not {getpass.getuser(), platform.node()} & set(re.findall(r"[\w.-]+", text))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (machines.gpu_with_a_mismatched_driver, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
        (machines.gpu_without_bindings, "there is no libcuda"),
    ],
)
def test_a_broken_gpu_is_no_reason_to_check_the_cpu(check, function, cause):
    (status, _, _), steps = check(function, "--quick launch")
    assert (status, statuses(steps)) == (1, {"launch/one": "FAILED"})
    assert cause in steps["machine/device"]["summary"]
    assert steps["machine/device"]["target"] == "cuda"


def test_a_driver_alone_is_no_gpu(check):
    (status, _, _), steps = check(machines.driver_with_its_gpu_taken_out, "--quick calls/streams")
    assert (status, steps["machine/device"]["target"]) == (0, "cpu")


def test_streams_that_are_not_ordered_fail(check):
    _, steps = check(machines.gpu_that_ignores_events, "--quick calls/streams")
    assert statuses(steps) == {"calls/streams": "FAILED"} and "difference" in steps["calls/streams"]


def test_a_step_that_hangs_is_stopped(machine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    machine(machines.cpu_that_hangs_on_pools)
    steps, setting = {step.name: step for step in STEPS}, Setting("cpu", quick=True)
    with Worker() as worker:
        assert worker.run(steps["calls/threads"], setting, 1)["status"] == "HUNG"
        assert worker.run(steps["calls/graph"], setting, 600)["status"] == "ok"


def test_steps_that_time_leaves_out_fail_and_an_earlier_record_is_kept(invoke, monkeypatch):
    for name in "VERSIONS", "DEVICE":
        monkeypatch.setattr(command, name, replace(getattr(command, name), share=0))
    monkeypatch.setattr(command, "STEPS", [replace(step, share=0) for step in STEPS])
    Path(RECORD).write_text("earlier")
    status, out, _ = invoke(main, "check", "launch")
    assert (status, Path(RECORD).read_text()) == (1, "earlier")
    assert "3 not run" in out and "ongrain-check-2.json" in out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "line"),
    [
        (machines.no_gpu, ""),
        (machines.gpu, "--quick"),
        (machines.gpu, "--quick --target=cuda:sm_80"),
        pytest.param(None, "--target=cuda", marks=pytest.mark.gpu),
    ],
)
def test_the_whole_check_passes(check, function, line):
    (status, out, _), steps = check(function, line)
    assert (status, len(steps)) == (0, len(STEPS) + 2), out


@pytest.mark.slow
def test_a_gpus_kernels_pass_at_full_size(check):
    names = [step.name for step in STEPS if getattr(step.run, "func", None) is check_case]
    (status, out, _), _ = check(machines.gpu_without_a_clock, " ".join(names))
    assert status == 0, out
