"""Tuning keeps what the clock prefers. A made-up clock makes that the same on every run."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain
from ongrain.compiler import timing, tuning
from ongrain.compiler.progress import Progress
from ongrain.compiler.runtime.driver import visible_architecture
from ongrain.compiler.storage.archive import Saved

from ..runtime import programs, varying
from ..runtime.conftest import stand_in  # noqa: F401 (a fixture)
from .graphs import EVERYTHING, EXPECTED, LAYER, W, X

A, B = "tensor<640x1000xf32>", "tensor<1000x640xf32>"
LARGE = LAYER.replace("tensor<5x7xf32>", A).replace("tensor<7x5xf32>", B)


def tuned(monkeypatch, alone, together=sum, change=lambda executable: executable):
    """The ranks of the kernels that win, when kernel k on plan n takes `alone[k][n]` seconds."""
    program = ongrain.compile(LAYER, "cpu", fusion="off")
    names = [kernel.name for kernel in program.kernels]

    def build(rank):
        kernels = tuple(replace(kernel, code=str(rank)) for kernel in program.kernels)
        reports = [replace(report, reason=str(rank)) for report in program.report.kernels]
        executable = replace(program._executable, kernels=kernels)
        return Saved(change(executable), replace(program.report, kernels=reports))

    def seconds(kernel):
        return alone[names.index(kernel.name)][int(kernel.code)]

    monkeypatch.setattr(tuning, "time_launches", lambda all, _: [seconds(k) for _, k in all])
    monkeypatch.setattr(
        tuning, "time_in_order", lambda all, _: [together(map(seconds, e.kernels)) for e in all]
    )
    saved = tuning.tune(build, None, Progress())
    ranks = [kernel.code for kernel in saved.executable.kernels]
    assert [report.reason for report in saved.report.kernels] == ranks
    return list(map(int, ranks))


def test_each_kernel_takes_its_own_fastest_plan(monkeypatch):
    assert tuned(monkeypatch, [(5, 3, 9), (5, 9, 2)]) == [1, 2]


def test_a_narrow_win_is_taken_for_noise(monkeypatch):
    assert tuned(monkeypatch, [(100, 99, 101), (100, 101, 50)]) == [0, 2]


def test_what_wins_only_alone_is_not_kept(monkeypatch):
    assert tuned(monkeypatch, [(5, 3, 4), (5, 4, 2)], lambda times: 1 / sum(times)) == [0, 0]


def test_plans_with_other_buffers_are_not_spliced(monkeypatch):
    def grow(executable):
        return replace(executable, arena_bytes=1024 + int(executable.kernels[0].code))

    assert tuned(monkeypatch, [(5, 3, 6), (5, 9, 2)], change=grow) == [2, 2]


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_candidate_plans_are_timed_and_right_and_the_winner_is_cached(target, builds, monkeypatch):
    timed = []

    def last_wins(executables, threads):
        timed[:] = executables
        assert min(timing.time_in_order(executables, threads)) > 0
        return list(range(len(executables), 0, -1))

    monkeypatch.setattr(tuning, "time_in_order", last_wins)
    first, again = (ongrain.compile(LARGE, target, tune=True) for _ in range(2))
    assert len(builds) == tuning.PLANS
    assert again.kernels == first.kernels != ongrain.compile(LARGE, target).kernels
    x = np.arange(640_000, dtype=np.float32).reshape(640, 1000)
    for executable in timed:
        program = ongrain.Program(executable, first.report)
        assert_array_equal(program(x, x.reshape(1000, 640)), x.T * x.reshape(1000, 640))


def test_tuning_makes_no_custom_call():
    calls = []
    ongrain.register_custom_call("turn", calls.append)
    assert ongrain.compile(EVERYTHING, "cpu", tune=True).kernels and not calls


def test_tuning_through_the_driver(stand_in, monkeypatch):  # noqa: F811
    monkeypatch.setattr(timing, "ROUNDS", 1)
    monkeypatch.setattr(timing, "_LAUNCHES", 2)
    program = ongrain.compile(LAYER, "cuda", constants={"w": W}, tune=True)
    assert_array_equal(program(X), EXPECTED)


def test_a_gpu_is_timed_by_its_own_events(stand_in, monkeypatch):  # noqa: F811
    """The stand-in's events count a millisecond for each block."""
    monkeypatch.setattr(timing, "ROUNDS", 1)
    monkeypatch.setattr(timing, "_LAUNCHES", 4)
    one, four = (build(programs.CUDA)._executable for build in (programs.mix, programs.chain))
    assert timing.time_in_order([one, four], None) == pytest.approx([0.002, 0.008])
    assert timing.time_launches([(four, four.kernels[1])], None) == pytest.approx([0.002])
    assert not stand_in.calls["cuLaunchKernel"], "even one launch is repeated in a graph"


def test_tuning_needs_the_device():
    if visible_architecture():
        pytest.skip("needs a machine without a GPU")
    with pytest.raises(ongrain.CompileError, match="this machine cannot run it"):
        ongrain.compile(LAYER, "cuda", tune=True)


def test_a_symbolic_program_is_tuned_at_its_hints():
    program = ongrain.compile(varying.STEP, "cpu", dynamic_shapes=varying.DIMS, tune=True)
    for sizes in varying.SIZES:
        varying.check(program(*varying.arguments(*sizes)), *varying.arguments(*sizes))
